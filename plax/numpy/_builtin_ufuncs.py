"""The ufuncs of `plax.numpy`, whose methods use primitives instead of a loop over elements."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from plax import lax
from plax._base.options import options
from plax._core.array import Array, ArrayLike, from_literal
from plax._core.dispatch import apply
from plax._core.dtypes import as_dtype, default
from plax._core.half_precision import widened
from plax._core.promotion import broadcast
from plax.numpy._along import sliced
from plax.numpy._ufunc import in_rows, ufunc
from txpr.lists import without
from txpr.types import BITS, BOOL, FLOAT, NUMBER, REAL, ArrayType, Axes, DType


class Builtin(ufunc):
    """A ufunc whose function takes whole arrays, and so needs no `vmap`."""

    def __init__(self, function: Callable[..., Array], identity: ArrayLike | None) -> None:
        nin = function.__code__.co_argcount
        super().__init__(function, nin, 1, identity=identity, call=function)
        self.__module__ = "plax.numpy"  # where pickle looks for it

    def __get__(self, instance: object, owner: type | None = None) -> Self:
        # `help` shows the parameters of an object only if it has this method. It binds nothing.
        return self

    def __reduce__(self) -> str:
        return self.__name__

    def _widened(self, x: Array) -> Array:
        return widened(x)

    if TYPE_CHECKING:

        def __call__(self, *args: ArrayLike, out: None = None, where: None = None) -> Array: ...


class _Methods(NamedTuple):
    """The fast paths of a ufunc's methods. An empty name means that there is none."""

    identity: ArrayLike | None
    kinds: str = ""  # the kinds of dtype for which the fast paths hold
    reduction: str = ""  # the primitive for `reduce`
    cumulative: str = ""  # the primitive for `accumulate`
    update: str = ""  # the method of `x.at[]` for `at`


_REORDERABLE = {
    "add": _Methods(0, NUMBER, "reduce_sum", "cumsum", "add"),
    "multiply": _Methods(1, NUMBER, "reduce_prod", "cumprod", "multiply"),
    "maximum": _Methods(None, REAL, "reduce_max", "cummax", "max"),
    "minimum": _Methods(None, REAL, "reduce_min", "cummin", "min"),
    "logaddexp": _Methods(-math.inf, FLOAT, cumulative="cumlogsumexp"),
    "logaddexp2": _Methods(-math.inf),
    "bitwise_and": _Methods(-1, BITS, "reduce_and"),
    "bitwise_or": _Methods(0, BITS, "reduce_or"),
    "bitwise_xor": _Methods(0, BITS, "reduce_xor"),
    "logical_and": _Methods(True, "b", "reduce_and"),
    "logical_or": _Methods(False, "b", "reduce_or"),
    "logical_xor": _Methods(False, "b", "reduce_xor"),
}


class Reorderable(Builtin):
    """An associative and commutative ufunc. Without a primitive, it reduces in `log(n)` steps."""

    def _methods(self, x: Array) -> _Methods:
        methods = _REORDERABLE[self.__name__]
        return methods if x.type.kind in methods.kinds else _Methods(self.identity)

    def _working_dtype(self, method: str, dtype: DType) -> DType:
        if self.__name__ not in ("add", "multiply"):
            return super()._working_dtype(method, dtype)
        # As `sum` and `cumsum` widen.
        if method == "reduce":
            return as_dtype(from_literal(ArrayType((), dtype), 0).sum().dtype)
        return default("i") if dtype == BOOL else dtype

    def _fold(self, x: Array, axes: Axes, start: Array | None, mask: Array | None) -> Array:
        if mask is not None:
            # Only `maximum` and `minimum` lack an identity, and repeating `start` is harmless.
            neutral = start if self.identity is None else self._identity(x.dtype)
            assert neutral is not None
            x = lax.select(mask, x, neutral)
        if start is not None and x.size == 0:
            return broadcast(start, without(x.shape, axes))
        if axes and (reduction := self._methods(x).reduction):
            total = apply(reduction, x, axes=axes)
        elif options.has_varying_sizes and axes:  # a loop has the same operations for every size
            total = super()._fold(x, axes, None, None)
        else:
            total = self._fold_in_halves(in_rows(x, axes))
        return total if start is None else self._combine(total, start)

    def _fold_in_halves(self, rows: Array) -> Array:
        while (half := len(rows) // 2) > 0:
            paired = self._combine(rows[:half], rows[half : 2 * half])
            rows = lax.concatenate([paired, rows[2 * half :]], 0)
        return rows[0]

    def _running(self, x: Array, axis: int) -> Array:
        if cumulative := self._methods(x).cumulative:
            return apply(cumulative, x, axis=axis, reverse=False)
        if options.has_varying_sizes:
            return super()._running(x, axis)
        # The prefix scan of Hillis and Steele.
        for doubling in range((x.shape[axis] - 1).bit_length()):
            reach = 2**doubling
            joined = self._combine(sliced(x, axis, 0, -reach), sliced(x, axis, reach))
            x = lax.concatenate([sliced(x, axis, 0, reach), joined], axis)
        return x

    def _update(self, x: Array, indices: Any, operands: list[ArrayLike]) -> Array:
        if not (update := self._methods(x).update):
            return super()._update(x, indices, operands)
        updated: Array = getattr(x.at[indices], update)(*operands)
        return updated


def as_ufunc(function: Callable[..., Array]) -> Builtin:
    """Use in place of `operation` to give an elementwise function the methods of a ufunc."""
    methods = _REORDERABLE.get(function.__name__)
    return Reorderable(function, methods.identity) if methods else Builtin(function, None)
