"""Hurwitz's zeta function, and the derivatives of digamma, which are multiples of it."""

import math
from typing import Any

import numpy as np

from txpr.compose import select
from txpr.primitives.special.log_gamma import digamma, positive_lgamma
from txpr.primitives.special.rules import special
from txpr.primitives.special.series import (
    BERNOULLI,
    INF,
    NAN,
    by_width,
    cases,
    exp,
    floor,
    is_nan,
    is_odd,
    is_whole,
    log1p,
    power,
)
from txpr.types import NDArray
from txpr.values import Operand, Value


def _euler_maclaurin(s: Value, q: Value, unit: Operand) -> Value:
    """Hurwitz's zeta by the Euler-Maclaurin formula, for a positive `q`.

    The sum is taken relative to its first term, which may underflow.
    """
    direct, terms = by_width(s, (4, BERNOULLI[:4]), (9, BERNOULLI))
    first, *rest, last = (exp(-s * log1p(k / q)) for k in range(1, direct + 1))
    inverse = 1 / (q + direct)
    total, factor = (q + direct) / (s - 1) + 0.5, s * inverse
    for k, b in enumerate(terms, 1):
        total += factor * (b / math.factorial(2 * k))
        factor *= (s + (2 * k - 1)) * inverse * ((s + 2 * k) * inverse)
    total = 1 + sum(rest, first) + select(last.equals(0), 0, last * total)
    root = power(q / unit, -0.5 * s)
    return select(q.equals(INF), 0, root * total * root)


def _scipy_suits(s: NDArray, q: NDArray) -> bool:
    """Whether to use SciPy, which adds a term for each unit below zero and underflows early."""
    return bool((s < 20).all() and not ((q < -1000) | (q > 1e12)).any())


def _zeta_by_scipy(scipy: Any, s: NDArray, q: NDArray) -> Any:
    return scipy.zeta(s, q) if _scipy_suits(s, q) else None


def _zeta(x: Value, q: Value, unit: Operand) -> Value:
    """The sum of `((q + k) / unit) ** -x`."""
    # Below zero the terms are those from the fraction up, and the negative ones, mirrored.
    fraction = q - floor(q)
    upwards = _euler_maclaurin(x, select(q < 0, fraction, q), unit)
    mirror = select(is_odd(x), -1, 1, like=x)
    near, far = (_euler_maclaurin(x, start, unit) for start in (floor(q) + 1 - q, 1 - q))
    return cases(
        (x.equals(1), INF),
        (~(x > 1), NAN),
        ((q <= 0) & is_whole(q), INF),
        (q < 0, select(is_whole(x), (upwards + mirror * near) - mirror * far, NAN)),
        otherwise=upwards,
    )


@special(_zeta_by_scipy, q=lambda out, x, q: -x * zeta(x + 1, q))
def zeta(x: Value, q: Value) -> Value:
    return _zeta(x, q, 1)


def _polygamma_by_scipy(scipy: Any, m: NDArray, x: NDArray) -> Any:
    if not _scipy_suits(m, x):
        return None
    return np.where((m >= 0) & (m == np.floor(m)), scipy.polygamma(m, x), NAN)


@special(_polygamma_by_scipy, m=None, x=lambda out, m, x: polygamma(m + 1, x))
def polygamma(m: Value, x: Value) -> Value:
    # The factor m! goes into every term, as alone it overflows where zeta underflows.
    size = _zeta(m + 1, x, exp(positive_lgamma(m + 1) / (m + 1)))
    return cases(
        ((m < 0) | ~is_whole(m) | is_nan(x), NAN),
        (m.equals(0), digamma(x)),
        otherwise=select(is_odd(m), size, -size),
    )
