"""Elementwise operations, whose operands have one dtype.

Scalars are broadcast, and so are axes of size 1 between arrays of one rank.
"""

from __future__ import annotations

import enum
import math
from types import FunctionType
from typing import Any

import numpy as np

from plax._core.array import Array, ArrayLike, is_traced
from plax._core.coercion import as_array
from plax._core.dispatch import apply, apply_composition
from plax._core.dtypes import DTypeLike, as_dtype
from plax._core.operation import operation
from plax._core.promotion import as_array_of, cast, converted
from plax._core.static_arguments import as_int
from plax._core.trace import current_context
from plax.errors import ArgumentError, DTypeError
from plax.lax._accuracy import Accuracy, with_accuracy
from plax.lax._operands import elementwise_operands, of_one_dtype, of_one_shape
from plax.tree_util import tree_map
from txpr.primitives.checks import check_kind
from txpr.primitives.polar import angle
from txpr.types import BITS, BOOL, INTEGER, bit_width, bounds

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


@operation
def neg(x: ArrayLike) -> Array:
    """The negative of each element, `-x`.

    Args:
        x: Numbers of any dtype but bool. Unsigned integers wrap.

    Returns:
        An array with the shape and dtype of `x`.
    """
    return apply("neg", as_array(x, "neg"))


@operation
def abs(x: ArrayLike) -> Array:
    """The absolute value of each element.

    The derivative at a real 0 is 1.

    Args:
        x: Signed integers, floats or complex numbers. The least integer of a dtype has no positive
            counterpart, and stays as it is.

    Returns:
        An array with the shape of `x`: in its dtype, or for complex numbers in the real dtype of
        their parts.
    """
    return apply("abs", as_array(x, "abs"))


@operation
def sign(x: ArrayLike) -> Array:
    """The sign of each element: -1, 0 or 1, or for a complex number `x / abs(x)`.

    Args:
        x: Numbers of any dtype but bool.

    Returns:
        An array with the shape and dtype of `x`. A zero keeps its own sign, and NaN stays NaN.
    """
    return apply("sign", as_array(x, "sign"))


@operation
def floor(x: ArrayLike) -> Array:
    """Round each element down to a whole number.

    Args:
        x: Real floats.

    Returns:
        An array with the shape and dtype of `x`, whose derivative is zero.
    """
    return apply("floor", as_array(x, "floor"))


@operation
def ceil(x: ArrayLike) -> Array:
    """Round each element up to a whole number.

    Args:
        x: Real floats.

    Returns:
        An array with the shape and dtype of `x`, whose derivative is zero.
    """
    return apply("ceil", as_array(x, "ceil"))


@operation
def exp(x: ArrayLike, *, accuracy: Accuracy = None) -> Array:
    """The exponential of each element, `e**x`.

    Args:
        x: Floats or complex numbers.
        accuracy: A `Tolerance` or an `AccuracyMode`. None leaves it to the platform.

    Returns:
        An array with the shape and dtype of `x`. It is infinite where it overflows, from about 88.7
        in float32.
    """
    return with_accuracy("exp", as_array(x, "exp"), accuracy)


@operation
def expm1(x: ArrayLike, *, accuracy: Accuracy = None) -> Array:
    """`exp(x) - 1`, without the cancellation that this formula suffers near 0.

    Args:
        x: Floats or complex numbers.
        accuracy: A `Tolerance` or an `AccuracyMode`. None leaves it to the platform.

    Returns:
        An array with the shape and dtype of `x`.
    """
    return with_accuracy("expm1", as_array(x, "expm1"), accuracy)


@operation
def log(x: ArrayLike, *, accuracy: Accuracy = None) -> Array:
    """The natural logarithm of each element.

    Args:
        x: Floats or complex numbers.
        accuracy: A `Tolerance` or an `AccuracyMode`. None leaves it to the platform.

    Returns:
        An array with the shape and dtype of `x`. For real `x` it is -inf at 0 and NaN below.
    """
    return with_accuracy("log", as_array(x, "log"), accuracy)


@operation
def log1p(x: ArrayLike, *, accuracy: Accuracy = None) -> Array:
    """`log(1 + x)`, without the rounding that this formula suffers near 0.

    Args:
        x: Floats or complex numbers.
        accuracy: A `Tolerance` or an `AccuracyMode`. None leaves it to the platform.

    Returns:
        An array with the shape and dtype of `x`. For real `x` it is -inf at -1 and NaN below.
    """
    return with_accuracy("log1p", as_array(x, "log1p"), accuracy)


