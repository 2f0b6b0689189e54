"""Logarithms of densities and masses, whose textbook terms all but cancel at large parameters.

There each is written as Loader did for the binomial (2000): Stirling's formula takes the large part
out of every gamma function, and those parts join the powers in a deviance, which is small near the
mode and never negative. All hold for valid, finite parameters, and inside the support.
"""

from typing import Any

import numpy as np

from txpr.builder import bind
from txpr.compose import select
from txpr.primitives.special.gamma import by_size, curvature, positive_log_beta, positive_log_poch
from txpr.primitives.special.log_gamma import (
    LARGE,
    LOG_ROOT_TAU,
    digamma,
    digamma_gap,
    digamma_step,
    positive_lgamma,
    stirling,
    stirling_step,
)
from txpr.primitives.special.rules import Shortcut, special
from txpr.primitives.special.series import absolute, by_width, fixed, log, log1p, scaled
from txpr.types import NDArray
from txpr.values import Literal, Value

# A mean under this share of its count cancels nothing, and their ratio might underflow.
_NEGLIGIBLE = 1e-20


def _halves(x: Value) -> tuple[Value, Value]:
    """Two terms of `x` with half of its digits each, so that products of them are exact."""
    exponent_bits, mantissa_bits = by_width(x, (8, 11), (11, 25))
    high = bind(
        "reduce_precision", fixed(x), exponent_bits=exponent_bits, mantissa_bits=mantissa_bits
    )
    return high, x - high


def mean_excess(k: Value, j: Value, p: Value) -> Value:
    """`(k + j) * p - k`, without the rounding errors of the sum and of the product."""
    less, more = by_size(k, j)
    total = less + more
    (a, b), (c, d) = _halves(total), _halves(p)
    return (((a * c - k) + a * d) + b * c) + (b * d + (less - (total - more)) * p)


def _deviance(count: Value, mean: Value, excess: Value) -> Value:
    """`count * log(count / mean) + excess`, where `excess` is `mean - count`."""
    offset = excess / count
    far = excess - count * log(mean / count)
    return select(absolute(offset) < 0.5, excess * offset * curvature(offset), far)


def _saddle_poisson(k: Value, mu: Value) -> Value:
    return -_deviance(k, mu, mu - k) - (0.5 * log(k) + LOG_ROOT_TAU + stirling(k))


def _saddle_binomial(k: Value, j: Value, p: Value) -> Value:
    less, more = by_size(k, j)
    n, excess = k + j, mean_excess(k, j, p)
    deviance = _deviance(k, n * p, excess) + _deviance(j, n * (1 - p), -excess)
    rest = stirling(n) - stirling(k) - stirling(j)
    return rest - deviance - (0.5 * log(less * (more / n)) + LOG_ROOT_TAU)


def _is_poisson_saddle(k: Value, mu: Value) -> Value:
    return (k >= LARGE) & (mu > _NEGLIGIBLE * k)


def _is_binomial_saddle(k: Value, j: Value, p: Value) -> Value:
    return (k >= LARGE) & (j >= LARGE) & (p > _NEGLIGIBLE) & (p < 1)


def _while_small(plain: Shortcut) -> Shortcut:
    """A textbook formula, for parameters at which it is accurate in float64."""

    def shortcut(scipy: Any, *operands: NDArray) -> Any:
        is_small = all((np.abs(x) < 100).all() for x in operands[:-1])
        return plain(scipy, *operands) if is_small else None

    return shortcut


def _slope_of_power(exponent: Value, x: Value) -> Value:
    """The derivative of `exponent * log(x)` by `x`."""
    return select(exponent.equals(0), 0, exponent / x)


def _poisson_slope(k: Value, mu: Value) -> Value:
    return select((mu < 2 * k) & (mu > 0), (k - mu) / mu, _slope_of_power(k, mu) - 1)


@special(
    _while_small(lambda scipy, k, mu: scipy.xlogy(k, mu) - mu - scipy.gammaln(k + 1)),
    mu=lambda out, k, mu: _poisson_slope(k, mu),
)
def log_poisson(k: Value, mu: Value) -> Value:
    """`log(mu**k * exp(-mu) / gamma(k + 1))`."""
    plain = scaled(k, log(mu)) - mu - positive_lgamma(k + 1)
    return select(_is_poisson_saddle(k, mu), _saddle_poisson(k, mu), plain)


def _gamma_slope(a: Value, x: Value) -> Value:
    """The derivative of the gamma distribution's log density by its shape `a`."""
    is_central = (a >= LARGE) & (absolute(x - a) < 0.5 * a)
    return select(is_central, log1p((x - a) / a) + digamma_gap(a), log(x) - digamma(a))


@special(
    _while_small(lambda scipy, a, x: scipy.xlogy(a - 1, x) - x - scipy.gammaln(a)),
    a=lambda out, a, x: _gamma_slope(a, x),
    x=lambda out, a, x: _poisson_slope(a - 1, x),
)
def log_gamma_density(a: Value, x: Value) -> Value:
    plain = scaled(a - 1, log(x)) - x - positive_lgamma(a)
    return select(_is_poisson_saddle(a, x), _saddle_poisson(a, x) - log(x / a), plain)


def _trials(scipy: Any, k: NDArray, j: NDArray, p: NDArray) -> Any:
    return scipy.xlogy(k, p) + scipy.xlog1py(j, -p)


def _binomial_by_scipy(scipy: Any, k: NDArray, j: NDArray, p: NDArray) -> Any:
    ways = scipy.gammaln(k + j + 1) - scipy.gammaln(k + 1) - scipy.gammaln(j + 1)
    return ways + _trials(scipy, k, j, p)


