"""The logarithm of the gamma function and its derivative, both accurate beside their roots."""

import functools
import math
from typing import Any

import numpy as np

from txpr.compose import select
from txpr.primitives.special.rules import special
from txpr.primitives.special.series import (
    BERNOULLI,
    EULER,
    INF,
    NAN,
    absolute,
    beside_root,
    by_width,
    cases,
    is_whole,
    log,
    log1p,
    nearest,
    polynomial,
    sin_pi,
)
from txpr.types import NDArray
from txpr.values import Operand, Value

# From here up, Stirling's series is exact in double precision.
LARGE = 8
STIRLING = [b / (2 * k * (2 * k - 1)) for k, b in enumerate(BERNOULLI, 1)]
_DIGAMMA_TERMS = [b / (2 * k) for k, b in enumerate(BERNOULLI, 1)]
LOG_ROOT_TAU = 0.5 * math.log(math.tau)

# The greatest roots of digamma, each as a float64 and what that leaves over.
_DIGAMMA_ROOTS = (
    (1.4616321449683622, 9.549995429965697e-17),
    (-0.5040830082644554, -8.15428206243813e-18),
    (-1.5734984731623904, -1.574185691077347e-17),
)
# The greatest negative roots of lgamma. Further ones hug the poles, where it is steep.
_LGAMMA_ROOTS = (
    (-2.4570247382208006, -3.7075610815513266e-17),
    (-2.7476826467274127, 9.055340329338315e-17),
    (-3.14358088834998, -2.1818179852331714e-16),
    (-3.955294284858598, -1.999428391746348e-17),
)


def stirling(x: Value) -> Value:
    """`log(gamma(x) / (sqrt(2 pi / x) * (x / e)**x))` for a large `x`."""
    inverse = 1 / x
    return inverse * polynomial(by_width(x, STIRLING[:3], STIRLING), inverse * inverse)


def _chord(terms: list[float], x: Value, y: Value) -> tuple[Operand, Operand]:
    """A polynomial at `x`, and its divided difference from there to `y`, which does not cancel."""
    value: Operand = terms[-1]
    slope: Operand = 0
    for term in reversed(terms[:-1]):
        value, slope = x * value + term, y * slope + value
    return value, slope


def stirling_step(x: Value, step: Value) -> Value:
    """`stirling(x + step) - stirling(x)`."""
    start, end = 1 / x, 1 / (x + step)
    value, slope = _chord(by_width(x, STIRLING[:3], STIRLING), start * start, end * end)
    return -(step * start * end) * (end * (start + end) * slope + value)


def digamma_gap(x: Value) -> Value:
    """`log(x) - digamma(x)` for a large `x`."""
    inverse = 1 / x
    terms = by_width(x, _DIGAMMA_TERMS[:3], _DIGAMMA_TERMS)
    return inverse * (0.5 + inverse * polynomial(terms, inverse * inverse))


def digamma_step(x: Value, step: Value) -> Value:
    """`digamma(x + step) - digamma(x)` however small `step` is. Both ends are positive."""
    count = by_width(x, 5, LARGE + 1)
    start, end = 1 / (x + count), 1 / (x + count + step)
    terms = [0, *by_width(x, _DIGAMMA_TERMS[:3], _DIGAMMA_TERMS)]
    _, slope = _chord(terms, start * start, end * end)
    total = log1p(step * start) + step * end * start * (0.5 + (start + end) * slope)
    for z in (*(x + k for k in range(count - 1, 0, -1)), x):
        total += step / (z + step) / z
    return total


@functools.cache
def _taylor_coefficient(power: int, centre: float) -> float:
    """A Taylor coefficient of `lgamma` about `centre`: an Euler-Maclaurin sum over the poles."""
    count = 1000
    last = centre + count
    integral = -math.log(last) if power == 1 else last ** (1 - power) / (power - 1)
    rest = last**-power * (0.5 + power / (12 * last) * (1 - math.perm(power + 2, 2) / 60 / last**2))
    total = math.fsum([integral, rest, *((centre + n) ** -power for n in range(count))])
    return (-total if power % 2 else total) / power


