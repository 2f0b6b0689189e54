"""Refuse a tape that adds a constant to a value in which it should be linear.

Transposition finds every other way of not being linear, but would silently drop such a constant.
"""

from txpr.errors import DerivativeError
from txpr.lists import chosen
from txpr.passes.inline import inline
from txpr.tape import Tape
from txpr.types import Flags
from txpr.values import Fixed, Value

# Each floating operand of these goes into the result as it is.
_JOINS = {
    "add",
    "sub",
    "select",
    "concatenate",
    "pad",
    "scatter",
    "dynamic_update_slice",
    "complex",
}
# These give zero if an operand is zero.
_SCALINGS = {"mul", "dot_general", "neg", "broadcast_in_dim", "reshape", "convert_element_type"}


def check_linear(tape: Tape, linear: Flags) -> None:
    tape = inline(tape)
    reached = set(chosen(tape.inputs, linear))
    zeros: set[Value] = set()

    def is_zero(x: Value) -> bool:
        return x in zeros or (isinstance(x, Fixed) and not x.to_numpy().any())

    def check(values: tuple[Value, ...], what: str) -> None:
        if any(x.type.is_inexact and x not in reached and not is_zero(x) for x in values):
            raise DerivativeError(
                f"{tape.name} is not linear: {what} a constant that may not be zero."
            )

    for op in tape.ops:
        if not reached.isdisjoint(op.operands):
            reached.update(op.results)
            if op.name in _JOINS:
                check(op.operands, f"its {op.name} takes")
        elif op.name in _SCALINGS and any(map(is_zero, op.operands)):
            zeros.update(op.results)
    check(tape.outputs, "it returns")
