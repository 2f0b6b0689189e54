"""Give matrix products to the native kernel, with the views that they read and write through.

XLA would store each transposition, slice or widening of an operand before the product begins. A
kernel is made for each product, and then takes in whatever only moves or rounds its result.
"""

import math

from lowering.kernels.plan import kernel_op, plan_for
from lowering.kernels.product import FLOATS, is_written_through, replaces_rows
from lowering.kernels.views import Views
from lowering.runtime.compile.options import SMALL_LOOP_BYTES
from lowering.tuning.graph import Graph
from lowering.tuning.patterns import made_by
from lowering.tuning.rules import Declined, Match, Outcome, Phase, Proposal, rewrite
from txpr.builder import current
from txpr.lists import at
from txpr.primitive import Values
from txpr.tape import Op
from txpr.values import Fixed, Literal, Value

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


def objection_to(dot: Op, is_in_a_region: bool) -> str | None:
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
    objection = objection_to(match.op, is_in_a_region=match.graph.enclosing is not None)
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


@rewrite(
    made_by(("transpose", "convert_element_type"), where=is_written_through),
    Phase.NATIVE,
    needs_kernels=True,
)
def product_result(match: Match) -> Outcome:
    kernel = _extended(match.op, match.op.operands[0], match.graph)
    return None if kernel is None else Proposal(lambda: _recorded(kernel))


@rewrite(made_by("dynamic_update_slice", where=replaces_rows), Phase.NATIVE, needs_kernels=True)
def product_in_place(match: Match) -> Outcome:
    stack, rows = match.op.operands[:2]
    kernel = _extended(match.op, rows, match.graph)
    if kernel is None or match.graph.enclosing is None or isinstance(stack, Fixed):
        return None
    if match.graph.uses(stack) > 1:
        return Declined("something else reads the array that it would overwrite")
    params = {**kernel.params, "overwrites": ((kernel.operands.index(stack),), (0,))}
    return Proposal(lambda: _recorded(kernel._replace(params=params)))


def _extended(last: Op, x: Value, graph: Graph) -> Op | None:
    """The kernel of a product that ends in `last`, if nothing else reads its result `x`."""
    moves = [last]
    while (op := graph.producer(x)) and op.name == "reshape" and graph.uses(x) == 1:
        moves.insert(0, op)
        x = op.operands[0]
    if op is None or op.name != "kernel" or op.params["name"] != "product" or graph.uses(x) > 1:
        return None
    longer = kernel_op("product", [*op.body.ops, *moves], last.results, op.source)
    if plan_for("product", longer.body) is None:
        return None
    return _reading(longer, dict(zip(op.body.inputs, op.operands, strict=True)))
