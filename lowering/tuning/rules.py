"""Declaring a rewrite: a pattern, a phase, and a rule that says what to do with a match."""

import enum
from collections.abc import Callable
from typing import Literal, NamedTuple, TypeAlias, overload

from lowering.tuning.graph import Graph
from lowering.tuning.patterns import Bindings, OpPattern, Pattern, ValuePattern
from txpr.primitive import Values
from txpr.tape import Op, Tape
from txpr.values import Value


class Phase(enum.Enum):
    """The walks over a tape, in their order. Each sees the simplified work of those before it."""

    CANONICAL = enum.auto()  # one form for what can be written in many
    ALGEBRA = enum.auto()  # less arithmetic, seen while the operands are still as written
    LAYOUT = enum.auto()  # the order of axes
    CONVOLUTIONS = enum.auto()
    RESIDUALS = enum.auto()  # what one loop saves for another
    LOOPS = enum.auto()  # what leaves a loop
    SCATTERS = enum.auto()
    KERNELS = enum.auto()  # which of XLA's kernels an operation gets
    OPERANDS = enum.auto()  # how the products that are left read their operands
    FUSION = enum.auto()  # which operations share one of plax's own kernels
    NATIVE = enum.auto()  # which of those that are left get one to themselves
    MEMORY = enum.auto()  # what is stored, and when


class Match:
    """An operation `op` that fits a rewrite's pattern. Indexing gives what a part matched."""

    __slots__ = ("_bound", "graph", "op", "target")

    def __init__(self, op: Op, bound: Bindings, graph: Graph) -> None:
        self.op, self._bound, self.graph, self.target = op, bound, graph, graph.target

    @overload
    def __getitem__(self, pattern: ValuePattern) -> Value: ...
    @overload
    def __getitem__(self, pattern: OpPattern) -> Op: ...
    def __getitem__(self, pattern: Pattern) -> Value | Op:
        return self._bound[pattern]

    def __contains__(self, pattern: Pattern) -> bool:
        """Whether `pattern` took part in the match, as one of two alternatives may not."""
        return pattern in self._bound


class Declined(NamedTuple):
    """The rewrite would be wrong here, or could not be written, on whatever target."""

    reason: str


class Proposal(NamedTuple):
    """A legal replacement, which `record` records and returns the results of.

    An `objection` says why it would not be faster. Only a target without thresholds overrules it.
    """

    record: Callable[[], Values]
    objection: str | None = None


# None, if a closer look shows that the match is not the case that the rewrite is about.
Outcome: TypeAlias = Proposal | Declined | None
Rule: TypeAlias = Callable[[Match], Outcome]


class Rewrite(NamedTuple):
    name: str
    root: OpPattern
    phase: Phase
    rule: Rule
    on_mesh: bool
    repeats: bool
    when: Callable[[Graph], bool] | None
    needs_kernels: bool


Verdict: TypeAlias = Literal["applied", "illegal", "unprofitable"]
# Reports what became of an operation, and why.
Note: TypeAlias = Callable[[Op, Verdict, str], None]


class TapeRewrite(NamedTuple):
    """A rewrite that no pattern can describe. It has a phase to itself."""

    name: str
    phase: Phase
    run: Callable[[Graph, Note], Tape]
    on_mesh: bool
    when: Callable[[Graph], bool]
    needs_kernels: bool


AnyRewrite: TypeAlias = Rewrite | TapeRewrite


def whole_tape(
    phase: Phase,
    *,
    when: Callable[[Graph], bool],
    on_mesh: bool = False,
    needs_kernels: bool = False,
) -> Callable[[Callable[[Graph, Note], Tape]], TapeRewrite]:
    """As `rewrite`, for a function that gives a graph's tape or a faster one."""
    return lambda run: TapeRewrite(run.__name__, phase, run, on_mesh, when, needs_kernels)


def rewrite(
    root: OpPattern,
    phase: Phase,
    *,
    on_mesh: bool = False,
    repeats: bool = False,
    when: Callable[[Graph], bool] | None = None,
    needs_kernels: bool = False,
) -> Callable[[Rule], Rewrite]:
    """Declare the decorated rule a rewrite, under the rule's name.

    Args:
        root: The operations that the rule is offered.
        phase: The walk in which it runs.
        on_mesh: Whether it adds no communication, however its operands are sharded. One that merges
            axes or loops over one does add some.
        repeats: Whether its replacement is offered to all rewrites of the phase, itself included.
            Otherwise that is offered to those that come after it.
        when: A quick test of a whole tape, which spares a walk where there is nothing to find.
        needs_kernels: Whether it records one of plax's own kernels, which a target may lack.
    """
    return lambda rule: Rewrite(
        rule.__name__, root, phase, rule, on_mesh, repeats, when, needs_kernels
    )
