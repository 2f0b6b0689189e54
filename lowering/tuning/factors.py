"""The two operands of a product, as they lie in memory."""

import math
from typing import Any

from lowering.tuning.frame import made_by
from txpr.builder import bind
from txpr.lists import at
from txpr.primitive import Producers, Values
from txpr.primitives.dot import free_axes
from txpr.tape import Op
from txpr.types import Axes
from txpr.values import Value


class Factor:
    """One operand, from before any transposition, with the part that each of its axes plays."""

    def __init__(self, op: Op, side: int, x: Value, producer: Producers) -> None:
        contracting, batch = op.params["contracting"], op.params["batch"]
        groups = [batch[side], free_axes(x.ndim, side, contracting, batch), contracting[side]]
        if turned := made_by("transpose", x, producer):
            x, groups = turned.operands[0], [at(turned.params["permutation"], g) for g in groups]
        self.x, (self.batch, self.free, self.summed) = x, groups
        self.rows, self.depth = self.size(self.free), self.size(self.summed)
        self.innermost = max((axis for axis, size in enumerate(x.shape) if size > 1), default=0)

    def size(self, axes: Axes) -> int:
        return math.prod(at(self.x.shape, axes))


def factors(op: Op, operands: Values, producer: Producers) -> list[Factor]:
    return [Factor(op, side, x, producer) for side, x in enumerate(operands)]


def multiplied(op: Op, left: Factor, right: Factor, **changes: Any) -> tuple[Value, Axes, Axes]:
    """The product, and where each factor's free axes are in it, in the order that `op` has them."""
    pairs = {"contracting": (left.summed, right.summed), "batch": (left.batch, right.batch)}
    product = bind("dot_general", left.x, right.x, **{**op.params, **pairs, **changes})

    def places(factor: Factor, first: int) -> Axes:
        return tuple(first + sorted(factor.free).index(axis) for axis in factor.free)

    first = len(left.batch)
    return product, places(left, first), places(right, first + len(left.free))
