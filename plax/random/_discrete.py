"""Bits, booleans and integers that take one draw each."""

from typing import Any

from plax import lax
from plax import numpy as xp
from plax._array import Array, ArrayLike
from plax._dtypes import DTypeLike, default, of_kind
from plax._entry import as_array, check_choice, from_number
from plax._promotion import cast
from plax.random._cipher import Key, as_key
from plax.random._sampler import as_real, draw_dtype, draw_shape, placeable, sampler
from txpr.primitives.checks import check_kind
from txpr.types import I32, INTEGER, ORDERED, DType, Shape, bounds

__all__ = ["bernoulli", "bits", "geometric", "rademacher", "randint"]


@sampler(kinds="u")
def bits(key: Key, shape: Shape = (), dtype: DTypeLike = None) -> Array:
    """Uniformly random unsigned integers."""
    return key.bits(shape, dtype)


@sampler()
def _fractions(key: Key, shape: Shape, dtype: DType) -> Array:
    return key.fractions(shape, dtype)


@placeable
def bernoulli(key: ArrayLike, p: ArrayLike = 0.5, shape: Any = None, mode: str = "low") -> Array:
    """Booleans, each true with probability `p`. Mode "high" draws twice the bits, for tiny `p`."""
    check_choice("bernoulli", "mode", mode, ("low", "high"))
    words, chance = as_key(key, "bernoulli"), as_real(p, "bernoulli")
    shape = draw_shape("bernoulli", shape, chance.shape)
    if mode == "low":
        return _fractions(words, shape, chance.dtype) < chance
    coarse, fine = _fractions(words, (2, *shape), chance.dtype)
    below: Array = fine * float(xp.finfo(chance.dtype).eps) < chance - coarse
    return below


@sampler(kinds="ifc")
def rademacher(key: Key, shape: Shape = (), dtype: DTypeLike = None) -> Array:
    """1 or -1, with equal probability."""
    return cast(xp.where(key.fractions(shape, default("f")) < 0.5, 1, -1), dtype)


def _limit(value: Any, dtype: DType) -> tuple[Array, Any]:
    """The integer of `dtype` nearest to `value`, and whether `value` lies above them all."""
    least, greatest = bounds(dtype)
    if type(value) is int:
        return from_number(min(max(value, least), greatest), dtype, False), value > greatest
    x = as_array(value, "randint", ORDERED)
    check_kind("randint", x._type, ORDERED, "a limit")
    if x._type.kind not in INTEGER:
        return cast(x, dtype), x >= float(greatest + 1)
    own_least, own_greatest = bounds(x.dtype)
    return cast(xp.clip(x, max(least, own_least), min(greatest, own_greatest)), dtype), x > greatest


@placeable
def randint(
    key: ArrayLike, shape: Any, minval: ArrayLike, maxval: ArrayLike, dtype: DTypeLike = None
) -> Array:
    """Integers from `minval` up to `maxval`, as far as `dtype` goes; `minval` if there are none."""
    dtype = draw_dtype("randint", dtype, INTEGER, (minval, maxval))
    (low, _), (high, is_beyond) = _limit(minval, dtype), _limit(maxval, dtype)
    shape = draw_shape("randint", shape, low.shape, high.shape)
    unsigned = of_kind("u", dtype.itemsize > I32.itemsize)
    start = cast(low, unsigned)
    span = xp.where(high > low, cast(high, unsigned) - start + is_beyond, 1)
    return cast(start + _below(as_key(key, "randint"), span, shape, unsigned), dtype)


@sampler("span", "u")
def _below(key: Key, span: Array, shape: Shape, dtype: DType) -> Array:
    """A number of two words modulo `span`. A `span` of 0 stands for the whole range."""
    high, low = (part.bits(shape, dtype) for part in key.split())
    base = lax.rem(lax.rem(2 ** (4 * dtype.itemsize), span) ** 2, span)
    span = xp.broadcast_to(span, shape)
    return lax.rem(lax.rem(high, span) * base + lax.rem(low, span), span)


@placeable
def geometric(key: ArrayLike, p: ArrayLike, shape: Any = None, dtype: DTypeLike = None) -> Array:
    """How many trials it takes to succeed, if each does with probability `p`."""
    words, chance = as_key(key, "geometric"), as_real(p, "geometric")
    u = words.positive_fractions(draw_shape("geometric", shape, chance.shape), chance.dtype)
    failures = lax.floor(lax.log(u) / lax.log1p(-chance))
    return cast(failures + 1, draw_dtype("geometric", dtype, INTEGER))
