"""A call of one tape from another: what a jitted function is, inside a transform."""

from collections.abc import Sequence
from typing import Any

from txpr.axes import ArrayAxes, Outline, PaddedValues, Padder
from txpr.builder import bind, bind_all, current
from txpr.cost import total_flops
from txpr.errors import ShapeError
from txpr.interpret import run
from txpr.lists import chosen, others, split_list, spread
from txpr.passes.batch import batch
from txpr.passes.catch import catch
from txpr.passes.jvp import are_nonzero, jvp, nonzero
from txpr.passes.prune import keep_inputs, prune, used_inputs, without_effects
from txpr.passes.retype import retype
from txpr.passes.split import Split, split
from txpr.passes.transpose import pack, transpose, unpack
from txpr.primitive import (
    PRIMITIVES,
    Caught,
    Cotangents,
    Expected,
    Halves,
    Operands,
    Primitive,
    Retyped,
    Types,
    Values,
    primitive,
)
from txpr.source import Source
from txpr.tangents import ZERO, Linear, Tangent
from txpr.tape import Op, Params, Tape
from txpr.types import Flags, NDArray, describe
from txpr.values import Value


def check_takes(name: str, tape: Tape, types: Types) -> None:
    """Raise unless the region `tape` of the primitive `name` has inputs of these `types`."""
    taken = tape.input_types
    if taken != tuple(types) and [x.plain for x in taken] != list(types):
        raise ShapeError(
            f"{name}: {tape.name} takes {describe(tape.input_types)}, got {describe(types)}."
        )


def call_op(body: Tape, operands: Values, results: Values, source: Source | None) -> Op:
    """A plain call of `body` that defines these `results`."""
    return Op(PRIMITIVES["call"], tuple(operands), {}, (body,), tuple(results), source)


def halves(op: Op, unknown: Flags, parts: Split) -> Halves:
    """Two plain calls, of the `parts` of the body of `op`."""
    residuals = [Value(x.type) for x in parts.residuals]
    early_results = [*others(op.results, parts.unknown_outputs), *residuals]
    late_operands = [*residuals, *chosen(op.operands, parts.reread), *chosen(op.operands, unknown)]
    late_results = chosen(op.results, parts.unknown_outputs)
    return Halves(
        [call_op(parts.known, others(op.operands, unknown), early_results, op.source)],
        [call_op(parts.unknown, late_operands, late_results, op.source)],
    )


