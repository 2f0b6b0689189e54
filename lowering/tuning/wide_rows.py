"""Lay a batch's images side by side, so that a convolution's rows are long enough to share out.

The library kernel gives each thread a stretch of a row or a block of output channels, and never an
image. With small images and few channels, it runs on one core.
"""

from lowering.runtime.bindings.versions import CPU_CONVOLUTION_SHARES_ONLY_ROWS
from lowering.tuning.convolutions import Conv, padded
from lowering.tuning.frame import local
from txpr.compose import convert, reshape, slice_axis, transpose
from txpr.primitive import Producers, Values
from txpr.tape import Op

_MIN_FLOPS = 2**24
# The library kernel takes nothing narrower, and cuts nothing finer.
_MIN_CHANNELS, _BLOCK = 17, 64
# How much wider the rows may become through the zeros between images.
_MAX_GROWTH = 1.3


@local("conv")
def wide_rows(op: Op, operands: Values, producer: Producers) -> Values | None:
    conv = Conv.of(op, operands) if CPU_CONVOLUTION_SHARES_ONLY_ROWS else None
    if conv is None or conv.x_dilation != (1, 1) or conv.flops < _MIN_FLOPS:
        return None
    (count, height, width, groups, inputs), outputs = conv.x.shape, conv.w.shape[-1]
    (before, after), stride, columns = conv.padding[1], conv.strides[1], conv.space[1]
    # Neighbours share the zeros between them.
    pitch = max(-(-(width + max(before, after)) // stride), columns)
    is_serial = groups == 1 and columns <= _BLOCK and max(inputs, outputs) >= _MIN_CHANNELS
    if not is_serial or outputs > _BLOCK or count * columns < 2 * _BLOCK:
        return None
    # With few channels to sum over, the copy costs as much as the second core saves.
    if min(before, after) < 0 or pitch > _MAX_GROWTH * columns or inputs < 8:
        return None

    conv = conv.widened()
    beside = transpose(conv.x, (1, 0, 2, 3, 4))
    spaced = padded(beside, 2, ((0, pitch * stride - width),), (1,))
    span = (conv.window[1] - 1) * conv.w_dilation[1] + 1
    wide = conv._replace(
        x=reshape(spaced, (1, height, count * pitch * stride, 1, inputs)),
        padding=(conv.padding[0], (before, max(span - stride - before, 0))),
    ).recorded()
    apart = reshape(
        slice_axis(wide, 0, count * pitch, 2), (conv.space[0], count, pitch, 1, outputs)
    )
    result = transpose(slice_axis(apart, 0, columns, 2), (1, 0, 2, 3, 4))
    return [convert(result, op.results[0].dtype)]
