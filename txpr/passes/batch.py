"""Vectorise a tape over a new axis.

A batched value always has the batch as its first axis, so a rule needs to know only which of its
operands are batched. `simplify` and XLA remove the transpositions that this sometimes costs.
"""

from txpr.builder import Builder, current
from txpr.compose import add_batch
from txpr.lists import chosen, either
from txpr.primitive import Values
from txpr.tape import Tape, cached_on_tape
from txpr.types import Flags
from txpr.values import Value


@cached_on_tape
def batch(tape: Tape, size: int, batched: Flags, wanted: Flags | None = None) -> tuple[Tape, Flags]:
    """The tape whose `batched` inputs have a new first axis, and which of its outputs have it.

    An output has the axis if it differs across the batch or is `wanted` so.
    """
    with Builder(f"vmap_{tape.name}") as builder:
        inputs = [
            builder.input(x.type.stacked(size) if is_batched else x.type, x.name)
            for x, is_batched in zip(tape.inputs, batched, strict=True)
        ]
        outputs, have = record_batched(tape, inputs, batched, size)
        need = have if wanted is None else either(have, wanted)
        outputs = [
            add_batch(x, size) if needs and not has else x
            for x, has, needs in zip(outputs, have, need, strict=True)
        ]
        if not tape.has_plain_edges:
            outputs = list(map(_marked_like, outputs, tape.outputs))
        return builder.finish(outputs), need


def _marked_like(x: Value, model: Value) -> Value:
    """`x`, unreduced and reduced as the unbatched `model` is, whatever way the rules have gone."""
    have, want = x.type.sharding, model.type.sharding
    marks = want.without(want.axes - want.marked)
    return current().cast(x, x.type.with_sharding(marks.joined(have.without(want.marked))))


def record_batched(
    tape: Tape, operands: Values, batched: Flags, size: int
) -> tuple[list[Value], Flags]:
    """Record the batched form of `tape` on the current builder."""
    builder = current()
    new = dict(zip(tape.inputs, operands, strict=True))
    has_batch = set(chosen(tape.inputs, batched))
    for op in tape.ops:
        operands = [new.get(x, x) for x in op.operands]
        results: Values
        if has_batch.isdisjoint(op.operands):
            results = builder.repeat(op, operands)
        else:
            builder.source = op.source
            flags = tuple([x in has_batch for x in op.operands])
            results, flags = op.primitive.batch_op(op, operands, flags, size)
            has_batch.update(chosen(op.results, flags))
        new.update(zip(op.results, results, strict=True))
    return [new.get(x, x) for x in tape.outputs], tuple(x in has_batch for x in tape.outputs)
