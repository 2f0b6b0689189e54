"""The error function and the normal distribution."""

from __future__ import annotations

import math

from plax import lax
from plax import numpy as xp
from plax._core.array import Array, ArrayLike
from plax._core.operation import operation
from plax.scipy._elementwise import elementwise, evaluate, primitive

__all__ = ["erf", "erfc", "erfinv", "log_ndtr", "ndtr", "ndtri"]

_ROOT_HALF = math.sqrt(0.5)


@elementwise
def erf(x: Array) -> Array:
    """The error function: `2 / sqrt(pi)` times the integral of `exp(-t**2)` from 0 to `x`.

    Args:
        x: Real numbers. For complex ones, see `wofz`.

    Returns:
        Values that rise from -1 to 1.
    """
    return lax.erf(x)


@elementwise
def erfc(x: Array) -> Array:
    """The complementary error function, `1 - erf(x)`, accurate where that is small.

    Args:
        x: Real numbers.

    Returns:
        Values that fall from 2 to 0. They underflow for a large `x`, where `erfcx` does not.
    """
    return lax.erfc(x)


@elementwise
def erfinv(x: Array) -> Array:
    """The inverse of the error function.

    Args:
        x: Numbers from -1 to 1.

    Returns:
        The `y` with `erf(y) = x`: infinite at -1 and 1, and NaN beyond them.
    """
    if x.dtype.itemsize < 8:
        return lax.erf_inv(x)
    # XLA's goes through `1 - x * x`, which loses half of the digits near 1.
    tail = -_ROOT_HALF * xp.sign(x) * ndtri(0.5 * (1 - abs(x)))
    return xp.where(abs(x) > 0.9, tail, lax.erf_inv(x))


@elementwise
def ndtr(x: Array) -> Array:
    """The cumulative distribution function of the standard normal distribution.

    Args:
        x: Real numbers, in standard deviations from the mean.

    Returns:
        The probability of a draw up to `x`, accurate in the lower tail. For the upper, use
        `ndtr(-x)`.
    """
    return 0.5 * lax.erfc(x * -_ROOT_HALF)


@elementwise
def ndtri(p: Array) -> Array:
    """The quantile function of the standard normal distribution: the inverse of `ndtr`.

    Args:
        p: Probabilities.

    Returns:
        The `x` with `ndtr(x) = p`: -inf at 0, inf at 1, and NaN beyond them.

    Examples:
        >>> from plax.scipy import special
        >>> print(f"{special.ndtri(0.975):.2f}")
        1.96
    """
    return primitive("ndtri", p)


@operation
def log_ndtr(x: ArrayLike, series_order: int = 3) -> Array:
    """The logarithm of the standard normal distribution function, accurate in both tails.

    Args:
        x: Real numbers, in standard deviations from the mean.
        series_order: Ignored: no asymptotic series is used.

    Returns:
        `log(ndtr(x))`, which stays finite where `ndtr(x)` underflows.

    Examples:
        >>> from plax.scipy import special
        >>> print(f"{special.log_ndtr(-40.0):.3f}")
        -804.608
    """

    def formula(x: Array) -> Array:
        below = lax.log(0.5 * primitive("erfcx", x * -_ROOT_HALF)) - 0.5 * x * x
        return xp.where(x < 0, below, lax.log1p(-ndtr(-x)))

    return evaluate("log_ndtr", formula, (x,))
