"""Random bits, in just the order in which XLA's own generators give them."""

import math
from collections.abc import Callable
from typing import TypeAlias

from lowering.importer.reader import Operation, import_rule
from lowering.importer.verbatim import verbatim
from txpr.builder import bind, bind_all
from txpr.compose import broadcast, concatenate, convert, iota, reshape, slice_axis
from txpr.errors import DTypeError
from txpr.primitive import Values
from txpr.types import DTYPES, Shape
from txpr.values import Literal, Value

_U32, _U64 = DTYPES["u32"], DTYPES["u64"]
# The constants of Philox-4x32 (Salmon et al., 2011).
_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85
_PHILOX_ROUNDS = 10

# (the state's words, the shape, whether of 64 bits) -> the bits, and the state's next words
_Generator: TypeAlias = Callable[[Values, Shape, bool], tuple[Value, Values]]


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


def _philox(state: Values, shape: Shape, is_wide: bool) -> tuple[Value, Values]:
    """Philox-4x32. A state of two words takes the high half of its counter from the key."""
    key, low, high = (*state, state[0])[:3]
    size = math.prod(shape)
    count = -(-size // (2 if is_wide else 4))

    def advanced(by: Value) -> tuple[Value, Value]:
        moved = broadcast(low, by.shape, ()) + by
        return moved, broadcast(high, by.shape, ()) + convert(moved < by, _U64)

    (a, b), (c, d) = map(_halves, advanced(iota((count,), 0, _U64)))
    keys = _halves(key)
    for _ in range(_PHILOX_ROUNDS):
        low_a, high_a = _halves(convert(a, _U64) * _MULTIPLIERS[0])
        low_c, high_c = _halves(convert(c, _U64) * _MULTIPLIERS[1])
        first, second = (broadcast(x, (count,), ()) for x in keys)
        a, b, c, d = high_c ^ b ^ first, low_c, high_a ^ d ^ second, low_a
        keys = keys[0] + _KEY_STEPS[0], keys[1] + _KEY_STEPS[1]
    words = [_joined(a, b), _joined(c, d)] if is_wide else [a, b, c, d]
    following = [key, *advanced(Literal(key.type, count))]
    return _interleaved(words, (size,), 0), following[: len(state)]


@import_rule("rng_bit_generator")
def _bits(op: Operation, state: Value) -> Values:
    """Import `rng_bit_generator`. Its default algorithm is Philox, as on XLA's CPU."""
    if state.dtype != _U64 or state.shape not in ((2,), (3,)):
        raise DTypeError(f"the state must be u64[2] or u64[3], got {state.type}.")
    generate: _Generator = _threefry if op["rng_algorithm"] == "THREE_FRY" else _philox
    output, width = op.types[1], 8 * op.types[1].dtype.itemsize
    words = [reshape(slice_axis(state, i, i + 1, 0), ()) for i in range(state.shape[0])]
    bits, following = generate(words, output.shape, width == 64)
    bits = reshape(convert(bits, DTYPES[f"u{width}"]), output.shape)
    return (
        concatenate([reshape(x, (1,)) for x in following], 0),
        bind("bitcast_convert_type", bits, dtype=output.dtype),
    )


@import_rule("rng")
def _draw(op: Operation, *operands: Value) -> Values:
    """Keep `stablehlo.rng` as it is. Its state is XLA's own, so each draw is an effect."""
    return verbatim(op, operands, "stablehlo.rng", has_effect=True)
