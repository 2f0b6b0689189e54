"""Activation functions. All but `glu` work element by element."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from plax import lax
from plax import numpy as xp
from plax._core.array import Array, ArrayLike
from plax._core.coercion import as_array
from plax._core.half_precision import promote_widened, rounded, rounding_once, widened
from plax._core.operation import operation
from plax._core.promotion import promote
from plax._core.replay import replayed
from plax._core.static_arguments import as_axis
from plax._transforms.autodiff.grad import jvp
from plax._transforms.custom.jvp import custom_jvp
from plax.errors import ShapeError

__all__ = [
    "celu", "elu", "gelu", "glu", "hard_sigmoid", "hard_silu", "hard_swish", "hard_tanh",
    "identity", "leaky_relu", "log1mexp", "log_sigmoid", "mish", "relu", "relu6", "selu", "sigmoid",
    "silu", "soft_sign", "softplus", "sparse_plus", "sparse_sigmoid", "squareplus", "swish", "tanh",
]  # fmt: skip

# The constants of SELU, which keep the mean at 0 and the variance at 1 (Klambauer et al., 2017).
_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805
# Beyond this every gate is 0 or 1, and a product with it could be infinity times 0.
_SATURATED = 1000.0


def _inexact(x: ArrayLike, name: str) -> Array:
    return promote(name, (x,), "f")[0]


def _gated(x: Array, gate: Callable[[Array], Array]) -> Array:
    """`x * gate(x)`, for a gate that rises from 0 to 1."""
    if x.type.kind == "c":
        return x * gate(x)
    return rounded(_times_gate(widened(x), gate), x.dtype)


@functools.partial(custom_jvp, nondiff_argnums=(1,))
def _times_gate(x: Array, gate: Callable[[Array], Array]) -> Array:
    # The gate gets the same argument as in the derivative, so that a program computes it once.
    return xp.where(x < -_SATURATED, -_SATURATED, x) * gate(_saturated(x))


def _saturated(x: Array) -> Array:
    return xp.where(x > _SATURATED, _SATURATED, xp.where(x < -_SATURATED, -_SATURATED, x))


@_times_gate.defjvp
def _times_gate_jvp(
    gate: Callable[[Array], Array], primals: tuple[Array], tangents: tuple[Array]
) -> tuple[Array, Array]:
    """One slope, so that the limits put no mask on the gradient of all that comes before."""
    x = _saturated(*primals)
    level, rise = jvp(gate, (x,), (x,))
    return _times_gate(*primals, gate), (level + rise) * tangents[0]


@operation
def identity(x: ArrayLike) -> Array:
    """The activation that changes nothing.

    Args:
        x: An array, or a number to make one of.

    Returns:
        An array with the values, shape and dtype of `x`.
    """
    return as_array(x, "identity")


@operation
def relu(x: ArrayLike) -> Array:
    """The rectified linear unit, `max(x, 0)`.

    Its derivative at 0 is 0, where that of `maximum(x, 0)` is 1/2.

    Args:
        x: Integers or floats of any shape. NaN stays NaN.

    Returns:
        `x` with its negative elements set to 0, in the same dtype.

    Examples:
        >>> import plax, plax.numpy as np
        >>> plax.nn.relu(np.array([-2.0, 0.0, 3.0]))
        Array([0., 0., 3.], dtype=float32)
        >>> print(plax.grad(plax.nn.relu)(0.0))
        0.0
    """
    x = as_array(x, "relu")
    return xp.where(x <= 0, 0, x)


@operation
def relu6(x: ArrayLike) -> Array:
    """`relu` capped at 6, `min(max(x, 0), 6)`. Its derivative is 0 at both corners.

    Args:
        x: Real numbers of any shape. Integers are converted to floats.

    Returns:
        Floats from 0 to 6, in the shape of `x`.
    """
    x = as_array(x, "relu6")
    return xp.where(x >= 6, 6.0, relu(x))


@operation
def leaky_relu(x: ArrayLike, negative_slope: ArrayLike = 0.01) -> Array:
    """`x` where it is at least 0, and `negative_slope * x` elsewhere. Its derivative at 0 is 1.

    Args:
        x: Real numbers of any shape.
        negative_slope: The slope below 0. An array, such as a learnt slope for each channel,
            broadcasts against `x`.

    Returns:
        An array of the shape and dtype to which the two arguments broadcast and promote.
    """
    x, slope = promote("leaky_relu", (x, negative_slope))
    return xp.where(x >= 0, x, x * slope)


@operation
def elu(x: ArrayLike, alpha: ArrayLike = 1.0) -> Array:
    """The exponential linear unit: `x` where it is positive, else `alpha * (exp(x) - 1)`.

    Args:
        x: Real numbers of any shape. Integers are converted to floats.
        alpha: How far below 0 the curve levels off. It broadcasts against `x`.

    Returns:
        Floats that tend to `-alpha` as `x` falls.
    """
    x, alpha = promote("elu", (x, alpha), "f")
    return xp.where(x > 0, x, lax.expm1(x) * alpha)


@operation
def celu(x: ArrayLike, alpha: ArrayLike = 1.0) -> Array:
    """A smooth `elu`: `x` where it is positive, else `alpha * (exp(x / alpha) - 1)`.

    Unlike that of `elu`, its derivative is continuous at 0 for every `alpha`.

    Args:
        x: Real numbers of any shape. Integers are converted to floats.
        alpha: How far below 0 the curve levels off, which must not be 0. It broadcasts against `x`.

    Returns:
        Floats that tend to `-alpha` as `x` falls.
    """
    (x, alpha), dtype = promote_widened("celu", (x, alpha))
    return rounded(xp.where(x > 0, x, lax.expm1(x / alpha) * alpha), dtype)


@operation
def selu(x: ArrayLike) -> Array:
    """The scaled exponential linear unit, about `1.0507 * elu(x, 1.6733)`.

    With these constants a standard normal input gives a result of mean 0 and variance 1.

    Args:
        x: Real numbers of any shape. Integers are converted to floats.

    Returns:
        Floats above about -1.758, in the shape of `x`.
    """
    return rounding_once(lambda x: _SELU_SCALE * elu(x, _SELU_ALPHA), _inexact(x, "selu"))


@operation
def sigmoid(x: ArrayLike) -> Array:
    """The logistic function, `1 / (1 + exp(-x))`.

    For its logarithm use `log_sigmoid`, which stays finite where this underflows to 0.

    Args:
        x: Logits of any shape. Integers are converted to floats.

    Returns:
        Probabilities from 0 to 1, in the shape of `x`.

    Examples:
        >>> import plax, plax.numpy as np
        >>> plax.nn.sigmoid(np.array([-1000.0, 0.0, 1000.0]))
        Array([0. , 0.5, 1. ], dtype=float32)
    """
    return lax.logistic(_inexact(x, "sigmoid"))


@operation
def hard_sigmoid(x: ArrayLike) -> Array:
    """A piecewise linear `sigmoid`, `relu6(x + 3) / 6`.

    Args:
        x: Real numbers of any shape. Integers are converted to floats.

    Returns:
        Floats that are 0 up to `x = -3` and 1 from `x = 3` on, with a straight line between.
    """
    return rounding_once(lambda x: relu6(x + 3) / 6, _inexact(x, "hard_sigmoid"))


@operation
def sparse_sigmoid(x: ArrayLike) -> Array:
    """The derivative of `sparse_plus`, `clip((x + 1) / 2, 0, 1)`.

    Args:
        x: Real numbers of any shape. Integers are converted to floats.

    Returns:
        Floats that are 0 up to `x = -1` and 1 from `x = 1` on, with a straight line between.
    """
    return (xp.clip(_inexact(x, "sparse_sigmoid"), -1, 1) + 1) / 2


@operation
def hard_tanh(x: ArrayLike) -> Array:
    """A piecewise linear `tanh`, `clip(x, -1, 1)`. Its derivative is 1 at both corners.

    Args:
        x: Integers or floats of any shape.

    Returns:
        Numbers from -1 to 1, in the shape and dtype of `x`.
    """
    x = as_array(x, "hard_tanh")
    return xp.where((x < -1) | (x > 1), xp.sign(x), x)


@operation
def soft_sign(x: ArrayLike) -> Array:
    """`x / (abs(x) + 1)`, which nears -1 and 1 more slowly than `tanh` does.

    Args:
        x: Real numbers of any shape. Integers are converted to floats.

    Returns:
        Floats from -1 to 1, in the shape of `x`. An infinity gives its sign.
    """
    given = _inexact(x, "soft_sign")
    x = widened(given)
    size = abs(x)
    # For large `x`, the two terms of the quotient's derivative would cancel.
    result = xp.where(size > 1, xp.sign(x) * (1 - 1 / (size + 1)), x / (size + 1))
    return rounded(result, given.dtype)


@operation
def softplus(x: ArrayLike) -> Array:
    """A smooth `relu`, `log(1 + exp(x))`, computed without overflow. Its derivative is `sigmoid`.

    Args:
        x: Real numbers of any shape. Integers are converted to floats.

    Returns:
        Floats that tend to 0 as `x` falls and to `x` as it rises, in the shape of `x`.

    Examples:
        >>> import plax, plax.numpy as np
        >>> print(plax.nn.softplus(np.array([0.0, 100.0])).round(3))
        [  0.693 100.   ]
    """
    return xp.logaddexp(x, 0)


@operation
def sparse_plus(x: ArrayLike) -> Array:
    """`relu` with its corner replaced by the parabola `(x + 1)**2 / 4` between -1 and 1.

    Args:
        x: Real numbers of any shape. Integers are converted to floats.

    Returns:
        Floats in the shape of `x`. Unlike those of `softplus`, they are exactly 0 for `x <= -1`.
    """
    x = _inexact(x, "sparse_plus")
    return xp.where(abs(x) < 1, (x + 1) ** 2 / 4, relu(x))


@operation
def squareplus(x: ArrayLike, b: ArrayLike = 4) -> Array:
    """A smooth `relu` that needs no exponential, `(x + sqrt(x**2 + b)) / 2`.

    Args:
        x: Real numbers of any shape. Integers are converted to floats.
        b: How far the corner is rounded, at least 0, which gives `relu`. It broadcasts against `x`.

    Returns:
        Floats that are `sqrt(b) / 2` at 0 and tend to `relu(x)` on either side.
    """
    (x, b), dtype = promote_widened("squareplus", (x, b))
    is_negative = xp.real(x) < 0
    size = xp.where(is_negative, -x, x)
    square = size**2
    total = size + xp.where(xp.isinf(square), size, lax.sqrt(square + b))
    # Written as `relu(x)` plus an excess, nothing cancels in the value or in its derivatives.
    excess = xp.where(total == 0, 0, b / 2 / total)
    return rounded(xp.where(is_negative, 0, x) + excess, dtype)


@operation
def log_sigmoid(x: ArrayLike) -> Array:
    """`log(sigmoid(x))`, computed as `-softplus(-x)` so that it does not underflow.

    Args:
        x: Logits of any shape. Integers are converted to floats.

    Returns:
        Log-probabilities in the shape of `x`, which tend to `x` as it falls.
    """
    return -softplus(-_inexact(x, "log_sigmoid"))


@operation
def log1mexp(x: ArrayLike) -> Array:
    """`log(1 - exp(-x))`, accurate for both small and large `x` (Mächler, 2012).

    Args:
        x: Positive numbers, such as negated log-probabilities.

    Returns:
        Floats in the shape of `x`: -inf where it is 0, and NaN where it is negative.
    """
    given = _inexact(x, "log1mexp")
    x = widened(given)
    result = xp.where(x < math.log(2), lax.log(-lax.expm1(-x)), lax.log1p(-lax.exp(-x)))
    return rounded(result, given.dtype)


@operation
@replayed
def silu(x: ArrayLike) -> Array:
    """The sigmoid linear unit, `x * sigmoid(x)`, also called `swish`.

    Args:
        x: Real numbers of any shape. Integers are converted to floats.

    Returns:
        Floats in the shape of `x`, with a minimum of about -0.278. At -inf the result is 0, not
        NaN.

    Examples:
        >>> import plax, plax.numpy as np
        >>> print(plax.nn.silu(np.array([-1.0, 0.0, 1.0])).round(3))
        [-0.269  0.     0.731]
    """
    return _gated(_inexact(x, "silu"), lax.logistic)


@operation
def hard_silu(x: ArrayLike) -> Array:
    """A piecewise polynomial `silu`, `x * hard_sigmoid(x)`, also called `hard_swish`.

    Args:
        x: Real numbers of any shape. Integers are converted to floats.

    Returns:
        Floats that are 0 up to `x = -3` and equal `x` from 3 on, with a parabola between.
    """
    return _gated(_inexact(x, "hard_silu"), hard_sigmoid)


@operation
def mish(x: ArrayLike) -> Array:
    """The Mish activation, `x * tanh(softplus(x))`.

    Args:
        x: Real numbers of any shape. Integers are converted to floats.

    Returns:
        Floats in the shape of `x`, with a minimum of about -0.309. At -inf the result is 0, not
        NaN.
    """
    return _gated(_inexact(x, "mish"), lambda x: lax.tanh(softplus(x)))


@operation
@replayed
def gelu(x: ArrayLike, approximate: bool = True) -> Array:
    """The Gaussian error linear unit: `x` times the standard normal distribution function at `x`.

    Args:
        x: Real numbers of any shape. Integers are converted to floats.
        approximate: Whether to take `(1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x**3))) / 2` for the
            distribution function, which changes the result by less than 0.0005. False is exact, and
            is PyTorch's default. Static under `jit`.

    Returns:
        Floats in the shape of `x`, with a minimum of about -0.17. At -inf the result is 0, not NaN.

    Examples:
        >>> import plax, plax.numpy as np
        >>> x = np.array([-1.0, 1.0])
        >>> print(plax.nn.gelu(x).round(4), plax.nn.gelu(x, approximate=False).round(4))
        [-0.1588  0.8412] [-0.1587  0.8413]
    """

    def gate(x: Array) -> Array:
        if approximate:
            # `logistic(2 * y)` is `(1 + tanh(y)) / 2`, which cancels where x is negative.
            return lax.logistic(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3))
        return 0.5 * lax.erfc(x * -math.sqrt(0.5))

    return _gated(_inexact(x, "gelu"), gate)


@operation
def glu(x: ArrayLike, axis: int = -1) -> Array:
    """The gated linear unit: the first half of `x` along an axis, times the sigmoid of the second.

    Args:
        x: The values followed by their gates. Integers are converted to floats.
        axis: The axis to halve, whose size must be even.

    Returns:
        Floats in the shape of `x`, but with half its size along `axis`.
    """
    x = _inexact(x, "glu")
    axis = as_axis(axis, x.ndim, "glu")
    if x.shape[axis] % 2:
        raise ShapeError(f"glu: axis {axis} must have an even size to be halved, got {x.type}.")
    values, gates = lax.split(x, [x.shape[axis] // 2] * 2, axis)
    return rounded(widened(values) * lax.logistic(widened(gates)), x.dtype)


swish, hard_swish, tanh = silu, hard_silu, xp.tanh
