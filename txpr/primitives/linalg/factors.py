"""Factorisations into triangles, which take a fixed number of steps."""

import typing
from collections.abc import Sequence
from typing import Any

import numpy as np

from txpr.axes import ArrayAxes, Outline, PaddedValues, Padder, require_fixed, tie
from txpr.builder import bind, bind_all
from txpr.compose import concatenate, convert, select
from txpr.errors import DerivativeError, DTypeError, ShapeError
from txpr.padding import again, filled
from txpr.primitive import Simple, Types, Values, primitive
from txpr.primitives.linalg.factorisation import Factorisation, routine
from txpr.primitives.linalg.matrices import (
    adjoint,
    columns,
    continued_by_identity,
    divide_left,
    divide_right,
    hermitian,
    is_finite,
    on_diagonal,
    product,
    real,
    resized,
    row_numbers,
    rows,
    rows_in_place,
    take_columns,
    take_rows,
    triangle,
)
from txpr.primitives.linalg.solvers import factored
from txpr.tangents import ZERO, Tangent
from txpr.tape import Op
from txpr.types import I32, ArrayType, Flags, NDArray
from txpr.values import Value

# With this many times a row's length as workspace, LAPACK's QR works in whole blocks.
_BLOCK = 64


@primitive("cholesky")
class Cholesky(Factorisation):
    """The lower triangle `l` with `l @ l.H = a`. Reads the lower triangle of `a`."""

    needs_square = True
    work = 1 / 3

    def infer_types(self, types: Types, regions: tuple[()]) -> Types:
        return [self.operand(types)]

    def factor(self, a: NDArray) -> Sequence[NDArray]:
        root, failure = routine("potrf", a.dtype)(a, lower=True)
        return [np.tril(np.full_like(a, np.nan)) if failure else root]

    def jvp(self, a: Value, da: Value) -> tuple[Values, Sequence[Tangent]]:
        root = bind(self.name, a)
        half = divide_left(root, hermitian(da, lower=True), lower=True)
        whitened = divide_left(root, adjoint(half), lower=True)
        growth = select(on_diagonal(a), whitened * 0.5, triangle(whitened, lower=True))
        return [root], [product(root, growth)]

    def axes_op(self, op: Op, operands: ArrayAxes, outline: Outline) -> ArrayAxes:
        tie(operands[0][-2:-1], operands[0][-1:])
        return operands

    def pad_op(self, op: Op, operands: PaddedValues, results: ArrayAxes, padder: Padder) -> Values:
        return again(op, [continued_by_identity(operands[0])])


@primitive("lu")
class Lu(Factorisation):
    """Both triangles in one matrix, the lower without its diagonal of ones; and the pivots.

    Step `i` exchanged row `i` with row `pivots[i]`. A singular matrix is no failure.
    """

    work = 2 / 3

    def infer_types(self, types: Types, regions: tuple[()]) -> Types:
        a = self.operand(types)
        return [a, a.with_shape((*a.shape[:-2], min(a.shape[-2:]))).with_dtype(I32)]

    def factor(self, a: NDArray) -> Sequence[NDArray]:
        return list(routine("getrf", a.dtype)(a)[:2])

    def jvp(self, a: Value, da: Value) -> tuple[Values, Sequence[Tangent]]:
        factors, pivots = bind_all(self.name, [a])
        height, width = a.shape[-2:]
        # Both triangles are made square with a piece of the identity.
        lower = resized(triangle(factors, lower=True, strict=True), height, height)
        lower = select(on_diagonal(lower), 1, lower)
        upper = resized(triangle(factors, lower=False), width, width)
        is_added = row_numbers(upper) >= height
        upper = select(on_diagonal(upper) & is_added, 1, upper)

        da = take_rows(da, bind("pivots_to_permutation", pivots, size=height))
        both = divide_right(divide_left(lower, da, lower=True, unit=True), upper, lower=False)
        dlower = product(lower, triangle(both, lower=True, strict=True))
        return [factors, pivots], [dlower + product(triangle(both, lower=False), upper), ZERO]

    def axes_op(self, op: Op, operands: ArrayAxes, outline: Outline) -> ArrayAxes:
        (a,) = operands
        if a[-2].size != a[-1].size:
            return super().axes_op(op, operands, outline)
        tie(a[-2:-1], a[-1:])
        return [a, a[:-1]]

    def pad_op(
        self, op: Op, operands: PaddedValues, results: ArrayAxes, padder: Padder
    ) -> Values | None:
        (a,) = operands
        if a.axes[-2] is not a.axes[-1]:
            return super().pad_op(op, operands, results, padder)
        return again(op, [continued_by_identity(a)])


