"""From a graph of nodes to programs for the accumulator machine of native/steps.h.

Each node is computed in the last stage that is soon enough, so that few must outlive a stage as
whole tiles. Within a stage a node comes right after an argument, which then needs no slot.
"""

import enum
import itertools
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from lowering.kernels.tiles.nodes import Code, Extent, Node, Origin, post_order


class Use(enum.Enum):
    """What a slot is for. It may be used again for the same, once its value is dead."""

    SCALAR = enum.auto()
    BATCH = enum.auto()
    COLUMN = enum.auto()
    ROW = enum.auto()
    TILE = enum.auto()
    SPREAD = enum.auto()
    STRIP = enum.auto()


class Stage(NamedTuple):
    """In the order in which they run."""

    row_steps: list[list[int]]
    spreads: list[tuple[int, int]]
    steps: list[list[int]]
    must_vanish: list[int]
    reductions: list[tuple[int, int, int]]

    def words(self) -> list[int]:
        """As a plan has it, with a count before each list."""
        return [
            *(sum(map(len, self.row_steps)), *itertools.chain(*self.row_steps)),
            *(len(self.spreads), *itertools.chain(*self.spreads)),
            *(sum(map(len, self.steps)), *itertools.chain(*self.steps)),
            *(len(self.must_vanish), *self.must_vanish),
            *(len(self.reductions), *itertools.chain(*self.reductions)),
        ]


_COMMUTATIVE = """
    ADD MULTIPLY MAXIMUM MINIMUM EQUAL AND OR XOR ADD_INTEGERS MULTIPLY_INTEGERS EQUAL_INTEGERS
""".split()
_MIRRORED = """
    SUBTRACT SUBTRACT_FROM  DIVIDE DIVIDE_INTO  LESS GREATER  GREATER LESS  AT_MOST AT_LEAST
    AT_LEAST AT_MOST  LESS_INTEGERS GREATER_INTEGERS  GREATER_INTEGERS LESS_INTEGERS
""".split()
# For each code, those that do the same with its second or third argument in the accumulator.
_OTHER_FORMS: dict[Code | Origin, tuple[Code, ...]] = {
    **{Code[name]: (Code[name],) for name in _COMMUTATIVE},
    **{Code[a]: (Code[b],) for a, b in zip(_MIRRORED[::2], _MIRRORED[1::2], strict=True)},
    Code.CHOOSE: (Code.KEEP_IF, Code.KEEP_UNLESS),
}


class _Step(NamedTuple):
    node: Node
    code: Code
    # What must first be loaded into the accumulator, and what the step reads from slots.
    loaded: Node | None
    operands: tuple[Node, ...]


class _Work(NamedTuple):
    """The nodes of one stage."""

    row_steps: list[_Step]
    spreads: list[Node]
    steps: list[_Step]
    checked: list[Node]
    reductions: list[Node]


class Slots:
    """The slots of one kernel, which may have several programs."""

    def __init__(self) -> None:
        self.uses: list[Use] = []
        self.of: dict[Node, int] = {}
        self._free: defaultdict[Use, list[int]] = defaultdict(list)

    def fresh(self, node: Node, use: Use) -> int:
        self.of[node] = len(self.uses)
        self.uses.append(use)
        return self.of[node]

    def take(self, node: Node, use: Use) -> int:
        if not self._free[use]:
            return self.fresh(node, use)
        self.of[node] = self._free[use].pop()
        return self.of[node]

    def release(self, node: Node) -> None:
        self._free[self.uses[self.of[node]]].append(self.of[node])


