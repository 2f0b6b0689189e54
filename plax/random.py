"""Random numbers as pure functions of a key, with the same bits as JAX's for the same seed.

A key is two uint32 words. Use each key once, and `split` it to get more.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from plax import lax
from plax import numpy as xp
from plax._array import Array, ArrayLike
from plax._boundary import public
from plax._dispatch import apply_all
from plax._dtypes import DTypeLike, as_dtype, default
from plax._entry import as_array, as_ints
from plax._options import options
from plax._promotion import align, cast, converted, promote
from plax.errors import ArgumentError, DTypeError, ShapeError
from txpr.primitives.checks import check_kind
from txpr.types import DTYPES, FLOAT, INTEGER, ArrayType, DType, Shape

__all__ = ["PRNGKey", "bernoulli", "bits", "fold_in", "normal", "split", "uniform"]

_WORD, _TWO_WORDS = DTYPES["u32"], DTYPES["u64"]


def _encrypt(key: ArrayLike, high: Any, low: Array, name: str) -> list[Array]:
    """Two random words for each counter `(high, low)`."""
    words = as_array(key, name)
    if words._type is not ArrayType((2,), _WORD):
        raise (DTypeError if words.shape == (2,) else ShapeError)(
            f"{name}: expected a key, u32[2], got {words._type}.\n"
            "Make one with random.PRNGKey, and use vmap for several."
        )
    return apply_all("threefry2x32", align(name, (words[0], words[1], high, low)), (), {})


def _encrypt_positions(key: ArrayLike, shape: Shape, name: str) -> list[Array]:
    size = ArrayType(shape, _WORD).size
    if size <= 2**32:
        return _encrypt(key, 0, lax.iota(_WORD, size).reshape(shape), name)
    positions = lax.iota(_TWO_WORDS, size).reshape(shape)
    return _encrypt(key, cast(positions >> 32, _WORD), cast(positions, _WORD), name)


def _integer_scalar(value: ArrayLike, name: str) -> Array:
    x = as_array(value, name, INTEGER)
    if x.ndim or x._type.kind not in INTEGER:
        raise ArgumentError(f"{name}: expected an integer scalar, got {x._type}.")
    return x


@public
def PRNGKey(seed: ArrayLike) -> Array:  # noqa: N802
    """The key for an integer seed: its low 32 bits, as in JAX, unless it is a 64-bit plax array."""
    x = _integer_scalar(seed, "PRNGKey")
    is_wide = x.itemsize == 8 and (x is seed or options.enable_x64)
    high = cast(x >> 32, _WORD) if is_wide else xp.zeros((), _WORD)
    return xp.stack([high, cast(x, _WORD)])


@public
def split(key: ArrayLike, num: int | Sequence[int] = 2) -> Array:
    """`num` new keys."""
    return xp.stack(_encrypt_positions(key, as_ints(num, "split"), "split"), -1)


@public
def fold_in(key: ArrayLike, data: ArrayLike) -> Array:
    """A new key that depends on the low 32 bits of the integer `data`, such as a step number."""
    return xp.stack(_encrypt(key, 0, cast(_integer_scalar(data, "fold_in"), _WORD), "fold_in"))


@public
def bits(key: ArrayLike, shape: Sequence[int] = (), dtype: DTypeLike = None) -> Array:
    """Uniformly random unsigned integers."""
    type = ArrayType(as_ints(shape, "bits"), as_dtype(dtype, default("u")))
    check_kind("bits", type, "u", "the dtype")
    high, low = _encrypt_positions(key, type.shape, "bits")
    if type.dtype == _TWO_WORDS:
        return (cast(high, _TWO_WORDS) << 32) | cast(low, _TWO_WORDS)
    return cast(high ^ low, type.dtype)


def _float_dtype(dtype: DTypeLike, name: str) -> DType:
    check_kind(name, ArrayType((), as_dtype(dtype)), FLOAT, "the dtype")
    return as_dtype(dtype)


@public
def uniform(
    key: ArrayLike,
    shape: Sequence[int] = (),
    dtype: DTypeLike = None,
    minval: ArrayLike = 0.0,
    maxval: ArrayLike = 1.0,
) -> Array:
    """Floats from `minval` up to `maxval`."""
    dtype = _float_dtype(dtype, "uniform")
    digits, unsigned = xp.finfo(dtype).nmant, np.dtype(f"u{dtype.itemsize}")
    # Random digits under the exponent of 1 are a number from 1 up to 2.
    drawn = bits(key, shape, np.uint8 if digits < 8 else unsigned)
    mantissa = cast(drawn, unsigned) >> (8 * drawn.itemsize - digits)
    one = np.ones((), dtype).view(unsigned).item()
    unit = lax.bitcast_convert_type(mantissa | one, dtype) - 1
    low, high = (
        xp.broadcast_to(converted(x, dtype, "uniform"), unit.shape) for x in (minval, maxval)
    )
    scaled = unit * (high - low) + low
    return xp.where(scaled < low, low, scaled)


@public
def normal(key: ArrayLike, shape: Sequence[int] = (), dtype: DTypeLike = None) -> Array:
    """Floats from the standard normal distribution."""
    dtype = _float_dtype(dtype, "normal")
    above_minus_one = float(xp.finfo(dtype).epsneg) - 1
    return math.sqrt(2) * lax.erf_inv(uniform(key, shape, dtype, above_minus_one, 1))


@public
def bernoulli(key: ArrayLike, p: ArrayLike = 0.5, shape: Sequence[int] | None = None) -> Array:
    """Booleans, each true with probability `p`."""
    (chance,) = promote("bernoulli", (p,), "f")
    drawn = uniform(key, chance.shape if shape is None else shape, chance.dtype)
    return drawn < xp.broadcast_to(chance, drawn.shape)
