"""Join the parts of an array, in place of padding each with zeros and adding them up.

That is the gradient of slices which cover an array, such as `u[:, 0]`, `u[:, 1]` and `u[:, 2]`.
Each padding is a pass over the whole array, with a test for each element.
"""

import functools
import operator
from collections import defaultdict
from typing import NamedTuple

from lowering.tuning.graph import Graph
from lowering.tuning.idioms import from_zero, is_positive_zero, produced_by
from lowering.tuning.patterns import made_by
from lowering.tuning.rules import Match, Outcome, Phase, Proposal, rewrite
from txpr.compose import concatenate
from txpr.primitive import Values
from txpr.tape import Op
from txpr.types import FLOAT
from txpr.values import Value

# XLA takes longer to start a smaller sum than to do it.
_MIN_SIZE = 2**12


class _Place(NamedTuple):
    """Where a part lies in the whole, along the one axis on which it is shorter."""

    axis: int
    start: int
    stop: int


@rewrite(
    made_by("add", where=lambda op: op.results[0].type.kind == FLOAT),
    Phase.SCATTERS,
    when=lambda graph: graph.has("pad"),
)
def padded_parts(match: Match) -> Outcome:
    (whole,), graph = match.op.results, match.graph
    partial_sums = graph.survey(_partial_sums)
    if whole in partial_sums:
        return None
    parts: defaultdict[_Place, list[Value]] = defaultdict(list)
    others = []
    pending = list(reversed(match.op.operands))
    while pending:
        x = pending.pop()
        op = graph.producer(x) if graph.uses(x) == 1 else None
        if op is not None and x in partial_sums:
            pending += reversed(op.operands)
        elif op is not None and op.name == "pad" and (place := _place_of(op)):
            parts[place].append(op.operands[0])
        else:
            others.append(x)
    places = sorted(parts)
    if len(places) < 2 or not _cover(places, whole):
        return None

    def record() -> Values:
        sums = [from_zero(functools.reduce(operator.add, parts[x])) for x in places]
        return [functools.reduce(operator.add, others, concatenate(sums, places[0].axis))]

    return Proposal(record, None if whole.type.size >= _MIN_SIZE else "the array is small")


def _partial_sums(graph: Graph) -> set[Value]:
    """The sums with a padded term that only an addition reads.

    Any other sum stays whole: its terms may cancel, and would swallow a part that came between.
    """
    padded: set[Value] = set()
    partial: set[Value] = set()
    for op in graph.tape.ops:
        operands = op.operands if op.name == "add" else ()
        terms = [x for x in operands if x in padded and graph.uses(x) == 1]
        if terms or op.name == "pad":
            padded.update(op.results)
        partial.update(x for x in terms if produced_by("add", x, graph.producer))
    return partial


def _place_of(pad: Op) -> _Place | None:
    (part, filler), padding = pad.operands, pad.params["padding"]
    axes = [axis for axis, widths in enumerate(padding) if any(widths)]
    if len(axes) != 1 or not is_positive_zero(filler):
        return None
    before, after, between = padding[axes[0]]
    is_plain = min(before, after) >= 0 and between == 0
    return _Place(axes[0], before, before + part.shape[axes[0]]) if is_plain else None


def _cover(places: list[_Place], whole: Value) -> bool:
    """Whether `places` lie end to end along one axis of `whole`, from its start to its end."""
    axes, starts, stops = zip(*places, strict=True)
    return len(set(axes)) == 1 and (0, *stops) == (*starts, whole.shape[axes[0]])
