"""Softmax and its relatives, which convert between logits, probabilities and labels."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from plax import lax
from plax import numpy as xp
from plax._core.array import Array, ArrayLike
from plax._core.dtypes import DTypeLike, as_dtype, default
from plax._core.half_precision import promote_widened, rounded, widened
from plax._core.operation import operation
from plax._core.promotion import align, cast
from plax._core.replay import replayed
from plax._core.static_arguments import as_axes, as_axis, as_int
from plax._transforms.custom.jvp import custom_jvp
from plax.numpy._along import as_mask
from txpr.errors import warn
from txpr.types import Axes, DType

__all__ = ["log_softmax", "logsumexp", "one_hot", "softmax"]


def _masked_scores(x: ArrayLike, where: ArrayLike | None, name: str) -> tuple[Array, DType]:
    """`x` in at least 32 bits and at -inf where `where` is false, and the dtype of the result."""
    (scores,), dtype = promote_widened(name, (x,))
    mask = as_mask(where, name)
    return scores if mask is None else xp.where(mask, scores, -math.inf), dtype


def _peak(scores: Array, axis: int | Sequence[int] | None) -> Array:
    """The maximum, to subtract before `exp`. It cancels in the result, so it needs no gradient."""
    axes = as_axes(axis, scores.ndim, "softmax")
    if scores.type.kind == "c":  # only the real part can make `exp` overflow
        scores = lax.real(scores)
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
def softmax(
    x: ArrayLike, axis: int | Sequence[int] | None = -1, where: ArrayLike | None = None
) -> Array:
    """Probabilities from logits: `exp(x)`, scaled to sum to 1 along an axis.

    The maximum is subtracted first, so large logits do not overflow. Half-precision logits are
    computed in float32 and rounded once.

    Args:
        x: Logits. One of -inf gets probability 0. A slice that is all -inf, or holds +inf, gives
            NaN.
        axis: The axis or axes of the classes. None takes all elements together.
        where: Booleans that broadcast against `x`. Where they are false, the class is left out and
            its probability is 0, even if that leaves none in the slice.

    Returns:
        Floats from 0 to 1, in the shape of `x`.

    Examples:
        >>> import plax, plax.numpy as np
        >>> logits = np.array([1000.0, 1000.0, 2000.0])
        >>> plax.nn.softmax(logits)
        Array([0., 0., 1.], dtype=float32)
        >>> plax.nn.softmax(logits, where=np.array([True, True, False]))
        Array([0.5, 0.5, 0. ], dtype=float32)
    """
    scores, dtype = _masked_scores(x, where, "softmax")
    result = rounded(_softmax(scores, as_axes(axis, scores.ndim, "softmax")), dtype)
    return result if where is None else xp.where(where, result, 0)


@operation
@replayed
def log_softmax(
    x: ArrayLike, axis: int | Sequence[int] | None = -1, where: ArrayLike | None = None
) -> Array:
    """Log-probabilities from logits: `log(softmax(x))`, which stays finite where that underflows.

    Args:
        x: Logits. A slice that is all -inf, or holds +inf, gives NaN.
        axis: The axis or axes of the classes. None takes all elements together.
        where: Booleans that broadcast against `x`. Where they are false, the class is left out and
            its result is -inf.

    Returns:
        `x` less its `logsumexp` along `axis`, as floats in the shape of `x`.

    Examples:
        >>> import plax, plax.numpy as np
        >>> plax.nn.log_softmax(np.array([0.0, 200.0]))
        Array([-200.,    0.], dtype=float32)
    """
    scores, dtype = _masked_scores(x, where, "log_softmax")
    shifted = scores - _peak(scores, axis)
    result = rounded(shifted - lax.log(xp.sum(lax.exp(shifted), axis, keepdims=True)), dtype)
    return result if where is None else xp.where(where, result, -math.inf)


@operation
def logsumexp(
    a: ArrayLike,
    axis: int | Sequence[int] | None = None,
    b: ArrayLike | None = None,
    keepdims: bool = False,
    return_sign: bool = False,
    where: ArrayLike | None = None,
) -> Any:
    """`log(sum(b * exp(a)))`, computed without overflow.

    A slice that is empty or all -inf gives -inf, and adds nothing to a gradient.

    Args:
        a: The logarithms of the terms, real or complex.
        axis: The axis or axes to sum over. None sums over all of them.
        b: Weights that broadcast against `a`, and may be negative. A weight of 0 drops its term,
            even an infinite one.
        keepdims: Whether the summed axes stay, with size 1.
        return_sign: Whether to return the sign of the sum apart. Otherwise a negative sum gives
            NaN.
        where: Booleans that broadcast against `a`. Terms where they are false are left out.

    Returns:
        The logarithm of the sum. With `return_sign`, a pair: the logarithm of the sum's magnitude,
        and the sum's sign.

    Examples:
        >>> import plax, plax.numpy as np
        >>> print(plax.nn.logsumexp(np.array([1000.0, 1000.0]), b=0.5))
        1000.0
    """
    operands, dtype = promote_widened("logsumexp", (a,) if b is None else (a, b))
    a, *weights = align("logsumexp", operands)
    scores, _ = _masked_scores(a, where, "logsumexp")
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
    """`logsumexp` where the sum may be negative or complex: its logarithm, then any sign."""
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
    """Encode each label as a vector that is 1 at the label and 0 elsewhere.

    Args:
        x: Integer labels of any shape. One that is negative, or at least `num_classes`, gives a
            vector of zeros.
        num_classes: The length of each vector. Static under `jit`.
        dtype: The dtype of the result, by default float32.
        axis: The position of the new axis in the result.

    Returns:
        An array in the shape of `x`, with an axis of size `num_classes` inserted at `axis`.

    Examples:
        >>> import plax, plax.numpy as np
        >>> plax.nn.one_hot(np.array([2, 0, -1]), 3)
        Array([[0., 0., 1.],
               [1., 0., 0.],
               [0., 0., 0.]], dtype=float32)
    """
    labels = xp.asarray(x)
    if labels.type.is_inexact:
        message = f"one_hot: labels should be integers, got {labels.type}. Use astype."
        warn(message, DeprecationWarning)
    axis = as_axis(axis, labels.ndim + 1, "one_hot")
    shape = (*labels.shape[:axis], as_int(num_classes, "one_hot"), *labels.shape[axis:])
    classes = lax.broadcasted_iota(default("i"), shape, axis)
    return cast(xp.expand_dims(widened(labels), axis) == classes, as_dtype(dtype))
