"""What the rewrites of a `scan` know about its body."""

from collections.abc import Collection, Mapping

from lowering.target import Target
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
# A loop whose step makes no more than this is not there to save memory.
_SMALL_BYTES = 2**17
_TYPICAL_LENGTH = 128

NO_ROOM = "the values of all its steps would take more memory than the loop does"


class Body:
    """The body of a loop, whose parts can be recorded outside it, for all steps at once."""

    def __init__(self, op: Op, target: Target) -> None:
        self.loop, self.target = Loop(op), target
        self.tape = self.loop.body
        self.length: int = op.params["length"]
        # The length for which costs are weighed.
        self.steps = _TYPICAL_LENGTH if target.has_varying_lengths else self.length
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
        return max(self.steps * sum(x.type.nbytes for x in rows), least)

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

    def once(self, values: Values) -> list[Value]:
        """Record values that are the same in all steps."""
        ops = [op for op in self.tape.ops if op.results and self.level(op.results[0]) == SAME]
        part = prune(Tape("same", self.shared, ops, values))
        return current().replay(part, self.loop.op.operands[: len(self.shared)])


class Stacks:
    """Counts the bytes that values take for all steps, with all that leads up to them outside."""

    def __init__(self, body: Body) -> None:
        self._body = body
        self._room = self._allowance = body.allowance()
        self._reached, self._stored = set(body.xs), set(body.xs)
        self.has_refused = False

    def fits(self, x: Value) -> bool:
        """Whether a value on the way may be made for all steps at once. XLA might store it."""
        is_computed = not self._body.producers[x].primitive.is_expansion
        return not is_computed or self._body.steps * x.type.nbytes <= self._allowance

    def admit(self, values: Values) -> bool:
        """Count `values` too, if the allowance has room for them."""
        has_room = self._count(values)
        self.has_refused |= not has_room
        return has_room

    def _count(self, values: Values) -> bool:
        body, found = self._body, set()
        stored = {x for x in values if body.level(x) != SAME and x not in self._stored}
        size, pending = sum(x.type.nbytes for x in stored), list(stored)
        while pending and body.steps * size <= self._room:
            x = pending.pop()
            if body.level(x) == OF_ROW and x not in found and x not in self._reached:
                if not self.fits(x):
                    return False
                found.add(x)
                pending.extend(body.producers[x].operands)
                if body.producers[x].name == "dot_general" and x not in stored:
                    stored.add(x)
                    size += x.type.nbytes
        if body.steps * size > self._room:
            return False
        self._room -= body.steps * size
        self._reached |= found
        self._stored |= stored
        return True


def is_plain(op: Op) -> bool:
    """Whether `op` may run at another time, and for many steps at once."""
    primitive = op.primitive
    is_tied = primitive.is_collective or primitive.is_opaque or primitive.is_on_host
    return not (op.regions or op.has_effects or is_tied or primitive.mixes_lanes)
