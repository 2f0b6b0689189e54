"""The exponential integrals."""

from typing import Any

import numpy as np

from txpr.compose import select
from txpr.primitives.special.incomplete_gamma import fraction_step
from txpr.primitives.special.rules import special
from txpr.primitives.special.series import (
    EULER,
    INF,
    NAN,
    by_width,
    cases,
    exp,
    is_whole,
    log,
    nested,
)
from txpr.types import NDArray
from txpr.values import Literal, Value


def _expn_by_scipy(scipy: Any, n: NDArray, x: NDArray) -> Any:
    """SciPy takes the order as a machine integer."""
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


@special(lambda scipy, x: scipy.expi(x), x=lambda out, x: exp(x) / x)
def expi(x: Value) -> Value:
    # The power series, and the asymptotic one where that gets far enough.
    limit, depth = by_width(x, (20, 56), (40, 108))
    near = EULER + log(x) + nested(lambda k, inner, x: x / k * (1 / k + inner), depth, x)
    far = 1 + nested(lambda k, inner, x: k / x * (1 + inner), limit, x)
    return cases(
        (x < 0, -expn(Literal(x.type, 1), -x)),
        (x < limit, near),
        (x.equals(INF), INF),
        otherwise=exp(0.5 * x) * (far / x) * exp(0.5 * x),
    )
