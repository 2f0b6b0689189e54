"""Keep XLA from making float32 copies of 16-bit weights long before it needs them.

It widens all the matrices of a program at its start, and a whole table before a loop that looks up
one row. Made to wait for the other operand, a matrix is widened into memory that the last one used,
and of a table only the rows that are read. A matrix in a loop is better widened once, before it.
"""

from lowering.tuning.graph import Graph
from lowering.tuning.patterns import made_by, value
from lowering.tuning.products.factors import factors, is_narrow, multiplied
from lowering.tuning.rules import Match, Outcome, Phase, Proposal, rewrite
from txpr.builder import bind, current
from txpr.primitive import Values
from txpr.values import Fixed, Value

# A smaller copy adds little to the memory that a program needs.
_MIN_COPY_BYTES = 2**20


def _has_narrow_inputs(graph: Graph) -> bool:
    return any(map(is_narrow, graph.tape.inputs))


@rewrite(
    made_by(("gather", "dot_general"), value(where=is_narrow)),
    Phase.KERNELS,
    when=_has_narrow_inputs,
)
def late_widening(match: Match) -> Outcome:
    return _of_table(match) if match.op.name == "gather" else _of_matrix(match)


def _is_input(x: Value, graph: Graph) -> bool:
    return not isinstance(x, Fixed) and graph.producer(x) is None


def _objection(weight: Value) -> str | None:
    return None if 2 * weight.type.nbytes >= _MIN_COPY_BYTES else "its copy takes little memory"


def _of_table(match: Match) -> Outcome:
    table, indices = match.op.operands
    if not _is_input(table, match.graph):
        return None

    def record() -> Values:
        # XLA waits only for what something else reads too, and would rewrite the gather's use.
        awaited = bind("barrier", indices)
        return current().repeat(match.op, [bind("store", table, awaited), awaited])

    return Proposal(record, _objection(table))


def _of_matrix(match: Match) -> Outcome:
    graph, (left, right) = match.graph, factors(match)
    weight, other = (right, left) if graph.producer(left.x) else (left, right)
    if graph.enclosing or not _is_input(weight.x, graph) or not graph.producer(other.x):
        return None

    def record() -> Values:
        weight.x = bind("store", weight.x, other.x)
        return [multiplied(match.op, left, right)]

    return Proposal(record, _objection(weight.x))
