"""Having all users of an array read its masked form, so that only that one is ever stored.

The gradient of a weight sums over the rows of an activation, whose padding must be zero for that.
The forward pass does not mind. If it reads the same zeros, the mask fuses into whatever makes the
activation, and there is no second copy. Nor does a mask then stand between a transposition and the
product that could have done without it.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import TypeAlias

from txpr.axes import Padded
from txpr.padding import filled, sharded_like
from txpr.passes.pad.outline import Step
from txpr.values import Value

# The positions of some padded axes of an array, whose padding is zero or is to be.
_Zeroed: TypeAlias = frozenset[int]


class EarlyMasks:
    """Puts zeros in the padding for the `steps` of one body, which it is then shown in order."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self._wanted = _wanted(steps)
        # Where the padded form of each of the body's values has zeros already.
        self._has: dict[Value, _Zeroed] = {}

    def defined(self, old: Value, x: Padded, step: Step | None = None) -> Value:
        """What all users of `old` read, given its padded form `x` and the `step` that made that."""
        if step and not self._has.keys().isdisjoint(step.op.operands):
            before, sources = self._has.get(step.op.operands[0], ()), _moved_axes(step)
            if kept := [new for new, source in sources.items() if source in before]:
                self._has[old] = frozenset(kept)
        if old not in self._wanted:
            return x.value
        value = self._masked(old, x, self._wanted[old])
        self._has[old] = self._wanted[old].union(self._has.get(old, ()))
        return value

    def operand(self, step: Step, position: int, x: Padded) -> Padded:
        """The operand `x`, with any zeros that `step` needs in it and that it still lacks."""
        if position not in step.zeroed:
            return x
        value = self._masked(step.op.operands[position], x, _axes_to_zero(step, position))
        return Padded(value, x.axes)

    def _masked(self, old: Value, x: Padded, along: _Zeroed) -> Value:
        return sharded_like(filled(x, 0, sorted(along.difference(self._has.get(old, ())))), old)


def _axes_to_zero(step: Step, position: int) -> _Zeroed:
    """Along which axes `step` needs zeros in the padding of its operand at this `position`."""
    axes = step.operands[position]
    return frozenset([i for i in step.zeroed.get(position, ()) if axes[i].varies])


def _moved_axes(step: Step) -> dict[int, int]:
    return step.op.primitive.moved_axes(step.op, step.operands, step.results)


def _wanted(steps: Sequence[Step]) -> dict[Value, _Zeroed]:
    """The values to mask as soon as they are made, each with the axes along which to."""
    wanted: defaultdict[Value, set[_Zeroed]] = defaultdict(set)
    for step in reversed(steps):
        for position in step.zeroed:
            if axes := _axes_to_zero(step, position):
                wanted[step.op.operands[position]].add(axes)
        if step.op.results and step.op.results[0] in wanted and (sources := _moved_axes(step)):
            for axes in wanted[step.op.results[0]]:
                wanted[step.op.operands[0]].add(frozenset([sources[i] for i in axes]))
    # One mask serves all users only if one of them wants all of it.
    return {x: whole for x, own in wanted.items() if (whole := frozenset().union(*own)) in own}
