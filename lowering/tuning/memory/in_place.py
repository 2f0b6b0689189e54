"""Spare the copies that XLA makes before it overwrites an array.

A donated weight is overwritten by its update. XLA runs kernels as soon as their operands are there,
so unless the update waits for the backward pass's use of the weight, it copies the weight first. It
also merges the zeros that several scatters or loops start from, and then copies those for each.
And a loop that reads an element of an array before it writes one would copy it in each step.
"""

import functools
import itertools
import operator
from collections import defaultdict

from lowering.runtime.compile.options import SMALL_LOOP_BYTES
from lowering.tuning import costs
from lowering.tuning.graph import Graph
from lowering.tuning.idioms import LOOKUPS, WRITES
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
_MIN_BYTES_IN_LOOP = SMALL_LOOP_BYTES  # up to which the emitter drops a `store` there
# XLA fuses other readers of a weight with its update, or runs them early.
_READERS = ("dot_general", "conv", "gather", "kernel")


class _Plan:
    """What to change in a program, by the first result of each operation that changes."""

    def __init__(self, graph: Graph) -> None:
        # An update, with the array that it overwrites and what must be read of that first.
        self.waits: dict[Value, tuple[Value, Values]] = {}
        # The lookups among those reads, which XLA would otherwise repeat wherever they are used.
        self.held: set[Value] = set()
        # A loop or a scatter, with a number of its own for each operand that it overwrites.
        self.fills: dict[Value, dict[int, int]] = {}
        if graph.enclosing is None:
            least = graph.target.threshold(_MIN_BYTES)
            self._find_waits(graph.tape, least)
            if graph.has("scan") or graph.has("scatter"):
                self._find_fills(graph.tape, least)
        elif graph.enclosing.name in ("scan", "while"):
            self._find_waits_in_loop(graph.tape, graph.target.threshold(_MIN_BYTES_IN_LOOP))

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
                    self.waits[op.results[0]] = x, [last_read[x]]

    def _find_waits_in_loop(self, tape: Tape, least: int) -> None:
        writes = [op for op in tape.ops if op.name in WRITES and op.operands[0].type.nbytes > least]
        if not writes:
            return
        bits = {op.results[0]: 1 << i for i, op in enumerate(writes)}
        passed = _writes_passed(tape, bits)
        reads: defaultdict[Value, list[Value]] = defaultdict(list)
        for op in tape.ops:
            if op.name in LOOKUPS:
                reads[op.operands[0]].append(op.results[0])
            elif op.results and (bit := bits.get(op.results[0])):
                earlier = list(reads[op.operands[0]])
                # A lookup that only this write needs comes before it in any case.
                if any(x in passed and not passed[x] & bit for x in earlier):
                    self.waits[op.results[0]] = op.operands[0], earlier
                    self.held.update(earlier)

    def _find_fills(self, tape: Tape, least: int) -> None:
        numbers = itertools.count(1)
        for op in tape.ops:
            for position in _overwritten(op):
                x = op.operands[position]
                if isinstance(x, Literal) and x.type.nbytes >= least and x.type.kind in REAL:
                    self.fills.setdefault(op.results[0], {})[position] = next(numbers)
        if next(numbers) == 2 and not self.waits:  # a lone array has none to be merged with
            self.fills = {}


def _writes_passed(tape: Tape, bits: dict[Value, int]) -> dict[Value, int]:
    """For each value that is needed, the writes that lie on all its paths to the outputs.

    They are the sum of their `bits`, which has one for the result of each write.
    """
    passed = dict.fromkeys(tape.outputs, 0)
    for op in reversed(tape.ops):
        if after := [passed[x] | bits.get(x, 0) for x in op.results if x in passed]:
            common = functools.reduce(operator.and_, after)
            passed.update([(x, passed.get(x, common) & common) for x in op.operands])
    return passed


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
    if op.results[0] in plan.held:
        return Proposal(lambda: [bind("barrier", *current().repeat(op, op.operands))])
    if op.results[0] not in plan.waits:
        return None
    array, reads = plan.waits[op.results[0]]

    def after_the_read() -> Values:
        later = bind("store", array, *map(match.graph.current, reads))
        return current().repeat(op, [later if x is array else x for x in op.operands])

    return Proposal(after_the_read)


def _own(fill: Value, number: int) -> Value:
    """The same array, made from a positive `number` that XLA cannot see and no other fill has."""
    assert isinstance(fill, Literal)
    hidden = bind("store", Literal(ArrayType((), I32), number))
    scalar = Literal(fill.type.with_shape(()), fill.scalar)
    return broadcast(select(hidden > 0, scalar, convert(hidden, fill.dtype)), fill.shape, ())
