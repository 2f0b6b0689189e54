"""Calls to LAPACK, for the CPU. Each takes a whole batch, and overwrites a copy of its operand."""

from collections.abc import Callable, Sequence

import numpy as np

from lowering.emit.emitter import Emitter, Ssa, types_of
from lowering.emit.linalg.failure import nan_unless, screened, times, within_reach
from lowering.emit.syntax import commas, ints, tensor
from lowering.runtime.bindings.lapack import load_lapack
from txpr.builder import bind
from txpr.compose import select
from txpr.lists import chosen
from txpr.primitive import Types
from txpr.primitives.linalg.factorisation import routine_name
from txpr.primitives.linalg.matrices import column_numbers, resized, row_numbers, rows, triangle
from txpr.primitives.linalg.spectra import geev_reach
from txpr.types import I32, ArrayType
from txpr.values import Value


def _call(
    emitter: Emitter,
    routine: str,
    operands: Sequence[Ssa],
    results: Types,
    overwritten: Sequence[int] = (0,),
    **letters: str,
) -> list[Ssa]:
    """Call a LAPACK `routine`, with the one-letter options `letters`.

    The first results take the memory of the `overwritten` operands.
    """
    load_lapack()
    first = operands[0].type

    def layout(type: ArrayType) -> str:
        fastest_first = list(reversed(range(type.ndim)))
        if type.ndim == first.ndim:  # a matrix, which LAPACK stores by columns
            fastest_first[:2] = fastest_first[1::-1]
        return f"dense<{ints(fastest_first) if type.ndim else ''}> : tensor<{type.ndim}xindex>"

    options = commas(f"{name} = {ord(letter)} : ui8" for name, letter in letters.items())
    is_tuple = len(results) > 1
    aliases = commas(
        f"#stablehlo.output_operand_alias<output_tuple_indices = {[result] if is_tuple else []}, "
        f"operand_index = {operand}, operand_tuple_indices = []>"
        for result, operand in enumerate(overwritten)
    )
    return emitter.define_all(
        f"stablehlo.custom_call @lapack_{routine_name(routine, first.dtype)}_ffi"
        f"({commas(operands)}) {{api_version = 4 : i32, backend_config = {{{options}}}, "
        f"operand_layouts = [{commas(layout(x.type) for x in operands)}], "
        f"result_layouts = [{commas(map(layout, results))}], "
        f"output_operand_aliases = [{aliases}]}} "
        f": ({types_of(operands)}) -> ({commas(map(tensor, results))})",
        results,
    )


def _status(a: Ssa) -> ArrayType:
    """The type of what a routine reports for each matrix: 0 for success."""
    return ArrayType(a.type.shape[:-2], I32)


def _unless_failed(emitter: Emitter, is_sound: Ssa, status: Ssa, *results: Ssa) -> list[Ssa]:
    def check(is_sound: Value, status: Value, *results: Value) -> list[Value]:
        return nan_unless(is_sound & status.equals(0), *results)

    return emitter.expand(check, is_sound, status, *results)


def _counted_from_zero(emitter: Emitter, numbers: Ssa) -> Ssa:
    return emitter.same("subtract", numbers, emitter.filled(numbers.type, 1))


def _uplo(lower: bool) -> str:
    return "L" if lower else "U"


def _job(computes_vectors: bool) -> str:
    return "V" if computes_vectors else "N"


def _triangular_solve(
    emitter: Emitter, types: Types, a: Ssa, b: Ssa, *, lower: bool, unit: bool, transposed: bool
) -> list[Ssa]:
    letters = {"diag": "U" if unit else "N", "trans_x": "T" if transposed else "N"}
    return _call(emitter, "trsm", [a, b], types, [1], side="L", uplo=_uplo(lower), **letters)


def _cholesky(emitter: Emitter, types: Types, a: Ssa) -> list[Ssa]:
    def finish(root: Value, status: Value) -> list[Value]:
        return [triangle(x, lower=True) for x in nan_unless(status.equals(0), root)]

    return emitter.expand(finish, *_call(emitter, "potrf", [a], [a.type, _status(a)], uplo="L"))


def _lu(emitter: Emitter, types: Types, a: Ssa) -> list[Ssa]:
    factors, pivots, _ = _call(emitter, "getrf", [a], [*types, _status(a)])
    return [factors, _counted_from_zero(emitter, pivots)]


