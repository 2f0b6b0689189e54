"""Functions of logarithms and exponentials, with their removable singularities filled in."""

from __future__ import annotations

import math
from collections.abc import Sequence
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
def softmax(x: ArrayLike, axis: int | Sequence[int] | None = None) -> Array:
    """`exp(x)`, scaled to sum to 1, and without overflow.

    Args:
        x: Logarithms of unnormalised probabilities.
        axis: The axis or axes to normalise over. None means all, whereas `plax.nn` defaults to the
            last.

    Returns:
        Probabilities with the shape of `x`. They are NaN where all along `axis` are -inf.
    """
    return nn.softmax(x, axis)


@operation
def log_softmax(x: ArrayLike, axis: int | Sequence[int] | None = None) -> Array:
    """The logarithm of `softmax`, which stays finite where that underflows.

    Args:
        x: Logarithms of unnormalised probabilities.
        axis: The axis or axes to normalise over. None means all, whereas `plax.nn` defaults to the
            last.

    Returns:
        `x - logsumexp(x, axis, keepdims=True)`: logarithms of probabilities, with the shape of `x`.
    """
    return nn.log_softmax(x, axis)


@elementwise_or_complex
def expit(x: Array) -> Array:
    """The logistic sigmoid, `1 / (1 + exp(-x))`: the inverse of `logit`.

    Args:
        x: Log-odds, real or complex.

    Returns:
        For a real `x`, a probability from 0 to 1.
    """
    return lax.logistic(x)


@elementwise_or_complex
def logit(x: Array) -> Array:
    """The log-odds, `log(x / (1 - x))`: the inverse of `expit`.

    Args:
        x: Probabilities, or complex numbers.

    Returns:
        For a real `x`, values from -inf at 0 to inf at 1, and NaN beyond them.
    """
    return xp.where(abs(x - 0.5) < 0.25, lax.log1p((2 * x - 1) / (1 - x)), lax.log(x / (1 - x)))


def _times_logarithm(x: Array, logarithm: Array, y: Array) -> Array:
    """`x` times a logarithm of `y`. A zero `x` keeps its derivative where that is finite."""
    return xp.where((x == 0) & ~xp.isfinite(logarithm) & (y == y), 0, x * logarithm)


@elementwise_or_complex
def xlogy(x: Array, y: Array) -> Array:
    """`x * log(y)`, with `0 * log(0)` taken as 0, as an entropy or a likelihood needs.

    Args:
        x: The weights, real or complex.
        y: The numbers whose logarithm is taken.

    Returns:
        The product, which is 0 wherever `x` is 0, unless `y` is NaN.

    Examples:
        >>> import plax.numpy as np
        >>> from plax.scipy import special
        >>> print(special.xlogy(np.array([0.0, 1.0]), 0.0))
        [  0. -inf]
    """
    return _times_logarithm(x, lax.log(y), y)


@elementwise_or_complex
def xlog1py(x: Array, y: Array) -> Array:
    """`x * log(1 + y)`, accurate for a small `y`, and with `0 * log(0)` taken as 0.

    Args:
        x: The weights, real or complex.
        y: The numbers whose `log1p` is taken.

    Returns:
        The product, which is 0 wherever `x` is 0, unless `y` is NaN.
    """
    return _times_logarithm(x, lax.log1p(y), y)


@elementwise
def entr(x: Array) -> Array:
    """`-x * log(x)`, whose sum over a distribution is its entropy in nats.

    Args:
        x: Probabilities.

    Returns:
        The terms of that sum: 0 at 0, where the slope is infinite, and -inf for a negative `x`.
    """
    # This root is 0 too, and has the infinite slope, also at -0.
    at_zero = lax.sqrt(x - lax.stop_gradient(x))
    return xp.where(x < 0, -math.inf, xp.where(x == 0, at_zero, -x * lax.log(x)))


@elementwise
def rel_entr(p: Array, q: Array) -> Array:
    """`p * log(p / q)`, whose sum is the Kullback-Leibler divergence of `p` from `q`.

    Args:
        p: The probabilities under which the mean is taken.
        q: The probabilities that they are compared with.

    Returns:
        The terms of that sum: 0 where `p` is 0, and inf where only `q` is 0 or either is negative.
    """
    is_close = abs(p - q) < 0.5 * q
    term = p * xp.where(is_close, lax.log1p((p - q) / q), lax.log(p) - lax.log(q))
    is_outside = ((p < 0) | (q < 0)) & (p == p) & (q == q)
    return xp.where((p == 0) & (q >= 0), 0, xp.where(is_outside, math.inf, term))


@elementwise
def kl_div(p: Array, q: Array) -> Array:
    """`p * log(p / q) - p + q`: a term of the Kullback-Leibler divergence of any weights.

    Args:
        p: The weights under which the sum is taken.
        q: The weights that they are compared with.

    Returns:
        Terms that are never negative: `q` where `p` is 0, and inf where only `q` is 0 or either is
        negative.
    """
    term = rel_entr(p, q)
    far = xp.where(term == math.inf, math.inf, term + (q - p))
    # Where the two are close those terms cancel. This is their series in the relative gap.
    gap = (0.5 * (p - q)) / (0.5 * p + 0.5 * q)
    series = polynomial([2 / (2 * k + 3) for k in range(gap.dtype.itemsize)], gap * gap)
    return xp.where((abs(gap) < 0.1) & (p > 0), gap * (p - q + p * gap * gap * series), far)


def _box_cox(logarithm: Array, power: Array) -> Array:
    """`expm1(power * logarithm) / power`, with its limit where `power` is 0."""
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
    """The Box-Cox power transform, `(x**lmbda - 1) / lmbda`.

    Args:
        x: Positive or complex numbers. A negative real one gives NaN.
        lmbda: The power. The result and its derivatives are smooth as it passes through 0.

    Returns:
        The transformed values, which are `log(x)` where `lmbda` is 0.
    """
    return _box_cox(lax.log(x), lmbda)


@elementwise_or_complex
def boxcox1p(x: Array, lmbda: Array) -> Array:
    """The Box-Cox power transform of `1 + x`, accurate for a small `x`.

    Args:
        x: Numbers above -1, or complex ones. A real one below -1 gives NaN.
        lmbda: The power. The result and its derivatives are smooth as it passes through 0.

    Returns:
        `((1 + x)**lmbda - 1) / lmbda`, or `log1p(x)` where `lmbda` is 0.
    """
    return _box_cox(lax.log1p(x), lmbda)
