"""A tape while it is being rewritten: what makes each value, and how often each is read."""

import functools
from collections import Counter
from collections.abc import Callable, Iterable
from typing import TypeVar, cast

from lowering.target import Target
from txpr.primitive import Values
from txpr.tape import Op, Tape, cached_on_tape, use_counts
from txpr.values import Value

T = TypeVar("T")


@cached_on_tape
def _primitive_names(tape: Tape) -> frozenset[str]:
    return frozenset(x.name for x in {op.primitive for op in tape.ops})


class Graph:
    """Answers questions about `tape` with all replacements so far, which the driver reports.

    `enclosing` is the operation of which the tape is a region, if it is one.
    """

    def __init__(self, tape: Tape, target: Target, enclosing: Op | None = None) -> None:
        self.tape, self.target, self.enclosing = tape, target, enclosing
        self.replacements: dict[Value, Value] = {}
        # The uses of all results of an operation together, by its first result.
        self._reads: dict[Value, int] = {}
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
        while x in self.replacements:
            x = self.replacements[x]
        return x

    def survey(self, analyse: Callable[["Graph"], T]) -> T:
        """`analyse(self)`, computed once for this walk, for what no pattern can see."""
        if analyse not in self._surveys:
            self._surveys[analyse] = analyse(self)
        return cast(T, self._surveys[analyse])

    def updated(self, op: Op) -> Op:
        """`op`, reading the values that have replaced its operands."""
        if self.replacements.keys().isdisjoint(op.operands):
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
        if op.results:
            self._reads.pop(op.results[0], None)
        for new in made:
            self._producers.update(dict.fromkeys(new.results, new))
            if new.has_effects:
                self._count([(x, 1) for x in new.operands])
        self._count(moved)
        self._count([(x, -1) for x in op.operands])
        pairs = zip(op.results, results, strict=True)
        self.replacements.update((old, new) for old, new in pairs if old is not new)

    def is_needed(self, op: Op) -> bool:
        return (bool(op.results) and self._reads_of(op) > 0) or op.has_effects

    def _reads_of(self, op: Op) -> int:
        first = op.results[0]
        if first not in self._reads:
            self._reads[first] = sum([self._uses.get(x, 0) for x in op.results])
        return self._reads[first]

    def _count(self, changes: list[tuple[Value, int]]) -> None:
        """Add to use counts. An operation counts as reading its operands while it is needed."""
        while changes:
            x, change = changes.pop()
            if (op := self._producers.get(x := self.current(x))) is not None:
                before = self._reads_of(op)
                after = self._reads[op.results[0]] = before + change
                if (before > 0) != (after > 0) and not op.has_effects:
                    changes += [(y, 1 if after > 0 else -1) for y in op.operands]
            self._uses[x] += change
