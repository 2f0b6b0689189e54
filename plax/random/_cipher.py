"""The form of a key that samplers compute with, and its random bits by the Threefry cipher.

Threefry (Salmon et al., 2011) is used in counter mode: element `i` of a draw is the counter `i`,
encrypted with the key. So no element depends on another, and a sharded draw has the same values as
an unsharded one.
"""

from __future__ import annotations

from typing import ClassVar, NamedTuple, Self

import numpy as np

from plax import lax
from plax import numpy as xp
from plax._base.options import options
from plax._core.array import Array
from plax._core.dispatch import apply, apply_all
from plax._core.promotion import align, cast
from txpr.types import DTYPES, F32, KEY, ArrayType, DType, Shape

WORD, TWO_WORDS = DTYPES["u32"], DTYPES["u64"]


def joined(high: Array, low: Array) -> Array:
    return (cast(high, TWO_WORDS) << 32) | cast(low, TWO_WORDS)


class Key(tuple[Array, ...]):
    """A key as a named tuple of its uint32 words. Each generator has a subclass.

    The words may be arrays, for many keys at once. Their axes then come last in each draw.
    """

    __slots__ = ()
    dtype: ClassVar[DType]

    @classmethod
    def of(cls, keys: Array) -> Self:
        """The words of typed keys or of raw ones."""
        raw = keys if keys.dtype == WORD else apply("bitcast_convert_type", keys, dtype=WORD)
        return cls(*lax.unstack(raw, -1))

    @classmethod
    def seeded(cls, high: Array, low: Array) -> Self:
        """The key for the seed that has these two words."""
        raise NotImplementedError

    def raw(self) -> Array:
        return xp.stack(self, -1)

    def typed(self) -> Array:
        return apply("bitcast_convert_type", self.raw(), dtype=self.dtype)

    def spawn(self, shape: Shape) -> Self:
        """An array of fresh keys of this shape."""
        raise NotImplementedError

    def folded(self, data: Array) -> Self:
        """A fresh key for each uint32 `data`."""
        raise NotImplementedError

    def bits(self, shape: Shape, dtype: DType) -> Array:
        """Unsigned integers in which every bit is random."""
        raise NotImplementedError

    def spare_bits(self, shape: Shape) -> Array:
        """Random uint32s that are independent of the `bits` of this shape."""
        raise NotImplementedError

    def unstacked(self) -> list[Self]:
        return [type(self)(*words) for words in zip(*map(lax.unstack, self), strict=True)]

    def split(self, count: int = 2) -> list[Self]:
        return self.spawn((count,)).unstacked()

    def fractions(self, shape: Shape, dtype: DType) -> Array:
        """Floats of 32 bits or more, from 0 up to 1 in steps of their `eps`."""
        digits, unsigned = np.finfo(dtype).nmant, np.dtype(f"u{dtype.itemsize}")
        # Random digits under the exponent of 1 are a number from 1 up to 2.
        mantissa = self.bits(shape, unsigned) >> (8 * dtype.itemsize - digits)
        one = np.ones((), dtype).view(unsigned).item()
        return lax.bitcast_convert_type(mantissa | one, dtype) - 1

    def further_digits(self, shape: Shape) -> Array:
        """Floats below one step of the float32 `fractions`, to extend those by 23 random bits."""
        return (cast(self.spare_bits(shape) >> 9, F32) + 0.5) * 2.0**-46

    def positive_fractions(self, shape: Shape, dtype: DType) -> Array:
        """Floats above 0 and up to 1, which have a finite logarithm."""
        drawn = self.fractions(shape, dtype)
        return xp.where(drawn == 0, 1, drawn)


class _TwoWords(NamedTuple):
    high: Array
    low: Array


class ThreefryKey(_TwoWords, Key):
    __slots__ = ()
    dtype = KEY

    @classmethod
    def of(cls, keys: Array) -> Self:
        """The words of typed keys, raw keys or 64-bit integers."""
        if keys.dtype == WORD:
            return super().of(keys)
        both = apply("bitcast_convert_type", keys, dtype=TWO_WORDS)
        return cls(cast(both >> 32, WORD), cast(both, WORD))

    @classmethod
    def seeded(cls, high: Array, low: Array) -> Self:
        return cls(high, low)

    def typed(self) -> Array:
        return apply("bitcast_convert_type", joined(*self), dtype=KEY)

    def folded(self, data: Array) -> Self:
        return self.encrypt(0, data)

    def encrypt(self, high: Array | int, low: Array | int) -> Self:
        """The encryption of the 64-bit counter with these two words. It is itself a fresh key."""
        return type(self)(*apply_all("threefry2x32", align("random", (*self, high, low)), (), {}))

    def spawn(self, shape: Shape) -> Self:
        """An array of fresh keys of this shape, from the counters 0, 1, 2 and so on."""
        size = ArrayType(shape, WORD).size
        if not options.threefry_partitionable:
            words = self._words_in_halves(2 * size)
            return type(self)(*lax.unstack(words.reshape(*shape, 2, *self.high.shape), len(shape)))
        if not shape:
            return self.encrypt(0, 0)
        counters = lax.iota(WORD if size <= 2**32 else TWO_WORDS, size)
        counters = lax.reshape(counters, shape + (1,) * self.high.ndim)
        return self.encrypt(0, counters) if size <= 2**32 else self.encrypt(*self.of(counters))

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
            flat = joined(words[:size], words[size:])
        else:
            parts = xp.stack([cast(words >> shift, dtype) for shift in range(0, 32, width)], 1)
            flat = parts.reshape(len(words) * 32 // width, *self.high.shape)[:size]
        return flat.reshape(shape + self.high.shape)

    def bits(self, shape: Shape, dtype: DType) -> Array:
        if not options.threefry_partitionable:
            return self._bits_in_halves(shape, dtype)
        high, low = self.spawn(shape)
        return joined(high, low) if dtype == TWO_WORDS else cast(high ^ low, dtype)

    def spare_bits(self, shape: Shape) -> Array:
        """They come from the same blocks of the cipher, and so cost little."""
        return self.spawn(shape).low
