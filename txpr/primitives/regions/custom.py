"""A function with a derivative rule of its own."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

from txpr.builder import bind_all, current
from txpr.errors import ShapeError
from txpr.lists import chosen, either, split_list, spread
from txpr.passes.batch import batch
from txpr.passes.jvp import are_nonzero, nonzero, push_forward
from txpr.passes.prune import prune, used_inputs, without_effects
from txpr.passes.retype import retype
from txpr.primitive import Expected, Retyped, Types, Values, primitive
from txpr.primitives.regions.call import Wrapper, check_takes
from txpr.tangents import ZERO, Tangent, instantiate, is_zero
from txpr.tape import MAX_RULE_DEPTH, Op, Rule, Tape
from txpr.types import ArrayType, Flags, describe

T = TypeVar("T")


@primitive("custom_jvp")
class CustomJvp(Wrapper):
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
        takes, gives = ([x.plain for x in side] for side in (body.input_types, body.output_types))
        check_takes(self.name, rule, [*takes, *_inexact(takes[captured:])])
        expected = [*gives, *_inexact(gives)]
        if [x.plain for x in rule.output_types] != expected:
            raise ShapeError(
                f"{self.name}: {rule.name} must give {describe(expected)}, "
                f"got {describe(rule.output_types)}."
            )

    def again(self, op: Op, body: Tape, operands: Values) -> Values:
        return bind_all("call", operands, (body,))

    def jvp_op(
        self, op: Op, primals: Values, tangents: Sequence[Tangent]
    ) -> tuple[Values, Sequence[Tangent]]:
        body, captured = op.body, op.params["captured"]
        closure_tangents, own_tangents = split_list(tangents, captured)
        out_tangents: Sequence[Tangent] = [ZERO] * len(op.results)
        if nonzero(own_tangents):
            pairs = zip(primals[captured:], own_tangents, strict=True)
            filled = [instantiate(dx, x.type) for x, dx in pairs if x.type.is_inexact]
            rule = _rule_of(op).specialised(are_nonzero(own_tangents))
            both = current().replay(rule, [*primals, *filled])
            results, given = split_list(both, len(op.results))
            # So that a later rule is not told of a tangent where this one gave a symbolic zero.
            tidied = [ZERO if is_zero(dy) and _rule_of(op).is_costly else dy for dy in given]
            out_tangents = spread([x.type.is_inexact for x in results], tidied, ZERO)
        else:
            results = current().repeat(op, primals)
        if nonzero(closure_tangents):
            # The rule speaks for the arguments only; the body gives the rest of the derivative.
            held = [*closure_tangents, *[ZERO] * len(own_tangents)]
            _, by_closure = push_forward(without_effects(body), primals, held)
            out_tangents = [a + b for a, b in zip(out_tangents, by_closure, strict=True)]
        return results, out_tangents

    def batch_op(self, op: Op, operands: Values, batched: Flags, size: int) -> tuple[Values, Flags]:
        body, rule = op.body, _rule_of(op)
        outputs = (
            _batched_results(op, size, batched)
            if rule.is_costly
            else _reached_results(op, batched, {})
        )
        regions = (
            _batch_exactly(body, size, batched, outputs),
            rule.transformed(_batch_exactly, size, *_for_rule(op, batched, outputs)),
        )
        return bind_all(self.name, operands, regions, **op.params), outputs

    def retype_op(self, op: Op, expected: Expected) -> Retyped:
        types = tuple(x.type for x in op.operands)
        body = retype(op.body, types)
        if body is op.body:
            return Retyped(op, types)
        edges = _for_rule(op._replace(results=body.outputs), types, body.output_types)
        return Retyped(op._replace(regions=(body, _rule_of(op).transformed(retype, *edges))), types)

    def prune_op(self, op: Op, used: Flags) -> Op:
        # The rule, perhaps not traced yet, may need what the body does not.
        return op


def _rule_of(op: Op) -> Rule:
    rule = op.regions[1]
    assert isinstance(rule, Rule)
    return rule


def _inexact(types: Types) -> list[ArrayType]:
    return [type for type in types if type.is_inexact]


def _for_rule(
    op: Op, operands: Sequence[T], results: Sequence[T]
) -> tuple[tuple[T, ...], tuple[T, ...]]:
    """Facts about the operands and results, extended to the rule's tangents of them."""
    own = slice(op.params["captured"], None)
    return (
        (*operands, *chosen(operands[own], [x.type.is_inexact for x in op.operands[own]])),
        (*results, *chosen(results, [x.type.is_inexact for x in op.results])),
    )


def _batched_results(op: Op, size: int, batched: Flags) -> Flags:
    """Which results must have the batch axis, as far as that can be told without the rule.

    All inexact ones must if the rule may give them a batched tangent: that of a `custom_vjp` does,
    and so may one that reads an operand which its function ignores.
    """
    results = batch(op.body, size, batched)[1]
    if _rule_of(op).is_reverse or not all(chosen(used_inputs(prune(op.body)), batched)):
        return either(results, tuple(x.type.is_inexact for x in op.results))
    return results


# For each rule that is being looked into, and its reached operands, the results that they reach.
_Assumed = Mapping[tuple[Rule, Flags], Flags]


def _reached_results(op: Op, operands: Flags, assumed: _Assumed) -> Flags:
    """Which results, or their derivatives, may depend on these `operands`.

    A rule may read an operand that its function ignores, and then all results count.
    """
    body, rule = op.body, _rule_of(op)
    if (rule, operands) in assumed:
        return assumed[rule, operands]
    results, everything = _reached(body, operands, assumed), (True,) * len(op.results)
    if results == everything or len(assumed) > MAX_RULE_DEPTH:
        return everything
    if rule.is_costly:
        return either(results, tuple(x.type.is_inexact for x in op.results))
    try:
        tape = rule.force()
    except Exception:  # the user's rule is at fault only once a derivative needs it
        return results
    inputs, allowed = _for_rule(op, operands, results)
    by_rule = _reached(tape, inputs, {**assumed, (rule, operands): results})
    return results if either(by_rule, allowed) == allowed else everything


def _reached(tape: Tape, inputs: Flags, assumed: _Assumed) -> Flags:
    reached = set(chosen(tape.inputs, inputs))
    for op in tape.ops:
        operands = tuple([x in reached for x in op.operands])
        if not any(operands):
            continue
        if op.name == "custom_jvp":
            reached.update(chosen(op.results, _reached_results(op, operands, assumed)))
        elif op.primitive.is_plain_call:
            reached.update(chosen(op.results, _reached(op.body, operands, assumed)))
        else:
            reached.update(op.results)
    return tuple([x in reached for x in tape.outputs])


def _batch_exactly(tape: Tape, size: int, batched: Flags, outputs: Flags) -> Tape:
    result, have = batch(tape, size, batched, outputs)
    if have != outputs:
        raise ShapeError(
            f"vmap: {tape.name} gives a mapped derivative for a result that is not mapped.\n"
            "Map all the arguments of its function."
        )
    return result
