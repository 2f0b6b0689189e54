"""The normal distribution between limits, by inverting its distribution function."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from plax import lax
from plax import numpy as xp
from plax._core.array import Array, ArrayLike, is_traced
from plax._core.buffers import to_host
from plax._core.dtypes import DTypeLike
from plax._core.half_precision import is_narrow
from plax._transforms.custom.jvp import custom_jvp
from plax.random._cipher import Key
from plax.random._generators import as_key
from plax.random._sampler import (
    as_parameter,
    draw_dtype,
    draw_shape,
    rounded_between,
    sampler,
    with_out_sharding,
)
from txpr.types import FLOAT, DType, Shape, accumulator

__all__ = ["truncated_normal"]

# From this many deviations out, `erf` is too close to 1 to tell samples apart.
_TAIL = 3


def _hazard(x: Array) -> Array:
    """The normal density over the mass beyond `x >= _TAIL`, by Laplace's continued fraction."""
    result = x
    for depth in range(56 if x.itemsize == 8 else 14, 0, -1):
        result = x + depth / result
    return result


@custom_jvp
def _tail_quantile(u: Array, near: Array, far: Array) -> Array:
    """The quantile `u` between two limits above `_TAIL`, by Newton's method on the log mass."""
    first_hazard = _hazard(near)

    def log_share_above(x: Array, hazard: Array) -> Array:
        return (near - x) * (near + x) / 2 + lax.log(first_hazard / hazard)

    inside = xp.where(far == math.inf, 1, -lax.expm1(log_share_above(far, _hazard(far))))
    target = lax.log1p(-u * inside)
    x = lax.sqrt(near**2 - 2 * target)
    for _ in range(4 if x.itemsize == 8 else 2):
        hazard = _hazard(x)
        x += (log_share_above(x, hazard) - target) / hazard
    return x


@_tail_quantile.defjvp
def _tail_quantile_jvp(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    # The mass below x is a weighted mean of those below the limits.
    (u, near, far), x = primals, _tail_quantile(*primals)
    by_near, by_far = (lax.exp((x - limit) * (x + limit) / 2) for limit in (near, far))
    by_far = xp.where(far == math.inf, 0, by_far)
    return x, (1 - u) * by_near * tangents[1] + u * by_far * tangents[2]


def _strictly_inside(x: Array, lower: Array, upper: Array) -> Array:
    least = lax.nextafter(lax.stop_gradient(lower), math.inf)
    greatest = lax.nextafter(lax.stop_gradient(upper), -math.inf)
    return xp.where(x > greatest, greatest, xp.where(x < least, least, x))


@sampler("lower upper")
def _in_sliver(key: Key, lower: Array, upper: Array, shape: Shape, dtype: DType) -> Array:
    """Samples between limits that hold too little of the distribution for `erf` to resolve."""
    u, is_above = key.fractions(shape, dtype), lower > 0
    from_near = xp.where(is_above | (u == 0), u, 1 - u)
    x = _tail_quantile(
        from_near, xp.where(is_above, lower, -upper), xp.where(is_above, upper, -lower)
    )
    width = upper - lower
    under_line = lower + width * u * (1 - (lower + upper) * width * (1 - u) / 4)
    x = xp.where(_is_in_tail(lower, upper), xp.where(is_above, x, -x), under_line)
    return _strictly_inside(x, lower, upper)


@sampler("lower upper")
def _in_bulk(key: Key, lower: Array, upper: Array, shape: Shape, dtype: DType) -> Array:
    """Samples by `erf_inv` of a uniform float between the `erf` of each limit."""
    low, high = (lax.erf(x / math.sqrt(2)) for x in (lower, upper))
    edge = 1 - float(xp.finfo(dtype).epsneg)
    level = xp.clip(key.fractions(shape, dtype) * (high - low) + low, -edge, edge)
    return _strictly_inside(math.sqrt(2) * lax.erf_inv(level), lower, upper)


@with_out_sharding
def truncated_normal(
    key: ArrayLike,
    lower: ArrayLike,
    upper: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike = None,
) -> Array:
    """Sample from the standard normal distribution, restricted to an interval.

    Samples stay accurate however far into a tail the interval lies, and are differentiable in both
    limits.

    Args:
        key: A random key.
        lower, upper: The limits, in standard deviations. Either may be infinite.
        shape: The shape of the result, to which the parameters must broadcast. By default theirs.
        dtype: A floating dtype. The default is float32, or float64 if a parameter is.
        out_sharding: How to shard the result. It does not change the values.

    Returns:
        Independent samples strictly between `lower` and `upper`.
    """
    name = "truncated_normal"
    dtype = draw_dtype(name, dtype, FLOAT, (lower, upper))
    wide = accumulator(dtype)
    low, high = as_parameter(lower, wide, name), as_parameter(upper, wide, name)
    drawn = _between(as_key(key, name), low, high, draw_shape(name, shape, low.shape, high.shape))
    return rounded_between(drawn, dtype, low, high, is_open=True) if is_narrow(dtype) else drawn


def _between(key: Key, lower: Array, upper: Array, shape: Shape) -> Array:
    """Samples by `_in_bulk` or `_in_sliver`. The second runs only if some limits need it."""
    request = key, lower, upper, shape, lower.dtype
    bulk = _in_bulk(*request)

    def with_slivers() -> Array:
        return xp.where(_is_sliver(lower, upper), _in_sliver(*request), bulk)

    if not is_traced(lower) and not is_traced(upper):
        with np.errstate(all="ignore"):
            has_slivers = _is_sliver(to_host(lower), to_host(upper)).any()
        return with_slivers() if has_slivers else bulk
    result: Array = lax.cond(xp.any(_is_sliver(lower, upper)), with_slivers, lambda: bulk)
    return result


def _is_in_tail(lower: Any, upper: Any) -> Any:
    return (lower >= _TAIL) | (upper <= -_TAIL)


def _is_sliver(lower: Any, upper: Any) -> Any:
    """Whether the limits are far out, or so close that the density between them is a line."""
    thin = float(np.finfo(lower.dtype).eps) ** (1 / 3)
    return _is_in_tail(lower, upper) | (abs(upper - lower) < thin * abs(lower + upper) / 2)
