"""The Poisson, binomial and multinomial distributions.

Where the mean is small, they count arrivals one by one. Elsewhere they use Hörmann's transformed
rejection (1993), whose constants these are.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from plax import lax
from plax import numpy as xp
from plax._core.array import Array, ArrayLike, is_traced
from plax._core.dtypes import DTypeLike, as_dtype, is_wide
from plax._core.half_precision import promote_widened
from plax._core.operation import operation
from plax._core.promotion import cast
from plax.errors import ShapeError
from plax.random._cipher import Key
from plax.random._generators import as_key
from plax.random._rejection import while_pending
from plax.random._sampler import as_parameter, as_real, draw_dtype, draw_shape, with_out_sharding
from txpr.types import DTYPES, F32, FLOAT, KINDS, DType

__all__ = ["binomial", "multinomial", "poisson"]

_F64 = DTYPES["f64"]
_SMALL_MEAN = 10
_HALF_LOG_TAU = math.log(math.tau) / 2
# Beyond this many categories, compiling a loop over them is quicker than running it in Python.
_FEW_CATEGORIES = 32


def _count_parameters(name: str, dtype: DTypeLike, *parameters: ArrayLike) -> list[Array]:
    """The parameters as floats that are wide enough for counts of `dtype`, with no gradient."""
    if is_wide(as_dtype(dtype, F32)):
        parameters = tuple(as_parameter(x, _F64, name) for x in parameters)
    floats, _ = promote_widened(name, parameters)
    return [cast(lax.stop_gradient(as_real(x, name)), x.dtype) for x in floats]


def _stirling_error(x: Array) -> Array:
    """`lgamma(x)` less Stirling's formula, for an `x` that is 1 or at least 2."""
    series = (1 / 12 - (1 / 360 - 1 / 1260 / x**2) / x**2) / x
    return xp.where(x == 1, 1 - _HALF_LOG_TAU, series)


def _lgamma_excess(x: Array, step: Array) -> Array:
    """`lgamma(x + step)` less Stirling's formula at `x` and `step * log(x)`.

    Those large terms cancel in a ratio of probabilities, so they are never computed.
    """
    t = step / x
    log_ratio = lax.log1p(t)
    # For a short step the two terms cancel too, and leave this series.
    series = step * t * (1 / 2 - t * (1 / 6 - t * (1 / 12 - t / 20)))
    leading = xp.where(abs(t) < 0.01, series, (x + step) * log_ratio - step)
    return leading - log_ratio / 2 + _stirling_error(x + step)


def _count_arrivals(key: Key, limit: Array, wait: Callable[[Key], tuple[Key, Array]]) -> Array:
    """How many successive waiting times fit in `limit`; -1 if that is negative or NaN."""

    def step(state: tuple[Key, Array, Array]) -> tuple[Key, Array, Array]:
        key, time, count = state
        key, gap = wait(key)
        return key, time + gap, xp.where(time <= limit, count + 1, count)

    zeros = xp.zeros_like(limit)
    return while_pending(step, lambda state: state[1] <= limit, (key, zeros, zeros - 1))[2]


class _Hat(NamedTuple):
    """The function that bounds the distribution from above, with Hörmann's names.

    `a` and `b` give its shape, `c` its centre and `alpha` its height. A candidate whose second
    uniform is below `v_r` is mostly accepted at once, without computing its probability.
    """

    a: Array
    b: Array
    c: Array
    alpha: Array
    v_r: Array


def _transformed_rejection(
    key: Key, hat: _Hat, log_mass: Callable[[Array], Array], is_needed: Array, uniform_dtype: DType
) -> Array:
    """Counts drawn under `hat` and accepted by `log_mass`. Nothing is drawn if none `is_needed`."""

    def step(state: tuple[Key, Array, Array]) -> tuple[Key, Array, Array]:
        key, is_pending, count = state
        key, *parts = key.split(3)
        u, v = (cast(part.fractions(count.shape, uniform_dtype), count.dtype) for part in parts)
        us = 0.5 - abs(u - 0.5)
        k = lax.floor((2 * hat.a / us + hat.b) * (u - 0.5) + hat.c)
        level = lax.log(v * hat.alpha / (hat.a / us**2 + hat.b))
        is_accepted = ((us >= 0.07) & (v <= hat.v_r)) | (level <= log_mass(k))
        # As in JAX, the last candidate that is accepted stands.
        return key, is_pending & ~is_accepted, xp.where(is_accepted, k, count)

    is_pending = xp.broadcast_to(xp.any(is_needed), is_needed.shape)
    return while_pending(step, lambda state: state[1], (key, is_pending, xp.zeros_like(hat.c)))[2]


