"""The Euclidean length, which neither overflows nor underflows before its result does."""

import math
from typing import Any

import numpy as np

from txpr.axes import ArrayAxes, Outline, PaddedValues, Padder
from txpr.builder import bind
from txpr.compose import select, total, unreduce
from txpr.errors import DTypeError
from txpr.factors import Factors
from txpr.lists import shifted, without
from txpr.padding import again, filled
from txpr.primitive import Simple, Values, primitive
from txpr.primitives.checks import check_axes
from txpr.primitives.reduce import reduction_factors
from txpr.tangents import Tangent
from txpr.tape import Op
from txpr.types import FLOAT, ArrayType, Axes, DType, Flags, NDArray
from txpr.values import Value


def _large(dtype: DType) -> float:
    """A power of two that brings any square back in range, and changes no digit."""
    return float(2.0 ** (np.finfo(dtype).maxexp * 5 // 8))


def scale_for(squares: Value) -> Value:
    """By what to multiply the elements, given the plain sum of their squares. Nearly always 1."""
    large = _large(squares.dtype)
    small_or_not = select(squares < 1 / large, large, 1, like=squares)
    return select(squares.equals(math.inf), 1 / large, small_or_not)


def rescaled_norm(x: Value, squares: Value, axes: Axes) -> Value:
    """The norm of `x`, given the plain sum of its squares."""
    scale = scale_for(squares)
    scaled = x * unreduce(scale, x.shape, axes)
    return unscaled_root(total(scaled * scaled, axes), scale, squares)


def unscaled_root(scaled_squares: Value, scale: Value, squares: Value) -> Value:
    # XLA may compute the elements anew for the second sum, with other rounding. What cancelled to 0
    # in the first may then be large enough to overflow, and the first is as good an answer.
    is_lost = scaled_squares.equals(math.inf)
    return bind("sqrt", select(is_lost, squares, scaled_squares)) / select(is_lost, 1, scale)


@primitive("reduce_norm")
class Norm(Simple):
    """The Euclidean norm. At the origin its derivative is zero, and the second is NaN."""

    def infer(self, x: ArrayType, *, axes: Axes) -> ArrayType:
        if x.kind != FLOAT or x.dtype.itemsize < 4:
            raise DTypeError(f"{self.name}: the operand must be float32 or float64, got {x}.")
        check_axes(self.name, "axes", axes, x.ndim)
        return x.with_shape(without(x.shape, axes))

    def factors(self, op: Op) -> Factors:
        return reduction_factors(op, op.params["axes"], None)

    def compute(self, x: NDArray, *, axes: Axes) -> Any:
        squares, large = np.add.reduce(x * x, axes, keepdims=True), _large(x.dtype)
        scale = np.where(squares == np.inf, 1 / large, np.where(squares < 1 / large, large, 1))
        scale = scale.astype(x.dtype)
        if (scale != 1).any():
            squares = np.add.reduce(np.square(x * scale), axes, keepdims=True)
        return np.squeeze(np.sqrt(squares) / scale, axes)

    def jvp(self, out: Value, x: Value, dx: Value, *, axes: Axes) -> Tangent:
        # At the origin the root adds nothing, but makes the next derivative NaN: there is none.
        divisor = select(out.equals(0), bind("sqrt", out) + 1, out)
        return total(dx * (x / unreduce(divisor, x.shape, axes)), axes)

    def batch(self, size: int, batched: Flags, x: Value, *, axes: Axes) -> Value:
        return bind(self.name, x, axes=shifted(axes))

    def count_flops(self, op: Op) -> int:
        return 2 * op.operands[0].type.size

    def axes_op(self, op: Op, operands: ArrayAxes, outline: Outline) -> ArrayAxes:
        return [without(operands[0], op.params["axes"])]

    def pad_op(self, op: Op, operands: PaddedValues, results: ArrayAxes, padder: Padder) -> Values:
        return again(op, [filled(operands[0], 0, op.params["axes"])])
