"""Windows that slide over an array at fixed steps, and a way to fold them that suits any monoid."""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

from txpr.axes import AxisList, Outline, capacities
from txpr.builder import bind, current
from txpr.compose import broadcast, select
from txpr.errors import ShapeError
from txpr.factors import Factors, along
from txpr.passes.batch import batch
from txpr.primitive import Values
from txpr.primitives.slicing import Padding
from txpr.tape import Op, Tape
from txpr.types import BOOL, ArrayType, Shape, dilated
from txpr.values import Literal, Value

# An associative function of an earlier and a later element, each of which is several arrays.
Combine: TypeAlias = Callable[[Values, Values], Values]


def window_counts(shape: Shape, window: Shape, strides: Shape, dilation: Shape) -> Shape:
    """How many windows fit along each axis: none, where they are larger than the array."""
    return tuple(
        max((whole - dilated(size, apart)) // stride + 1, 0)
        for whole, size, stride, apart in zip(shape, window, strides, dilation, strict=True)
    )


def uniform_window(size: int) -> int:
    """A size for a window over a whole axis, which many sizes share and always leave room in."""
    return (1 << (size - 1).bit_length()) + 1


def window_axes(op: Op, axes: AxisList, outline: Outline) -> AxisList:
    """For padding: the axes along which `op` has its windows, over an array with these `axes`."""
    geometry = op.params["window"], op.params["strides"], op.params["dilation"]
    counts = window_counts(tuple(axis.size for axis in axes), *geometry)
    return tuple(
        axis if count == axis.size else outline.following(count, [axis], 1 / stride, count > 1)
        for axis, count, stride in zip(axes, counts, op.params["strides"], strict=True)
    )


def covered_shape(op: Op, axes: AxisList, windows: AxisList) -> Shape:
    """For padding: a shape for an array with these `axes`, in which just the padded `windows` fit.

    The real windows hold only real elements, so nothing needs a mask.
    """
    geometry = op.params["window"], op.params["strides"], op.params["dilation"]
    counts = window_counts(capacities(axes), *geometry)
    return tuple(
        axis.capacity
        if count == own.capacity
        else dilated(own.capacity, stride) + dilated(size, apart) - 1
        for axis, own, count, size, stride, apart in zip(
            axes, windows, counts, *geometry, strict=True
        )
    )


def check_positive(name: str, count: int, **settings: Sequence[int]) -> None:
    for role, entries in settings.items():
        if len(entries) != count or any(entry < 1 for entry in entries):
            raise ShapeError(
                f"{name}: {role} must be {count} positive integers, one for each axis that the "
                f"window moves along, got {tuple(entries)}."
            )


def fold_windows(
    combine: Combine, arrays: Values, window: Shape, strides: Shape, dilation: Shape
) -> Values:
    """Combine the elements of each window, in row-major order, by slices and in log depth.

    Overlapping windows share their partial results, so a window of size k costs O(log k) for each
    element.
    """
    counts = window_counts(arrays[0].shape, window, strides, dilation)
    for axis in reversed(range(len(counts))):
        if (window[axis], strides[axis]) != (1, 1):
            size = window[axis] if counts[axis] else 1
            arrays = _fold(combine, arrays, axis, counts[axis], size, strides[axis], dilation[axis])
    return arrays


def _fold(
    combine: Combine, arrays: Values, axis: int, count: int, size: int, stride: int, apart: int
) -> Values:
    def every(step: int, start: int, length: int) -> Values:
        return [_strided(x, axis, start, start + dilated(length, step), step) for x in arrays]

    if size == 1:
        return every(stride, 0, count)
    # Combine neighbours wherever some window needs them. That leaves windows of half the size.
    half, gap = size // 2, 2 * apart
    step = gap if count == 1 else math.gcd(stride, gap) if half > 1 else stride
    length = ((count - 1) * stride + (half - 1) * gap) // step + 1
    pairs = combine(every(step, 0, length), every(step, apart, length))
    if half > 1:
        pairs = _fold(combine, pairs, axis, count, half, max(stride // step, 1), gap // step)
    return combine(pairs, every(stride, (size - 1) * apart, count)) if size % 2 else pairs


def _strided(x: Value, axis: int, start: int, stop: int, step: int) -> Value:
    spans = [(start, stop, step) if i == axis else (0, size, 1) for i, size in enumerate(x.shape)]
    starts, stops, strides = zip(*spans, strict=True)
    return bind("slice", x, starts=starts, stops=stops, strides=strides)


def fold_padded_windows(
    combine: Combine,
    arrays: Values,
    starts: Values,
    padding: Padding,
    window: Shape,
    strides: Shape,
    dilation: Shape,
) -> Values:
    """As `fold_windows`, after `starts`, which are used once. Padding adds nothing to a window."""
    count = len(arrays)
    if any(map(any, padding)):  # and no identity is known, so each element says whether it is there
        there = Literal(arrays[0].type.with_dtype(BOOL), True)
        arrays = [
            bind("pad", x, Literal(x.type.with_shape(()), x is not there), padding=padding)
            for x in (*arrays, there)
        ]
        combine, starts = _skipping(combine), [*starts, Literal(ArrayType((), BOOL), True)]
    folded = fold_windows(combine, arrays, window, strides, dilation)
    return combine([broadcast(x, folded[0].shape, range(x.ndim)) for x in starts], folded)[:count]


def _skipping(combine: Combine) -> Combine:
    """`combine` for elements with one more part, which is False for those to pass over."""

    def skipping(earlier: Values, later: Values) -> Values:
        (*a, has_a), (*b, has_b) = earlier, later
        parts = zip(combine(a, b), a, b, strict=True)
        return [*(select(has_a, select(has_b, both, x), y) for both, x, y in parts), has_a | has_b]

    return skipping


def on_elements(function: Tape, shared: Values, arrays: Values) -> Values:
    """Apply a function of scalars, and of `shared` values before them, to arrays of one shape."""
    batched = (False,) * len(shared) + (True,) * len(arrays)
    for size in reversed(arrays[0].shape):
        function = batch(function, size, batched, (True,) * len(function.outputs))[0]
    return current().replay(function, [*shared, *arrays])


def pooling_factors(op: Op) -> Factors:
    """The factors of an operation that slides its `window` by its `strides`."""
    pairs = zip(op.params["window"], op.params["strides"], strict=True)
    return along(op, [i for i, pair in enumerate(pairs) if pair != (1, 1)])
