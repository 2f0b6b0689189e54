"""Calls to cuSOLVER and cuSPARSE, or to their likes for ROCm, through jaxlib's plugin."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from lowering.emit.emitter import Emitter, Ssa
from lowering.emit.linalg import portable, routines
from lowering.emit.linalg.failure import nan_unless, screened_within_reach, times
from lowering.emit.linalg.routines import Rule, counted_from_zero, status_of, unless_failed
from lowering.runtime.bindings import gpu_libraries
from txpr.builder import bind
from txpr.compose import convert, select, total
from txpr.primitive import Types
from txpr.primitives.cumulative import delayed
from txpr.primitives.linalg.matrices import adjoint, per_column, resized
from txpr.primitives.linalg.tridiagonal import with_zero_corners
from txpr.types import I32
from txpr.values import Value

_PREFIXES = {"cuda": "cu", "rocm": "hip"}
# Up to this side, Jacobi's method is the faster SVD.
_MAX_JACOBI = 1024
# Up to this side it takes a batch in one kernel, but then gives only square bases.
_MAX_BATCHED_JACOBI = 32
_FIRST_WITH_GEEV = 11701
_MIN_TRIDIAGONAL = 3


def _call(
    emitter: Emitter,
    routine: str,
    operands: Sequence[Ssa],
    results: Types,
    overwritten: Sequence[int] = (0,),
    by_columns: bool = True,
    **options: Any,
) -> list[Ssa]:
    if routine in ("geqp3", "eig_real", "eig_comp"):  # LAPACK does these on the host, or MAGMA
        gpu_libraries.load_host_solvers()
        name, options = f"hybrid_{routine}", {**options, "magma": "auto"}
    else:
        name = f"{'sparse' if routine == 'gtsv2' else 'solver'}_{routine}_ffi"
    target = _PREFIXES[emitter.unit.platform] + name
    return routines.call(emitter, target, operands, results, overwritten, options, by_columns)


def _cholesky(emitter: Emitter, types: Types, a: Ssa) -> list[Ssa]:
    factored = _call(emitter, "potrf", [a], [a.type, status_of(a)], lower=True)
    return emitter.expand(routines.lower_factor, *factored)


def _lu(emitter: Emitter, types: Types, a: Ssa) -> list[Ssa]:
    factors, pivots, status = _call(emitter, "getrf", [a], [*types, status_of(a)])
    # A positive status says only that the matrix is singular.
    (factors,) = emitter.expand(lambda x, status: nan_unless(status >= 0, x), factors, status)
    return [factors, counted_from_zero(emitter, pivots)]


def _pivots_to_permutation(emitter: Emitter, types: Types, pivots: Ssa, *, size: int) -> list[Ssa]:
    target = f"{_PREFIXES[emitter.unit.platform]}_lu_pivots_to_permutation"
    return routines.call(emitter, target, [pivots], types, [], {}, by_columns=False, own_rank=1)


def _safe_to_square(emitter: Emitter, a: Ssa, lower: bool | None = None) -> list[Ssa]:
    """`screened_within_reach`, of a scale where Jacobi's sums of squares stay in range."""
    return screened_within_reach(emitter, a, np.finfo(a.type.dtype).maxexp // 4, lower)


def _eigh(emitter: Emitter, types: Types, a: Ssa, *, lower: bool, vectors: bool) -> list[Ssa]:
    a, excess, is_sound = _safe_to_square(emitter, a, lower)
    results, by_size = [a.type, types[0], status_of(a)], np.uint8(0)
    v, w, status = _call(emitter, "syevd", [a], results, lower=lower, algorithm=by_size)
    (w,) = emitter.expand(lambda *x: [times(*x)], w, excess)
    return unless_failed(emitter, is_sound, status, *([w, v] if vectors else [w]))


def _svd(emitter: Emitter, types: Types, a: Ssa, *, vectors: bool, full: bool) -> list[Ssa]:
    a, excess, is_sound = _safe_to_square(emitter, a)
    method = _svd_by_jacobi if max(a.type.shape[-2:]) <= _MAX_JACOBI else _svd_by_qr
    s, *bases, status = method(emitter, types, a, full)
    (s,) = emitter.expand(lambda *x: [times(*x)], s, excess)
    return unless_failed(emitter, is_sound, status, s, *bases)


def _svd_by_jacobi(emitter: Emitter, types: Types, a: Ssa, full: bool) -> list[Ssa]:
    *batch, height, width = a.type.shape
    rank, vectors = min(height, width), len(types) > 1
    full = full or rank <= _MAX_BATCHED_JACOBI
    # It wants room for the bases even if they are not asked for, and does not transpose the second.
    bases = [a.type.with_shape((*batch, side, side if full else rank)) for side in (height, width)]
    results = [a.type, types[0], *bases, status_of(a)]
    _, s, u, v, status = _call(
        emitter, "gesvdj", [a], results, full_matrices=full, compute_uv=vectors
    )

    def as_asked(u: Value, v: Value) -> list[Value]:
        return [resized(u, *types[1].shape[-2:]), resized(adjoint(v), *types[2].shape[-2:])]

    return [s, *(emitter.expand(as_asked, u, v) if vectors else []), status]


def _svd_by_qr(emitter: Emitter, types: Types, a: Ssa, full: bool) -> list[Ssa]:
    # It takes only tall matrices. A wide one that is stored by rows is one, with the bases swapped.
    is_wide, vectors = a.type.shape[-2] < a.type.shape[-1], len(types) > 1
    order = slice(None, None, -1 if is_wide else 1)
    bases = types[1:][order] if vectors else [a.type.with_shape(())] * 2
    options = {"full_matrices": full, "compute_uv": vectors, "transposed": is_wide}
    results = [a.type, types[0], *bases, status_of(a)]
    _, s, *found, status = _call(emitter, "gesvd", [a], results, [0], not is_wide, **options)
    return [s, *(found[order] if vectors else []), status]


def _eig(emitter: Emitter, types: Types, a: Ssa, *, left: bool, right: bool) -> list[Ssa]:
    def on_the_host(a: Ssa, results: Types) -> list[Ssa]:
        routine = "eig_comp" if a.type.kind == "c" else "eig_real"
        return _call(emitter, routine, [a], results, [], left=left, right=right)

    def on_the_device(a: Ssa) -> list[Ssa]:
        results = [a.type, types[0], a.type, a.type, status_of(a)]
        _, w, _, v, status = _call(emitter, "geev", [a], results, [], left=False, right=right)
        if right and a.type.kind != "c":
            (v,) = emitter.expand(_complex_vectors, w, v)
        return [w, v, status] if right else [w, status]

    is_cuda = emitter.unit.platform == "cuda"
    if is_cuda and not left and gpu_libraries.version_of("cusolver") >= _FIRST_WITH_GEEV:
        return routines.eig(on_the_device, emitter, a)
    return routines.eig_by_lapack(on_the_host, emitter, types, a, left, right)


def _complex_vectors(w: Value, packed: Value) -> list[Value]:
    """Eigenvectors from real columns, of which a conjugate pair has one for each of two parts."""
    across, is_paired = packed.ndim - 1, bind("imag", w).differs(0)
    is_first = (bind("cumsum", convert(is_paired, I32), axis=w.ndim - 1) & 1).equals(1)
    is_first, is_second = per_column(is_first, packed), per_column(is_paired & ~is_first, packed)
    before, after = (delayed(packed, 0, across, reverse) for reverse in (False, True))
    imaginary = select(is_first, after, select(is_second, -packed, 0))
    return [bind("complex", select(is_second, before, packed), imaginary)]


def _tridiagonal_solve(emitter: Emitter, types: Types, *operands: Ssa) -> list[Ssa]:
    b = operands[3]
    height, width = b.type.shape[-2:]
    if height < _MIN_TRIDIAGONAL:
        return portable.RULES["tridiagonal_solve"](emitter, types, *operands)
    bands = emitter.expand(with_zero_corners, *operands[:3])

    def solve(b: Ssa) -> list[Ssa]:
        return _call(emitter, "gtsv2", [*bands, b], [b.type], [3])

    def with_width(x: Ssa, width: int) -> list[Ssa]:
        return emitter.expand(lambda x: [resized(x, height, width)], x)

    if width > 1 or b.type.size == height:
        return solve(b)
    # A batch with one column each gets a single kernel, but one that does not pivot.
    (needs_pivots,) = emitter.expand(_lacks_dominance, *bands)
    x = emitter.fresh(b.type)
    with emitter.region(f'{x} = "stablehlo.if"({needs_pivots}) ({{', "},"):
        emitter.give(with_width(solve(*with_width(b, 2))[0], 1))
    with emitter.region("{", f"}}) : ({needs_pivots.mlir_type}) -> {x.mlir_type}"):
        emitter.give(solve(b))
    return [x]


def _lacks_dominance(*bands: Value) -> list[Value]:
    """Whether some row's diagonal is smaller than the rest of it. Otherwise no pivot is needed."""
    below, on, above = (bind("abs", band) for band in bands)
    return [total(on < below + above, range(on.ndim))]


RULES: dict[str, Rule] = {
    **portable.RULES,
    "cholesky": _cholesky,
    "lu": _lu,
    "pivots_to_permutation": _pivots_to_permutation,
    "qr": functools.partial(routines.qr, _call),
    "eigh": _eigh,
    "svd": _svd,
    "eig": _eig,
    "tridiagonal_solve": _tridiagonal_solve,
}
