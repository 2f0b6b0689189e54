"""Keep XLA from making a float32 copy of a whole 16-bit table, before a loop that looks up a row.

Made to wait for the indices, it widens only the rows that are read.
"""

from lowering.tuning.graph import Graph
from lowering.tuning.patterns import made_by, value
from lowering.tuning.products.factors import is_narrow
from lowering.tuning.rules import Match, Outcome, Phase, Proposal, rewrite
from txpr.builder import bind, current
from txpr.primitive import Values
from txpr.values import Fixed

# A smaller copy adds little to the memory that a program needs.
_MIN_COPY_BYTES = 2**20


def _has_narrow_inputs(graph: Graph) -> bool:
    return any(map(is_narrow, graph.tape.inputs))


@rewrite(made_by("gather", value(where=is_narrow)), Phase.KERNELS, when=_has_narrow_inputs)
def late_widening(match: Match) -> Outcome:
    table, indices = match.op.operands
    if isinstance(table, Fixed) or match.graph.producer(table) is not None:
        return None

    def record() -> Values:
        # XLA waits only for what something else reads too, and would rewrite the gather's use.
        awaited = bind("barrier", indices)
        return current().repeat(match.op, [bind("store", table, awaited), awaited])

    is_large = 2 * table.type.nbytes >= _MIN_COPY_BYTES
    return Proposal(record, None if is_large else "its copy takes little memory")
