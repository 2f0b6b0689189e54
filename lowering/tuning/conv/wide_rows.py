"""Lay a batch's images side by side, so that a convolution's rows are long enough to share out.

The library kernel gives each thread a stretch of a row or a block of output channels, and never an
image. With small images and few channels, it runs on one core.
"""

from lowering.runtime.bindings.versions import CPU_CONVOLUTION_SHARES_ONLY_ROWS
from lowering.target import Target
from lowering.tuning.conv.geometry import Conv, convolution, padded
from lowering.tuning.rules import Declined, Match, Outcome, Phase, Proposal, rewrite
from txpr.compose import convert, reshape, slice_axis, transpose
from txpr.values import Value

# Below this, a second core saves less than the copies cost.
_MIN_FLOPS = 2**24
# The library kernel takes nothing narrower, and gives a thread nothing finer.
_MIN_CHANNELS, _BLOCK = 17, 64
# With fewer channels to sum over, the copy costs as much as the second core saves.
_MIN_INPUTS = 8
# How much wider the rows may become through the zeros between images.
_MAX_GROWTH = 1.3


def _has_plain_images(conv: Conv) -> bool:
    return conv.x_dilation == (1, 1) and conv.x.shape[0] > 1 and conv.x.shape[-2] == 1


@rewrite(convolution(_has_plain_images), Phase.CONVOLUTIONS)
def wide_rows(match: Match) -> Outcome:
    conv = Conv.of(match.op)
    if min(conv.padding[1]) < 0:
        return Declined("its padding is negative")
    return Proposal(
        lambda: [convert(_side_by_side(conv.widened()), conv.result.dtype)],
        _objection(conv, match.target),
    )


def _pitch(conv: Conv) -> int:
    """The columns of the result from one image to the next. Neighbours share their zeros."""
    padded_width = conv.x.shape[2] + max(conv.padding[1])
    return max(-(-padded_width // conv.strides[1]), conv.space[1])


def _objection(conv: Conv, target: Target) -> str | None:
    count, columns, (inputs, outputs) = conv.x.shape[0], conv.space[1], conv.w.shape[-2:]
    if target.cores == 1:
        return "there is only one core"
    if not CPU_CONVOLUTION_SHARES_ONLY_ROWS or max(columns, outputs) > _BLOCK:
        return "XLA shares it among the cores already"
    if conv.flops < _MIN_FLOPS or count * columns < 2 * _BLOCK:
        return "it is too small to share among cores"
    if max(inputs, outputs) < _MIN_CHANNELS or inputs < _MIN_INPUTS:
        return "it has too few channels"
    if _pitch(conv) > _MAX_GROWTH * columns:
        return "the zeros between images would add too much work"
    return None


def _side_by_side(conv: Conv) -> Value:
    (count, height, width, _, inputs), outputs = conv.x.shape, conv.w.shape[-1]
    before, stride, columns, pitch = (
        conv.padding[1][0],
        conv.strides[1],
        conv.space[1],
        _pitch(conv),
    )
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
    return transpose(slice_axis(apart, 0, columns, 2), (1, 0, 2, 3, 4))
