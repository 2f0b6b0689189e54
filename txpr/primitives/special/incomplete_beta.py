"""The regularised incomplete beta function, on the plan of the incomplete gamma function."""

import math
from typing import Any

import numpy as np

from txpr.compose import select
from txpr.primitives.special.densities import log_beta_density, log_binomial, mean_excess
from txpr.primitives.special.gamma import by_size, short_log_poch
from txpr.primitives.special.log_gamma import lgamma_of_one_plus
from txpr.primitives.special.normal import erfcx
from txpr.primitives.special.rules import Shortcut, special
from txpr.primitives.special.series import (
    INF,
    NAN,
    by_width,
    cases,
    exp,
    expm1,
    log,
    log1p,
    nested,
    sqrt,
)
from txpr.primitives.special.tails import Tails
from txpr.types import NDArray
from txpr.values import Value

# If both shapes are over this, the distribution is as normal as the rounding of `x` can show.
_NORMAL = 1e13


def _step(n: Value, inner: Value, a: Value, b: Value, x: Value, lead: Value) -> Value:
    """A level of the continued fraction of DiDonato and Morris.

    The first numerator lacks its factor `a`, which the caller cancels.
    """
    span = a + (2 * n - 1)
    growth = n * ((b - n) * x / span)
    top = select(n.equals(1), 1, a + (n - 1)) / span * ((a + b + (n - 1)) * x) * growth
    return top / (n + growth + (a + n) / (span + 2) * (lead + n * (2 - x)) + inner)


def _ratio(p: Value, q: Value, z: Value, distance: Value) -> Value:
    """The lower tail of `beta(p, q)` at `z` over `log_binomial`'s mass, and over `q / (p + q)`.

    `distance` is how far `(p + q) * z` is below `p`.
    """
    less, more = by_size(p, q)
    total, lead = p + q, 1 + distance
    # Measured where the tails meet, at which the fraction is slowest.
    slowness = select(total < 100, sqrt(total + 2), 10) + exp(log(less) / 3)
    depth = select(less < _NORMAL, slowness * by_width(z, 3, 9), 0)
    fraction = lead / (p + 1) + nested(_step, depth, p, q, z, lead)
    width = sqrt(2 * less * (more / total))
    normal = (math.sqrt(math.pi) / 2) * width * erfcx(distance / width) * (total / q)
    return select(less < _NORMAL, 1 / fraction, normal)


def _series_step(n: Value, inner: Value, p: Value, q: Value, z: Value) -> Value:
    return (n - q) * z / n * (1 / (p + n) + inner)


def _upper_tail_near_zero(p: Value, q: Value, z: Value, log_z: Value) -> Value:
    """The upper tail of `beta(p, q)` for a small `p`, where the lower may be nearly 1."""
    # From `q + 1`, which dwarfs `p`.
    ways = short_log_poch(q + 1, p) - log1p(p / q) - lgamma_of_one_plus(p)
    series = nested(_series_step, by_width(z, 24, 56), p, q, z)
    return -expm1(p * log_z + ways + log1p(p * series))


def _tails(a: Value, b: Value, x: Value) -> Tails:
    excess = mean_excess(a, b, x)
    is_lower = excess < 1 - 2 * x
    p, q, z = select(is_lower, a, b), select(is_lower, b, a), select(is_lower, x, 1 - x)
    weight, share = log_binomial(a, b, x), q / (a + b)
    ratio = _ratio(p, q, z, select(is_lower, -excess, excess))
    root = exp(0.5 * weight)
    far = root * (share * ratio) * root
    log_share = select(share > 1e-30, log(share), log(q) - log(p))
    log_far = weight + (log_share + log(ratio))
    log_z = select(is_lower, log(x), log1p(-x))
    near = select(p < 0.125, _upper_tail_near_zero(p, q, z, log_z), 1 - far)

    is_all_at_0, is_all_at_1 = a.equals(0) | b.equals(INF), b.equals(0) | a.equals(INF)
    is_undefined = ~((a >= 0) & (b >= 0) & (x >= 0) & (x <= 1)) | (is_all_at_0 & is_all_at_1)
    is_below = x.equals(0) | (is_all_at_1 & (x < 1))
    is_beyond = is_below | x.equals(1) | is_all_at_0

    def with_limit(limit: float, value: Value) -> Value:
        return cases((is_undefined, NAN), (is_beyond, limit), otherwise=value)

    return Tails(
        select(is_beyond, is_below, is_lower),
        with_limit(0, far),
        with_limit(-INF, log_far),
        with_limit(1, near),
    )


def _density(a: Value, b: Value, x: Value) -> Value:
    return exp(log_beta_density(a, b, x))


def _unless_degenerate(name: str) -> Shortcut:
    """SciPy's function `name`, except at a shape of 0 or inf, where its versions differ."""

    def shortcut(scipy: Any, a: NDArray, b: NDArray, x: NDArray) -> Any:
        is_regular = (np.minimum(a, b) > 0) & (a + b < _NORMAL)
        return getattr(scipy, name)(a, b, x) if is_regular.all() else None

    return shortcut


@special(_unless_degenerate("betainc"), x=lambda out, a, b, x: _density(a, b, x))
def betainc(a: Value, b: Value, x: Value) -> Value:
    return _tails(a, b, x).lower()


@special(_unless_degenerate("betaincc"), x=lambda out, a, b, x: -_density(a, b, x))
def betaincc(a: Value, b: Value, x: Value) -> Value:
    return _tails(a, b, x).upper()


@special()
def log_betainc(a: Value, b: Value, x: Value) -> Value:
    return _tails(a, b, x).log_lower()


@special()
def log_betaincc(a: Value, b: Value, x: Value) -> Value:
    return _tails(a, b, x).log_upper()
