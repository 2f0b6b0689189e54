"""Replace calls by their bodies, for a tape that is about to be compiled.

Functions with custom derivatives are inlined too, so differentiate first and inline last.
"""

from txpr.builder import Builder
from txpr.passes.rewrite import map_regions
from txpr.primitive import Values
from txpr.source import within_scope
from txpr.tape import Tape, cached_on_tape
from txpr.values import Value


@cached_on_tape
def inline(tape: Tape) -> Tape:
    """`tape` with every wrapper replaced by the operations that it runs, in regions too."""
    if not any(op.regions for op in tape.ops):
        return tape
    builder = Builder(tape.name, tape.inputs)
    return builder.finish(_record_inlined(builder, tape, tape.inputs))


def _record_inlined(builder: Builder, tape: Tape, inputs: Values) -> list[Value]:
    new = dict(zip(tape.inputs, inputs, strict=True))
    for op in tape.ops:
        operands = [new.get(x, x) for x in op.operands]
        results: Values
        if not op.regions:
            results = builder.repeat(op, operands)
        elif (body := op.primitive.inlined(op)) is not None:
            results = _record_inlined(builder, body, operands)
        else:
            results = builder.repeat(map_regions(op, inline), operands)
        new.update(zip(op.results, results, strict=True))
    return [new.get(x, x) for x in tape.outputs]


@cached_on_tape
def without_calls(tape: Tape) -> Tape:
    """`tape` with its plain calls inlined, which keeps every derivative rule."""
    new: dict[Value, Value] = {}
    builder = Builder(tape.name, tape.inputs)
    for op in tape.ops:
        operands = [new.get(x, x) for x in op.operands]
        results: Values
        if op.primitive.is_plain_call:
            scope = op.source.scope if op.source else ""
            results = builder.replay(_in_scope(without_calls(op.body), scope), operands)
        else:
            results = builder.repeat(op, operands)
        new.update(zip(op.results, results, strict=True))
    return builder.finish([new.get(x, x) for x in tape.outputs])


def _in_scope(tape: Tape, scope: str) -> Tape:
    """`tape` for a caller in the named `scope`, of which a jitted function knows nothing itself."""
    if not scope:
        return tape
    ops = [op._replace(source=op.source and within_scope(op.source, scope)) for op in tape.ops]
    return Tape(tape.name, tape.inputs, ops, tape.outputs)
