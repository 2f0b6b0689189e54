"""Turning checks into values.

The new tape raises nothing. After its outputs it gives the number of the first check that failed,
or -1, and then the arrays that the message of each check shows. A region does the same with numbers
of its own, and a loop carries its first failure to the end.
"""

from collections.abc import Sequence
from typing import NamedTuple

from txpr.builder import Builder, bind, bind_all, build, current
from txpr.compose import broadcast, select
from txpr.passes.prune import prune, without_effects
from txpr.primitive import Values
from txpr.source import Source
from txpr.tape import Op, Tape, cached_on_tape
from txpr.types import I32, ArrayType
from txpr.values import Literal, Value


class CaughtCheck(NamedTuple):
    """A check, whose `format` shows arrays of these `types`."""

    format: str
    source: Source | None
    types: tuple[ArrayType, ...]


CaughtChecks = tuple[CaughtCheck, ...]
_NONE = Literal(ArrayType((), I32), -1)


@cached_on_tape
def catch(tape: Tape, faults: frozenset[str]) -> tuple[Tape, CaughtChecks]:
    """Catch the checks for `faults`, and drop the others. Those in a `shard_map` still raise."""
    new: dict[Value, Value] = {}
    first: Value = _NONE
    shown: list[Value] = []
    sites: CaughtChecks = ()
    with Builder(tape.name, tape.inputs) as builder:
        for op in tape.ops:
            builder.source = op.source
            values, found = _record(op, [new.get(x, x) for x in op.operands], faults)
            new.update(zip(op.results, values, strict=False))
            if found:
                own, *own_shown = values[len(op.results) :]
                first = select(first >= 0, first, _renumbered(own, len(sites)))
                shown, sites = shown + own_shown, sites + found
        return builder.finish([*(new.get(x, x) for x in tape.outputs), first, *shown]), sites


def _renumbered(number: Value, offset: int) -> Value:
    return select(number >= 0, number + offset, number)


def _blanks(sites: CaughtChecks) -> list[Value]:
    return [Literal(type, 0) for site in sites for type in site.types]


def _record(op: Op, operands: Values, faults: frozenset[str]) -> tuple[Values, CaughtChecks]:
    """The results of `op`, followed by its failure if it has any sites."""
    if op.name == "watch":  # which would add checks to a derivative
        return operands, ()
    if op.name == "check":
        ok, *shown = operands
        site = CaughtCheck(op.params["format"], op.source, tuple(x.type for x in shown))
        return [select(ok, _NONE, 0), *shown], (site,) * (op.params["fault"] in faults)
    if op.regions and op.has_effects:
        if op.name == "cond":
            return _branches(op, operands, faults)
        if op.name in ("scan", "while"):
            return _loop(op, operands, faults)
        if op.name == "call":
            body, sites = catch(op.regions[0], faults)
            return current().replay(body, operands), sites
        if op.primitive.inlined(op) is op.regions[0]:
            return _beside(op, operands, faults)
    return current().repeat(op, operands), ()


def _branches(op: Op, operands: Values, faults: frozenset[str]) -> tuple[Values, CaughtChecks]:
    caught = [catch(branch, faults) for branch in op.regions]
    sites = tuple(site for _, own in caught for site in own)
    branches, start, count = [], 0, len(op.results)
    for branch, own in caught:
        with Builder(branch.name, branch.inputs, branch.ops) as builder:
            number, *shown = branch.outputs[count:]
            shown = [*_blanks(sites[:start]), *shown, *_blanks(sites[start + len(own) :])]
            failure = _renumbered(number, start), *shown
            branches.append(builder.finish([*branch.outputs[:count], *failure]))
        start += len(own)
    return bind_all("cond", operands, tuple(branches)), sites


def _loop(op: Op, operands: Values, faults: frozenset[str]) -> tuple[Values, CaughtChecks]:
    body, sites = catch(op.regions[0], faults)
    none, carried, count = [_NONE, *_blanks(sites)], op.params["carried"], len(op.results)
    place = op.params["shared"] + carried

    def step(*inputs: Value) -> Sequence[Value]:
        before = inputs[place : place + len(none)]
        values = current().replay(body, [*inputs[:place], *inputs[place + len(none) :]])
        has_failed = before[0] >= 0
        pairs = zip(before, values[count:], strict=True)
        after = [select(broadcast(has_failed, old.shape, ()), old, now) for old, now in pairs]
        return [*values[:carried], *after, *values[carried:count]]

    types = [x.type for x in (*body.inputs[:place], *none, *body.inputs[place:])]
    results = bind_all(
        op.name,
        [*operands[:place], *none, *operands[place:]],
        (build(body.name, types, step, op.source),),
        **{**op.params, "carried": carried + len(none)},
    )
    end = carried + len(none)
    return [*results[:carried], *results[end:], *results[carried:end]], sites


def _beside(op: Op, operands: Values, faults: frozenset[str]) -> tuple[Values, CaughtChecks]:
    """Keep `op`, and with it its derivative rule, and make its checks on a copy of its body."""
    body, sites = catch(op.regions[0], faults)
    is_result = tuple(i < len(op.results) for i in range(len(body.outputs)))
    results = bind_all(op.name, operands, (prune(body, is_result), *op.regions[1:]), **op.params)
    checks = prune(without_effects(body), tuple(not flag for flag in is_result))
    cut = [bind("stop_gradient", x) for x in operands]
    return [*results, *current().replay(checks, cut)], sites