def _trials_slope(k: Value, j: Value, p: Value) -> Value:
    """The derivative of `k * log(p) + j * log(1 - p)` by `p`."""
    central = -mean_excess(k, j, p) / (p * (1 - p))
    plain = _slope_of_power(k, p) - _slope_of_power(j, 1 - p)
    return select((k > 0) & (j > 0) & (p > 0) & (p < 1), central, plain)


@special(_while_small(_binomial_by_scipy), p=lambda out, k, j, p: _trials_slope(k, j, p))
def log_binomial(k: Value, j: Value, p: Value) -> Value:
    """The log probability of `k` successes and `j` failures, in trials of probability `p`."""
    less, more = by_size(k, j)
    ways = positive_log_poch(more + 1, less) - positive_lgamma(less + 1)
    plain = ways + (scaled(k, log(p)) + scaled(j, log1p(-p)))
    return select(_is_binomial_saddle(k, j, p), _saddle_binomial(k, j, p), plain)


def _beta_slope(a: Value, b: Value, log_x: Value, excess: Value) -> Value:
    """The derivative of the beta log density by `a`, where `excess` is `(a + b) * x - a`."""
    central = log1p(excess / a) + (digamma_gap(a) - digamma_gap(a + b))
    is_central = (a >= LARGE) & (b >= 1) & (absolute(excess) < 0.5 * a)
    return select(is_central, central, log_x + digamma_step(a, b))


@special(
    _while_small(lambda scipy, a, b, x: _trials(scipy, a - 1, b - 1, x) - scipy.betaln(a, b)),
    a=lambda out, a, b, x: _beta_slope(a, b, log(x), mean_excess(a, b, x)),
    b=lambda out, a, b, x: _beta_slope(b, a, log1p(-x), -mean_excess(a, b, x)),
    x=lambda out, a, b, x: _trials_slope(a - 1, b - 1, x),
)
def log_beta_density(a: Value, b: Value, x: Value) -> Value:
    plain = scaled(a - 1, log(x)) + scaled(b - 1, log1p(-x)) - positive_log_beta(a, b)
    saddle = _saddle_binomial(a, b, x) + log(a / (x * (a + b)) * (b / (1 - x)))
    return select(_is_binomial_saddle(a, b, x), saddle, plain)


def _lgamma_rest(x: Value) -> Value:
    """`lgamma(x) - x * log(x) + x`."""
    logarithm = log(x)
    near = positive_lgamma(x) - x * (logarithm - 1)
    return select(x < LARGE, near, stirling(x) + (LOG_ROOT_TAU - 0.5 * logarithm))


def _beta_rest(a: Value, b: Value) -> Value:
    return _lgamma_rest(a) + _lgamma_rest(b) - _lgamma_rest(a + b)


def _log_growth(x: Value, step: Value) -> Value:
    """`log((x + step) / x)`."""
    return select(step < x, log1p(step / x), log(x + step) - log(x))


@special()
def log_beta_binomial(k: Value, j: Value, a: Value, b: Value) -> Value:
    """The log probability of `k` successes and `j` failures at a rate drawn from `beta(a, b)`.

    The deviance is that of the table with the rows `(k + 1, j + 1)` and `(a + 1, b + 1)`.
    """
    wins, losses, c, d = k + 1, j + 1, a + 1, b + 1
    left, right, trials, prior = wins + c, losses + d, wins + losses, c + d
    total = left + right
    excess = losses * (c / total) - wins * (d / total)
    deviance = (
        _deviance(wins, trials * (left / total), excess)
        + _deviance(losses, trials * (right / total), -excess)
        + _deviance(c, prior * (left / total), -excess)
        + _deviance(d, prior * (right / total), excess)
    )
    rest = _beta_rest(left, right) - _beta_rest(wins, losses) - _beta_rest(c, d)
    # From beta(left, right) down to beta(k + a, j + b), and from beta(c, d) to beta(a, b).
    n = k + j
    steps = _log_growth(a + b, n) - _log_growth(a, k) - _log_growth(b, j)
    steps += log((total - 2) / (k + c) * ((total - 1) / (j + d))) + log(
        (total - 3) / (c + b) / (n + 1)
    )
    return select(n.equals(0), 0, rest + steps - deviance)


def _t_by_scipy(scipy: Any, df: NDArray, x: NDArray) -> Any:
    falloff = (df + 1) * np.log(np.hypot(1, x / np.sqrt(df)))
    return -falloff - 0.5 * np.log(df) - scipy.betaln(0.5 * df, 0.5)


@special(_while_small(_t_by_scipy))
def log_t_density(df: Value, x: Value) -> Value:
    """Student's log density. At a large `df` it is the normal one and a small correction."""
    half, size = 0.5 * df, absolute(x)
    ratio = x * x / df
    spread = select(ratio < 1e18, log1p(ratio), 2 * log(size) - log(df))
    near_normal = 0.5 * x * x * (ratio * curvature(ratio) - 1) - 0.5 * spread
    falloff = select((ratio < 0.5) & (df > 1), near_normal, -(half + 0.5) * spread)
    step = 1 / df
    height = select(
        half < LARGE,
        positive_lgamma(half + 0.5) - positive_lgamma(half) - 0.5 * log(half),
        stirling_step(half, Literal(df.type, 0.5)) - 0.5 * step * curvature(step),
    )
    return falloff + (height - LOG_ROOT_TAU)
