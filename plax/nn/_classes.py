"""Between scores, probabilities and labels. `where` leaves classes out."""

import math
from typing import Any

from plax import lax
from plax import numpy as xp
from plax._array import Array, ArrayLike
from plax._boundary import public
from plax._dtypes import DTypeLike, as_dtype, default
from plax._entry import as_axes, as_axis, as_int
from plax._promotion import cast, promote


def _scores(x: ArrayLike, where: ArrayLike | None, name: str) -> Array:
    (scores,) = promote(name, (x,), "f")
    return scores if where is None else xp.where(where, scores, -math.inf)


def _peak(scores: Array, axis: Any) -> Array:
    """What to subtract before `exp`. It cancels, so no derivative need follow it."""
    axes = as_axes(axis, scores.ndim, "softmax")
    return lax.reduce_max(lax.stop_gradient(scores), axes, keepdims=True)


@public
def softmax(x: ArrayLike, axis: Any = -1, where: ArrayLike | None = None) -> Array:
    """`exp(x)`, scaled to sum to 1 along `axis`."""
    scores = _scores(x, where, "softmax")
    weights = lax.exp(scores - _peak(scores, axis))
    result = weights / xp.sum(weights, axis, keepdims=True)
    return result if where is None else xp.where(where, result, 0)


@public
def log_softmax(x: ArrayLike, axis: Any = -1, where: ArrayLike | None = None) -> Array:
    """`log(softmax(x))`, without underflow."""
    scores = _scores(x, where, "log_softmax")
    shifted = scores - _peak(scores, axis)
    result = shifted - lax.log(xp.sum(lax.exp(shifted), axis, keepdims=True))
    return result if where is None else xp.where(where, result, -math.inf)


@public
def logsumexp(
    a: ArrayLike, axis: Any = None, *, keepdims: bool = False, where: ArrayLike | None = None
) -> Array:
    """`log(sum(exp(a)))`, without overflow. A row that is all -inf adds nothing to a gradient."""
    scores = _scores(a, where, "logsumexp")
    peak = _peak(scores, axis)
    total = lax.log(xp.sum(lax.exp(scores - peak), axis, keepdims=True)) + peak
    result = xp.where(xp.isinf(peak), peak, total)
    return result if keepdims else xp.squeeze(result, as_axes(axis, scores.ndim, "logsumexp"))


@public
def one_hot(x: ArrayLike, num_classes: int, *, dtype: DTypeLike = None, axis: int = -1) -> Array:
    """A new axis that is 1 at each label in `x` and 0 elsewhere; all 0 for a label out of range."""
    labels = xp.asarray(x)
    axis = as_axis(axis, labels.ndim + 1, "one_hot")
    shape = (*labels.shape[:axis], as_int(num_classes, "one_hot"), *labels.shape[axis:])
    classes = lax.broadcasted_iota(default("i"), shape, axis)
    return cast(xp.expand_dims(labels, axis) == classes, as_dtype(dtype))
