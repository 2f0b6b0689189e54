"""Modified Bessel functions of the first kind, scaled by `exp(-abs(x))`."""

import math

from txpr.builder import bind
from txpr.compose import select
from txpr.primitives.special.rules import special
from txpr.primitives.special.series import by_width, exp, polynomial, sign
from txpr.values import Value


def _scaled_bessel(order: int, x: Value) -> Value:
    """The power series, and the asymptotic one where that gets far enough."""
    limit, rising, falling = by_width(x, (9, 16, 10), (20, 36, 24))
    # Not abs, so that the slope at the kink is the mean of those on its two sides.
    size = x * sign(x)
    # In units of the limit, which keeps the coefficients within the range of float32.
    terms = [
        (limit / 2) ** (2 * k) / (math.factorial(k) * math.factorial(k + order))
        for k in range(rising)
    ]
    near = polynomial(terms, x * x * limit**-2) * exp(-size)
    terms = [1 / math.sqrt(2 * math.pi)]
    for k in range(1, falling):
        terms.append(terms[-1] * ((2 * k - 1) ** 2 - 4 * order**2) / (8 * k))
    far = polynomial(terms, 1 / size) * bind("rsqrt", size)
    if order:
        near, far = near * (0.5 * x), far * sign(x)
    return select(size < limit, near, far)


@special(lambda scipy, x: scipy.i0e(x))
def bessel_i0e(x: Value) -> Value:
    return _scaled_bessel(0, x)


@special(lambda scipy, x: scipy.i1e(x))
def bessel_i1e(x: Value) -> Value:
    return _scaled_bessel(1, x)
