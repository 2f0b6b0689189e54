"""A tape while it is being rewritten: what makes each value, and how often each is read."""

import functools
from collections import Counter
from collections.abc import Callable, Iterable
from typing import TypeVar, cast

from lowering.target import Target
from txpr.primitive import Values
from txpr.tape import Op, Tape, cached_on_tape
from txpr.values import Value

T = TypeVar("T")


@cached_on_tape
def use_counts(tape: Tape) -> Counter[Value]:
    """How often each value is an operand or an output of `tape`."""
    return Counter([*(x for op in tape.ops for x in op.operands), *tape.outputs])


@cached_on_tape
def _primitive_names(tape: Tape) -> frozenset[str]:
    return frozenset(x.name for x in {op.primitive for op in tape.ops})


class Graph:
    """Answers questions about `tape` with all replacements so far, which the driver reports.

    `enclosing` is the operation of which the tape is a region, if it is one.
    """

    def __init__(self, tape: Tape, target: Target, enclosing: Op | None = None) -> None:
        self.tape, self.target, self.enclosing = tape, target, enclosing
        self._replacements: dict[Value, Value] = {}
        self._surveys: dict[object, object] = {}

    @functools.cached_property
    def _producers(self) -> dict[Value, Op]:
        return {x: op for op in self.tape.ops for x in op.results}

    @functools.cached_property
    def _uses(self) -> Counter[Value]:
        return use_counts(self.tape).copy()

    def has(self, name: str) -> bool:
        """Whether the primitive `name` was on the tape, outside its regions, as the walk began."""
        return name in _primitive_names(self.tape)

    def producer(self, x: Value) -> Op | None:
        """The operation that makes `x`. An input, a literal or a constant has none."""
        return self._producers.get(x)

    def uses(self, x: Value) -> int:
        """How often `x` is an output, or is read by an operation that is itself still needed."""
        return self._uses[x]

    def current(self, x: Value) -> Value:
        """What has taken the place of `x`, or else `x`."""
        while x in self._replacements:
            x = self._replacements[x]
        return x

    def survey(self, analyse: Callable[["Graph"], T]) -> T:
        """`analyse(self)`, computed once for this walk, for what no pattern can see."""
        if analyse not in self._surveys:
            self._surveys[analyse] = analyse(self)
        return cast(T, self._surveys[analyse])

    def updated(self, op: Op) -> Op:
        """`op`, reading the values that have replaced its operands."""
        if self._replacements.keys().isdisjoint(op.operands):
            return op
        operands = tuple([self.current(x) for x in op.operands])
        op = Op(op.primitive, operands, op.params, op.regions, op.results, op.source)
        for x in op.results:
            self._producers[x] = op
        return op

    def replace(self, op: Op, made: Iterable[Op], results: Values) -> None:
        """Put `results`, which the operations `made` compute, in the place of those of `op`."""
        moved = [
            (new, self._uses.pop(old, 0)) for old, new in zip(op.results, results, strict=True)
        ]
        for new in made:
            self._producers.update(dict.fromkeys(new.results, new))
            if new.has_effects:
                self._count([(x, 1) for x in new.operands])
        self._count(moved)
        self._count([(x, -1) for x in op.operands])
        pairs = zip(op.results, results, strict=True)
        self._replacements.update((old, new) for old, new in pairs if old is not new)

    def is_needed(self, op: Op) -> bool:
        return any(self._uses[x] for x in op.results) or op.has_effects

    def _count(self, changes: list[tuple[Value, int]]) -> None:
        """Add to use counts. An operation counts as reading its operands while it is needed."""
        while changes:
            x, change = changes.pop()
            op = self.producer(x := self.current(x))
            was_needed = op is not None and self.is_needed(op)
            self._uses[x] += change
            if op is not None and self.is_needed(op) != was_needed:
                changes += [(y, -1 if was_needed else 1) for y in op.operands]
