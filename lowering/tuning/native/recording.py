"""Recording a `kernel`, and giving one that is on the tape the operations after it."""

from collections.abc import Sequence

from lowering.kernels.plan import kernel_op, plan_for
from lowering.kernels.views import Views
from lowering.tuning.graph import Graph
from txpr.builder import bind_all
from txpr.primitive import Values
from txpr.tape import Op, Tape
from txpr.values import Literal, Value


def recorded(kernel: Op) -> Values:
    return bind_all("kernel", kernel.operands, kernel.regions, **kernel.params)


def through_views(name: str, op: Op, graph: Graph) -> Op:
    """The kernel `name` for `op`, and for the transpositions and slices that give its operands."""
    views = graph.survey(_views)
    moves = {move.results[0]: move for x in op.operands for move in views[x].ops}
    # The kernel reads only arrays, so a literal is passed to it as one.
    arrays = [views[x].array for x in op.operands]
    inputs: dict[Value, Value] = {x: Value(x.type) for x in arrays if isinstance(x, Literal)}
    ops = [_reading(step, inputs) for step in (*moves.values(), op)]
    kernel = kernel_op(name, ops, op.results, op.source)
    return _reading(kernel, {new: literal for literal, new in inputs.items()})


def _views(graph: Graph) -> Views:
    return Views(graph.producer)


def _reading(op: Op, substitutes: dict[Value, Value]) -> Op:
    return op._replace(operands=tuple([substitutes.get(x, x) for x in op.operands]))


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
