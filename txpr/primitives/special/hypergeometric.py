"""The hypergeometric functions of Kummer and of Gauss."""

import functools
import operator

from txpr.builder import bind
from txpr.compose import select
from txpr.primitives.special.gamma import gamma_sign, log_poch
from txpr.primitives.special.rules import special
from txpr.primitives.special.series import (
    INF,
    NAN,
    Formula,
    absolute,
    by_width,
    cases,
    exp,
    is_nan,
    is_whole,
    log,
    log1p,
    nested,
    scaled,
    sqrt,
)
from txpr.values import Literal, Value

# Further out than this many terms reach, the series overflows unless `b` is as large as `x`.
_KUMMER_TERMS = 2000
# These reach to within about 1e-4 of the end of the series' range.
_GAUSS_TERMS = 500_000


def _is_pole(x: Value) -> Value:
    return (x <= 0) & is_whole(x)


def _kummer_step(k: Value, inner: Value, a: Value, b: Value, x: Value) -> Value:
    return scaled(a + (k - 1), x / (k * (b + (k - 1))) * (1 + inner))


def _gauss_step(k: Value, inner: Value, a: Value, b: Value, c: Value, x: Value) -> Value:
    return scaled(a + (k - 1), _kummer_step(k, inner, b, c, x))


def _series(step: Formula, depth: Value, *operands: Value) -> Value:
    """A power series, or NaN where its terms cancel to little more than their rounding errors."""
    total = 1 + nested(step, depth, *operands)
    alternates = functools.reduce(operator.or_, [x < 0 for x in operands])
    sizes = nested(lambda *args: absolute(step(*args)), select(alternates, depth, 0), *operands)
    is_lost = alternates & (sizes * by_width(total, 1e-5, 1e-13) > 1 + absolute(total))
    return select(is_lost, NAN, total)


def _asymptotic_step(k: Value, inner: Value, a: Value, c: Value, x: Value) -> Value:
    return (a + (k - 1)) * (c + (k - 1)) / (k * x) * (1 + inner)


def _far_below_zero(a: Value, b: Value, x: Value) -> Value:
    """The asymptotic series, or NaN where its last terms still count."""
    total, shorter = (1 + nested(_asymptotic_step, depth, a, a - b + 1, -x) for depth in (40, 32))
    size = exp(log_poch(b - a, a) - a * log(-x))
    has_converged = absolute(total - shorter) <= by_width(x, 1e-6, 1e-14) * absolute(total)
    return select(has_converged, size * gamma_sign(b) * gamma_sign(b - a) * total, NAN)


@special(x=lambda out, a, b, x: a / b * hyp1f1(a + 1, b + 1, x))
def hyp1f1(a: Value, b: Value, x: Value) -> Value:
    # Below zero, Kummer's transformation keeps the terms from alternating.
    is_pole = _is_pole(b)
    is_mirrored = (x < 0) & ~is_pole
    top, z = select(is_mirrored, b - a, a), select(is_mirrored, -x, x)
    size = absolute(z)
    depth = 24 + size + 8 * sqrt(size) + 2 * sqrt(absolute(top) * size) + select(b < 0, -b, 0)
    is_far = depth > _KUMMER_TERMS
    is_polynomial = _is_pole(top) & (top > -_KUMMER_TERMS)
    depth = select(is_far, select(is_polynomial, -top, 0), depth)
    series = _series(_kummer_step, depth, top, b, z)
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


@special(x=lambda out, a, b, c, x: a * b / c * hyp2f1(a + 1, b + 1, c + 1, x))
def hyp2f1(a: Value, b: Value, c: Value, x: Value) -> Value:
    degree = bind("min", select(_is_pole(a), -a, INF), select(_is_pole(b), -b, INF))
    is_polynomial = degree < _GAUSS_TERMS
    # Pfaff's transformation takes the negative axis to between 0 and 1.
    less, more = select(a < b, a, b), select(a < b, b, a)
    is_mirrored = (x < 0) & ~is_polynomial
    other, z = select(is_mirrored, c - less, less), select(is_mirrored, x / (x - 1), x)
    # The terms go as a power of their index times a power of `z`.
    growth = absolute(more) + absolute(other) + select(c < 0, -2 * c, 0)
    depth = 8 + (by_width(x, 20, 40) + 4 * growth) / (1 - absolute(z))
    converges = (absolute(z) < 1) & (depth < _GAUSS_TERMS)
    depth = cases((converges, depth), (is_polynomial, degree), otherwise=Literal(x.type, 0))
    series = _series(_gauss_step, depth, more, other, c, z)
    gap = c - a - b
    signs = gamma_sign(c) * gamma_sign(gap) * gamma_sign(c - a) * gamma_sign(c - b)
    at_one = signs * exp(log_poch(c - a, a) - log_poch(gap, a))  # Gauss's sum
    return cases(
        (is_nan(a + b + c + x), NAN),
        (_is_pole(c) & (degree > -c), INF),
        (_is_pole(c) & x.equals(0), 1),
        (converges | is_polynomial, select(is_mirrored, series * exp(-more * log1p(-x)), series)),
        (x.equals(1) & (gap > 0), at_one),
        otherwise=select(x >= 1, INF, NAN, like=x),
    )
