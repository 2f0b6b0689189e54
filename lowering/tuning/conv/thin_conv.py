"""A convolution with few terms in each sum is a sum of shifted products, in one fused loop.

This is for what plax's own kernel leaves: stencils on one channel, and float64. XLA's kernels make
a tiny matrix product of each group, and take up to eighty times as long.
"""

import functools
import itertools
import math
import operator

from lowering.target import Target
from lowering.tuning import costs
from lowering.tuning.idioms import from_zero, materialize
from lowering.tuning.patterns import made_by
from lowering.tuning.rules import Declined, Match, Outcome, Phase, Proposal, rewrite
from txpr.builder import bind
from txpr.compose import broadcast, convert, reshape
from txpr.primitive import Values
from txpr.tape import Op
from txpr.types import FLOAT, accumulator
from txpr.values import Literal, Value

# Each term is written out, so these bound the size of the kernel.
_MAX_TERMS, _MAX_INPUTS = 64, 4
# With one group, the library kernel catches up once a sum has this many terms and many outputs.
_MAX_TERMS_OF_WIDE = 16
_WIDE = 16


def is_stencil(op: Op) -> bool:
    """Whether a `conv` has so few channels that its vectors must run along the rows instead."""
    *window, groups, inputs, outputs = op.operands[1].shape
    return inputs == 1 and groups * outputs < 4 and math.prod(window) <= _MAX_TERMS


def _is_thin(op: Op) -> bool:
    is_empty = any(x.type.size == 0 for x in (*op.operands, *op.results))
    has_few_inputs = op.operands[1].shape[-2] <= _MAX_INPUTS
    return op.results[0].type.kind == FLOAT and has_few_inputs and not is_empty


@rewrite(made_by("conv", where=_is_thin), Phase.CONVOLUTIONS)
def thin_conv(match: Match) -> Outcome:
    op, dtype = match.op, match.op.results[0].dtype
    *window, _, inputs, _ = op.operands[1].shape
    if math.prod(window) * inputs > _MAX_TERMS:
        return Declined(f"each sum has over {_MAX_TERMS} terms to write out")

    def record() -> Values:
        x, w = (materialize(convert(x, accumulator(dtype))) for x in op.operands)
        x, taps = _padded(op, x), itertools.product(*map(range, window), range(inputs))
        summed = functools.reduce(operator.add, (_term(op, x, w, *tap) for tap in taps))
        return [materialize(convert(from_zero(summed), dtype))]

    return Proposal(record, _objection(op, match.target))


def _objection(op: Op, target: Target) -> str | None:
    *window, groups, inputs, outputs = op.operands[1].shape
    if op.primitive.count_flops(op) < costs.KERNEL:
        return "it takes less time than one more kernel"
    if groups == 1 and outputs > _WIDE and math.prod(window) * inputs > _MAX_TERMS_OF_WIDE:
        return "it has enough terms and outputs for XLA's kernel"
    # The loop's vectors run along the outputs, or else along the groups or a row of the image.
    if outputs < target.loop_lanes and inputs > 1 and groups == 1:
        return "it has too few outputs to fill a vector"
    return None


def _padded(op: Op, x: Value) -> Value:
    """The zeros are stored, as a test for them in each tap's loop would keep it from vectors."""
    by_axis = zip(op.params["padding"], op.params["x_dilation"], strict=True)
    spaced, unchanged = [(*edges, apart - 1) for edges, apart in by_axis], (0, 0, 0)
    if not any(map(any, spaced)):
        return x
    padding = (unchanged, *spaced, unchanged, unchanged)
    return materialize(bind("pad", x, Literal(x.type.with_shape(()), 0), padding=padding))


def _term(op: Op, x: Value, w: Value, *tap: int) -> Value:
    *place, channel = tap
    shape, (groups, _, outputs), strides = op.results[0].shape, w.shape[-3:], op.params["strides"]
    starts = [i * apart for i, apart in zip(place, op.params["w_dilation"], strict=True)]
    spans = zip(starts, shape[1:-2], strides, strict=True)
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
        strides=(1, *strides, 1, 1),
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
