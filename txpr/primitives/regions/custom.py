"""A function with a derivative rule of its own."""

from collections.abc import Sequence
from typing import Any

from txpr.builder import bind_all, current
from txpr.errors import ShapeError
from txpr.lists import chosen, cut, spread
from txpr.mesh import Varying
from txpr.passes.batch import batch
from txpr.passes.jvp import nonzero, push_forward
from txpr.passes.prune import without_effects
from txpr.passes.vary import varied, vary
from txpr.primitive import Tracking, Types, Values, Varied, primitive
from txpr.primitives.regions.call import Call, check_takes
from txpr.tangents import ZERO, Tangent, instantiate
from txpr.tape import Op, Rule, Tape
from txpr.types import ArrayType, Flags, describe


@primitive("custom_jvp")
class CustomJvp(Call):
    """The regions are the function and its rule. Split or transposed, it is a plain call.

    The first `captured` operands are values that the two close over. The rule takes all operands
    and a tangent for each other inexact one, and gives all results and a tangent for each inexact
    one.
    """

    shared_parameter = "captured"

    def infer_types(  # type: ignore[override]
        self, types: Types, regions: tuple[Tape, Rule], *, captured: int = 0
    ) -> Types:
        body, rule = regions
        check_takes(self.name, body, types)
        if not 0 <= captured <= len(types):
            raise ShapeError(f"{self.name}: cannot capture {captured} of {len(types)} operands.")
        if rule.traced is not None:
            self._check_rule(body, rule.traced, captured)
        return body.output_types

    def _check_rule(self, body: Tape, rule: Tape, captured: int) -> None:
        check_takes(self.name, rule, [*body.input_types, *_inexact(body.input_types[captured:])])
        expected = (*body.output_types, *_inexact(body.output_types))
        if rule.output_types != expected:
            raise ShapeError(
                f"{self.name}: {rule.name} must give {describe(expected)}, "
                f"got {describe(rule.output_types)}."
            )

    def again(self, op: Op, body: Tape, operands: Values) -> Values:
        return bind_all("call", operands, (body,))

    def jvp_op(
        self, op: Op, primals: Values, tangents: Sequence[Tangent]
    ) -> tuple[Values, Sequence[Tangent]]:
        body, captured = op.regions[0], op.params["captured"]
        closure_tangents, own_tangents = cut(tangents, captured)
        out_tangents: Sequence[Tangent] = [ZERO] * len(op.results)
        if nonzero(own_tangents):
            pairs = zip(primals[captured:], own_tangents, strict=True)
            filled = [instantiate(dx, x.type) for x, dx in pairs if x.type.is_inexact]
            both = current().replay(op.regions[1].force(), [*primals, *filled])
            results, given = cut(both, len(op.results))
            out_tangents = spread([x.type.is_inexact for x in results], given, ZERO)
        else:
            results = current().repeat(op, primals)
        if nonzero(closure_tangents):
            # The rule speaks for the arguments only; the body gives the rest of the derivative.
            held = [*closure_tangents, *[ZERO] * len(own_tangents)]
            _, by_closure = push_forward(without_effects(body), primals, held)
            out_tangents = [a + b for a, b in zip(out_tangents, by_closure, strict=True)]
        return results, out_tangents

    def batch_op(self, op: Op, operands: Values, batched: Flags, size: int) -> tuple[Values, Flags]:
        body, rule = op.regions
        own = slice(op.params["captured"], None)
        tangents_batched = chosen(batched[own], [type.is_inexact for type in body.input_types[own]])
        regions = (
            _batch_all_outputs(body, size, batched),
            rule.transformed(_batch_all_outputs, size, (*batched, *tangents_batched)),
        )
        return bind_all(self.name, operands, regions, **op.params), (True,) * len(op.results)

    def vary_op(self, op: Op, varying: Sequence[Varying], how: Tracking, expected: Any) -> Varied:
        body, outputs = vary(op.regions[0], tuple(varying), how)
        own = slice(op.params["captured"], None)
        inputs = (*varying, *chosen(varying[own], [x.type.is_inexact for x in op.operands[own]]))
        wanted = (*outputs, *chosen(outputs, [x.type.is_inexact for x in op.results]))
        rule = op.regions[1].transformed(varied, inputs, how, wanted)
        return Varied(op._replace(regions=(body, rule)), varying, outputs)

    def prune_op(self, op: Op, used: Flags) -> Op:
        # The rule, perhaps not traced yet, may need what the body does not.
        return op


def _inexact(types: Types) -> list[ArrayType]:
    return [type for type in types if type.is_inexact]


def _batch_all_outputs(tape: Tape, size: int, batched: Flags) -> Tape:
    """A rule may depend on a batched operand that its function ignores, so the two agree on all."""
    return batch(tape, size, batched, (True,) * len(tape.outputs))[0]
