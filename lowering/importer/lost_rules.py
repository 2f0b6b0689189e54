"""Functions whose makers give them a derivative rule, which StableHLO does not carry.

Each is rewritten to a form with the same values whose own derivative is that rule.
"""

import re

from txpr.builder import bind
from txpr.compose import select
from txpr.passes.rewrite import rewrite
from txpr.primitive import Producers, Values
from txpr.tape import Op, Tape, cached_on_tape
from txpr.values import Value, is_literal


def as_relu(function: Tape, operands: Values) -> Values | None:
    """The results of `function` with a slope of 0 at zero, if it is a `relu`, or else None."""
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


def _behind(x: Value, producer: Producers, *names: str) -> Value | None:
    """The argument from which these functions, the outermost first, made `x`."""
    for name in names:
        if (op := producer(x)) is None or op.name != name:
            return None
        (x,) = op.operands
    return x


def _logistic(one: Value, divisor: Value, producer: Producers) -> Values | None:
    """`1 / (1 + exp(-x))` as `logistic`, whose slope is not NaN where the exponential overflows."""
    total = producer(divisor)
    if not is_literal(one, 1) or not total or total.name != "add" or one.type.kind != "f":
        return None
    x = _behind(total.operands[1], producer, "exp", "neg")
    return [bind("logistic", x)] if x and is_literal(total.operands[0], 1) else None


def _log_add_exp(larger: Value, rest: Value, producer: Producers) -> Values | None:
    """Rewrite `max(x, y) + log1p(exp(-abs(x - y)))` so that its two kinks cancel at a tie."""
    maximum, gap = producer(larger), _behind(rest, producer, "log1p", "exp", "neg", "abs")
    if not (maximum and maximum.name == "max" and gap and gap.type.kind == "f"):
        return None
    difference = producer(gap)
    if not difference or difference.name != "sub":
        return None
    if not all(map(_is_same, difference.operands, maximum.operands)):
        return None
    return [select(gap >= 0, *difference.operands) + rest]


def _restored(op: Op, operands: Values, producer: Producers) -> Values | None:
    restore = {"div": _logistic, "add": _log_add_exp}.get(op.name)
    return restore(operands[0], operands[1], producer) if restore else None


def _is_same(x: Value, y: Value) -> bool:
    return bool(getattr(x, "key", x) == getattr(y, "key", y))


@cached_on_tape
def with_rules_restored(tape: Tape) -> Tape:
    return rewrite(tape, _restored, with_rules_restored)