@operation
def sqrt(x: ArrayLike, *, accuracy: Accuracy = None) -> Array:
    """The square root of each element.

    The derivative at 0 is infinite.

    Args:
        x: Floats or complex numbers.
        accuracy: A `Tolerance` or an `AccuracyMode`. None leaves it to the platform.

    Returns:
        An array with the shape and dtype of `x`. A negative float gives NaN, and a complex number
        the root whose real part is not negative.
    """
    return with_accuracy("sqrt", as_array(x, "sqrt"), accuracy)


@operation
def cbrt(x: ArrayLike, *, accuracy: Accuracy = None) -> Array:
    """The real cube root of each element.

    Args:
        x: Real floats, which may be negative.
        accuracy: A `Tolerance` or an `AccuracyMode`. None leaves it to the platform.

    Returns:
        An array with the shape and dtype of `x`, and with its signs.
    """
    return with_accuracy("cbrt", as_array(x, "cbrt"), accuracy)


@operation
def rsqrt(x: ArrayLike, *, accuracy: Accuracy = None) -> Array:
    """The reciprocal of the square root, `1 / sqrt(x)`, as one operation.

    Args:
        x: Floats or complex numbers.
        accuracy: A `Tolerance` or an `AccuracyMode`. None leaves it to the platform.

    Returns:
        An array with the shape and dtype of `x`. For real `x` it is infinite at 0 and NaN below.

    Examples:
        >>> from plax import lax, numpy as np
        >>> print(lax.rsqrt(np.array([4.0, 16.0, 0.0])).round(3))
        [0.5  0.25  inf]
    """
    return with_accuracy("rsqrt", as_array(x, "rsqrt"), accuracy)


@operation
def sin(x: ArrayLike, *, accuracy: Accuracy = None) -> Array:
    """The sine of each element.

    Args:
        x: Angles in radians, as floats or complex numbers.
        accuracy: A `Tolerance` or an `AccuracyMode`. None leaves it to the platform.

    Returns:
        An array with the shape and dtype of `x`.
    """
    return with_accuracy("sin", as_array(x, "sin"), accuracy)


@operation
def cos(x: ArrayLike, *, accuracy: Accuracy = None) -> Array:
    """The cosine of each element.

    Args:
        x: Angles in radians, as floats or complex numbers.
        accuracy: A `Tolerance` or an `AccuracyMode`. None leaves it to the platform.

    Returns:
        An array with the shape and dtype of `x`.
    """
    return with_accuracy("cos", as_array(x, "cos"), accuracy)


@operation
def tan(x: ArrayLike, *, accuracy: Accuracy = None) -> Array:
    """The tangent of each element.

    Args:
        x: Angles in radians, as floats or complex numbers.
        accuracy: A `Tolerance` or an `AccuracyMode`. None leaves it to the platform.

    Returns:
        An array with the shape and dtype of `x`.
    """
    return with_accuracy("tan", as_array(x, "tan"), accuracy)


@operation
def asin(x: ArrayLike) -> Array:
    """The inverse sine of each element.

    Args:
        x: Floats or complex numbers.

    Returns:
        Angles in the dtype of `x`. For real `x` they are from -pi/2 to pi/2, and NaN where
        `abs(x) > 1`.
    """
    return apply("asin", as_array(x, "asin"))


@operation
def acos(x: ArrayLike) -> Array:
    """The inverse cosine of each element.

    Args:
        x: Floats or complex numbers.

    Returns:
        Angles in the dtype of `x`. For real `x` they are from 0 to pi, and NaN where `abs(x) > 1`.
    """
    return apply("acos", as_array(x, "acos"))


@operation
def atan(x: ArrayLike) -> Array:
    """The inverse tangent of each element. `atan2` also tells the quadrant.

    Args:
        x: Floats or complex numbers.

    Returns:
        Angles in the dtype of `x`. For real `x` they are from -pi/2 to pi/2.
    """
    return apply("atan", as_array(x, "atan"))


@operation
def sinh(x: ArrayLike) -> Array:
    """The hyperbolic sine of each element, `(exp(x) - exp(-x)) / 2`.

    Args:
        x: Floats or complex numbers.

    Returns:
        An array with the shape and dtype of `x`.
    """
    return apply("sinh", as_array(x, "sinh"))


