"""The padding rule of a convolution whose images, window or result vary in size."""

import functools
import operator

from txpr.axes import AxisList, Padded, Padder, capacities
from txpr.builder import bind
from txpr.closures import branched, counted_loop
from txpr.compose import convert, total
from txpr.padding import START, Offset, again, coordinates, filled, placed_at
from txpr.primitive import Values
from txpr.tape import Op
from txpr.types import ArrayType, accumulator, dilated
from txpr.values import Literal, Value


class PaddedConvolution:
    """`op` for images `x` and a kernel `w` whose padding is zero, and a result with `axes`."""

    def __init__(self, op: Op, x: Padded, w: Padded, axes: AxisList, padder: Padder) -> None:
        self._op, self._x, self._w, self._axes = op, x.value, w.value, axes
        self._window = w.axes[:-3]
        # For each spatial axis: where the images start, and how far the padded windows reach.
        self._offsets: list[Offset] = []
        self._reach: list[int] = []
        names = "padding", "strides", "x_dilation", "w_dilation"
        for window, count, (before, _), stride, x_apart, w_apart in zip(
            self._window, axes[1:-2], *map(op.params.__getitem__, names), strict=True
        ):
            spans = dilated(window.capacity, w_apart), dilated(count.capacity, stride)
            # With strides, the padding "SAME" depends on the size, and stays within a kernel.
            start = padder.number(before, max(stride, x_apart, w_apart) > 1 and window.size > 1)
            self._offsets.append(Offset(start, min(spans) if 0 <= before <= min(spans) else None))
            self._reach.append(sum(spans) - 1)

    def record(self) -> Value:
        has_fixed_window = not any(axis.varies for axis in self._window)
        can_shift = has_fixed_window and set(self._op.params["strides"]) == {1}
        if all(isinstance(x.start, Literal) or (can_shift and x.limit) for x in self._offsets):
            result = self._shifted_afterwards()
        else:
            result = self._unpadded(self._spread(), self._w)
        if has_fixed_window or not result.type.is_inexact:
            return result
        # The zeros in the padding of the window make NaN of an infinity that they meet.
        every = range(result.ndim)
        real = filled(Padded(result, self._axes), 0, every)
        has_nan = total(real.differs(real), every)
        return branched(has_nan, lambda: [self._tap_by_tap(result.type)], lambda: [result])[0]

    def _shifted_afterwards(self) -> Value:
        """Convolve with the most padding that any size has, and take the part for this one."""
        sizes = map(dilated, self._x.shape[1:-2], self._op.params["x_dilation"])
        padding, firsts = [], list[Value]()
        for (start, limit), size, reach in zip(self._offsets, sizes, self._reach, strict=True):
            if isinstance(start, Literal):
                padding.append((int(start.scalar), reach - size - int(start.scalar)))
                firsts.append(START)
            else:
                assert limit is not None
                padding.append((limit, reach - size))
                firsts.append(limit - start)
        (wider,) = again(self._op, [self._x, self._w], padding=tuple(padding))
        shape = capacities(self._axes)
        if wider.shape == shape:
            return wider
        return bind("dynamic_slice", wider, START, *firsts, START, START, sizes=shape)

    def _spread(self) -> Value:
        """The images with the convolution's own padding and dilation."""
        x, offsets = self._x, [Offset(), *self._offsets, Offset(), Offset()]
        steps = (1, *self._op.params["x_dilation"], 1, 1)
        shape = (x.shape[0], *self._reach, *x.shape[-2:])
        return placed_at(x, Literal(x.type.with_shape(()), 0), offsets, steps, shape)

    def _unpadded(self, spread: Value, w: Value, **changes: object) -> Value:
        rank = len(self._window)
        plain = {"padding": ((0, 0),) * rank, "x_dilation": (1,) * rank}
        return again(self._op, [spread, w], **plain, **changes)[0]

    def _tap_by_tap(self, result: ArrayType) -> Value:
        """The result as a sum over the real elements of the window."""
        x, window, params = self._spread(), self._window, self._op.params
        part = (x.shape[0], *map(dilated, result.shape[1:-2], params["strides"]), *x.shape[-2:])
        one, wide = (*[1] * len(window), *self._w.shape[-3:]), accumulator(result.dtype)

        def add_tap(index: Value, before: Value) -> Values:
            place = coordinates(index, window)
            firsts = map(operator.mul, place, params["w_dilation"])
            shifted = bind("dynamic_slice", x, START, *firsts, START, START, sizes=part)
            tap = bind("dynamic_slice", self._w, *place, START, START, START, sizes=one)
            return [before + self._unpadded(shifted, tap, dtype=None if wide == x.dtype else wide)]

        count = functools.reduce(operator.mul, [axis.length for axis in window])
        (summed,) = counted_loop("tap", count, [Literal(result.with_dtype(wide), 0)], add_tap)
        return convert(summed, result.dtype)
