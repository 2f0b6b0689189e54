"""Exponentials, logarithms, and the trigonometric and hyperbolic functions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from plax import lax
from plax._core.array import Array, ArrayLike
from plax._core.dispatch import apply
from plax._core.half_precision import rounding_once
from plax._core.operation import operation
from plax._core.promotion import align, promote
from plax._transforms.custom.jvp import custom_jvp
from plax.numpy._arithmetic import absolute, maximum, minimum, round
from plax.numpy._builtin_ufuncs import as_ufunc
from plax.numpy._elementwise import as_floats, by_parts
from plax.numpy._logic import where
from txpr.types import FLOAT

__all__ = [
    "acos", "acosh", "angle", "arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctan2",
    "arctanh", "asin", "asinh", "atan", "atan2", "atanh", "cbrt", "cos", "cosh", "deg2rad",
    "degrees", "exp", "exp2", "expm1", "hypot", "log", "log1p", "log2", "log10", "logaddexp",
    "logaddexp2", "rad2deg", "radians", "sin", "sinc", "sinh", "tan", "tanh",
]  # fmt: skip


@operation
def exp(x: ArrayLike, /) -> Array:
    """The exponential `e**x` of each element.

    Args:
        x: Real or complex exponents. Integers and bools are converted to floats.

    Returns:
        The powers of e, in the shape of `x` and a floating or complex dtype. In float32 they
        overflow to infinity above `x = 88.7`.

    Examples:
        >>> import plax.numpy as np
        >>> np.exp(np.array([-np.inf, 0, 1])).round(3)
        Array([0.   , 1.   , 2.718], dtype=float32)
    """
    return apply("exp", *promote("exp", (x,), "f"))


@operation
def exp2(x: ArrayLike, /) -> Array:
    """`2**x` for each element, which is exact for a whole number.

    Args:
        x: Real or complex exponents. Integers and bools are converted to floats.

    Returns:
        The powers of 2, in the shape of `x` and a floating or complex dtype.
    """
    return lax.exp2(*promote("exp2", (x,), "f"))


@operation
def expm1(x: ArrayLike, /) -> Array:
    """`exp(x) - 1` for each element, without the loss of digits that the subtraction has near 0.

    Args:
        x: Real or complex exponents. Integers and bools are converted to floats.

    Returns:
        The differences, in the shape of `x` and a floating or complex dtype. `log1p` is the
        inverse.
    """
    return apply("expm1", *promote("expm1", (x,), "f"))


@operation
def log(x: ArrayLike, /) -> Array:
    """The natural logarithm of each element.

    Args:
        x: Real or complex numbers. Integers and bools are converted to floats.

    Returns:
        The logarithms, in the shape of `x` and a floating or complex dtype. Zero gives `-inf` and a
        negative real number NaN. For a complex number, the imaginary part is from -pi to pi.

    Examples:
        >>> import plax.numpy as np
        >>> np.log(np.array([1, 10, 0, -1])).round(3)
        Array([0.   , 2.303,  -inf,   nan], dtype=float32)
    """
    return apply("log", *promote("log", (x,), "f"))


@operation
def log1p(x: ArrayLike, /) -> Array:
    """`log(1 + x)` for each element, without the loss of digits that the addition has near 0.

    Args:
        x: Real or complex numbers. Integers and bools are converted to floats.

    Returns:
        The logarithms, in the shape of `x` and a floating or complex dtype. -1 gives `-inf`, and a
        real number below it NaN.
    """
    return apply("log1p", *promote("log1p", (x,), "f"))


def _complex_log(z: Array, base: int) -> Array:
    return by_parts(lambda part: part / math.log(base), log(z))


@operation
def log2(x: ArrayLike, /) -> Array:
    """The logarithm to base 2 of each element, which is exact for powers of 2.

    Args:
        x: Real or complex numbers. Integers and bools are converted to floats.

    Returns:
        The logarithms, in the shape of `x` and a floating or complex dtype. Zero gives `-inf` and a
        negative real number NaN.
    """
    (array,) = promote("log2", (x,), "f")
    return _complex_log(array, 2) if array.type.kind == "c" else apply("log2", array)


@operation
def log10(x: ArrayLike, /) -> Array:
    """The logarithm to base 10 of each element, which is exact for powers of 10.

    Args:
        x: Real or complex numbers. Integers and bools are converted to floats.

    Returns:
        The logarithms, in the shape of `x` and a floating or complex dtype. Zero gives `-inf` and a
        negative real number NaN.
    """
    (array,) = promote("log10", (x,), "f")
    return _complex_log(array, 10) if array.type.kind == "c" else apply("log10", array)


def _gap(x: Array, y: Array) -> Array:
    """`x - y`, taken as 0 between equal infinities."""
    return where((x == y) & (absolute(x) == math.inf), 0, x - y)


def _log_of_sum(base: float) -> Callable[[Array, Array], Array]:
    """The function `log(base**x + base**y) / log(base)`, with a derivative that is stable too."""

    def in_nats(x: Array) -> Array:
        return x if base == math.e else x * math.log(base)

    def from_nats(x: Array) -> Array:
        return x if base == math.e else x / math.log(base)

    @custom_jvp
    def log_of_sum(x: Array, y: Array) -> Array:
        larger = maximum(x, y)
        if x.type.kind == FLOAT:
            return larger + from_nats(log1p(exp(in_nats(-absolute(_gap(x, y))))))
        total = in_nats(larger) + log1p(exp(in_nats(_gap(minimum(x, y), larger))))
        return from_nats(total - round(total.imag / math.tau) * (math.tau * 1j))

    @log_of_sum.defjvp
    def rule(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
        # The formula has a kink where x == y, and the function does not.
        gap, (dx, dy) = in_nats(_gap(*primals)), tangents
        return log_of_sum(*primals), dx * lax.logistic(gap) + dy * lax.logistic(-gap)

    return log_of_sum


_logaddexp, _logaddexp2 = _log_of_sum(math.e), _log_of_sum(2)


@as_ufunc
def logaddexp(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`log(exp(x1) + exp(x2))`, without overflow or underflow on the way. It is a `ufunc`.

    This adds probabilities that are stored as logarithms. To add many, use `plax.nn.logsumexp`.

    Args:
        x1, x2: Natural logarithms. They are broadcast together and promoted to one floating or
            complex dtype.

    Returns:
        The logarithm of each sum. `-inf`, the logarithm of zero, leaves the other operand as it is.

    Examples:
        >>> import plax.numpy as np
        >>> x = np.array([1.0, 500.0])  # exp(500) overflows float32
        >>> np.logaddexp(x, x).round(2)
        Array([  1.69, 500.69], dtype=float32)
    """
    return rounding_once(_logaddexp, *align("logaddexp", (x1, x2), "f"))


