"""The mass of an interval under the standard normal density, however narrow or far out it is.

It is measured against the density's greatest value on the interval, so nothing underflows.
"""

import math

from plax import lax
from plax import numpy as xp
from plax._core.array import Array
from plax.scipy._elementwise import primitive
from plax.scipy.special import ndtr

_ROOT_HALF = math.sqrt(0.5)


def peak(a: Array, b: Array) -> Array:
    """The point from `a` to `b` that is nearest to zero."""
    return xp.where(a > 0, a, xp.where(b < 0, b, 0))


def log_density_ratio(x: Array, y: Array) -> Array:
    """The logarithm of the density at `x` over that at `y`."""
    return (y - x) * (0.5 * x + 0.5 * y)


def _log_narrow_mass(low: Array, high: Array) -> Array:
    """`log_scaled_mass` of a narrow interval `c - h` to `c + h`, by the Taylor series about `c`.

    The mass is `2 h pdf(c)` times the sum of `h**n He(n, c) / (n + 1)!` over even `n`, where `He`
    are the probabilists' Hermite polynomials.
    """
    h = 0.5 * (high - low)
    c = low + h
    ch, hh = c * h, h * h
    # `even` and `odd` are h**n He(n, c), by He(n, c) = c He(n - 1, c) - (n - 1) He(n - 2, c).
    even, odd, total = xp.ones_like(h), ch, xp.zeros_like(h)
    for n in range(2, 22 if h.dtype.itemsize == 8 else 12, 2):
        even = ch * odd - (n - 1) * hh * even
        odd = ch * even - n * hh * odd
        total += even / float(math.factorial(n + 1))
    log_peak_over_middle = xp.where(low > 0, h * (low + 0.5 * h), 0.5 * c**2)
    return lax.log(high - low) + lax.log1p(total) - log_peak_over_middle


def log_scaled_mass(a: Array, b: Array) -> Array:
    """`log((ndtr(b) - ndtr(a)) / pdf(peak(a, b)))`."""
    is_mirrored = a + b < 0
    low, high = xp.where(is_mirrored, -b, a), xp.where(is_mirrored, -a, b)
    # An open end has no slope, and must not give what it was computed from a NaN.
    is_open = high == math.inf
    beyond = lax.exp(log_density_ratio(high, low)) * primitive("erfcx", high * _ROOT_HALF)
    in_tail = primitive("erfcx", low * _ROOT_HALF) - xp.where(is_open, 0, beyond)
    left = xp.where(low == -math.inf, -1, lax.erf(low * _ROOT_HALF))
    across = xp.where(is_open, 1, lax.erf(high * _ROOT_HALF)) - left
    wide = lax.log(xp.where(low > 0, in_tail, across) * math.sqrt(math.pi / 2))
    return xp.where((high - low) * high < 0.5, _log_narrow_mass(low, high), wide)


def normal_mass(a: Array, b: Array) -> Array:
    """`ndtr(b) - ndtr(a)`."""
    low, high = xp.where(b < a, b, a), xp.where(b < a, a, b)
    height = -0.5 * (peak(low, high) ** 2 + math.log(2 * math.pi))
    size = lax.exp(height + log_scaled_mass(low, high))
    return xp.where(a == b, ndtr(b) - ndtr(a), xp.where(b < a, -size, size))
