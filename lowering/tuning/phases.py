"""A transposed convolution, without the zeros between its inputs.

With inputs `d` apart, every `d`th output meets them with the same few taps. So each such phase is a
plain convolution with a part of the kernel, and the phases are woven together afterwards.
"""

import math

from lowering.tuning.convolutions import Conv
from lowering.tuning.frame import local, stored
from txpr.builder import bind
from txpr.compose import concatenate, convert, reshape, slice_axis
from txpr.primitive import Producers, Values
from txpr.tape import Op
from txpr.types import Shape
from txpr.values import Literal, Value

_MIN_FLOPS = 2**20
_MAX_PHASES = 16


@local("conv")
def phases(op: Op, operands: Values, producer: Producers) -> Values | None:
    conv = Conv.of(op, operands)
    if conv is None or conv.flops < _MIN_FLOPS or not 1 < math.prod(conv.x_dilation) <= _MAX_PHASES:
        return None
    if {*conv.strides, *conv.w_dilation} != {1}:
        return None
    return [convert(_woven(conv.widened(), 0), op.results[0].dtype)]


def _with(entries: Shape, axis: int, entry: int) -> Shape:
    return (*entries[:axis], entry, *entries[axis + 1 :])


def _woven(conv: Conv, axis: int) -> Value:
    if axis == len(conv.window):
        return conv.recorded()
    apart, size = conv.x_dilation[axis], conv.space[axis]
    if apart == 1:
        return _woven(conv, axis + 1)
    count = -(-size // apart)
    shape = _with(conv.result.shape, axis + 1, count)
    beside = (*shape[: axis + 2], 1, *shape[axis + 2 :])
    parts = [reshape(_phase(conv, axis, phase, shape), beside) for phase in range(apart)]
    woven = reshape(stored(concatenate(parts, axis + 2)), _with(shape, axis + 1, count * apart))
    return slice_axis(woven, 0, size, axis + 1)


def _phase(conv: Conv, axis: int, phase: int, shape: Shape) -> Value:
    """The outputs `phase`, `phase + d` and so on along one axis."""
    x, w, apart, before = conv.x, conv.w, conv.x_dilation[axis], conv.padding[axis][0]
    taps = range((before - phase) % apart, conv.window[axis], apart)
    # The inputs that this phase reads, some of which may be padding.
    start = (phase + taps.start - before) // apart
    stop = start + shape[axis + 1] + len(taps) - 1
    first, last = max(start, 0), min(stop, x.shape[axis + 1])
    if not taps or first >= last:
        return Literal(conv.result.with_shape(shape), 0)
    starts, steps = _with((0,) * w.ndim, axis, taps.start), _with((1,) * w.ndim, axis, apart)
    part = conv._replace(
        x=slice_axis(x, first, last, axis + 1),
        w=bind("slice", w, starts=starts, stops=w.shape, strides=steps),
        padding=(*conv.padding[:axis], (first - start, stop - last), *conv.padding[axis + 1 :]),
        x_dilation=_with(conv.x_dilation, axis, 1),
        result=conv.result.with_shape(shape),
    )
    return _woven(part, axis + 1)