@primitive("pivots_to_permutation")
class PivotsToPermutation(Simple):
    """The order in which the exchanges of `lu` leave `size` rows."""

    def infer(self, pivots: ArrayType, *, size: int) -> ArrayType:
        if pivots.dtype != I32:
            raise DTypeError(f"{self.name}: the pivots must be int32, got {pivots}.")
        if not pivots.ndim or pivots.shape[-1] > size:
            raise ShapeError(f"{self.name}: {pivots} is not a list of pivots for {size} rows.")
        return pivots.with_shape((*pivots.shape[:-1], size))

    def compute(self, pivots: NDArray, *, size: int) -> Any:
        # Follow each row back through the exchanges, to where it began.
        order = np.broadcast_to(np.arange(size, dtype=I32), (*pivots.shape[:-1], size))
        for step in reversed(range(pivots.shape[-1])):
            pivot = pivots[..., step, None]
            order = np.where(order == step, pivot, np.where(order == pivot, step, order))
        return order

    def jvp(self, *args: Any, **params: Any) -> Tangent:
        raise AssertionError("pivots have no tangent")

    def batch(self, size: int, batched: Flags, pivots: Value, /, **params: Any) -> Value:
        return bind(self.name, pivots, **params)

    def count_flops(self, op: Op) -> int:
        return 0

    def independent_axes(self, op: Op) -> int:
        return op.operands[0].ndim - 1

    def axes_op(self, op: Op, operands: ArrayAxes, outline: Outline) -> ArrayAxes:
        is_square = op.operands[0].shape == op.results[0].shape
        return operands if is_square else super().axes_op(op, operands, outline)

    def pad_op(
        self, op: Op, operands: PaddedValues, results: ArrayAxes, padder: Padder
    ) -> Values | None:
        if operands[0].axes != results[0]:
            return super().pad_op(op, operands, results, padder)
        return again(op, [rows_in_place(operands[0])], size=results[0][-1].capacity)


