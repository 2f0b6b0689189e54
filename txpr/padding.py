"""Padding on the host, and compositions of primitives for padding rules."""

import functools
import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from txpr.axes import LENGTH, Axis, Padded, capacities
from txpr.builder import bind, current
from txpr.compose import broadcast, convert, iota, reshape, select
from txpr.lists import without
from txpr.primitive import Values
from txpr.tape import Op
from txpr.types import I32, ArrayType, NDArray, Shape, bounds, dilated
from txpr.values import Literal, Value

START: Value = Literal(LENGTH, 0)
# What XLA asks of an address on the CPU, and the size from which meeting that repays its cost.
_ALIGNMENT = 64
_ALIGNED_FROM_BYTES = 2**16


def extended(array: NDArray, shape: Shape) -> NDArray:
    """`array`, continued with zeros to this `shape`. XLA can use a large result without a copy."""
    real = tuple(map(slice, array.shape))
    if array.nbytes < _ALIGNED_FROM_BYTES:
        whole = np.zeros(shape, array.dtype)
    else:
        memory = np.empty(math.prod(shape) * array.itemsize + _ALIGNMENT, np.uint8)
        whole = np.ndarray(shape, array.dtype, memory, -memory.ctypes.data % _ALIGNMENT)
        for axis, size in enumerate(array.shape):
            whole[(*real[:axis], slice(size, None))] = np.zeros((), array.dtype)
    whole[real] = array
    return whole


def cropped(array: NDArray, shape: Shape) -> NDArray:
    """A view of the start of `array`, of this `shape`."""
    return array[tuple(map(slice, shape))] if shape else array


def again(op: Op, operands: Values, /, **changes: Any) -> Values:
    """Record `op` on operands of other shapes, with `changes` to its parameters."""
    return current().record(op.primitive, operands, {**op.params, **changes}, op.regions)


