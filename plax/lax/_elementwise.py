"""Elementwise operations. Operands have one dtype and one shape; only scalars are broadcast."""

import enum
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from plax._core.array import Array, ArrayLike, is_traced
from plax._core.coercion import as_array, as_int
from plax._core.dispatch import apply
from plax._core.dtypes import DTypeLike, as_dtype
from plax._core.operation import named_operation, operation
from plax._core.promotion import as_array_of, cast, converted
from plax.errors import ArgumentError
from plax.lax._operands import elementwise_operands, of_one_dtype, of_one_shape
from plax.tree_util import tree_map
from txpr.primitives.checks import check_kind
from txpr.types import BITS, BOOL, INTEGER, bounds

__all__ = [
    "RoundingMethod", "abs", "acos", "acosh", "add", "asin", "asinh", "atan", "atan2", "atanh",
    "bitcast_convert_type", "bitwise_and", "bitwise_not", "bitwise_or", "bitwise_xor", "cbrt",
    "ceil", "clamp", "clz", "complex", "conj", "convert_element_type", "cos", "cosh", "div", "eq",
    "erf", "erf_inv", "erfc", "exp", "exp2", "expm1", "floor", "ge", "gt", "imag", "integer_pow",
    "is_finite", "le", "log", "log1p", "logistic", "lt", "max", "min", "mul", "mulhi", "ne", "neg",
    "nextafter", "population_count", "pow", "real", "reciprocal", "reduce_precision", "rem",
    "round", "rsqrt", "select", "select_n", "shift_left", "shift_right_arithmetic",
    "shift_right_logical", "sign", "sin", "sinh", "sqrt", "square", "stop_gradient", "sub", "tan",
    "tanh",
]  # fmt: skip


def _strict(name: str, summary: str, arity: int) -> Callable[..., Array]:
    primitive = name.removeprefix("bitwise_")

    def unary(x: ArrayLike) -> Array:
        return apply(primitive, as_array(x, primitive))

    def binary(x: ArrayLike, y: ArrayLike) -> Array:
        return apply(primitive, *elementwise_operands(primitive, x, y))

    function: Callable[..., Array] = unary if arity == 1 else binary
    return named_operation(function, name, summary)


neg = _strict("neg", "`-x`.", 1)
abs = _strict("abs", "The absolute value.", 1)
sign = _strict("sign", "`x / abs(x)`, or `x` itself if it is zero.", 1)
floor = _strict("floor", "Round down.", 1)
ceil = _strict("ceil", "Round up.", 1)
exp = _strict("exp", "`e**x`.", 1)
expm1 = _strict("expm1", "`e**x - 1`, accurate near 0.", 1)
log = _strict("log", "The natural logarithm.", 1)
log1p = _strict("log1p", "`log(1 + x)`, accurate near 0.", 1)
sqrt = _strict("sqrt", "The square root.", 1)
cbrt = _strict("cbrt", "The real cube root.", 1)
rsqrt = _strict("rsqrt", "`1 / sqrt(x)`.", 1)
sin = _strict("sin", "The sine.", 1)
cos = _strict("cos", "The cosine.", 1)
tan = _strict("tan", "The tangent.", 1)
asin = _strict("asin", "The inverse sine.", 1)
acos = _strict("acos", "The inverse cosine.", 1)
atan = _strict("atan", "The inverse tangent.", 1)
sinh = _strict("sinh", "The hyperbolic sine.", 1)
cosh = _strict("cosh", "The hyperbolic cosine.", 1)
tanh = _strict("tanh", "The hyperbolic tangent.", 1)
asinh = _strict("asinh", "The inverse hyperbolic sine.", 1)
acosh = _strict("acosh", "The inverse hyperbolic cosine.", 1)
atanh = _strict("atanh", "The inverse hyperbolic tangent.", 1)
logistic = _strict("logistic", "`1 / (1 + e**-x)`.", 1)
erf = _strict("erf", "The error function.", 1)
erfc = _strict("erfc", "`1 - erf(x)`, accurate where that is small.", 1)
erf_inv = _strict("erf_inv", "The inverse of the error function.", 1)
real = _strict("real", "The real part of a complex array.", 1)
imag = _strict("imag", "The imaginary part of a complex array.", 1)
is_finite = _strict("is_finite", "Whether a float is neither infinite nor NaN.", 1)
population_count = _strict("population_count", "The number of bits that are set.", 1)
clz = _strict("clz", "The number of leading zero bits.", 1)
bitwise_not = _strict("bitwise_not", "`~x`.", 1)

