"""Add a few elements into an array where they are, without first spreading them over zeros.

The gradient of a lookup is such an update of zeros. A loop that adds it to a running total would
otherwise fill, read and write a whole table in each step.
"""

from collections.abc import Collection

from lowering.tuning.graph import Graph
from lowering.tuning.idioms import (
    WRITES,
    from_zero,
    has_writes,
    is_positive_zero,
    is_summed_as_it_is,
    lookups,
)
from lowering.tuning.patterns import made_by, value
from lowering.tuning.rules import Declined, Match, Outcome, Phase, Proposal, rewrite
from txpr.builder import bind
from txpr.compose import convert
from txpr.primitive import Values
from txpr.primitives.regions.loop import Loop
from txpr.primitives.windows import Windows
from txpr.tape import Op, Tape
from txpr.types import accumulator
from txpr.values import Literal, Value

# A smaller array is filled and added in less time than the extra kernels take.
_MIN_SIZE = 2**10
# Updates that may overlap are passed over five times, so they must be this much fewer.
_MIN_SPARSITY = 8

_BASE, _ZEROS = value(), value(where=is_positive_zero)
_UPDATE = made_by(WRITES, _ZEROS)
_WIDENED = made_by(
    "convert_element_type",
    _UPDATE,
    where=lambda op: accumulator(op.operands[0].dtype) == op.results[0].dtype,
)


@rewrite(made_by("add", _BASE, _UPDATE | _WIDENED), Phase.SCATTERS, when=has_writes)
def sparse_sums(match: Match) -> Outcome:
    graph, base, update = match.graph, match[_BASE], match[_UPDATE]
    spread = [*update.results, *(match[_WIDENED].results if _WIDENED in match else ())]
    if update.params.get("update", "add") != "add":
        return Declined("the scatter does not add")

    def record() -> Values:
        sums = graph.survey(_sums_in)
        added = _scattered_into if update.name == "scatter" else _added_at
        sums.add(total := added(base if base in sums else from_zero(base), update))
        return [total]

    return Proposal(record, _objection(base, spread, update, graph))


def _objection(base: Value, spread: Values, update: Op, graph: Graph) -> str | None:
    if base.type.size < _MIN_SIZE:
        return "the array is small"
    if not is_summed_as_it_is(base):
        return "a narrow float would be widened whole"
    if any(graph.uses(x) > 1 for x in spread):
        return "something else reads the update"
    if graph.uses(base) > 1 + len(graph.survey(_recurrences).get(base, ())):
        return "something else reads the total, which would have to be copied"
    if update.name == "scatter" and not _is_in_any_order(update):
        is_sparse = _MIN_SPARSITY * update.operands[2].type.size <= base.type.size
        return None if is_sparse else "the updates are many, and may overlap"
    return None


def _is_in_any_order(scatter: Op) -> bool:
    """Whether adding the updates one by one is the same as adding their sums."""
    _, indices, updates = scatter.operands
    windows = indices.type.with_shape(indices.shape[:-1]).size
    return scatter.params["unique"] or windows <= 1 or not updates.type.is_inexact


def _scattered_into(base: Value, scatter: Op) -> Value:
    indices, updates = scatter.operands[1], convert(scatter.operands[2], base.dtype)
    axes = {name: scatter.params[name] for name in Windows._fields}
    if _is_in_any_order(scatter):
        return bind("scatter", base, indices, updates, **scatter.params)
    # Added one at a time, small updates would be lost in a large base. So their places are
    # cleared to sum them in, and get back what they held afterwards.
    sizes = Windows(**axes).sizes(base.shape, updates.shape)
    held = bind("barrier", bind("gather", base, indices, sizes=sizes, **axes))
    base = bind("store", base, held)  # unless it waits for that read, XLA copies the base
    base = bind("scatter", base, indices, Literal(updates.type, 0), update="set", **axes)
    base = bind("scatter", base, indices, updates, **scatter.params)
    summed = held + bind("gather", base, indices, sizes=sizes, **axes)
    return bind("scatter", base, indices, summed, update="set", **axes)


def _added_at(base: Value, update: Op) -> Value:
    _, part, *starts = update.operands
    summed = bind("dynamic_slice", base, *starts, sizes=part.shape) + convert(part, base.dtype)
    return bind("dynamic_update_slice", base, summed, *starts)


def _recurrences(graph: Graph) -> dict[Value, list[Value]]:
    """The arrays that a loop carries and looks up elements of, each with those elements."""
    if graph.enclosing is None or graph.enclosing.name != "scan":
        return {}
    read, carry = lookups(graph.tape.ops), Loop(graph.enclosing).inputs(graph.tape.inputs)[1]
    return {x: read[x] for x in carry if x in read}


def _sums_in(graph: Graph) -> set[Value]:
    """The values of a tape that hold no -0, the one number that adding 0 changes.

    A recurrence counts as one, and so keeps any -0 as XLA's `x + 0` does. To change it would take
    a pass over the whole array in each step.
    """
    totals = _running_totals(graph.enclosing) if graph.enclosing else []
    return _sums(graph.tape, [*totals, *graph.survey(_recurrences)])


def _sums(tape: Tape, inputs: Collection[Value]) -> set[Value]:
    """The values that hold no -0: sums that start from 0, or from one of `inputs`."""
    sums = set(inputs)
    for op in tape.ops:
        is_sum = op.name == "dot_general" and op.params["contracting"][0]
        terms = op.operands if op.name in ("add", "transpose", "reshape") else ()
        terms = op.operands[:1] if op.params.get("update") == "add" or _clears(op) else terms
        if is_sum or any(x in sums or is_positive_zero(x) for x in terms):
            sums.update(op.results)
    return sums


def _clears(op: Op) -> bool:
    """Whether `op` writes zeros into an array, as the transpose of any write does."""
    if op.name == "scatter":
        return op.params["update"] == "set" and is_positive_zero(op.operands[2])
    return op.name == "dynamic_update_slice" and is_positive_zero(op.operands[1])


def _running_totals(op: Op) -> list[Value]:
    """The carries of a `scan` that start from 0 and are only added to."""
    if op.name != "scan":
        return []
    loop = Loop(op)
    starts, carry = loop.inputs(op.operands)[1], loop.inputs(loop.body.inputs)[1]
    totals = {x for x, start in zip(carry, starts, strict=True) if is_positive_zero(start)}
    while True:
        sums = _sums(loop.body, totals)
        lost = {x for x, y in zip(carry, loop.body.outputs, strict=False) if y not in sums}
        if totals.isdisjoint(lost):
            return list(totals)
        totals -= lost
