"""Functions whose makers give them a derivative rule, which StableHLO does not carry.

Each gets a spelling with the same values whose own derivative is that rule.
"""

import re

from txpr.compose import select
from txpr.passes.rewrite import rewrite
from txpr.primitive import Producers, Values
from txpr.tape import Op, Tape, kept_on_tape
from txpr.values import Value, is_literal


def as_relu(function: Tape, operands: Values) -> Values | None:
    """A function named `relu` is flat at zero, where a maximum would have half a slope."""
    if not re.fullmatch(r"relu(_\d+)?", function.name) or len(function.ops) != 1:
        return None
    (op,) = function.ops
    is_relu = (
        op.name == "max"
        and op.results == function.outputs
        and op.operands[:1] == function.inputs
        and is_literal(op.operands[1], 0)
        and op.results[0].type.kind == "f"
    )
    return [select(operands[0] <= 0, 0, operands[0])] if is_relu else None


def _log_add_exp(op: Op, operands: Values, producer: Producers) -> Values | None:
    """In `max(x, y) + log1p(exp(-abs(x - y)))`, two kinks cancel only if they break a tie alike."""
    if op.name != "add" or (larger := producer(operands[0])) is None or larger.name != "max":
        return None
    gap: Value = operands[1]
    for name in ("log1p", "exp", "neg", "abs"):
        if (inner := producer(gap)) is None or inner.name != name:
            return None
        (gap,) = inner.operands
    difference = producer(gap)
    if difference is None or difference.name != "sub" or gap.type.kind != "f":
        return None
    if not all(map(_is_same, difference.operands, larger.operands)):
        return None
    return [select(gap >= 0, *difference.operands) + operands[1]]


def _is_same(x: Value, y: Value) -> bool:
    return bool(getattr(x, "key", x) == getattr(y, "key", y))


@kept_on_tape
def without_false_kinks(tape: Tape) -> Tape:
    return rewrite(tape, _log_add_exp, without_false_kinks)