add = _strict("add", "`x + y`.", 2)
sub = _strict("sub", "`x - y`.", 2)
div = _strict("div", "`x / y`. Integers round towards zero, and division by zero sets all bits.", 2)
rem = _strict("rem", "The remainder of `div`, with the sign of `x`.", 2)
atan2 = _strict("atan2", "The angle of the point whose coordinates are `y` across and `x` up.", 2)
max = _strict("max", "The greater, or NaN if either is.", 2)
min = _strict("min", "The lesser, or NaN if either is.", 2)
complex = _strict("complex", "`x + y * 1j`.", 2)
eq = _strict("eq", "`x == y`.", 2)
ne = _strict("ne", "`x != y`.", 2)
lt = _strict("lt", "`x < y`.", 2)
le = _strict("le", "`x <= y`.", 2)
gt = _strict("gt", "`x > y`.", 2)
ge = _strict("ge", "`x >= y`.", 2)
bitwise_and = _strict("bitwise_and", "`x & y`.", 2)
bitwise_or = _strict("bitwise_or", "`x | y`.", 2)
bitwise_xor = _strict("bitwise_xor", "`x ^ y`.", 2)
shift_left = _strict("shift_left", "`x << y`.", 2)
shift_right_logical = _strict("shift_right_logical", "`x >> y`, filling with zeros.", 2)
shift_right_arithmetic = _strict("shift_right_arithmetic", "`x >> y`, filling with the top bit.", 2)


@operation
def mul(x: ArrayLike, y: ArrayLike, *, out_dtype: DTypeLike = None) -> Array:
    """`x * y`, computed in `out_dtype` if that is given."""
    if out_dtype is not None:
        x, y = (as_array_of(v, out_dtype, "mul") for v in (x, y))
    return apply("mul", *elementwise_operands("mul", x, y))


@operation
def exp2(x: ArrayLike) -> Array:
    """`2**x`, exact for a whole number."""
    array = as_array(x, "exp2")
    return exp(array * math.log(2)) if array.type.kind == "c" else apply("exp2", array)


@operation
def square(x: ArrayLike) -> Array:
    """`x * x`."""
    return integer_pow(x, 2)


@operation
def reciprocal(x: ArrayLike) -> Array:
    """`1 / x`."""
    return integer_pow(x, -1)


@operation
def conj(x: ArrayLike) -> Array:
    """The complex conjugate, which is complex even if `x` is real."""
    array = as_array(x, "conj")
    return apply("conj", array) if array.type.kind == "c" else complex(array, 0)


@operation
def nextafter(x1: ArrayLike, x2: ArrayLike) -> Array:
    """The float next to `x1` in the direction of `x2`."""
    return apply("nextafter", *elementwise_operands("nextafter", x1, x2))


@operation
def clamp(min: ArrayLike, x: ArrayLike, max: ArrayLike) -> Array:
    """`x`, raised to `min` and then lowered to `max`."""
    return apply("clamp", *elementwise_operands("clamp", min, x, max))


@operation
def mulhi(x: ArrayLike, y: ArrayLike, /) -> Array:
    """The upper half of the product of two integers, which `mul` loses."""
    a, b = elementwise_operands("mulhi", x, y)
    check_kind("mulhi", a.type, INTEGER, "operands")
    half = 4 * a.itemsize
    (a_high, a_low), (b_high, b_low) = ((v >> half, v & (2**half - 1)) for v in (a, b))
    # Long multiplication with two digits, in an order in which no partial sum overflows.
    first = a_high * b_low + shift_right_logical(mul(a_low, b_low), half)
    second = a_low * b_high + (first & (2**half - 1))
    return add(a_high * b_high + (first >> half), second >> half)


