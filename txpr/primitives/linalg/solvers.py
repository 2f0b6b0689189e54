"""Solving `a @ x = b`, or if `transposed`, `a.T @ x = b`. A singular `a` gives infinity or NaN."""

import abc
import math
from typing import Any

import numpy as np

from txpr.axes import ArrayAxes, Outline, PaddedValues, Padder, tie
from txpr.builder import bind, bind_all
from txpr.compose import all_batched, move_axis, reshape
from txpr.errors import DTypeError, ShapeError
from txpr.padding import again, filled
from txpr.primitive import Simple, Values, primitive
from txpr.primitives.checks import check_same_dtype
from txpr.primitives.linalg import matrices
from txpr.primitives.linalg.factorisation import check_lapack_dtype, check_matrix, routine
from txpr.tangents import Linear, Tangent, through
from txpr.tape import Op
from txpr.types import I32, ArrayType, Flags, NDArray
from txpr.values import Value


class Solver(Simple):
    """The first operand is `a`, and the last is `b`."""

    @abc.abstractmethod
    def read(self, *args: Any, **params: Any) -> Value:
        """`(a, **params)`: the part of `a` on which the solution depends."""

    def check(self, a: ArrayType, b: ArrayType) -> ArrayType:
        check_matrix(self.name, a, square=True)
        check_lapack_dtype(self.name, a)
        check_same_dtype(self.name, a, b)
        if a.shape[:-1] != b.shape[:-1]:
            raise ShapeError(
                f"{self.name}: {a} and the right-hand side {b} may differ only in the last axis."
            )
        return b

    def jvp(self, out: Value, *operands: Any, transposed: bool, **params: Any) -> Tangent:
        (*system, _), (da, *_, db) = operands[: len(operands) // 2], operands[len(operands) // 2 :]

        def times_solution(da: Value) -> Value:
            da = self.read(da, **params)
            return matrices.product(matrices.transposed(da) if transposed else da, out)

        residual = db - through(times_solution, da)
        return through(
            lambda r: bind(self.name, *system, r, transposed=transposed, **params), residual
        )

    def transpose(
        self, cotangent: Value, *operands: Any, transposed: bool, **params: Any
    ) -> list[Value | None]:
        system = operands[:-1]
        if any(isinstance(x, Linear) for x in system):
            raise self.not_linear()
        to_b = bind(self.name, *system, cotangent, transposed=not transposed, **params)
        return [*[None] * len(system), to_b]

    def batch(self, size: int, batched: Flags, *operands: Value, **params: Any) -> Value:
        if any(batched[:-1]):
            return bind(self.name, *all_batched(operands, batched, size), **params)
        # One system serves the whole batch, which becomes more columns.
        *system, b = operands
        b = move_axis(b, 0, b.ndim - 2)
        x = bind(self.name, *system, reshape(b, (*b.shape[:-2], size * b.shape[-1])), **params)
        return move_axis(reshape(x, b.shape), b.ndim - 2, 0)

    def count_flops(self, op: Op) -> int:
        return op.operands[0].type.size * op.operands[-1].shape[-1]

    def axes_op(self, op: Op, operands: ArrayAxes, outline: Outline) -> ArrayAxes:
        *system, b = operands
        for axes in system:
            tie(axes, (*b[:-1], b[-2])[: len(axes)])
        return [b]

    def pad_op(self, op: Op, operands: PaddedValues, results: ArrayAxes, padder: Padder) -> Values:
        *system, b = operands
        continued = [
            matrices.continued_by_identity(x)
            if len(x.axes) == len(b.axes)
            else matrices.rows_in_place(x)
            for x in system
        ]
        return again(op, [*continued, filled(b, 0, [len(b.axes) - 2])])


@primitive("triangular_solve")
class TriangularSolve(Solver):
    """Reads one triangle of `a`. With `unit`, ones take the place of its diagonal."""

    def infer(
        self,
        a: ArrayType,
        b: ArrayType,
        *,
        lower: bool,
        unit: bool = False,
        transposed: bool = False,
    ) -> ArrayType:
        return self.check(a, b)

    def compute(self, a: NDArray, b: NDArray, **params: bool) -> Any:
        return _substitute(a, b, **params)

    def read(self, a: Value, *, lower: bool, unit: bool) -> Value:
        return matrices.triangle(a, lower, strict=unit)


@primitive("lu_solve")
class LuSolve(Solver):
    """Solves with the `factors` of the rows of `a` in an `order`, as `lu` gives them.

    `a` itself is there only to carry the derivative, which so does not go through the factors.
    """

    def infer(
        self,
        a: ArrayType,
        factors: ArrayType,
        order: ArrayType,
        b: ArrayType,
        *,
        transposed: bool = False,
    ) -> ArrayType:
        check_same_dtype(self.name, a, factors)
        if (factors.shape, order.shape) != (a.shape, a.shape[:-1]):
            raise ShapeError(f"{self.name}: {factors} and {order} are not a factorisation of {a}.")
        if order.dtype != I32:
            raise DTypeError(f"{self.name}: the order must be int32, got {order}.")
        return self.check(a, b)

    def compute(
        self, a: NDArray, factors: NDArray, order: NDArray, b: NDArray, *, transposed: bool
    ) -> Any:
        if not transposed:
            b = np.take_along_axis(b, order[..., None], -2)
        for lower in (not transposed, transposed):
            b = _substitute(factors, b, lower, lower, transposed)
        return np.take_along_axis(b, order.argsort()[..., None], -2) if transposed else b

    def read(self, a: Value) -> Value:
        return a

    def count_flops(self, op: Op) -> int:
        return 2 * super().count_flops(op)


def factored(a: Value) -> tuple[Value, Value, Value]:
    """The operands by which `lu_solve` knows a square matrix."""
    factors, pivots = bind_all("lu", [bind("stop_gradient", a)])
    return a, factors, bind("pivots_to_permutation", pivots, size=a.shape[-1])


def _substitute(a: NDArray, b: NDArray, lower: bool, unit: bool, transposed: bool) -> NDArray:
    """Solve triangular systems, looping over the matrices or their rows, whichever are fewer."""
    x, size = np.array(b), a.shape[-1]
    if x.size and math.prod(a.shape[:-2]) <= size:
        solve = routine("trsm", a.dtype)
        for i in np.ndindex(a.shape[:-2]):
            x[i] = solve(1, a[i], b[i], lower=lower, trans_a=transposed, diag=unit)
        return x
    a, is_forward = a.mT if transposed else a, lower != transposed
    for row in range(size) if is_forward else reversed(range(size)):
        known = slice(row) if is_forward else slice(row + 1, size)
        x[..., row, :] -= (a[..., row, None, known] @ x[..., known, :])[..., 0, :]
        if not unit:
            x[..., row, :] /= a[..., row, row, None]
    return x
