"""Activations."""

import math
from collections.abc import Callable

from plax import lax
from plax import numpy as xp
from plax._core.array import Array, ArrayLike
from plax._core.coercion import as_array, as_axis
from plax._core.half_precision import promote_widened, rounded, rounding_once, widened
from plax._core.operation import operation
from plax._core.promotion import promote
from plax._core.replay import replayed
from plax.errors import ShapeError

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
    if x.type.kind == "c":
        return x * gate(x)
    wide = widened(x)
    return rounded(xp.where(abs(wide) > 1e3, relu(wide), wide * gate(wide)), x.dtype)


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
    (x, alpha), dtype = promote_widened("celu", (x, alpha))
    return rounded(xp.where(x > 0, x, lax.expm1(x / alpha) * alpha), dtype)


@operation
def selu(x: ArrayLike) -> Array:
    """`elu`, scaled so that a standard normal input keeps its mean and variance."""
    return rounding_once(lambda x: _SELU_SCALE * elu(x, _SELU_ALPHA), _inexact(x, "selu"))


@operation
def sigmoid(x: ArrayLike) -> Array:
    """`1 / (1 + exp(-x))`."""
    return lax.logistic(_inexact(x, "sigmoid"))


@operation
def hard_sigmoid(x: ArrayLike) -> Array:
    """`relu6(x + 3) / 6`."""
    return rounding_once(lambda x: relu6(x + 3) / 6, _inexact(x, "hard_sigmoid"))


@operation
def sparse_sigmoid(x: ArrayLike) -> Array:
    """`(x + 1) / 2`, limited to the range from 0 to 1: the slope of `sparse_plus`."""
    return (xp.clip(_inexact(x, "sparse_sigmoid"), -1, 1) + 1) / 2


@operation
def hard_tanh(x: ArrayLike) -> Array:
    """`x`, limited to the range from -1 to 1, with a slope of 1 at both corners."""
    x = as_array(x, "hard_tanh")
    return xp.where((x < -1) | (x > 1), xp.sign(x), x)


@operation
def soft_sign(x: ArrayLike) -> Array:
    """`x / (abs(x) + 1)`."""
    given = _inexact(x, "soft_sign")
    x = widened(given)
    size = abs(x)
    # Far out, the slope of the quotient cancels.
    result = xp.where(size > 1, xp.sign(x) * (1 - 1 / (size + 1)), x / (size + 1))
    return rounded(result, given.dtype)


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
    (x, b), dtype = promote_widened("squareplus", (x, b))
    is_negative = xp.real(x) < 0
    size = xp.where(is_negative, -x, x)
    square = size**2
    total = size + xp.where(xp.isinf(square), size, lax.sqrt(square + b))
    # As `relu` and what exceeds it, nothing cancels in the value or in its derivatives.
    excess = xp.where(total == 0, 0, b / 2 / total)
    return rounded(xp.where(is_negative, 0, x) + excess, dtype)


@operation
def log_sigmoid(x: ArrayLike) -> Array:
    """`log(sigmoid(x))`, without underflow."""
    return -softplus(-_inexact(x, "log_sigmoid"))


@operation
def log1mexp(x: ArrayLike) -> Array:
    """`log(1 - exp(-x))`, accurate for small and for large `x`."""
    given = _inexact(x, "log1mexp")
    x = widened(given)
    result = xp.where(x < math.log(2), lax.log(-lax.expm1(-x)), lax.log1p(-lax.exp(-x)))
    return rounded(result, given.dtype)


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
            # `logistic(2 * y)` is `(1 + tanh(y)) / 2`, which cancels where x is negative.
            return lax.logistic(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3))
        return 0.5 * lax.erfc(x * -math.sqrt(0.5))

    return _gated(_inexact(x, "gelu"), gate)


@operation
def glu(x: ArrayLike, axis: int = -1) -> Array:
    """The first half of `x` along `axis`, times the sigmoid of the second."""
    x = _inexact(x, "glu")
    axis = as_axis(axis, x.ndim, "glu")
    if x.shape[axis] % 2:
        raise ShapeError(f"glu: axis {axis} must have an even size to be halved, got {x.type}.")
    values, gates = lax.split(x, [x.shape[axis] // 2] * 2, axis)
    return rounded(widened(values) * lax.logistic(widened(gates)), x.dtype)


swish, hard_swish, tanh = silu, hard_silu, xp.tanh
