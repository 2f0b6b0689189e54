"""The calls that a TPU's compiler has for linear algebra. They take only single precision."""

from lowering.emit.emitter import Emitter, Ssa
from lowering.emit.linalg import jacobi, loops, polar, portable
from lowering.emit.linalg.failure import nan_unless, screened, times
from lowering.emit.linalg.routines import Rule
from txpr.primitive import Types
from txpr.primitives.linalg.matrices import hermitian
from txpr.types import F32, real_dtype
from txpr.values import Value

# From the lower triangle, sorted, in at most 100 sweeps, to this tolerance.
_EIGH_OPTIONS = 'backend_config = "1,1,100,1e-6"'
_LU_OPTIONS = "api_version = 2 : i32"


class _Pivots(Ssa):
    """Pivots, with the `order` in which they leave the rows."""

    __slots__ = ("order",)

    def __init__(self, pivots: Ssa, order: Ssa) -> None:
        super().__init__(pivots.name, pivots.type)
        self.order = order


def _lu(emitter: Emitter, types: Types, a: Ssa) -> list[Ssa]:
    if real_dtype(a.type.dtype) != F32:
        return portable.RULES["lu"](emitter, types, a)
    results = [*types, types[1].with_shape(a.type.shape[:-1])]
    factors, pivots, order = portable.expanded(
        emitter, "LuDecomposition", [a], results, _LU_OPTIONS
    )
    return [factors, _Pivots(pivots, order)]


def _pivots_to_permutation(emitter: Emitter, types: Types, pivots: Ssa, *, size: int) -> list[Ssa]:
    if isinstance(pivots, _Pivots) and pivots.order.type == types[0]:
        return [pivots.order]
    return portable.RULES["pivots_to_permutation"](emitter, types, pivots, size=size)


def _eigh(emitter: Emitter, types: Types, a: Ssa, *, lower: bool, vectors: bool) -> list[Ssa]:
    if real_dtype(a.type.dtype) != F32:
        return portable.RULES["eigh"](emitter, types, a, lower=lower, vectors=vectors)

    def finish(is_sound: Value, scale: Value, v: Value, w: Value) -> list[Value]:
        return nan_unless(is_sound, times(w, scale), v)[: len(types)]

    a, is_sound = screened(emitter, a, lower)
    a, scale = emitter.expand(lambda a: loops.scaled(hermitian(a, lower)), a)
    found = portable.expanded(emitter, "Eigh", [a], [a.type, types[0]], _EIGH_OPTIONS)
    return emitter.expand(finish, is_sound, scale, *found)


def _svd(emitter: Emitter, types: Types, a: Ssa, **params: bool) -> list[Ssa]:
    method = polar.svd if real_dtype(a.type.dtype) == F32 else jacobi.svd
    return portable.svd(method, emitter, types, a, **params)


RULES: dict[str, Rule] = {
    **portable.RULES,
    "lu": _lu,
    "pivots_to_permutation": _pivots_to_permutation,
    "eigh": _eigh,
    "svd": _svd,
}
