"""The normal distribution between limits, by inverting its distribution function."""

import math
from typing import Any

from plax import lax
from plax import numpy as xp
from plax._array import Array, ArrayLike, to_host
from plax._dtypes import DTypeLike
from plax._promotion import cast
from plax._transforms.custom import custom_jvp
from plax.random._cipher import Key, as_key
from plax.random._sampler import as_parameter, draw_dtype, draw_shape, placeable, sampler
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
def _beyond(u: Array, near: Array, far: Array) -> Array:
    """The quantile `u` between two limits above `_TAIL`, by Newton's method on its logarithm."""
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


@_beyond.defjvp
def _beyond_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    # The mass below x is a weighted mean of those below the limits.
    (u, near, far), x = primals, _beyond(*primals)
    by_near, by_far = (lax.exp((x - limit) * (x + limit) / 2) for limit in (near, far))
    by_far = xp.where(far == math.inf, 0, by_far)
    return x, (1 - u) * by_near * tangents[1] + u * by_far * tangents[2]


def _inside(x: Array, lower: Array, upper: Array) -> Array:
    least = lax.nextafter(lax.stop_gradient(lower), math.inf)
    greatest = lax.nextafter(lax.stop_gradient(upper), -math.inf)
    return xp.where(x > greatest, greatest, xp.where(x < least, least, x))


@sampler("lower upper")
def _in_tail(key: Key, lower: Array, upper: Array, shape: Shape, dtype: DType) -> Array:
    wide = accumulator(dtype)
    u, low, high = (cast(x, wide) for x in (key.fractions(shape, dtype), lower, upper))
    is_above = low > 0
    from_near = xp.where(is_above | (u == 0), u, 1 - u)
    x = _beyond(from_near, xp.where(is_above, low, -high), xp.where(is_above, high, -low))
    return _inside(cast(xp.where(is_above, x, -x), dtype), lower, upper)


@sampler("lower upper")
def _in_bulk(key: Key, lower: Array, upper: Array, shape: Shape, dtype: DType) -> Array:
    low, high = (lax.erf(x / math.sqrt(2)) for x in (lower, upper))
    edge = 1 - float(xp.finfo(dtype).epsneg)
    level = xp.clip(key.fractions(shape, dtype) * (high - low) + low, -edge, edge)
    return _inside(math.sqrt(2) * lax.erf_inv(level), lower, upper)


@placeable
def truncated_normal(
    key: ArrayLike, lower: ArrayLike, upper: ArrayLike, shape: Any = None, dtype: DTypeLike = None
) -> Array:
    """Standard normal floats strictly between `lower` and `upper`, however far out those are."""
    name = "truncated_normal"
    dtype = draw_dtype(name, dtype, FLOAT, (lower, upper))
    low, high = as_parameter(lower, dtype, name), as_parameter(upper, dtype, name)
    request = as_key(key, name), low, high, draw_shape(name, shape, low.shape, high.shape), dtype
    bulk = _in_bulk(*request)

    def with_tails() -> Array:
        return xp.where(_is_far(low, high), _in_tail(*request), bulk)

    if low._trace is None and high._trace is None:
        return with_tails() if _is_far(to_host(low), to_host(high)).any() else bulk
    result: Array = lax.cond(xp.any(_is_far(low, high)), with_tails, lambda: bulk)
    return result


def _is_far(lower: Any, upper: Any) -> Any:
    return (lower >= _TAIL) | (upper <= -_TAIL)
