"""The regularised incomplete gamma functions.

Each works out the tail on the side of `x` that is away from the mean, as a weight that may
underflow times a ratio that does not. The other tail is what that leaves of 1.
"""

import functools
import math

from txpr.compose import select
from txpr.primitives.special.gamma import LARGE, stirling
from txpr.primitives.special.normal import erfcx
from txpr.primitives.special.rules import Shortcut, special
from txpr.primitives.special.series import (
    EULER,
    INF,
    NAN,
    absolute,
    by_width,
    cases,
    exp,
    expm1,
    lgamma,
    log,
    nested,
    polynomial,
    scaled,
    sqrt,
    with_slope,
)
from txpr.values import Value


def _curvature(offset: Value) -> Value:
    """`(offset - log1p(offset)) / offset**2` within a half of zero, by the series for atanh."""
    ratio = offset / (2 + offset)
    series = polynomial([2 / (2 * k + 3) for k in range(by_width(offset, 7, 16))], ratio * ratio)
    return (1 - ratio * series / (2 + offset)) / (2 + offset)


def log_weight(a: Value, x: Value) -> Value:
    """`log(x**a * exp(-x) / gamma(a + 1))`, whose three terms all but cancel for a large `a`."""
    offset = (x - a) / a
    deviance = select(
        absolute(offset) < 0.5, (x - a) * offset * _curvature(offset), x - a - a * log(x / a)
    )
    far = -deviance - 0.5 * log(2 * math.pi * a) - stirling(a)
    return select(a < LARGE, a * log(x) - x - lgamma(a + 1), far)


@functools.cache
def _temme_coefficients(count: int) -> list[float]:
    """The Taylor series of `eta / mu`, where `eta**2 / 2 = mu - log1p(mu)`."""
    mu, series = [0.0, 1.0], [1.0]
    for n in range(2, count + 2):
        products = sum(mu[i] * mu[n + 1 - i] * (n + 1 - i) for i in range(2, n))
        mu.append((mu[n - 1] - products) / (n + 1))
        series.append(-sum(m * d for m, d in zip(mu[2:], reversed(series), strict=True)))
    return series


def _is_lower(a: Value, x: Value) -> Value:
    return x - a < 1


def _ratio_by_temme(a: Value, x: Value) -> Value:
    """Temme's uniform asymptotic expansion."""
    offset = (x - a) / a
    eta = offset * sqrt(2 * _curvature(offset))
    series = _temme_coefficients(by_width(a, 8, 18))
    terms: list[Value | float] = [*series[1:]]
    for n in reversed(range(len(terms) - 2)):
        terms[n] += (n + 2) * terms[n + 2] / a
    side = select(_is_lower(a, x), -1, 1, like=x)
    normal = sqrt(a * (math.pi / 2)) * exp(stirling(a)) * erfcx(side * eta * sqrt(a * 0.5))
    return normal + side * polynomial(terms, eta)


def fraction_step(k: Value, inner: Value, top: Value, bottom: Value, upper: Value) -> Value:
    """A level of the continued fraction for the lower tail, or for the `upper` where that is 1."""
    return k * (top - k * upper) / (bottom + k * (1 + upper) + inner)


def _ratio(a: Value, x: Value) -> Value:
    """The tail over the weight. The continued fractions of the two tails share one loop."""
    is_lower = _is_lower(a, x)
    top, bottom = select(is_lower, x, a), select(is_lower, a - x, x - a) + 1
    upper = select(is_lower, 0, 1, like=x)
    fraction = top / (bottom + nested(fraction_step, by_width(a, 24, 96), top, bottom, upper))
    is_slow = (a > by_width(a, 30, 100)) & (absolute(x - a) < 0.3 * a)
    return select(is_slow, _ratio_by_temme(a, x), fraction + (1 - upper))


def _tail(a: Value, x: Value) -> Value:
    is_beyond = x.equals(0) | x.equals(INF) | a.equals(INF)
    tail = select(is_beyond, 0, exp(log_weight(a, x)) * _ratio(a, x))
    is_undefined = ~((a >= 0) & (x >= 0)) | (is_beyond & x.equals(a))
    return select(is_undefined, NAN, tail)


def _upper_tail_near_zero(a: Value, x: Value) -> Value:
    """The upper tail for a small `a`, where the lower is nearly 1."""
    terms = [-EULER, *((-1) ** k * _zeta(k) / k for k in range(2, by_width(a, 9, 18)))]
    exponent = a * (log(x) - polynomial(terms, a))
    term, series = -x, -x / (a + 1)
    for n in range(2, by_width(a, 12, 20)):
        term *= x * (-1 / n)
        series += term / (a + n)
    return -expm1(exponent) - exp(exponent) * a * series


@functools.cache
def _zeta(k: int, last: int = 1000) -> float:
    """Riemann's zeta function, by the Euler-Maclaurin formula."""
    rest = last**-k * (last / (k - 1) + 0.5 + k / (12 * last))
    return math.fsum([rest, *(n**-k for n in range(1, last))])


def _density(a: Value, x: Value) -> Value:
    plain = scaled(a - 1, log(x)) - x - lgamma(a)
    density = exp(select(a < LARGE + 1, plain, log_weight(a - 1, x)))
    return select(x.equals(INF), 0, density)


def _unless_huge(name: str) -> Shortcut:
    """For a huge `a`, SciPy cuts its series short a few deviations below the mean."""
    return lambda scipy, a, x: None if (a > 1e4).any() else getattr(scipy, name)(a, x)


@special(_unless_huge("gammainc"), x=lambda out, a, x: _density(a, x))
def igamma(a: Value, x: Value) -> Value:
    tail = _tail(a, x)
    return select(_is_lower(a, x), tail, 1 - tail)


@special(_unless_huge("gammaincc"), x=lambda out, a, x: -_density(a, x))
def igammac(a: Value, x: Value) -> Value:
    tail = _tail(a, x)
    is_small = (a >= 0) & (a < 0.125) & (x > 0)
    below = select(is_small, _upper_tail_near_zero(a, x), 1 - tail)
    return select(_is_lower(a, x), below, tail)


@special()
def random_gamma_grad(a: Value, x: Value) -> Value:
    """The slope of `igamma` in `a` over minus that in `x`, in which the weight cancels."""
    ratio, slope = with_slope(_ratio, 0, a, x)
    size = (ratio * with_slope(log_weight, 0, a, x)[1] + slope) * (x / a)
    return cases(
        (~((a > 0) & (x >= 0)), NAN),
        (x.equals(0) | x.equals(INF), x),
        otherwise=select(_is_lower(a, x), -size, size),
    )
