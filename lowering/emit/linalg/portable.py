"""Linear algebra without a library: StableHLO's operations, XLA's expansion of QR, and loops."""

import functools
from collections.abc import Callable

from lowering.emit.emitter import Emitter, Ssa, types_of
from lowering.emit.linalg import jacobi, loops
from lowering.emit.linalg.failure import nan_unless, screened
from lowering.emit.linalg.routines import Rule
from lowering.emit.syntax import commas, tensor
from txpr.compose import convert
from txpr.primitive import Types
from txpr.primitives.linalg.matrices import (
    hermitian,
    per_matrix,
    resized,
    rows,
    take_columns,
    triangle,
)
from txpr.primitives.linalg.tridiagonal import by_elimination
from txpr.values import Value


def expanded(
    emitter: Emitter, target: str, operands: list[Ssa], results: Types, attributes: str = ""
) -> list[Ssa]:
    """A call that XLA's compiler replaces by plain operations."""
    signature = f"({types_of(operands)}) -> ({commas(map(tensor, results))})"
    return emitter.define_all(
        f"stablehlo.custom_call @{target}({commas(operands)}) {{{attributes}}} : {signature}",
        results,
    )


def _triangular_solve(
    emitter: Emitter, types: Types, a: Ssa, b: Ssa, *, lower: bool, unit: bool, transposed: bool
) -> list[Ssa]:
    flags = f"left_side = true, lower = {lower}, unit_diagonal = {unit}".lower()
    way = f"#stablehlo<transpose {'TRANSPOSE' if transposed else 'NO_TRANSPOSE'}>"
    return emitter.define_all(
        f'"stablehlo.triangular_solve"({a}, {b}) {{{flags}, transpose_a = {way}}} '
        f": ({types_of([a, b])}) -> {b.mlir_type}",
        types,
    )


def _cholesky(emitter: Emitter, types: Types, a: Ssa) -> list[Ssa]:
    # XLA's expansion reads the imaginary part of the diagonal, which LAPACK ignores.
    (a,) = emitter.expand(lambda a: [hermitian(a, lower=True)], a)
    root = emitter.define(f"stablehlo.cholesky {a}, lower = true : {a.mlir_type}", a.type)
    return emitter.expand(lambda root: [triangle(root, lower=True)], root)


def _lu(emitter: Emitter, types: Types, a: Ssa) -> list[Ssa]:
    return emitter.expand(loops.eliminate, a)


def _pivots_to_permutation(emitter: Emitter, types: Types, pivots: Ssa, *, size: int) -> list[Ssa]:
    return emitter.expand(lambda pivots: [loops.permutation(pivots, size)], pivots)


def _tridiagonal_solve(emitter: Emitter, types: Types, *operands: Ssa) -> list[Ssa]:
    return emitter.expand(lambda a, b, c, d: [by_elimination(a, b, c, d)], *operands)


def _qr(emitter: Emitter, types: Types, a: Ssa, *, mode: str, pivoting: bool) -> list[Ssa]:
    *batch, height, width = a.type.shape
    a, scale = emitter.expand(loops.scaled, a)
    order = emitter.expand(lambda a: [loops.longest_columns_first(a)], a) if pivoting else []
    if pivoting:
        (a,) = emitter.expand(lambda *x: [take_columns(*x)], a, *order)
    per_reflection = a.type.with_shape((*batch, min(height, width)))
    packed, weights = expanded(emitter, "Qr", [a], [a.type, per_reflection])
    inner = types[0].shape[-1]

    def unpack(packed: Value, scale: Value) -> list[Value]:
        r = triangle(packed, lower=False) * per_matrix(convert(scale, packed.dtype), packed)
        if mode == "raw":
            return [r + triangle(packed, lower=True, strict=True)]
        return [resized(packed, height, inner), rows(r, 0, inner)]

    if mode == "raw":
        return [*emitter.expand(unpack, packed, scale), weights, *order]
    vectors, r = emitter.expand(unpack, packed, scale)
    product = "ProductOfElementaryHouseholderReflectors"
    return [*expanded(emitter, product, [vectors, weights], types[:1]), r, *order]


def _eigh(emitter: Emitter, types: Types, a: Ssa, *, lower: bool, vectors: bool) -> list[Ssa]:
    # XLA has an expansion for this too, but in 64 bits half of its vectors' digits are wrong.
    def decompose(a: Value, is_sound: Value) -> list[Value]:
        return nan_unless(is_sound, *jacobi.eigh(hermitian(a, lower))[: len(types)])

    return emitter.expand(decompose, *screened(emitter, a, lower))


def svd(
    method: Callable[[Value, bool], list[Value]],
    emitter: Emitter,
    types: Types,
    a: Ssa,
    *,
    vectors: bool,
    full: bool,
) -> list[Ssa]:
    """The rule for `svd`, given a `method` that takes only finite matrices."""

    def decompose(a: Value, is_sound: Value) -> list[Value]:
        return nan_unless(is_sound, *method(a, full)[: len(types)])

    return emitter.expand(decompose, *screened(emitter, a))


RULES: dict[str, Rule] = {
    "triangular_solve": _triangular_solve,
    "cholesky": _cholesky,
    "lu": _lu,
    "pivots_to_permutation": _pivots_to_permutation,
    "tridiagonal_solve": _tridiagonal_solve,
    "qr": _qr,
    "eigh": _eigh,
    "svd": functools.partial(svd, jacobi.svd),
}
