"""A convolution with few terms in each sum is a sum of shifted products, in one fused loop.

Depthwise layers, first layers and stencils are such. XLA's kernels make a tiny matrix product of
each group, and take up to eighty times as long.
"""

import functools
import itertools
import math
import operator

from lowering.target import Target
from lowering.tuning import costs
from lowering.tuning.conv.geometry import Conv, convolution, padded
from lowering.tuning.idioms import from_zero, materialize
from lowering.tuning.rules import Declined, Match, Outcome, Phase, Proposal, rewrite
from txpr.builder import bind
from txpr.compose import broadcast, convert, reshape
from txpr.primitive import Values
from txpr.values import Value

# Each term is written out, so these bound the size of the kernel.
_MAX_TERMS, _MAX_INPUTS = 64, 4
# With one group, the library kernel catches up once a sum has this many terms and many outputs.
_MAX_TERMS_OF_WIDE = 16
_WIDE = 16


@rewrite(convolution(lambda conv: conv.w.shape[-2] <= _MAX_INPUTS), Phase.CONVOLUTIONS)
def thin_conv(match: Match) -> Outcome:
    conv = Conv.of(match.op)
    inputs = conv.w.shape[-2]
    if math.prod(conv.window) * inputs > _MAX_TERMS:
        return Declined(f"each sum has over {_MAX_TERMS} terms to write out")

    def record() -> Values:
        wide = conv.widened()
        x, w = padded(materialize(wide.x), 1, wide.padding, wide.x_dilation), materialize(wide.w)
        taps = itertools.product(*map(range, wide.window), range(inputs))
        summed = functools.reduce(operator.add, (_term(wide, x, w, *tap) for tap in taps))
        return [materialize(convert(from_zero(summed), conv.result.dtype))]

    return Proposal(record, _objection(conv, match.target))


def _objection(conv: Conv, target: Target) -> str | None:
    groups, inputs, outputs = conv.w.shape[-3:]
    if conv.flops < costs.KERNEL:
        return "it takes less time than one more kernel"
    if groups == 1 and outputs > _WIDE and math.prod(conv.window) * inputs > _MAX_TERMS_OF_WIDE:
        return "it has enough terms and outputs for XLA's kernel"
    # The loop's vectors run along the outputs, or else along the groups or a row of the image.
    if outputs < target.loop_lanes and inputs > 1 and groups == 1:
        return "it has too few outputs to fill a vector"
    return None


def _term(conv: Conv, x: Value, w: Value, *tap: int) -> Value:
    *place, channel = tap
    shape, (groups, _, outputs) = conv.result.shape, w.shape[-3:]
    starts = [i * apart for i, apart in zip(place, conv.w_dilation, strict=True)]
    spans = zip(starts, conv.space, conv.strides, strict=True)
    shifted = bind(
        "slice",
        x,
        starts=(0, *starts, 0, channel),
        stops=(
            shape[0],
            *(start + (n - 1) * step + 1 for start, n, step in spans),
            groups,
            channel + 1,
        ),
        strides=(1, *conv.strides, 1, 1),
    )
    weights = bind(
        "slice",
        w,
        starts=(*place, 0, channel, 0),
        stops=(*(i + 1 for i in place), groups, channel + 1, outputs),
        strides=(1,) * w.ndim,
    )
    rank = len(shape)
    spread = broadcast(reshape(weights, (groups, outputs)), shape, (rank - 2, rank - 1))
    return broadcast(shifted, shape, range(rank)) * spread
