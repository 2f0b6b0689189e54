"""Shuffling, and choosing among things."""

import math
from typing import Any

from plax import lax
from plax import numpy as xp
from plax._core.array import Array, ArrayLike
from plax._core.coercion import as_array, as_axis, as_int, as_ints
from plax._core.operation import operation
from plax._core.promotion import cast
from plax.errors import ArgumentError, ShapeError
from plax.random._cipher import WORD, Key, as_key
from plax.random._continuous import gumbel
from plax.random._discrete import bits, randint
from plax.random._sampler import as_real, draw_shape, placeable, sampler
from txpr.lists import without
from txpr.types import DTYPES, F32, DType, Shape

__all__ = ["categorical", "choice", "permutation"]

# Among more classes than this, a float32 fraction misplaces over a thousandth of the probability.
_MANY = 2**14
# Added to a logit beyond this, noise keeps too few digits to break ties.
_LARGE_LOGIT = 2.0**10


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


@sampler()
def _fine_gumbel(key: Key, shape: Shape, dtype: DType) -> Array:
    """`gumbel` of the same fractions with further digits, which seldom change the greatest."""
    shortfall = 1 - key.fractions(shape, dtype) - key.further_digits(shape)
    return -lax.log(-lax.log1p(-shortfall))


def _perturbed(key: Key, logits: Array, draws: Shape, axis: int, mode: str | None) -> Array:
    """`logits` plus Gumbel noise, for each of `draws`. The greatest along `axis` is a sample."""
    shape, peak = draws + logits.shape, lax.reduce_max(logits, [axis], keepdims=True)
    logits -= xp.where(xp.isfinite(peak) & (abs(peak) > _LARGE_LOGIT), peak, 0)
    if mode in (None, "low") and logits.dtype == F32 and logits.shape[axis] > _MANY:
        return logits + _fine_gumbel(key, shape, F32)
    return logits + gumbel(key, shape, logits.dtype, mode)


def _by_weight(key: Key, weights: Array, shape: Shape) -> Array:
    """Positions drawn with replacement, by where a fraction falls among the running totals."""
    fractions = key.fractions(shape, weights.dtype)
    if weights.dtype == F32 and weights.size > _MANY:
        weights = cast(weights, DTYPES["f64"])
        fractions = cast(fractions, weights.dtype) + key.further_digits(shape)
    totals = xp.cumsum(weights)
    return xp.searchsorted(totals, totals[-1] * (1 - fractions))


def _best(key: Key, logits: Array, count: int, axis: int, mode: str | None) -> Array:
    """Positions drawn one after another, along a last axis: the greatest after Gumbel noise."""
    return lax.top_k(xp.moveaxis(_perturbed(key, logits, (), axis, mode), axis, -1), count)[1]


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
        raise ShapeError(f"choice: p needs a weight for each of {count}, got {weights.type}.")

    draws = math.prod(shape)
    if not draws:
        positions = xp.zeros(shape, int)
    elif weights is None and replace:
        positions = randint(key, shape, 0, count)
    elif weights is None:
        positions = _shuffled(words, xp.arange(count), 0)[:draws]
    elif replace:
        positions = _by_weight(words, weights, shape)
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
        return xp.argmax(_perturbed(words, scores, draws, axis, mode), len(draws) + axis)
    positions = _best(words, scores, math.prod(draws), axis, mode)
    return xp.reshape(xp.moveaxis(positions, -1, 0), shape)
