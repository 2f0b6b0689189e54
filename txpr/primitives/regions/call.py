"""A call of one tape from another: what a jitted function is, inside a transform."""

from collections.abc import Sequence

from txpr.builder import bind_all
from txpr.cost import total_flops
from txpr.errors import ShapeError
from txpr.interpret import run
from txpr.lists import chosen, cut, others, spread
from txpr.passes.batch import batch
from txpr.passes.jvp import are_nonzero, jvp, nonzero
from txpr.passes.prune import keep_inputs, prune, used_inputs
from txpr.passes.split import split
from txpr.passes.transpose import pack, transpose, unpack
from txpr.primitive import (
    PRIMITIVES,
    Cotangents,
    Halves,
    Operands,
    Primitive,
    Types,
    Values,
    primitive,
)
from txpr.source import Source
from txpr.tangents import ZERO, Linear, Tangent
from txpr.tape import Op, Tape
from txpr.types import Flags, NDArray, describe
from txpr.values import Value


def check_takes(name: str, tape: Tape, types: Types) -> None:
    if tape.input_types != tuple(types):
        raise ShapeError(
            f"{name}: {tape.name} takes {describe(tape.input_types)}, got {describe(types)}."
        )


def call_op(body: Tape, operands: Values, results: Values, source: Source | None) -> Op:
    return Op(PRIMITIVES["call"], tuple(operands), {}, (body,), tuple(results), source)


@primitive("call")
class Call(Primitive):
    """Each rule is the pass of the same name. The body keeps the result for its next call."""

    def infer_types(self, types: Types, regions: tuple[Tape]) -> Types:
        check_takes(self.name, regions[0], types)
        return regions[0].output_types

    def evaluate(self, arrays: Sequence[NDArray], regions: tuple[Tape]) -> Sequence[NDArray]:
        return run(regions[0], arrays)

    def jvp_op(
        self, op: Op, primals: Values, tangents: Sequence[Tangent]
    ) -> tuple[Values, Sequence[Tangent]]:
        body, has_tangent = jvp(op.regions[0], are_nonzero(tangents))
        both = bind_all("call", [*primals, *nonzero(tangents)], (body,))
        results, out_tangents = cut(both, len(op.results))
        return results, spread(has_tangent, out_tangents, ZERO)

    def split_op(self, op: Op, unknown: Flags) -> Halves:
        parts = split(op.regions[0], unknown)
        residuals = [Value(x.type) for x in parts.residuals]
        early_results = [*others(op.results, parts.unknown_outputs), *residuals]
        late_operands = [
            *residuals,
            *chosen(op.operands, parts.reread),
            *chosen(op.operands, unknown),
        ]
        late_results = chosen(op.results, parts.unknown_outputs)
        return Halves(
            [call_op(parts.known, others(op.operands, unknown), early_results, op.source)],
            [call_op(parts.unknown, late_operands, late_results, op.source)],
        )

    def transpose_op(self, op: Op, operands: Operands, cotangents: Cotangents) -> Cotangents:
        linear = tuple(isinstance(x, Linear) for x in operands)
        packed, forms = pack(cotangents)
        body, out_forms = transpose(op.regions[0], linear, forms)
        known = [x for x in operands if isinstance(x, Value)]
        results = bind_all("call", [*known, *packed], (body,))
        return spread(linear, unpack(results, out_forms), None)

    def batch_op(self, op: Op, operands: Values, batched: Flags, size: int) -> tuple[Values, Flags]:
        body, out_batched = batch(op.regions[0], size, batched)
        return bind_all("call", operands, (body,)), out_batched

    def prune_op(self, op: Op, used: Flags) -> Op:
        body = prune(op.regions[0], used)
        needed = used_inputs(body)
        operands, results = chosen(op.operands, needed), chosen(op.results, used)
        return call_op(keep_inputs(body, needed), operands, results, op.source)

    def inlined(self, op: Op) -> Tape:
        body: Tape = op.regions[0]
        return body

    def count_flops(self, op: Op) -> int:
        return total_flops(op.regions[0])
