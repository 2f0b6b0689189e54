"""The parts of a float, its neighbours, and the floats that are not numbers."""

from __future__ import annotations

import math

import ml_dtypes
import numpy as np

from plax import lax
from plax._core.array import Array, ArrayLike
from plax._core.coercion import as_array
from plax._core.dispatch import apply
from plax._core.half_precision import rounding_once
from plax._core.operation import operation
from plax._core.promotion import align, cast, converted, promote
from plax._sharding.keywords import refuse_out
from plax.numpy._arithmetic import ceil, clip, floor, maximum, minimum, round
from plax.numpy._elementwise import as_floats, by_parts
from plax.numpy._logic import isfinite, isinf, isnan, where
from txpr.primitives.checks import check_kind
from txpr.types import ANY, BITS, DTYPES, F32, FLOAT, I32, ORDERED, accumulator, bit_width, bounds

__all__ = [
    "copysign", "fabs", "fix", "fmax", "fmin", "frexp", "heaviside", "ldexp", "modf", "nan_to_num",
    "nextafter", "rint", "signbit", "spacing", "trunc",
]  # fmt: skip


def _bits(x: Array) -> Array:
    """The bits of a float, as a signed integer of the same width."""
    return lax.bitcast_convert_type(x, DTYPES[f"i{bit_width(x.dtype)}"])


@operation
def signbit(x: ArrayLike, /) -> Array:
    """Whether the sign bit of each element is set. Unlike `x < 0`, it is true for -0.0.

    Args:
        x: Real numbers.

    Returns:
        A bool array with the shape of `x`.
    """
    array = as_array(x, "signbit")
    check_kind("signbit", array.type, ORDERED)
    if array.type.kind != FLOAT:
        return array < 0
    return _bits(cast(array, F32) if array.itemsize == 1 else array) < 0  # which may have no sign


