"""Arithmetic, extrema and rounding. Where NumPy and XLA disagree, these rules give XLA's values."""

import typing
from typing import Any, TypeVar

import numpy as np

from txpr.builder import bind
from txpr.compose import select
from txpr.errors import ArgumentError
from txpr.primitive import Producers, primitive
from txpr.primitives.checks import check_kind
from txpr.primitives.elementwise import Binary, Elementwise, Unary
from txpr.tangents import ZERO, Linear, Tangent, only_where, through
from txpr.types import (
    FLOAT,
    INTEGER,
    KINDS,
    NUMBER,
    ORDERED,
    REAL,
    ArrayType,
    NDArray,
    real_dtype,
)
from txpr.values import Value, is_literal

T = TypeVar("T", Value, NDArray)


@primitive("neg")
class Negate(Unary):
    kinds = NUMBER

    def compute(self, x: NDArray) -> Any:
        return np.negative(x)

    def jvp(self, out: Value, x: Value, dx: Value) -> Tangent:
        return -dx

    def transpose(self, cotangent: Value, x: Linear) -> list[Value]:
        return [-cotangent]

    def simplify(self, producer: Producers, x: Value) -> Value | None:
        inner = producer(x)
        return inner.operands[0] if inner and inner.primitive is self else None


@primitive("add")
class Add(Binary):
    kinds = NUMBER

    def compute(self, x: NDArray, y: NDArray) -> Any:
        return x + y

    def jvp(self, out: Value, x: Value, y: Value, dx: Tangent, dy: Tangent) -> Tangent:
        return dx + dy

    def transpose(self, cotangent: Value, x: Value | Linear, y: Value | Linear) -> list[Value]:
        return [cotangent, cotangent]


@primitive("sub")
class Subtract(Binary):
    kinds = NUMBER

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


@primitive("div")
class Divide(Binary):
    """Integers round towards zero, and division by zero sets every bit."""

    kinds = NUMBER

    def compute(self, x: NDArray, y: NDArray) -> Any:
        if KINDS[x.dtype] not in INTEGER:
            return x / y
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


@primitive("rem")
class Remainder(Binary):
    """Takes the sign of the dividend. An integer's remainder by zero is itself."""

    kinds = REAL

    def compute(self, x: NDArray, y: NDArray) -> Any:
        return np.where(y == 0, x, np.fmod(x, y)) if KINDS[x.dtype] in INTEGER else np.fmod(x, y)

    def jvp(self, out: Value, x: Value, y: Value, dx: Tangent, dy: Tangent) -> Tangent:
        # The quotient that `out` was formed with; x / y may round up to the next integer.
        return dx - dy * bind("round", (x - out) / y, ties="even")


@primitive("pow")
class Power(Binary):
    """Integer powers wrap, and negative ones round towards zero."""

    kinds = NUMBER

    def compute(self, x: NDArray, y: NDArray) -> Any:
        if KINDS[x.dtype] != "i":
            return np.power(x, y)
        return np.where(y < 0, np.power(x, y & 1) * (np.abs(x) == 1), np.power(x, np.maximum(y, 0)))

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


@primitive("integer_pow")
class IntegerPower(Elementwise):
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
        power = power_by_squaring(x, abs(exponent))
        return power if exponent > 0 else 1 / power

    def jvp(self, out: Value, x: Value, dx: Value, *, exponent: int) -> Tangent:
        if exponent in (0, 1):
            return dx if exponent else ZERO
        lowered = x if exponent == 2 else bind(self.name, x, exponent=exponent - 1)
        return dx * (lowered * exponent)

    def simplify(self, producer: Producers, x: Value, *, exponent: int) -> Value | None:
        return x if exponent == 1 else None


@primitive("atan2")
class Angle(Binary):
    kinds = FLOAT

    def compute(self, y: NDArray, x: NDArray) -> Any:
        return np.arctan2(y, x)

    def jvp(self, out: Value, y: Value, x: Value, dy: Tangent, dx: Tangent) -> Tangent:
        # Scaled, so that the squares neither overflow nor vanish.
        scale = bind("stop_gradient", bind("max", bind("abs", x), bind("abs", y)))
        across, up = x / scale, y / scale
        radius = (across * across + up * up) * scale
        return dy * (across / radius) - dx * (up / radius)


@primitive("max", "min")
class Extremum(Binary):
    """NaN wins, and -0 is below 0. Tied operands share the derivative evenly."""

    kinds = ORDERED

    def compute(self, x: NDArray, y: NDArray) -> Any:
        result = np.maximum(x, y) if self.name == "max" else np.minimum(x, y)
        if KINDS[x.dtype] != FLOAT:
            return result
        zero = x + y if self.name == "max" else -(-x - y)
        return np.where((x == 0) & (y == 0), zero, result)

    def jvp(self, out: Value, x: Value, y: Value, dx: Tangent, dy: Tangent) -> Tangent:
        loses = "lt" if self.name == "max" else "gt"
        share = select(x.equals(y), 0.5, 1, like=x)
        from_x = through(lambda d: only_where(~bind(loses, x, y), d * share), dx)
        return from_x + through(lambda d: only_where(~bind(loses, y, x), d * share), dy)


@primitive("abs")
class Absolute(Elementwise):
    def infer(self, x: ArrayType) -> ArrayType:
        check_kind(self.name, x, "ifc")
        return x.with_dtype(real_dtype(x.dtype))

    def compute(self, x: NDArray) -> Any:
        return np.abs(x)

    def jvp(self, out: Value, x: Value, dx: Value) -> Tangent:
        if x.type.kind == FLOAT:
            return dx * select(x >= 0, 1, -1, like=x)
        radius = select(out.equals(0), 1, out)
        along = [bind(part, dx) * (bind(part, x) / radius) for part in ("real", "imag")]
        return along[0] + along[1]


class Staircase(Elementwise):
    """Flat between its jumps."""

    def jvp(self, *args: Any, **params: Any) -> Tangent:
        return ZERO


@primitive("sign")
class Sign(Staircase, Unary):
    kinds = "if"

    def compute(self, x: NDArray) -> Any:
        return np.where(x == 0, x, np.sign(x))


@primitive("floor", "ceil")
class FloorOrCeiling(Staircase, Unary):
    kinds = FLOAT

    def compute(self, x: NDArray) -> Any:
        return np.floor(x) if self.name == "floor" else np.ceil(x)


@primitive("round")
class Round(Staircase):
    def infer(self, x: ArrayType, *, ties: typing.Literal["even", "away"]) -> ArrayType:
        check_kind(self.name, x, FLOAT)
        return x

    def compute(self, x: NDArray, *, ties: str) -> Any:
        if ties == "even":
            return np.rint(x)
        whole = np.trunc(x)
        return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)
