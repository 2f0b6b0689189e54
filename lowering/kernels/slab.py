"""Placing the arrays that only kernels touch in a slab of memory, which outlasts one run.

XLA allocates its scratch memory for each run, and the C library maps a block of over 32 MiB afresh.
Faulting that in takes up to a third of a training step. native/slab.cc instead keeps a slab for as
long as runs follow each other closely. XLA does not know the arrays in it, so the kernels run one
after another, in the order for which this has reused its memory.
"""

import bisect
import heapq
from collections import Counter, defaultdict
from typing import NamedTuple

from lowering.kernels.owners import Owners
from lowering.kernels.plan import Plan, plan_for
from lowering.kernels.rounding import round_up
from txpr.tape import Op, Tape
from txpr.values import Value

# The C library reuses the memory of a program that needs less.
MIN_SLAB_BYTES = 2**23
# A smaller array is left to XLA.
MIN_ARRAY_BYTES = 2**12
# Five cache lines between arrays keep their elements out of one set of the cache.
_LINE, _GAP = 64, 320
OUTSIDE = -1


class Slab(NamedTuple):
    """A tape only for emitting. Its kernels have `offsets`, for each result and their workspace."""

    tape: Tape
    size: int


def slab_for(tape: Tape) -> Slab | None:
    plans = {
        id(op): plan
        for op in tape.ops
        if op.name == "kernel" and (plan := plan_for(op.params["name"], op.body))
    }
    ops = [op for op in tape.ops if id(op) in plans]
    if sum(x.type.nbytes for op in ops for x in op.results) < MIN_SLAB_BYTES or _may_stop(tape):
        return None
    placing = _Placing(tape, plans)
    placed = [placing.placed(op) for op in placing.order() if not placing.is_view(op)]
    if placing.memory.size < MIN_SLAB_BYTES or not placing.memory.size:
        return None
    return Slab(Tape(tape.name, tape.inputs, placed, tape.outputs), placing.memory.size)


def _may_stop(tape: Tape) -> bool:
    """Whether a run may fail half way, and so never give its slab back."""
    return any(
        op.primitive.has_effect or op.primitive.is_opaque or any(map(_may_stop, op.tapes))
        for op in tape.ops
        if not op.primitive.is_sealed
    )


class _Memory:
    """Hands out ranges of bytes, each from the smallest gap that has room."""

    def __init__(self) -> None:
        self.size = 0
        self._gaps: list[tuple[int, int]] = []
        self._ends: dict[int, int] = {}

    def take(self, size: int) -> int:
        size = round_up(size, _LINE) + _GAP
        fitting = [
            (end - start, i) for i, (start, end) in enumerate(self._gaps) if end - start >= size
        ]
        if fitting:
            place = min(fitting)[1]
            start, end = self._gaps.pop(place)
            if start + size < end:
                self._gaps.insert(place, (start + size, end))
        else:
            is_last_free = self._gaps and self._gaps[-1][1] == self.size
            start = self._gaps.pop()[0] if is_last_free else self.size
            self.size = start + size
        self._ends[start] = start + size
        return start

    def free(self, start: int) -> None:
        end = self._ends.pop(start)
        place = bisect.bisect(self._gaps, (start, end))
        if place < len(self._gaps) and self._gaps[place][0] == end:
            end = self._gaps.pop(place)[1]
        if place and self._gaps[place - 1][1] == start:
            place -= 1
            start = self._gaps.pop(place)[0]
        self._gaps.insert(place, (start, end))


class _Placing:
    def __init__(self, tape: Tape, plans: dict[int, Plan]) -> None:
        self._tape, self._plans, self.memory = tape, plans, _Memory()
        self._owners = Owners(tape)
        self._reads_left: Counter[Value] = Counter()
        seen_by_xla: set[Value] = set()
        for op in tape.ops:
            owners = [self._owners[x] for x in op.operands]
            if id(op) in plans:
                self._reads_left.update(owners)
            elif op.name != "reshape":  # a `store` only waits for its other operands
                seen_by_xla.update(owners[:1] if op.name == "store" else owners)
        seen_by_xla.update(self._owners[x] for x in tape.outputs)
        self._inside = {
            x
            for op in tape.ops
            if id(op) in plans
            for x in op.results
            if x not in seen_by_xla and x.type.nbytes >= MIN_ARRAY_BYTES
        }
        self._offsets: dict[Value, int] = {}

    def is_view(self, op: Op) -> bool:
        return op.name == "reshape" and self._owners[op.operands[0]] in self._inside

    def order(self) -> list[Op]:
        """That of the tape, but for kernels that need no room, which run as soon as they can.

        So a weight is updated while its gradient is still in the cache.
        """
        ops = self._tape.ops
        made = {x for op in ops for x in op.results}
        readers: defaultdict[Value, list[int]] = defaultdict(list)
        for place, op in enumerate(ops):
            for x in filter(made.__contains__, op.operands):
                readers[x].append(place)
        missing = [sum(x in made for x in op.operands) for op in ops]
        needs_room = [
            id(op) in self._plans and not self._inside.isdisjoint(op.results) for op in ops
        ]
        keys = [
            (wants or bool(op.regions and id(op) not in self._plans), i)
            for i, (op, wants) in enumerate(zip(ops, needs_room, strict=True))
        ]
        ready = sorted(key for key in keys if not missing[key[1]])
        order = []
        while ready:
            order.append(op := ops[heapq.heappop(ready)[1]])
            for place in (i for x in op.results for i in readers[x]):
                missing[place] -= 1
                if not missing[place]:
                    heapq.heappush(ready, keys[place])
        return order

    def placed(self, op: Op) -> Op:
        """`op`, which is the next to run."""
        if op.name == "store":
            return op._replace(
                operands=tuple(x for x in op.operands if self._owners[x] not in self._inside)
            )
        if (plan := self._plans.get(id(op))) is None:
            return op
        operands = [
            x if self._owners[x] not in self._inside else self._owners[x] for x in op.operands
        ]
        for i, j in zip(*op.params["overwrites"], strict=True):
            if operands[i] in self._inside and op.results[j] in self._inside:
                self._offsets[op.results[j]] = self._offsets.pop(operands[i])
        for x in op.results:
            if x in self._inside and x not in self._offsets:
                self._offsets[x] = self.memory.take(x.type.nbytes)
        offsets = [self._offsets.get(x, OUTSIDE) for x in op.results]
        if plan.workspace_bytes:
            offsets.append(self.memory.take(plan.workspace_bytes))
            self.memory.free(offsets[-1])
        self._reads_left.subtract(operands)
        for x in (*operands, *op.results):
            if x in self._offsets and not self._reads_left[x]:
                self.memory.free(self._offsets.pop(x))
        return op._replace(
            operands=tuple(operands), params={**op.params, "offsets": tuple(offsets)}
        )
