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
    sin,
    tan,
)
from txpr.tangents import Tangent
from txpr.types import FLOAT, NDArray
from txpr.values import Value

# From here up, Stirling's series is exact in double precision.
LARGE = 8


def stirling(x: Value) -> Value:
    """`log(gamma(x) / (sqrt(2 pi / x) * (x / e)**x))` for a large `x` (5.11.1)."""
    terms = [b / (2 * k * (2 * k - 1)) for k, b in enumerate(BERNOULLI, 1)]
    inverse = 1 / x
    return inverse * polynomial(by_width(x, terms[:3], terms), inverse * inverse)


def sin_pi(x: Value) -> Value:
    whole = nearest(x)
    sine = sin(math.pi * (x - whole))
    return select(is_odd(whole), -sine, sine)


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
    # Reflect (5.5.4), then step up (5.5.2) to where the asymptotic series holds (5.11.2).
    z = select(x < 0, 1 - x, x)
    steps = by_width(x, 5, LARGE + 1)
    terms = [b / (2 * k) for k, b in enumerate(BERNOULLI, 1)]
    inverse = 1 / (z + steps)
    rest = inverse * polynomial(by_width(x, terms[:3], terms), inverse * inverse)
    total = log(z + steps) - inverse * (0.5 + rest)
    for k in reversed(range(steps)):
        total -= 1 / (z + k)
    reflected = total - math.pi / tan(math.pi * (x - nearest(x)))
    return select(x < 0, select(is_whole(x), NAN, reflected), total)


@special(lambda scipy, x: scipy.gamma(x), x=lambda out, x: out * digamma(x))
def gamma(x: Value) -> Value:
    # exp(lgamma) would multiply the rounding error by the logarithm.
    z = select(x < 0, -x, x)
    root = power(z, 0.5 * z - 0.25)
    rest = root * exp(-z) * (math.sqrt(2 * math.pi) * exp(stirling(z)))
    far = select(x < 0, -math.pi / (z * sin_pi(z) * rest) / root, rest * root)
    near = exp(lgamma(x)) * select((x < 0) & is_odd(floor(x)), -1, 1, like=x)
    result = cases(
        (z < 1e-17, 1 / x),
        (z < LARGE, near),
        (z > by_width(x, 45, 200), select(x < 0, 0, INF, like=x)),
        otherwise=far,
    )
    return select(is_whole(x), select(x < 0, NAN, nearest(result)), result)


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
