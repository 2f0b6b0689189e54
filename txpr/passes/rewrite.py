"""The frame for local rewrites: offer each operation, in order, to a rule."""

import operator
from collections.abc import Callable
from typing import TypeAlias

from txpr.builder import Builder
from txpr.passes.prune import prune
from txpr.primitive import Producers, Values
from txpr.tape import Op, Tape
from txpr.values import Value

# Given an operation, its rewritten operands and a way to look behind them, a rule records a
# replacement and returns its results, or returns None.
Rewrite: TypeAlias = Callable[[Op, Values, Producers], Values | None]


def rewrite(tape: Tape, rule: Rewrite, rewrite_region: Callable[[Tape], Tape]) -> Tape:
    """Apply `rule` to `tape` and `rewrite_region` to its regions, and prune what that leaves over.

    An operation that the rule leaves alone keeps its results, so most of a tape is not copied.
    """
    replaced: dict[Value, Value] = {}
    producers: dict[Value, Op] = {}
    with Builder(tape.name, tape.inputs) as builder:
        ops, producer, is_untouched = builder.ops, producers.get, replaced.keys().isdisjoint
        for op in tape.ops:
            if replaced and not is_untouched(op.operands):
                operands = tuple([replaced.get(x, x) for x in op.operands])
                op = Op(op.primitive, operands, op.params, op.regions, op.results, op.source)
            if op.regions:
                op = map_regions(op, rewrite_region)
            builder.source, start = op.source, len(ops)
            results = rule(op, op.operands, producer)
            if results is None:
                ops.append(op)
            else:
                for old, x in zip(op.results, results, strict=True):
                    replaced[old] = x if x.type is old.type else builder.cast(x, old.type)
            for new in ops[start:]:
                for result in new.results:
                    producers[result] = new
    # Dropping an operation that has no results, such as a check, replaces nothing.
    if not replaced and len(ops) == len(tape.ops) and all(map(operator.is_, ops, tape.ops)):
        return tape
    return prune(builder.finish([replaced.get(x, x) for x in tape.outputs]))


def map_regions(op: Op, function: Callable[[Tape], Tape]) -> Op:
    """`op` with `function` applied to the regions that it runs. Derivative rules stay untraced."""
    if op.primitive.is_sealed:
        return op
    regions = tuple(function(r) if isinstance(r, Tape) else r for r in op.regions)
    is_same = all(new is old for new, old in zip(regions, op.regions, strict=True))
    return op if is_same else op._replace(regions=regions)
