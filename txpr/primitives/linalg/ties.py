"""What keeps the derivatives of a spectrum right, or else NaN, where some of its values are tied.

A vector whose value is tied may rotate by any angle under the least change of the matrix, so its
tangent is NaN. That must not reach a result that uses only the other vectors or only the values.
In reverse mode an unused vector is known by the mask of its cotangent, which both primitives here
ask for. A zero does not say as much: in `v * log(w) @ v.T` at the identity, the cotangent of `v` is
zero, and yet the rotation of `v` is most of the derivative.
"""

import math
from typing import Any

import numpy as np

from txpr.builder import bind
from txpr.compose import all_batched, select
from txpr.errors import ShapeError
from txpr.primitive import Cotangents, Operands, Simple, primitive, sole
from txpr.primitives.checks import check_kind, check_same_dtype, check_same_shape
from txpr.primitives.elementwise import Elementwise
from txpr.primitives.linalg.factorisation import check_matrix
from txpr.primitives.linalg.matrices import per_column, product, transposed
from txpr.tangents import Cotangent, Linear, Tangent, through
from txpr.tape import Op
from txpr.types import INEXACT, ArrayType, Flags, NDArray
from txpr.values import Value


@primitive("times_unknown")
class TimesUnknown(Elementwise):
    """`x`, times a finite but unknown number where `is_unknown`: there, all but 0 becomes NaN."""

    needs_masks = True

    def infer(self, is_unknown: ArrayType, x: ArrayType) -> ArrayType:
        check_kind(self.name, is_unknown, "b", "the condition")
        check_kind(self.name, x, INEXACT)
        check_same_shape(self.name, is_unknown, x)
        return x

    def compute(self, is_unknown: NDArray, x: NDArray) -> Any:
        return np.where(is_unknown & (x != 0), x * np.nan, x)

    def jvp(self, out: Value, is_unknown: Value, x: Value, _: Tangent, dx: Value) -> Tangent:
        return bind(self.name, is_unknown, dx)

    def transpose(self, cotangent: Value, is_unknown: Value, x: Linear) -> list[Value | None]:
        return [None, bind(self.name, is_unknown, cotangent)]


def unless_lost(tangent: Value, is_unsure: Value, is_infinite: Value) -> Value:
    """NaN where `tangent` was divided by what may be only rounding, or by zero itself."""
    factor = select(is_infinite, math.nan, 1, like=tangent)
    return bind("times_unknown", is_unsure, tangent) * factor


@primitive("bilinear_forms")
class BilinearForms(Simple):
    """The diagonal of `x.T @ a @ y`. A masked element leaves its columns out of a gradient."""

    needs_masks = True

    def infer(self, x: ArrayType, a: ArrayType, y: ArrayType) -> ArrayType:
        for operand in (x, a, y):
            check_matrix(self.name, operand)
            check_kind(self.name, operand, INEXACT)
            check_same_dtype(self.name, a, operand)
        *batch, height, width = a.shape
        count = x.shape[-1]
        if (x.shape, y.shape) != ((*batch, height, count), (*batch, width, count)):
            raise ShapeError(f"{self.name}: {x} and {y} are not pairs of columns for {a}.")
        return a.with_shape((*batch, count))

    def compute(self, x: NDArray, a: NDArray, y: NDArray) -> Any:
        return np.sum(x * (a @ y), -2)

    def jvp(
        self, out: Value, x: Value, a: Value, y: Value, dx: Tangent, da: Tangent, dy: Tangent
    ) -> Tangent:
        return (
            through(lambda d: bind(self.name, d, a, y), dx)
            + through(lambda d: bind(self.name, x, d, y), da)
            + through(lambda d: bind(self.name, x, a, d), dy)
        )

    def transpose_op(self, op: Op, operands: Operands, cotangents: Cotangents) -> Cotangents:
        (x, a, y), cotangent = operands, sole(cotangents)
        weights, mask = cotangent.settled(), cotangent.mask

        def used(columns: Value) -> Value:
            return columns if mask is None else select(per_column(mask, columns), columns, 0)

        def weighted(columns: Value) -> Cotangent:
            value = columns * per_column(weights, columns)
            return Cotangent(value, None if mask is None else per_column(mask, columns))

        match x, a, y:
            case Linear(), Value(), Value():
                return [weighted(product(a, y)), None, None]
            case Value(), Value(), Linear():
                return [None, None, weighted(product(transposed(a), x))]
            case Value(), Linear(), Value():
                return [None, Cotangent(product(weighted(x).settled(), transposed(used(y)))), None]
        raise self.not_linear()

    def batch(self, size: int, batched: Flags, *operands: Value) -> Value:
        return bind(self.name, *all_batched(operands, batched, size))

    def count_flops(self, op: Op) -> int:
        return 2 * op.operands[1].type.size * op.results[0].shape[-1]

    def independent_axes(self, op: Op) -> int:
        return op.operands[0].ndim - 2
