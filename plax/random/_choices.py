"""Shuffling, and choosing among elements or classes."""

from __future__ import annotations

import math
from collections.abc import Sequence

from plax import lax
from plax import numpy as xp
from plax._core.array import Array, ArrayLike
from plax._core.coercion import as_array
from plax._core.operation import operation
from plax._core.promotion import cast
from plax._core.static_arguments import as_axis, as_int, as_ints
from plax.errors import ArgumentError, ShapeError
from plax.random._cipher import WORD, Key
from plax.random._continuous import gumbel
from plax.random._discrete import bits, randint
from plax.random._generators import as_key
from plax.random._sampler import as_real, draw_shape, sampler, with_out_sharding
from txpr.lists import without
from txpr.types import DTYPES, F32, DType, Shape

__all__ = ["categorical", "choice", "permutation"]

# Among more classes than this, a float32 fraction misplaces over a thousandth of the probability.
_MANY_CLASSES = 2**14
# Added to a logit beyond this, noise keeps too few digits to break ties.
_LARGE_LOGIT = 2.0**10


def _population_size(x: Array, name: str) -> int:
    if (count := as_int(x, name)) < 0:
        raise ArgumentError(f"{name}: cannot take from {count} things.")
    return count


def _shuffled(key: Key, x: Array, axis: int) -> Array:
    """Shuffle by sorting on random words, in enough rounds that ties are unlikely.

    The rounds together give at least `size**3` different sort keys.
    """
    for _ in range(math.ceil(3 * math.log(x.size or 1, 2**32 - 1))):
        key, for_round = key.split()
        _, x = lax.sort_key_val(bits(for_round, x.shape, WORD), x, axis)
    return x


@with_out_sharding
def permutation(key: ArrayLike, x: ArrayLike, axis: int = 0, independent: bool = False) -> Array:
    """Shuffle an array along an axis, or make a random ordering of `range(x)`.

    Args:
        key: A random key.
        x: The array to shuffle, or an integer that stands for `arange(x)` and is static under
            `jit`.
        axis: The axis whose order changes.
        independent: Whether each vector along `axis` gets an order of its own. By default they
            share one, so that the rows of a matrix stay whole.
        out_sharding: How to shard the result. It does not change the values.

    Returns:
        A shuffled copy, in the shape and dtype of `x` or of `arange(x)`.

    Examples:
        >>> from plax import random
        >>> print(random.permutation(random.key(1), 5))
        [3 2 0 1 4]
    """
    words, x = as_key(key, "permutation"), as_array(x, "permutation")
    if not x.ndim:
        x = xp.arange(_population_size(x, "permutation"))
    axis = as_axis(axis, x.ndim, "permutation")
    if independent or x.ndim == 1:
        return _shuffled(words, x, axis)
    return xp.take(x, _shuffled(words, xp.arange(x.shape[axis]), 0), axis, mode="clip")


def _check_enough(name: str, shape: Shape, count: int, replace: bool) -> None:
    if math.prod(shape) > count and not (replace and count):
        how, hint = ("", "") if replace else (" without replacement", "\nPass replace=True.")
        raise ArgumentError(f"{name}: cannot draw {math.prod(shape)} of {count}{how}.{hint}")


@sampler()
def _fine_gumbel(key: Key, shape: Shape, dtype: DType) -> Array:
    """Gumbel noise from the same bits as `gumbel` and 23 more, which seldom change the argmax."""
    shortfall = 1 - key.fractions(shape, dtype) - key.further_digits(shape)
    return -lax.log(-lax.log1p(-shortfall))


def _with_gumbel_noise(key: Key, logits: Array, draws: Shape, axis: int, mode: str | None) -> Array:
    """`logits` plus Gumbel noise, with `draws` as leading axes. Each argmax is a sample."""
    shape, peak = draws + logits.shape, lax.reduce_max(logits, [axis], keepdims=True)
    logits -= xp.where(xp.isfinite(peak) & (abs(peak) > _LARGE_LOGIT), peak, 0)
    if mode in (None, "low") and logits.dtype == F32 and logits.shape[axis] > _MANY_CLASSES:
        return logits + _fine_gumbel(key, shape, F32)
    return logits + gumbel(key, shape, logits.dtype, mode)


def _by_inverse_cdf(key: Key, weights: Array, shape: Shape) -> Array:
    """Indices drawn with replacement, by where a uniform float falls among the running totals."""
    fractions = key.fractions(shape, weights.dtype)
    if weights.dtype == F32 and weights.size > _MANY_CLASSES:
        weights = cast(weights, DTYPES["f64"])
        fractions = cast(fractions, weights.dtype) + key.further_digits(shape)
    totals = xp.cumsum(weights)
    return xp.searchsorted(totals, totals[-1] * (1 - fractions))