@operation
def copysign(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The size of `x1` with the sign of `x2`, element by element.

    Args:
        x1: Real numbers that give the sizes.
        x2: Real numbers that give the signs, of which -0.0 is negative. The two are broadcast
            together and promoted to one floating dtype.

    Returns:
        `abs(x1)` or `-abs(x1)`, in that dtype.
    """
    x, y = as_floats("copysign", x1, x2)
    return where(signbit(x) == signbit(y), x, -x)


@operation
def fabs(x: ArrayLike, /) -> Array:
    """The absolute value of each element, as a float.

    Args:
        x: Real numbers. For complex ones, use `abs`.

    Returns:
        Floats in the shape of `x`, even if `x` has integers.
    """
    return abs(*as_floats("fabs", x))


@operation
def heaviside(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The step function: 0 below zero, and 1 above it.

    Args:
        x1: Real numbers at which to evaluate it.
        x2: Its value where `x1` is zero, often 0.5. The two are broadcast together.

    Returns:
        Floats of the broadcast shape, which are NaN where `x1` is.
    """
    x, at_zero = as_floats("heaviside", x1, x2)
    return where(x == 0, at_zero, where(x < 0, 0, lax.sign(x)))


@operation
def rint(x: ArrayLike, /) -> Array:
    """Round each element to the nearest whole number. A half goes to the even neighbour.

    Args:
        x: Real or complex numbers. Integers and bools are converted to floats.

    Returns:
        Whole numbers, in the shape of `x` and a floating or complex dtype.
    """
    return round(promote("rint", (x,), "f")[0])


@operation
def trunc(x: ArrayLike) -> Array:
    """Round each element towards zero.

    Args:
        x: Real numbers. Integers and bools are left as they are.

    Returns:
        An array with the shape and dtype of `x`, so floats stay floats.
    """
    array = as_array(x, "trunc")
    check_kind("trunc", array.type, ORDERED)
    return floor(array) if array.type.kind in BITS else where(array < 0, ceil(array), floor(array))


@operation
def modf(x: ArrayLike, /, out: None = None) -> tuple[Array, Array]:
    """Split each element into its fractional part and its whole part.

    Args:
        x: Real numbers. Integers and bools are converted to floats.
        out: Must be None. plax does not write results into existing arrays.

    Returns:
        The pair `(fraction, whole)` of floats, both with the sign of `x`. The fraction of an
        infinity is zero.

    Examples:
        >>> import plax.numpy as np
        >>> np.modf(np.array([2.5, -1.25]))
        (Array([ 0.5 , -0.25], dtype=float32), Array([ 2., -1.], dtype=float32))
    """
    refuse_out("modf", out)
    (array,) = as_floats("modf", x)
    sign = cast(where(signbit(array), -1, 1), array.dtype, array.weak_type)
    size = sign * array
    return sign * where(isinf(size), 0, size - floor(size)), trunc(array)


@operation
def nextafter(x: ArrayLike, y: ArrayLike, /) -> Array:
    """The float next to `x` in the direction of `y`.

    Args:
        x: Real numbers to step from.
        y: Real numbers to step towards. The two are broadcast together and promoted to one floating
            dtype, which decides the size of the step.

    Returns:
        The neighbours, or `y` where the two are equal.
    """
    return apply("nextafter", *as_floats("nextafter", x, y))


@operation
def spacing(x: ArrayLike, /) -> Array:
    """The step from each element to the next float away from zero.

    Args:
        x: Real numbers, whose dtype decides the size of the step. Integers are converted to floats.

    Returns:
        The steps, which are negative where `x` is, and NaN where it is not finite. Their derivative
        is zero.
    """
    array = lax.stop_gradient(*as_floats("spacing", x))
    size = abs(array)
    step = nextafter(size, bounds(array.dtype)[1]) - size
    step = where(step == 0, float(ml_dtypes.finfo(array.dtype).smallest_subnormal), step)
    # By its bits, as a comparison may take a subnormal for zero. -0 has a positive step.
    bits = _bits(array)
    return where((bits < 0) & (bits != bounds(bits.dtype)[0]), -step, step)


def _scaled(x: Array, exponent: Array) -> Array:
    """`x * 2**exponent`, in two steps, as the power alone may be out of range."""
    half = exponent >> 1
    return x * lax.exp2(cast(half, x.dtype)) * lax.exp2(cast(exponent - half, x.dtype))


def _exponent(x: Array) -> Array:
    """The exponent that `frexp` gives, read from the bits of `x`."""
    limits, bits = np.finfo(x.dtype), _bits(abs(x))
    field = bits >> limits.nmant
    # A subnormal number is smaller by as many bits as its mantissa has leading zeros.
    exponent = where(field == 0, limits.nexp + 1 - lax.clz(bits), field) + limits.minexp
    return cast(where(isfinite(x) & (x != 0), exponent, 0), I32)


@operation
def frexp(x: ArrayLike, /) -> tuple[Array, Array]:
    """Split each element into a mantissa and a power of 2. `ldexp` is the inverse.

    Args:
        x: Real numbers. Integers and bools are converted to floats.

    Returns:
        The pair `(mantissa, exponent)`, where `x = mantissa * 2**exponent`. The mantissa has a size
        from 0.5 to below 1, and the exponent is int32. Zero, the infinities and NaN are their own
        mantissas, with the exponent 0.

    Examples:
        >>> import plax.numpy as np
        >>> np.frexp(np.array([8.0, -3.0]))
        (Array([ 0.5 , -0.75], dtype=float32), Array([4, 2], dtype=int32))
    """
    (array,) = as_floats("frexp", x)
    exponent = _exponent(cast(array, accumulator(array.dtype)))
    return rounding_once(lambda v: _scaled(v, -exponent), array), exponent


@operation
def ldexp(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1 * 2**x2`, even where the power alone would overflow. `frexp` is the inverse.

    Args:
        x1: Real numbers to scale. Integers are converted to floats.
        x2: Integer exponents, which broadcast with `x1`.

    Returns:
        Floats in the dtype of `x1`, which are exact unless they overflow or underflow.
    """
    (x,), power = as_floats("ldexp", x1), as_array(x2, "ldexp", ANY)
    check_kind("ldexp", power.type, BITS, "the exponent")
    power = cast(clip(cast(power, np.dtype("f4")), -(2**16), 2**16), I32)

    def scale(x: Array) -> Array:
        limits, (mantissa, exponent) = np.finfo(x.dtype), frexp(x)
        return _scaled(mantissa, clip(exponent + power, 2 * limits.minexp, 2 * limits.maxexp - 2))

    return rounding_once(scale, x)


@operation
def fmax(x1: ArrayLike, x2: ArrayLike) -> Array:
    """The greater of each pair of elements, ignoring NaN.

    Args:
        x1, x2: The values to compare. They are broadcast together and promoted to one dtype.

    Returns:
        The greater values. Where one is NaN it is the other, so it is NaN only where both are.
    """
    x, y = align("fmax", (x1, x2))
    return where(isnan(y), x, where(isnan(x), y, maximum(x, y)))


@operation
def fmin(x1: ArrayLike, x2: ArrayLike) -> Array:
    """The lesser of each pair of elements, ignoring NaN.

    Args:
        x1, x2: The values to compare. They are broadcast together and promoted to one dtype.

    Returns:
        The lesser values. Where one is NaN it is the other, so it is NaN only where both are.
    """
    x, y = align("fmin", (x1, x2))
    return where(isnan(y), x, where(isnan(x), y, minimum(x, y)))


@operation
def nan_to_num(
    x: ArrayLike,
    copy: bool = True,
    nan: ArrayLike = 0.0,
    posinf: ArrayLike | None = None,
    neginf: ArrayLike | None = None,
) -> Array:
    """Replace NaN and the infinities by finite numbers.

    Args:
        x: The array to clean. The two parts of a complex number are treated separately, and
            integers are left as they are.
        copy: Ignored, as `x` is never changed.
        nan: What replaces NaN.
        posinf: What replaces `inf`. By default, the greatest finite number of the dtype.
        neginf: What replaces `-inf`. By default, the least finite number of the dtype.

    Returns:
        An array with the shape and dtype of `x`.

    Examples:
        >>> import plax.numpy as np
        >>> np.nan_to_num(np.array([1.0, np.nan, np.inf]), posinf=99)
        Array([ 1.,  0., 99.], dtype=float32)
    """

    def replace(part: Array) -> Array:
        greatest = float(ml_dtypes.finfo(part.dtype).max)
        result = part
        for is_met, number in (
            (isnan(part), nan),
            (part == math.inf, greatest if posinf is None else posinf),
            (part == -math.inf, -greatest if neginf is None else neginf),
        ):
            result = where(is_met, converted(number, part.dtype, "nan_to_num"), result)
        return cast(result, part.dtype, part.weak_type)

    array = as_array(x, "nan_to_num")
    return by_parts(replace, array) if array.type.is_inexact else array


fix = trunc
