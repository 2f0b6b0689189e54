"""A function with a batching rule of its own."""

import functools
from collections.abc import Callable, Sequence
from typing import TypeAlias

from txpr.builder import bind_all, build, current
from txpr.compose import batched_as
from txpr.errors import ArgumentError, DerivativeError
from txpr.host import HostObject, resolve
from txpr.lists import chosen, either, split_list, spread
from txpr.passes.batch import batch
from txpr.passes.jvp import are_nonzero, jvp, nonzero
from txpr.primitive import Cotangents, Halves, Operands, Types, Values, primitive
from txpr.primitives.regions.call import Wrapper
from txpr.tangents import ZERO, Tangent
from txpr.tape import Op, Tape
from txpr.types import Flags
from txpr.values import Value

# From the size of a batch and the operands that have it, to a tape and its outputs that have it.
BatchingRule: TypeAlias = Callable[[int, Flags], tuple[Tape, Flags]]


@primitive("custom_vmap")
class CustomVmap(Wrapper):
    """The parameter `rule` names a `BatchingRule` and keeps it alive.

    The rule takes all operands but the first `added`, which a pass has given to the body since. An
    operation that `has_tangents` is the JVP of another, and its rule is the JVP of that one's.
    """

    shared_parameter = "added"

    def infer_types(  # type: ignore[override]
        self,
        types: Types,
        regions: tuple[Tape],
        *,
        rule: str,
        added: int = 0,
        has_tangents: bool = False,
    ) -> Types:
        return super().infer_types(types, regions)

    def batch_op(self, op: Op, operands: Values, batched: Flags, size: int) -> tuple[Values, Flags]:
        tape, out_batched = _rule_of(op)(size, batched)
        return current().replay(tape, operands), out_batched

    def jvp_op(
        self, op: Op, primals: Values, tangents: Sequence[Tangent]
    ) -> tuple[Values, Sequence[Tangent]]:
        perturbed, inexact = are_nonzero(tangents), tuple(x.type.is_inexact for x in op.results)
        rule = functools.partial(_batched_jvp, _rule_of(op), op.body, perturbed)
        both = bind_all(
            self.name,
            [*primals, *nonzero(tangents)],
            (jvp(op.body, perturbed, inexact)[0],),
            rule=HostObject(f"jvp_{op.body.name}", rule),
            has_tangents=True,
        )
        results, out_tangents = split_list(both, len(op.results))
        return results, spread(inexact, out_tangents, ZERO)

    def split_op(self, op: Op, unknown: Flags) -> Halves:
        if op.params["has_tangents"]:
            raise _no_reverse_mode(op)
        return Halves((), (op,))

    def transpose_op(self, op: Op, operands: Operands, cotangents: Cotangents) -> Cotangents:
        raise _no_reverse_mode(op)

    def prune_op(self, op: Op, used: Flags) -> Op:
        # The rule, which is not traced yet, may need what the body does not.
        return op


def _no_reverse_mode(op: Op) -> DerivativeError:
    error = DerivativeError(
        f"{op.body.name.removeprefix('jvp_')} has a batching rule of its own, and there is none "
        "for its backward pass.\nGive it a custom_vjp, whose two functions may each have one."
    )
    error.locate(op.source)
    return error


def _rule_of(op: Op) -> BatchingRule:
    """The rule of `op`, as one that takes all its operands."""
    rule: BatchingRule = resolve(op.params["rule"])  # type: ignore[assignment]
    body, added = op.body, op.params["added"]

    def ignoring_added(size: int, batched: Flags) -> tuple[Tape, Flags]:
        if any(batched[:added]):
            raise ArgumentError(
                f"{body.name} has a batching rule of its own, and so cannot use a collective over "
                "the axis of a vmap.\nApply the collective outside it."
            )
        tape, out_batched = rule(size, batched[added:])
        inputs = [*(Value(x.type) for x in body.inputs[:added]), *tape.inputs]
        return Tape(tape.name, inputs, tape.ops, tape.outputs), out_batched

    return ignoring_added if added else rule


def _batched_jvp(
    rule: BatchingRule, body: Tape, perturbed: Flags, size: int, batched: Flags
) -> tuple[Tape, Flags]:
    """The batching rule of the JVP of `body`: the JVP of its `rule`.

    That needs each tangent to have the batch just if its primal has. If no operand has it in both,
    as under `jacfwd`, the rule is asked for one element, and its JVP is batched as any tape is.
    """
    primals, given = split_list(batched, len(perturbed))
    tangents = tuple(spread(perturbed, given, None))
    inexact = tuple(type.is_inexact for type in body.output_types)
    if not any(x and dx is not False for x, dx in zip(primals, tangents, strict=True)):
        tape, out_batched = rule(size, (False,) * len(primals))
        if not any(out_batched):
            return batch(jvp(tape, perturbed, inexact)[0], size, batched)
    both = either(primals, map(bool, tangents))
    tape, out_batched = rule(size, both)
    derivative, needed = jvp(tape, perturbed, inexact)[0], (*both, *chosen(both, perturbed))
    pairs = zip((*body.input_types, *chosen(body.input_types, perturbed)), batched, strict=True)
    widened = build(
        derivative.name,
        [type.stacked(size) if has else type for type, has in pairs],
        lambda *xs: current().replay(derivative, batched_as(xs, batched, needed, size)),
    )
    return widened, (*out_batched, *chosen(out_batched, inexact))
