"""Extrema and rounding. Where NumPy and XLA disagree, these rules give XLA's values."""

import typing
from typing import Any

import ml_dtypes
import numpy as np

from txpr.builder import bind
from txpr.compose import select
from txpr.errors import ArgumentError
from txpr.primitive import Expense, primitive
from txpr.primitives.checks import check_kind, check_same_dtype, check_same_shape
from txpr.primitives.elementwise import Binary, Elementwise, Unary
from txpr.tangents import ZERO, Linear, Tangent, only_where, through
from txpr.types import FLOAT, KINDS, NUMBER, ORDERED, ArrayType, NDArray
from txpr.values import Literal, Value


def _extremum(name: str, x: NDArray, y: NDArray) -> Any:
    result = np.maximum(x, y) if name == "max" else np.minimum(x, y)
    if KINDS[x.dtype] != FLOAT:
        return result
    zero = x + y if name == "max" else -(-x - y)
    return np.where((x == 0) & (y == 0), zero, result)


@primitive("max", "min")
class Extremum(Binary):
    """NaN wins, and -0 is below 0. Tied operands share the derivative evenly."""

    kinds = ORDERED + "c"
    expense = Expense.CHEAP
    is_commutative = True
    is_selection = True

    def compute(self, x: NDArray, y: NDArray) -> Any:
        return _extremum(self.name, x, y)

    def jvp(self, out: Value, x: Value, y: Value, dx: Tangent, dy: Tangent) -> Tangent:
        loses = "lt" if self.name == "max" else "gt"
        share = select(x.equals(y), 0.5, 1, like=x)
        from_x = through(lambda d: only_where(~bind(loses, x, y), d * share), dx)
        return from_x + through(lambda d: only_where(~bind(loses, y, x), d * share), dy)


@primitive("clamp")
class Clamp(Elementwise):
    """`min(max(x, low), high)`, except that a limit which `x` touches has all the derivative."""

    expense = Expense.CHEAP

    def infer(self, low: ArrayType, x: ArrayType, high: ArrayType) -> ArrayType:
        for limit in (low, high):
            check_same_dtype(self.name, x, limit)
            check_same_shape(self.name, x, limit)
        check_kind(self.name, x, ORDERED, "operands")
        return x

    def compute(self, low: NDArray, x: NDArray, high: NDArray) -> Any:
        return _extremum("min", _extremum("max", x, low), high)

    def jvp(self, out: Value, low: Value, x: Value, high: Value, *tangents: Tangent) -> Tangent:
        is_low, is_high = x <= low, out >= high
        masks = (is_low & ~is_high, ~(is_low | is_high), is_high)
        return sum(map(only_where, masks, tangents), ZERO)


class Staircase(Elementwise):
    """Flat between its jumps."""

    expense = Expense.CHEAP

    def jvp(self, *args: Any, **params: Any) -> Tangent:
        return ZERO


@primitive("sign")
class Sign(Unary):
    kinds = NUMBER
    expense = Expense.CHEAP

    def compute(self, x: NDArray) -> Any:
        return np.where(x == 0, x, np.sign(x)) if KINDS[x.dtype] == FLOAT else np.sign(x)

    def jvp(self, out: Value, x: Value, dx: Value) -> Tangent:
        if x.type.kind == FLOAT:
            return ZERO
        # It goes round the unit circle as fast as the angle of `x` turns.
        dangle = only_where(x.differs(0), bind("imag", dx / x))
        return through(lambda d: out * bind("complex", Literal(d.type, 0), d), dangle)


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


@primitive("nextafter")
class NextAfter(Binary):
    """The neighbour of `x` that is nearer to `y`. It moves as `x` does."""

    kinds = FLOAT
    depends_on_width = True

    def compute(self, x: NDArray, y: NDArray) -> Any:
        return np.where(x == y, y, np.nextafter(x, y))

    def jvp(self, out: Value, x: Value, y: Value, dx: Tangent, dy: Tangent) -> Tangent:
        return dx


@primitive("reduce_precision")
class ReducePrecision(Elementwise):
    """Round as a narrower format without subnormals would. Tangents are rounded alike."""

    depends_on_width = True

    def infer(self, x: ArrayType, *, exponent_bits: int, mantissa_bits: int) -> ArrayType:
        check_kind(self.name, x, FLOAT)
        if not (1 <= exponent_bits < 2**31 and 0 <= mantissa_bits < 2**31):
            raise ArgumentError(
                f"{self.name}: there must be at least 1 exponent bit and 0 mantissa bits, "
                f"got {exponent_bits} and {mantissa_bits}."
            )
        return x

    def compute(self, x: NDArray, *, exponent_bits: int, mantissa_bits: int) -> Any:
        limits = ml_dtypes.finfo(x.dtype)
        rounded = x
        if (dropped := limits.nmant - mantissa_bits) > 0:
            bits = x.view(f"u{x.itemsize}")
            nearly_half = (1 << (dropped - 1)) - 1
            carried = bits + nearly_half + ((bits >> dropped) & 1)
            rounded = (carried >> dropped << dropped).view(x.dtype)
        if exponent_bits < limits.nexp:
            bias = 2 ** (exponent_bits - 1) - 1
            size = np.abs(rounded).astype(np.float64)
            size = np.select(
                [size >= 2.0 ** (bias + 1), size < 2.0 ** (1 - bias)], [np.inf, 0], size
            )
            rounded = np.copysign(size, x)
        return np.where(np.isnan(x), x, rounded)

    def jvp(self, out: Value, x: Value, dx: Value, **bits: int) -> Tangent:
        return bind(self.name, dx, **bits)

    def transpose(self, cotangent: Value, x: Linear, **bits: int) -> list[Value]:
        return [bind(self.name, cotangent, **bits)]
