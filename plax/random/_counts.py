"""The Poisson, binomial and multinomial distributions.

Where the mean is small, they count arrivals one by one. Elsewhere they use Hörmann's transformed
rejection (1993), whose constants these are.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from plax import lax
from plax import numpy as xp
from plax._core.array import Array, ArrayLike, is_traced
from plax._core.dtypes import DTypeLike, as_dtype, is_wide
from plax._core.half_precision import promote_widened
from plax._core.operation import operation
from plax._core.promotion import cast
from plax.errors import ShapeError
from plax.random._cipher import Key, as_key
from plax.random._rejection import repeat
from plax.random._sampler import as_parameter, as_real, draw_dtype, draw_shape, placeable
from txpr.types import DTYPES, F32, FLOAT, KINDS, DType

__all__ = ["binomial", "multinomial", "poisson"]

_F64 = DTYPES["f64"]
_SMALL_MEAN = 10
_HALF_LOG_TAU = math.log(math.tau) / 2
# Beyond this many categories, compiling a loop over them is quicker than running it in Python.
_FEW_CATEGORIES = 32


def _as_fixed(name: str, dtype: DTypeLike, *parameters: ArrayLike) -> list[Array]:
    """Floats that are wide enough to count in, as far as `dtype`. A count has no derivative."""
    if is_wide(as_dtype(dtype, F32)):
        parameters = tuple(as_parameter(x, _F64, name) for x in parameters)
    floats, _ = promote_widened(name, parameters)
    return [cast(lax.stop_gradient(as_real(x, name)), x.dtype) for x in floats]


def _stirling_error(x: Array) -> Array:
    """`lgamma(x)` less Stirling's formula, for an `x` that is 1 or at least 2."""
    series = (1 / 12 - (1 / 360 - 1 / 1260 / x**2) / x**2) / x
    return xp.where(x == 1, 1 - _HALF_LOG_TAU, series)


def _lgamma_excess(x: Array, step: Array) -> Array:
    """`lgamma(x + step)` less Stirling's formula at `x` and `step * log(x)`, which would cancel."""
    t = step / x
    log_ratio = lax.log1p(t)
    # For a short step the two terms cancel too, and leave this series.
    series = step * t * (1 / 2 - t * (1 / 6 - t * (1 / 12 - t / 20)))
    leading = xp.where(abs(t) < 0.01, series, (x + step) * log_ratio - step)
    return leading - log_ratio / 2 + _stirling_error(x + step)


def _arrivals(key: Key, limit: Array, wait: Callable[[Key], tuple[Key, Array]]) -> Array:
    """How many waits fit in `limit`; -1 if that is negative or NaN."""

    def step(state: tuple[Key, Array, Array]) -> tuple[Key, Array, Array]:
        key, time, count = state
        key, gap = wait(key)
        return key, time + gap, count + (time <= limit)

    zeros = xp.zeros_like(limit)
    return repeat(step, lambda state: state[1] <= limit, (key, zeros, zeros - 1))[2]


class _Hat(NamedTuple):
    """The curve from which candidates are drawn. One under the `squeeze` needs no further test."""

    a: Array
    b: Array
    centre: Array
    height: Array
    squeeze: Array


def _under(
    key: Key, hat: _Hat, log_mass: Callable[[Array], Array], is_needed: Array, drawn: DType
) -> Array:
    """Counts by rejection, from uniforms that are `drawn` in that dtype."""

    def step(state: tuple[Key, Array, Array]) -> tuple[Key, Array, Array]:
        key, is_pending, count = state
        key, *parts = key.split(3)
        u, v = (cast(part.fractions(count.shape, drawn), count.dtype) for part in parts)
        margin = 0.5 - abs(u - 0.5)
        k = lax.floor((2 * hat.a / margin + hat.b) * (u - 0.5) + hat.centre)
        level = lax.log(v * hat.height / (hat.a / margin**2 + hat.b))
        is_accepted = ((margin >= 0.07) & (v <= hat.squeeze)) | (level <= log_mass(k))
        # As in JAX, the last candidate that is accepted stands.
        return key, is_pending & ~is_accepted, xp.where(is_accepted, k, count)

    is_pending = xp.broadcast_to(xp.any(is_needed), is_needed.shape)
    return repeat(step, lambda state: state[1], (key, is_pending, xp.zeros_like(hat.centre)))[2]


@placeable
def poisson(key: ArrayLike, lam: ArrayLike, shape: Any = None, dtype: DTypeLike = None) -> Array:
    """Counts of independent events, of which `lam` are expected; -1 if that is negative or NaN."""
    words, (mean,) = as_key(key, "poisson"), _as_fixed("poisson", dtype, lam)
    dtype = draw_dtype("poisson", dtype, "iuf")
    mean = xp.broadcast_to(mean, draw_shape("poisson", shape, mean.shape))
    is_large = (mean >= _SMALL_MEAN) & (mean < math.inf)

    def wait(key: Key) -> tuple[Key, Array]:
        key, for_gap = key.split()
        return key, -lax.log(for_gap.fractions(mean.shape, F32))

    few = _arrivals(words, xp.where(mean < _SMALL_MEAN, mean, -1), wait)

    large = xp.where(is_large, mean, 1e5)
    b = 0.931 + 2.53 * lax.sqrt(large)
    height, squeeze = 1.1239 + 1.1328 / (b - 3.4), 0.9277 - 3.6224 / (b - 2)
    # Where floats skip whole numbers, candidates are counted from the mean.
    origin = xp.where(large > 1 / float(xp.finfo(large.dtype).eps), large, 0)
    centre = large - origin
    hat = _Hat(0.02483 * b - 0.059, b, centre + 0.43, height, squeeze)

    def log_mass(k: Array) -> Array:
        excess = _lgamma_excess(large, k - centre + 1)
        return xp.where(k < -origin, math.nan, -lax.log(large) / 2 - _HALF_LOG_TAU - excess)

    many = cast(origin, _F64) + _under(words, hat, log_mass, is_large, F32)
    return cast(xp.where(is_large, many, xp.where(mean == math.inf, mean, few)), dtype)


