"""Distributions on the integers.

Between integers, all but `poisson` continue their formula, so that a label may be soft.
"""

import math

from plax import lax
from plax import numpy as xp
from plax._core.array import Array
from plax.scipy._elementwise import primitive
from plax.scipy.special import gammainc, gammaincc, xlog1py, xlogy
from plax.scipy.special._gamma import is_whole
from plax.scipy.stats._description import Description
from plax.scipy.stats._families import INF, discrete

__all__ = ["bernoulli", "betabinom", "binom", "geom", "nbinom", "poisson"]

_FRACTIONS = "Between the integers, `pmf` and `logpmf` continue that formula, where SciPy gives 0."


def _is_probability(p: Array) -> Array:
    return (p >= 0) & (p <= 1)


def _log_trials(successes: Array | int, failures: Array, p: Array) -> Array:
    return xlogy(successes, p) + xlog1py(failures, -p)


bernoulli = discrete(
    "bernoulli",
    Description(
        "the Bernoulli distribution",
        "f(j) = p**j (1 - p)**(1 - j),  for j = 0, 1",
        {"p": "The probability of 1, from 0 to 1."},
        note=_FRACTIONS,
    ),
    support=lambda p: (0, 1),
    is_valid=_is_probability,
    logpmf=lambda k, p: _log_trials(k, 1 - k, p),
    cdf=lambda k, p: 1 - p,
    sf=lambda k, p: p,
    ppf=lambda q, p: (q > 1 - p).astype(q.dtype),
)

binom = discrete(
    "binom",
    Description(
        "the binomial distribution",
        "f(j) = comb(n, j) p**j (1 - p)**(n - j),  for j = 0, 1, ..., n",
        {
            "n": "The number of trials, from 0 up.",
            "p": "The probability that a trial succeeds, from 0 to 1.",
        },
        note=f"It counts the successes in `n` independent trials.\n{_FRACTIONS}",
    ),
    support=lambda n, p: (0, n),
    is_valid=lambda n, p: (n >= 0) & _is_probability(p),
    logpmf=lambda k, n, p: primitive("log_binomial", k, n - k, p),
)

betabinom = discrete(
    "betabinom",
    Description(
        "the beta-binomial distribution",
        "f(j) = comb(n, j) beta(j + a, n - j + b) / beta(a, b),  for j = 0, 1, ..., n",
        {
            "n": "The number of trials, from 0 up.",
            "a": "The positive shape of the beta distribution that favours success.",
            "b": "Its positive shape that favours failure.",
        },
        note=(
            f"It counts successes whose one probability is drawn from `beta(a, b)`.\n{_FRACTIONS}"
        ),
    ),
    support=lambda n, a, b: (0, n),
    is_valid=lambda n, a, b: (n >= 0) & (a > 0) & (b > 0),
    logpmf=lambda k, n, a, b: primitive("log_beta_binomial", k, n - k, a, b),
)


def _nbinom_logpmf(k: Array, n: Array, p: Array) -> Array:
    # Of the orders of `n` successes and `k` failures, this share ends in a success.
    log_share = xp.where(k < 1e18 * n, -lax.log1p(k / n), lax.log(n) - lax.log(k))
    return primitive("log_binomial", n, k, p) + log_share


nbinom = discrete(
    "nbinom",
    Description(
        "the negative binomial distribution",
        "f(j) = comb(j + n - 1, j) p**n (1 - p)**j,  for j = 0, 1, ...",
        {
            "n": "The number of successes to wait for, positive and not necessarily whole.",
            "p": "The probability that a trial succeeds, above 0 and up to 1.",
        },
        note=f"It counts the failures before the `n`th success.\n{_FRACTIONS}",
    ),
    support=lambda n, p: (0, INF),
    is_valid=lambda n, p: (n > 0) & (p > 0) & (p <= 1),
    logpmf=_nbinom_logpmf,
)

geom = discrete(
    "geom",
    Description(
        "the geometric distribution",
        "f(j) = (1 - p)**(j - 1) p,  for j = 1, 2, ...",
        {"p": "The probability that a trial succeeds, above 0 and up to 1."},
        note=f"It counts the trials up to and including the first success.\n{_FRACTIONS}",
    ),
    support=lambda p: (1, INF),
    is_valid=lambda p: (p > 0) & (p <= 1),
    logpmf=lambda k, p: _log_trials(1, k - 1, p),
    logsf=lambda k, p: xlog1py(k, -p),
)


def _poisson_logpmf(k: Array, mu: Array) -> Array:
    return xp.where(is_whole(k) | xp.isnan(k), primitive("log_poisson", k, mu), -INF)


# The asymptotic series of the entropy in 1 / mu.
_ENTROPY_TERMS = (1 / 12, 1 / 24, 19 / 360, 9 / 80, 863 / 2520, 1375 / 1008, 33953 / 5040)


def _poisson_entropy(mu: Array) -> Array:
    limit, count = (80, 170) if mu.dtype.itemsize == 8 else (12, 44)
    logs = _poisson_logpmf(xp.arange(count, dtype=mu.dtype), mu[..., None])
    summed = xp.sum(xp.where(logs == -INF, 0, -logs * lax.exp(logs)), -1)
    rest = sum(term * mu**-power for power, term in enumerate(_ENTROPY_TERMS, 1))
    return xp.where(mu < limit, summed, 0.5 * lax.log(2 * math.pi * math.e * mu) - rest)


poisson = discrete(
    "poisson",
    Description(
        "the Poisson distribution",
        "f(j) = mu**j exp(-mu) / j!,  for j = 0, 1, ...",
        {"mu": "The mean before the shift, which is also the variance, from 0 up."},
        note="A fraction has the probability 0.",
    ),
    support=lambda mu: (0, INF),
    is_valid=lambda mu: mu >= 0,
    logpmf=_poisson_logpmf,
    cdf=lambda k, mu: gammaincc(k + 1, mu),
    sf=lambda k, mu: gammainc(k + 1, mu),
    logcdf=lambda k, mu: primitive("log_igammac", k + 1, mu),
    logsf=lambda k, mu: primitive("log_igamma", k + 1, mu),
    entropy=_poisson_entropy,
)
