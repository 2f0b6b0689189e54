"""Give pooling to plax's own kernel, with the padding before it and the crop after it."""

import math

from lowering.kernels.plan import Plan, UnplannableError, kernel_op
from lowering.kernels.pooling import Pooling, is_crop, is_padding_for, read_body
from lowering.tuning import costs
from lowering.tuning.graph import Graph
from lowering.tuning.native.recording import extended, recorded
from lowering.tuning.patterns import made_by
from lowering.tuning.rules import Declined, Match, Outcome, Phase, Proposal, rewrite
from txpr.primitive import Values
from txpr.tape import Op
from txpr.values import Value

_PAIR = ("reduce_window", "window_winners")
_POOLING = (*_PAIR, "window_scatter")
# With fewer, most of a vector is empty.
_MIN_CHANNELS = 6
# XLA's slices share the work of windows, which pays if more than so many hold each element.
_MAX_OVERLAP = 32


class _Pairs:
    """Each pooling and the search for its winners, which one pass finds together."""

    def __init__(self, graph: Graph) -> None:
        alike: dict[object, dict[str, Op]] = {}
        for op in graph.tape.ops:
            if op.name in _PAIR:
                alike.setdefault((op.operands, *sorted(op.params.items())), {})[op.name] = op
        pairs = ([ops[name] for name in _PAIR] for ops in alike.values() if len(ops) == len(_PAIR))
        self.of = {op.results[0]: pair for pair in pairs for op in pair}
        # For a result of a pair whose kernel has been recorded: the kernel's.
        self.computed: dict[Value, Value] = {}


def _has_pooling(graph: Graph) -> bool:
    return any(map(graph.has, _POOLING))


@rewrite(made_by((*_POOLING, "pad")), Phase.CONVOLUTIONS, needs_kernels=True, when=_has_pooling)
def pooling(match: Match) -> Outcome:
    op, graph, (result,) = match.op, match.graph, match.op.results
    if op.name == "pad":
        cropped = extended("pooling", [op], graph) if is_crop(op) else None
        return cropped and Proposal(lambda: recorded(cropped))
    pairs = graph.survey(_Pairs)
    if result in pairs.computed:
        return Proposal(lambda: [pairs.computed[result]])

    ops = [step._replace(operands=op.operands) for step in pairs.of.get(result, [op])]
    results, pad = [step.results[0] for step in ops], graph.producer(op.operands[0])
    ops = [pad, *ops] if pad and is_padding_for(op, pad) else ops
    kernel = kernel_op("pooling", ops, results, op.source)
    try:
        layer = read_body(Plan(kernel.body))
    except UnplannableError:
        return Declined("it is not a sum or an extreme of float32 along up to three adjacent axes")

    def record() -> Values:
        pairs.computed.update(zip(results, recorded(kernel), strict=True))
        return [pairs.computed[result]]

    return Proposal(record, _objection(layer))


def _objection(layer: Pooling) -> str | None:
    if layer.channels < _MIN_CHANNELS:
        return "it has too few channels to fill a vector"
    if layer.x.type.size * costs.ACCESS < costs.KERNEL:
        return "it takes less time than one more kernel"
    reads = math.prod(x.outputs * math.ceil(x.window / x.apart) for x in layer.sweeps)
    if reads > _MAX_OVERLAP * math.prod(max(x.inputs, x.outputs) for x in layer.sweeps):
        return "its windows overlap too much"
    return None
