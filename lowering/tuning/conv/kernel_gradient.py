"""A convolution's gradient with respect to its kernel, as matrix products.

That gradient is a convolution whose window is a whole image and whose result is a few taps. XLA's
kernels work along the rows of the result, so they do it at a fraction of their speed. Here each
tap's shifted copy of the images becomes rows of one matrix, a few images at a time so that the
matrix stays in the cache.
"""

import math

import numpy as np

from lowering.target import Target
from lowering.tuning import costs
from lowering.tuning.conv.geometry import Conv, convolution, padded
from lowering.tuning.fallback import branch, fall_back, recipe
from lowering.tuning.idioms import materialize
from lowering.tuning.rules import Declined, Match, Outcome, Phase, Proposal, rewrite
from txpr.builder import bind, bind_all, build
from txpr.compose import broadcast, convert, move_axis, reshape, total, transpose
from txpr.primitive import Values
from txpr.tape import Tape
from txpr.types import I32, ArrayType
from txpr.values import Constant, Literal, Value

# Below this XLA's own kernel takes less time than the loop and the copies.
_MIN_FLOPS = 2**20
# The memory that the taps of one image may take.
_MAX_BYTES = 2**26
# The matrix of one step, in caches of one core. A smaller one is too little to share among cores.
_CACHES = 4


@rewrite(
    convolution(lambda conv: math.prod(conv.space) < math.prod(conv.window)), Phase.CONVOLUTIONS
)
def kernel_gradient(match: Match) -> Outcome:
    op, conv = match.op, Conv.of(match.op)
    groups, _, outputs = conv.w.shape[-3:]
    swapped = _time(conv.x.shape[1:-2], outputs, conv) < _time(conv.window, conv.x.shape[0], conv)
    places, channels = (conv.x.shape[1:-2], outputs) if swapped else (conv.window, conv.x.shape[0])
    if 4 * math.prod((*conv.space, *places, groups, channels)) > _MAX_BYTES:
        return Declined("the shifted copies of one image would take over 64 MiB")

    def record() -> Values:
        wide, dtype = conv.widened(), conv.result.dtype
        if not swapped:
            return [convert(_by_taps(wide, match.target), dtype)]
        taps = _by_taps(_swapped(wide), match.target)
        flipped = bind("rev", taps, axes=tuple(range(1, len(places) + 1)))
        fast = branch([flipped], lambda: convert(_ends_exchanged(flipped), dtype))
        # Each pixel meets all taps, with a zero for those that miss it. An infinite one gives NaN.
        making = recipe(op.operands, match.graph.producer, lambda step: step.primitive.is_view)
        exact = Tape("conv", making.inputs, [*making.ops, op], op.results)
        return [fall_back(flipped.differs(flipped), fast, exact)]

    return Proposal(record, _objection(conv, match.target))


def _objection(conv: Conv, target: Target) -> str | None:
    groups, _, outputs = conv.w.shape[-3:]
    if conv.flops < _MIN_FLOPS:
        return "it has too little arithmetic to pay for a loop"
    if groups * conv.x.shape[0] * outputs < target.loop_lanes:
        return "it has too few channels to fill a vector"
    return None


def _time(places: tuple[int, ...], channels: int, conv: Conv) -> int:
    """For a sum over `places` in which the operand with that many `channels` is the one copied."""
    others = conv.x.shape[0] * conv.w.shape[-1] // channels
    return math.prod(places) * channels * (others + 4 * costs.ACCESS)


def _ends_exchanged(x: Value) -> Value:
    return transpose(x, (x.ndim - 1, *range(1, x.ndim - 1), 0))


def _swapped(conv: Conv) -> Conv:
    """With `x` as the kernel that passes over `w`, which gives the taps in reverse."""
    padding = []
    for axis, taps in enumerate(conv.space):
        reach = (taps - 1) * conv.strides[axis]
        x_span = (conv.x.shape[axis + 1] - 1) * conv.x_dilation[axis]
        w_span = (conv.window[axis] - 1) * conv.w_dilation[axis]
        before = reach - conv.padding[axis][0]
        padding.append((before, reach + x_span - w_span - before))
    shape = conv.result.shape
    return Conv(
        move_axis(conv.w, conv.w.ndim - 1, 0),
        move_axis(conv.x, 0, conv.x.ndim - 1),
        conv.strides,
        tuple(padding),
        conv.w_dilation,
        conv.x_dilation,
        conv.result.with_shape((shape[-1], *shape[1:-1], shape[0])),
    )


