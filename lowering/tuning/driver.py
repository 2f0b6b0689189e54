"""Running one phase: a walk that offers each operation to the rewrites of its primitive."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from lowering.target import Target
from lowering.tuning.graph import Graph
from lowering.tuning.rules import (
    AnyRewrite,
    Declined,
    Match,
    Proposal,
    Rewrite,
    TapeRewrite,
    Verdict,
)
from txpr.builder import Builder
from txpr.passes.prune import prune
from txpr.passes.rewrite import map_regions
from txpr.passes.rewrite import rewrite as rewrite_each
from txpr.passes.simplify import simplifier, simplify
from txpr.primitive import Producers, Values
from txpr.source import Source
from txpr.tape import Op, Tape, cached_on_tape

# A replacement of a replacement, and so on, is left as it is at this depth.
_MAX_DEPTH = 16
# XLA compiles the regions of these into its own loops, where it aborts on a call of a kernel.
_ON_SCALARS = ("reduce_by", "reduce_window_by", "scatter_by", "sort_by")

# Rewrites, each with its place in its phase.
_Numbered: TypeAlias = list[tuple[int, Rewrite]]


class Decision(NamedTuple):
    """What became of an operation that a rewrite's pattern matched."""

    rewrite: str
    verdict: Verdict
    reason: str
    primitive: str
    source: Source | None


def run_phase(
    tape: Tape, rewrites: Sequence[AnyRewrite], target: Target, log: list[Decision] | None = None
) -> Tape:
    """`tape` after `rewrites`, or `tape` itself if none applies. Adds its decisions to `log`."""

    def walked(tape: Tape, place: _Place) -> Tape:
        if _has_regions(tape):
            ops = [
                map_regions(op, functools.partial(walked, place=place.inside(op)))
                if op.regions
                else op
                for op in tape.ops
            ]
            if any(new is not old for new, old in zip(ops, tape.ops, strict=True)):
                tape = prune(Tape(tape.name, tape.inputs, ops, tape.outputs))
        if not (allowed := list(filter(place.allows, rewrites))):
            return tape
        graph = Graph(tape, place.target, place.enclosing)
        if isinstance(whole := allowed[0], TapeRewrite):
            note = functools.partial(_note, log, whole)
            return whole.run(graph, note) if graph.survey(whole.when) else tape
        patterns = [x for x in allowed if isinstance(x, Rewrite)]
        if not any(_has_root(x, graph) and _may_apply(x, graph) for x in patterns):
            return tape
        # One whose root is not on the tape may still find it in the replacement of another.
        return _Walk(graph, tuple(x for x in patterns if _may_apply(x, graph)), log).run()

    return walked(tape, _Place(target))


class _Place(NamedTuple):
    """Where a tape stands: in which loop, branch or call, and in `shard_map`s over which axes."""

    target: Target
    enclosing: Op | None = None
    manual: tuple[str, ...] = ()

    def allows(self, rewrite: AnyRewrite) -> bool:
        has_means = self.target.has_kernels or not rewrite.needs_kernels
        return has_means and (rewrite.on_mesh or not self.target.is_partitioned)

    def inside(self, op: Op) -> "_Place":
        if op.name in _ON_SCALARS:
            return _Place(dataclasses.replace(self.target, has_kernels=False), op, self.manual)
        if op.name != "shard_map":
            return self._replace(enclosing=op)
        manual, target = (*self.manual, *op.params["manual"]), self.target
        if all(name in manual or size == 1 for name, size in op.params["mesh"]):
            target = dataclasses.replace(target, is_partitioned=False)  # one device's program
        return _Place(target, self.enclosing, manual)


def _note(
    log: list[Decision] | None, rewrite: AnyRewrite, op: Op, verdict: Verdict, reason: str
) -> None:
    if log is not None:
        log.append(Decision(rewrite.name, verdict, reason, op.name, op.source))


def _has_root(rewrite: Rewrite, graph: Graph) -> bool:
    return rewrite.root.names is None or any(map(graph.has, rewrite.root.names))


