"""Eigenvalues and singular values.

Vectors that share a value have no derivatives of their own, only their span has. The rules leave
out their turn within that span, which is infinite, and keep the rest.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from txpr.builder import bind, bind_all
from txpr.compose import concatenate, convert, select, total
from txpr.errors import DerivativeError
from txpr.primitive import Types, Values, primitive
from txpr.primitives.linalg.factorisation import Factorisation, routine
from txpr.primitives.linalg.matrices import (
    adjoint,
    columns,
    conjugate,
    diagonal,
    hermitian,
    per_column,
    per_matrix,
    per_row,
    product,
    real,
    row_numbers,
)
from txpr.primitives.linalg.solvers import factored
from txpr.tangents import Tangent
from txpr.types import I32, ArrayType, NDArray, real_dtype
from txpr.values import Value

# Values closer than this many roundings of the largest cannot be told apart.
_NOISE = 8


class Spectrum(Factorisation):
    needs_square = True
    is_iterative = True

    def values(self, a: ArrayType) -> ArrayType:
        return a.with_shape((*a.shape[:-2], min(a.shape[-2:])))


def _reciprocal(x: Value, values: Value, like: Value) -> Value:
    """`1 / x` in the dtype of `like`, and 0 where `x` is lost in the rounding of `values`."""
    largest = bind("reduce_max", bind("abs", values), axes=(values.ndim - 1,))
    is_lost = bind("abs", x) <= per_matrix(largest * (_NOISE * float(np.finfo(x.dtype).eps)), x)
    return convert(select(is_lost, 0, 1 / x), like.dtype)


def _over_gaps(x: Value, values: Value) -> Value:
    """`x[i, j] / (values[j] - values[i])`, and 0 where those are equal."""
    return x * _reciprocal(per_column(values, x) - per_row(values, x), values, x)


@primitive("eigh")
class Eigh(Spectrum):
    """The rising eigenvalues of the Hermitian matrix in one triangle, and perhaps its `vectors`."""

    work = 9

    def infer_types(
        self, types: Types, regions: tuple[()], *, lower: bool = True, vectors: bool = True
    ) -> Types:
        a = self.operand(types)
        return [self.values(a).with_dtype(real_dtype(a.dtype)), *[a] * vectors]

    def factor(self, a: NDArray, *, lower: bool, vectors: bool) -> Sequence[NDArray]:
        *results, failure = routine("syevd", a.dtype)(a, compute_v=vectors, lower=lower)
        return [] if failure else results[: 1 + vectors]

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
        moved = product(hermitian(da, lower), v)
        dw = real(total(conjugate(v) * moved, [a.ndim - 2]))
        if not vectors:
            return [w], [dw]
        return [w, v], [dw, product(v, _over_gaps(product(adjoint(v), moved), w))]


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
        return [self.values(a).with_dtype(real_dtype(a.dtype)), *bases * vectors]

    def factor(self, a: NDArray, *, vectors: bool, full: bool) -> Sequence[NDArray]:
        options = {"compute_uv": vectors, "full_matrices": full}
        # The size of the workspace chooses the algorithm. As a float32, it may have been rounded.
        space = routine("gesdd_lwork", a.dtype)(*a.shape, **options)[0].real * (1 + 2**-22)
        u, s, vh, failure = routine("gesdd", a.dtype)(a, lwork=int(space), **options)
        return [] if failure else [s, *[u, vh] * vectors]

    def jvp(
        self, a: Value, da: Value, *, vectors: bool, full: bool
    ) -> tuple[Values, Sequence[Tangent]]:
        s, all_u, all_vh = bind_all(self.name, [a], full=full and vectors)
        rank, all_v = s.shape[-1], adjoint(all_vh)
        u, v = columns(all_u, 0, rank), columns(all_v, 0, rank)
        moved = product(da, v)
        ds = real(total(conjugate(u) * moved, [a.ndim - 2]))
        if not vectors:
            return [s], [ds]

        # The two bases turn together, and against each other. Only the first turn is lost at equal
        # values, so `u @ vh` has its true derivative there.
        change = product(adjoint(u), moved)
        together = _over_gaps(change + adjoint(change), s) * 0.5
        sums = per_column(s, change) + per_row(s, change)
        apart = (change - adjoint(change)) * _reciprocal(sums, s, a) * 0.5
        du, dv = product(u, together + apart), product(v, together - apart)
        if a.shape[-2] > rank:
            du += (moved - product(u, change)) * per_column(_reciprocal(s, s, a), u)
        if a.shape[-1] > rank:
            outside = product(adjoint(da), u) - product(v, adjoint(change))
            dv += outside * per_column(_reciprocal(s, s, a), v)
        return [s, all_u, all_vh], [ds, _completed(all_u, du), adjoint(_completed(all_v, dv))]


def _completed(basis: Value, dfirst: Value) -> Value:
    """The tangent of a basis whose last columns move only to stay orthogonal to the first."""
    rank = dfirst.shape[-1]
    if rank == basis.shape[-1]:
        return dfirst
    drest = -product(columns(basis, 0, rank), product(adjoint(dfirst), columns(basis, rank)))
    return concatenate([dfirst, drest], basis.ndim - 1)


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
        return [self.values(a), *[a] * (left + right)]

    def factor(self, a: NDArray, *, left: bool, right: bool) -> Sequence[NDArray]:
        options = {"compute_vl": left, "compute_vr": right}
        space = routine("geev_lwork", a.dtype)(len(a), **options)[0].real
        *parts, vl, vr, failure = routine("geev", a.dtype)(a, lwork=int(space), **options)
        vectors = [*[vl] * left, *[vr] * right]
        if failure or a.dtype.kind == "c":
            return [] if failure else [*parts, *vectors]
        return [parts[0] + 1j * parts[1], *(_unpacked(v, parts[1]) for v in vectors)]

    def jvp(
        self, a: Value, da: Value, *, left: bool, right: bool
    ) -> tuple[Values, Sequence[Tangent]]:
        w, *vl, vr = bind_all(self.name, [a], left=left)
        da = convert(da, w.dtype)
        dw, dvr = _eigen_tangents(w, vr, da)
        dvl = [_eigen_tangents(conjugate(w), v, adjoint(da))[1] for v in vl]
        return [w, *vl, *[vr] * right], [dw, *dvl, *[dvr] * right]


def _unpacked(vectors: NDArray, imaginary: NDArray) -> NDArray:
    """LAPACK gives a conjugate pair of vectors as two real columns, the parts of the first."""
    first = np.flatnonzero(imaginary > 0)
    result = vectors + 0j
    result[:, first] += 1j * vectors[:, first + 1]
    result[:, first + 1] = result[:, first].conj()
    return result


def _eigen_tangents(w: Value, v: Value, da: Value) -> tuple[Value, Value]:
    change = bind("lu_solve", *factored(v), product(da, v))
    dv = product(v, _over_gaps(change, w))
    # Take away the multiple of each vector that would change its length, or its largest's phase.
    down = v.ndim - 2
    largest = bind("argmax", bind("abs", v), axis=down, dtype=I32)
    is_largest = row_numbers(v).equals(per_column(largest, v))
    top, dtop = (total(select(is_largest, x, 0), [down]) for x in (v, dv))
    drift = bind("complex", real(total(conjugate(v) * dv, [down])), bind("imag", dtop / top))
    return diagonal(change), dv - v * per_column(drift, v)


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
