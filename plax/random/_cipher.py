"""Random bits from a key, by the Threefry block cipher in counter mode (Salmon et al., 2011).

Element `i` of a draw is the counter `i`, encrypted with the key. So no element depends on another,
and a sharded draw has the same values as an unsharded one.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from plax import lax
from plax import numpy as xp
from plax._base.options import options
from plax._core.array import Array
from plax._core.coercion import as_array
from plax._core.dispatch import apply, apply_all
from plax._core.promotion import align, cast
from plax.errors import DTypeError, ShapeError
from txpr.errors import warn
from txpr.types import DTYPES, F32, KEY, ArrayType, DType, Shape

WORD, TWO_WORDS = DTYPES["u32"], DTYPES["u64"]


def _joined(high: Array, low: Array) -> Array:
    return (cast(high, TWO_WORDS) << 32) | cast(low, TWO_WORDS)


class Key(NamedTuple):
    """A key as its two uint32 words, which is the form that samplers compute with.

    The words may be arrays, for many keys at once. Their axes then come last in each draw.
    """

    high: Array
    low: Array

    @staticmethod
    def of(keys: Array) -> Key:
        """The words of typed keys, raw keys or 64-bit integers."""
        if keys.dtype == WORD:
            return Key(*lax.unstack(keys, -1))
        both = apply("bitcast_convert_type", keys, dtype=TWO_WORDS)
        return Key(cast(both >> 32, WORD), cast(both, WORD))

    def raw(self) -> Array:
        return xp.stack([self.high, self.low], -1)

    def typed(self) -> Array:
        return apply("bitcast_convert_type", _joined(*self), dtype=KEY)

    def encrypt(self, high: Array | int, low: Array | int) -> Key:
        """The encryption of the 64-bit counter with these two words. It is itself a fresh key."""
        return Key(*apply_all("threefry2x32", align("random", (*self, high, low)), (), {}))

    def spawn(self, shape: Shape) -> Key:
        """An array of fresh keys of this shape, from the counters 0, 1, 2 and so on."""
        size = ArrayType(shape, WORD).size
        if not options.threefry_partitionable:
            words = self._words_in_halves(2 * size)
            return Key(*lax.unstack(words.reshape(*shape, 2, *self.high.shape), len(shape)))
        if not shape:
            return self.encrypt(0, 0)
        counters = lax.iota(WORD if size <= 2**32 else TWO_WORDS, size)
        counters = lax.reshape(counters, shape + (1,) * self.high.ndim)
        return self.encrypt(0, counters) if size <= 2**32 else self.encrypt(*Key.of(counters))

    def _words_in_halves(self, count: int) -> Array:
        """Random words as they are drawn without `threefry_partitionable`.

        The first half of the counters is paired with the second, and each block gives two words.
        """
        half = (count + 1) // 2
        first = lax.iota(WORD, half).reshape(half, *(1,) * self.high.ndim)
        second = xp.where(first + half < count, first + half, 0)
        return xp.concatenate(self.encrypt(first, second))[:count]

    def _bits_in_halves(self, shape: Shape, dtype: DType) -> Array:
        size, width = ArrayType(shape, dtype).size, 8 * dtype.itemsize
        words = self._words_in_halves((size * width + 31) // 32)
        if dtype == TWO_WORDS:
            flat = _joined(words[:size], words[size:])
        else:
            parts = xp.stack([cast(words >> shift, dtype) for shift in range(0, 32, width)], 1)
            flat = parts.reshape(len(words) * 32 // width, *self.high.shape)[:size]
        return flat.reshape(shape + self.high.shape)

    def unstacked(self) -> list[Key]:
        return list(map(Key, *map(lax.unstack, self)))

    def split(self, count: int = 2) -> list[Key]:
        return self.spawn((count,)).unstacked()

    def bits(self, shape: Shape, dtype: DType) -> Array:
        if not options.threefry_partitionable:
            return self._bits_in_halves(shape, dtype)
        high, low = self.spawn(shape)
        return _joined(high, low) if dtype == TWO_WORDS else cast(high ^ low, dtype)

    def fractions(self, shape: Shape, dtype: DType) -> Array:
        """Floats of 32 bits or more, from 0 up to 1 in steps of their `eps`."""
        digits, unsigned = np.finfo(dtype).nmant, np.dtype(f"u{dtype.itemsize}")
        # Random digits under the exponent of 1 are a number from 1 up to 2.
        mantissa = self.bits(shape, unsigned) >> (8 * dtype.itemsize - digits)
        one = np.ones((), dtype).view(unsigned).item()
        return lax.bitcast_convert_type(mantissa | one, dtype) - 1

    def further_digits(self, shape: Shape) -> Array:
        """Floats below one step of the float32 `fractions`, to extend those by 23 random bits.

        They come from the same block of the cipher, and so cost little, but are independent.
        """
        return (cast(self.spawn(shape).low >> 9, F32) + 0.5) * 2.0**-46

    def positive_fractions(self, shape: Shape, dtype: DType) -> Array:
        """Floats above 0 and up to 1, which have a finite logarithm."""
        drawn = self.fractions(shape, dtype)
        return xp.where(drawn == 0, 1, drawn)


def as_keys(value: Any, name: str) -> Array:
    """`value` as an array of typed keys or of raw ones."""
    keys = as_array(value, name)
    if keys.dtype == KEY or (keys.dtype == WORD and keys.shape[-1:] == (2,)):
        return keys
    raise (ShapeError if keys.dtype == WORD else DTypeError)(
        f"{name}: expected a key, typed or u32[2], got {keys.type}.\n"
        "Make one from a seed with random.key or random.PRNGKey."
    )


def _report_raw_key(name: str) -> None:
    message = (
        f"{name}: got a raw uint32 key, and the option legacy_prng_key is "
        f"{options.legacy_prng_key!r}.\nMake a typed one with random.key or random.wrap_key_data."
    )
    if options.legacy_prng_key == "error":
        raise DTypeError(message)
    warn(message, UserWarning)


def as_key(value: Any, name: str) -> Key:
    """`value`, which must be a single key, as a `Key`."""
    if type(value) is Key:
        return value
    key = as_keys(value, name)
    if key.dtype == WORD and options.legacy_prng_key != "allow":
        _report_raw_key(name)
    rank_of_one = 1 if key.dtype == WORD else 0
    if key.ndim > rank_of_one:
        raise ShapeError(
            f"{name}: expected one key, got the array of keys {key.type}.\n"
            "Take one of them, or map over them with vmap."
        )
    return Key.of(key)
