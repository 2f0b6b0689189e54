"""Give matrix products to the native kernel, with the views that they read and write through.

XLA would store each transposition, slice or widening of an operand before the product begins. In a
`scan` over stacked layers that is a copy of each layer's weights, which takes longer than
multiplying a few rows by them.
"""

import math

from lowering.kernels.plan import kernel_op
from lowering.kernels.product import is_rounding
from lowering.kernels.views import FLOATS, Views, written
from lowering.runtime.compile.options import SMALL_LOOP_BYTES
from lowering.tuning.graph import Graph
from lowering.tuning.patterns import made_by
from lowering.tuning.rules import Match, Outcome, Phase, Proposal, rewrite
from txpr.builder import current
from txpr.lists import at
from txpr.primitive import Values
from txpr.tape import Op, Tape
from txpr.values import Literal, Value

# XLA fuses a product with fewer multiplications, or runs it as soon as a kernel is called.
_MIN_WORK = 2**12
# XLA's own loop is faster for a batch of smaller matrices that are each multiplied by a vector.
_MIN_MATRIX = 2**10


def _size(dot: Op, role: str) -> int:
    """The elements along the "contracting" or the "batch" axes together."""
    return math.prod(at(dot.operands[0].shape, dot.params[role][0]))


def sums_floats(dot: Op) -> bool:
    """Whether the kernel can run `dot`. An outer product has no sums, and XLA fuses it."""
    (x, _), (result,) = dot.operands, dot.results
    has_sums = result.type.size > 0 and _size(dot, "contracting") > 1
    return has_sums and x.dtype in FLOATS and result.dtype in FLOATS


def _objection(dot: Op, is_in_a_region: bool) -> str | None:
    (x, y), (result,) = dot.operands, dot.results
    depth, count = _size(dot, "contracting"), _size(dot, "batch")
    if result.type.size == count:
        return "XLA fuses an inner product with its neighbours"
    work = result.type.size * depth
    is_by_vectors = min(x.type.size, y.type.size) == count * depth
    if work < _MIN_WORK or (is_by_vectors and work < _MIN_MATRIX * count):
        return "its matrices are small"
    if is_in_a_region and sum(z.type.nbytes for z in (x, y, result)) < SMALL_LOOP_BYTES // 2:
        return "XLA may compile the whole loop to one kernel"
    return None


def _views(graph: Graph) -> Views:
    return Views(graph.producer)


def _recorded(kernel: Op) -> Values:
    current().ops.append(kernel)
    return kernel.results


@rewrite(made_by("dot_general", where=sums_floats), Phase.NATIVE, needs_kernels=True)
def product(match: Match) -> Outcome:
    objection = _objection(match.op, is_in_a_region=match.graph.enclosing is not None)
    return Proposal(lambda: _recorded(_kernel(match.op, match.graph.survey(_views))), objection)


def _kernel(dot: Op, views: Views) -> Op:
    moves = {op.results[0]: op for x in dot.operands for op in views[x].ops}
    # The kernel reads only arrays, so a literal is passed to it as one.
    arrays = [views[x].array for x in dot.operands]
    inputs: dict[Value, Value] = {x: Value(x.type) for x in arrays if isinstance(x, Literal)}
    ops = [_reading(op, inputs) for op in (*moves.values(), dot)]
    kernel = kernel_op("product", ops, dot.results, dot.source)
    return _reading(kernel, {new: literal for literal, new in inputs.items()})


def _reading(op: Op, substitutes: dict[Value, Value]) -> Op:
    return op._replace(operands=tuple([substitutes.get(x, x) for x in op.operands]))


@rewrite(made_by(("transpose", "convert_element_type")), Phase.NATIVE, needs_kernels=True)
def product_result(match: Match) -> Outcome:
    graph, moves = match.graph, [match.op]
    if match.op.name != "transpose" and not is_rounding(match.op):
        return None
    while (op := graph.producer(x := moves[0].operands[0])) and graph.uses(x) == 1:
        if op.name != "reshape":
            break
        moves.insert(0, op)
    if op is None or op.name != "kernel" or op.params["name"] != "product" or graph.uses(x) > 1:
        return None
    ops = [*op.body.ops, *moves]
    dot = next(i for i, inner in enumerate(ops) if inner.name == "dot_general")
    if written(ops[dot].results[0], [x for x in ops[dot + 1 :] if not is_rounding(x)]) is None:
        return None
    body = Tape(op.body.name, op.body.inputs, ops, match.op.results)
    return Proposal(lambda: _recorded(op._replace(regions=(body,), results=match.op.results)))
