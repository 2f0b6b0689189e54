"""Calls to LAPACK, for the CPU. Each takes a whole batch, and overwrites a copy of its operand."""

import functools
from collections.abc import Sequence

import numpy as np

from lowering.emit.emitter import Emitter, Ssa
from lowering.emit.linalg import portable, routines
from lowering.emit.linalg.failure import nan_unless, screened
from lowering.emit.linalg.routines import Rule, counted_from_zero, status_of, unless_failed
from lowering.runtime.bindings.lapack import load_lapack
from txpr.primitive import Types
from txpr.primitives.linalg.factorisation import routine_name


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
    target = f"lapack_{routine_name(routine, operands[0].type.dtype)}_ffi"
    options = {name: np.uint8(ord(letter)) for name, letter in letters.items()}
    return routines.call(emitter, target, operands, results, overwritten, options)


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
    factored = _call(emitter, "potrf", [a], [a.type, status_of(a)], uplo="L")
    return emitter.expand(routines.lower_factor, *factored)


def _lu(emitter: Emitter, types: Types, a: Ssa) -> list[Ssa]:
    factors, pivots, _ = _call(emitter, "getrf", [a], [*types, status_of(a)])
    return [factors, counted_from_zero(emitter, pivots)]


def _eigh(emitter: Emitter, types: Types, a: Ssa, *, lower: bool, vectors: bool) -> list[Ssa]:
    a, is_sound = screened(emitter, a, lower)
    results = [a.type, types[0], status_of(a)]
    v, w, status = _call(emitter, "syevd", [a], results, mode=_job(vectors), uplo=_uplo(lower))
    return unless_failed(emitter, is_sound, status, *([w, v] if vectors else [w]))


def _svd(emitter: Emitter, types: Types, a: Ssa, *, vectors: bool, full: bool) -> list[Ssa]:
    a, is_sound = screened(emitter, a)
    *batch, height, width = a.type.shape
    rank = min(height, width)
    # The wrapper wants room for the bases even if they are not asked for.
    bases = types[1:] or [a.type.with_shape((*batch, *s)) for s in [(height, rank), (rank, width)]]
    results = [a.type, types[0], *bases, status_of(a)]
    mode = "N" if not vectors else "A" if full else "S"
    _, *parts, status = _call(emitter, "gesdd", [a], results, mode=mode)
    return unless_failed(emitter, is_sound, status, *parts[: len(types)])


def _eig(emitter: Emitter, types: Types, a: Ssa, *, left: bool, right: bool) -> list[Ssa]:
    def geev(a: Ssa, results: Types) -> list[Ssa]:
        letters = {"compute_left": _job(left), "compute_right": _job(right)}
        return _call(emitter, "geev", [a], results, [], **letters)

    return routines.eig_by_lapack(geev, emitter, types, a, left, right)


def _schur(emitter: Emitter, types: Types, a: Ssa) -> list[Ssa]:
    a, is_sound = screened(emitter, a)
    results = [*types, *routines.eigenvalue_parts(a), status_of(a), status_of(a)]
    t, z, *_, status = _call(emitter, "gees", [a], results, mode="V", sort="N")
    return unless_failed(emitter, is_sound, status, t, z)


def _tridiagonal_solve(emitter: Emitter, types: Types, *operands: Ssa) -> list[Ssa]:
    results = [*(x.type for x in operands), status_of(operands[3])]
    *_, x, status = _call(emitter, "gtsv", operands, results, range(4))
    return emitter.expand(lambda x, status: nan_unless(status.equals(0), x), x, status)


RULES: dict[str, Rule] = {
    **portable.RULES,
    "tridiagonal_solve": _tridiagonal_solve,
    "triangular_solve": _triangular_solve,
    "cholesky": _cholesky,
    "lu": _lu,
    "qr": functools.partial(routines.qr, _call),
    "eigh": _eigh,
    "svd": _svd,
    "eig": _eig,
    "schur": _schur,
}
