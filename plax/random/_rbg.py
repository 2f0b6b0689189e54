"""The generators `rbg` and `unsafe_rbg`, whose bits are those of `lax.rng_bit_generator`."""

from __future__ import annotations

import math
from typing import NamedTuple, Self

from plax import lax
from plax import numpy as xp
from plax._core.array import Array
from plax._core.dispatch import apply_composition
from plax._core.promotion import cast
from plax.random._cipher import TWO_WORDS, WORD, Key, ThreefryKey, joined
from txpr.primitives.bit_generator import philox
from txpr.types import KEYS, DType, Shape
from txpr.values import Value

# `unsafe_rbg` takes every tenth block of four words for a key.
_STRIDE = 10


class _FourWords(NamedTuple):
    key_low: Array
    key_high: Array
    counter_low: Array
    counter_high: Array


class RbgKey(_FourWords, Key):
    """Each half makes fresh keys as a Threefry key does."""

    __slots__ = ()
    dtype = KEYS["rbg"]

    @classmethod
    def seeded(cls, high: Array, low: Array) -> Self:
        return cls(high, low, high, low)

    def _halves(self) -> tuple[ThreefryKey, ThreefryKey]:
        return ThreefryKey(*self[:2]), ThreefryKey(*self[2:])

    def spawn(self, shape: Shape) -> Self:
        return type(self)(*(word for half in self._halves() for word in half.spawn(shape)))

    def folded(self, data: Array) -> Self:
        return type(self)(*(word for half in self._halves() for word in half.folded(data)))

    def bits(self, shape: Shape, dtype: DType) -> Array:
        if not self.key_low.ndim:
            return lax.rng_bit_generator(self.raw(), shape, dtype)[1]

        def from_each(*state: Value) -> list[Value]:
            return [philox(state, shape, dtype == TWO_WORDS)[0]]

        state = joined(self.key_high, self.key_low), joined(self.counter_high, self.counter_low)
        (flat,) = apply_composition(from_each, *state)
        return cast(flat, dtype).reshape(shape + self.key_low.shape)

    def spare_bits(self, shape: Shape) -> Array:
        """They are those that follow the `bits`."""
        return self.bits((2, *shape), WORD)[1]


class UnsafeRbgKey(RbgKey):
    """Fresh keys are random bits too, which nobody has shown to be independent of a draw's."""

    __slots__ = ()
    dtype = KEYS["unsafe_rbg"]

    def spawn(self, shape: Shape) -> Self:
        blocks = self.bits((math.prod(shape), _STRIDE, 4), WORD)[:, 0]
        return type(self)(*(x.reshape(shape + self.key_low.shape) for x in lax.unstack(blocks, 1)))

    def folded(self, data: Array) -> Self:
        block = self.seeded(xp.zeros_like(data), data).bits((_STRIDE, 4), WORD)[-1]
        return type(self)(*(x ^ y for x, y in zip(self, lax.unstack(block), strict=True)))
