"""Random bits from a state, in just the order in which XLA's own generators give them.

A state is two or three uint64s: a key, and then a counter.
"""

import functools
import math
import typing
from collections.abc import Sequence
from typing import Any, TypeAlias

from txpr.builder import bind_all, build
from txpr.compose import (
    add_batch,
    broadcast,
    concatenate,
    convert,
    iota,
    reshape,
    slice_axis,
)
from txpr.errors import DTypeError
from txpr.interpret import run
from txpr.primitive import Primitive, Types, Values, primitive
from txpr.tangents import Tangent
from txpr.tape import Op, Tape
from txpr.types import DTYPES, ArrayType, DType, Flags, NDArray, Shape, describe
from txpr.values import Literal, Value

_U32, _U64 = DTYPES["u32"], DTYPES["u64"]
# The constants of Philox-4x32 (Salmon et al., 2011).
_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85
_PHILOX_ROUNDS = 10

Algorithm: TypeAlias = typing.Literal["philox", "threefry"]


def _halves(x: Value) -> tuple[Value, Value]:
    """The low and the high 32 bits of `x`."""
    return convert(x, _U32), convert(x >> 32, _U32)


def _joined(low: Value, high: Value) -> Value:
    return convert(low, _U64) | (convert(high, _U64) << 32)


def _interleaved(parts: Values, shape: Shape, axis: int) -> Value:
    """An element of each part in turn along `axis`, for as many as `shape` has room for."""
    before, after = shape[: axis + 1], shape[axis + 1 :]
    count = -(-before[-1] // len(parts))
    apart = [reshape(x, (*before[:-1], count, 1, *after)) for x in parts]
    whole = reshape(concatenate(apart, axis + 1), (*before[:-1], count * len(parts), *after))
    return slice_axis(whole, 0, shape[axis], axis)


def _threefry(state: Values, shape: Shape, is_wide: bool) -> tuple[Value, Values]:
    key, counter, *rest = state
    shape = shape or (1,)
    even = [axis for axis, size in enumerate(shape) if size % 2 == 0]
    axis = even[0] if even else shape.index(max(shape))
    halved = (*shape[:axis], -(-shape[axis] // 2), *shape[axis + 1 :])
    count = math.prod(shape if is_wide else halved)
    counters = broadcast(counter, (count,), ()) + iota((count,), 0, _U64)
    keys = [broadcast(half, (count,), ()) for half in _halves(key)]
    words = bind_all("threefry2x32", [*keys, *_halves(counters)])
    bits = _joined(*words) if is_wide else _interleaved(words, shape, axis)
    return bits, [key, counter + count, *rest]


def philox(state: Values, shape: Shape, is_wide: bool) -> tuple[Value, Values]:
    """The bits of Philox-4x32 for an array of this `shape`, as a vector, and the next state.

    A state of two words takes the high half of its counter from the key. The words may be arrays,
    for many states at once, whose axes then come after that of the vector.
    """
    key, low, high = (*state, state[0])[:3]
    size = math.prod(shape)
    count = -(-size // (2 if is_wide else 4))

    def advanced(low: Value, high: Value, by: Value) -> tuple[Value, Value]:
        moved = low + by
        return moved, high + convert(moved < by, _U64)

    steps = iota((count, *key.shape), 0, _U64)
    (a, b), (c, d) = map(_halves, advanced(add_batch(low, count), add_batch(high, count), steps))
    keys = _halves(key)
    for _ in range(_PHILOX_ROUNDS):
        low_a, high_a = _halves(convert(a, _U64) * _MULTIPLIERS[0])
        low_c, high_c = _halves(convert(c, _U64) * _MULTIPLIERS[1])
        first, second = (add_batch(x, count) for x in keys)
        a, b, c, d = high_c ^ b ^ first, low_c, high_a ^ d ^ second, low_a
        keys = keys[0] + _KEY_STEPS[0], keys[1] + _KEY_STEPS[1]
    words = [_joined(a, b), _joined(c, d)] if is_wide else [a, b, c, d]
    following = [key, *advanced(low, high, Literal(key.type, count))]
    return _interleaved(words, (size, *key.shape), 0), following[: len(state)]


def generated(state: Value, shape: Shape, dtype: DType, algorithm: Algorithm) -> list[Value]:
    """Record the next state and an array of uint32 or uint64, by elementwise primitives."""
    words = [reshape(slice_axis(state, i, i + 1, 0), ()) for i in range(state.shape[0])]
    generate = philox if algorithm == "philox" else _threefry
    bits, following = generate(words, shape, dtype == _U64)
    return [concatenate([reshape(x, (1,)) for x in following], 0), reshape(bits, shape)]


@functools.lru_cache(maxsize=64)
def _generating_tape(state: ArrayType, **params: Any) -> Tape:
    return build("generated", [state], functools.partial(generated, **params))


@primitive("rng_bit_generator")
class BitGenerator(Primitive):
    """Gives the next state and the bits. As in JAX, a batch is drawn whole from its first state."""

    mixes_lanes = True

    def infer_types(
        self, types: Types, regions: tuple[()], *, shape: Shape, dtype: DType, algorithm: Algorithm
    ) -> Types:
        if list(types) != [ArrayType((2,), _U64)] or dtype not in (_U32, _U64):
            raise DTypeError(
                f"{self.name}: makes uint32 or uint64 from a state u64[2], "
                f"not {dtype} from {describe(types)}."
            )
        return [types[0], ArrayType(shape, dtype)]

    def evaluate(
        self, arrays: Sequence[NDArray], regions: tuple[()], **params: Any
    ) -> Sequence[NDArray]:
        return run(_generating_tape(ArrayType(arrays[0].shape, _U64), **params), arrays)

    def jvp_op(
        self, op: Op, primals: Values, tangents: Sequence[Tangent]
    ) -> tuple[Values, Sequence[Tangent]]:
        raise AssertionError(f"{self.name} has no operand to perturb")

    def batch_op(self, op: Op, operands: Values, batched: Flags, size: int) -> tuple[Values, Flags]:
        (states,), bits_type = operands, op.results[1].type.stacked(size)
        if not size:
            return [states, Literal(bits_type, 0)], (True, True)
        first = reshape(slice_axis(states, 0, 1, 0), (2,))
        state, bits = bind_all(self.name, [first], **{**op.params, "shape": bits_type.shape})
        # Every state moves on, or a lane that came first later would repeat its earlier bits.
        return [states + add_batch(state - first, size), bits], (True, True)

    def unmixed_op(self, op: Op, operands: Values) -> Values:
        return generated(operands[0], **op.params)

    def count_flops(self, op: Op) -> int:
        return 3 * _PHILOX_ROUNDS * op.results[1].type.size
