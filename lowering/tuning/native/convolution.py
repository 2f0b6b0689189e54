"""Give a convolution to plax's own kernel, with the views that it reads and writes through.

This runs before any fusion, which would otherwise store the transposed operands of a gradient.
"""

import itertools

from lowering.kernels.plan import kernel_op, plan_for
from lowering.kernels.views import FLOATS, View, Views, stored
from lowering.tuning import costs
from lowering.tuning.conv.thin_conv import is_stencil
from lowering.tuning.graph import Graph
from lowering.tuning.idioms import produced_by
from lowering.tuning.native.recording import extended, recorded
from lowering.tuning.patterns import made_by
from lowering.tuning.rules import Declined, Match, Outcome, Phase, Proposal, rewrite
from txpr.compose import convert
from txpr.tape import Op
from txpr.types import F32
from txpr.values import Literal, Value

_REORDERING = ("transpose", "rev")


def _views(graph: Graph) -> Views:
    return Views(graph.producer)


def _readings(view: View, x: Value) -> list[View]:
    """Ways to read `x`: by its `view`, by only the reordering at the end of that, or stored."""
    last = itertools.takewhile(lambda op: op.name in _REORDERING, reversed(view.ops))
    producers = {op.results[0]: op for op in last}
    return [view, Views(producers.get)[x], stored(x)]


@rewrite(made_by("conv"), Phase.CONVOLUTIONS, needs_kernels=True)
def convolution(match: Match) -> Outcome:
    op, (result,) = match.op, match.op.results
    if result.dtype not in FLOATS:
        return Declined("it is not summed in float32")
    # A literal becomes an operand, as the kernel reads only arrays.
    operands = tuple(Value(x.type) if isinstance(x, Literal) else x for x in op.operands)
    literals = dict(zip(operands, op.operands, strict=True))
    params = op.params if result.dtype == F32 else {**op.params, "dtype": F32}
    wide = op._replace(
        operands=operands, params=params, results=(Value(result.type.with_dtype(F32)),)
    )

    views = match.graph.survey(_views)
    for x, w in itertools.product(*(_readings(views[x], x) for x in operands)):
        ops = {id(step): step for step in (*x.ops, *w.ops, wide)}
        kernel = kernel_op("convolution", list(ops.values()), wide.results, op.source)
        if plan_for("convolution", kernel.body):
            break
    else:
        return Declined("it is empty, or has too many axes or too wide a window")
    kernel = kernel._replace(operands=tuple(literals.get(x, x) for x in kernel.operands))
    return Proposal(lambda: [convert(recorded(kernel)[0], result.dtype)], _objection(op))


def _objection(op: Op) -> str | None:
    if op.primitive.count_flops(op) < costs.KERNEL:
        return "it takes less time than a call of the kernel"
    return "it has too few channels to fill a vector" if is_stencil(op) else None


@rewrite(made_by("transpose"), Phase.CONVOLUTIONS, needs_kernels=True, when=lambda x: x.has("conv"))
def transposed_result(match: Match) -> Outcome:
    after = [match.op]
    while reshape := produced_by("reshape", after[0].operands[0], match.graph.producer):
        after.insert(0, reshape)
    kernel = extended("convolution", after, match.graph)
    return kernel and Proposal(lambda: recorded(kernel))
