"""Say where a value is to be stored, since XLA's fusion has no cost model for that.

XLA copies a chain of cheap operations, however long, into every loop that reads it. It computes the
chain again for each copy that a broadcast or a gather makes, and across rows for a transposition.
A barrier makes it write the value once instead. This pass walks back from the results, counts how
often each element would be computed, and stores a value where that takes longer than a store.
"""

import math
from collections.abc import Hashable, Iterator
from typing import TypeAlias

from lowering.target import Target
from lowering.tuning import costs
from lowering.tuning.graph import Graph
from lowering.tuning.idioms import materialize
from lowering.tuning.patterns import any_op
from lowering.tuning.rules import Match, Outcome, Phase, Proposal, rewrite
from txpr.builder import current
from txpr.primitive import Values
from txpr.primitives.reduce import Reduction
from txpr.tape import Op, Tape
from txpr.values import Fixed, Value

# For each loop, and each way of indexing within it: the elements of a value that it asks for.
Readers: TypeAlias = dict[Hashable, int]

# How many operations of one loop are counted.
_MAX_CHAIN = 48
# So little arithmetic hides behind the reading of its operand.
_FREE_WORK = 3
# A tape with only smaller values has nothing that takes as long as one more kernel.
_MIN_SIZE = 2**12


def _worth_storing(graph: Graph) -> set[Value]:
    least = graph.target.threshold(_MIN_SIZE)
    is_large = any(x.type.size >= least for op in graph.tape.ops for x in op.results)
    return _Plan(graph.tape, graph.target).chosen() if is_large else set()


@rewrite(
    any_op(), Phase.MEMORY, on_mesh=True, when=lambda graph: bool(graph.survey(_worth_storing))
)
def stores(match: Match) -> Outcome:
    op, chosen = match.op, match.graph.survey(_worth_storing)
    if chosen.isdisjoint(op.results):
        return None

    def record() -> Values:
        pairs = zip(op.results, current().repeat(op, op.operands), strict=True)
        return [materialize(new) if old in chosen else new for old, new in pairs]

    return Proposal(record)


class _Plan:
    """A walk back from the results, which counts how often each element would be computed."""

    def __init__(self, tape: Tape, target: Target) -> None:
        self._kernel = target.threshold(costs.KERNEL)
        self._ops = [(op, costs.work(op)) for op in tape.ops]
        self._fused = {
            x: (op, work) for op, work in self._ops if work is not None for x in op.results
        }
        # What is in memory whatever this pass decides.
        self._in_memory = {x for op, work in self._ops if work is None for x in op.operands}
        self._in_memory.update(tape.outputs)
        self._readers: dict[Value, Readers] = {}

    def chosen(self) -> set[Value]:
        found = set()
        for number, (op, work) in reversed(list(enumerate(self._ops))):
            if work is None:
                if isinstance(op.primitive, Reduction) and self._is_ragged(op.operands[0]):
                    found.add(op.operands[0])
                continue
            asked: Readers = {}
            for x in op.results:
                readers, size = self._readers.pop(x, {}), x.type.size
                if x in self._in_memory:
                    readers[x] = size
                repeats = sum(readers.values()) - size
                if repeats > 0 and costs.is_kept_by_xla(op):
                    readers = {x: size}
                elif repeats > 0 and self._is_worth_storing(x, repeats):
                    found.add(x)
                    readers = {x: size}
                asked.update(
                    {(key, x): n for key, n in readers.items()} if op.name == "split" else readers
                )
            if op.name == "reshape" and asked.keys() == {op.results[0]} and self._changes_rows(op):
                found.add(op.operands[0])
                self._in_memory.add(op.operands[0])
            else:
                self._ask(number, op, asked)
        return found

    def _ask(self, number: int, op: Op, asked: Readers) -> None:
        """Pass on to the operands what is asked of the results of `op`."""
        for position, x in enumerate(op.operands):
            if x not in self._fused:
                continue
            readers = self._readers.setdefault(x, {})
            if not op.primitive.is_movement and x.type.shape == op.results[0].type.shape:
                readers.update(asked)
            else:
                readers[number, position] = int(sum(asked.values()) * _share(op, position))

    def _is_ragged(self, x: Value) -> bool:
        """Whether the library kernel that a reduction fuses `x` into would work on tiny rows."""
        if x not in self._fused or x.type.size < self._kernel // 4:
            return False
        shapes = [y.shape for op, _ in self._chain(x) for y in op.results]
        return any(1 in shape[1:] or shape[-1] < costs.SHORT_AXIS for shape in shapes if shape)

    def _changes_rows(self, op: Op) -> bool:
        """Whether a loop that ended in this reshape would have to divide to find its places."""
        (x,), (result,) = op.operands, op.results
        rows = {next((size for size in y.shape[::-1] if size > 1), 1) for y in (x, result)}
        return x in self._fused and x.type.size >= self._kernel // 4 and len(rows) > 1

    def _is_worth_storing(self, x: Value, repeats: int) -> bool:
        if self._fused[x][0].name in ("broadcast_in_dim", "iota"):
            return False  # its operand is smaller, and will be asked for as often
        access = _access(x)
        extra = 0 if x in self._in_memory else self._kernel + 2 * access * x.type.size
        # A loop that reads `x` seldom gets by without the array that `x` is made from.
        time = sum(time for _, time in self._chain(x)) - max(access, costs.ACCESS)
        return time > _FREE_WORK and repeats * time > max(extra, self._kernel)

    def _chain(self, x: Value) -> Iterator[tuple[Op, float]]:
        """The large operations that a loop over `x` holds, and the time of each with its reads."""
        seen, pending = {x}, [x]
        while pending and len(seen) < _MAX_CHAIN:
            op, work = self._fused[pending.pop()]
            time: float = work
            for y in op.operands:
                if y in seen or isinstance(y, Fixed) or 2 * y.type.size < x.type.size:
                    continue
                seen.add(y)
                is_read = y not in self._fused or y in self._in_memory
                if is_read or costs.is_kept_by_xla(self._fused[y][0]):
                    time += _access(y)
                else:
                    pending.append(y)
            yield op, time


def _access(x: Value) -> float:
    return costs.ACCESS * x.dtype.itemsize / 4


def _share(op: Op, position: int) -> float:
    """How many elements of an operand are computed for each element of the result."""
    x, result = op.operands[position], op.results[0]
    if not result.type.size:
        return 0
    inner = max((axis for axis, size in enumerate(result.shape) if size > 1), default=None)
    if op.name == "transpose" and inner is not None:
        is_across = any(size > 1 for size in x.shape[op.params["permutation"][inner] + 1 :])
        return costs.STRIDED if is_across else 1
    if op.name == "broadcast_in_dim" and inner is not None:
        sizes = dict(zip(op.params["dims"], x.shape, strict=True))
        # What is the same along the innermost loop is computed before it.
        return 1 if sizes.get(inner, 1) > 1 else x.type.size / result.type.size
    if op.name == "reduce_window":
        return math.prod(op.params["window"])
    if op.name in ("concatenate", "pad") or (position and op.name in ("gather", "dynamic_slice")):
        return min(x.type.size / result.type.size, 1)
    return 1