@operation
def cosh(x: ArrayLike) -> Array:
    """The hyperbolic cosine of each element, `(exp(x) + exp(-x)) / 2`.

    Args:
        x: Floats or complex numbers.

    Returns:
        An array with the shape and dtype of `x`.
    """
    return apply("cosh", as_array(x, "cosh"))


@operation
def tanh(x: ArrayLike, *, accuracy: Accuracy = None) -> Array:
    """The hyperbolic tangent of each element, `sinh(x) / cosh(x)`.

    Args:
        x: Floats or complex numbers.
        accuracy: A `Tolerance` or an `AccuracyMode`. None leaves it to the platform.

    Returns:
        An array with the shape and dtype of `x`. For real `x` it is from -1 to 1.
    """
    return with_accuracy("tanh", as_array(x, "tanh"), accuracy)


@operation
def asinh(x: ArrayLike) -> Array:
    """The inverse hyperbolic sine of each element.

    Args:
        x: Floats or complex numbers.

    Returns:
        An array with the shape and dtype of `x`.
    """
    return apply("asinh", as_array(x, "asinh"))


@operation
def acosh(x: ArrayLike) -> Array:
    """The inverse hyperbolic cosine of each element.

    Args:
        x: Floats or complex numbers.

    Returns:
        An array with the shape and dtype of `x`. For real `x` it is NaN below 1.
    """
    return apply("acosh", as_array(x, "acosh"))


@operation
def atanh(x: ArrayLike) -> Array:
    """The inverse hyperbolic tangent of each element.

    Args:
        x: Floats or complex numbers.

    Returns:
        An array with the shape and dtype of `x`. For real `x` it is infinite at -1 and 1, and NaN
        beyond.
    """
    return apply("atanh", as_array(x, "atanh"))


@operation
def logistic(x: ArrayLike, *, accuracy: Accuracy = None) -> Array:
    """The logistic function, or sigmoid, of each element: `1 / (1 + exp(-x))`.

    Args:
        x: Floats or complex numbers.
        accuracy: A `Tolerance` or an `AccuracyMode`. None leaves it to the platform.

    Returns:
        An array with the shape and dtype of `x`. For real `x` it is from 0 to 1.
    """
    return with_accuracy("logistic", as_array(x, "logistic"), accuracy)


@operation
def erf(x: ArrayLike) -> Array:
    """The error function: `2 / sqrt(pi)` times the integral of `exp(-t**2)` from 0 to `x`.

    Args:
        x: Real floats.

    Returns:
        An array with the shape and dtype of `x`, from -1 to 1.
    """
    return apply("erf", as_array(x, "erf"))


@operation
def erfc(x: ArrayLike) -> Array:
    """The complementary error function `1 - erf(x)`, accurate even where it is tiny.

    Args:
        x: Real floats.

    Returns:
        An array with the shape and dtype of `x`, from 0 to 2.
    """
    return apply("erfc", as_array(x, "erfc"))


@operation
def erf_inv(x: ArrayLike) -> Array:
    """The inverse of the error function.

    Args:
        x: Real floats from -1 to 1.

    Returns:
        An array with the shape and dtype of `x`. It is infinite at -1 and 1, and NaN beyond.
    """
    return apply("erf_inv", as_array(x, "erf_inv"))


@operation
def real(x: ArrayLike) -> Array:
    """The real part of each element.

    Args:
        x: Complex numbers. `plax.numpy.real` takes real ones too.

    Returns:
        An array with the shape of `x`: float32 for complex64, float64 for complex128.
    """
    return apply("real", as_array(x, "real"))


@operation
def imag(x: ArrayLike) -> Array:
    """The imaginary part of each element.

    Args:
        x: Complex numbers. `plax.numpy.imag` takes real ones too.

    Returns:
        An array with the shape of `x`: float32 for complex64, float64 for complex128.
    """
    return apply("imag", as_array(x, "imag"))


@operation
def is_finite(x: ArrayLike) -> Array:
    """Whether each element is neither infinite nor NaN.

    Args:
        x: Real floats. `plax.numpy.isfinite` takes other numbers too.

    Returns:
        Booleans with the shape of `x`.
    """
    return apply("is_finite", as_array(x, "is_finite"))


@operation
def population_count(x: ArrayLike) -> Array:
    """The number of bits that are set in each element.

    Args:
        x: Integers. A negative one is read in two's complement.

    Returns:
        Counts with the shape and dtype of `x`.
    """
    return apply("population_count", as_array(x, "population_count"))


