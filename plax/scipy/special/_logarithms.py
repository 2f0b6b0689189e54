"""Functions of logarithms and exponentials, with their removable singularities filled in."""

import math
from typing import Any

from plax import lax, nn
from plax import numpy as xp
from plax._core.array import Array, ArrayLike
from plax._core.operation import operation
from plax.nn import logsumexp
from plax.scipy._elementwise import elementwise, elementwise_or_complex, polynomial

__all__ = [
    "boxcox", "boxcox1p", "entr", "expit", "kl_div", "log_softmax", "logit",
    "logsumexp", "rel_entr", "softmax", "xlog1py", "xlogy",
]  # fmt: skip


@operation
def softmax(x: ArrayLike, axis: Any = None) -> Array:
    """`exp(x)`, scaled to sum to 1 along `axis`, or over all of `x`."""
    return nn.softmax(x, axis)


@operation
def log_softmax(x: ArrayLike, axis: Any = None) -> Array:
    """`log(softmax(x))`, without underflow."""
    return nn.log_softmax(x, axis)


@elementwise_or_complex
def expit(x: Array) -> Array:
    """`1 / (1 + exp(-x))`."""
    return lax.logistic(x)


@elementwise_or_complex
def logit(x: Array) -> Array:
    """`log(x / (1 - x))`, the inverse of `expit`."""
    return xp.where(abs(x - 0.5) < 0.25, lax.log1p((2 * x - 1) / (1 - x)), lax.log(x / (1 - x)))


def _times(x: Array, logarithm: Array, y: Array) -> Array:
    """`x` times a logarithm of `y`. A zero `x` keeps its derivative where that is finite."""
    return xp.where((x == 0) & ~xp.isfinite(logarithm) & (y == y), 0, x * logarithm)


@elementwise_or_complex
def xlogy(x: Array, y: Array) -> Array:
    """`x * log(y)`, or 0 where `x` is 0."""
    return _times(x, lax.log(y), y)


@elementwise_or_complex
def xlog1py(x: Array, y: Array) -> Array:
    """`x * log1p(y)`, or 0 where `x` is 0."""
    return _times(x, lax.log1p(y), y)


@elementwise
def entr(x: Array) -> Array:
    """`-x * log(x)`: a term of an entropy. It is 0 at 0, and -inf below."""
    # This root is 0 too, and has the infinite slope, also at -0.
    at_zero = lax.sqrt(x - lax.stop_gradient(x))
    return xp.where(x < 0, -math.inf, xp.where(x == 0, at_zero, -x * lax.log(x)))


@elementwise
def rel_entr(p: Array, q: Array) -> Array:
    """`p * log(p / q)`: a term of a relative entropy. It is 0 where `p` is, and inf below 0."""
    is_close = abs(p - q) < 0.5 * q
    term = p * xp.where(is_close, lax.log1p((p - q) / q), lax.log(p) - lax.log(q))
    is_outside = ((p < 0) | (q < 0)) & (p == p) & (q == q)
    return xp.where((p == 0) & (q >= 0), 0, xp.where(is_outside, math.inf, term))


@elementwise
def kl_div(p: Array, q: Array) -> Array:
    """`rel_entr(p, q) - p + q`, which is never negative."""
    term = rel_entr(p, q)
    far = xp.where(term == math.inf, math.inf, term + (q - p))
    # Where the two are close those terms cancel. This is their series in the relative gap.
    gap = (0.5 * (p - q)) / (0.5 * p + 0.5 * q)
    series = polynomial([2 / (2 * k + 3) for k in range(gap.dtype.itemsize)], gap * gap)
    return xp.where((abs(gap) < 0.1) & (p > 0), gap * (p - q + p * gap * gap * series), far)


def _box_cox(logarithm: Array, power: Array) -> Array:
    # The series keeps the derivatives by `power` where that is 0, or nearly.
    exponent = power * logarithm
    series: Any = 1
    for k in range(14, 1, -1):
        series = 1 + series * exponent / k
    # In halves, as the exponential overflows before the quotient does.
    half = lax.expm1(0.5 * exponent)
    result = xp.where(abs(exponent) < 0.25, logarithm * series, half / power * (half + 2))
    return xp.where((power == 0) & xp.isinf(logarithm), logarithm, result)


@elementwise_or_complex
def boxcox(x: Array, lmbda: Array) -> Array:
    """`(x**lmbda - 1) / lmbda`, or `log(x)` where `lmbda` is 0."""
    return _box_cox(lax.log(x), lmbda)


@elementwise_or_complex
def boxcox1p(x: Array, lmbda: Array) -> Array:
    """`boxcox(1 + x, lmbda)`, accurate for a small `x`."""
    return _box_cox(lax.log1p(x), lmbda)
