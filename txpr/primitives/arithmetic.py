"""Arithmetic. Where NumPy and XLA disagree, these rules give XLA's values."""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from txpr.axes import ArrayAxes, PaddedValues, Padder
from txpr.builder import bind
from txpr.compose import broadcast, convert, select
from txpr.errors import ArgumentError
from txpr.primitive import Expense, Linearity, Producers, Values, primitive
from txpr.primitives.checks import check_kind
from txpr.primitives.elementwise import Binary, Elementwise, Unary
from txpr.primitives.precision import in_float64
from txpr.tangents import ZERO, Dependence, Linear, Tangent, through
from txpr.tape import Op
from txpr.types import (
    FLOAT,
    INTEGER,
    KINDS,
    NUMBER,
    REAL,
    SUB_BYTE,
    ArrayType,
    NDArray,
    accumulator,
)
from txpr.values import Literal, Value, is_literal

T = TypeVar("T", Value, NDArray)


@primitive("neg")
class Negate(Unary):
    kinds = NUMBER
    expense = Expense.CHEAP
    linearity = Linearity.SEPARATE

    def compute(self, x: NDArray) -> Any:
        return np.negative(x)

    def jvp(self, out: Value, x: Value, dx: Value) -> Tangent:
        return -dx

    def transpose(self, cotangent: Value, x: Linear) -> list[Value]:
        return [-cotangent]

    def simplify(self, producer: Producers, x: Value) -> Value | None:
        return self.undone(producer, x)


@primitive("conj")
class Conjugate(Unary):
    kinds = "c"
    expense = Expense.CHEAP
    linearity = Linearity.SEPARATE

    def compute(self, x: NDArray) -> Any:
        return np.conjugate(x)

    def jvp(self, out: Value, x: Value, dx: Value) -> Tangent:
        return bind(self.name, dx)

    def transpose(self, cotangent: Value, x: Linear) -> list[Value]:
        return [bind(self.name, cotangent)]

    def simplify(self, producer: Producers, x: Value) -> Value | None:
        return self.undone(producer, x)


@primitive("add")
class Add(Binary):
    kinds = NUMBER
    expense = Expense.CHEAP
    is_commutative = True
    linearity = Linearity.JOINT

    def compute(self, x: NDArray, y: NDArray) -> Any:
        return x + y

    def jvp(self, out: Value, x: Value, y: Value, dx: Tangent, dy: Tangent) -> Tangent:
        return dx + dy

    def transpose(self, cotangent: Value, x: Value | Linear, y: Value | Linear) -> list[Value]:
        return [cotangent, cotangent]


@primitive("sub")
class Subtract(Binary):
    kinds = NUMBER
    expense = Expense.CHEAP
    linearity = Linearity.JOINT

    def compute(self, x: NDArray, y: NDArray) -> Any:
        return x - y

    def jvp(self, out: Value, x: Value, y: Value, dx: Tangent, dy: Tangent) -> Tangent:
        return dx - dy

    def transpose(
        self, cotangent: Value, x: Value | Linear, y: Value | Linear
    ) -> list[Value | None]:
        return [cotangent, -cotangent if isinstance(y, Linear) else None]


@primitive("mul")
class Multiply(Binary):
    kinds = NUMBER
    expense = Expense.CHEAP
    is_commutative = True
    linearity = Linearity.SEPARATE

    def compute(self, x: NDArray, y: NDArray) -> Any:
        return x * y

    def jvp(self, out: Value, x: Value, y: Value, dx: Tangent, dy: Tangent) -> Tangent:
        return dx * y + dy * x

    def transpose(
        self, cotangent: Value, x: Value | Linear, y: Value | Linear
    ) -> list[Value | None]:
        if isinstance(y, Value):
            return [cotangent * y, None]
        if isinstance(x, Value):
            return [None, cotangent * x]
        raise self.not_linear()

    def simplify(self, producer: Producers, x: Value, y: Value) -> Value | None:
        if x.type.kind == "c":  # an infinite part times the zero part of 1 is NaN
            return None
        return x if is_literal(y, 1) else y if is_literal(x, 1) else None


def _in_whole_bytes(x: NDArray, y: NDArray) -> tuple[NDArray, NDArray]:
    """Operands whose division NumPy can keep silent, which it cannot for those of under a byte."""
    if x.dtype not in SUB_BYTE:
        return x, y
    return x.astype(accumulator(x.dtype)), y.astype(accumulator(x.dtype))


