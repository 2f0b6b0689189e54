"""Short compositions of primitives for rules and rewrites. None records work that does nothing."""

from collections.abc import Iterable, Sequence

from txpr.builder import bind
from txpr.lists import moving, without
from txpr.primitive import Values
from txpr.types import BOOL, DTYPES, KEY, Axes, DType, Flags, Shape, bit_width
from txpr.values import Literal, Operand, Value


def select(mask: Value, x: Operand, y: Operand, like: Value | None = None) -> Value:
    """`select`, where a number takes the type of the other branch or of `like`."""
    type = next(v.type for v in (x, y, like) if isinstance(v, Value))
    return bind("select", mask, *(v if isinstance(v, Value) else Literal(type, v) for v in (x, y)))


def convert(x: Value, dtype: DType) -> Value:
    return x if x.dtype == dtype else bind("convert_element_type", x, dtype=dtype)


def signed_bits(x: Value) -> Value:
    """The bits of `x`, as a signed integer of its width."""
    return bind("bitcast_convert_type", x, dtype=DTYPES[f"i{bit_width(x.dtype)}"])


def words_of_keys(keys: Value) -> Value:
    """The uint32 words of each of `keys` along a new last axis, in the order of `key_data`."""
    words = bind("bitcast_convert_type", keys, dtype=DTYPES["u32"])
    return bind("rev", words, axes=(keys.ndim,)) if keys.dtype == KEY else words


def keys_of_words(words: Value, dtype: DType) -> Value:
    """Undo `words_of_keys`, for keys of this `dtype`."""
    words = bind("rev", words, axes=(words.ndim - 1,)) if dtype == KEY else words
    return bind("bitcast_convert_type", words, dtype=dtype)


def reshape(x: Value, shape: Iterable[int]) -> Value:
    shape = tuple(shape)
    return x if x.shape == shape else bind("reshape", x, shape=shape)


def transpose(x: Value, permutation: Iterable[int]) -> Value:
    permutation = tuple(permutation)
    if permutation == tuple(range(x.ndim)):
        return x
    return bind("transpose", x, permutation=permutation)


def move_axis(x: Value, source: int, destination: int) -> Value:
    return transpose(x, moving(x.ndim, [source], [destination]))


def merge_first(x: Value, axis: int) -> Value:
    """Make the first axis the outer part of `axis`, which counts among the others."""
    size, *shape = x.shape
    axis %= len(shape)
    shape[axis] *= size
    return reshape(move_axis(x, 0, axis), shape)


def broadcast(x: Value, shape: Shape, dims: Iterable[int]) -> Value:
    """Broadcast to `shape`, with axis `i` of `x` becoming axis `dims[i]`."""
    dims = tuple(dims)
    if x.shape == shape and dims == tuple(range(x.ndim)):
        return x
    if isinstance(x, Literal):
        type = x.type.with_shape(shape)
        return Literal(type if x.type.is_plain else type.joined(x.type.sharding.manual), x.scalar)
    return bind("broadcast_in_dim", x, shape=shape, dims=dims)


def unreduce(x: Value, shape: Shape, axes: Axes) -> Value:
    """Broadcast along the `axes` of `shape` that a reduction took away."""
    return broadcast(x, shape, without(range(len(shape)), axes))


def total(x: Value, axes: Iterable[int]) -> Value:
    """The sum over `axes`; of a mask, whether any element is set."""
    axes = tuple(axes)
    return bind("reduce_or" if x.dtype == BOOL else "reduce_sum", x, axes=axes) if axes else x


def slice_axis(x: Value, start: int, stop: int, axis: int) -> Value:
    if (start, stop) == (0, x.shape[axis]):
        return x
    starts = tuple(start if i == axis else 0 for i in range(x.ndim))
    stops = tuple(stop if i == axis else size for i, size in enumerate(x.shape))
    return bind("slice", x, starts=starts, stops=stops, strides=(1,) * x.ndim)


def concatenate(parts: Sequence[Value], axis: int) -> Value:
    return parts[0] if len(parts) == 1 else bind("concatenate", *parts, axis=axis)


def iota(shape: Shape, axis: int, dtype: DType) -> Value:
    return bind("iota", shape=shape, axis=axis, dtype=dtype)


def add_batch(x: Value, size: int) -> Value:
    """`size` copies of `x` along a new first axis."""
    return broadcast(x, (size, *x.shape), range(1, x.ndim + 1))


def all_batched(operands: Values, batched: Flags, size: int) -> list[Value]:
    """Give the batch axis to those operands that lack it."""
    return [x if has else add_batch(x, size) for x, has in zip(operands, batched, strict=True)]


def batched_as(operands: Values, have: Flags, need: Flags, size: int) -> list[Value]:
    """Give the batch axis to those operands that `need` it and do not `have` it."""
    triples = zip(operands, have, need, strict=True)
    return [add_batch(x, size) if needs and not has else x for x, has, needs in triples]
