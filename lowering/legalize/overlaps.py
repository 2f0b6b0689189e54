"""Finish an update before it is written, if it reads the array that it is written to.

On the CPU, XLA fuses the making of an update with a write in place. So `x.at[1:].set(x[:-1])` would
read elements that it has replaced. XLA fuses nothing across a call that it may not inline.
"""

import math

from txpr.builder import bind_all, build, current
from txpr.passes.rewrite import rewrite
from txpr.primitive import Producers, Values
from txpr.primitives.elementwise import Elementwise
from txpr.tape import Op, Tape
from txpr.values import Fixed, Value

_WRITES = ("dynamic_update_slice", "scatter")
# XLA fuses these into nothing.
_STORED = ("conv", "sort")
# Past so many operations behind an update, it is taken to read the array.
_MAX_SEARCH = 100


def without_overlaps(tape: Tape) -> Tape:
    may_write = any(op.regions or op.primitive.name in _WRITES for op in tape.ops)
    return rewrite(tape, _finished_first, without_overlaps) if may_write else tape


def _finished_first(op: Op, operands: Values, producer: Producers) -> Values | None:
    if op.name == "dynamic_update_slice":
        position, starts = 1, operands[2:]
    elif op.name == "scatter" and math.prod(operands[1].shape[:-1]) == 1:  # which becomes one
        position, starts = 2, None
    else:
        return None
    x, update = operands[0], operands[position]
    if isinstance(x, Fixed) or update.type.size <= 1 or not _reads(update, x, starts, producer):
        return None
    finished = through_a_call(update)
    return current().repeat(op, [*operands[:position], finished, *operands[position + 1 :]])


def _owner(x: Value, producer: Producers) -> Value:
    while (op := producer(x)) and op.primitive.is_view:
        x = op.operands[0]
    return x


def _reads(update: Value, x: Value, starts: Values | None, producer: Producers) -> bool:
    """Whether an element of `update` may come from any of `x` but the one that it replaces."""
    owner, pending, seen = _owner(x, producer), [(update, True)], set[tuple[Value, bool]]()
    while pending:
        value, is_aligned = item = pending.pop()
        if value is owner or len(seen) > _MAX_SEARCH:
            return True
        if item in seen or (op := producer(value)) is None or op.regions or op.name in _STORED:
            continue
        seen.add(item)
        if is_aligned and op.name == "dynamic_slice" and op.operands == (x, *(starts or ())):
            continue
        is_aligned &= isinstance(op.primitive, Elementwise)
        pending += [(operand, is_aligned) for operand in op.operands]
    return False


def through_a_call(x: Value) -> Value:
    """`x`, from a function that XLA may not inline, and so fuses with nothing."""
    return bind_all("call", [x], (build("identity", [x.type], lambda y: [y]),))[0]
