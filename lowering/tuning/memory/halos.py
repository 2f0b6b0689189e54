"""Read the rolls of an array from one copy, which has each end repeated beyond the other.

A periodic stencil rolls an array both ways. XLA does not fuse a concatenation along the last axis,
and copies the array twice for each. Slices of the wider copy fuse with what reads them.
"""

from collections import defaultdict

from lowering.tuning.graph import Graph
from lowering.tuning.idioms import materialize
from lowering.tuning.patterns import made_by
from lowering.tuning.rules import Match, Outcome, Phase, Proposal, rewrite
from txpr.compose import concatenate, slice_axis
from txpr.values import Value

# A smaller array is copied twice in less time than one more kernel takes.
_MIN_SIZE = 2**12

_SPLIT = made_by("split")


class _Halo:
    """The shifts by which one array is rolled, and its wider copy once that is recorded."""

    def __init__(self) -> None:
        self.shifts: list[int] = []
        self._copy: Value | None = None

    def rolled(self, x: Value, shift: int) -> Value:
        before, after = max(0, *self.shifts), -min(0, *self.shifts)
        last, size = x.ndim - 1, x.shape[-1]
        if self._copy is None:
            ends = slice_axis(x, size - before, size, last), slice_axis(x, 0, after, last)
            self._copy = materialize(concatenate([ends[0], x, ends[1]], last))
        return slice_axis(self._copy, before - shift, before - shift + size, last)


@rewrite(made_by("concatenate", _SPLIT, _SPLIT), Phase.SCATTERS)
def halos(match: Match) -> Outcome:
    roll = match.graph.survey(_rolls).get(match.op.results[0])
    if roll is None:
        return None
    (halo, shift), (x,) = roll, match[_SPLIT].operands
    objection = None
    if x.type.size < _MIN_SIZE:
        objection = "the array is small"
    elif len(halo.shifts) < 2:
        objection = "the array is rolled only once"
    return Proposal(lambda: [halo.rolled(x, shift)], objection)


def _rolls(graph: Graph) -> dict[Value, tuple[_Halo, int]]:
    """For each short roll along a last axis: the halo of the rolled array, and the shift."""
    splits = {op.results[::-1]: op for op in graph.tape.ops if op.name == "split"}
    halo_of: dict[Value, _Halo] = defaultdict(_Halo)
    found = {}
    for op in graph.tape.ops:
        is_pair = op.name == "concatenate" and len(op.operands) == 2
        if is_pair and (split := splits.get(op.operands)):
            (x,), (moved, rest) = split.operands, (part.shape[-1] for part in op.operands)
            is_last = op.params["axis"] == split.params["axis"] == x.ndim - 1 > 0
            if is_last and 4 * min(moved, rest) <= x.shape[-1]:
                shift = moved if moved <= rest else -rest
                halo_of[x].shifts.append(shift)
                found[op.results[0]] = halo_of[x], shift
    return found
