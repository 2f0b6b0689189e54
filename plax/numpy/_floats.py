"""The parts of a float, its neighbours, and the floats that are not numbers."""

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
from txpr.types import ANY, BITS, FLOAT, I32, ORDERED, accumulator, bounds

__all__ = [
    "copysign", "fabs", "fix", "fmax", "fmin", "frexp", "heaviside", "ldexp", "modf", "nan_to_num",
    "nextafter", "rint", "signbit", "spacing", "trunc",
]  # fmt: skip


def _bits(x: Array) -> Array:
    return lax.bitcast_convert_type(x, np.dtype(f"i{x.itemsize}"))


@operation
def signbit(x: ArrayLike, /) -> Array:
    """Whether the sign bit is set, as it is in -0.0."""
    array = as_array(x, "signbit")
    check_kind("signbit", array.type, ORDERED)
    return (_bits(array) if array.type.kind == FLOAT else array) < 0


@operation
def copysign(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1` with the sign bit of `x2`."""
    x, y = as_floats("copysign", x1, x2)
    return where(signbit(x) == signbit(y), x, -x)


@operation
def fabs(x: ArrayLike, /) -> Array:
    """The absolute value, as a float."""
    return abs(*as_floats("fabs", x))


@operation
def heaviside(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """0 where `x1` is negative, `x2` where it is zero, and 1 where it is positive."""
    x, at_zero = as_floats("heaviside", x1, x2)
    return where(x == 0, at_zero, where(x < 0, 0, lax.sign(x)))


@operation
def rint(x: ArrayLike, /) -> Array:
    """The nearest whole number, as a float. A half goes to the even neighbour."""
    return round(promote("rint", (x,), "f")[0])


@operation
def trunc(x: ArrayLike) -> Array:
    """Round towards zero."""
    array = as_array(x, "trunc")
    check_kind("trunc", array.type, ORDERED)
    return floor(array) if array.type.kind in BITS else where(array < 0, ceil(array), floor(array))


@operation
def modf(x: ArrayLike, /, out: None = None) -> tuple[Array, Array]:
    """The fractional and the whole part, each with the sign of `x`."""
    refuse_out("modf", out)
    (array,) = as_floats("modf", x)
    sign = cast(where(signbit(array), -1, 1), array.dtype, array.weak_type)
    size = sign * array
    return sign * where(isinf(size), 0, size - floor(size)), trunc(array)


@operation
def nextafter(x: ArrayLike, y: ArrayLike, /) -> Array:
    """The float next to `x` in the direction of `y`."""
    return apply("nextafter", *as_floats("nextafter", x, y))


@operation
def spacing(x: ArrayLike, /) -> Array:
    """The step from `x` to the next float away from zero."""
    array = lax.stop_gradient(*as_floats("spacing", x))
    size = abs(array)
    step = nextafter(size, bounds(array.dtype)[1]) - size
    step = where(step == 0, float(ml_dtypes.finfo(array.dtype).smallest_subnormal), step)
    return where(array < 0, -step, step)


def _scaled(x: Array, exponent: Array) -> Array:
    """`x * 2**exponent`, in two steps, as the power alone may be out of range."""
    half = exponent >> 1
    return x * lax.exp2(cast(half, x.dtype)) * lax.exp2(cast(exponent - half, x.dtype))


def _exponent(x: Array) -> Array:
    limits, bits = np.finfo(x.dtype), _bits(abs(x))
    field = bits >> limits.nmant
    # A subnormal number is smaller by as many bits as its mantissa has leading zeros.
    exponent = where(field == 0, limits.nexp + 1 - lax.clz(bits), field) + limits.minexp
    return cast(where(isfinite(x) & (x != 0), exponent, 0), I32)


@operation
def frexp(x: ArrayLike, /) -> tuple[Array, Array]:
    """A mantissa of size from 0.5 to below 1, and the power of 2 that scales it to `x`."""
    (array,) = as_floats("frexp", x)
    exponent = _exponent(cast(array, accumulator(array.dtype)))
    return rounding_once(lambda v: _scaled(v, -exponent), array), exponent


@operation
def ldexp(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1 * 2**x2` for an integer `x2`, rounded once."""
    (x,), power = as_floats("ldexp", x1), as_array(x2, "ldexp", ANY)
    check_kind("ldexp", power.type, BITS, "the exponent")
    power = cast(clip(cast(power, np.dtype("f4")), -(2**16), 2**16), I32)

    def scale(x: Array) -> Array:
        limits, (mantissa, exponent) = np.finfo(x.dtype), frexp(x)
        return _scaled(mantissa, clip(exponent + power, 2 * limits.minexp, 2 * limits.maxexp - 2))

    return rounding_once(scale, x)


@operation
def fmax(x1: ArrayLike, x2: ArrayLike) -> Array:
    """The greater, where any number beats NaN."""
    x, y = align("fmax", (x1, x2))
    return where(isnan(y), x, where(isnan(x), y, maximum(x, y)))


@operation
def fmin(x1: ArrayLike, x2: ArrayLike) -> Array:
    """The lesser, where any number beats NaN."""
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
    """Replace NaN and the infinities, by default with zero and the extreme finite numbers."""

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