def _by_taps(conv: Conv, target: Target) -> Value:
    """The axis that `conv` contracts is the batch of the convolution that it is the gradient of."""
    images, others = _ends_exchanged(conv.x), move_axis(conv.w, conv.w.ndim - 2, 0)
    count, *_, groups, channels = images.shape
    taps, outputs = math.prod(conv.space), others.shape[-1]
    is_depthwise = channels == 1 and outputs < groups

    def summed(so_far: Value, images: Value, others: Value) -> Values:
        return [so_far + (_multiplied if is_depthwise else _product)(conv, images, others)]

    size = conv.result.dtype.itemsize * taps * math.prod(conv.window) * groups * channels
    fitting = 1 if is_depthwise else min(max(_CACHES * target.cache_bytes // size, 1), count)
    chunk = next(n for n in range(fitting, 0, -1) if count % n == 0)
    shape = (taps, 1, *others.shape[1:]) if is_depthwise else (groups, taps * channels, outputs)
    start = Literal(conv.result.with_shape(shape), 0)
    if not is_depthwise:
        others = reshape(others, (count, math.prod(conv.window), groups * outputs))
    stacks = [reshape(x, (count // chunk, chunk, *x.shape[1:])) for x in (images, others)]
    body = build("taps", [start.type, *(x.type.with_shape(x.shape[1:]) for x in stacks)], summed)
    (sums,) = bind_all(
        "scan", [start, *stacks], (body,), length=count // chunk, shared=0, carried=1
    )
    if is_depthwise:
        return reshape(total(sums, range(1, sums.ndim - 2)), conv.result.shape)
    sums = reshape(sums, (groups, *conv.space, channels, outputs))
    return transpose(sums, (sums.ndim - 2, *range(1, sums.ndim - 2), 0, sums.ndim - 1))


def _product(conv: Conv, images: Value, others: Value) -> Value:
    """`[group, taps * channels, out]`, for some of the batch."""
    last, groups = images.ndim - 1, images.shape[-2]
    planes = materialize(transpose(materialize(images), (last - 1, last, *range(last - 1))))
    rows = materialize(move_axis(_shifted(conv, planes, 3), 0, 1))
    places = math.prod(others.shape[:-1])
    left = reshape(rows, (groups, rows.type.size // (groups * places), places))
    right = move_axis(reshape(others, (places, groups, conv.w.shape[-1])), 1, 0)
    return bind("dot_general", left, right, contracting=((2,), (1,)), batch=((0,), (0,)))


def _multiplied(conv: Conv, images: Value, others: Value) -> Value:
    """With one channel in a group there is no matrix. The vectors run along the groups."""
    copies = _shifted(conv, images, 1)
    shape = (copies.shape[0], *others.shape)
    return broadcast(copies, shape, range(len(shape))) * broadcast(
        others, shape, range(1, len(shape))
    )


def _shifted(conv: Conv, x: Value, first: int) -> Value:
    """On a new first axis, what each tap reads along the axes of `x` from `first` on."""
    starts = np.indices(conv.space).reshape(len(conv.space), -1).T * conv.strides
    # A gather has no steps, so each axis is split into the place of a step and the phase within it.
    steps, rank = conv.w_dilation, len(conv.window)
    lengths = [
        int(far) + size for far, size in zip((starts // steps).max(0), conv.window, strict=True)
    ]
    padding = tuple(
        (before, length * step - before - (size - 1) * apart - 1)
        for (before, _), length, step, size, apart in zip(
            conv.padding, lengths, steps, x.shape[first:], conv.x_dilation, strict=False
        )
    )
    x = padded(x, first, padding, conv.x_dilation)
    outer, inner = x.shape[:first], x.shape[first + rank :]
    x = reshape(x, (*outer, *sum(zip(lengths, steps, strict=True), ()), *inner))
    places = np.stack(np.divmod(starts, steps), -1).reshape(len(starts), -1).astype(I32)
    return bind(
        "gather",
        x,
        Constant(ArrayType(places.shape, I32), places),
        sizes=(*outer, *sum(((size, 1) for size in conv.window), ()), *inner),
        window_dims=tuple(range(1, 1 + len(outer) + rank + len(inner))),
        collapsed=tuple(range(first + 1, first + 2 * rank, 2)),
        index_map=tuple(range(first, first + 2 * rank)),
    )
