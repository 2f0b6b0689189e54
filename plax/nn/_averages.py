"""Functions that average over some axes: `logmeanexp` and `standardize`."""

from __future__ import annotations

from collections.abc import Sequence

from plax import lax
from plax import numpy as xp
from plax._core.array import Array, ArrayLike
from plax._core.half_precision import promote_widened, widened
from plax._core.operation import operation
from plax._core.promotion import cast, converted, promote
from plax._core.static_arguments import check_choice
from plax.nn._softmax import logsumexp

__all__ = ["logmeanexp", "standardize"]


@operation
def logmeanexp(
    x: ArrayLike,
    axis: int | Sequence[int] | None = None,
    where: ArrayLike | None = None,
    keepdims: bool = False,
) -> Array:
    """`log(mean(exp(x)))`, computed without overflow.

    Args:
        x: The logarithms of the numbers to average, such as log-likelihoods of samples.
        axis: The axis or axes to average over. None averages over all of them.
        where: Booleans that broadcast to `x`. Elements where they are false count neither in the
            sum nor in the divisor.
        keepdims: Whether the averaged axes stay, with size 1.

    Returns:
        The logarithm of each mean, as floats. The mean of no elements is NaN.
    """
    (wide,), dtype = promote_widened("logmeanexp", (x,))
    count = xp.sum(xp.ones_like(wide), axis, keepdims=keepdims, where=where)
    return cast(logsumexp(wide, axis, keepdims=keepdims, where=where) - lax.log(count), dtype)


@operation
def standardize(
    x: ArrayLike,
    axis: int | Sequence[int] | None = -1,
    mean: ArrayLike | None = None,
    variance: ArrayLike | None = None,
    epsilon: ArrayLike = 1e-5,
    where: ArrayLike | None = None,
    *,
    algorithm: str = "fast",
) -> Array:
    """Shift and scale to mean 0 and variance 1: `(x - mean) / sqrt(variance + epsilon)`.

    This is the core of layer and batch normalisation. Half-precision inputs are computed in
    float32.

    Args:
        x: The values to normalise. Integers are converted to floats.
        axis: The axis or axes over which the mean and variance are taken. None takes all of them.
        mean: A mean to use in place of that of `x`. It broadcasts against `x`.
        variance: A variance to use in place of that of `x`. It broadcasts against `x`.
        epsilon: Added to the variance, so that a constant slice gives 0 and not NaN.
        where: Booleans that choose which elements count in the mean and variance. The others are
            still normalised.
        algorithm: It matters only if `mean` is given and `variance` is not. Then "fast" takes the
            mean of `x**2` less `mean**2`. In every other case, and with "stable", the variance is
            the mean of `(x - mean)**2`, which a large offset in `x` does not spoil.

    Returns:
        Floats in the shape of `x`.

    Examples:
        >>> import plax, plax.numpy as np
        >>> print(plax.nn.standardize(np.array([1000.0, 1004.0])).round(3))
        [-1.  1.]
    """
    check_choice("standardize", "algorithm", algorithm, ("fast", "stable"))
    given = [y for y in (mean, variance, epsilon) if y is not None]
    x = promote("standardize", (x, *given), "f")[0]
    wide = widened(x)

    def average(y: Array) -> Array:
        return xp.mean(y, axis, keepdims=True, where=where)

    centred = wide - (average(wide) if mean is None else mean)
    if variance is None and mean is not None and algorithm == "fast":
        variance = xp.maximum(average(wide**2) - xp.square(mean), 0)
    elif variance is None:
        variance = average(centred**2)
    variance = converted(variance, wide.dtype, "standardize")
    return cast(centred * lax.rsqrt(variance + epsilon), x.dtype)
