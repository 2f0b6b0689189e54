"""Primitives that keep each element's value, or its bits, and change how it is seen."""

from typing import Any

import numpy as np

from txpr.builder import bind
from txpr.compose import convert
from txpr.errors import DTypeError, ShapeError
from txpr.factors import (
    Factors,
    along,
)
from txpr.primitive import Expense, Linearity, Primitive, Producers, Values, primitive
from txpr.primitives.checks import check_kind
from txpr.primitives.elementwise import Binary, Elementwise, Unary
from txpr.tangents import ZERO, Linear, Tangent, instantiate
from txpr.tape import Op
from txpr.types import (
    FLOAT,
    INTEGER,
    KINDS,
    NUMBER,
    REAL,
    SUB_BYTE,
    ArrayType,
    DType,
    NDArray,
    bit_width,
    bounds,
    real_dtype,
)
from txpr.values import Literal, Value


@primitive("convert_element_type")
class Convert(Elementwise):
    """Floats saturate on the way to integers, and NaN becomes 0."""

    expense = Expense.CHEAP
    linearity = Linearity.SEPARATE

    def infer(self, x: ArrayType, *, dtype: DType) -> ArrayType:
        result = x.with_dtype(dtype)
        for type in (x, result):
            check_kind(self.name, type, "b" + NUMBER, "each dtype")
        return result

    def compute(self, x: NDArray, *, dtype: DType) -> Any:
        if KINDS[dtype] == "b":
            return x != 0
        if KINDS[dtype] != "c":
            x = x.real
        if KINDS[x.dtype] != FLOAT or KINDS[dtype] not in INTEGER:
            return x.astype(dtype)
        least, greatest = bounds(dtype)
        x = x.astype(np.float64)
        too_large = x >= float(greatest)  # which may have been rounded up, out of range
        in_range = np.where(too_large | np.isnan(x), 0, np.maximum(x, float(least))).astype(dtype)
        return np.where(too_large, dtype.type(greatest), in_range)

    def jvp(self, out: Value, x: Value, dx: Value, *, dtype: DType) -> Tangent:
        return convert(dx, dtype)

    def transpose(self, cotangent: Value, x: Linear, *, dtype: DType) -> list[Value]:
        if not cotangent.type.is_inexact:
            raise self.not_linear()
        return [convert(cotangent, x.type.dtype)]

    def simplify(self, producer: Producers, x: Value, *, dtype: DType) -> Value | None:
        return x if x.dtype == dtype else None


def _regrouped(x: NDArray, dtype: DType) -> NDArray:
    """All the bits of `x`, as a vector of `dtype`. Either may have less than a byte."""
    elements = np.ravel(x).view(np.uint8).reshape(-1, x.itemsize)
    bits = np.unpackbits(elements, 1, bit_width(x.dtype), "little").reshape(-1, bit_width(dtype))
    return np.packbits(bits, 1, "little").view(dtype)


