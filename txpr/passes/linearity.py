"""Refuse a tape that adds a constant to a value in which it should be linear.

Transposition finds every other way of not being linear, but would silently drop such a constant.
"""

from collections.abc import Sequence

import numpy as np

from txpr.errors import DerivativeError
from txpr.interpret import interpret
from txpr.passes.bind_axis import axes_named
from txpr.tangents import AffineError, Dependence, joined
from txpr.tape import Tape, cached_on_tape
from txpr.types import Flags
from txpr.values import Fixed, Value


def check_linear(tape: Tape, linear: Flags) -> None:
    """Raise `DerivativeError` if `tape` may not give zeros where its `linear` inputs are zero."""
    inputs = [Dependence.LINEAR if flag else Dependence.OTHER for flag in linear]
    try:
        for x, own in zip(tape.outputs, dependences(tape, inputs), strict=True):
            if x.type.is_inexact:
                joined([own, Dependence.LINEAR], "it returns")
    except AffineError as cause:
        raise DerivativeError(f"{tape.name} is not linear: {cause}.") from None


def check_linear_in_integers(tape: Tape, linear: Flags) -> None:
    """As `check_linear`, which cannot tell an integer term from an index. So this tries zeros."""
    pairs = zip(tape.input_types, linear, strict=True)
    inputs = [np.full(type.shape, 0 if flag else 1, type.dtype) for type, flag in pairs]
    if not axes_named(tape) and any(map(np.any, interpret(tape, *inputs))):
        raise DerivativeError(f"{tape.name} is not linear: it does not give zeros for zeros.")


@cached_on_tape
def gives_zeros(tape: Tape, known: int) -> bool:
    """Whether `tape` surely has zero outputs and no effect, if all but `known` inputs are zero."""
    inputs = [Dependence.OTHER] * known + [Dependence.ZERO] * (len(tape.inputs) - known)
    return not tape.has_effects and set(dependences(tape, inputs)) <= {Dependence.ZERO}


def dependences(tape: Tape, inputs: Sequence[Dependence]) -> list[Dependence]:
    """How each output of `tape` depends on the linear values, given how each input does."""
    known = dict(zip(tape.inputs, inputs, strict=True))

    def of(x: Value) -> Dependence:
        if not isinstance(x, Fixed):
            return known[x]
        return Dependence.ZERO if x.type.is_inexact and not x.to_numpy().any() else Dependence.OTHER

    for op in tape.ops:
        operands = list(map(of, op.operands))
        # An opaque operation is transposed by its own rule, however it is computed.
        body = op.primitive.inlined(op) if op.regions and not op.primitive.is_opaque else None
        results = (
            op.primitive.dependence_op(op, operands)
            if body is None
            else dependences(body, operands)
        )
        known.update(zip(op.results, results, strict=True))
    return list(map(of, tape.outputs))