@as_ufunc
def logaddexp2(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`log2(2**x1 + 2**x2)`, without overflow or underflow on the way. It is a `ufunc`.

    Args:
        x1, x2: Logarithms to base 2. They are broadcast together and promoted to one floating or
            complex dtype.

    Returns:
        The logarithm to base 2 of each sum.
    """
    return rounding_once(_logaddexp2, *align("logaddexp2", (x1, x2), "f"))


@operation
def cbrt(x: ArrayLike, /) -> Array:
    """The real cube root of each element.

    Args:
        x: Real numbers of either sign. Integers and bools are converted to floats.

    Returns:
        The roots, as floats with the shape and the signs of `x`.
    """
    return apply("cbrt", *promote("cbrt", (x,), "f"))


@operation
def sin(x: ArrayLike, /) -> Array:
    """The sine of each element.

    Args:
        x: Angles in radians, real or complex. Integers and bools are converted to floats.

    Returns:
        The sines, in the shape of `x` and a floating or complex dtype. An infinite angle gives NaN.

    Examples:
        >>> import plax.numpy as np
        >>> np.sin(np.array([0, np.pi / 6, np.pi / 2])).round(3)
        Array([0. , 0.5, 1. ], dtype=float32)
    """
    return apply("sin", *promote("sin", (x,), "f"))


@operation
def cos(x: ArrayLike, /) -> Array:
    """The cosine of each element.

    Args:
        x: Angles in radians, real or complex. Integers and bools are converted to floats.

    Returns:
        The cosines, in the shape of `x` and a floating or complex dtype. An infinite angle gives
        NaN.

    Examples:
        >>> import plax.numpy as np
        >>> np.cos(np.array([0, np.pi / 3, np.pi])).round(3)
        Array([ 1. ,  0.5, -1. ], dtype=float32)
    """
    return apply("cos", *promote("cos", (x,), "f"))


@operation
def tan(x: ArrayLike, /) -> Array:
    """The tangent of each element.

    Args:
        x: Angles in radians, real or complex. Integers and bools are converted to floats.

    Returns:
        The tangents, in the shape of `x` and a floating or complex dtype. An infinite angle gives
        NaN.
    """
    return apply("tan", *promote("tan", (x,), "f"))


@operation
def arcsin(x: ArrayLike, /) -> Array:
    """The inverse sine of each element.

    Args:
        x: Real numbers from -1 to 1, or complex ones. Integers and bools are converted to floats.

    Returns:
        Angles in radians from -pi/2 to pi/2, or NaN for a real number out of range.
    """
    return apply("asin", *promote("arcsin", (x,), "f"))


@operation
def arccos(x: ArrayLike, /) -> Array:
    """The inverse cosine of each element.

    Args:
        x: Real numbers from -1 to 1, or complex ones. Integers and bools are converted to floats.

    Returns:
        Angles in radians from 0 to pi, or NaN for a real number out of range.
    """
    return apply("acos", *promote("arccos", (x,), "f"))


@operation
def arctan(x: ArrayLike, /) -> Array:
    """The inverse tangent of each element. For the angle of a point in any quadrant, use `arctan2`.

    Args:
        x: Real or complex numbers. Integers and bools are converted to floats.

    Returns:
        Angles in radians from -pi/2 to pi/2.
    """
    return apply("atan", *promote("arctan", (x,), "f"))


@operation
def arctan2(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The angle from the positive x axis to the point `(x2, x1)`.

    Args:
        x1: The y coordinates.
        x2: The x coordinates. The two are broadcast together and promoted to one real floating
            dtype.

    Returns:
        Angles in radians from -pi to pi, with the sign of `x1`. At the origin the derivative is
        NaN.

    Examples:
        >>> import plax.numpy as np
        >>> np.rad2deg(np.arctan2(np.array([1, 1, -1]), np.array([1, -1, -1]))).round()
        Array([  45.,  135., -135.], dtype=float32)
    """
    return apply("atan2", *align("arctan2", (x1, x2), "f"))


@operation
def sinh(x: ArrayLike, /) -> Array:
    """The hyperbolic sine of each element.

    Args:
        x: Real or complex numbers. Integers and bools are converted to floats.

    Returns:
        `(exp(x) - exp(-x)) / 2`, in the shape of `x` and a floating or complex dtype.
    """
    return apply("sinh", *promote("sinh", (x,), "f"))


@operation
def cosh(x: ArrayLike, /) -> Array:
    """The hyperbolic cosine of each element.

    Args:
        x: Real or complex numbers. Integers and bools are converted to floats.

    Returns:
        `(exp(x) + exp(-x)) / 2`, in the shape of `x` and a floating or complex dtype.
    """
    return apply("cosh", *promote("cosh", (x,), "f"))


@operation
def tanh(x: ArrayLike, /) -> Array:
    """The hyperbolic tangent of each element.

    Args:
        x: Real or complex numbers. Integers and bools are converted to floats.

    Returns:
        `sinh(x) / cosh(x)`, in the shape of `x` and a floating or complex dtype. For real numbers
        it is from -1 to 1, and never overflows.

    Examples:
        >>> import plax.numpy as np
        >>> np.tanh(np.array([-100, 0, 1])).round(3)
        Array([-1.   ,  0.   ,  0.762], dtype=float32)
    """
    return apply("tanh", *promote("tanh", (x,), "f"))


@operation
def arcsinh(x: ArrayLike, /) -> Array:
    """The inverse hyperbolic sine of each element.

    Args:
        x: Real or complex numbers. Integers and bools are converted to floats.

    Returns:
        `log(x + sqrt(x**2 + 1))`, in the shape of `x` and a floating or complex dtype.
    """
    return apply("asinh", *promote("arcsinh", (x,), "f"))


@operation
def arccosh(x: ArrayLike, /) -> Array:
    """The inverse hyperbolic cosine of each element.

    Args:
        x: Real numbers from 1 up, or complex ones. Integers and bools are converted to floats.

    Returns:
        The solution of `cosh(y) = x` whose real part is not negative, or NaN for a real number
        below 1.
    """
    return apply("acosh", *promote("arccosh", (x,), "f"))


@operation
def arctanh(x: ArrayLike, /) -> Array:
    """The inverse hyperbolic tangent of each element.

    Args:
        x: Real numbers from -1 to 1, or complex ones. Integers and bools are converted to floats.

    Returns:
        `log((1 + x) / (1 - x)) / 2`: infinite at -1 and 1, and NaN for a real number beyond them.
    """
    return apply("atanh", *promote("arctanh", (x,), "f"))


@operation
def hypot(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The hypotenuse `sqrt(x1**2 + x2**2)`, without overflow on the way.

    Args:
        x1, x2: The two other sides, which must be real. They are broadcast together and promoted to
            one floating dtype.

    Returns:
        The lengths. The gradient at the origin is zero, where that of the formula is NaN.
    """
    return apply("hypot", *as_floats("hypot", x1, x2))


def _sinc(x: Array) -> Array:
    angle = x * math.pi
    # Near zero the derivatives of the quotient cancel to nothing, and those of the series do not.
    square = angle * angle
    series = 1 - square / (14 * 15)
    for n in range(12, 0, -2):
        series = 1 - square * series / (n * (n + 1))
    # Multiples of pi are taken off first, since rounding a large angle would lose its sine.
    k = round(x.real)
    sine = sin((x - k) * math.pi)
    return where(abs(angle) < 0.5, series, where(k % 2 == 0, sine, -sine) / angle)


@operation
def sinc(x: ArrayLike, /) -> Array:
    """The normalised sinc function, `sin(pi * x) / (pi * x)`.

    Args:
        x: Real or complex numbers. Integers and bools are converted to floats.

    Returns:
        Its values, in the shape of `x` and a floating or complex dtype. At 0 it is 1, and its
        derivatives are finite.
    """
    return rounding_once(_sinc, *promote("sinc", (x,), "f"))


@operation
def deg2rad(x: ArrayLike, /) -> Array:
    """Convert angles from degrees to radians.

    Args:
        x: Angles in degrees. Integers and bools are converted to floats.

    Returns:
        `x * pi / 180`, in the shape of `x`.
    """
    return rounding_once(lambda v: v * (math.pi / 180), *promote("deg2rad", (x,), "f"))


@operation
def rad2deg(x: ArrayLike, /) -> Array:
    """Convert angles from radians to degrees.

    Args:
        x: Angles in radians. Integers and bools are converted to floats.

    Returns:
        `x * 180 / pi`, in the shape of `x`.
    """
    return rounding_once(lambda v: v * (180 / math.pi), *promote("rad2deg", (x,), "f"))


@operation
def angle(z: ArrayLike, deg: bool = False) -> Array:
    """The argument of each complex number: its angle from the positive real axis.

    Args:
        z: Complex numbers. A real one has the angle 0, or pi if it is negative.
        deg: Whether to give degrees instead of radians.

    Returns:
        Real angles from -pi to pi, or from -180 to 180, in the shape of `z`.
    """
    (x,) = promote("angle", (z,), "f")
    theta = arctan2(x.imag, x.real)
    return rad2deg(theta) if deg else theta


asin, acos, atan, atan2 = arcsin, arccos, arctan, arctan2
asinh, acosh, atanh = arcsinh, arccosh, arctanh
radians, degrees = deg2rad, rad2deg
