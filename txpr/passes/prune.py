"""Drop the operations that no output needs. Effects are always needed."""

from txpr.errors import DerivativeError
from txpr.lists import chosen
from txpr.tape import Op, Tape, cached_on_tape
from txpr.types import Flags


@cached_on_tape
def prune(tape: Tape, used: Flags | None = None) -> Tape:
    """`tape` with all its inputs, only its `used` outputs, and only the work that they need."""
    outputs = tape.outputs if used is None else chosen(tape.outputs, used)
    live = set(outputs)
    kept: list[Op] = []
    for op in reversed(tape.ops):
        if live.isdisjoint(op.results) and not op.has_effects:
            continue
        if op.regions:
            op = op.primitive.prune_op(op, tuple(x in live for x in op.results))
        live.update(op.operands)
        kept.append(op)
    return Tape(tape.name, tape.inputs, reversed(kept), outputs)


@cached_on_tape
def used_inputs(tape: Tape) -> Flags:
    """For each input of `tape`, whether an operation or an output reads it."""
    used = {x for op in tape.ops for x in op.operands}.union(tape.outputs)
    return tuple(x in used for x in tape.inputs)


@cached_on_tape
def keep_inputs(tape: Tape, kept: Flags) -> Tape:
    """`tape` without some inputs that it does not use."""
    return tape if all(kept) else Tape(tape.name, chosen(tape.inputs, kept), tape.ops, tape.outputs)


@cached_on_tape
def without_effects(tape: Tape) -> Tape:
    """The same values, for a tape that runs a second time and must not repeat its effects."""
    used = {x for op in tape.ops for x in op.operands}.union(tape.outputs)
    ops = [
        silenced(op)
        for op in tape.ops
        if not (op.primitive.has_effect and used.isdisjoint(op.results))
    ]
    return Tape(tape.name, tape.inputs, ops, tape.outputs)


def silenced(op: Op) -> Op:
    """`op` without the effects in its regions."""
    if op.primitive.has_effect:
        error = DerivativeError(
            f"{op.name}: this transform needs its result twice, but it may run only once.\n"
            "Use pure_callback, or put the whole computation under jit."
        )
        error.locate(op.source)
        raise error
    regions = tuple(
        without_effects(region) if isinstance(region, Tape) else region.transformed(without_effects)
        for region in op.regions
    )
    return op._replace(regions=regions) if regions else op
