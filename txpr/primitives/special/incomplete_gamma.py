"""The regularised incomplete gamma functions.

Each works out the tail on the side of `x` that is away from the mean, as a weight that may
underflow times a ratio that does not. The other tail is what that leaves of 1. The weight is
the Poisson mass of `a` at the mean `x`.
"""

import functools
import math

from txpr.compose import select
from txpr.primitives.special.densities import log_gamma_density, log_poisson
from txpr.primitives.special.gamma import curvature
from txpr.primitives.special.log_gamma import lgamma_of_one_plus, stirling
from txpr.primitives.special.normal import erfcx
from txpr.primitives.special.rules import Shortcut, special
from txpr.primitives.special.series import (
    INF,
    NAN,
    absolute,
    by_width,
    cases,
    exp,
    expm1,
    log,
    nested,
    polynomial,
    sqrt,
    with_slope,
)
from txpr.primitives.special.tails import Tails
from txpr.values import Value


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
    eta = offset * sqrt(2 * curvature(offset))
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
    """The tail over the weight, and for the upper tail over `a` too, which may be tiny.

    The continued fractions of the two tails share one loop.
    """
    is_lower = _is_lower(a, x)
    top, bottom = select(is_lower, x, a), select(is_lower, a - x, x - a) + 1
    upper = select(is_lower, 0, 1, like=x)
    inverse = 1 / (bottom + nested(fraction_step, by_width(a, 24, 96), top, bottom, upper))
    is_slow = (a > by_width(a, 30, 100)) & (absolute(x - a) < 0.3 * a)
    by_temme = _ratio_by_temme(a, x) / _ratio_unit(a, x)
    return select(is_slow, by_temme, select(is_lower, 1 + x * inverse, inverse))


def _ratio_unit(a: Value, x: Value) -> Value:
    return select(_is_lower(a, x), 1, a)


def _far_tail(a: Value, x: Value) -> tuple[Value, Value]:
    """The tail on the side of `x` that is away from the mean, and its logarithm."""
    is_beyond = x.equals(0) | x.equals(INF) | a.equals(INF)
    is_undefined = ~((a >= 0) & (x >= 0)) | (is_beyond & x.equals(a))
    weight, ratio, unit = log_poisson(a, x), _ratio(a, x), _ratio_unit(a, x)
    # The weight in two factors, as alone it may underflow where the tail does not.
    root = exp(0.5 * weight)
    tail = select(is_beyond, 0, root * (ratio * unit) * root)
    logarithm = select(is_beyond, -INF, weight + (log(ratio) + log(unit)))
    return select(is_undefined, NAN, tail), select(is_undefined, NAN, logarithm)


def _upper_tail_near_zero(a: Value, x: Value) -> Value:
    """The upper tail for a small `a`, where the lower is nearly 1."""
    exponent = a * log(x) - lgamma_of_one_plus(a)
    term, series = -x, -x / (a + 1)
    for n in range(2, by_width(a, 12, 20)):
        term *= x * (-1 / n)
        series += term / (a + n)
    return -expm1(exponent) - exp(exponent) * a * series


def _tails(a: Value, x: Value) -> Tails:
    far, logarithm = _far_tail(a, x)
    is_small = (a >= 0) & (a < 0.125) & (x > 0) & _is_lower(a, x)
    near = select(is_small, _upper_tail_near_zero(a, x), 1 - far)
    return Tails(_is_lower(a, x), far, logarithm, near)


def _density(a: Value, x: Value) -> Value:
    return select(x.equals(INF) | a.equals(INF), 0, exp(log_gamma_density(a, x)))


def _unless_huge(name: str) -> Shortcut:
    """SciPy's function `name`, except at a huge `a`, where it ends its series too early."""
    return lambda scipy, a, x: None if (a > 1e4).any() else getattr(scipy, name)(a, x)


@special(_unless_huge("gammainc"), x=lambda out, a, x: _density(a, x))
def igamma(a: Value, x: Value) -> Value:
    return _tails(a, x).lower()


@special(_unless_huge("gammaincc"), x=lambda out, a, x: -_density(a, x))
def igammac(a: Value, x: Value) -> Value:
    return _tails(a, x).upper()


@special()
def log_igamma(a: Value, x: Value) -> Value:
    return _tails(a, x).log_lower()


@special()
def log_igammac(a: Value, x: Value) -> Value:
    return _tails(a, x).log_upper()


@special()
def random_gamma_grad(a: Value, x: Value) -> Value:
    """The slope of `igamma` in `a` over minus that in `x`, in which the weight cancels."""
    ratio, slope = with_slope(lambda a, x: _ratio(a, x) * _ratio_unit(a, x), 0, a, x)
    size = (ratio * with_slope(log_poisson, 0, a, x)[1] + slope) * (x / a)
    return cases(
        (~((a > 0) & (x >= 0)), NAN),
        (x.equals(0) | x.equals(INF), x),
        otherwise=select(_is_lower(a, x), -size, size),
    )
