"""Between scores, probabilities and labels. `where` leaves classes out."""

import functools
import math
from typing import Any

from plax import lax
from plax import numpy as xp
from plax._core.array import Array, ArrayLike
from plax._core.coercion import as_axes, as_axis, as_int
from plax._core.dtypes import DTypeLike, as_dtype, default
from plax._core.half_precision import promote_widened, rounded, widened
from plax._core.operation import operation
from plax._core.promotion import align, cast
from plax._core.replay import replayed
from plax._transforms.custom.jvp import custom_jvp
from plax.numpy._along import as_mask
from txpr.types import Axes, DType

__all__ = ["log_softmax", "logsumexp", "one_hot", "softmax"]


def _scores(x: ArrayLike, where: ArrayLike | None, name: str) -> tuple[Array, DType]:
    """The scores in at least 32 bits, at -inf where they are left out, and the result's dtype."""
    (scores,), dtype = promote_widened(name, (x,))
    mask = as_mask(where, name)
    return scores if mask is None else xp.where(mask, scores, -math.inf), dtype


def _peak(scores: Array, axis: Any) -> Array:
    """What to subtract before `exp`. It cancels, so no derivative need follow it."""
    axes = as_axes(axis, scores.ndim, "softmax")
    return lax.reduce_max(lax.stop_gradient(scores), axes, keepdims=True)


@functools.partial(custom_jvp, nondiff_argnums=(1,))
def _softmax(scores: Array, axes: Axes) -> Array:
    weights = lax.exp(scores - _peak(scores, axes))
    return weights / xp.sum(weights, axes, keepdims=True)


@_softmax.defjvp
def _softmax_jvp(axes: Axes, primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    # Through the result alone, so that reverse mode saves one array of this size and not two.
    result = _softmax(*primals, axes)
    mean = xp.sum(result * tangents[0], axes, keepdims=True)
    return result, result * (tangents[0] - mean)


@operation
@replayed
def softmax(x: ArrayLike, axis: Any = -1, where: ArrayLike | None = None) -> Array:
    """`exp(x)`, scaled to sum to 1 along `axis`."""
    scores, dtype = _scores(x, where, "softmax")
    result = rounded(_softmax(scores, as_axes(axis, scores.ndim, "softmax")), dtype)
    return result if where is None else xp.where(where, result, 0)


@operation
@replayed
def log_softmax(x: ArrayLike, axis: Any = -1, where: ArrayLike | None = None) -> Array:
    """`log(softmax(x))`, without underflow."""
    scores, dtype = _scores(x, where, "log_softmax")
    shifted = scores - _peak(scores, axis)
    result = rounded(shifted - lax.log(xp.sum(lax.exp(shifted), axis, keepdims=True)), dtype)
    return result if where is None else xp.where(where, result, -math.inf)


@operation
def logsumexp(
    a: ArrayLike,
    axis: Any = None,
    b: ArrayLike | None = None,
    keepdims: bool = False,
    return_sign: bool = False,
    where: ArrayLike | None = None,
) -> Any:
    """`log(sum(b * exp(a)))`, without overflow. A row that is all -inf adds nothing to a gradient.

    With `return_sign`, gives the logarithm of the sum's magnitude, and the sum's sign.

    >>> import plax, plax.numpy as np
    >>> print(plax.nn.logsumexp(np.array([1000.0, 1000.0]), b=0.5))
    1000.0
    """
    operands, dtype = promote_widened("logsumexp", (a,) if b is None else (a, b))
    a, *weights = align("logsumexp", operands)
    scores, _ = _scores(a, where, "logsumexp")
    axes = as_axes(axis, scores.ndim, "logsumexp")
    if weights or return_sign or scores.type.kind == "c":
        if where is not None:
            weights = [xp.where(where, weight, 0) for weight in weights]
        results = _log_of_signed_sum(scores, weights[0] if weights else None, axes, return_sign)
    else:
        peak = _peak(scores, axes)
        total = lax.log(xp.sum(lax.exp(scores - peak), axes, keepdims=True)) + peak
        results = [xp.where(xp.isinf(peak), peak, total)]
    results = [rounded(x if keepdims else xp.squeeze(x, axes), dtype) for x in results]
    return tuple(results) if return_sign else results[0]


def _log_of_signed_sum(
    scores: Array, weights: Array | None, axes: Axes, return_sign: bool
) -> list[Array]:
    sizes = xp.real(scores)
    peak = _peak(sizes if weights is None else xp.where(weights == 0, -math.inf, sizes), axes)
    shift = xp.where(xp.isinf(peak), 0, peak)
    terms = lax.exp(scores - shift)
    if weights is not None:
        # A zero weight cancels any term, and keeps its derivative if the term is finite.
        terms = xp.where((weights == 0) & ~xp.isfinite(terms), 0, weights * terms)
    total = xp.sum(terms, axes, keepdims=True)
    result = lax.log(abs(total) if return_sign else total) + shift
    result = xp.where(peak == -math.inf, peak, result)
    return [result, xp.sign(total)] if return_sign else [result]


@operation
@replayed
def one_hot(x: ArrayLike, num_classes: int, *, dtype: DTypeLike = None, axis: int = -1) -> Array:
    """A new axis that is 1 at each label in `x` and 0 elsewhere; all 0 for a label out of range."""
    labels = xp.asarray(x)
    axis = as_axis(axis, labels.ndim + 1, "one_hot")
    shape = (*labels.shape[:axis], as_int(num_classes, "one_hot"), *labels.shape[axis:])
    classes = lax.broadcasted_iota(default("i"), shape, axis)
    return cast(xp.expand_dims(widened(labels), axis) == classes, as_dtype(dtype))
