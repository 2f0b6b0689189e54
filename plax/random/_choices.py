"""Shuffling, and choosing among things."""

import math
from typing import Any

from plax import lax
from plax import numpy as xp
from plax._array import Array, ArrayLike
from plax._entry import as_array, as_axis, as_int, as_ints
from plax._operation import operation
from plax.errors import ArgumentError, ShapeError
from plax.random._cipher import WORD, Key, as_key
from plax.random._continuous import gumbel
from plax.random._discrete import bits, randint
from plax.random._sampler import as_real, draw_shape, placeable
from txpr.lists import without
from txpr.types import Shape

__all__ = ["categorical", "choice", "permutation"]


def _count(x: Array, name: str) -> int:
    if (count := as_int(x, name)) < 0:
        raise ArgumentError(f"{name}: cannot take from {count} things.")
    return count


def _shuffled(key: Key, x: Array, axis: int) -> Array:
    """Sort by random words, often enough that size**3 outcomes leave few ties."""
    for _ in range(math.ceil(3 * math.log(x.size or 1, 2**32 - 1))):
        key, for_round = key.split()
        _, x = lax.sort_key_val(bits(for_round, x.shape, WORD), x, axis)
    return x


@placeable
def permutation(key: ArrayLike, x: ArrayLike, axis: int = 0, independent: bool = False) -> Array:
    """`x`, or `arange(x)` for an integer, shuffled along `axis`: each line alike, or `independent`.

    >>> from plax import random
    >>> print(random.permutation(random.key(1), 5))
    [3 2 0 1 4]
    """
    words, x = as_key(key, "permutation"), as_array(x, "permutation")
    if not x.ndim:
        x = xp.arange(_count(x, "permutation"))
    axis = as_axis(axis, x.ndim, "permutation")
    if independent or x.ndim == 1:
        return _shuffled(words, x, axis)
    return xp.take(x, _shuffled(words, xp.arange(x.shape[axis]), 0), axis, mode="clip")


def _check_enough(name: str, shape: Shape, count: int, replace: bool) -> None:
    if math.prod(shape) > count and not (replace and count):
        how, way_out = ("", "") if replace else (" without replacement", "\nPass replace=True.")
        raise ArgumentError(f"{name}: cannot draw {math.prod(shape)} of {count}{how}.{way_out}")


def _best(key: Key, logits: Array, count: int, axis: int, mode: str | None) -> Array:
    """Positions drawn one after another, along a last axis: the greatest after Gumbel noise."""
    noisy = logits + gumbel(key, logits.shape, logits.dtype, mode)
    return lax.top_k(xp.moveaxis(noisy, axis, -1), count)[1]


@operation
def choice(
    key: ArrayLike,
    a: ArrayLike,
    shape: Any = (),
    replace: bool = True,
    p: ArrayLike | None = None,
    axis: int = 0,
    mode: str | None = None,
) -> Array:
    """Slices of `a` along `axis`, or integers below `a`, drawn evenly or in proportion to `p`."""
    words, pool, shape = as_key(key, "choice"), as_array(a, "choice"), as_ints(shape, "choice")
    count = pool.shape[as_axis(axis, pool.ndim, "choice")] if pool.ndim else _count(pool, "choice")
    _check_enough("choice", shape, count, replace)
    weights = None if p is None else lax.stop_gradient(as_real(p, "choice"))
    if weights is not None and weights.shape != (count,):
        raise ShapeError(f"choice: p needs a weight for each of {count}, got {weights._type}.")

    draws = math.prod(shape)
    if not draws:
        positions = xp.zeros(shape, int)
    elif weights is None and replace:
        positions = randint(key, shape, 0, count)
    elif weights is None:
        positions = _shuffled(words, xp.arange(count), 0)[:draws]
    elif replace:
        totals = xp.cumsum(weights)
        positions = xp.searchsorted(totals, totals[-1] * (1 - words.fractions(shape, totals.dtype)))
    else:
        positions = _best(words, lax.log(weights), draws, 0, mode)
    positions = xp.reshape(positions, shape).astype(int)
    return xp.take(pool, positions, axis, mode="clip") if pool.ndim else positions


@placeable
def categorical(
    key: ArrayLike,
    logits: ArrayLike,
    axis: int = -1,
    shape: Any = None,
    replace: bool = True,
    mode: str | None = None,
) -> Array:
    """Positions along `axis`, drawn with the probabilities `softmax(logits, axis)`.

    `shape` ends with the other axes of `logits`. Without `replace`, the positions along its first
    axes all differ.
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
        noise = gumbel(words, draws + scores.shape, scores.dtype, mode)
        return xp.argmax(scores + noise, len(draws) + axis)
    positions = _best(words, scores, math.prod(draws), axis, mode)
    return xp.reshape(xp.moveaxis(positions, -1, 0), shape)
