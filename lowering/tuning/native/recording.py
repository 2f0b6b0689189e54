"""Recording a `kernel`, and giving one that is on the tape the operations after it."""

from collections.abc import Sequence

from lowering.kernels.plan import plan_for
from lowering.tuning.graph import Graph
from txpr.builder import bind_all
from txpr.primitive import Values
from txpr.tape import Op, Tape


def recorded(kernel: Op) -> Values:
    return bind_all("kernel", kernel.operands, kernel.regions, **kernel.params)


def extended(name: str, after: Sequence[Op], graph: Graph) -> Op | None:
    """The kernel `name` whose result only the chain `after` reads, if it can run that as well."""
    first, *rest = after
    x, *others = first.operands
    op = graph.producer(x)
    if op is None or op.name != "kernel" or op.params["name"] != name or len(op.results) > 1:
        return None
    if any(graph.uses(step.operands[0]) > 1 for step in after):
        return None
    ops = [*op.body.ops, first._replace(operands=(*op.body.outputs, *others)), *rest]
    body = Tape(name, op.body.inputs, ops, after[-1].results)
    return op._replace(regions=(body,)) if plan_for(name, body) else None
