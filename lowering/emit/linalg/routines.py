"""What LAPACK and the GPUs' libraries have in common: how a routine is called, QR and `eig`.

A routine takes a whole batch, stores each matrix by columns, and reports a status for each.
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from lowering.emit.emitter import Emitter, Ssa, types_of
from lowering.emit.foreign import attributes_text
from lowering.emit.linalg.failure import nan_unless, screened_within_reach, times, within_reach
from lowering.emit.syntax import commas, layout, output_aliases, tensor
from txpr.builder import bind
from txpr.compose import select
from txpr.lists import chosen
from txpr.primitive import Types
from txpr.primitives.linalg.matrices import column_numbers, resized, row_numbers, rows, triangle
from txpr.primitives.linalg.spectra import geev_reach
from txpr.types import I32, ArrayType
from txpr.values import Value

# (emitter, result types, *operands, **params) -> results
Rule: TypeAlias = Callable[..., list[Ssa]]
# (emitter, LAPACK's name for a routine, operands, result types, overwritten operands) -> results
Caller: TypeAlias = Callable[..., list[Ssa]]

# Shardy's names for the first factors of a sharding rule.
_FACTORS = "ijklmnopqrstuvwxyz"


def call(
    emitter: Emitter,
    target: str,
    operands: Sequence[Ssa],
    results: Types,
    overwritten: Sequence[int],
    options: Mapping[str, Any],
    by_columns: bool = True,
    own_rank: int = 2,
) -> list[Ssa]:
    """Call `target`, whose first results take the memory of the `overwritten` operands.

    All but the last `own_rank` axes of the largest operand are the batch.
    """
    types = [x.type for x in operands]
    matrix_rank = max(type.ndim for type in types)

    def layouts(types: Types) -> str:
        orders = [list(reversed(range(type.ndim))) for type in types]
        for order in orders:
            if by_columns and len(order) == matrix_rank:
                order[:2] = order[1::-1]
        return f"[{commas(map(layout, orders))}]"

    attributes = [
        f"api_version = 4 : i32, backend_config = {{{attributes_text(options)}}}",
        f"operand_layouts = {layouts(types)}, result_layouts = {layouts(results)}",
        output_aliases([(operand, i) for i, operand in enumerate(overwritten)], len(results)),
    ]
    if emitter.unit.is_gpu and emitter.is_automatic:
        attributes.append(_sharded_by_batch(types, results, matrix_rank - own_rank))
    return emitter.define_all(
        f"stablehlo.custom_call @{target}({commas(operands)}) {{{commas(attributes)}}} "
        f": ({types_of(operands)}) -> ({commas(map(tensor, results))})",
        results,
    )


def _sharded_by_batch(operands: Types, results: Types, rank: int) -> str:
    """The attributes which say that all arrays share their first `rank` axes, and no others."""
    names = itertools.chain(_FACTORS, (f"z_{i}" for i in itertools.count(1)))
    sizes = {next(names): size for size in operands[0].shape[:rank]}
    batch = list(sizes)

    def factors(type: ArrayType) -> str:
        own = {next(names): size for size in type.shape[rank:]}
        sizes.update(own)
        return f"[{commas([*batch[: type.ndim], *own])}]"

    mapping = f"({commas(map(factors, operands))})->({commas(map(factors, results))})"
    listed = commas(f"{name}={size}" for name, size in sizes.items())
    return (
        f'mhlo.frontend_attributes = {{num_batch_dims = "{rank}"}}, '
        f"sdy.sharding_rule = #sdy.op_sharding_rule<{mapping} {{{listed}}}, custom>"
    )


def status_of(a: Ssa) -> ArrayType:
    """The type of what a routine reports for each matrix: 0 for success."""
    return ArrayType(a.type.shape[:-2], I32)


def unless_failed(emitter: Emitter, is_sound: Ssa, status: Ssa, *results: Ssa) -> list[Ssa]:
    """`results`, with NaN for each matrix that was not sound, or whose `status` is not 0."""

    def check(is_sound: Value, status: Value, *results: Value) -> list[Value]:
        return nan_unless(is_sound & status.equals(0), *results)

    return emitter.expand(check, is_sound, status, *results)


def counted_from_zero(emitter: Emitter, numbers: Ssa) -> Ssa:
    return emitter.same("subtract", numbers, emitter.filled(numbers.type, 1))


def lower_factor(root: Value, status: Value) -> list[Value]:
    """The result of `cholesky` from those of `potrf`, which leaves the other triangle as it was."""
    return [triangle(x, lower=True) for x in nan_unless(status.equals(0), root)]


def eigenvalue_parts(a: Ssa) -> list[ArrayType]:
    """The types in which LAPACK gives eigenvalues: for a real `a`, one for each of two parts."""
    return [a.type.with_shape(a.type.shape[:-1])] * (1 if a.type.kind == "c" else 2)


def qr(
    run: Caller, emitter: Emitter, types: Types, a: Ssa, *, mode: str, pivoting: bool
) -> list[Ssa]:
    *batch, height, width = a.type.shape
    per_reflection = a.type.with_shape((*batch, min(height, width)))
    # XLA flushes subnormals, which the reciprocal of a huge column's length would be.
    a, excess = within_reach(emitter, a, np.finfo(a.type.dtype).maxexp * 3 // 4)
    if pivoting:
        operands = [a, emitter.filled(types[2], 0)]  # no column is held in place
        results = [a.type, types[2], per_reflection]
        packed, *order, weights = run(emitter, "geqp3", operands, results, [0, 1])
    else:
        packed, *order, weights = run(emitter, "geqrf", [a], [a.type, per_reflection])
    order = [counted_from_zero(emitter, numbers) for numbers in order]

    def unscaled(x: Value, excess: Value) -> list[Value]:
        return [select(row_numbers(x) > column_numbers(x), x, times(x, excess))]

    (restored,) = emitter.expand(unscaled, packed, excess)
    if mode == "raw":
        return [restored, weights, *order]
    inner = types[0].shape[-1]
    (r,) = emitter.expand(lambda x: [triangle(rows(x, 0, inner), lower=False)], restored)
    # Straight from `geqrf`, so that the importer sees one factorisation, which has a derivative.
    (vectors,) = emitter.expand(lambda x: [resized(x, height, inner)], packed)
    return [*run(emitter, "orgqr", [vectors, weights], types[:1]), r, *order]


def eig(geev: Callable[[Ssa], list[Ssa]], emitter: Emitter, a: Ssa) -> list[Ssa]:
    """The results of `eig`, by a `geev` that gives those and then its status."""
    a, excess, is_sound = screened_within_reach(emitter, a, geev_reach(a.type.dtype))
    w, *vectors, status = geev(a)
    (w,) = emitter.expand(lambda w, excess: [times(w, excess)], w, excess)
    return unless_failed(emitter, is_sound, status, w, *vectors)


def eig_by_lapack(
    geev: Callable[[Ssa, Types], list[Ssa]],
    emitter: Emitter,
    types: Types,
    a: Ssa,
    left: bool,
    right: bool,
) -> list[Ssa]:
    """The same, by a call of jaxlib's wrapper for LAPACK, which is told its result types."""

    def decompose(a: Ssa) -> list[Ssa]:
        vectors = a.type.with_dtype(types[0].dtype)
        *w, vl, vr, status = geev(a, [*eigenvalue_parts(a), vectors, vectors, status_of(a)])
        if a.type.kind != "c":
            w = emitter.expand(lambda x, y: [bind("complex", x, y)], *w)
        return [*w, *chosen([vl, vr], [left, right]), status]

    return eig(decompose, emitter, a)
