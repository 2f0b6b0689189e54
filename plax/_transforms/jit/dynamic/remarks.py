"""What `log_compiles` says of how a program is padded, or of why it is not."""

import itertools
from collections.abc import Hashable, Reversible

from txpr.axes import CannotPadError
from txpr.tape import Op, Tape
from txpr.values import Fixed


def refusal(error: CannotPadError) -> str:
    """Why a function cannot be padded."""
    return f"{_described(error.op)} cannot take an array that is padded along that axis"


def remark_on(tape: Tape, padded: Tape, others: Reversible[Tape]) -> str:
    """How `tape` is `padded`, and why none of the `others` that were padded before will do."""
    types = padded.input_types[: len(tape.inputs)]
    pairs = zip(tape.inputs, types, strict=True)
    listed = ", ".join(f"{x.name or x.type}: {type}" for x, type in pairs if type.shape != x.shape)
    remark = f"It is padded to {listed:.300}." if listed else "It serves smaller sizes too."
    for other in reversed(others):
        is_alike = other is not padded and other.input_types[: len(types)] == types
        if is_alike and (op := _first_difference(padded, other)):
            return f"{remark} It differs from the last such program in {_described(op)}."
    return remark


def _described(op: Op) -> str:
    return f"{op.name} at {op.source}" if op.source else op.name


def _first_difference(tape: Tape, other: Tape) -> Op | None:
    """The first operation of the user's in the padded `tape` that is unlike that in the `other`."""

    def summary(op: Op) -> Hashable:
        literals = [x.key for x in op.operands if isinstance(x, Fixed)]
        return op.name, *op.params.items(), *literals, *(x.type for x in op.results), op.regions

    own, theirs = ([op for op in x.ops if op.source] for x in (tape, other))
    pairs = itertools.zip_longest(own, theirs)
    return next((a or b for a, b in pairs if not (a and b and summary(a) == summary(b))), None)
