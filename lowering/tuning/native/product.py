"""Give matrix products to the native kernel, with the views that they read and write through.

XLA would store each transposition, slice or widening of an operand before the product begins. In a
`scan` over stacked layers that is a copy of each layer's weights, which takes longer than
multiplying a few rows by them.
"""

import math

from lowering.kernels.product import is_rounding
from lowering.kernels.views import FLOATS
from lowering.runtime.compile.options import SMALL_LOOP_BYTES
from lowering.tuning.graph import Graph
from lowering.tuning.native.recording import extended, recorded, through_views
from lowering.tuning.patterns import made_by
from lowering.tuning.rules import Match, Outcome, Phase, Proposal, rewrite
from txpr.lists import at
from txpr.tape import Op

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


def _objection(dot: Op, graph: Graph) -> str | None:
    (x, y), (result,) = dot.operands, dot.results
    depth, count = _size(dot, "contracting"), _size(dot, "batch")
    if result.type.size == count:
        return "XLA fuses an inner product with its neighbours"
    work = result.type.size * depth
    is_by_vectors = min(x.type.size, y.type.size) == count * depth
    if work < _MIN_WORK or (is_by_vectors and work < _MIN_MATRIX * count):
        return "its matrices are small"
    if graph.enclosing is not None and not graph.survey(_calls_kernels):
        return "XLA may compile the whole loop to one kernel"
    return None


def _calls_kernels(graph: Graph) -> bool:
    """Whether a region does so in any case: it has one already, or a product that is large."""
    dots = (op for op in graph.tape.ops if op.name == "dot_general")
    sizes = (sum(x.type.nbytes for x in (*op.operands, *op.results)) for op in dots)
    return graph.has("kernel") or any(size >= SMALL_LOOP_BYTES // 2 for size in sizes)


@rewrite(made_by("dot_general", where=sums_floats), Phase.NATIVE, needs_kernels=True)
def product(match: Match) -> Outcome:
    objection = _objection(match.op, match.graph)
    return Proposal(lambda: recorded(through_views("product", match.op, match.graph)), objection)


@rewrite(made_by(("transpose", "convert_element_type")), Phase.NATIVE, needs_kernels=True)
def product_result(match: Match) -> Outcome:
    graph, moves = match.graph, [match.op]
    if match.op.name != "transpose" and not is_rounding(match.op):
        return None
    while (op := graph.producer(x := moves[0].operands[0])) and graph.uses(x) == 1:
        if op.name != "reshape":
            break
        moves.insert(0, op)
    kernel = extended("product", moves, graph)
    return None if kernel is None else Proposal(lambda: recorded(kernel))
