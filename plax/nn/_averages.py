"""Functions of an average over some axes. `where` leaves elements out of it."""

from typing import Any

from plax import lax
from plax import numpy as xp
from plax._core.array import Array, ArrayLike
from plax._core.coercion import check_choice
from plax._core.half_precision import promote_widened, widened
from plax._core.operation import operation
from plax._core.promotion import cast, converted, promote
from plax.nn._classes import logsumexp

__all__ = ["logmeanexp", "standardize"]


@operation
def logmeanexp(
    x: ArrayLike, axis: Any = None, where: ArrayLike | None = None, keepdims: bool = False
) -> Array:
    """`log(mean(exp(x)))`, without overflow."""
    (wide,), dtype = promote_widened("logmeanexp", (x,))
    count = xp.sum(xp.ones_like(wide), axis, keepdims=keepdims, where=where)
    return cast(logsumexp(wide, axis, keepdims=keepdims, where=where) - lax.log(count), dtype)


@operation
def standardize(
    x: ArrayLike,
    axis: Any = -1,
    mean: ArrayLike | None = None,
    variance: ArrayLike | None = None,
    epsilon: ArrayLike = 1e-5,
    where: ArrayLike | None = None,
    *,
    algorithm: str = "fast",
) -> Array:
    """`(x - mean) / sqrt(variance + epsilon)`, by default with those of `x` along `axis`.

    The variance is the mean square of `x - mean`, which no offset in `x` can spoil. Only with a
    given `mean` does the "fast" algorithm differ: it subtracts `mean**2` from that of `x`.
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
