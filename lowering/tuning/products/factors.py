"""The two operands of a product, as they lie in memory."""

import math

from lowering.tuning.idioms import materialize, produced_by
from lowering.tuning.rules import Match
from txpr.builder import bind
from txpr.compose import transpose
from txpr.lists import at
from txpr.primitive import Producers
from txpr.primitives.dot import free_axes
from txpr.tape import Op
from txpr.types import F32, Axes, accumulator
from txpr.values import Value


class Factor:
    """One operand, from before any transposition, with the part that each of its axes plays."""

    def __init__(self, op: Op, side: int, x: Value, producer: Producers) -> None:
        contracting, batch = op.params["contracting"], op.params["batch"]
        groups = [batch[side], free_axes(x.ndim, side, contracting, batch), contracting[side]]
        if transposition := produced_by("transpose", x, producer):
            x, groups = (
                transposition.operands[0],
                [at(transposition.params["permutation"], g) for g in groups],
            )
        self.x, (self.batch, self.free, self.summed) = x, groups
        self.rows, self.depth = self.size(self.free), self.size(self.summed)
        self.innermost = max((axis for axis, size in enumerate(x.shape) if size > 1), default=0)

    def size(self, axes: Axes) -> int:
        return math.prod(at(self.x.shape, axes))


def factors(match: Match) -> list[Factor]:
    """The left and the right operand of the product that `match` is of."""
    return [
        Factor(match.op, side, x, match.graph.producer) for side, x in enumerate(match.op.operands)
    ]


def is_in_float32(op: Op) -> bool:
    """Whether the CPU computes `op` in float32, as it does for narrower floats too."""
    return accumulator(op.results[0].dtype) == F32


def multiplied(op: Op, left: Factor, right: Factor, exchanged: bool = False) -> Value:
    """The result of `op` from its factors as they are at present, which may be wider."""
    a, b = (right, left) if exchanged else (left, right)
    params = {**op.params, "contracting": (a.summed, b.summed), "batch": (a.batch, b.batch)}
    if a.x.dtype == F32:
        params["dtype"] = None
    product = bind("dot_general", a.x, b.x, **params)
    if exchanged and left.rows > 1:
        product = materialize(
            product
        )  # or XLA folds in the transposition, by exchanging them again
    made = [(factor, axis) for factor in (a, b) for axis in sorted(factor.free)]
    wanted = [(factor, axis) for factor in (left, right) for axis in factor.free]
    first = len(a.batch)
    return transpose(product, (*range(first), *(first + made.index(x) for x in wanted)))


def is_narrow(x: Value) -> bool:
    """Whether `x` has floats that the CPU must widen to compute with."""
    return x.dtype != F32 and accumulator(x.dtype) == F32
