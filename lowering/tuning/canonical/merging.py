"""One movement in place of several that follow one another."""

import bisect
import itertools
import math

from lowering.tuning.canonical.declaration import canonical
from lowering.tuning.graph import Graph
from lowering.tuning.patterns import made_by, value
from lowering.tuning.products.outer import MIN_SIZE, unless_from_outer_product
from lowering.tuning.rules import Match, Outcome, Proposal
from lowering.tuning.shapes import groups_along, reshaped_broadcast, spans_of, spread_of
from txpr.compose import reshape, slice_axis
from txpr.lists import at, chosen, without
from txpr.tape import Op
from txpr.values import Value


def _keeps_order(op: Op) -> bool:
    """Whether the elements of a view come in the order of its operand's, as after a reshape."""
    (x,), (result,) = op.operands, op.results
    long = [axis for axis in op.params.get("permutation", ()) if x.shape[axis] != 1]
    if op.name == "broadcast_in_dim":
        long = chosen(op.params["dims"], [size != 1 for size in x.shape])
    return x.type.size == result.type.size and long == sorted(long)


_RESHAPED = made_by("reshape")


@canonical(
    made_by(("broadcast_in_dim", "transpose", "reshape"), _RESHAPED | value(), where=_keeps_order)
)
def one_reshape(match: Match) -> Outcome:
    """Reshapes, and what only adds or moves axes of size 1, as `x[None]` does, become one."""
    op = match.op
    if op.name == "reshape" and _RESHAPED not in match:
        return None
    (x,) = match[_RESHAPED].operands if _RESHAPED in match else op.operands
    objection = unless_from_outer_product([x], match.graph)
    return Proposal(lambda: [reshape(x, op.results[0].shape)], objection)


_COPIES = made_by("broadcast_in_dim", where=lambda op: op.results[0].type.size > 0)


@canonical(made_by("reshape", _COPIES))
def one_broadcast(match: Match) -> Outcome:
    """A broadcast that is then reshaped, as by `repeat` and `tile`, becomes one broadcast."""
    (x,), (result,) = match.op.operands, match.op.results
    scale = spread_of(x, match[_COPIES])
    assert scale is not None
    if math.prod(at(x.shape, groups_along(scale.axes, x.shape, result.shape)[0])) == x.type.size:
        return None
    objection = None if x.type.size >= MIN_SIZE else "the copies are few"
    return Proposal(
        lambda: [reshaped_broadcast(*scale.squeezed(), x.shape, result.shape)], objection
    )


_JOINED = made_by("concatenate")


@canonical(made_by(("slice", "split"), _JOINED))
def part_of_concatenation(match: Match) -> Outcome:
    """`concatenate([a, b])[:len(a)]`, as in undoing `ravel_pytree`, becomes `a`."""
    op, joined = match.op, match[_JOINED]
    axis, shape = joined.params["axis"], joined.results[0].shape
    if op.name == "split":
        wanted = list(itertools.pairwise(itertools.accumulate(op.params["sizes"], initial=0)))
        is_along = op.params["axis"] == axis
    else:
        wanted = [(op.params["starts"][axis], op.params["stops"][axis])]
        is_whole = without(op.results[0].shape, [axis]) == without(shape, [axis])
        is_along = is_whole and set(op.params["strides"]) == {1}
    known = match.graph.survey(_starts_of_parts)
    if joined.results[0] not in known:  # once, as each of many parts has a slice of its own
        known[joined.results[0]] = [start for start, _ in spans_of(joined)]
    starts, pieces = known[joined.results[0]], []
    for start, stop in wanted:
        i = bisect.bisect(starts, start) - 1
        pieces.append((joined.operands[i], start - starts[i], stop - starts[i]))
    if not is_along or any(stop > part.shape[axis] for part, _, stop in pieces):
        return None
    objection = unless_from_outer_product(joined.results, match.graph)
    return Proposal(lambda: [slice_axis(*piece, axis) for piece in pieces], objection)


def _starts_of_parts(graph: Graph) -> dict[Value, list[int]]:
    """Where a walk notes, for each concatenation that is sliced, where its operands start."""
    return {}