def _gumbel_top_k(key: Key, logits: Array, count: int, axis: int, mode: str | None) -> Array:
    """`count` indices drawn without replacement, along a last axis (Kool et al., 2019)."""
    return lax.top_k(xp.moveaxis(_with_gumbel_noise(key, logits, (), axis, mode), axis, -1), count)[
        1
    ]


@operation
def choice(
    key: ArrayLike,
    a: ArrayLike,
    shape: Sequence[int] = (),
    replace: bool = True,
    p: ArrayLike | None = None,
    axis: int = 0,
    mode: str | None = None,
) -> Array:
    """Draw elements of an array at random, with or without replacement.

    Args:
        key: A random key.
        a: The array to draw from, or an integer that stands for `arange(a)` and is static under
            `jit`.
        shape: The shape of the draws. The default, `()`, is one draw.
        replace: Whether an element may be drawn again. If not, more draws than elements is an
            error.
        p: A vector with a weight of at least 0 for each element. The weights need not sum to 1, and
            their values are not checked. None makes all equally likely.
        axis: The axis of `a` along which its elements lie.
        mode: The precision of the noise, as for `gumbel`. It is used only with `p` and without
            replacement.

    Returns:
        The elements drawn: an array in whose shape `shape` replaces `axis`.

    Examples:
        >>> import plax.numpy as np
        >>> from plax import random
        >>> a, p = np.array([10, 20, 30]), np.array([0.5, 0.0, 0.5])
        >>> print(random.choice(random.key(0), a, (6,), p=p))
        [10 10 30 30 10 30]
    """
    if isinstance(shape, int):
        raise ArgumentError(f"choice: the shape must be a sequence, got {shape}.\nPass ({shape},).")
    words, pool, shape = as_key(key, "choice"), as_array(a, "choice"), as_ints(shape, "choice")
    count = (
        pool.shape[as_axis(axis, pool.ndim, "choice")]
        if pool.ndim
        else _population_size(pool, "choice")
    )
    _check_enough("choice", shape, count, replace)
    weights = None if p is None else lax.stop_gradient(as_real(p, "choice"))
    if weights is not None and weights.shape != (count,):
        raise ShapeError(f"choice: p needs a weight for each of {count}, got {weights.type}.")

    draws = math.prod(shape)
    if not draws:
        positions = xp.zeros(shape, int)
    elif weights is None and replace:
        positions = randint(key, shape, 0, count)
    elif weights is None:
        positions = _shuffled(words, xp.arange(count), 0)[:draws]
    elif replace:
        positions = _by_inverse_cdf(words, weights, shape)
    else:
        positions = _gumbel_top_k(words, lax.log(weights), draws, 0, mode)
    positions = xp.reshape(positions, shape).astype(int)
    return xp.take(pool, positions, axis, mode="clip") if pool.ndim else positions


@with_out_sharding
def categorical(
    key: ArrayLike,
    logits: ArrayLike,
    axis: int = -1,
    shape: Sequence[int] | None = None,
    replace: bool = True,
    mode: str | None = None,
) -> Array:
    """Sample class indices with the probabilities `softmax(logits, axis)`.

    Args:
        key: A random key.
        logits: Log-probabilities, which need not be normalised. A class at -inf is not drawn while
            another is left.
        axis: The axis of the classes. The other axes are a batch of distributions.
        shape: The shape of the result, by default that of the batch. It must end with the batch's
            shape, and any axes before that are repeated draws.
        replace: If false, the repeated draws from each distribution all differ.
        mode: The precision of the noise, as for `gumbel`.
        out_sharding: How to shard the result. It does not change the values.

    Returns:
        Integer indices along `axis`. They have no derivative.

    Examples:
        >>> import plax.numpy as np
        >>> from plax import random
        >>> logits = np.log(np.array([0.1, 0.0, 0.9]))
        >>> print(random.categorical(random.key(0), logits, shape=(8,)))
        [0 2 2 2 2 2 2 2]
    """
    name = "categorical"
    words, scores = as_key(key, name), lax.stop_gradient(as_real(logits, name))
    axis = as_axis(axis, scores.ndim, name)
    count, batch = scores.shape[axis], tuple(without(scores.shape, (axis,)))
    shape = draw_shape(name, shape, batch)
    draws, batch = shape[: len(shape) - len(batch)], shape[len(shape) - len(batch) :]
    _check_enough(name, draws, count, replace)
    scores = xp.broadcast_to(scores, (*batch[:axis], count, *batch[axis:]))
    if replace:
        return xp.argmax(_with_gumbel_noise(words, scores, draws, axis, mode), len(draws) + axis)
    positions = _gumbel_top_k(words, scores, math.prod(draws), axis, mode)
    return xp.reshape(xp.moveaxis(positions, -1, 0), shape)
