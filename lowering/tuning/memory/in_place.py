"""Spare the copies that XLA makes before it overwrites an array.

A donated weight is overwritten by its update. XLA runs kernels as soon as their operands are there,
so unless the update waits for the backward pass's use of the weight, it copies the weight first. It
also merges the zeros that several scatters or loops start from, and then copies those for each.
"""

import itertools

from lowering.tuning import costs
from lowering.tuning.graph import Graph
from lowering.tuning.patterns import any_op
from lowering.tuning.rules import Match, Outcome, Phase, Proposal, rewrite
from txpr.builder import bind, current
from txpr.compose import broadcast, convert, select
from txpr.primitive import Values
from txpr.tape import Op, Tape
from txpr.types import I32, REAL, ArrayType
from txpr.values import Literal, Value

# A smaller copy takes less time than the wait or the extra kernel would.
_MIN_BYTES = 2**17
# XLA fuses other readers of a weight with its update, or runs them early.
_READERS = ("dot_general", "conv", "gather", "kernel")


class _Plan:
    """What to change in a program, by the first result of each operation that changes."""

    def __init__(self, graph: Graph) -> None:
        # An update, with the weight that it overwrites and the result of that weight's last reader.
        self.waits: dict[Value, tuple[Value, Value]] = {}
        # A loop or a scatter, with a number of its own for each operand that it overwrites.
        self.fills: dict[Value, dict[int, int]] = {}
        if graph.enclosing is None:
            least = graph.target.threshold(_MIN_BYTES)
            self._find_waits(graph.tape, least)
            if graph.has("scan") or graph.has("scatter"):
                self._find_fills(graph.tape, least)

    def _find_waits(self, tape: Tape, least: int) -> None:
        outputs = set(tape.outputs)
        # Each large argument, and its views, by the argument.
        wholes = {x: x for x in tape.inputs if x.type.nbytes >= least}
        last_read: dict[Value, Value] = {}
        for op in tape.ops if wholes else ():
            for x in filter(wholes.__contains__, op.operands):
                if op.primitive.is_view and not op.primitive.is_expansion:
                    wholes[op.results[0]] = wholes[x]
                elif op.name in _READERS:
                    last_read[wholes[x]] = op.results[0]
                elif costs.is_cheap(op) and op.results[0] in outputs and x in last_read:
                    self.waits[op.results[0]] = x, last_read[x]

    def _find_fills(self, tape: Tape, least: int) -> None:
        numbers = itertools.count(1)
        for op in tape.ops:
            for position in _overwritten(op):
                x = op.operands[position]
                if isinstance(x, Literal) and x.type.nbytes >= least and x.type.kind in REAL:
                    self.fills.setdefault(op.results[0], {})[position] = next(numbers)
        if next(numbers) == 2 and not self.waits:  # a lone array has none to be merged with
            self.fills = {}


def _overwritten(op: Op) -> range:
    """The positions of the operands that `op` starts from and then writes to."""
    if op.primitive.name == "scan":
        return range(op.params["shared"], op.params["shared"] + op.params["carried"])
    return range(1 if op.primitive.name == "scatter" else 0)


def _has_work(graph: Graph) -> bool:
    plan = graph.survey(_Plan)
    return bool(plan.waits or plan.fills)


@rewrite(any_op(where=lambda op: bool(op.results)), Phase.MEMORY, when=_has_work)
def in_place(match: Match) -> Outcome:
    op, plan = match.op, match.graph.survey(_Plan)
    if numbers := plan.fills.get(op.results[0]):

        def with_own_fills() -> Values:
            own = [_own(x, numbers[i]) if i in numbers else x for i, x in enumerate(op.operands)]
            return current().repeat(op, own)

        return Proposal(with_own_fills)
    if op.results[0] not in plan.waits:
        return None
    weight, read = plan.waits[op.results[0]]

    def after_the_read() -> Values:
        later = bind("store", weight, match.graph.current(read))
        return current().repeat(op, [later if x is weight else x for x in op.operands])

    return Proposal(after_the_read)


def _own(fill: Value, number: int) -> Value:
    """The same array, made from a positive `number` that XLA cannot see and no other fill has."""
    assert isinstance(fill, Literal)
    hidden = bind("store", Literal(ArrayType((), I32), number))
    scalar = Literal(fill.type.with_shape(()), fill.scalar)
    return broadcast(select(hidden > 0, scalar, convert(hidden, fill.dtype)), fill.shape, ())