@operation
def clz(x: ArrayLike) -> Array:
    """Count the leading zeros: the bits above the highest one that is set.

    Args:
        x: Integers. A negative one has no leading zeros.

    Returns:
        Counts with the shape and dtype of `x`. For 0 it is the number of bits in the dtype.
    """
    return apply("clz", as_array(x, "clz"))


@operation
def bitwise_not(x: ArrayLike) -> Array:
    """Invert every bit, `~x`. For booleans this is the logical not.

    Args:
        x: Integers or booleans.

    Returns:
        An array with the shape and dtype of `x`.
    """
    return apply("not", as_array(x, "not"))


@operation
def add(x: ArrayLike, y: ArrayLike) -> Array:
    """The sum `x + y`, element by element.

    Args:
        x, y: Numbers of one dtype, which is not bool.

    Returns:
        An array with the dtype of the operands and their broadcast shape. Integers wrap on
        overflow.
    """
    return apply("add", *elementwise_operands("add", x, y))


@operation
def sub(x: ArrayLike, y: ArrayLike) -> Array:
    """The difference `x - y`, element by element.

    Args:
        x, y: Numbers of one dtype, which is not bool.

    Returns:
        An array with the dtype of the operands and their broadcast shape. Integers wrap on
        overflow.
    """
    return apply("sub", *elementwise_operands("sub", x, y))


@operation
def div(x: ArrayLike, y: ArrayLike) -> Array:
    """The quotient `x / y`, element by element. Integers give an integer, rounded towards zero.

    Args:
        x: The dividends, of any dtype but bool.
        y: The divisors, in the dtype of `x`.

    Returns:
        An array with the dtype of the operands and their broadcast shape. An integer divided by 0
        has all bits set: -1, or the greatest unsigned value.

    Examples:
        >>> from plax import lax
        >>> print(lax.div(-7, 2), -7 // 2)
        -3 -4
    """
    return apply("div", *elementwise_operands("div", x, y))


@operation
def rem(x: ArrayLike, y: ArrayLike) -> Array:
    """The remainder of a division that rounds towards zero. Unlike `x % y`, it has the sign of `x`.

    Args:
        x: The dividends: integers or real floats.
        y: The divisors, in the dtype of `x`.

    Returns:
        An array with the dtype of the operands and their broadcast shape. Where `y` is 0 it is `x`
        for integers, and NaN for floats.

    Examples:
        >>> from plax import lax
        >>> print(lax.rem(-7, 2), -7 % 2)
        -1 1
    """
    return apply("rem", *elementwise_operands("rem", x, y))


@operation
def atan2(x: ArrayLike, y: ArrayLike) -> Array:
    """The inverse tangent of `x / y`, in the quadrant that their signs give.

    Args:
        x: The vertical coordinates of points, as floats or complex numbers.
        y: Their horizontal coordinates, in the dtype of `x`.

    Returns:
        The angles from the positive horizontal axis, from -pi to pi. For complex numbers it is
        `-1j * log((y + 1j * x) / sqrt(x * x + y * y))`.
    """
    x, y = elementwise_operands("atan2", x, y)
    if x.type.kind == "c":
        return apply_composition(lambda x, y: [angle(x, y)], x, y)[0]
    return apply("atan2", x, y)


@operation
def max(x: ArrayLike, y: ArrayLike) -> Array:
    """The greater of `x` and `y`, element by element.

    Where they are equal, each gets half of the derivative.

    Args:
        x, y: Arrays of one dtype. Complex numbers are ordered by the real part, then by the
            imaginary.

    Returns:
        An array with the dtype of the operands and their broadcast shape. It is NaN where either
        is.

    Examples:
        >>> from plax import lax, numpy as np
        >>> print(lax.max(np.array([-1.0, 2.0, np.nan]), 0.0))
        [ 0.  2. nan]
    """
    return apply("max", *elementwise_operands("max", x, y))


@operation
def min(x: ArrayLike, y: ArrayLike) -> Array:
    """The lesser of `x` and `y`, element by element.

    Where they are equal, each gets half of the derivative.

    Args:
        x, y: Arrays of one dtype. Complex numbers are ordered by the real part, then by the
            imaginary.

    Returns:
        An array with the dtype of the operands and their broadcast shape. It is NaN where either
        is.
    """
    return apply("min", *elementwise_operands("min", x, y))


