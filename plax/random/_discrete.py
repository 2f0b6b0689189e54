"""Bits, booleans and integers, from samplers that need no rejection loop."""

from __future__ import annotations

from collections.abc import Sequence

from plax import lax
from plax import numpy as xp
from plax._core.array import Array, ArrayLike, is_traced
from plax._core.buffers import to_host
from plax._core.coercion import as_array, from_number
from plax._core.dtypes import DTypeLike, default, of_kind
from plax._core.promotion import cast, converted
from plax._core.static_arguments import check_choice
from plax.random._cipher import Key
from plax.random._generators import as_key
from plax.random._sampler import as_real, draw_dtype, draw_shape, sampler, with_out_sharding
from txpr.primitives.checks import check_kind
from txpr.types import F32, I32, INTEGER, ORDERED, DType, Shape, bounds

__all__ = ["bernoulli", "bits", "geometric", "rademacher", "randint"]

# A step of a float32 fraction is over a thousandth of any chance below this.
_RARE = 2.0**-13


@sampler(kinds="u")
def bits(key: Key, shape: Shape = (), dtype: DTypeLike = None) -> Array:
    """Sample unsigned integers in which every bit is random.

    Args:
        key: A random key.
        shape: The shape of the result. Static under `jit`.
        dtype: An unsigned integer dtype, by default uint32.
        out_sharding: How to shard the result. It does not change the values.

    Returns:
        Independent samples, uniform over the whole range of `dtype`.
    """
    return key.bits(shape, dtype)


@sampler()
def _fractions(key: Key, shape: Shape, dtype: DType) -> Array:
    return key.fractions(shape, dtype)


@sampler()
def _further_digits(key: Key, shape: Shape, dtype: DType) -> Array:
    return key.further_digits(shape)


@with_out_sharding
def bernoulli(
    key: ArrayLike, p: ArrayLike = 0.5, shape: Sequence[int] | None = None, mode: str = "low"
) -> Array:
    """Sample booleans that are each true with probability `p`.

    Args:
        key: A random key.
        p: The probability of True, which may be an array. A very small one is still honoured.
        shape: The shape of the result, by default that of `p`, which must broadcast to it.
        mode: "low" compares `p` with one uniform float. "high" draws twice the bits, to resolve `p`
            more finely, and gives other samples.
        out_sharding: How to shard the result. It does not change the values.

    Returns:
        Independent booleans, such as a mask for dropout.

    Examples:
        >>> from plax import random
        >>> print(random.bernoulli(random.key(0), 0.5, (4,)))
        [False False  True  True]
    """
    check_choice("bernoulli", "mode", mode, ("low", "high"))
    words, chance = as_key(key, "bernoulli"), as_real(p, "bernoulli")
    shape = draw_shape("bernoulli", shape, chance.shape)
    if mode == "high":
        coarse, fine = _fractions(words, (2, *shape), chance.dtype)
        return xp.less(fine * float(xp.finfo(chance.dtype).eps), chance - coarse)
    coarse = _fractions(words, shape, chance.dtype)
    if chance.dtype != F32 or (not is_traced(chance) and (to_host(chance) >= _RARE).all()):
        return coarse < chance
    return xp.where(chance < _RARE, _further_digits(words, shape, F32), 0) < chance - coarse


@sampler(kinds="ifc")
def rademacher(key: Key, shape: Shape = (), dtype: DTypeLike = None) -> Array:
    """Sample random signs.

    Args:
        key: A random key.
        shape: The shape of the result. Static under `jit`.
        dtype: A signed integer, floating or complex dtype, by default int32.
        out_sharding: How to shard the result. It does not change the values.

    Returns:
        Independent samples that are 1 or -1, with equal probability.
    """
    return cast(xp.where(key.fractions(shape, default("f")) < 0.5, 1, -1), dtype)


def _clamped_limit(value: ArrayLike, dtype: DType) -> tuple[Array, Array | bool]:
    """The integer of `dtype` nearest to `value`, and whether `value` lies above them all."""
    least, greatest = bounds(dtype)
    if type(value) is int:
        return from_number(min(max(value, least), greatest), dtype, False), value > greatest
    x = as_array(value, "randint", ORDERED)
    check_kind("randint", x.type, ORDERED, "a limit")
    if x.type.kind not in INTEGER:
        return cast(x, dtype), x >= float(greatest + 1)
    own_least, own_greatest = bounds(x.dtype)
    return cast(xp.clip(x, max(least, own_least), min(greatest, own_greatest)), dtype), x > greatest


