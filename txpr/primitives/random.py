"""Threefry-2x32, the block cipher behind every random number (Salmon et al., 2011)."""

import functools
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from txpr.builder import bind_all
from txpr.compose import all_batched
from txpr.errors import DTypeError
from txpr.factors import (
    Factors,
    along,
)
from txpr.primitive import Primitive, Types, Values, primitive
from txpr.tangents import Tangent
from txpr.tape import Op
from txpr.types import DTYPES, Flags, NDArray, describe
from txpr.values import Value

Words = TypeVar("Words", Value, NDArray, int)

_PARITY = 0x1BD11BDA
_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_GROUPS = 5
# Up to this many words, the hundred calls of NumPy cost more than their work.
_FEW = 128


def threefry_rounds(
    key0: Words,
    key1: Words,
    a: Words,
    b: Words,
    *,
    one: int = 1,
    wrap: Callable[[Words], Words] = lambda words: words,
) -> tuple[Words, Words]:
    """Encrypt the counter `(a, b)`. Written out, the twenty rounds fuse into their consumer.

    `one` has 1 in each word, and `wrap` cuts each to 32 bits, for words that do neither themselves.
    """
    keys = (key0, key1, key0 ^ key1 ^ (_PARITY * one))
    a, b = a + keys[0], wrap(b + keys[1])
    for group in range(_GROUPS):
        for bits in _ROTATIONS[group % 2]:
            a = a + b
            b = wrap(a ^ ((b << bits) | (b >> (32 - bits))))
        a, b = a + keys[(group + 1) % 3], wrap(b + keys[(group + 2) % 3] + (group + 1) * one)
    return wrap(a), b


def _in_one_integer(arrays: Sequence[NDArray]) -> list[NDArray]:
    """Each array as one Python integer with 64 bits to a word, so that no carry meets the next."""
    shape, length = arrays[0].shape, 8 * arrays[0].size
    one, mask = _in_each_word(arrays[0].size)
    data = np.array(arrays, "<u8").tobytes()
    words = [int.from_bytes(data[i * length : (i + 1) * length], "little") for i in range(4)]
    key0, key1, a, b = words
    results = threefry_rounds(key0, key1, a, b, one=one, wrap=mask.__and__)
    return [np.ndarray(shape, "<u8", x.to_bytes(length, "little")) for x in results]


@functools.cache
def _in_each_word(count: int) -> tuple[int, int]:
    """The integers that have a 1, and 32 set bits, in each of `count` words of 64 bits."""
    one = int.from_bytes((1).to_bytes(8, "little") * count, "little")
    return one, 0xFFFFFFFF * one


@primitive("threefry2x32")
class Threefry(Primitive):
    """Elementwise over two words of key and two of counter."""

    def infer_types(self, types: Types, regions: tuple[()]) -> Types:
        if len(types) != 4 or len(set(types)) != 1 or types[0].dtype != DTYPES["u32"]:
            raise DTypeError(
                f"{self.name}: needs four uint32 arrays of one shape, got {describe(types)}."
            )
        return types[:2]

    def factors(self, op: Op) -> Factors:
        return along(op, ())

    def evaluate(self, arrays: Sequence[NDArray], regions: tuple[()]) -> Sequence[NDArray]:
        return _in_one_integer(arrays) if arrays[0].size <= _FEW else threefry_rounds(*arrays)

    def jvp_op(
        self, op: Op, primals: Values, tangents: Sequence[Tangent]
    ) -> tuple[Values, Sequence[Tangent]]:
        raise AssertionError("threefry2x32 has no operand to perturb")

    def batch_op(self, op: Op, operands: Values, batched: Flags, size: int) -> tuple[Values, Flags]:
        return bind_all(self.name, all_batched(operands, batched, size)), (True, True)

    def count_flops(self, op: Op) -> int:
        per_group = 5 * len(_ROTATIONS[0]) + 3
        return (4 + _GROUPS * per_group) * op.results[0].type.size

    def independent_axes(self, op: Op) -> int:
        return op.results[0].ndim
