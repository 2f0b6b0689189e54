"""Running one phase: a walk that offers each operation to the rewrites of its primitive."""

import functools
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

from lowering.target import Target
from lowering.tuning.graph import Graph
from lowering.tuning.rules import Declined, Match, Phase, Proposal, Rewrite
from txpr.builder import Builder
from txpr.passes.prune import prune
from txpr.passes.rewrite import map_regions
from txpr.passes.simplify import simplify
from txpr.source import Source
from txpr.tape import Op, Tape, cached_on_tape

# A replacement of a replacement, and so on, is left as it is at this depth.
_MAX_DEPTH = 16

Verdict: TypeAlias = Literal["applied", "illegal", "unprofitable"]


class Decision(NamedTuple):
    """What became of an operation that a rewrite's pattern matched."""

    rewrite: str
    verdict: Verdict
    reason: str
    primitive: str
    source: Source | None


def run_phase(
    tape: Tape, rewrites: Sequence[Rewrite], target: Target, log: list[Decision] | None = None
) -> Tape:
    """`tape` after `rewrites`, or `tape` itself if none applies. Adds its decisions to `log`."""

    def walked(tape: Tape, enclosing: Op | None = None) -> Tape:
        if _has_regions(tape):
            ops = [
                map_regions(op, functools.partial(in_region, op)) if op.regions else op
                for op in tape.ops
            ]
            if any(new is not old for new, old in zip(ops, tape.ops, strict=True)):
                tape = Tape(tape.name, tape.inputs, ops, tape.outputs)
        graph = Graph(tape, target, enclosing)
        if not any(_has_root(x, graph) and _may_apply(x, graph) for x in rewrites):
            return tape
        # One whose root is not on the tape may still find it in the replacement of another.
        return _Walk(graph, [x for x in rewrites if _may_apply(x, graph)], log).run()

    def in_region(op: Op, region: Tape) -> Tape:
        rewritten = walked(region, op)
        return region if rewritten is region else prune(rewritten)

    rewritten = walked(tape)
    if rewritten is tape:
        return tape
    # Simplifying is for the patterns of later phases. After the last one, XLA does as much.
    return prune(rewritten) if rewrites[-1].phase is Phase.MEMORY else simplify(rewritten)


def _has_root(rewrite: Rewrite, graph: Graph) -> bool:
    return rewrite.root.names is None or any(map(graph.has, rewrite.root.names))


def _may_apply(rewrite: Rewrite, graph: Graph) -> bool:
    return rewrite.when is None or graph.survey(rewrite.when)


@cached_on_tape
def _has_regions(tape: Tape) -> bool:
    return any(op.regions for op in tape.ops)


class _Walk:
    """One walk over one tape, whose regions are done. It leaves dead operations behind."""

    def __init__(self, graph: Graph, rewrites: list[Rewrite], log: list[Decision] | None) -> None:
        self._graph, self._log = graph, log
        self._ops: list[Op] = []
        self._has_changed = False
        # The rewrites for each root primitive, and for all others, with their places in the phase.
        numbered = list(enumerate(rewrites))
        self._for_others = [(i, x) for i, x in numbered if x.root.names is None]
        self._by_root = {
            name: [(i, x) for i, x in numbered if x.root.names is None or name in x.root.names]
            for rewrite in rewrites
            for name in rewrite.root.names or ()
        }

    def run(self) -> Tape:
        tape = self._graph.tape
        for op in tape.ops:
            self._visit(op, first=0, depth=0)
        if not self._has_changed:
            return tape
        return Tape(tape.name, tape.inputs, self._ops, map(self._graph.current, tape.outputs))

    def _visit(self, op: Op, first: int, depth: int) -> None:
        """Keep `op`, or what one of the rewrites from the place `first` on replaces it by."""
        graph = self._graph
        if self._has_changed:
            op = graph.updated(op)
        for place, rewrite in self._by_root.get(op.primitive.name, self._for_others):
            if place < first or (proposal := self._accepted(rewrite, op)) is None:
                continue
            with Builder(graph.tape.name) as builder:
                builder.source = op.source
                results = proposal.record()
            graph.replace(op, builder.ops, results)
            self._has_changed = True
            for new in builder.ops:
                if depth < _MAX_DEPTH and graph.is_needed(new):
                    self._visit(new, 0 if rewrite.repeats else place + 1, depth + 1)
                else:
                    self._ops.append(graph.updated(new))
            return
        self._ops.append(op)

    def _accepted(self, rewrite: Rewrite, op: Op) -> Proposal | None:
        graph = self._graph
        bound = rewrite.root.match_root(op, graph.producer)
        outcome = None if bound is None else rewrite.rule(Match(op, bound, graph))
        if outcome is None:
            return None
        if isinstance(outcome, Declined):
            self._note(rewrite, op, "illegal", outcome.reason)
            return None
        if outcome.objection is not None and graph.target.has_thresholds:
            self._note(rewrite, op, "unprofitable", outcome.objection)
            return None
        self._note(rewrite, op, "applied", "")
        return outcome

    def _note(self, rewrite: Rewrite, op: Op, verdict: Verdict, reason: str) -> None:
        if self._log is not None:
            self._log.append(Decision(rewrite.name, verdict, reason, op.name, op.source))
