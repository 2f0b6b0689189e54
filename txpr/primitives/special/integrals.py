"""The exponential integrals."""

import math
from typing import Any

import numpy as np

from txpr.compose import select
from txpr.primitives.special.incomplete_gamma import fraction_step
from txpr.primitives.special.rules import special
from txpr.primitives.special.series import (
    EULER,
    INF,
    NAN,
    beside_root,
    by_width,
    cases,
    exp,
    is_whole,
    log,
    nested,
)
from txpr.types import NDArray
from txpr.values import Literal, Value

_EXPI_ROOT, _EXPI_REACH = (0.3725074107813666, 1.3140183414386028e-17), 0.04


def _expn_by_scipy(scipy: Any, n: NDArray, x: NDArray) -> Any:
    """SciPy's `expn`, where the order fits the machine integer that it takes."""
    return scipy.expn(n.astype(int), x) if ((n == np.floor(n)) & (abs(n) < 1e9)).all() else None


def _expn_slope(out: Value, n: Value, x: Value) -> Value:
    return select(n.equals(0), -out * (1 + 1 / x), -expn(n - 1, x))


@special(_expn_by_scipy, n=None, x=_expn_slope)
def expn(n: Value, x: Value) -> Value:
    # Up to 1 the power series, in which one term has a logarithm; then a continued fraction.
    term: Value = Literal(x.type, 1)
    series: Value = Literal(x.type, 0)
    digamma = -EULER
    for k in range(1, by_width(x, 13, 21)):
        series += term * select(n.equals(k), digamma - log(x), 1 / (n - k))
        term, digamma = term * x * (-1 / k), digamma + 1 / k
    rest = nested(fraction_step, by_width(x, 24, 96), 1 - n, x + n, Literal(x.type, 1))
    return cases(
        (~((n >= 0) & is_whole(n) & (x >= 0)), NAN),
        (x.equals(0), select(n > 1, 1 / (n - 1), INF)),
        (x.equals(INF) | n.equals(INF), 0),
        ((x < 1) & (n > 0), series),
        otherwise=exp(-x) / (x + n + rest),
    )


def _term_about_root(power: int) -> float:
    """A Taylor coefficient about the root of `expi`, from the series of `exp(x)` and `1 / x`."""
    root = _EXPI_ROOT[0]
    terms = ((-root) ** -k / math.factorial(power - k) for k in range(1, power + 1))
    return -math.exp(root) * math.fsum(terms) / power


def _expi_by_scipy(scipy: Any, x: NDArray) -> Any:
    """SciPy's `expi`, except beside the root, where its error is small only absolutely."""
    return None if (np.abs(x - _EXPI_ROOT[0]) < _EXPI_REACH).any() else scipy.expi(x)


@special(_expi_by_scipy, x=lambda out, x: exp(x) / x)
def expi(x: Value) -> Value:
    # The power series, and the asymptotic one where that gets far enough.
    limit, depth = by_width(x, (20, 56), (40, 108))
    near = EULER + log(x) + nested(lambda k, inner, x: x / k * (1 / k + inner), depth, x)
    far = 1 + nested(lambda k, inner, x: k / x * (1 + inner), limit, x)
    terms = [_term_about_root(k) for k in range(1, by_width(x, 8, 17))]
    return cases(
        beside_root(_EXPI_ROOT, _EXPI_REACH, terms, x),
        (x < 0, -expn(Literal(x.type, 1), -x)),
        (x < limit, near),
        (x.equals(INF), INF),
        otherwise=exp(0.5 * x) * (far / x) * exp(0.5 * x),
    )