@primitive("qr")
class Qr(Factorisation):
    """`q` and `r`; with `pivoting`, also the order of the columns of `a` that they factor.

    A "complete" `q` is square. The "raw" results are `r` with Householder's vectors below it, and
    the weights of those reflections.
    """

    work = 4

    def infer_types(
        self,
        types: Types,
        regions: tuple[()],
        *,
        mode: typing.Literal["reduced", "complete", "raw"] = "reduced",
        pivoting: bool = False,
    ) -> Types:
        a = self.operand(types)
        *batch, height, width = a.shape
        inner = height if mode == "complete" else min(height, width)
        shapes = [(height, width), (inner,)] if mode == "raw" else [(height, inner), (inner, width)]
        order = a.with_shape((*batch, width)).with_dtype(I32)
        factors = [a.with_shape((*batch, *shape)) for shape in shapes]
        return [*factors, order] if pivoting else factors

    def factor(self, a: NDArray, *, mode: str, pivoting: bool) -> Sequence[NDArray]:
        height, width = a.shape
        reflect = routine("geqp3" if pivoting else "geqrf", a.dtype)
        packed, *order, weights, _, _ = reflect(a, lwork=_BLOCK * (width + 1))
        order = [numbers - 1 for numbers in order]
        if mode == "raw":
            return [packed, weights, *order]
        inner = height if mode == "complete" else len(weights)
        vectors = np.zeros((height, inner), a.dtype)
        vectors[:, : len(weights)] = packed[:, : len(weights)]
        q = routine("orgqr", a.dtype)(vectors, weights, lwork=_BLOCK * inner)[0]
        return [q, np.triu(packed[:inner]), *order]

    def jvp(
        self, a: Value, da: Value, *, mode: str, pivoting: bool
    ) -> tuple[Values, Sequence[Tangent]]:
        if mode == "raw":
            raise DerivativeError('qr: mode="raw" has no derivative.\nUse "reduced" or "complete".')
        q, r, *order = bind_all(self.name, [a], mode=mode, pivoting=pivoting)
        if pivoting:
            da = take_columns(da, *order)
        rank = min(a.shape[-2:])
        basis, top = columns(q, 0, rank), rows(r, 0, rank)

        # The first columns alone decide q. Its rotation within its own span, omega = q.H @ dq, is
        # skew-Hermitian, and is what keeps r triangular, with a real diagonal.
        moved = divide_right(columns(da, 0, rank), columns(top, 0, rank), lower=False)
        within = product(adjoint(basis), moved)
        below = triangle(within, lower=True, strict=True)
        omega = below - adjoint(below)
        if a.type.kind == "c":
            omega = select(on_diagonal(omega), within - convert(real(within), a.dtype), omega)
        dq = moved + product(basis, omega - within)
        dr = triangle(product(adjoint(basis), da) - product(omega, top), lower=False)
        if q.shape[-1] > rank:
            dq = concatenate([dq, _complement_tangent(basis, columns(q, rank), dq)], a.ndim - 1)
        return [q, r, *order], [dq, resized(dr, *r.shape[-2:]), *[ZERO] * len(order)]

    def axes_op(self, op: Op, operands: ArrayAxes, outline: Outline) -> ArrayAxes:
        if not _is_thin(op):
            return super().axes_op(op, operands, outline)
        ((*batch, height, width),) = operands
        outline.avoid([width])
        return [(*batch, height, width), (*batch, width, width), (*batch, width)][: len(op.results)]

    def pad_op(
        self, op: Op, operands: PaddedValues, results: ArrayAxes, padder: Padder
    ) -> Values | None:
        """Rows of zeros below a tall matrix change none of its reflections."""
        if not _is_thin(op):
            return super().pad_op(op, operands, results, padder)
        (a,) = operands
        require_fixed(op, a.axes[-1:])
        return again(op, [filled(a, 0, [len(a.axes) - 2])])


def _is_thin(qr: Op) -> bool:
    """Whether `q` has the shape of the matrix, and `r` is square."""
    *_, height, width = qr.operands[0].shape
    return bool(qr.params["mode"] == "reduced") and height >= width


def _complement_tangent(basis: Value, rest: Value, dbasis: Value) -> Value:
    """How the `rest` of a product of reflections moves with its first columns, the `basis`.

    `q - I` has the rank of the basis, so its last columns are its first ones times some `mix`.
    """
    rank = basis.shape[-1]
    corner = rows(basis, 0, rank)
    corner = select(on_diagonal(corner), corner - 1, corner)
    mix = bind("lu_solve", *factored(corner), rows(rest, 0, rank))
    # Where a column needed no reflection, the rest jumps, and only its span has a derivative.
    mix = select(is_finite(mix), mix, 0)
    change = adjoint(rows(dbasis, rank)) - product(adjoint(rows(dbasis, 0, rank)), mix)
    omega = product(adjoint(rest), dbasis, mix) - product(adjoint(mix), change)
    return product(rest, omega) - product(basis, product(adjoint(dbasis), rest))
