"""A convolution with few terms in each sum is a sum of shifted products, in one fused loop.

Depthwise layers, first layers and stencils are such. XLA's kernels make a tiny matrix product of
each group, and take up to eighty times as long.
"""

import functools
import itertools
import math
import operator

from lowering.tuning import costs
from lowering.tuning.convolutions import Conv, padded
from lowering.tuning.frame import from_zero, local, stored
from txpr.builder import bind
from txpr.compose import broadcast, convert, reshape
from txpr.primitive import Producers, Values
from txpr.tape import Op
from txpr.values import Value

_MAX_TERMS = 64
# With one group, the library kernel catches up once a sum has this many terms and many outputs.
_MAX_TERMS_OF_WIDE = 16
_WIDE = 16


@local("conv")
def thin_conv(op: Op, operands: Values, producer: Producers) -> Values | None:
    conv = Conv.of(op, operands)
    if conv is None or conv.flops < costs.KERNEL:
        return None
    groups, inputs, outputs = conv.w.shape[-3:]
    terms = math.prod(conv.window) * inputs
    limit = _MAX_TERMS_OF_WIDE if groups == 1 and outputs > _WIDE else _MAX_TERMS
    # The loop's vectors run along the outputs, or else along the groups or a row of the image.
    has_vectors = outputs >= costs.SHORT_AXIS or inputs == 1 or groups > 1
    if terms > limit or inputs > 4 or not has_vectors:
        return None
    conv = conv.widened()
    x, w = padded(stored(conv.x), 1, conv.padding, conv.x_dilation), stored(conv.w)
    taps = itertools.product(*map(range, conv.window), range(inputs))
    summed = functools.reduce(operator.add, (_term(conv, x, w, *tap) for tap in taps))
    return [stored(convert(from_zero(summed), op.results[0].dtype))]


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