def terms_about_two(count: int) -> list[float]:
    """The Taylor series of `lgamma(2 + x) / x`."""
    return [1 - EULER, *(_taylor_coefficient(k, 2) for k in range(2, count + 1))]


def lgamma_of_two_plus(offset: Value) -> Value:
    """`lgamma(2 + offset)`, for an offset of at most a half."""
    return offset * polynomial(terms_about_two(by_width(offset, 11, 26)), offset)


def lgamma_of_one_plus(offset: Value) -> Value:
    """`lgamma(1 + offset)`, for an offset of at most a half."""
    return lgamma_of_two_plus(offset) - log1p(offset)


def positive_lgamma(x: Value) -> Value:
    """`lgamma` of a finite `x` from 0 up: by recurrence from about 2, or by Stirling's series."""
    whole = nearest(x)
    offset = x - whole
    factors = select(whole < 2, select(whole < 1, x * (1 + x), x), 1)
    for k in range(2, LARGE):
        factors = select(whole > k, factors * (offset + k), factors)
    logarithm = log(select(x < LARGE, factors, x))
    near = lgamma_of_two_plus(offset) + select(whole < 2, -logarithm, logarithm)
    return select(
        x < LARGE, near, (x - 0.5) * (logarithm - 1) + (stirling(x) + (LOG_ROOT_TAU - 0.5))
    )


def _lgamma_by_scipy(scipy: Any, x: NDArray) -> Any:
    """SciPy's `gammaln`, except beside the roots, where its error is small only absolutely."""
    result = np.where(np.isinf(x), INF, scipy.gammaln(x))
    is_near = np.abs(result) < 0.02
    if is_near.any():
        if (x[is_near] < 0).any():
            return None
        whole = np.round(x[is_near])
        offset = x[is_near] - whole
        series = offset * np.polyval(terms_about_two(12)[::-1], offset)
        result[is_near] = series - np.where(whole == 1, np.log1p(offset), 0)
    return result


@special(_lgamma_by_scipy, x=lambda out, x: digamma(x))
def lgamma(x: Value) -> Value:
    size = absolute(x)
    positive = positive_lgamma(size)
    reflected = -log(size * sin_pi(absolute(x - nearest(x))) * (1 / math.pi)) - positive
    for root in _LGAMMA_ROOTS:
        terms = [_taylor_coefficient(k, root[0]) for k in range(1, by_width(x, 4, 10))]
        reach = abs(root[0] - round(root[0])) / 40
        reflected = select(*beside_root(root, reach, terms, x), reflected)
    # Nearer to zero the function is even, and the product above would underflow.
    is_reflected = x < -1e-18
    return cases(
        (size.equals(INF) | (is_reflected & is_whole(x)), INF),
        (is_reflected, reflected),
        otherwise=positive,
    )


# SciPy's loses digits beside the poles.
@special(lambda scipy, x: None if (x < 0).any() else scipy.digamma(x))
def digamma(x: Value) -> Value:
    # Reflect, then step up to where the asymptotic series holds.
    z = select(x < 0, 1 - x, x)
    steps = by_width(x, 5, LARGE + 1)
    total = log(z + steps) - digamma_gap(z + steps)
    for step in (*(z + k for k in range(steps - 1, 0, -1)), z):
        total -= 1 / step
    offset = x - nearest(x)
    reflected = total - math.pi * sin_pi(0.5 - absolute(offset)) / sin_pi(offset)
    result = select(x < 0, select(is_whole(x), NAN, reflected), total)
    for root in _DIGAMMA_ROOTS:
        reach, count = (0.1, by_width(x, 7, 15)) if root[0] > 0 else (0.005, by_width(x, 4, 9))
        terms = [k * _taylor_coefficient(k, root[0]) for k in range(2, count + 2)]
        result = select(*beside_root(root, reach, terms, x), result)
    return result
