"""Forward mode: beside each value, carry its tangent.

Zero tangents are symbolic, so an operation that no perturbed input reaches is copied as it is.
"""

from collections.abc import Sequence

from txpr.builder import Builder, current
from txpr.lists import chosen, spread
from txpr.primitive import Values
from txpr.tangents import ZERO, Tangent, Zero, instantiate
from txpr.tape import Tape, cached_on_tape
from txpr.types import Flags
from txpr.values import Value


@cached_on_tape
def jvp(tape: Tape, perturbed: Flags, wanted: Flags | None = None) -> tuple[Tape, Flags]:
    """The tape `(*inputs, *tangents) -> (*outputs, *tangents)`, and which outputs have a tangent.

    Only `perturbed` inputs take a tangent. An output gives one if it may be nonzero or is `wanted`.
    """
    with Builder(f"jvp_{tape.name}") as builder:
        primals = [builder.input(x.type, x.name) for x in tape.inputs]
        tangents = [
            builder.input(x.type, x.name and f"d{x.name}") for x in chosen(primals, perturbed)
        ]
        outputs, out_tangents = push_forward(tape, primals, spread(perturbed, tangents, ZERO))
        if wanted is not None:
            out_tangents = [
                instantiate(tangent, output.type) if is_wanted else tangent
                for output, tangent, is_wanted in zip(outputs, out_tangents, wanted, strict=True)
            ]
        has_tangent = are_nonzero(out_tangents)
        models = [*tape.outputs, *chosen(tape.outputs, has_tangent)]
        pairs = zip([*outputs, *nonzero(out_tangents)], models, strict=True)
        both = [x if x.type is y.type else builder.cast(x, y.type) for x, y in pairs]
        return builder.finish(both), has_tangent


def push_forward(
    tape: Tape, primals: Values, tangents: Sequence[Tangent]
) -> tuple[list[Value], list[Tangent]]:
    """Record `tape` and its derivative on the current builder."""
    builder = current()
    primal = dict(zip(tape.inputs, primals, strict=True))
    tangent = {x: t for x, t in zip(tape.inputs, tangents, strict=True) if t is not ZERO}
    for op in tape.ops:
        operands = [primal.get(x, x) for x in op.operands]
        is_perturbed = not tangent.keys().isdisjoint(op.operands)
        # A region that only has effects may still hold a custom rule, which must run in its place.
        if is_perturbed and (op.regions or any(result.type.is_inexact for result in op.results)):
            builder.source = op.source
            in_tangents = [tangent.get(x, ZERO) for x in op.operands]
            results, out_tangents = op.primitive.jvp_op(op, operands, in_tangents)
            for result, out_tangent in zip(op.results, out_tangents, strict=True):
                if out_tangent is not ZERO:
                    tangent[result] = out_tangent
        else:
            results = builder.repeat(op, operands)
        primal.update(zip(op.results, results, strict=True))
    return [primal.get(x, x) for x in tape.outputs], [tangent.get(x, ZERO) for x in tape.outputs]


def are_nonzero(tangents: Sequence[Tangent]) -> Flags:
    return tuple(not isinstance(tangent, Zero) for tangent in tangents)


def nonzero(tangents: Sequence[Tangent]) -> list[Value]:
    return [tangent for tangent in tangents if not isinstance(tangent, Zero)]