def replaced(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def resized(x: Value, shape: Shape) -> Value:
    """`x` cut off, or continued with zeros, at the end of each axis."""
    if x.shape == shape:
        return x
    if (kept := tuple(map(min, x.shape, shape))) != x.shape:
        x = bind("slice", x, starts=(0,) * x.ndim, stops=kept, strides=(1,) * x.ndim)
    if kept == shape:
        return x
    padding = tuple((0, size - own, 0) for own, size in zip(kept, shape, strict=True))
    return bind("pad", x, Literal(x.type.with_shape(()), 0), padding=padding)


def sharded_like(x: Value, original: Value) -> Value:
    """`x`, which is the padded form of the `original`, with the sharding in the type of that."""
    if x.type.is_plain and original.type.is_plain:
        return x
    return current().cast(x, x.type.with_sharding(original.type.sharding))


def at_least(x: Value, shape: Iterable[int]) -> Value:
    """`x`, continued with zeros along the axes that are shorter than in `shape`."""
    return resized(x, tuple(map(max, x.shape, shape)))


def is_real(axes: Sequence[Axis], along: Iterable[int]) -> Value | None:
    """Which elements are not in the padding of the axes at `along`. None if they have none."""
    masks = []
    for position in along:
        if (axis := axes[position]).varies:
            line = (axis.capacity,)
            mask = iota(line, 0, I32) < broadcast(axis.length, line, ())
            masks.append(broadcast(mask, capacities(axes), [position]))
    return functools.reduce(operator.and_, masks) if masks else None


def filled(x: Padded, filler: Any, along: Iterable[int]) -> Value:
    """`x` with a number, or a scalar value, in the padding of the axes at `along`."""
    if (mask := is_real(x.axes, along)) is None:
        return x.value
    if not isinstance(filler, Value):
        filler = Literal(x.value.type.with_shape(()), filler)
    return select(mask, x.value, broadcast(filler, mask.shape, ()))


def take(x: Value, indices: Value, axis: int) -> Value:
    """The slices of `x` at `indices` along `axis`, as `numpy.take` has them in its mode "clip"."""
    rank = x.ndim - 1 + indices.ndim
    return bind(
        "gather",
        x,
        reshape(indices, (*indices.shape, 1)),
        sizes=replaced(x.shape, axis, 1),
        window_dims=without(range(rank), range(axis, axis + indices.ndim)),
        collapsed=(axis,),
        index_map=(axis,),
    )


def progression(start: Value, step: Value, count: int) -> Value:
    """A vector of `count` indices, given the first and the step as scalars."""
    line = (count,)
    return broadcast(start, line, ()) + iota(line, 0, I32) * broadcast(step, line, ())


def spread_out(x: Value, filler: Value, start: Value, step: Value, size: int, axis: int) -> Value:
    """An array of `filler` with this `size` along `axis`, where `x` stands from `start` on."""
    offsets, apart = progression(-start, Literal(LENGTH, 1), size), broadcast(step, (size,), ())
    sources = offsets / apart
    is_taken = (offsets >= 0) & (sources * apart).equals(offsets) & (sources < x.shape[axis])
    taken = take(x, sources, axis)
    return select(
        broadcast(is_taken, taken.shape, [axis]), taken, broadcast(filler, taken.shape, ())
    )


def flipped(x: Padded, along: Iterable[int]) -> Value:
    """`x` with its real elements in the opposite order along the axes at `along`."""
    value, fixed = x.value, []
    for position in along:
        if (axis := x.axes[position]).varies:
            backwards = progression(axis.length - 1, Literal(LENGTH, -1), axis.capacity)
            value = take(value, backwards, position)
        else:
            fixed.append(position)
    return bind("rev", value, axes=tuple(fixed)) if fixed else value


def _with_gaps(axes: Sequence[Axis]) -> Sequence[Axis]:
    """The first axes, up to the last one whose padding lies between real elements."""
    last = max((i for i, axis in enumerate(axes) if axis.varies), default=0)
    return axes[: last + 1] if last else ()


def coordinates(index: Value, axes: Sequence[Axis]) -> list[Value]:
    """For each row-major `index` among the real elements, its position along each of the `axes`."""
    found = []
    for axis in reversed(axes[1:]):
        length = broadcast(axis.length, index.shape, ())
        found.append(bind("rem", index, length))
        index = index / length
    return [index, *reversed(found)]


def merged(x: Value, first: int, axes: Sequence[Axis]) -> Value:
    """Make the `axes` of `x`, which stand from `first` on, into one with its padding at the end."""
    shape = (*x.shape[:first], math.prod(capacities(axes)), *x.shape[first + len(axes) :])
    if outer := _with_gaps(axes):
        count = math.prod(capacities(outer))
        rows = reshape(x, (*x.shape[:first], count, *x.shape[first + len(outer) :]))
        source, *inner = coordinates(iota((count,), 0, I32), outer)
        for axis, position in zip(outer[1:], inner, strict=True):
            source = source * axis.capacity + position
        x = take(rows, source, first)
    return reshape(x, shape)


def divided(x: Value, first: int, axes: Sequence[Axis]) -> Value:
    """Undo `merged`: make the axis `first` of `x` into the `axes`."""
    before, after = x.shape[:first], x.shape[first + 1 :]
    x = resized(x, (*before, math.prod(capacities(axes)), *after))
    if not (outer := _with_gaps(axes)):
        return reshape(x, (*before, *capacities(axes), *after))
    grid = capacities(outer)
    source = iota(grid, 0, I32)
    for position, axis in enumerate(outer[1:], 1):
        source = source * broadcast(axis.length, grid, ()) + iota(grid, position, I32)
    rows = reshape(x, (*before, math.prod(grid), *capacities(axes[len(outer) :]), *after))
    return take(rows, source, first)


def total_length(axes: Sequence[Axis]) -> Value:
    """The sum of the true sizes, which is a literal if none varies."""
    fixed: Value = Literal(LENGTH, sum(axis.size for axis in axes if not axis.varies))
    return sum((axis.length for axis in axes if axis.varies), fixed)


def window_at(x: Value, starts: Values, axes: Sequence[Axis], strides: Shape) -> Value:
    """A slice of `x` that has these `axes`, of which the real part must lie inside `x`."""
    spans = tuple(map(dilated, capacities(axes), strides))
    ends = [
        int(start.scalar) + own if isinstance(start, Literal) else size + own if axis.varies else 0
        for start, axis, own, size in zip(starts, axes, spans, x.shape, strict=True)
    ]
    x = at_least(x, ends)
    firsts = tuple(int(start.scalar) for start in starts if isinstance(start, Literal))
    if len(firsts) < len(starts):
        x, firsts = bind("dynamic_slice", x, *starts, sizes=spans), (0,) * x.ndim
    stops = tuple(map(operator.add, firsts, spans))
    return bind("slice", x, starts=firsts, stops=stops, strides=strides)


class Offset(NamedTuple):
    """Where an array is to start along an axis. If known, `limit` bounds that either side of 0."""

    start: Value = START
    limit: int | None = None


def placed_at(
    x: Value, filler: Value, offsets: Sequence[Offset], steps: Shape, shape: Shape
) -> Value:
    """An array of `filler` that holds `x` at `offsets`, as far as that lies in the `shape`."""
    padding, firsts = [], list[Value]()
    for (start, limit), step, own, size in zip(offsets, steps, x.shape, shape, strict=True):
        rest = size - dilated(own, step)
        if isinstance(start, Literal):
            before = int(start.scalar)
            padding.append((before, rest - before, step - 1))
            firsts.append(START)
        else:
            before, after = (size, size) if limit is None else (limit, rest + limit)
            padding.append((before, after, step - 1))
            firsts.append(before - start)
    x = bind("pad", x, filler, padding=tuple(padding))
    return x if x.shape == shape else bind("dynamic_slice", x, *firsts, sizes=shape)


def last_start(whole: Axis, window: Axis, like: ArrayType) -> Value:
    """The greatest start at which `window` fits in `whole`, as an array of integers `like` that."""
    room, greatest = whole.length - window.length, bounds(like.dtype)[1]
    if greatest < bounds(I32)[1]:  # a limit that an index cannot hold is never reached
        room = bind("min", room, Literal(LENGTH, greatest))
    return broadcast(convert(room, like.dtype), like.shape, ())


def room_for(whole: Axis, window: Axis) -> int:
    """The size that `whole` needs for the padded `window` to fit wherever the real one does."""
    if window is whole or not window.varies:
        return max(whole.capacity, window.capacity)
    return whole.capacity + window.capacity
