"""Scaled dot-product attention."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import Any

from plax import lax
from plax import numpy as xp
from plax._core.array import Array, ArrayLike
from plax._core.coercion import as_array
from plax._core.operation import operation
from plax._core.promotion import cast, common_shape, converted, promote
from plax._core.static_arguments import as_ints, check_choice
from plax.errors import ArgumentError, ShapeError
from plax.nn._softmax import logsumexp, softmax
from plax.numpy._shapes import with_rank
from txpr.primitives.checks import check_kind
from txpr.types import FLOAT, I32, INTEGER, Shape, accumulator, describe

__all__ = ["dot_product_attention"]

_NAME = "dot_product_attention"


def _checked_heads(*given: Array) -> list[Array]:
    """The query, the key and the value, each with a batch axis, once their shapes are checked."""
    check_kind(_NAME, given[0].type, FLOAT, "query, key and value")
    q, k, v = (with_rank(x, 4) for x in given)
    fits = q.ndim == k.ndim == v.ndim == 4 and k.shape[:3] == v.shape[:3]
    if not fits or (q.shape[0], q.shape[3]) != (k.shape[0], k.shape[3]):
        raise ShapeError(
            f"{_NAME}: query, key and value must have the shapes [B,T,N,H], [B,S,K,H] and "
            f"[B,S,K,V], got {describe(x.type for x in given)}.\n"
            "Put the heads after the positions. Only B may be left out."
        )
    if not k.shape[2] or q.shape[2] % k.shape[2]:
        raise ShapeError(
            f"{_NAME}: the {q.shape[2]} heads of the query must be a multiple of the "
            f"{k.shape[2]} of the key."
        )
    return [q, k, v]


def _check_broadcasts(x: Array, scores: Shape, role: str) -> Array:
    """`x`, a bias or a mask, which must broadcast to the shape of the scores."""
    if common_shape(_NAME, (x.shape, scores)) != scores:
        raise ShapeError(
            f"{_NAME}: {role} must broadcast to [B,N,T,S], which is {scores}, got {x.type}."
        )
    return x


def _length_mask(lengths: ArrayLike, shape: Shape, axis: int) -> Array:
    """Whether each position along `axis` comes before the length of its sequence."""
    lengths = xp.asarray(lengths)
    check_kind(_NAME, lengths.type, INTEGER, "sequence lengths")
    if lengths.shape != shape[:1]:
        raise ShapeError(
            f"{_NAME}: needs a length for each of {shape[0]} sequences, got {lengths.type}."
        )
    return xp.less(lax.broadcasted_iota(I32, shape, axis), lengths[:, None, None, None])


def _position_masks(
    scores: Shape, is_causal: bool, window: int | tuple[int, int] | None
) -> Iterator[Array]:
    """The masks of shape [T,S] for causal attention and for a local window, where asked for."""
    query, key = (lax.broadcasted_iota(I32, scores[2:], axis) for axis in range(2))
    if is_causal:
        yield key <= query
    if window is not None:
        reach = as_ints(window, _NAME)
        if len(reach) not in (1, 2):
            raise ArgumentError(f"{_NAME}: a window is one size or (left, right), got {window}.")
        yield (query - key <= reach[0]) & (key - query <= reach[-1])


@operation
def dot_product_attention(
    query: ArrayLike,
    key: ArrayLike,
    value: ArrayLike,
    bias: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    *,
    scale: ArrayLike | None = None,
    is_causal: bool = False,
    query_seq_lengths: ArrayLike | None = None,
    key_value_seq_lengths: ArrayLike | None = None,
    local_window_size: int | tuple[int, int] | None = None,
    implementation: str | None = None,
    return_residual: bool = False,
) -> Any:
    """Multi-head attention: `softmax(scale * query @ key.T + bias) @ value` for each head.

    In the shapes below, B is the batch, which may be left out, T and S are the numbers of queries
    and of keys, and N and K are their numbers of heads. Each group of N / K query heads shares one
    key head: K = 1 is multi-query attention.

    A query attends to the keys that `mask`, `is_causal`, the window and the lengths all allow. If
    they allow none, it gets the mean of the values. The scores and the softmax are computed in at
    least 32 bits.

    Args:
        query: Floats of shape [B,T,N,H].
        key: Floats of shape [B,S,K,H], where K divides N.
        value: Floats of shape [B,S,K,V]. V may differ from H.
        bias: Added to the scaled scores. It broadcasts to [B,N,T,S], and -inf masks a key.
        mask: Booleans that broadcast to [B,N,T,S], true where a query may attend to a key.
        scale: The factor on the scores, by default `1 / sqrt(H)`.
        is_causal: Whether query `i` attends only to keys `0` to `i`, also where T and S differ.
        query_seq_lengths: Integers of shape [B]. Queries past a sequence's length give zeros.
        key_value_seq_lengths: Integers of shape [B]. Keys past a sequence's length are masked.
        local_window_size: `(left, right)` lets query `i` attend to keys `i - left` to `i + right`.
            One integer serves for both sides.
        implementation: None, "xla" or "cudnn", which are the same: plax chooses. On an NVIDIA
            GPU it takes cuDNN's fused kernels for 16-bit floats, where they apply.
        return_residual: Whether to return the `logsumexp` of each query's scores too.

    Returns:
        An array of shape [B,T,N,V]. With `return_residual`, a pair of that and the residual, which
        has shape [B,T,N] and no derivative.

    Examples:
        >>> import plax, plax.numpy as np
        >>> query = key = np.zeros((2, 1, 4))  # two positions, one head, equal scores
        >>> value = np.array([10.0, 20.0]).reshape(2, 1, 1)
        >>> print(plax.nn.dot_product_attention(query, key, value, is_causal=True).ravel())
        [10. 15.]
    """
    check_choice(_NAME, "implementation", implementation, (None, "xla", "cudnn"))
    given = promote(_NAME, (query, key, value), "f")
    q, k, v = _checked_heads(*given)
    (batch, queries, heads, depth), (keys, groups) = q.shape, k.shape[1:3]
    shape, wide = (batch, heads, queries, keys), accumulator(q.dtype)

    q = q.reshape(batch, queries, groups, heads // groups, depth)
    scores = xp.einsum("btkgh,bskh->bkgts", q, k, preferred_element_type=wide).reshape(shape)
    scores *= converted(max(depth, 1) ** -0.5 if scale is None else scale, wide, _NAME)

    allowed = list(_position_masks(shape, is_causal, local_window_size))
    if bias is not None:
        bias = _check_broadcasts(converted(bias, wide, _NAME), shape, "bias")
        scores += bias
        allowed.append(bias != -math.inf)
    if mask is not None:
        allowed.append(_check_broadcasts(as_array(mask, _NAME), shape, "mask"))
        check_kind(_NAME, allowed[-1].type, "b", "mask")
    if key_value_seq_lengths is not None:
        allowed.append(_length_mask(key_value_seq_lengths, (batch, 1, 1, keys), 3))
    if allowed:
        # A finite floor, as a row of -inf has no softmax.
        floor = float(xp.finfo(wide).min)
        scores = xp.where(functools.reduce(xp.logical_and, allowed), scores, floor)

    # Shared among very many keys, float16 weights would underflow.
    weights_dtype = wide if keys * float(xp.finfo(v.dtype).tiny) > 1 / 16 else v.dtype
    weights = cast(softmax(scores), weights_dtype).reshape(
        batch, groups, heads // groups, queries, keys
    )
    result = cast(xp.einsum("bkgts,bskv->btkgv", weights, cast(v, weights_dtype)), v.dtype)
    result = result.reshape(batch, queries, heads, v.shape[3])
    if query_seq_lengths is not None:
        result = xp.where(_length_mask(query_seq_lengths, (batch, queries, 1, 1), 1), result, 0)
    per_query = given[0].shape[:-1]
    result = result.reshape(*per_query, v.shape[3])
    if not return_residual:
        return result
    residual = logsumexp(lax.stop_gradient(scores), -1).transpose(0, 2, 1)
    return result, cast(residual, v.dtype).reshape(per_query)