@operation
def complex(x: ArrayLike, y: ArrayLike) -> Array:
    """Make complex numbers `x + y * 1j` from their parts.

    Args:
        x: The real parts, in float32 or float64.
        y: The imaginary parts, in the dtype of `x`.

    Returns:
        An array of complex64 or complex128, with the broadcast shape of the parts.
    """
    return apply("complex", *elementwise_operands("complex", x, y))


@operation
def eq(x: ArrayLike, y: ArrayLike) -> Array:
    """Whether `x == y`, element by element.

    Args:
        x, y: Arrays of one dtype.

    Returns:
        Booleans with the broadcast shape of the operands. NaN equals nothing, not even itself.
    """
    return apply("eq", *elementwise_operands("eq", x, y))


@operation
def ne(x: ArrayLike, y: ArrayLike) -> Array:
    """Whether `x != y`, element by element.

    Args:
        x, y: Arrays of one dtype.

    Returns:
        Booleans with the broadcast shape of the operands. NaN differs from everything, even itself.
    """
    return apply("ne", *elementwise_operands("ne", x, y))


def _ordered(name: str, x: ArrayLike, y: ArrayLike) -> Array:
    left, right = elementwise_operands(name, x, y)
    if left.type.kind == "c":
        raise DTypeError(
            f"{name}: complex numbers have no order, got {left.type}.\n"
            "Compare their parts, or use plax.numpy, which orders by the real part first."
        )
    return apply(name, left, right)


@operation
def lt(x: ArrayLike, y: ArrayLike) -> Array:
    """Whether `x < y`, element by element.

    Args:
        x, y: Real arrays of one dtype.

    Returns:
        Booleans with the broadcast shape of the operands. A NaN gives False.
    """
    return _ordered("lt", x, y)


@operation
def le(x: ArrayLike, y: ArrayLike) -> Array:
    """Whether `x <= y`, element by element.

    Args:
        x, y: Real arrays of one dtype.

    Returns:
        Booleans with the broadcast shape of the operands. A NaN gives False.
    """
    return _ordered("le", x, y)


@operation
def gt(x: ArrayLike, y: ArrayLike) -> Array:
    """Whether `x > y`, element by element.

    Args:
        x, y: Real arrays of one dtype.

    Returns:
        Booleans with the broadcast shape of the operands. A NaN gives False.
    """
    return _ordered("gt", x, y)


@operation
def ge(x: ArrayLike, y: ArrayLike) -> Array:
    """Whether `x >= y`, element by element.

    Args:
        x, y: Real arrays of one dtype.

    Returns:
        Booleans with the broadcast shape of the operands. A NaN gives False.
    """
    return _ordered("ge", x, y)


@operation
def bitwise_and(x: ArrayLike, y: ArrayLike) -> Array:
    """The bits that are set in both, `x & y`. For booleans this is the logical and.

    Args:
        x, y: Integers of one dtype, or booleans.

    Returns:
        An array with the dtype of the operands and their broadcast shape.
    """
    return apply("and", *elementwise_operands("and", x, y))


@operation
def bitwise_or(x: ArrayLike, y: ArrayLike) -> Array:
    """The bits that are set in either, `x | y`. For booleans this is the logical or.

    Args:
        x, y: Integers of one dtype, or booleans.

    Returns:
        An array with the dtype of the operands and their broadcast shape.
    """
    return apply("or", *elementwise_operands("or", x, y))


@operation
def bitwise_xor(x: ArrayLike, y: ArrayLike) -> Array:
    """The bits that are set in exactly one, `x ^ y`. For booleans this is `x != y`.

    Args:
        x, y: Integers of one dtype, or booleans.

    Returns:
        An array with the dtype of the operands and their broadcast shape.
    """
    return apply("xor", *elementwise_operands("xor", x, y))


@operation
def shift_left(x: ArrayLike, y: ArrayLike) -> Array:
    """Shift bits to the left, `x << y`, filling with zeros.

    Args:
        x: The integers to shift.
        y: By how many bits, in the dtype of `x`.

    Returns:
        An array with the dtype of the operands and their broadcast shape. It is 0 where `y` is
        negative, or at least the number of bits in the dtype.
    """
    return apply("shift_left", *elementwise_operands("shift_left", x, y))