@with_out_sharding
def poisson(
    key: ArrayLike, lam: ArrayLike, shape: Sequence[int] | None = None, dtype: DTypeLike = None
) -> Array:
    """Sample from the Poisson distribution: how many independent events occur in an interval.

    Args:
        key: A random key.
        lam: The expected number of events, which may be an array.
        shape: The shape of the result, by default that of `lam`, which must broadcast to it.
        dtype: An integer or floating dtype, by default int32.
        out_sharding: How to shard the result. It does not change the values.

    Returns:
        Counts, which have no derivative. They are -1 where `lam` is negative or NaN.
    """
    words, (mean,) = as_key(key, "poisson"), _count_parameters("poisson", dtype, lam)
    dtype = draw_dtype("poisson", dtype, "iuf")
    mean = xp.broadcast_to(mean, draw_shape("poisson", shape, mean.shape))
    is_large = (mean >= _SMALL_MEAN) & (mean < math.inf)

    def wait(key: Key) -> tuple[Key, Array]:
        key, for_gap = key.split()
        return key, -lax.log(for_gap.fractions(mean.shape, F32))

    few = _count_arrivals(words, xp.where(mean < _SMALL_MEAN, mean, -1), wait)

    large = xp.where(is_large, mean, 1e5)
    b = 0.931 + 2.53 * lax.sqrt(large)
    alpha, v_r = 1.1239 + 1.1328 / (b - 3.4), 0.9277 - 3.6224 / (b - 2)
    # Where floats skip whole numbers, candidates are counted from the mean.
    origin = xp.where(large > 1 / float(xp.finfo(large.dtype).eps), large, 0)
    centre = large - origin
    hat = _Hat(0.02483 * b - 0.059, b, centre + 0.43, alpha, v_r)

    def log_mass(k: Array) -> Array:
        excess = _lgamma_excess(large, k - centre + 1)
        return xp.where(k < -origin, math.nan, -lax.log(large) / 2 - _HALF_LOG_TAU - excess)

    many = cast(origin, _F64) + _transformed_rejection(words, hat, log_mass, is_large, F32)
    return cast(xp.where(is_large, many, xp.where(mean == math.inf, mean, few)), dtype)


def _binomial_by_rejection(
    key: Key, n: Array, p: Array, is_needed: Array, uniform_dtype: DType
) -> Array:
    """Binomial samples by Hörmann's algorithm BTRS, for `p <= 0.5` and a large `n * p`."""
    deviation = lax.sqrt(n * p * (1 - p))
    b = 1.15 + 2.53 * deviation
    a = 0.0248 * b + 0.01 * p - 0.0873
    hat = _Hat(a, b, n * p + 0.5, (2.83 + 5.1 / b) * deviation, 0.92 - 4.2 / b)
    mode = lax.floor((n + 1) * p)
    won, lost = mode + 1, n - mode + 1
    slope = lax.log(p / won * lost / (1 - p))
    errors = _stirling_error(won) + _stirling_error(lost)

    def log_mass(k: Array) -> Array:
        """The logarithm of the mass at `k` over the mass at the mode."""
        excess = _lgamma_excess(won, k - mode) + _lgamma_excess(lost, mode - k)
        return xp.where((k < 0) | (k > n), math.nan, (k - mode) * slope + errors - excess)

    return _transformed_rejection(key, hat, log_mass, is_needed, uniform_dtype)


