"""The gamma function, its logarithm, and ratios of it that must not be taken by subtracting."""

import math
from typing import Any

import numpy as np

from txpr.compose import select
from txpr.primitive import primitive
from txpr.primitives.elementwise import Unary
from txpr.primitives.special.rules import special
from txpr.primitives.special.series import (
    BERNOULLI,
    INF,
    NAN,
    absolute,
    by_width,
    cases,
    exp,
    floor,
    is_odd,
    is_whole,
    lgamma,
    log,
    log1p,
    nearest,
    polynomial,
    power,
)
from txpr.tangents import Tangent
from txpr.types import FLOAT, NDArray
from txpr.values import Value

# From here up, Stirling's series is exact in double precision.
LARGE = 8
STIRLING = [b / (2 * k * (2 * k - 1)) for k, b in enumerate(BERNOULLI, 1)]


def stirling(x: Value) -> Value:
    """`log(gamma(x) / (sqrt(2 pi / x) * (x / e)**x))` for a large `x`."""
    inverse = 1 / x
    return inverse * polynomial(by_width(x, STIRLING[:3], STIRLING), inverse * inverse)


def _sin_pi(x: Value) -> Value:
    """`sin(pi * x)` within a half of zero, where a polynomial is quicker than XLA's sine."""
    powers = range(1, by_width(x, 13, 23), 2)
    terms = [(-1) ** (k // 2) * math.pi**k / math.factorial(k) for k in powers]
    return x * polynomial(terms, x * x)


def gamma_sign(x: Value) -> Value:
    """The sign of the gamma function, away from its poles."""
    return select((x < 0) & is_odd(floor(x)), -1, 1, like=x)


@primitive("lgamma")
class LogGamma(Unary):
    """Has no formula, as XLA has its own."""

    kinds = FLOAT

    def compute(self, x: NDArray) -> Any:
        import scipy.special  # slower to import than all of plax

        return np.where(np.isinf(x), INF, scipy.special.gammaln(x.astype(np.float64)))

    def jvp(self, out: Value, x: Value, dx: Value) -> Tangent:
        return dx * digamma(x)


@special(lambda scipy, x: scipy.digamma(x))
def digamma(x: Value) -> Value:
    # Reflect, then step up to where the asymptotic series holds.
    z = select(x < 0, 1 - x, x)
    steps = by_width(x, 5, LARGE + 1)
    terms = [b / (2 * k) for k, b in enumerate(BERNOULLI, 1)]
    inverse = 1 / (z + steps)
    rest = inverse * polynomial(by_width(x, terms[:3], terms), inverse * inverse)
    total = log(z + steps) - inverse * (0.5 + rest)
    for step in (*(z + k for k in range(steps - 1, 0, -1)), z):
        total -= 1 / step
    offset = x - nearest(x)
    reflected = total - math.pi * _sin_pi(0.5 - absolute(offset)) / _sin_pi(offset)
    return select(x < 0, select(is_whole(x), NAN, reflected), total)


@special(lambda scipy, x: scipy.gamma(x), x=lambda out, x: out * digamma(x))
def gamma(x: Value) -> Value:
    # Stirling's formula itself: exp(lgamma) would multiply the rounding error by the logarithm.
    z = absolute(x)
    far = select(z < LARGE, z + LARGE, z)
    steps = select(z < LARGE, math.prod((z + k for k in range(1, LARGE)), start=z), 1)
    root = power(far, 0.5 * far - 0.25)
    rest = root * exp(-far) * (math.sqrt(2 * math.pi) * exp(stirling(far))) / steps
    reflected = math.pi / (z * rest * _sin_pi(absolute(x - nearest(x)))) / root
    size = cases(
        (z > by_width(x, 45, 200), select(x < 0, 0, INF, like=x)),
        (x < 0, reflected),
        otherwise=rest * root,
    )
    return cases(
        (z < 1e-17, 1 / x),
        (is_whole(x), select(x < 0, NAN, nearest(size))),
        otherwise=gamma_sign(x) * size,
    )


@special()
def log_poch(z: Value, m: Value) -> Value:
    """`log(abs(gamma(z + m) / gamma(z)))`, also where `z` dwarfs `m`."""
    top = z + m
    far = (z - 0.5) * log1p(m / z) + m * (log(top) - 1) + (stirling(top) - stirling(z))
    return cases(
        (z.equals(INF), select(m.equals(0), 0, m * INF)),
        ((z >= LARGE) & (top >= LARGE) & (top < INF), far),
        otherwise=lgamma(top) - lgamma(z),
    )
