"""The gamma function, and ratios of it that must not be taken by subtracting logarithms."""

import math
from typing import Any

import numpy as np

from txpr.compose import select
from txpr.primitives.special.log_gamma import (
    LARGE,
    LOG_ROOT_TAU,
    digamma,
    digamma_step,
    lgamma,
    lgamma_of_two_plus,
    positive_lgamma,
    stirling,
    stirling_step,
)
from txpr.primitives.special.rules import special
from txpr.primitives.special.series import (
    INF,
    NAN,
    absolute,
    by_width,
    cases,
    exp,
    floor,
    is_odd,
    is_pole,
    is_whole,
    log,
    log1p,
    nearest,
    polynomial,
    power,
    sin_pi,
)
from txpr.types import NDArray
from txpr.values import Value


def gamma_sign(x: Value) -> Value:
    """The sign of the gamma function, away from its poles."""
    return select((x < 0) & is_odd(floor(x)), -1, 1, like=x)


@special(lambda scipy, x: scipy.gamma(x), x=lambda out, x: out * digamma(x))
def gamma(x: Value) -> Value:
    # Stirling's formula itself: exp(lgamma) would multiply the rounding error by the logarithm.
    z = absolute(x)
    far = select(z < LARGE, z + LARGE, z)
    steps = select(z < LARGE, math.prod((z + k for k in range(1, LARGE)), start=z), 1)
    root = power(far, 0.5 * far - 0.25)
    rest = root * exp(-far) * (math.sqrt(2 * math.pi) * exp(stirling(far))) / steps
    reflected = math.pi / (z * rest * sin_pi(absolute(x - nearest(x)))) / root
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


def by_size(a: Value, b: Value) -> tuple[Value, Value]:
    """The operand of lesser magnitude, and the other."""
    is_first_less = absolute(a) < absolute(b)
    return select(is_first_less, a, b), select(is_first_less, b, a)


def curvature(offset: Value) -> Value:
    """`(offset - log1p(offset)) / offset**2` within a half of zero, by the series for atanh."""
    inverse = 1 / (2 + offset)
    ratio = offset * inverse
    series = polynomial([2 / (2 * k + 3) for k in range(by_width(offset, 7, 16))], ratio * ratio)
    return (1 - ratio * series * inverse) * inverse


def _large_log_poch(z: Value, m: Value) -> Value:
    """`log_poch` for large arguments, by Stirling's series at both ends."""
    ratio = m / z
    growth = log1p(ratio)
    shortfall = select(absolute(ratio) < 0.5, m * ratio * curvature(ratio), m - z * growth)
    return m * log(z + m) - (shortfall + 0.5 * growth) + stirling_step(z, m)


def positive_log_poch(z: Value, m: Value) -> Value:
    """`log_poch` for `m` from 0 to a finite `z`, with an error that is small beside 1."""
    top = z + m
    far = (z - 0.5) * log1p(m / z) + m * (log(top) - 1) + (stirling(top) - stirling(z))
    return select(z < LARGE, positive_lgamma(top) - positive_lgamma(z), far)


def short_log_poch(z: Value, m: Value) -> Value:
    """`log_poch` for a positive `z` and an `m` under half of it, however small that is."""
    # The product of the steps up to where Stirling's series holds, less 1.
    excess = m / z
    for k in range(1, LARGE):
        excess += m / (z + k) * (1 + excess)
    return _large_log_poch(z + LARGE, m) - log1p(excess)


@special()
def log_poch(z: Value, m: Value) -> Value:
    """`log(abs(gamma(z + m) / gamma(z)))`, also where `z` dwarfs `m`."""
    # Below zero both ends are reflected. The sines are 0 / 0 where two poles cancel.
    is_reflected = (z <= 0) & (z + m <= 0)
    offset = z - nearest(z)
    moved = offset + (m - nearest(m))
    sines = sin_pi(offset) / sin_pi(moved - nearest(moved))
    correction = select(is_pole(z) & is_whole(m), 0, log(absolute(sines)))
    start, step = select(is_reflected, 1 - z, z), select(is_reflected, -m, m)
    top = start + step
    size = cases(
        (start.equals(INF), select(step.equals(0), 0, step * INF)),
        (absolute(step) < 0.1 * start, short_log_poch(start, step)),
        ((start >= LARGE) & (top >= LARGE) & (top < INF), _large_log_poch(start, step)),
        otherwise=lgamma(top) - lgamma(start),
    )
    return select(is_reflected, correction - size, size)


def positive_log_beta(a: Value, b: Value) -> Value:
    """`log_beta` of positive, finite shapes, with an error that is small beside 1."""
    less, more = by_size(a, b)
    return positive_lgamma(less) - positive_log_poch(more, less)


def _log_beta_by_scipy(scipy: Any, a: NDArray, b: NDArray) -> Any:
    """SciPy's `betaln`, except at large shapes and beside the roots, where its terms cancel."""
    result = scipy.betaln(a, b)
    return result if ((a > 0) & (b > 0) & (a + b < 30) & (np.abs(result) > 0.1)).all() else None


def _log_beta_slope(a: Value, b: Value) -> Value:
    """`digamma(a) - digamma(a + b)`. Below zero the poles are placed by the shapes' fractions."""
    total, left, right = a + b, a - nearest(a), b - nearest(b)
    offset = (left + right) - nearest(left + right)
    pole = math.pi / sin_pi(offset)
    top = digamma(select(total < 0, 1 - total, total))
    far = digamma(a) - top + select(total < 0, pole * sin_pi(0.5 - absolute(offset)), 0)
    is_reflected = (a < 0) & (total < 0)
    start, step = select(is_reflected, 1 - a, a), select(is_reflected, -b, b)
    poles = select(absolute(left + right) > 0.5, pole, -pole) * (sin_pi(right) / sin_pi(left))
    near = select(is_reflected, poles, 0) - digamma_step(start, step)
    return select((start > 0) & (step > -0.5 * start) & (step < INF), near, far)


@special(
    _log_beta_by_scipy,
    a=lambda out, a, b: _log_beta_slope(a, b),
    b=lambda out, a, b: _log_beta_slope(b, a),
)
def log_beta(a: Value, b: Value) -> Value:
    """`log(abs(gamma(a) * gamma(b) / gamma(a + b)))`."""
    less, more = by_size(a, b)
    ratio = less / more
    powers = (less - 0.5) * log(ratio) - (less + more - 0.5) * log1p(ratio) - 0.5 * log(more)
    large = powers + (LOG_ROOT_TAU + stirling(less) - stirling_step(more, less))
    # About the root at (1, 1), the sum of the shapes would round their last digits away.
    left, right = less - 1, more - 1
    ones = lgamma_of_two_plus(left) + lgamma_of_two_plus(right) - lgamma_of_two_plus(left + right)
    return cases(
        ((less >= LARGE) & (more > 0) & (ratio > 1e-6), large),
        (less.equals(INF) & more.equals(INF), -INF),
        (absolute(left) + absolute(right) < 0.25, ones - log1p(left + right + left * right)),
        otherwise=lgamma(less) - log_poch(more, less),
    )
