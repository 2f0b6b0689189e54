"""Having all users of an array read its masked form, so that only that one is ever stored.

The gradient of a weight sums over the rows of an activation, whose padding must be zero for that.
The forward pass does not mind. If it reads the same zeros, the mask fuses into whatever makes the
activation, and there is no second copy. Nor does a mask then stand between a transposition and the
product that could have done without it.
"""

import itertools
import operator
from collections import defaultdict
from collections.abc import Sequence
from typing import TypeAlias

from txpr.axes import Axis, AxisList
from txpr.passes.pad.outline import Step
from txpr.values import Value

# The positions of some padded axes of an array, whose padding is zero or is to be.
Zeroed: TypeAlias = frozenset[int]


def axes_to_zero(step: Step, position: int) -> Zeroed:
    """Along which axes `step` needs zeros in the padding of its operand at this `position`."""
    axes = step.operands[position]
    return frozenset([i for i in step.zeroed.get(position, ()) if axes[i].varies])


def moved_axes(step: Step) -> dict[int, int] | None:
    """If `step` only moves the padded axes of an array: for each in its result, where it was."""
    if step.op.name == "transpose":
        return dict(enumerate(step.op.params["permutation"]))
    if step.op.name != "reshape":
        return None
    old, new = _places(step.operands[0]), _places(step.results[0])
    return dict(zip(new, old, strict=True)) if [*old.values()] == [*new.values()] else None


def _places(axes: AxisList) -> dict[int, tuple[Axis, int]]:
    """Each padded axis by its position, with the number of elements along all before it."""
    counts = itertools.accumulate([axis.size for axis in axes], operator.mul, initial=1)
    return {i: pair for i, pair in enumerate(zip(axes, counts, strict=False)) if pair[0].varies}


def early_masks(steps: Sequence[Step]) -> dict[Value, Zeroed]:
    """The values to mask as soon as they are made, each with the axes along which to."""
    wanted: defaultdict[Value, set[Zeroed]] = defaultdict(set)
    for step in reversed(steps):
        for position in step.zeroed:
            if axes := axes_to_zero(step, position):
                wanted[step.op.operands[position]].add(axes)
        if step.op.results and step.op.results[0] in wanted and (sources := moved_axes(step)):
            for axes in wanted[step.op.results[0]]:
                wanted[step.op.operands[0]].add(frozenset([sources[i] for i in axes]))
    # One mask serves all users only if one of them wants all of it.
    return {x: whole for x, own in wanted.items() if (whole := frozenset().union(*own)) in own}
