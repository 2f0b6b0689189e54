"""The two operands of a product, as they lie in memory."""

import math

from lowering.tuning.graph import Graph
from lowering.tuning.idioms import produced_by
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


def lacks_the_kernel(graph: Graph) -> bool:
    """Whether large products are left to XLA, as they are on a mesh, or without native kernels."""
    return graph.target.is_partitioned or not graph.target.has_kernels


def is_in_float32(op: Op) -> bool:
    """Whether the CPU computes `op` in float32, as it does for narrower floats too."""
    return accumulator(op.results[0].dtype) == F32


def multiplied(op: Op, left: Factor, right: Factor) -> Value:
    """The result of `op` in float32, from factors that have been widened to that."""
    params = {"contracting": (left.summed, right.summed), "batch": (left.batch, right.batch)}
    product = bind("dot_general", left.x, right.x, **{**op.params, **params, "dtype": None})
    made = [(factor, axis) for factor in (left, right) for axis in sorted(factor.free)]
    wanted = [(factor, axis) for factor in (left, right) for axis in factor.free]
    first = len(left.batch)
    return transpose(product, (*range(first), *(first + made.index(x) for x in wanted)))


def is_narrow(x: Value) -> bool:
    """Whether `x` has floats that the CPU must widen to compute with."""
    return x.dtype != F32 and accumulator(x.dtype) == F32