class Schedule:
    """The stages that leave each of `kept` in a slot, in one of its own if it has a `Use` there.

    The nodes in `checked` are also stored, for the kernel to see whether they vanish.
    """

    def __init__(
        self, kept: Mapping[Node, Use | None], slots: Slots, checked: Collection[Node] = ()
    ) -> None:
        self._kept, self._slots = kept, slots
        self.nodes = post_order([*kept, *checked])
        work = _by_stage(self.nodes, kept, set(checked))
        # Time is counted in reads and writes of slots.
        self._now = 0
        self.stored_at: dict[Node, int] = {}
        self.last_read: dict[Node, float] = dict.fromkeys(kept, math.inf)
        self._reads_left: dict[Node, int] = defaultdict(int)
        self._in_batch_only = {x for x in self.nodes if x not in kept}
        for stage in work:
            self._count_reads(stage)
        for node in self.nodes:
            if node.code is Origin.PRODUCT:
                slots.fresh(node, Use.STRIP)
            elif not node.args and node not in slots.of:
                uses = {Extent.SCALAR: Use.SCALAR, Extent.COLUMN: Use.COLUMN, Extent.ROW: Use.ROW}
                slots.fresh(node, uses.get(node.extent, Use.TILE))
        self.stages = [self._encoded(stage) for stage in work]

    def _count_reads(self, stage: _Work) -> None:
        elsewhere = [*stage.checked, *(x.args[0] for x in (*stage.spreads, *stage.reductions))]
        for steps in (stage.row_steps, stage.steps):
            own = {x.node for x in steps}
            for step in steps:
                for x in (step.loaded, *step.operands) if step.loaded else step.operands:
                    self._reads_left[x] += 1
                    if (x.args[0] if x.code is Origin.SECOND else x) not in own:
                        self._in_batch_only.discard(x)
        for x in elsewhere:
            self._reads_left[x] += 1
            self._in_batch_only.discard(x)

    def _read(self, node: Node) -> int:
        self._now += 1
        self._reads_left[node] -= 1
        if node not in self._kept:
            self.last_read[node] = self._now
            if not self._reads_left[node] and (node.args or node.code is Origin.PRODUCT):
                self._slots.release(node)
        return self._slots.of[node]

    def _write(self, node: Node) -> int:
        self._now += 1
        self.stored_at[node] = self._now
        if (use := self._kept.get(node)) is not None:
            return self._slots.take(node, use) if use is Use.STRIP else self._slots.fresh(node, use)
        if node.code is Origin.SPREAD:
            return self._slots.take(node, Use.SPREAD)
        if node in self._in_batch_only:
            return self._slots.take(node, Use.BATCH)
        return self._slots.take(node, Use.ROW if node.extent is Extent.ROW else Use.TILE)

    def _encoded(self, stage: _Work) -> Stage:
        return Stage(
            self._program(stage.row_steps),
            [(self._read(x.args[0]), self._write(x)) for x in stage.spreads],
            self._program(stage.steps),
            [self._read(x) for x in stage.checked],
            [(x.detail, self._read(x.args[0]), self._write(x)) for x in stage.reductions],
        )

    def _program(self, steps: list[_Step]) -> list[list[int]]:
        program: list[list[int]] = []
        for node, code, loaded, operands in steps:
            words: list[int] = []
            program.append(words)
            if loaded is not None:
                words += Code.LOAD, self._read(loaded)
            if code is not Code.LOAD:  # a copy has nothing more to do
                words += code, *map(self._read, operands)
            if code is Code.FUNCTION:
                words.append(node.detail)
            elif code is Code.THREEFRY:
                words.append(self._write(node.detail))
            if self._reads_left[node] or node in self._kept:
                words += Code.STORE, self._write(node)
        return program

    def prefetch(self, slots: list[int]) -> None:
        """Fetch the next tile of each of `slots`, at even intervals through the work on one."""
        steps = [step for stage in self.stages for step in stage.steps]
        for i, slot in enumerate(slots if steps else ()):
            steps[i * len(steps) // len(slots)] += Code.PREFETCH, slot


def _by_stage(nodes: list[Node], kept: Iterable[Node], checked: set[Node]) -> list[_Work]:
    earliest: dict[Node, int] = {}
    for node in nodes:
        ready = max([earliest[x] for x in node.args], default=0)
        earliest[node] = ready + 1 if node.code is Origin.REDUCTION else ready
    # A reduction runs at the end of the stage before its own, and as soon as it can.
    stage = {x: earliest[x] for x in (*kept, *checked)}
    for node in reversed(nodes):
        if node.code is Origin.REDUCTION:
            stage[node] = earliest[node] - 1
        for x in node.args:
            stage[x] = min(stage.get(x, stage[node]), stage[node])

    members: list[list[Node]] = [[] for _ in range(max(stage.values()) + 1)]
    for node in nodes:
        members[stage[node]].append(node)
    return [
        _Work(
            _chained([x for x in own if x.is_step and x.extent is Extent.ROW]),
            [x for x in own if x.code is Origin.SPREAD],
            _chained([x for x in own if x.is_step and x.extent is not Extent.ROW]),
            [x for x in own if x in checked],
            [x for x in own if x.code is Origin.REDUCTION],
        )
        for own in members
    ]


def _chained(nodes: list[Node]) -> list[_Step]:
    """Steps for `nodes` in this order, each finding the last in the accumulator if it can."""
    steps, held = [], None
    for node in nodes:
        assert isinstance(node.code, Code)
        args, forms = node.args, (node.code, *_OTHER_FORMS.get(node.code, ()))
        if held in args[: len(forms)]:
            place = args.index(held)
            steps.append(_Step(node, forms[place], None, args[:place] + args[place + 1 :]))
        else:
            steps.append(_Step(node, node.code, args[0], args[1:]))
        held = node
    return steps