def _qr(emitter: Emitter, types: Types, a: Ssa, *, mode: str, pivoting: bool) -> list[Ssa]:
    *batch, height, width = a.type.shape
    per_reflection = a.type.with_shape((*batch, min(height, width)))
    # XLA flushes subnormals, which the reciprocal of a huge column's length would be.
    a, excess = within_reach(emitter, a, np.finfo(a.type.dtype).maxexp * 3 // 4)
    if pivoting:
        operands = [a, emitter.filled(types[2], 0)]  # no column is held in place
        results = [a.type, types[2], per_reflection]
        packed, *order, weights = _call(emitter, "geqp3", operands, results, [0, 1])
    else:
        packed, *order, weights = _call(emitter, "geqrf", [a], [a.type, per_reflection])
    order = [_counted_from_zero(emitter, numbers) for numbers in order]

    def unscaled(x: Value, excess: Value) -> list[Value]:
        return [select(row_numbers(x) > column_numbers(x), x, times(x, excess))]

    (restored,) = emitter.expand(unscaled, packed, excess)
    if mode == "raw":
        return [restored, weights, *order]
    inner = types[0].shape[-1]
    (r,) = emitter.expand(lambda x: [triangle(rows(x, 0, inner), lower=False)], restored)
    # Straight from `geqrf`, so that the importer sees one factorisation, which has a derivative.
    (vectors,) = emitter.expand(lambda x: [resized(x, height, inner)], packed)
    return [*_call(emitter, "orgqr", [vectors, weights], types[:1]), r, *order]


def _eigh(emitter: Emitter, types: Types, a: Ssa, *, lower: bool, vectors: bool) -> list[Ssa]:
    a, is_sound = screened(emitter, a, lower)
    results = [a.type, types[0], _status(a)]
    v, w, status = _call(emitter, "syevd", [a], results, mode=_job(vectors), uplo=_uplo(lower))
    return _unless_failed(emitter, is_sound, status, *([w, v] if vectors else [w]))


def _svd(emitter: Emitter, types: Types, a: Ssa, *, vectors: bool, full: bool) -> list[Ssa]:
    a, is_sound = screened(emitter, a)
    *batch, height, width = a.type.shape
    rank = min(height, width)
    # The wrapper wants room for the bases even if they are not asked for.
    bases = types[1:] or [a.type.with_shape((*batch, *s)) for s in [(height, rank), (rank, width)]]
    results = [a.type, types[0], *bases, _status(a)]
    mode = "N" if not vectors else "A" if full else "S"
    _, *parts, status = _call(emitter, "gesdd", [a], results, mode=mode)
    return _unless_failed(emitter, is_sound, status, *parts[: len(types)])


def _eig(emitter: Emitter, types: Types, a: Ssa, *, left: bool, right: bool) -> list[Ssa]:
    a, is_sound = screened(emitter, a)
    a, excess = within_reach(emitter, a, geev_reach(a.type.dtype))
    results = [*_eigenvalue_parts(a), *[a.type.with_dtype(types[0].dtype)] * 2, _status(a)]
    letters = {"compute_left": _job(left), "compute_right": _job(right)}
    *w, vl, vr, status = _call(emitter, "geev", [a], results, [], **letters)
    if a.type.kind != "c":
        w = emitter.expand(lambda x, y: [bind("complex", x, y)], *w)
    w = emitter.expand(lambda w, excess: [times(w, excess)], *w, excess)
    return _unless_failed(emitter, is_sound, status, *w, *chosen([vl, vr], [left, right]))


def _schur(emitter: Emitter, types: Types, a: Ssa) -> list[Ssa]:
    a, is_sound = screened(emitter, a)
    results = [*types, *_eigenvalue_parts(a), _status(a), _status(a)]
    t, z, *_, status = _call(emitter, "gees", [a], results, mode="V", sort="N")
    return _unless_failed(emitter, is_sound, status, t, z)


def _eigenvalue_parts(a: Ssa) -> list[ArrayType]:
    """The types in which LAPACK gives eigenvalues: for a real `a`, one for each of two parts."""
    return [a.type.with_shape(a.type.shape[:-1])] * (1 if a.type.kind == "c" else 2)


RULES: dict[str, Callable[..., list[Ssa]]] = {
    "triangular_solve": _triangular_solve,
    "cholesky": _cholesky,
    "lu": _lu,
    "qr": _qr,
    "eigh": _eigh,
    "svd": _svd,
    "eig": _eig,
    "schur": _schur,
}
