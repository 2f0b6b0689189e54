"""What the rewrites of a `scan` know about its body."""

from collections.abc import Collection, Mapping, Sequence

from txpr.builder import current
from txpr.compose import add_batch
from txpr.passes.batch import record_batched
from txpr.passes.prune import prune
from txpr.primitive import Values
from txpr.primitives.regions.loop import Loop
from txpr.tape import Op, Tape
from txpr.values import Value

# What a value depends on: only what all steps share, also its step's rows, or earlier steps.
SAME, OF_ROW, CARRIED = range(3)

# The memory that a recurrent loop may take for new stacks, however few it has.
_MIN_ALLOWANCE = 2**23
_SMALL_BYTES = 2**17


class Body:
    """The body of a loop, whose parts can be recorded outside it, for all steps at once."""

    def __init__(self, op: Op) -> None:
        self.loop = Loop(op)
        self.tape = self.loop.body
        self.length: int = op.params["length"]
        self.shared, self.carry, self.xs = self.loop.inputs(self.tape.inputs)
        self.producers = {x: inner for inner in self.tape.ops for x in inner.results}
        self._levels = dict.fromkeys(self.xs, OF_ROW) | dict.fromkeys(self.carry, CARRIED)
        for inner in self.tape.ops:
            level = max(map(self.level, inner.operands), default=SAME)
            self._levels.update(dict.fromkeys(inner.results, level if is_plain(inner) else CARRIED))

    def level(self, x: Value) -> int:
        return self._levels.get(x, SAME)

    def allowance(self) -> int:
        """The bytes that new stacks may take: as many as the loop reads and writes already.

        A loop over chunks is there to save memory, so only a recurrent or a small one gets more.
        """
        rows = (*self.xs, *self.tape.outputs[len(self.carry) :])
        results = [(op.name, x) for op in self.tape.ops for x in op.results]
        is_recurrent = any(
            name == "dot_general" and self.level(x) == CARRIED for name, x in results
        )
        is_small = bool(self.carry) and sum(x.type.nbytes for _, x in results) <= _SMALL_BYTES
        least = _MIN_ALLOWANCE if is_recurrent or is_small else 0
        return max(self.length * sum(x.type.nbytes for x in rows), least)

    def outside(
        self, values: Values, stacks: Mapping[Value, Value], late: Collection[Value] = ()
    ) -> list[Value]:
        """Record `values` of all steps, from `stacks` of carried values and through `late` ones."""
        shared, _, xs = self.loop.inputs(self.loop.op.operands)
        ops = [
            op
            for op in self.tape.ops
            if any(x in late or self.level(x) < CARRIED for x in op.results)
        ]
        part = prune(Tape("steps", [*self.shared, *self.xs, *stacks], ops, values))
        flags = (False,) * len(shared) + (True,) * (len(xs) + len(stacks))
        results, flags = record_batched(part, [*shared, *xs, *stacks.values()], flags, self.length)
        return [
            x if has else add_batch(x, self.length) for x, has in zip(results, flags, strict=True)
        ]

    def once(self, value: Value) -> Value:
        """Record a value that is the same in all steps."""
        ops = [op for op in self.tape.ops if op.results and self.level(op.results[0]) == SAME]
        part = prune(Tape("same", self.shared, ops, [value]))
        return current().replay(part, self.loop.op.operands[: len(self.shared)])[0]

    def stack_bytes(self, values: Sequence[Value]) -> int:
        """What it takes to have `values` for all steps, with all that leads up to them outside."""
        found, pending = set(), list(values)
        while pending:
            x = pending.pop()
            if x not in found and x not in self.xs and self.level(x) != SAME:
                found.add(x)
                if self.level(x) == OF_ROW:
                    pending.extend(self.producers[x].operands)
        is_stored = (x for x in found if x in values or self.producers[x].name == "dot_general")
        return self.length * sum(x.type.nbytes for x in is_stored)


def is_plain(op: Op) -> bool:
    """Whether `op` may run at another time, and for many steps at once."""
    primitive = op.primitive
    return not (
        op.regions or op.has_effects or primitive.is_collective or primitive.is_opaque
    ) and (not primitive.is_on_host)
