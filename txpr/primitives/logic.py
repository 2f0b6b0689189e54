"""Comparisons, bit operations and selection."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from txpr.builder import bind
from txpr.primitive import (
    Cotangents,
    Expense,
    Linearity,
    Operands,
    Producers,
    primitive,
    register,
    sole,
)
from txpr.primitives.checks import check_kind, check_same_dtype, check_same_shape
from txpr.primitives.elementwise import Binary, Elementwise, Unary
from txpr.tangents import ZERO, Linear, Tangent, instantiate
from txpr.tape import Op
from txpr.types import (
    ANY,
    BITS,
    BOOL,
    DTYPES,
    FLOAT,
    INTEGER,
    ORDERED,
    ArrayType,
    NDArray,
    bit_width,
)
from txpr.values import Literal, Value


class Discrete(Binary):
    """A function of two operands whose result is never inexact."""

    expense = Expense.CHEAP

    def __init__(
        self,
        name: str,
        function: Callable[[NDArray, NDArray], Any],
        kinds: str,
        is_commutative: bool = False,
    ) -> None:
        super().__init__(name)
        self.function = function
        self.kinds = kinds
        self.is_commutative = is_commutative

    def compute(self, x: NDArray, y: NDArray) -> Any:
        return self.function(x, y)

    def jvp(self, *args: Any) -> Tangent:
        return ZERO


class Comparison(Discrete):
    """Complex numbers are ordered by their real parts, and then by their imaginary ones."""

    is_comparison = True

    def infer(self, x: ArrayType, y: ArrayType) -> ArrayType:
        return super().infer(x, y).with_dtype(BOOL)


def _shift_right(kind: str) -> Callable[[NDArray, NDArray], Any]:
    """A right shift as for integers of `kind`. NumPy's own goes by the operand's dtype."""

    def shift(x: NDArray, y: NDArray) -> Any:
        if x.dtype.kind == kind:
            return x >> y
        dtype = DTYPES[f"{kind}{bit_width(x.dtype)}"]
        return (x.view(dtype) >> y.view(dtype)).astype(dtype).view(x.dtype)

    return shift


for _primitive in (
    Comparison("eq", operator.eq, ANY, is_commutative=True),
    Comparison("ne", operator.ne, ANY, is_commutative=True),
    Comparison("lt", np.less, ORDERED + "c"),
    Comparison("le", np.less_equal, ORDERED + "c"),
    Comparison("gt", np.greater, ORDERED + "c"),
    Comparison("ge", np.greater_equal, ORDERED + "c"),
    Discrete("and", np.bitwise_and, BITS, is_commutative=True),
    Discrete("or", np.bitwise_or, BITS, is_commutative=True),
    Discrete("xor", np.bitwise_xor, BITS, is_commutative=True),
    Discrete("shift_left", np.left_shift, INTEGER),
    Discrete("shift_right_logical", _shift_right("u"), INTEGER),
    Discrete("shift_right_arithmetic", _shift_right("i"), INTEGER),
):
    register(_primitive)


@primitive("not")
class Not(Unary):
    kinds = BITS
    expense = Expense.CHEAP

    def compute(self, x: NDArray) -> Any:
        return np.invert(x)

    def jvp(self, *args: Any) -> Tangent:
        return ZERO

    def simplify(self, producer: Producers, x: Value) -> Value | None:
        return self.undone(producer, x)


@primitive("is_finite")
class IsFinite(Unary):
    kinds = FLOAT
    expense = Expense.CHEAP

    def infer(self, x: ArrayType) -> ArrayType:
        return super().infer(x).with_dtype(BOOL)

    def compute(self, x: NDArray) -> Any:
        return np.isfinite(x)

    def jvp(self, *args: Any) -> Tangent:
        return ZERO


@primitive("population_count", "clz")
class CountBits(Unary):
    """The bits that are set, or the clear ones above the highest that is."""

    kinds = INTEGER

    def compute(self, x: NDArray) -> Any:
        width = bit_width(x.dtype)
        bits = x.view(f"u{x.itemsize}") & (2**width - 1)
        if self.name == "population_count":
            return np.bitwise_count(bits)
        for doubling in range((width - 1).bit_length()):
            bits = bits | (bits >> 2**doubling)
        return width - np.bitwise_count(bits)

    def jvp(self, *args: Any) -> Tangent:
        return ZERO


@primitive("select")
class Select(Elementwise):
    expense = Expense.CHEAP
    linearity = Linearity.JOINT

    def infer(self, mask: ArrayType, x: ArrayType, y: ArrayType) -> ArrayType:
        check_kind(self.name, mask, "b", "the condition")
        check_same_dtype(self.name, x, y)
        check_same_shape(self.name, x, y)
        check_same_shape(self.name, mask, x)
        return x

    def compute(self, mask: NDArray, x: NDArray, y: NDArray) -> Any:
        return np.where(mask, x, y)

    def jvp(
        self, out: Value, mask: Value, x: Value, y: Value, _: Tangent, dx: Tangent, dy: Tangent
    ) -> Tangent:
        return bind(self.name, mask, instantiate(dx, out.type), instantiate(dy, out.type))

    def transpose_op(self, op: Op, operands: Operands, cotangents: Cotangents) -> Cotangents:
        mask, x, y = operands
        if isinstance(mask, Linear):
            raise self.not_linear()
        cotangent = sole(cotangents)
        return [
            None,
            cotangent.restricted(mask) if isinstance(x, Linear) else None,
            cotangent.restricted(~mask) if isinstance(y, Linear) else None,
        ]

    def simplify(self, producer: Producers, mask: Value, x: Value, y: Value) -> Value | None:
        if isinstance(mask, Literal):
            return x if mask.scalar else y
        inner = producer(mask)
        if inner and inner.name == "not":
            return bind(self.name, inner.operands[0], y, x)
        return None
