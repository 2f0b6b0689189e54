"""Activations."""

import math
from collections.abc import Callable

from plax import lax
from plax import numpy as xp
from plax._array import Array, ArrayLike
from plax._entry import as_array, as_axis
from plax._operation import operation
from plax._promotion import cast, promote
from plax._replay import replayed
from plax.errors import ShapeError
from txpr.types import accumulator

__all__ = [
    "celu", "elu", "gelu", "glu", "hard_sigmoid", "hard_silu", "hard_swish", "hard_tanh",
    "identity", "leaky_relu", "log1mexp", "log_sigmoid", "mish", "relu", "relu6", "selu", "sigmoid",
    "silu", "soft_sign", "softplus", "sparse_plus", "sparse_sigmoid", "squareplus", "swish", "tanh",
]  # fmt: skip

# The constants of SELU, which keep the mean at 0 and the variance at 1 (Klambauer et al., 2017).
_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def _inexact(x: ArrayLike, name: str) -> Array:
    return promote(name, (x,), "f")[0]


def _gated(x: Array, gate: Callable[[Array], Array]) -> Array:
    """`x * gate(x)`, for a gate from 0 to 1. Far out, that would multiply an overflow by 0."""
    if x._type.kind == "c":
        return x * gate(x)
    far = min(1e3, math.sqrt(xp.finfo(x.dtype).max) / 2)
    return xp.where(abs(x) > far, relu(x), x * gate(x))


@operation
def identity(x: ArrayLike) -> Array:
    """`x`, as an array."""
    return as_array(x, "identity")


@operation
def relu(x: ArrayLike) -> Array:
    """`max(x, 0)`, with a slope of 0 at 0."""
    x = as_array(x, "relu")
    return xp.where(x <= 0, 0, x)


@operation
def relu6(x: ArrayLike) -> Array:
    """`min(max(x, 0), 6)`, with a slope of 0 at both corners."""
    x = as_array(x, "relu6")
    return xp.where(x >= 6, 6.0, relu(x))


@operation
def leaky_relu(x: ArrayLike, negative_slope: ArrayLike = 0.01) -> Array:
    """`x`, or `negative_slope * x` where it is negative."""
    x, slope = promote("leaky_relu", (x, negative_slope))
    return xp.where(x >= 0, x, x * slope)


@operation
def elu(x: ArrayLike, alpha: ArrayLike = 1.0) -> Array:
    """`x`, or `alpha * (exp(x) - 1)` where it is not positive."""
    x, alpha = promote("elu", (x, alpha), "f")
    return xp.where(x > 0, x, lax.expm1(x) * alpha)


@operation
def celu(x: ArrayLike, alpha: ArrayLike = 1.0) -> Array:
    """`x`, or `alpha * (exp(x / alpha) - 1)` where it is not positive."""
    x, alpha = promote("celu", (x, alpha), "f")
    return xp.where(x > 0, x, lax.expm1(x / alpha) * alpha)


@operation
def selu(x: ArrayLike) -> Array:
    """`elu`, scaled so that a standard normal input keeps its mean and variance."""
    return _SELU_SCALE * elu(_inexact(x, "selu"), _SELU_ALPHA)


@operation
def sigmoid(x: ArrayLike) -> Array:
    """`1 / (1 + exp(-x))`."""
    return lax.logistic(_inexact(x, "sigmoid"))


@operation
def hard_sigmoid(x: ArrayLike) -> Array:
    """`relu6(x + 3) / 6`."""
    return relu6(_inexact(x, "hard_sigmoid") + 3) / 6


@operation
def sparse_sigmoid(x: ArrayLike) -> Array:
    """`(x + 1) / 2`, limited to the range from 0 to 1: the slope of `sparse_plus`."""
    return xp.clip(_inexact(x, "sparse_sigmoid") + 1, 0, 2) / 2


@operation
def hard_tanh(x: ArrayLike) -> Array:
    """`x`, limited to the range from -1 to 1, with a slope of 1 at both corners."""
    x = as_array(x, "hard_tanh")
    return xp.where((x < -1) | (x > 1), xp.sign(x), x)


@operation
def soft_sign(x: ArrayLike) -> Array:
    """`x / (abs(x) + 1)`."""
    x = _inexact(x, "soft_sign")
    return xp.where(xp.isinf(x), xp.sign(x), x / (abs(x) + 1))


@operation
def softplus(x: ArrayLike) -> Array:
    """`log(1 + exp(x))`, without overflow."""
    return xp.logaddexp(x, 0)


@operation
def sparse_plus(x: ArrayLike) -> Array:
    """`relu(x)`, with `(x + 1)**2 / 4` between -1 and 1."""
    x = _inexact(x, "sparse_plus")
    return xp.where(abs(x) < 1, (x + 1) ** 2 / 4, relu(x))


@operation
def squareplus(x: ArrayLike, b: ArrayLike = 4) -> Array:
    """`(x + sqrt(x**2 + b)) / 2`."""
    x, b = promote("squareplus", (x, b), "f")
    wide = cast(x, accumulator(x.dtype))
    root = lax.sqrt(wide**2 + b)
    # The sum cancels where x is negative.
    return cast(xp.where(x < 0, b / (root - wide), wide + root) / 2, x.dtype, x._weak)


@operation
def log_sigmoid(x: ArrayLike) -> Array:
    """`log(sigmoid(x))`, without underflow."""
    return -softplus(-_inexact(x, "log_sigmoid"))


@operation
def log1mexp(x: ArrayLike) -> Array:
    """`log(1 - exp(-x))`, accurate for small and for large `x`."""
    x = _inexact(x, "log1mexp")
    return xp.where(x < math.log(2), lax.log(-lax.expm1(-x)), lax.log1p(-lax.exp(-x)))


@operation
def silu(x: ArrayLike) -> Array:
    """`x * sigmoid(x)`."""
    return _gated(_inexact(x, "silu"), lax.logistic)


@operation
def hard_silu(x: ArrayLike) -> Array:
    """`x * hard_sigmoid(x)`."""
    return _gated(_inexact(x, "hard_silu"), hard_sigmoid)


@operation
def mish(x: ArrayLike) -> Array:
    """`x * tanh(softplus(x))`."""
    return _gated(_inexact(x, "mish"), lambda x: lax.tanh(softplus(x)))


@operation
@replayed
def gelu(x: ArrayLike, approximate: bool = True) -> Array:
    """`x` times the normal distribution function of `x`, by default in its tanh approximation."""

    def gate(x: Array) -> Array:
        if approximate:
            return 0.5 * (1 + lax.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
        return 0.5 * lax.erfc(x * -math.sqrt(0.5))

    return _gated(_inexact(x, "gelu"), gate)


@operation
def glu(x: ArrayLike, axis: int = -1) -> Array:
    """The first half of `x` along `axis`, times the sigmoid of the second."""
    x = _inexact(x, "glu")
    axis = as_axis(axis, x.ndim, "glu")
    if x.shape[axis] % 2:
        raise ShapeError(f"glu: axis {axis} must have an even size to be halved, got {x._type}.")
    values, gates = lax.split(x, [x.shape[axis] // 2] * 2, axis)
    return values * lax.logistic(gates)


swish, hard_swish, tanh = silu, hard_silu, xp.tanh
