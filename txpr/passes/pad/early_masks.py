"""Having all users of an array read its masked form, so that only that one is ever stored.

The gradient of a weight sums over the rows of an activation, whose padding must be zero for that.
The forward pass does not mind. If it reads the same zeros, the mask fuses into whatever makes the
activation, and there is no second copy.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from txpr.passes.pad.outline import Step
from txpr.types import Axes
from txpr.values import Value


def axes_to_zero(step: Step, position: int) -> Axes:
    """The padded axes along which `step` will fill its operand at this `position` with zeros."""
    axes = step.operands[position]
    return tuple(i for i in step.zeroed.get(position, ()) if axes[i].varies)


def early_masks(steps: Sequence[Step]) -> Mapping[Value, Iterable[int]]:
    """The values to mask as soon as they are made, each with the axes along which to."""
    wanted: defaultdict[Value, set[Axes]] = defaultdict(set)
    for step in steps:
        for position in step.zeroed:
            if axes := axes_to_zero(step, position):
                wanted[step.op.operands[position]].add(axes)
    return {x: choices.pop() for x, choices in wanted.items() if len(choices) == 1}
