"""A transposed convolution, without the zeros between its inputs.

With inputs `d` apart, every `d`th output meets them with the same few taps. So each such phase is a
plain convolution with a part of the kernel, and the phases are woven together afterwards. If
all phases have as many taps, they are the output channels of a single convolution.
"""

import math
import operator
from collections.abc import Iterable

from lowering.tuning import costs
from lowering.tuning.conv.geometry import Conv, convolution
from lowering.tuning.idioms import materialize
from lowering.tuning.rules import Declined, Match, Outcome, Phase, Proposal, rewrite
from txpr.builder import bind
from txpr.compose import concatenate, convert, reshape, slice_axis, transpose
from txpr.primitive import Values
from txpr.types import Shape
from txpr.values import Literal, Value

# Below this, weaving the phases takes longer than the zeros do.
_MIN_FLOPS = 2**20
# Each phase may become a convolution that XLA has to compile.
_MAX_PHASES = 16
# How many times the outputs that are needed a single convolution may compute.
_MAX_SPARE = 1.2


@rewrite(convolution(lambda conv: math.prod(conv.x_dilation) > 1), Phase.CONVOLUTIONS)
def phases(match: Match) -> Outcome:
    conv = Conv.of(match.op)
    if {*conv.strides, *conv.w_dilation} != {1}:
        return Declined("it also has strides or a dilated kernel")
    if math.prod(conv.x_dilation) > _MAX_PHASES:
        return Declined(f"it has over {_MAX_PHASES} phases")

    def record() -> Values:
        wide = conv.widened()
        merged = _as_channels(wide)
        return [convert(_woven(wide, 0) if merged is None else merged, conv.result.dtype)]

    is_small = conv.flops < _MIN_FLOPS
    return Proposal(record, "it has too little arithmetic to pay for weaving" if is_small else None)


def _as_channels(conv: Conv) -> Value | None:
    """All phases at once. As they start at different inputs, a few outputs are spare."""
    apart, rank = conv.x_dilation, len(conv.window)
    by_axis = []
    for axis, step in enumerate(apart):
        first, skip = divmod(step - 1 - conv.padding[axis][0], step)
        count, each = -(-(skip + conv.space[axis]) // step), conv.window[axis] // step
        edges = -first, first + count + each - 1 - conv.x.shape[axis + 1]
        if conv.window[axis] % step or min(edges) < 0:
            return None
        by_axis.append((each, skip, count, edges))
    taps, skipped, counts, padding = zip(*by_axis, strict=True)
    is_narrow = conv.w.shape[-1] < costs.SHORT_AXIS  # where a phase alone is four times slower
    if not is_narrow and math.prod((*counts, *apart)) > _MAX_SPARE * math.prod(conv.space):
        return None

    batch, (groups, inputs, outputs) = conv.x.shape[0], conv.w.shape[-3:]
    within = tuple(range(1, 2 * rank, 2))
    w = reshape(conv.w, (*_paired(taps, apart), groups, inputs, outputs))
    order = (*range(0, 2 * rank, 2), 2 * rank, 2 * rank + 1, *within, 2 * rank + 2)
    w = transpose(bind("rev", w, axes=within), order)
    w = reshape(w, (*taps, groups, inputs, math.prod(apart) * outputs))
    y = conv._replace(w=w, padding=padding, x_dilation=(1,) * rank).recorded()

    y = reshape(y, (batch, *counts, groups, *apart, outputs))
    places = _paired(range(1, rank + 1), range(rank + 2, 2 * rank + 2))
    y = materialize(transpose(y, (0, *places, rank + 1, 2 * rank + 2)))
    y = reshape(y, (batch, *map(operator.mul, counts, apart), groups, outputs))
    for axis, (skip, size) in enumerate(zip(skipped, conv.space, strict=True), 1):
        y = slice_axis(y, skip, skip + size, axis)
    return y


def _paired(first: Iterable[int], second: Iterable[int]) -> Shape:
    return tuple(x for pair in zip(first, second, strict=True) for x in pair)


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
    woven = reshape(
        materialize(concatenate(parts, axis + 2)), _with(shape, axis + 1, count * apart)
    )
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