def _many_successes(key: Key, n: Array, p: Array, is_needed: Array, drawn: DType) -> Array:
    deviation = lax.sqrt(n * p * (1 - p))
    b = 1.15 + 2.53 * deviation
    a = 0.0248 * b + 0.01 * p - 0.0873
    hat = _Hat(a, b, n * p + 0.5, (2.83 + 5.1 / b) * deviation, 0.92 - 4.2 / b)
    mode = lax.floor((n + 1) * p)
    won, lost = mode + 1, n - mode + 1
    slope = lax.log(p / won * lost / (1 - p))
    errors = _stirling_error(won) + _stirling_error(lost)

    def log_mass(k: Array) -> Array:
        """Relative to that of the mode."""
        excess = _lgamma_excess(won, k - mode) + _lgamma_excess(lost, mode - k)
        return xp.where((k < 0) | (k > n), math.nan, (k - mode) * slope + errors - excess)

    return _under(key, hat, log_mass, is_needed, drawn)


def _successes(key: Key, trials: Array, p: Array, drawn: DType) -> Array:
    """A binomial sample for each element. It counts whichever of the two outcomes is the rarer."""
    n, rare = lax.floor(trials), xp.minimum(p, 1 - p)
    is_valid = (n >= 0) & (rare >= 0)
    is_counted = is_valid & (n < math.inf) & (rare > 0)
    is_large = is_counted & (trials * rare > _SMALL_MEAN)
    log_failure = lax.log1p(-xp.where(is_counted, rare, 1))

    def wait(key: Key) -> tuple[Key, Array]:
        for_gap, key = key.split()
        return key, lax.ceil(lax.log(for_gap.fractions(n.shape, drawn)) / log_failure)

    few = _arrivals(key, xp.where(is_counted & ~is_large, n, -1), wait)
    many = _many_successes(
        key, xp.where(is_large, n, 1e4), xp.where(is_large, rare, 0.5), is_large, drawn
    )
    count = xp.where(is_large, many, few)
    extreme = xp.where(is_valid, xp.where(p == 0, 0, n), math.nan)
    return xp.where(is_counted, xp.where(p < 0.5, count, n - count), extreme)


@operation
def binomial(
    key: ArrayLike, n: ArrayLike, p: ArrayLike, shape: Any = None, dtype: DTypeLike = None
) -> Array:
    """How many of `n` trials succeed, each with probability `p`, as floats; NaN out of range."""
    n, p = _as_fixed("binomial", dtype, n, p)
    dtype = draw_dtype("binomial", dtype, FLOAT, [p])
    shape = draw_shape("binomial", shape, n.shape, p.shape)
    n, p = xp.broadcast_to(n, shape), xp.broadcast_to(p, shape)
    return cast(_successes(as_key(key, "binomial"), n, p, p.dtype), dtype)


@operation
def multinomial(
    key: ArrayLike,
    n: ArrayLike,
    p: ArrayLike,
    *,
    shape: Any = None,
    dtype: DTypeLike = None,
    unroll: int | bool = 1,
) -> Array:
    """How many of `n` trials fall in each category along the last axis of `p`, and of `shape`."""
    name = "multinomial"
    trials, p = _as_fixed(name, dtype, n, p)
    dtype = draw_dtype(name, dtype, "fiu", [p])
    # Integers must add up to `n` exactly, also where float32 skips some.
    n = trials if KINDS[dtype] == FLOAT else _as_fixed(name, _F64, n)[0]
    if not p.ndim:
        raise ShapeError(f"{name}: p needs a last axis of categories, got {p.type}.")
    shape = draw_shape(name, shape, (*n.shape, 1), p.shape)
    p = xp.moveaxis(xp.broadcast_to(p, shape), -1, 0)
    # Each category takes its share of the trials that the earlier ones have left.
    shares = xp.where(p == 0, 0, xp.clip(p / lax.cumsum(p, 0, reverse=True), 0, 1))
    shares = cast(shares, n.dtype)
    left, keys = xp.broadcast_to(n, shape[:-1]), as_key(key, name).spawn(shape[-1:])

    def take(left: Array, category: tuple[Key, Array]) -> tuple[Array, Array]:
        count = _successes(category[0], left, category[1], p.dtype)
        return left - count, count

    if len(p) > _FEW_CATEGORIES or any(is_traced(x) for x in (left, shares, keys.low)):
        _, counts = lax.scan(take, left, (keys, shares), unroll=unroll)
    else:
        counts = xp.zeros_like(shares)
        for i, category in enumerate(zip(keys.unstacked(), shares, strict=True)):
            left, count = take(left, category)
            counts = counts.at[i].set(count)
    return cast(xp.moveaxis(counts, 0, -1), dtype)
