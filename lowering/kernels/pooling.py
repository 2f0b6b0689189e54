"""The plan of pooling, which native/pooling.cc runs.

The body is a `reduce_window`, the `window_winners` of the same windows, both of those, or a
`window_scatter`. A `pad` with the combiner's identity may come before it, and a crop after it. The
axes after the last along which anything happens are the channels, on which the vectors work.
"""

import math
from typing import NamedTuple

from lowering.kernels.plan import Plan, UnplannableError, planner
from txpr.primitives.reduce_window import reduction_of
from txpr.tape import Op
from txpr.types import F32
from txpr.values import Literal, Value

# In the order of native/pooling.cc.
_COMBINERS = ("add", "max", "min", "route")
_MAX_TAPS = 2**16


class Sweep(NamedTuple):
    """One axis. The inputs stand `apart`, after `before` places of padding."""

    inputs: int
    outputs: int
    window: int = 1
    stride: int = 1
    before: int = 0
    apart: int = 1


def is_padding_for(pooling: Op, op: Op) -> bool:
    """Whether `op` pads with what `pooling` passes over."""
    if op.name != "pad" or "combiner" not in pooling.params:
        return False
    filler = op.operands[1]
    identity = Literal(filler.type, reduction_of(pooling.params["combiner"]).identity(filler.dtype))
    return isinstance(filler, Literal) and filler.scalar.tobytes() == identity.scalar.tobytes()


def is_crop(op: Op) -> bool:
    is_pad = op.name == "pad" and isinstance(op.operands[1], Literal)
    return is_pad and all(max(edges) <= 0 for edges in op.params["padding"])


class Pooling(NamedTuple):
    combiner: str
    x: Value
    y: Value | None
    winners: Value | None
    channels: int
    sweeps: list[Sweep]


def read_body(plan: Plan) -> Pooling:
    """What the body of `plan` computes."""
    ops = list(plan.body.ops)
    pad = ops.pop(0) if len(ops) > 1 and is_padding_for(ops[1], ops[0]) else None
    crop = ops.pop() if len(ops) == 2 and is_crop(ops[1]) else None
    names = [op.name for op in ops]
    is_routing = names == ["window_scatter"]
    is_pair = names == ["reduce_window", "window_winners"]
    if not (is_routing or is_pair or names in (["reduce_window"], ["window_winners"])):
        raise UnplannableError
    op, params = ops[0], ops[0].params
    x, results = op.operands[0], tuple(step.results[0] for step in ([crop] if crop else ops))
    combiner = params.get("combiner", "route")
    if (
        (ops[-1].operands, ops[-1].params) != (op.operands, params)
        or (pad and pad.results[0] is not x)
        or (crop and crop.operands[0] is not op.results[0])
        or tuple(plan.body.outputs) != results
        or x.dtype != F32
        or combiner not in _COMBINERS
        or set(params["dilation"]) != {1}
        or math.prod(params["window"]) > _MAX_TAPS
    ):
        raise UnplannableError

    x, unpadded = pad.operands[0] if pad else x, ((0, 0, 0),) * x.ndim
    sweeps = []
    for axis, (window, stride) in enumerate(zip(params["window"], params["strides"], strict=True)):
        before, _, between = (pad.params["padding"] if pad else unpadded)[axis]
        apart, dropped = between + 1, -(crop.params["padding"] if crop else unpadded)[axis][0]
        if is_routing:  # each element looks at the windows that hold it
            stride, before, apart = 1, window - 1, stride
        sizes = x.shape[axis], results[0].shape[axis]
        sweeps.append(Sweep(*sizes, window, stride, before - dropped * stride, apart))

    channels, batch = _merge_idle(sweeps, -1), _merge_idle(sweeps, 0)
    if len(sweeps) > 3 or 0 in (x.type.size, results[0].type.size):
        raise UnplannableError
    sweeps = [Sweep(batch, batch), *[Sweep(1, 1)] * (3 - len(sweeps)), *sweeps]
    y = None if names == ["window_winners"] else results[0]
    winners = op.operands[1] if is_routing else results[-1] if "window_winners" in names else None
    return Pooling(combiner, x, y, winners, channels, sweeps)


def _merge_idle(sweeps: list[Sweep], end: int) -> int:
    """Remove the axes at one `end` along which nothing happens, and return their size."""
    size = 1
    while sweeps and sweeps[end] == Sweep(sweeps[end].inputs, sweeps[end].inputs):
        size *= sweeps.pop(end).inputs
    return size


@planner
def pooling(plan: Plan) -> None:
    combiner, *arrays, channels, sweeps = read_body(plan)
    plan.add(_COMBINERS.index(combiner))
    plan.add(*(-1 if x is None else plan.position(x) for x in arrays), channels)
    for sweep in sweeps:
        plan.add(*sweep)
