"""Kummer's confluent hypergeometric function."""

from txpr.compose import select
from txpr.primitives.special.gamma import gamma_sign, log_poch
from txpr.primitives.special.rules import special
from txpr.primitives.special.series import (
    INF,
    NAN,
    absolute,
    by_width,
    cases,
    exp,
    is_nan,
    is_whole,
    log,
    nested,
    scaled,
    sqrt,
)
from txpr.values import Value

# Further out than this many terms reach, the series overflows unless `b` is as large as `x`.
_DEEPEST = 2000


def _is_pole(x: Value) -> Value:
    return (x <= 0) & is_whole(x)


def _power_step(k: Value, inner: Value, a: Value, b: Value, x: Value) -> Value:
    return scaled(a + (k - 1), x / (k * (b + (k - 1))) * (1 + inner))


def _series(a: Value, b: Value, x: Value, depth: Value) -> Value:
    """The power series (13.2.2), or NaN where its terms cancel to no more than their rounding."""
    total = 1 + nested(_power_step, depth, a, b, x)
    alternates = (a < 0) | (b < 0)
    depth = select(alternates, depth, 0)
    sizes = nested(lambda *args: absolute(_power_step(*args)), depth, a, b, x)
    is_lost = alternates & (sizes * by_width(x, 1e-5, 1e-13) > 1 + absolute(total))
    return select(is_lost, NAN, total)


def _asymptotic_step(k: Value, inner: Value, a: Value, c: Value, x: Value) -> Value:
    return (a + (k - 1)) * (c + (k - 1)) / (k * x) * (1 + inner)


def _far_below_zero(a: Value, b: Value, x: Value) -> Value:
    """The asymptotic series (13.7.2), or NaN where its last terms still count."""
    total, shorter = (1 + nested(_asymptotic_step, depth, a, a - b + 1, -x) for depth in (40, 32))
    size = exp(log_poch(b - a, a) - a * log(-x))
    has_converged = absolute(total - shorter) <= by_width(x, 1e-6, 1e-14) * absolute(total)
    return select(has_converged, size * gamma_sign(b) * gamma_sign(b - a) * total, NAN)


@special(x=lambda out, a, b, x: a / b * hyp1f1(a + 1, b + 1, x))
def hyp1f1(a: Value, b: Value, x: Value) -> Value:
    # Below zero, Kummer's transformation (13.2.39) keeps the terms from alternating.
    is_pole = _is_pole(b)
    is_mirrored = (x < 0) & ~is_pole
    top, z = select(is_mirrored, b - a, a), select(is_mirrored, -x, x)
    size = absolute(z)
    depth = 24 + size + 8 * sqrt(size) + 2 * sqrt(absolute(top) * size) + select(b < 0, -b, 0)
    is_far = depth > _DEEPEST
    is_polynomial = _is_pole(top) & (top > -_DEEPEST)
    series = _series(top, b, z, select(is_far, select(is_polynomial, -top, 0), depth))
    is_far &= ~is_polynomial
    return cases(
        (is_nan(a + b + x), NAN),
        (is_pole & ~(_is_pole(a) & (a >= b)), INF),
        (is_pole & x.equals(0), 1),
        (is_mirrored & (is_far | absolute(series).equals(INF)), _far_below_zero(a, b, x)),
        (is_mirrored, exp(0.5 * x) * series * exp(0.5 * x)),
        (is_far & (x > 4 * (absolute(a) + absolute(b))), gamma_sign(a) * gamma_sign(b) * INF),
        (is_far, NAN),
        otherwise=series,
    )
