"""Set whole rows to one number by a `select`, where the array has just been computed.

The gradient of `x.at[i].set(y)` reads some rows of a cotangent and zeroes them. A scatter does that
in place, so XLA stores the cotangent twice. A `select` fuses with what makes it.
"""

from lowering.tuning.patterns import made_by
from lowering.tuning.rules import Match, Outcome, Phase, Proposal, rewrite
from txpr.compose import broadcast, select
from txpr.primitives.elementwise import Elementwise
from txpr.primitives.scatter import Targets
from txpr.types import BOOL, ArrayType
from txpr.values import Literal, Value


@rewrite(made_by("scatter"), Phase.SCATTERS)
def filled_rows(match: Match) -> Outcome:
    x, indices, updates = match.op.operands
    maker, targets = match.graph.producer(x), Targets.of(match.op, indices)
    if match.op.params["update"] != "set" or not isinstance(updates, Literal):
        return None
    if not (maker and isinstance(maker.primitive, Elementwise) and match.graph.uses(x) > 1):
        return None
    windows = targets.windows
    indexed = windows.index_map + windows.operand_batch
    if not x.type.size or any(
        size != (1 if axis in indexed else x.shape[axis]) for axis, size in enumerate(targets.sizes)
    ):
        return None

    def record() -> list[Value]:
        rows = (size if axis in indexed else 1 for axis, size in enumerate(x.shape))
        points = (1 if dim in windows.window_dims else n for dim, n in enumerate(updates.shape))
        table, marks = (ArrayType(tuple(shape), BOOL) for shape in (rows, points))
        is_set = targets.write("set", Literal(table, False), Literal(marks, True))
        return [select(broadcast(is_set, x.shape, range(x.ndim)), updates.of_type(x.type), x)]

    return Proposal(record)