@primitive("div")
class Divide(Binary):
    """Integers round towards zero, and division by zero sets every bit."""

    kinds = NUMBER
    expense = Expense.MODERATE

    def linear_operands(self, op: Op) -> Sequence[Sequence[int]]:
        return [[0]] if op.results[0].type.is_inexact else []

    def compute(self, x: NDArray, y: NDArray) -> Any:
        if KINDS[x.dtype] not in INTEGER:
            return x / y
        x, y = _in_whole_bytes(x, y)
        return np.where(y == 0, ~np.zeros_like(x), (x - np.fmod(x, y)) // y)

    def jvp(self, out: Value, x: Value, y: Value, dx: Tangent, dy: Tangent) -> Tangent:
        # Through `out` and not x / y**2, whose square overflows long before the quotient does.
        return (dx - dy * out) / y

    def transpose(
        self, cotangent: Value, x: Value | Linear, y: Value | Linear
    ) -> list[Value | None]:
        if isinstance(y, Linear):
            raise self.not_linear()
        return [cotangent / y, None]

    def dependence_op(self, op: Op, operands: Sequence[Dependence]) -> Sequence[Dependence]:
        is_zero = operands[0] is Dependence.ZERO
        return [Dependence.ZERO] if is_zero else super().dependence_op(op, operands)


@primitive("rem", "mod")
class Remainder(Binary):
    """`rem` takes the sign of the dividend, and `mod` that of the divisor.

    By zero, an integer's `rem` is itself and its `mod` is zero.
    """

    kinds = REAL
    expense = Expense.MODERATE

    def compute(self, x: NDArray, y: NDArray) -> Any:
        if self.name == "mod":
            return np.mod(*_in_whole_bytes(x, y))
        return np.where(y == 0, x, np.fmod(x, y)) if KINDS[x.dtype] in INTEGER else np.fmod(x, y)

    def needs_wide_slope(self, **params: Any) -> bool:
        return True

    def jvp(self, out: Value, x: Value, y: Value, dx: Tangent, dy: Tangent) -> Tangent:
        # The quotient that `out` was formed with; x / y may round up to the next integer.
        return dx - dy * bind("round", (x - out) / y, ties="even")


@primitive("pow")
class Power(Binary):
    """Integer powers wrap, and negative ones round towards zero."""

    kinds = NUMBER
    expense = Expense.MODERATE

    def compute(self, x: NDArray, y: NDArray) -> Any:
        if KINDS[x.dtype] != "i":
            return in_float64(np.power)(x, y)
        return np.where(y < 0, np.power(x, y & 1) * (np.abs(x) == 1), np.power(x, np.maximum(y, 0)))

    def needs_wide_slope(self, **params: Any) -> bool:
        return True

    def jvp(self, out: Value, x: Value, y: Value, dx: Tangent, dy: Tangent) -> Tangent:
        # At a zero base, x**0 is flat in x and 0**y is flat in y. Neither may become 0 * inf.
        at_zero = x.equals(0)
        lowered = select(at_zero & y.equals(0), 0, y - 1)
        by_base = through(lambda d: d * (y * bind("pow", x, lowered)), dx)
        return by_base + through(lambda d: d * (out * bind("log", select(at_zero, 1, x))), dy)


def power_by_squaring(x: T, exponent: int) -> T:
    """`x ** exponent` for a positive exponent, with the same roundings in NumPy and in XLA."""
    result = x
    for bit in f"{exponent:b}"[1:]:
        result = result * result * x if bit == "1" else result * result
    return result


# Up to this exponent, a power is taken to have the same for all sizes.
_USUAL_EXPONENT = 4


@primitive("integer_pow")
class IntegerPower(Elementwise):
    expense = Expense.CHEAP

    def infer(self, x: ArrayType, *, exponent: int) -> ArrayType:
        check_kind(self.name, x, NUMBER)
        if exponent < 0 and not x.is_inexact:
            raise ArgumentError(
                f"integer_pow: integers have no negative powers, got {x} to the power {exponent}.\n"
                "Convert the base to a floating dtype."
            )
        return x

    def compute(self, x: NDArray, *, exponent: int) -> Any:
        if exponent == 0:
            return np.ones_like(x)
        power = power_by_squaring(x.astype(accumulator(x.dtype), copy=False), abs(exponent))
        return power if exponent > 0 else 1 / power

    def needs_wide_slope(self, **params: Any) -> bool:
        return bool(params["exponent"] != 2)

    def jvp(self, out: Value, x: Value, dx: Value, *, exponent: int) -> Tangent:
        if exponent in (0, 1):
            return dx if exponent else ZERO
        lowered = x if exponent == 2 else bind(self.name, x, exponent=exponent - 1)
        return dx * (lowered * exponent)

    def simplify(self, producer: Producers, x: Value, *, exponent: int) -> Value | None:
        return x if exponent == 1 else None

    def pad_op(
        self, op: Op, operands: PaddedValues, results: ArrayAxes, padder: Padder
    ) -> Values | None:
        """An exponent that comes from a size, as in `rate ** len(x)`, becomes an operand."""
        ((x, _),), exponent = operands, op.params["exponent"]
        if abs(exponent) <= _USUAL_EXPONENT or x.type.kind != FLOAT:
            return None
        if isinstance(number := padder.number(exponent, False), Literal):
            return None
        wide = convert(x, accumulator(x.dtype))
        power = bind("pow", wide, broadcast(convert(number, wide.dtype), x.shape, ()))
        return [convert(power, x.dtype)]
