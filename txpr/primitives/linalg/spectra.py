"""Eigenvalues and singular values.

Vectors whose values are tied have no derivatives, and their tangents are NaN: see `ties`. Values
are tied if rounding alone could account for the gap between them.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from txpr.builder import bind, bind_all
from txpr.compose import concatenate, convert, select, total
from txpr.errors import DerivativeError
from txpr.lists import chosen
from txpr.primitive import Types, Values, primitive
from txpr.primitives.linalg.factorisation import Factorisation, routine
from txpr.primitives.linalg.matrices import (
    adjoint,
    columns,
    conjugate,
    diagonal,
    hermitian,
    on_diagonal,
    per_column,
    per_matrix,
    per_row,
    product,
    real,
    row_numbers,
)
from txpr.primitives.linalg.solvers import factored
from txpr.primitives.linalg.ties import unless_lost
from txpr.tangents import Tangent
from txpr.types import I32, ArrayType, DType, NDArray, real_dtype
from txpr.values import Value

# Values closer than this many of their own roundings cannot be told apart.
_NOISE = 8


class Spectrum(Factorisation):
    needs_square = True
    is_iterative = True

    def values(self, a: ArrayType) -> ArrayType:
        return a.with_shape((*a.shape[:-2], min(a.shape[-2:])))


def _eps(x: Value) -> float:
    return float(np.finfo(x.dtype).eps)


def _reciprocal(x: Value, like: Value) -> Value:
    """`1 / x` in the dtype of `like`, but 0 for 0."""
    return convert(select(x.equals(0), 0, 1 / x), like.dtype)


def _errors(values: Value, left: Value, a: Value, right: Value) -> Value:
    """How far rounding may have moved the `values`, which are the diagonal of `left.T @ a @ right`.

    That is the rounding of the elements of `a` that its vectors reach, and the error of the
    algorithm. So a small value beside a large one is exact if the two are not mixed.
    """
    values, left, a, right = (bind("stop_gradient", x) for x in (values, left, a, right))
    sizes = bind("abs", values)
    reached = bind("bilinear_forms", *(bind("abs", x) for x in (left, a, right)))
    largest = per_matrix(bind("reduce_max", sizes, axes=(sizes.ndim - 1,)), sizes)
    rounding = bind("max", bind("min", reached, largest), sizes * (_NOISE / 2)) * _eps(a)
    missed = bind("bilinear_forms", left, a, right) - convert(values, a.dtype)
    return rounding + bind("abs", missed)


class _Gaps:
    """The differences `values[j] - values[i]`, and which values are tied with another."""

    def __init__(self, values: Value, errors: Value, like: Value) -> None:
        self.gaps = per_column(values, like) - per_row(values, like)
        reach = per_column(errors, like) + per_row(errors, like)
        self.is_tied, self.is_repeated = (
            total(is_close & ~on_diagonal(like), [like.ndim - 2])
            for is_close in (bind("abs", self.gaps) <= reach, self.gaps.equals(0))
        )

    def divide(self, x: Value) -> Value:
        """`x` over the gaps, and 0 where there is none."""
        return x * _reciprocal(self.gaps, x)

    def checked(self, dvectors: Value) -> Value:
        """The tangents of vectors, with NaN for those of tied values."""
        masks = (per_column(x, dvectors) for x in (self.is_tied, self.is_repeated))
        return unless_lost(dvectors, *masks)


@primitive("eigh")
class Eigh(Spectrum):
    """The rising eigenvalues of the Hermitian matrix in one triangle, and perhaps its `vectors`."""

    work = 9

    def infer_types(
        self, types: Types, regions: tuple[()], *, lower: bool = True, vectors: bool = True
    ) -> Types:
        a = self.operand(types)
        w = self.values(a).with_dtype(real_dtype(a.dtype))
        return [w, a] if vectors else [w]

    def factor(self, a: NDArray, *, lower: bool, vectors: bool) -> Sequence[NDArray]:
        w, v, failure = routine("syevd", a.dtype)(a, compute_v=vectors, lower=lower)
        return [] if failure else [w, v] if vectors else [w]

    def evaluate(
        self, arrays: Sequence[NDArray], regions: tuple[()], **params: Any
    ) -> Sequence[NDArray]:
        # A NaN in the other triangle is no failure.
        read = np.tril if params["lower"] else np.triu
        return super().evaluate([read(arrays[0])], regions, **params)

    def jvp(
        self, a: Value, da: Value, *, lower: bool, vectors: bool
    ) -> tuple[Values, Sequence[Tangent]]:
        w, v = bind_all(self.name, [a], lower=lower)
        da = hermitian(da, lower)
        dw = real(bind("bilinear_forms", conjugate(v), da, v))
        if not vectors:
            return [w], [dw]
        gaps = _Gaps(w, _errors(w, conjugate(v), hermitian(a, lower), v), v)
        return [w, v], [dw, gaps.checked(product(v, gaps.divide(product(adjoint(v), da, v))))]


@primitive("svd")
class Svd(Spectrum):
    """The falling singular values; with `vectors`, also `u` and `vh`, square if `full`."""

    needs_square = False
    work = 20

    def infer_types(
        self, types: Types, regions: tuple[()], *, vectors: bool = True, full: bool = False
    ) -> Types:
        a = self.operand(types)
        *batch, height, width = a.shape
        left, right = (height, width) if full else [min(height, width)] * 2
        bases = [a.with_shape((*batch, height, left)), a.with_shape((*batch, right, width))]
        s = self.values(a).with_dtype(real_dtype(a.dtype))
        return [s, *bases] if vectors else [s]

    def factor(self, a: NDArray, *, vectors: bool, full: bool) -> Sequence[NDArray]:
        options = {"compute_uv": vectors, "full_matrices": full}
        # The size of the workspace chooses the algorithm. As a float32, it may have been rounded.
        space = routine("gesdd_lwork", a.dtype)(*a.shape, **options)[0].real * (1 + 2**-22)
        u, s, vh, failure = routine("gesdd", a.dtype)(a, lwork=int(space), **options)
        return [] if failure else [s, u, vh] if vectors else [s]

    def jvp(
        self, a: Value, da: Value, *, vectors: bool, full: bool
    ) -> tuple[Values, Sequence[Tangent]]:
        s, all_u, all_vh = bind_all(self.name, [a], full=full and vectors)
        rank, all_v = s.shape[-1], adjoint(all_vh)
        u, v = columns(all_u, 0, rank), columns(all_v, 0, rank)
        ds = real(bind("bilinear_forms", conjugate(u), da, v))
        if not vectors:
            return [s], [ds]

        # The two bases rotate together, and against each other.
        moved = product(da, v)
        change = product(adjoint(u), moved)
        errors = _errors(s, conjugate(u), a, v)
        gaps = _Gaps(s, errors, change)
        together = gaps.divide(change + adjoint(change)) * 0.5
        sums = per_column(s, change) + per_row(s, change)
        apart = (change - adjoint(change)) * _reciprocal(sums, a) * 0.5
        # Dividing by a value that is only rounding is harmless once, but cancels at second order.
        held = bind("stop_gradient", s)
        inverses = _reciprocal(held + bind("times_unknown", s <= errors, s - held), a)
        du_out = dv_out = None
        if a.shape[-2] > rank:
            du_out = (moved - product(u, change)) * per_column(inverses, u)
        if a.shape[-1] > rank:
            outside = product(adjoint(da), u) - product(v, adjoint(change))
            dv_out = outside * per_column(inverses, v)
        du = _basis_tangent(all_u, together + apart, du_out, s, gaps)
        dv = _basis_tangent(all_v, together - apart, dv_out, s, gaps)
        return [s, all_u, all_vh], [ds, du, adjoint(dv)]


def _basis_tangent(basis: Value, omega: Value, out: Value | None, s: Value, gaps: _Gaps) -> Value:
    """The tangent of a basis whose first columns rotate by `omega`, and move `out` of their span.

    Any other columns move only to stay orthogonal to those.
    """
    rank, is_zero = s.shape[-1], s.equals(0)
    first, rest = columns(basis, 0, rank), columns(basis, rank)
    within = product(first, omega)
    tangent = gaps.checked(within if out is None else within + out)
    # The vector of a zero is tied with all that lie outside the basis, and with its own phases.
    if out is not None or basis.type.kind == "c":
        tangent *= select(per_column(is_zero, first), math.nan, 1, like=first)
    if out is None or not rest.type.size:
        return tangent
    is_lost = per_matrix(total(is_zero, [s.ndim - 1]), rest)
    drest = unless_lost(-product(first, product(adjoint(out), rest)), is_lost, is_lost)
    return concatenate([tangent, drest], basis.ndim - 1)


@primitive("eig")
class Eig(Spectrum):
    """The complex eigenvalues of any square matrix, then its `left` and `right` eigenvectors.

    A vector has length 1, and its largest element is real.
    """

    work = 25

    def infer_types(
        self, types: Types, regions: tuple[()], *, left: bool = False, right: bool = True
    ) -> Types:
        a = self.operand(types)
        a = a.with_dtype(np.result_type(a.dtype, np.complex64))
        return [self.values(a), *chosen([a, a], [left, right])]

    def factor(self, a: NDArray, *, left: bool, right: bool) -> Sequence[NDArray]:
        options = {"compute_vl": left, "compute_vr": right}
        space = routine("geev_lwork", a.dtype)(len(a), **options)[0].real
        exponent, reach = int(np.frexp(np.abs(a).max())[1]), geev_reach(a.dtype)
        excess = 2.0 ** (exponent - min(max(exponent, -reach), reach))
        *parts, vl, vr, failure = routine("geev", a.dtype)(a / excess, lwork=int(space), **options)
        parts = [part * excess for part in parts]
        vectors = chosen([vl, vr], [left, right])
        if failure or a.dtype.kind == "c":
            return [] if failure else [*parts, *vectors]
        return [parts[0] + 1j * parts[1], *(_unpacked(v, parts[1]) for v in vectors)]

    def jvp(
        self, a: Value, da: Value, *, left: bool, right: bool
    ) -> tuple[Values, Sequence[Tangent]]:
        w, *vl, vr = bind_all(self.name, [a], left=left)
        a, da = convert(a, w.dtype), convert(da, w.dtype)
        dw, dvr = _eigen_tangents(a, w, vr, da)
        dvl = [_eigen_tangents(adjoint(a), conjugate(w), v, adjoint(da))[1] for v in vl]
        return ([w, *vl, vr], [dw, *dvl, dvr]) if right else ([w, *vl], [dw, *dvl])


def geev_reach(dtype: DType) -> int:
    """The power of two, up or down, within which a matrix must be brought for LAPACK's `geev`.

    It would scale a larger or smaller one itself, and the build in SciPy 1.17 does not undo that.
    """
    info = np.finfo(dtype)
    return int(-info.minexp // 2 - info.nmant - 2)


def _unpacked(vectors: NDArray, imaginary: NDArray) -> NDArray:
    """Complex eigenvectors from LAPACK's real ones, where a conjugate pair is its two parts."""
    first = np.flatnonzero(imaginary > 0)
    result = vectors + 0j
    result[:, first] += 1j * vectors[:, first + 1]
    result[:, first + 1] = result[:, first].conj()
    return result