@operation
def shift_right_logical(x: ArrayLike, y: ArrayLike) -> Array:
    """Shift bits to the right, filling with zeros even if `x` is negative.

    Args:
        x: The integers to shift.
        y: By how many bits, in the dtype of `x`.

    Returns:
        An array with the dtype of the operands and their broadcast shape. It is 0 where `y` is
        negative, or at least the number of bits in the dtype.
    """
    return apply("shift_right_logical", *elementwise_operands("shift_right_logical", x, y))


@operation
def shift_right_arithmetic(x: ArrayLike, y: ArrayLike) -> Array:
    """Shift bits to the right, filling with copies of the top bit even if `x` is unsigned.

    Args:
        x: The integers to shift.
        y: By how many bits, in the dtype of `x`.

    Returns:
        An array with the dtype of the operands and their broadcast shape. Where `y` is negative, or
        at least the number of bits in the dtype, every bit is the top bit of `x`.
    """
    return apply("shift_right_arithmetic", *elementwise_operands("shift_right_arithmetic", x, y))


@operation
def mul(x: ArrayLike, y: ArrayLike, *, out_dtype: DTypeLike = None) -> Array:
    """The product `x * y`, element by element.

    Args:
        x, y: Numbers of one dtype, which is not bool. With `out_dtype`, their dtypes may differ.
        out_dtype: A dtype to which both are converted first, so that narrow integers need not
            overflow.

    Returns:
        An array with the broadcast shape of the operands, in their dtype or `out_dtype`. Integers
        wrap on overflow.
    """
    if out_dtype is not None:
        x, y = (as_array_of(v, out_dtype, "mul") for v in (x, y))
    return apply("mul", *elementwise_operands("mul", x, y))


@operation
def exp2(x: ArrayLike, *, accuracy: Accuracy = None) -> Array:
    """Two to the power of each element, `2**x`.

    Args:
        x: Floats or complex numbers.
        accuracy: A `Tolerance` or an `AccuracyMode`. None leaves it to the platform.

    Returns:
        An array with the shape and dtype of `x`. It is exact where `x` is a real whole number.
    """
    array = as_array(x, "exp2")
    if array.type.kind == "c":
        return exp(array * math.log(2), accuracy=accuracy)
    return with_accuracy("exp2", array, accuracy)


@operation
def square(x: ArrayLike) -> Array:
    """The square of each element, `x * x`.

    Args:
        x: Numbers of any dtype but bool.

    Returns:
        An array with the shape and dtype of `x`. Integers wrap on overflow.
    """
    return integer_pow(x, 2)


@operation
def reciprocal(x: ArrayLike) -> Array:
    """The reciprocal of each element, `1 / x`.

    Args:
        x: Floats or complex numbers. Integers are refused.

    Returns:
        An array with the shape and dtype of `x`.
    """
    return integer_pow(x, -1)


@operation
def conj(x: ArrayLike) -> Array:
    """The complex conjugate of each element.

    Args:
        x: Complex numbers, or float32 or float64.

    Returns:
        An array with the shape of `x`. It is complex even if `x` is real, unlike the result of
        `plax.numpy.conj`.
    """
    array = as_array(x, "conj")
    return apply("conj", array) if array.type.kind == "c" else complex(array, 0)


@operation
def nextafter(x1: ArrayLike, x2: ArrayLike) -> Array:
    """The float next to `x1` in the direction of `x2`.

    Args:
        x1: The real floats to step from. The derivative by them is 1.
        x2: Where to step towards, in the dtype of `x1`.

    Returns:
        An array with the dtype of the operands and their broadcast shape. It is `x2` where the two
        are equal, and NaN where either is.
    """
    return apply("nextafter", *elementwise_operands("nextafter", x1, x2))


@operation
def clamp(min: ArrayLike, x: ArrayLike, max: ArrayLike) -> Array:
    """Limit each element of `x` to the range from `min` to `max`. The lower bound comes first.

    Where `x` equals a bound, the derivative goes to the bound.

    Args:
        min: The lower bound, in the dtype of `x`.
        x: Numbers or booleans. NaN stays NaN. Complex numbers are ordered as in `lax.max`, and
            share the derivative with a bound that they equal.
        max: The upper bound, in the dtype of `x`. Where it is below `min`, it wins.

    Returns:
        An array with the dtype of the operands and their broadcast shape.

    Examples:
        >>> from plax import lax, numpy as np
        >>> print(lax.clamp(0, np.array([-3, 4, 12]), 9))
        [0 4 9]
    """
    low, x, high = elementwise_operands("clamp", min, x, max)
    if x.type.kind == "c":
        return apply("min", apply("max", x, low), high)
    return apply("clamp", low, x, high)


