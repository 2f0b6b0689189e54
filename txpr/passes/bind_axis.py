"""Batch a tape over the axis that its collectives name, which leaves none of them.

Each collective says what it gives from the operands at all indices along the axis, and from its own
index. That index is passed down to it as one more value, which is batched like any other.
"""

from txpr.builder import Builder
from txpr.compose import iota
from txpr.passes.batch import batch
from txpr.passes.retype import without_axes
from txpr.primitive import Values
from txpr.tape import Op, Tape, cached_on_tape, definitions
from txpr.types import I32, ArrayType, Flags


@cached_on_tape
def batch_over(
    tape: Tape, name: str, size: int, batched: Flags, wanted: Flags | None = None
) -> tuple[Tape, Flags]:
    """As `batch`, over the axis `name`."""
    tape = without_axes(tape, frozenset([(name, size)]))
    body, flags = batch(_with_index(tape, name), size, (True, *batched), wanted)
    with Builder(body.name) as builder:
        inputs = [builder.input(x.type, x.name) for x in body.inputs[1:]]
        return builder.finish(builder.replay(body, [iota((size,), 0, I32), *inputs])), flags


@cached_on_tape
def axes_named(tape: Tape) -> frozenset[str]:
    """The axes that collectives name anywhere in `tape`, its derivative rules included."""
    ops = (op for _, body in definitions(tape) if body for op in body.ops)
    return frozenset(
        name for op in ops if op.primitive.is_collective for name, _ in op.params["axes"]
    )


def _names_axis(op: Op, name: str) -> bool:
    """Whether `op` is a collective over the axis `name`, or has one in its regions."""
    if not (op.regions or op.primitive.is_collective) or name in op.primitive.bound_axes(op):
        return False
    return name in axes_named(Tape("", (), [op], ()))


@cached_on_tape
def _with_index(tape: Tape, name: str) -> Tape:
    """`tape`, with the index along the axis as its first input."""
    with Builder(tape.name) as builder:
        index = builder.input(ArrayType((), I32), name)
        new = {x: builder.input(x.type, x.name) for x in tape.inputs}
        for op in tape.ops:
            operands, builder.source = [new.get(x, x) for x in op.operands], op.source
            results: Values
            if not _names_axis(op, name):
                results = builder.repeat(op, operands)
            elif op.regions:
                regions = tuple(
                    _with_index(r, name)
                    if isinstance(r, Tape)
                    else r.transformed(_with_index, name)
                    for r in op.regions
                )
                op = op.primitive.with_shared_operand(
                    op._replace(operands=tuple(operands), regions=regions), index
                )
                results = builder.repeat(op, op.operands)
            else:
                results = op.primitive.unbind_op(op, operands, name, index)
            new.update(zip(op.results, results, strict=True))
        return builder.finish([new.get(x, x) for x in tape.outputs])