@operation
def pow(x: ArrayLike, y: ArrayLike) -> Array:
    """`x ** y`. The exponent of an inexact base may be an integer array."""
    base, exponent = of_one_dtype("pow", (x, y))
    if base.type.is_inexact and exponent.type.kind in INTEGER:
        exponent = cast(exponent, base.dtype, weak=True)
    return apply("pow", *of_one_shape("pow", (base, exponent)))


@operation
def integer_pow(x: ArrayLike, y: int) -> Array:
    """`x ** y` for a fixed integer `y`, by multiplying."""
    return apply("integer_pow", as_array(x, "integer_pow"), exponent=as_int(y, "integer_pow"))


class RoundingMethod(enum.IntEnum):
    """Where `round` takes a half."""

    AWAY_FROM_ZERO = 0
    TO_NEAREST_EVEN = 1


@operation
def round(x: ArrayLike, rounding_method: RoundingMethod = RoundingMethod.AWAY_FROM_ZERO) -> Array:
    """The nearest whole number."""
    ties = "even" if RoundingMethod(rounding_method) is RoundingMethod.TO_NEAREST_EVEN else "away"
    return apply("round", as_array(x, "round"), ties=ties)


@operation
def select(pred: ArrayLike, on_true: ArrayLike, on_false: ArrayLike) -> Array:
    """`on_true` where `pred`, else `on_false`. The branch not taken adds nothing to a gradient."""
    branches = of_one_dtype("select", (on_true, on_false))
    condition = as_array(pred, "select")
    if condition.type.kind in INTEGER:
        condition = cast(condition, BOOL)
    return apply("select", *of_one_shape("select", [condition, *branches]))


@operation
def select_n(which: ArrayLike, *cases: ArrayLike) -> Array:
    """The case that `which` numbers, element by element. A number out of range is clamped."""
    index = as_array(which, "select_n")
    check_kind("select_n", index.type, BITS, "which")
    greatest = bounds(index.dtype)[1]
    if not cases or (index.dtype == BOOL and len(cases) > 2):
        raise ArgumentError(
            f"select_n: {index.type} cannot choose among {len(cases)} cases.\n"
            "Give at least one, and an integer to choose among more than two."
        )
    result, *others = of_one_dtype("select_n", cases[: greatest + 1])
    for number, case in enumerate(others, 1):
        result = select(index >= number, case, result)
    return result


@operation
def reduce_precision(operand: ArrayLike, exponent_bits: int, mantissa_bits: int) -> Array:
    """Round to the nearest number of a narrower floating format, keeping the dtype."""
    name = "reduce_precision"
    return apply(
        name,
        as_array(operand, name),
        exponent_bits=as_int(exponent_bits, name),
        mantissa_bits=as_int(mantissa_bits, name),
    )


@operation
def convert_element_type(operand: ArrayLike, new_dtype: DTypeLike) -> Array:
    """Convert to another dtype. Floats saturate on the way to integers, and NaN becomes 0."""
    return converted(operand, as_dtype(new_dtype), "convert_element_type")


@operation
def bitcast_convert_type(operand: ArrayLike, new_dtype: DTypeLike) -> Array:
    """The same bits as another dtype. The narrower of the two has an extra last axis."""
    name = "bitcast_convert_type"
    return apply(name, as_array(operand, name), dtype=as_dtype(new_dtype))


@operation
def stop_gradient(x: Any) -> Any:
    """The pytree `x`, as a constant to every derivative."""

    def stop(leaf: Any) -> Any:
        if isinstance(leaf, np.ndarray):
            return as_array(leaf, "stop_gradient")
        return apply("stop_gradient", leaf) if is_traced(leaf) else leaf

    return tree_map(stop, x)
