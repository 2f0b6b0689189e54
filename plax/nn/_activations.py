"""Elementwise activations."""

import math

from plax import lax
from plax import numpy as xp
from plax._array import Array, ArrayLike
from plax._boundary import public
from plax._entry import as_array
from plax._promotion import promote


def _inexact(x: ArrayLike, name: str) -> Array:
    return promote(name, (x,), "f")[0]


@public
def relu(x: ArrayLike) -> Array:
    """`max(x, 0)`, with a slope of 0 at 0."""
    x = as_array(x, "relu")
    return xp.where(x <= 0, 0, x)


@public
def leaky_relu(x: ArrayLike, negative_slope: ArrayLike = 0.01) -> Array:
    """`x`, or `negative_slope * x` where it is negative."""
    x, slope = promote("leaky_relu", (x, negative_slope))
    return xp.where(x >= 0, x, x * slope)


@public
def elu(x: ArrayLike, alpha: ArrayLike = 1.0) -> Array:
    """`x`, or `alpha * (exp(x) - 1)` where it is not positive."""
    x, alpha = promote("elu", (x, alpha), "f")
    return xp.where(x > 0, x, lax.expm1(x) * alpha)


@public
def sigmoid(x: ArrayLike) -> Array:
    """`1 / (1 + exp(-x))`."""
    return lax.logistic(_inexact(x, "sigmoid"))


@public
def silu(x: ArrayLike) -> Array:
    """`x * sigmoid(x)`."""
    x = _inexact(x, "silu")
    return x * lax.logistic(x)


@public
def softplus(x: ArrayLike) -> Array:
    """`log(1 + exp(x))`, without overflow."""
    return xp.logaddexp(x, 0)


@public
def log_sigmoid(x: ArrayLike) -> Array:
    """`log(sigmoid(x))`, without underflow."""
    return -softplus(-_inexact(x, "log_sigmoid"))


@public
def gelu(x: ArrayLike, approximate: bool = True) -> Array:
    """`x` times the normal distribution function of `x`, by default in its tanh approximation."""
    x = _inexact(x, "gelu")
    if approximate:
        return x * (0.5 * (1 + lax.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))))
    return x * (0.5 * lax.erfc(x * -math.sqrt(0.5)))