@operation
def mulhi(x: ArrayLike, y: ArrayLike, /) -> Array:
    """The upper half of the bits of the full product of two integers, which `mul` loses.

    Args:
        x, y: Integers of one dtype, signed or unsigned.

    Returns:
        `(x * y) >> bits` as if nothing overflowed, in the dtype of the operands.

    Examples:
        >>> from plax import lax, numpy as np
        >>> x = np.uint8(200)
        >>> print(lax.mulhi(x, x), lax.mul(x, x), divmod(200 * 200, 256))
        156 64 (156, 64)
    """
    a, b = elementwise_operands("mulhi", x, y)
    check_kind("mulhi", a.type, INTEGER, "operands")
    half = bit_width(a.dtype) // 2
    (a_high, a_low), (b_high, b_low) = ((v >> half, v & (2**half - 1)) for v in (a, b))
    # Long multiplication with two digits, in an order in which no partial sum overflows.
    first = a_high * b_low + shift_right_logical(mul(a_low, b_low), half)
    second = a_low * b_high + (first & (2**half - 1))
    return add(a_high * b_high + (first >> half), second >> half)


@operation
def pow(x: ArrayLike, y: ArrayLike) -> Array:
    """The power `x ** y`, element by element. For a fixed whole exponent, `integer_pow` is quicker.

    Args:
        x: The bases, of any dtype but bool.
        y: The exponents: in the dtype of `x`, or integers if `x` is floating or complex.

    Returns:
        An array with the dtype of `x` and the broadcast shape. A negative float to a fractional
        power is NaN. Integers wrap on overflow, and to a negative power give 0 unless the base is 1
        or -1.
    """
    base, exponent = of_one_dtype("pow", (x, y))
    if base.type.is_inexact and exponent.type.kind in INTEGER:
        exponent = cast(exponent, base.dtype, weak=True)
    return apply("pow", *of_one_shape("pow", (base, exponent)))


@operation
def integer_pow(x: ArrayLike, y: int) -> Array:
    """The power `x ** y` for one fixed integer `y`, computed by multiplying.

    Args:
        x: The bases, of any dtype but bool.
        y: The exponent, static under `jit`. It may be negative only for floats and complex numbers.

    Returns:
        An array with the shape and dtype of `x`.
    """
    return apply("integer_pow", as_array(x, "integer_pow"), exponent=as_int(y, "integer_pow"))


class RoundingMethod(enum.IntEnum):
    """Which way `round` takes a number that is halfway between two whole ones."""

    AWAY_FROM_ZERO = 0
    TO_NEAREST_EVEN = 1


@operation
def round(x: ArrayLike, rounding_method: RoundingMethod = RoundingMethod.AWAY_FROM_ZERO) -> Array:
    """Round each element to the nearest whole number.

    Args:
        x: Real floats.
        rounding_method: Where halves go: `AWAY_FROM_ZERO`, or `TO_NEAREST_EVEN` as in
            `plax.numpy.round`.

    Returns:
        An array with the shape and dtype of `x`, whose derivative is zero.

    Examples:
        >>> from plax import lax, numpy as np
        >>> x = np.array([0.5, 1.5, -2.5])
        >>> print(lax.round(x), lax.round(x, lax.RoundingMethod.TO_NEAREST_EVEN))
        [ 1.  2. -3.] [ 0.  2. -2.]
    """
    ties = "even" if RoundingMethod(rounding_method) is RoundingMethod.TO_NEAREST_EVEN else "away"
    return apply("round", as_array(x, "round"), ties=ties)


@operation
def select(pred: ArrayLike, on_true: ArrayLike, on_false: ArrayLike) -> Array:
    """Choose element by element: `on_true` where `pred` holds, and `on_false` elsewhere.

    Both are computed; `cond` computes only one. Through elementwise operations, the one not chosen
    adds nothing to a gradient, even where it is NaN or infinite.

    Args:
        pred: Booleans, or integers, of which all but 0 are true.
        on_true, on_false: The values to choose from, of one dtype.

    Returns:
        An array with the dtype of the values and the broadcast shape of all three.

    Examples:
        >>> from plax import lax, numpy as np
        >>> x = np.array([1, 2, 3, 4])
        >>> print(lax.select(x % 2 == 0, x, -x))
        [-1  2 -3  4]
    """
    branches = of_one_dtype("select", (on_true, on_false))
    condition = as_array(pred, "select")
    if condition.type.kind in INTEGER:
        condition = cast(condition, BOOL)
    return apply("select", *of_one_shape("select", [condition, *branches]))


