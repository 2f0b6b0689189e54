"""Elementwise arithmetic, rounding and the parts of complex numbers."""

from __future__ import annotations

import builtins

from plax import lax
from plax._core.array import Array, ArrayLike, from_literal, with_weakness
from plax._core.coercion import as_array
from plax._core.dispatch import apply
from plax._core.half_precision import rounding_once
from plax._core.operation import operation
from plax._core.promotion import align, cast, promote
from plax._core.replay import replayed
from plax._core.static_arguments import as_int
from plax._sharding.keywords import refuse_out
from plax.numpy._builtin_ufuncs import as_ufunc
from plax.numpy._elementwise import by_parts
from plax.numpy._logic import isfinite, isnan, where
from txpr.primitives.checks import check_kind
from txpr.types import BITS, BOOL, FLOAT, INTEGER, ORDERED, REAL, bounds

__all__ = [
    "abs", "absolute", "add", "around", "ceil", "clip", "conj", "conjugate", "divide", "divmod",
    "float_power", "floor", "floor_divide", "fmod", "imag", "maximum", "minimum", "mod", "multiply",
    "negative", "positive", "pow", "power", "real", "reciprocal", "remainder", "round", "sign",
    "sqrt", "square", "subtract", "true_divide",
]  # fmt: skip


@as_ufunc
def add(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Add two arrays element by element, as `x1 + x2` does.

    This is a `ufunc`, so it also has `reduce`, `accumulate`, `reduceat`, `outer` and `at`.

    Args:
        x1, x2: The terms. They are broadcast together and promoted to one dtype.

    Returns:
        The sums. Integers wrap on overflow, and two bools give their `or`.

    Examples:
        >>> import plax.numpy as np
        >>> np.add(np.array([[10], [20]]), np.array([1, 2, 3]))
        Array([[11, 12, 13],
               [21, 22, 23]], dtype=int32)
        >>> np.add.accumulate(np.array([1, 2, 3]))
        Array([1, 3, 6], dtype=int32)
    """
    x, y = align("add", (x1, x2))
    return apply("or" if x.type.dtype is BOOL else "add", x, y)


@as_ufunc
def subtract(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Subtract one array from another element by element, as `x1 - x2` does. It is a `ufunc`.

    Args:
        x1: The values to subtract from.
        x2: The values to subtract. The two are broadcast together and promoted to one dtype, which
            must not be bool.

    Returns:
        The differences. Integers wrap, so unsigned ones never go below zero.
    """
    return apply("sub", *align("subtract", (x1, x2)))


@as_ufunc
def multiply(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Multiply two arrays element by element, as `x1 * x2` does. It is a `ufunc`.

    Args:
        x1, x2: The factors. They are broadcast together and promoted to one dtype.

    Returns:
        The products. Integers wrap on overflow, and two bools give their `and`.
    """
    x, y = align("multiply", (x1, x2))
    return apply("and" if x.type.dtype is BOOL else "mul", x, y)


@operation
def divide(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Divide one array by another element by element, as `x1 / x2` does.

    Args:
        x1: The dividends.
        x2: The divisors. The two are broadcast together and promoted to one dtype. Integers and
            bools are converted to floats.

    Returns:
        The quotients. Division by zero gives an infinity, or NaN for `0 / 0`, without a warning.
    """
    return apply("div", *align("divide", (x1, x2), "f"))


@as_ufunc
def negative(x: ArrayLike, /) -> Array:
    """Change the sign of each element, as `-x` does. It is a `ufunc`.

    Args:
        x: Numbers of any dtype but bool, for which there is `logical_not`.

    Returns:
        An array with the shape and dtype of `x`. Unsigned integers wrap.
    """
    return apply("neg", *promote("negative", (x,)))


@operation
def positive(x: ArrayLike, /) -> Array:
    """Leave each element as it is, as `+x` does.

    Args:
        x: An array or a number of any dtype.

    Returns:
        An array equal to `x`.
    """
    return as_array(x, "positive")


@operation
def absolute(x: ArrayLike, /) -> Array:
    """The absolute value of each element, as `abs(x)` gives.

    Args:
        x: Real or complex numbers. For real ones, the derivative at 0 is taken as 1.

    Returns:
        An array with the dtype of `x`, or the matching real dtype if `x` is complex. The most
        negative value of a signed integer dtype has no positive counterpart, and stays as it is.

    Examples:
        >>> import plax.numpy as np
        >>> np.abs(np.array([-2, 0, 3]))
        Array([2, 0, 3], dtype=int32)
        >>> np.abs(np.array([3 + 4j])).round(3)
        Array([5.], dtype=float32)
    """
    array = as_array(x, "absolute")
    if array.type.kind in "bu":
        return array
    return with_weakness(apply("abs", array), array.weak_type)


@operation
def sign(x: ArrayLike, /) -> Array:
    """The sign of each element: -1, 0 or 1, or `x / abs(x)` for a complex number other than zero.

    Args:
        x: Numbers of any dtype but bool.

    Returns:
        An array with the shape and dtype of `x`. NaN stays NaN, and -0.0 stays -0.0.

    Examples:
        >>> import plax.numpy as np
        >>> np.sign(np.array([-2.5, 0.0, 7.0]))
        Array([-1.,  0.,  1.], dtype=float32)
    """
    return apply("sign", *promote("sign", (x,)))


@operation
def conjugate(x: ArrayLike, /) -> Array:
    """The complex conjugate of each element.

    Args:
        x: Complex numbers. Real ones are left as they are.

    Returns:
        An array with the shape and dtype of `x`, whose imaginary parts are negated.

    Examples:
        >>> import plax.numpy as np
        >>> np.conj(np.array([1 + 2j, 3 - 4j]))
        Array([1.-2.j, 3.+4.j], dtype=complex64)
    """
    array = as_array(x, "conjugate")
    if array.type.kind in "biuf":
        return array
    return with_weakness(apply("conj", array), array.weak_type)


@operation
def real(x: ArrayLike, /) -> Array:
    """The real part of each element.

    Args:
        x: Complex numbers. Real ones are left as they are.

    Returns:
        An array with the shape of `x`: float32 for complex64, and float64 for complex128.

    Examples:
        >>> import plax.numpy as np
        >>> np.real(np.array([1 + 2j, 3 - 4j]))
        Array([1., 3.], dtype=float32)
    """
    array = as_array(x, "real")
    if array.type.kind in "biuf":
        return array
    return with_weakness(apply("real", array), array.weak_type)


@operation
def imag(val: ArrayLike, /) -> Array:
    """The imaginary part of each element.

    Args:
        val: Complex numbers. Real ones give zeros of their own dtype.

    Returns:
        An array with the shape of `val`: float32 for complex64, and float64 for complex128.

    Examples:
        >>> import plax.numpy as np
        >>> np.imag(np.array([1 + 2j, 3 - 4j]))
        Array([ 2., -4.], dtype=float32)
    """
    x = as_array(val, "imag")
    if x.type.kind != "c":
        return from_literal(x.type, 0, x.weak_type)
    return with_weakness(apply("imag", x), x.weak_type)


@operation
def floor(x: ArrayLike, /) -> Array:
    """Round each element down to a whole number. The derivative is zero.

    Args:
        x: Real numbers. Integers and bools are left as they are.

    Returns:
        An array with the shape and dtype of `x`, so floats stay floats.
    """
    array = as_array(x, "floor")
    if array.type.kind in BITS:
        return array
    return with_weakness(apply("floor", array), array.weak_type)


@operation
def ceil(x: ArrayLike, /) -> Array:
    """Round each element up to a whole number. The derivative is zero.

    Args:
        x: Real numbers. Integers and bools are left as they are.

    Returns:
        An array with the shape and dtype of `x`, so floats stay floats.
    """
    array = as_array(x, "ceil")
    if array.type.kind in BITS:
        return array
    return with_weakness(apply("ceil", array), array.weak_type)


@operation
def round(a: ArrayLike, decimals: int = 0, out: None = None) -> Array:
    """Round to a number of decimal places. A half goes to the even neighbour.

    Args:
        a: The numbers to round. The two parts of a complex one are rounded separately.
        decimals: How many places to keep after the point. -1 rounds to tens, -2 to hundreds, and so
            on. It must be static under `jit`.
        out: Must be None. plax does not write results into existing arrays.

    Returns:
        An array with the shape and dtype of `a`. Its derivative is zero.

    Examples:
        >>> import plax.numpy as np
        >>> np.round(np.array([0.5, 1.5, 2.5, 2.6]))
        Array([0., 2., 2., 3.], dtype=float32)
        >>> np.round(np.array([149, 150, 250]), -2)
        Array([100, 200, 200], dtype=int32)
    """
    refuse_out("round", out)
    x, decimals = as_array(a, "round"), as_int(decimals, "round")
    if x.type.kind in BITS:
        return x if decimals >= 0 else _nearest_multiple(x, 10**-decimals)
    if decimals == 0:
        return by_parts(lambda part: apply("round", part, ties="even"), x)
    return by_parts(lambda part: rounding_once(lambda v: _to_places(v, decimals), part), x)


def _to_places(x: Array, decimals: int) -> Array:
    scale = float(f"1e{builtins.abs(decimals)}")
    if decimals < 0:
        whole = round(x / scale)
        return where(whole == 0, whole, where(isfinite(x), whole * scale, x))
    # A number too large to scale has no such decimal places.
    return where(isfinite(x * scale), round(x * scale) / scale, x)


def _nearest_multiple(x: Array, step: int) -> Array:
    """The multiple of `step` nearest to each integer. A tie goes to the even multiple."""
    below, past = x // step, x % step
    is_nearer_above = (past > step - past) | ((past == step - past) & (below % 2 == 1))
    return (below + cast(is_nearer_above, below.dtype, below.weak_type)) * step


@operation
def square(x: ArrayLike, /) -> Array:
    """Multiply each element by itself.

    Args:
        x: Real or complex numbers. Bools are converted to integers.

    Returns:
        The squares, in the shape of `x`. Integers stay integers, and wrap on overflow.

    Examples:
        >>> import plax.numpy as np
        >>> np.square(np.array([-3, 4]))
        Array([ 9, 16], dtype=int32)
    """
    return lax.square(*promote("square", (x,), "i"))


@operation
def sqrt(x: ArrayLike, /) -> Array:
    """The square root of each element. Its derivative at 0 is infinite.

    Args:
        x: Real or complex numbers. Integers and bools are converted to floats.

    Returns:
        The roots, in the shape of `x` and a floating or complex dtype. A negative real number gives
        NaN, and a complex one the root whose real part is not negative.

    Examples:
        >>> import plax.numpy as np
        >>> np.sqrt(np.array([0, 4, 9, -1]))
        Array([ 0.,  2.,  3., nan], dtype=float32)
    """
    return apply("sqrt", *promote("sqrt", (x,), "f"))


@operation
def reciprocal(x: ArrayLike, /) -> Array:
    """One divided by each element.

    Args:
        x: Real or complex numbers. Integers are converted to floats, where NumPy keeps them whole.

    Returns:
        `1 / x`, in the shape of `x` and a floating or complex dtype. Zero gives an infinity.
    """
    # `True` is the one that has no say in the dtype.
    return apply("div", *align("reciprocal", (True, x), "f"))


@operation
def power(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Raise each element to a power, as `x1 ** x2` does.

    A Python int as the exponent is computed by multiplying, so it is fast and its derivative holds
    for bases of any sign.

    Args:
        x1: The bases.
        x2: The exponents. The two are broadcast together and promoted to one dtype. With integer
            bases, a negative Python int is an error, and a negative element of an array gives 0
            unless the base is 1 or -1.

    Returns:
        The powers. Integers wrap on overflow, `0 ** 0` is 1, and a negative real base with a
        fractional exponent gives NaN.

    Examples:
        >>> import plax.numpy as np
        >>> np.power(np.array([1, 2, 3]), 2)
        Array([1, 4, 9], dtype=int32)
        >>> np.power(2, np.arange(4))
        Array([1, 2, 4, 8], dtype=int32)
    """
    if type(x2) is int and -(2**31) < x2 < 2**31:
        return lax.integer_pow(promote("power", (x1,), "i")[0], x2)
    return apply("pow", *align("power", (x1, x2), "i"))


@operation
def float_power(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Raise each element to a power, in floating point even if both operands are integers.

    Args:
        x1: The bases.
        x2: The exponents. The two are broadcast together and promoted to one floating or complex
            dtype, which is not widened to 64 bits as it is in NumPy.

    Returns:
        The powers. A negative real base with a fractional exponent gives NaN.
    """
    return apply("pow", *align("float_power", (x1, x2), "f"))


@operation
def remainder(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The remainder of floor division, as `x1 % x2` gives. It has the sign of the divisor.

    Args:
        x1: The dividends.
        x2: The divisors. The two are broadcast together and promoted to one real dtype.

    Returns:
        `x1 - x2 * (x1 // x2)`. A divisor of zero gives 0 for integers and NaN for floats.

    Examples:
        >>> import plax.numpy as np
        >>> np.remainder(np.array([7, -7]), 3)
        Array([1, 2], dtype=int32)
    """
    return apply("mod", *align("remainder", (x1, x2), "i"))


@operation
def fmod(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The remainder of division that rounds towards zero, as in C. It has the sign of the dividend.

    Args:
        x1: The dividends.
        x2: The divisors. The two are broadcast together and promoted to one real dtype.

    Returns:
        The remainders. A divisor of zero gives 0 for integers and NaN for floats.

    Examples:
        >>> import plax.numpy as np
        >>> np.fmod(np.array([7, -7]), 3)
        Array([ 1, -1], dtype=int32)
    """
    x, y = align("fmod", (x1, x2), "i")
    return apply("rem", x, where(y == 0, 1, y) if y.type.kind in INTEGER else y)


def _is_rounded_up(rest: Array, y: Array) -> Array:
    """Whether a truncating division by `y` that left `rest` gave one more than the floor."""
    return (rest != 0) & ((rest < 0) != (y < 0))


def _floor_divide_floats(x: Array, y: Array) -> Array:
    rest, rough = apply("rem", x, y), floor(x / y)
    whole = round((x - rest) / y)
    quotient = where(_is_rounded_up(rest, y), whole - 1, whole)
    # `floor(x / y)` is right for the infinities, and for the sign of a zero.
    return where(isnan(rest) | (x == 0), rough, where(quotient == 0, 0, quotient))


@operation
def floor_divide(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Divide and round down, as `x1 // x2` does.

    Args:
        x1: The dividends.
        x2: The divisors. The two are broadcast together and promoted to one real dtype.

    Returns:
        Whole numbers in that dtype. A divisor of zero raises no error: floats give an infinity or
        NaN, and integers a value that means nothing.

    Examples:
        >>> import plax.numpy as np
        >>> np.floor_divide(np.array([7, -7]), 2)
        Array([ 3, -4], dtype=int32)
    """
    x, y = align("floor_divide", (x1, x2), "i")
    check_kind("floor_divide", x.type, REAL, "operands")
    if x.type.kind == FLOAT:  # from the remainder, since `floor(x / y)` rounds twice
        return rounding_once(_floor_divide_floats, x, y)
    quotient = apply("div", x, y)
    return where(_is_rounded_up(apply("rem", x, y), y), quotient - 1, quotient)


@operation
def divmod(x1: ArrayLike, x2: ArrayLike, /) -> tuple[Array, Array]:
    """The quotient and the remainder of floor division.

    Args:
        x1: The dividends.
        x2: The divisors. The two are broadcast together and promoted to one real dtype.

    Returns:
        The pair `(floor_divide(x1, x2), remainder(x1, x2))`.
    """
    x, y = align("divmod", (x1, x2), "i")
    return floor_divide(x, y), remainder(x, y)


@as_ufunc
def maximum(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The greater of each pair of elements. It is a `ufunc`.

    Where the two are equal, each gets half of the gradient. For the greatest element of one array,
    use `max`.

    Args:
        x1, x2: The values to compare. They are broadcast together and promoted to one dtype.
            Complex numbers are ordered by their real parts first.

    Returns:
        The greater values, or NaN where either is NaN. `fmax` ignores NaN instead.

    Examples:
        >>> import plax.numpy as np
        >>> np.maximum(np.array([-1.0, 2.0, np.nan]), 0)
        Array([ 0.,  2., nan], dtype=float32)
    """
    return apply("max", *align("maximum", (x1, x2)))


@as_ufunc
def minimum(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The lesser of each pair of elements. It is a `ufunc`.

    Where the two are equal, each gets half of the gradient. For the least element of one array, use
    `min`.

    Args:
        x1, x2: The values to compare. They are broadcast together and promoted to one dtype.
            Complex numbers are ordered by their real parts first.

    Returns:
        The lesser values, or NaN where either is NaN. `fmin` ignores NaN instead.

    Examples:
        >>> import plax.numpy as np
        >>> np.minimum(np.array([1, 5, 3]), np.array([4, 2, 3]))
        Array([1, 2, 3], dtype=int32)
    """
    return apply("min", *align("minimum", (x1, x2)))


@operation
@replayed
def clip(arr: ArrayLike, /, min: ArrayLike | None = None, max: ArrayLike | None = None) -> Array:
    """Limit each element to the range from `min` to `max`.

    The derivative with respect to `arr` is 1 inside the range, 0 outside it, and 1/2 on a limit.

    Args:
        arr: Real numbers. They are broadcast and promoted together with the limits.
        min: The lower limit, or None for none.
        max: The upper limit, or None for none. Where it is less than `min`, it wins.

    Returns:
        `minimum(maximum(arr, min), max)`. NaN stays NaN.

    Examples:
        >>> import plax.numpy as np
        >>> np.clip(np.array([-5, 2, 9]), 0, 6)
        Array([0, 2, 6], dtype=int32)
        >>> np.clip(np.array([-5, 2, 9]), max=0)
        Array([-5,  0,  0], dtype=int32)
    """
    if type(arr) is Array and arr.type.kind in INTEGER:
        # A limit beyond the dtype's own is no limit, and need not fit.
        least, greatest = bounds(arr.dtype)
        min = least if type(min) is int and min < least else min
        max = greatest if type(max) is int and max > greatest else max
    steps = [(f, limit) for f, limit in ((maximum, min), (minimum, max)) if limit is not None]
    x, *limits = promote("clip", [arr, *(limit for _, limit in steps)])
    check_kind("clip", x.type, ORDERED, "operands")
    for (function, _), limit in zip(steps, limits, strict=True):
        x = function(x, limit)
    return x


abs, around, conj, mod, pow, true_divide = absolute, round, conjugate, remainder, power, divide
