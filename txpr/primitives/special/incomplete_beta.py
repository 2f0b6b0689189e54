"""The regularised incomplete beta function, on the plan of the incomplete gamma function."""

from typing import Any

import numpy as np

from txpr.builder import bind
from txpr.compose import select
from txpr.primitives.special.gamma import LARGE, log_poch
from txpr.primitives.special.incomplete_gamma import log_weight
from txpr.primitives.special.rules import Shortcut, special
from txpr.primitives.special.series import (
    INF,
    NAN,
    by_width,
    cases,
    erfc,
    exp,
    lgamma,
    log,
    log1p,
    nested,
    scaled,
    sqrt,
)
from txpr.types import NDArray
from txpr.values import Value

# If both shapes are over this, the distribution is as normal as the rounding of `x` can show.
_NORMAL = 1e13


def _log_weight(a: Value, b: Value, x: Value, y: Value) -> Value:
    """`log(x**a * y**b / beta(a, b) * (a + b) / (a * b))`, where `y` is `1 - x`."""
    total = a + b
    return log_weight(a, total * x) + log_weight(b, total * y) - log_weight(total, total)


def _step(n: Value, inner: Value, a: Value, b: Value, x: Value, lead: Value) -> Value:
    """A level of the continued fraction of DiDonato and Morris.

    The first numerator lacks its factor `a`, which the caller cancels.
    """
    span = a + (2 * n - 1)
    growth = n * ((b - n) * x / span)
    top = select(n.equals(1), 1, a + (n - 1)) / span * ((a + b + (n - 1)) * x) * growth
    return top / (n + growth + (a + n) / (span + 2) * (lead + n * (2 - x)) + inner)


def _far_tail(a: Value, b: Value, x: Value) -> tuple[Value, Value]:
    """The tail on the side of `x` that is away from the mean, and whether that is the lower."""
    y, less = 1 - x, bind("min", a, b)
    excess = b * x - a * y
    is_lower = excess < 1 - 2 * x
    p, q = select(is_lower, a, b), select(is_lower, b, a)
    lead = 1 + select(is_lower, -excess, excess)
    # Measured where the tails meet, at which the fraction is slowest.
    slowness = select(a + b < 100, sqrt(a + b + 2), 10) + exp(log(less) / 3)
    depth = select(less < _NORMAL, slowness * by_width(x, 3, 9), 0)
    fraction = lead / (p + 1) + nested(_step, depth, p, q, select(is_lower, x, y), lead)
    tail = exp(_log_weight(a, b, x, y)) * (q / (a + b)) / fraction
    normal = 0.5 * erfc((lead - 1) / sqrt(2 * a * (b / (a + b))))
    return select(less < _NORMAL, tail, normal), is_lower


def _tail(a: Value, b: Value, x: Value, upper: bool) -> Value:
    tail, is_lower = _far_tail(a, b, x)
    is_all_at_0, is_all_at_1 = a.equals(0) | b.equals(INF), b.equals(0) | a.equals(INF)
    is_defined = (a >= 0) & (b >= 0) & (x >= 0) & (x <= 1)
    return cases(
        (~is_defined | (is_all_at_0 & is_all_at_1), NAN),
        (x.equals(0) | (is_all_at_1 & (x < 1)), float(upper)),
        (x.equals(1) | is_all_at_0, float(not upper)),
        otherwise=select(~is_lower if upper else is_lower, tail, 1 - tail),
    )


def _density(a: Value, b: Value, x: Value) -> Value:
    less, more = select(a < b, a, b), select(a < b, b, a)
    powers = scaled(a - 1, log(x)) + scaled(b - 1, log1p(-x))
    plain = exp(powers + log_poch(more, less) - lgamma(less))
    weight = exp(_log_weight(a - 1, b - 1, x, 1 - x))
    return select(less < LARGE + 1, plain, weight * (a + b - 1))


def _unless_degenerate(name: str) -> Shortcut:
    """What SciPy gives for a shape of 0 or inf depends on its version."""

    def shortcut(scipy: Any, a: NDArray, b: NDArray, x: NDArray) -> Any:
        is_regular = (np.minimum(a, b) > 0) & (a + b < _NORMAL)
        return getattr(scipy, name)(a, b, x) if is_regular.all() else None

    return shortcut


@special(_unless_degenerate("betainc"), x=lambda out, a, b, x: _density(a, b, x))
def betainc(a: Value, b: Value, x: Value) -> Value:
    return _tail(a, b, x, upper=False)


@special(_unless_degenerate("betaincc"), x=lambda out, a, b, x: -_density(a, b, x))
def betaincc(a: Value, b: Value, x: Value) -> Value:
    return _tail(a, b, x, upper=True)