def _eigen_tangents(a: Value, w: Value, v: Value, da: Value) -> tuple[Value, Value]:
    system = factored(v)
    change = bind("lu_solve", *system, product(da, v))
    duals = bind("lu_solve", *system, convert(on_diagonal(v), v.dtype), transposed=True)
    gaps = _Gaps(w, _errors(w, duals, a, v), v)
    dv = product(v, gaps.divide(change))
    # Take away the multiple of each vector that would change its length, or its largest's phase.
    down = v.ndim - 2
    largest = bind("argmax", bind("abs", v), axis=down, dtype=I32)
    is_largest = row_numbers(v).equals(per_column(largest, v))
    top, dtop = (total(select(is_largest, x, 0), [down]) for x in (v, dv))
    drift = bind("complex", real(total(conjugate(v) * dv, [down])), bind("imag", dtop / top))
    # Tied values whose vectors are all but parallel are those of a Jordan block, and move as roots.
    condition = bind("reduce_norm", bind("abs", duals), axes=(down,))
    is_defective = gaps.is_tied & ~(condition < _eps(w) ** -0.5)
    dw = unless_lost(diagonal(change), is_defective, is_defective)
    return dw, gaps.checked(dv - v * per_column(drift, v))


@primitive("schur")
class Schur(Spectrum):
    """`t` and a unitary `z` with `z @ t @ z.H = a`.

    `t` is upper triangular, except that a real one has a 2 x 2 block for each pair of complex
    eigenvalues.
    """

    work = 25

    def infer_types(self, types: Types, regions: tuple[()]) -> Types:
        return [self.operand(types)] * 2

    def factor(self, a: NDArray) -> Sequence[NDArray]:
        decompose = routine("gees", a.dtype)
        space = decompose(lambda *_: False, a, lwork=-1)[-2][0].real
        t, *_, z, _, failure = decompose(lambda *_: False, a, lwork=int(space))
        return [] if failure else [t, z]

    def jvp(self, a: Value, da: Value) -> tuple[Values, Sequence[Tangent]]:
        raise DerivativeError("schur: it has no derivative.\nUse eig or eigh, which have.")