class Wrapper(Primitive):
    """A primitive whose results are those of its body, run once on its operands.

    Each rule applies the pass of the same name to the body, which caches the outcome.
    """

    has_typed_regions = True

    def again(self, op: Op, body: Tape, operands: Values) -> Values:
        """Record a call like `op`, of a transform of its body."""
        return bind_all(self.name, operands, (body,), **op.params)

    def infer_types(self, types: Types, regions: tuple[Tape]) -> Types:
        check_takes(self.name, regions[0], types)
        return regions[0].output_types

    def evaluate(
        self, arrays: Sequence[NDArray], regions: tuple[Any, ...], **params: Any
    ) -> Sequence[NDArray]:
        return run(regions[0], arrays)

    def jvp_op(
        self, op: Op, primals: Values, tangents: Sequence[Tangent]
    ) -> tuple[Values, Sequence[Tangent]]:
        body, has_tangent = jvp(op.body, are_nonzero(tangents))
        both = self.again(op, body, [*primals, *nonzero(tangents)])
        results, out_tangents = split_list(both, len(op.results))
        return results, spread(has_tangent, out_tangents, ZERO)

    def split_op(self, op: Op, unknown: Flags) -> Halves:
        return halves(op, unknown, split(op.body, unknown))

    def transpose_op(self, op: Op, operands: Operands, cotangents: Cotangents) -> Cotangents:
        linear = tuple(isinstance(x, Linear) for x in operands)
        packed, forms = pack(cotangents)
        body, out_forms = transpose(op.body, linear, forms)
        known = [x for x in operands if isinstance(x, Value)]
        results = self.again(op, body, [*known, *packed])
        return spread(linear, unpack(results, out_forms), None)

    def batch_op(self, op: Op, operands: Values, batched: Flags, size: int) -> tuple[Values, Flags]:
        body, out_batched = batch(op.body, size, batched)
        return self.again(op, body, operands), out_batched

    def prune_op(self, op: Op, used: Flags) -> Op:
        body = prune(op.body, used)
        needed = used_inputs(body)
        operands, results = tuple(chosen(op.operands, needed)), tuple(chosen(op.results, used))
        return op._replace(operands=operands, regions=(keep_inputs(body, needed),), results=results)

    def decomposition(self, regions: tuple[Tape, ...], params: Params) -> Tape:
        return regions[0]

    def retype_op(self, op: Op, expected: Expected) -> Retyped:
        types = [x.type for x in op.operands]
        body = retype(op.body, types)
        rest = [
            retype(x, types, body.output_types) if isinstance(x, Tape) else x
            for x in op.regions[1:]
        ]
        return Retyped(op._replace(regions=(body, *rest)), types)

    def count_flops(self, op: Op) -> int:
        return total_flops(op.body)

    def catch_op(self, op: Op, operands: Values, faults: frozenset[str]) -> Caught | None:
        """Keep `op`, and with it its derivative rule, and make its checks on a copy of its body."""
        if self.inlined(op) is not op.body:
            return None
        body, checks = catch(op.body, faults)
        is_result = tuple(i < len(op.results) for i in range(len(body.outputs)))
        regions = prune(body, is_result), *op.regions[1:]
        results = bind_all(self.name, operands, regions, **op.params)
        checking = prune(without_effects(body), tuple(not flag for flag in is_result))
        constants = [bind("stop_gradient", x) for x in operands]
        return Caught(results, checks, current().replay(checking, constants))

    def axes_op(self, op: Op, operands: ArrayAxes, outline: Outline) -> ArrayAxes:
        return outline.enter(op.body, operands)

    def pad_op(self, op: Op, operands: PaddedValues, results: ArrayAxes, padder: Padder) -> Values:
        return padder.replay(0, [x.value for x in operands])


@primitive("call")
class Call(Wrapper):
    """A call with nothing more to it, as that of a jitted function is."""

    is_plain_call = True

    def catch_op(self, op: Op, operands: Values, faults: frozenset[str]) -> Caught:
        return _caught_inline(op, operands, faults)

    def twinned_params(self, op: Op) -> Params:
        return op.params


def _caught_inline(op: Op, operands: Values, faults: frozenset[str]) -> Caught:
    """Record the body of `op` in its place, with its checks caught."""
    body, checks = catch(op.body, faults)
    results, failure = split_list(current().replay(body, operands), len(op.results))
    return Caught(results, checks, failure)


@primitive("call_as")
class CallAs(Wrapper):
    """A call of two tapes of the same results. Transforms go by the first; the second runs."""

    def infer_types(self, types: Types, regions: tuple[Tape, Tape]) -> Types:  # type: ignore[override]
        for tape in regions:
            check_takes(self.name, tape, types)
        if regions[0].output_types != regions[1].output_types:
            raise ShapeError(
                f"{self.name}: {regions[0].name} and {regions[1].name} give different types."
            )
        return regions[0].output_types

    def again(self, op: Op, body: Tape, operands: Values) -> Values:
        return bind_all("call", operands, (body,))

    def prune_op(self, op: Op, used: Flags) -> Op:
        regions = tuple(prune(tape, used) for tape in op.tapes)
        return op._replace(regions=regions, results=tuple(chosen(op.results, used)))

    def catch_op(self, op: Op, operands: Values, faults: frozenset[str]) -> Caught:
        return _caught_inline(op, operands, faults)

    def inlined(self, op: Op) -> Tape:
        return op.tapes[1]