@with_out_sharding
def randint(
    key: ArrayLike,
    shape: Sequence[int],
    minval: ArrayLike,
    maxval: ArrayLike,
    dtype: DTypeLike = None,
) -> Array:
    """Sample integers uniformly from `minval` up to, but not including, `maxval`.

    Args:
        key: A random key.
        shape: The shape of the result, to which the limits must broadcast. Static under `jit`.
        minval, maxval: The limits, which may be arrays. They are clamped to the range of `dtype`,
            and a `maxval` beyond it lets its greatest value be drawn.
        dtype: An integer dtype. The default is int32, or int64 if a limit is a 64-bit plax array.
        out_sharding: How to shard the result. It does not change the values.

    Returns:
        Independent samples. Where `maxval` is not above `minval`, the result is `minval`.

    Examples:
        >>> from plax import random
        >>> print(random.randint(random.key(0), (5,), 1, 7))
        [2 1 3 2 6]
    """
    dtype = draw_dtype("randint", dtype, INTEGER, (minval, maxval))
    (low, _), (high, is_beyond) = _clamped_limit(minval, dtype), _clamped_limit(maxval, dtype)
    shape = draw_shape("randint", shape, low.shape, high.shape)
    unsigned = of_kind("u", dtype.itemsize > I32.itemsize)
    start = cast(low, unsigned)
    # If `maxval` lies beyond the dtype, then `high`, its greatest value, can be drawn too.
    end = cast(high, unsigned) + converted(is_beyond, unsigned, "randint")
    span = xp.where(high > low, end - start, 1)
    return cast(start + _below(as_key(key, "randint"), span, shape, unsigned), dtype)


@sampler("span", "u")
def _below(key: Key, span: Array, shape: Shape, dtype: DType) -> Array:
    """Integers below `span`, where 0 stands for the whole range.

    JAX's formula is meant to take a number of two words modulo `span`. But if that needs more than
    half a word, `base` wraps to 0, and only the low word counts.
    """
    high, low = (part.bits(shape, dtype) for part in key.split())
    base = lax.rem(lax.rem(2 ** (4 * dtype.itemsize), span) ** 2, span)
    spans = xp.broadcast_to(span, shape)
    drawn = lax.rem(lax.rem(high, spans) * base + lax.rem(low, spans), spans)

    # The words past the last whole multiple of `span` make as many results likelier than the rest.
    surplus = lax.rem(-span, span)
    is_uneven = xp.minimum(surplus, span - surplus) > 2 ** (8 * dtype.itemsize - 11)
    if not is_traced(is_uneven) and not is_uneven.any():
        return drawn
    # Those words are replaced, so that all others keep JAX's numbers. Their low half is still even.
    return xp.where(
        is_uneven & (low > ~surplus),
        _scaled_fraction(spans, high, low << 4 * dtype.itemsize),
        drawn,
    )


def _scaled_fraction(span: Array, high: Array, low: Array) -> Array:
    """The whole part of `span` times the fraction whose digits are these two words."""
    carry = cast(lax.mulhi(low, span) > ~(high * span), span.dtype)
    return lax.mulhi(high, span) + carry


@with_out_sharding
def geometric(
    key: ArrayLike, p: ArrayLike, shape: Sequence[int] | None = None, dtype: DTypeLike = None
) -> Array:
    """Sample from the geometric distribution: the number of trials up to the first success.

    Args:
        key: A random key.
        p: The probability that each trial succeeds, above 0 and at most 1.
        shape: The shape of the result, by default that of `p`, which must broadcast to it.
        dtype: An integer dtype, by default int32.
        out_sharding: How to shard the result. It does not change the values.

    Returns:
        Counts from 1 up, since the success itself is counted. Their mean is `1 / p`.
    """
    words, chance = as_key(key, "geometric"), as_real(p, "geometric")
    u = words.positive_fractions(draw_shape("geometric", shape, chance.shape), chance.dtype)
    failures = lax.floor(lax.log(u) / lax.log1p(-chance))
    return cast(failures + 1, draw_dtype("geometric", dtype, INTEGER))