@primitive("bitcast_convert_type")
class Bitcast(Elementwise):
    """The narrower of two dtypes has an extra last axis, with the least significant piece first."""

    expense = Expense.CHEAP
    depends_on_width = True

    def infer(self, x: ArrayType, *, dtype: DType) -> ArrayType:
        result = x.with_dtype(dtype)
        for type in (x, result):
            check_kind(self.name, type, REAL + "k", "each dtype")
        have, want = bit_width(x.dtype), bit_width(dtype)
        if have == want:
            return result
        if have > want:
            return result.with_shape((*x.shape, have // want))
        pieces = want // have
        if x.shape[-1:] != (pieces,):
            raise ShapeError(
                f"{self.name}: one {dtype} takes a last axis of size {pieces}, got {x}.\n"
                f"Reshape it to (..., {pieces})."
            )
        return result.with_shape(x.shape[:-1])

    def factors(self, op: Op) -> Factors:
        return along(
            op, [min(op.operands[0].ndim, op.results[0].ndim)]
        )  # a last axis may come or go

    def compute(self, x: NDArray, *, dtype: DType) -> Any:
        if bit_width(x.dtype) == bit_width(dtype):
            return x.view(dtype)
        if x.dtype in SUB_BYTE or dtype in SUB_BYTE:
            return _regrouped(x, dtype).reshape(
                self.infer(ArrayType(x.shape, x.dtype), dtype=dtype).shape
            )
        pieces = np.ascontiguousarray(x[..., None] if x.itemsize > dtype.itemsize else x)
        return pieces.view(dtype) if x.itemsize > dtype.itemsize else pieces.view(dtype)[..., 0]

    def jvp(self, out: Value, x: Value, dx: Value, *, dtype: DType) -> Tangent:
        return ZERO

    def simplify_op(self, op: Op, operands: Values, producer: Producers) -> Values | None:
        is_elementwise = operands[0].shape == op.results[0].shape
        return super().simplify_op(op, operands, producer) if is_elementwise else None

    # A last axis of pieces may come or go.
    axes_op = Primitive.axes_op
    pad_op = Primitive.pad_op

    def independent_axes(self, op: Op) -> int:
        return min(op.operands[0].ndim, op.results[0].ndim)


@primitive("real", "imag")
class Part(Elementwise):
    expense = Expense.CHEAP
    linearity = Linearity.SEPARATE

    def infer(self, x: ArrayType) -> ArrayType:
        check_kind(self.name, x, "c")
        return x.with_dtype(real_dtype(x.dtype))

    def compute(self, x: NDArray) -> Any:
        return x.real if self.name == "real" else x.imag

    def jvp(self, out: Value, x: Value, dx: Value) -> Tangent:
        return bind(self.name, dx)

    def transpose(self, cotangent: Value, x: Linear) -> list[Value]:
        # Cotangents pair with tangents as Re(a * b), without a conjugate; hence the minus.
        zero = Literal(cotangent.type, 0)
        parts = (cotangent, zero) if self.name == "real" else (zero, -cotangent)
        return [bind("complex", *parts)]


@primitive("complex")
class Complex(Binary):
    kinds = FLOAT
    expense = Expense.CHEAP
    linearity = Linearity.JOINT

    def infer(self, x: ArrayType, y: ArrayType) -> ArrayType:
        if super().infer(x, y).dtype.itemsize < 4:
            raise DTypeError(f"complex: the parts must be float32 or float64, got {x}.")
        return x.with_dtype(np.dtype(f"c{2 * x.dtype.itemsize}"))

    def compute(self, x: NDArray, y: NDArray) -> Any:
        result = np.empty(x.shape, f"c{2 * x.itemsize}")
        result.real, result.imag = x, y
        return result

    def jvp(self, out: Value, x: Value, y: Value, dx: Tangent, dy: Tangent) -> Tangent:
        return bind(self.name, instantiate(dx, x.type), instantiate(dy, y.type))

    def transpose(self, cotangent: Value, x: Value | Linear, y: Value | Linear) -> list[Value]:
        return [bind("real", cotangent), -bind("imag", cotangent)]


class Identity(Unary):
    linearity = Linearity.SEPARATE

    def compute(self, x: NDArray) -> Any:
        return x

    def transpose(self, cotangent: Value, x: Linear) -> list[Value]:
        return [cotangent]

    def count_flops(self, op: Op) -> int:
        return 0


@primitive("stop_gradient")
class StopGradient(Identity):
    expense = Expense.CHEAP
    is_view = True

    def jvp(self, out: Value, x: Value, dx: Value) -> Tangent:
        return ZERO


@primitive("barrier")
class Barrier(Identity):
    """The identity, across which XLA moves and fuses nothing."""

    expense = None

    def jvp(self, out: Value, x: Value, dx: Value) -> Tangent:
        return dx

    def simplify_op(self, op: Op, operands: Values, producer: Producers) -> Values | None:
        return None