def _may_apply(rewrite: Rewrite, graph: Graph) -> bool:
    return rewrite.when is None or graph.survey(rewrite.when)


@cached_on_tape
def _has_regions(tape: Tape) -> bool:
    return any(op.regions for op in tape.ops)


def _simplified(tape: Tape, before: Tape) -> Tape:
    """`simplify(tape)`, which passes over what it shares with the simplified tape `before`.

    Such an operation is looked at only if a new one may repeat it: if they have an operand in
    common, or if it is a view, since views of views merge.
    """
    tape, old, rule = prune(tape), set(map(id, before.ops)), simplifier()
    read = {x for op in tape.ops if id(op) not in old for x in op.operands}

    def if_changed(op: Op, operands: Values, producer: Producers) -> Values | None:
        is_settled = id(op) in old and not op.primitive.is_view and read.isdisjoint(operands)
        return None if is_settled else rule(op, operands, producer)

    return rewrite_each(tape, if_changed, lambda region: region)


@functools.cache
def _indexed(rewrites: tuple[Rewrite, ...]) -> tuple[dict[str, _Numbered], _Numbered]:
    """The rewrites to try on each primitive that is a root, and those to try on all others."""

    def for_primitive(name: str | None) -> _Numbered:
        numbered = enumerate(rewrites)
        return [(i, x) for i, x in numbered if x.root.names is None or name in x.root.names]

    roots = {name for x in rewrites for name in x.root.names or ()}
    return {name: for_primitive(name) for name in roots}, for_primitive(None)


class _Walk:
    """One walk over one tape, whose regions are done."""

    def __init__(
        self, graph: Graph, rewrites: tuple[Rewrite, ...], log: list[Decision] | None
    ) -> None:
        self._graph, self._log = graph, log
        self._ops: list[Op] = []
        self._has_changed = False
        self._by_root, self._for_others = _indexed(rewrites)

    def run(self) -> Tape:
        graph, tape = self._graph, self._graph.tape
        replaced, offered = graph.replacements.keys(), self._by_root
        for op in tape.ops:
            if replaced and not replaced.isdisjoint(op.operands):
                op = graph.updated(op)
            if self._for_others or op.primitive.name in offered:
                self._offer(op, first=0, depth=0)
            else:
                self._ops.append(op)
        if not self._has_changed:
            return tape
        return _simplified(
            Tape(tape.name, tape.inputs, self._ops, map(graph.current, tape.outputs)), tape
        )

    def _offer(self, op: Op, first: int, depth: int) -> None:
        """Keep `op`, or what one of the rewrites from the place `first` on replaces it by."""
        graph = self._graph
        for place, rewrite in self._by_root.get(op.primitive.name, self._for_others):
            if place < first or (proposal := self._accepted(rewrite, op)) is None:
                continue
            with Builder(graph.tape.name) as builder:
                builder.source = op.source
                results = proposal.record()
            made = [map_regions(x, simplify) if x.regions else x for x in builder.ops]
            graph.replace(op, made, results)
            self._has_changed = True
            for new in map(graph.updated, made):
                if depth < _MAX_DEPTH and graph.is_needed(new):
                    self._offer(new, 0 if rewrite.repeats else place + 1, depth + 1)
                else:
                    self._ops.append(new)
            return
        self._ops.append(op)

    def _accepted(self, rewrite: Rewrite, op: Op) -> Proposal | None:
        graph = self._graph
        bound = rewrite.root.match_root(op, graph.producer)
        outcome = None if bound is None else rewrite.rule(Match(op, bound, graph))
        if outcome is None:
            return None
        if isinstance(outcome, Declined):
            _note(self._log, rewrite, op, "illegal", outcome.reason)
            return None
        if outcome.objection is not None and graph.target.has_thresholds:
            _note(self._log, rewrite, op, "unprofitable", outcome.objection)
            return None
        _note(self._log, rewrite, op, "applied", "")
        return outcome