def _binomial(key: Key, trials: Array, p: Array, uniform_dtype: DType) -> Array:
    """A binomial sample for each element. It counts whichever of the two outcomes is the rarer."""
    n, rare = lax.floor(trials), xp.minimum(p, 1 - p)
    is_valid = (n >= 0) & (rare >= 0)
    is_counted = is_valid & (n < math.inf) & (rare > 0)
    is_large = is_counted & (trials * rare > _SMALL_MEAN)
    log_failure = lax.log1p(-xp.where(is_counted, rare, 1))

    def wait(key: Key) -> tuple[Key, Array]:
        for_gap, key = key.split()
        return key, lax.ceil(lax.log(for_gap.fractions(n.shape, uniform_dtype)) / log_failure)

    few = _count_arrivals(key, xp.where(is_counted & ~is_large, n, -1), wait)
    many = _binomial_by_rejection(
        key, xp.where(is_large, n, 1e4), xp.where(is_large, rare, 0.5), is_large, uniform_dtype
    )
    count = xp.where(is_large, many, few)
    extreme = xp.where(is_valid, xp.where(p == 0, 0, n), math.nan)
    return xp.where(is_counted, xp.where(p < 0.5, count, n - count), extreme)


@operation
def binomial(
    key: ArrayLike,
    n: ArrayLike,
    p: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike = None,
) -> Array:
    """Sample from the binomial distribution: how many of `n` independent trials succeed.

    Args:
        key: A random key.
        n: The number of trials, rounded down if it is a float.
        p: The probability that each succeeds.
        shape: The shape of the result, to which the parameters must broadcast. By default theirs.
        dtype: A floating dtype. The default is float32, or float64 if `p` is.

    Returns:
        Counts as floats, which have no derivative. They are NaN where `n` is negative or `p` is
        outside 0 to 1.
    """
    n, p = _count_parameters("binomial", dtype, n, p)
    dtype = draw_dtype("binomial", dtype, FLOAT, [p])
    shape = draw_shape("binomial", shape, n.shape, p.shape)
    n, p = xp.broadcast_to(n, shape), xp.broadcast_to(p, shape)
    return cast(_binomial(as_key(key, "binomial"), n, p, p.dtype), dtype)


@operation
def multinomial(
    key: ArrayLike,
    n: ArrayLike,
    p: ArrayLike,
    *,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike = None,
    unroll: int | bool = 1,
) -> Array:
    """Sample from the multinomial distribution: how many of `n` trials fall in each category.

    Args:
        key: A random key.
        n: The number of trials, which broadcasts against the leading axes of `p`.
        p: The probabilities of the categories, along the last axis. They are divided by their sum.
        shape: The shape of the result, with the axis of categories last. By default it is the one
            to which the parameters broadcast.
        dtype: A floating or integer dtype. The default is float32, or float64 if `p` is.
        unroll: How far to unroll the loop over categories, as for `lax.scan`. It does not change
            the values.

    Returns:
        Counts that sum to `n` along the last axis. They have no derivative.
    """
    name = "multinomial"
    trials, p = _count_parameters(name, dtype, n, p)
    dtype = draw_dtype(name, dtype, "fiu", [p])
    # Integers must add up to `n` exactly, also where float32 skips some.
    n = trials if KINDS[dtype] == FLOAT else _count_parameters(name, _F64, n)[0]
    if not p.ndim:
        raise ShapeError(f"{name}: p needs a last axis of categories, got {p.type}.")
    shape = draw_shape(name, shape, (*n.shape, 1), p.shape)
    p = xp.moveaxis(xp.broadcast_to(p, shape), -1, 0)
    # Each category takes its share of the trials that the earlier ones have left.
    shares = xp.where(p == 0, 0, xp.clip(p / lax.cumsum(p, 0, reverse=True), 0, 1))
    shares = cast(shares, n.dtype)
    remaining, keys = xp.broadcast_to(n, shape[:-1]), as_key(key, name).spawn(shape[-1:])

    def take(remaining: Array, category: tuple[Key, Array]) -> tuple[Array, Array]:
        count = _binomial(category[0], remaining, category[1], p.dtype)
        return remaining - count, count

    if len(p) > _FEW_CATEGORIES or any(is_traced(x) for x in (remaining, shares, keys[0])):
        _, counts = lax.scan(take, remaining, (keys, shares), unroll=unroll)
    else:
        counts = xp.zeros_like(shares)
        for i, category in enumerate(zip(keys.unstacked(), shares, strict=True)):
            remaining, count = take(remaining, category)
            counts = counts.at[i].set(count)
    return cast(xp.moveaxis(counts, 0, -1), dtype)