@operation
def select_n(which: ArrayLike, *cases: ArrayLike) -> Array:
    """Choose element by element among several arrays: `cases[which]`.

    Args:
        which: Integers that number the cases from 0, and are clamped to their range. Booleans
            choose among at most two, and False takes the first.
        *cases: At least one array. All have one dtype.

    Returns:
        An array with the dtype of the cases, and their shape after broadcasting with `which`.

    Examples:
        >>> from plax import lax, numpy as np
        >>> print(lax.select_n(np.array([2, 0, 7]), np.full(3, 10), np.full(3, 20), np.full(3, 30)))
        [30 10 30]
    """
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
    """Round to the nearest number of a narrower floating format, keeping the dtype.

    Args:
        operand: Real floats.
        exponent_bits: The format's bits of exponent, at least 1: 5 for float16, 8 for bfloat16.
        mantissa_bits: Its bits after the binary point: 10 for float16, 7 for bfloat16.

    Returns:
        An array with the shape and dtype of `operand`. What is too large for the format becomes
        infinite, and what is too small for its normal numbers becomes 0.
    """
    name = "reduce_precision"
    return apply(
        name,
        as_array(operand, name),
        exponent_bits=as_int(exponent_bits, name),
        mantissa_bits=as_int(mantissa_bits, name),
    )


@operation
def convert_element_type(operand: ArrayLike, new_dtype: DTypeLike) -> Array:
    """Convert each element to another dtype.

    A float becomes an integer by rounding towards zero; it saturates at the ends of the range, and
    NaN gives 0. Integers wrap, but a Python int that does not fit is an error. A complex number
    that becomes a float loses its imaginary part.

    Args:
        operand: An array or a number, of any dtype.
        new_dtype: The dtype of the result. One of 64 bits needs no `enable_x64`.

    Returns:
        An array with the shape of `operand`.

    Examples:
        >>> from plax import lax, numpy as np
        >>> lax.convert_element_type(np.array([-1.9, 1e6, np.nan]), "int8")
        Array([ -1, 127,   0], dtype=int8)
    """
    return converted(operand, as_dtype(new_dtype), "convert_element_type")


@operation
def bitcast_convert_type(operand: ArrayLike, new_dtype: DTypeLike) -> Array:
    """Read the bits of an array as another dtype.

    Args:
        operand: Integers or real floats. If `new_dtype` is `n` times as wide, the last axis must
            have size `n`.
        new_dtype: An integer or real floating dtype.

    Returns:
        An array of `new_dtype`. If that is narrower, a new last axis holds the pieces of each
        element, the least significant first. If it is wider, the last axis is gone.

    Examples:
        >>> from plax import lax, numpy as np
        >>> print(lax.bitcast_convert_type(np.uint16(0x0102), "uint8"))
        [2 1]
    """
    name = "bitcast_convert_type"
    return apply(name, as_array(operand, name), dtype=as_dtype(new_dtype))


@operation
def stop_gradient(x: Any) -> Any:
    """The same values, which every derivative treats as constants, in forward and reverse mode.

    Args:
        x: An array, or a pytree. Leaves that are not arrays pass through.

    Returns:
        A pytree with the structure and values of `x`.

    Examples:
        >>> import plax
        >>> from plax import lax
        >>> def straight_through(x):  # rounds, but has the slope of the identity
        ...     return x + lax.stop_gradient(lax.round(x) - x)
        >>> print(*plax.value_and_grad(straight_through)(2.75))
        3.0 1.0
    """

    def stop(leaf: Any) -> Any:
        if isinstance(leaf, np.ndarray):
            return as_array(leaf, "stop_gradient")
        # A staged literal becomes a value too, so that `linearize` saves it as it would any other.
        is_staged = type(leaf) is Array and leaf.type.is_inexact and current_context().is_staging
        return apply("stop_gradient", leaf) if is_staged or is_traced(leaf) else leaf

    if isinstance(x, FunctionType):
        raise ArgumentError("stop_gradient: got a function.\nApply it to the function's result.")
    return tree_map(stop, x)
