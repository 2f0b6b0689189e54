"""A loop of fixed length over the first axis of its operands."""

from collections.abc import Sequence

import numpy as np

from txpr.axes import (
    ArrayAxes,
    Outline,
    PaddedValues,
    Padder,
    new_axes,
    padded_type,
    tie,
)
from txpr.builder import bind, build, current
from txpr.closures import counted_loop, padded_region
from txpr.compose import convert, move_axis, reshape
from txpr.cost import total_flops
from txpr.errors import ShapeError
from txpr.interpret import run
from txpr.lists import chosen, others, split_list, spread
from txpr.padding import START
from txpr.passes.batch import batch
from txpr.passes.linearity import dependences
from txpr.passes.split import split
from txpr.passes.transpose import pack, pack_as, transpose, unpack
from txpr.primitive import (
    Cotangents,
    Expected,
    Halves,
    Operands,
    Retyped,
    Types,
    Values,
    primitive,
)
from txpr.primitives.regions.call import call_op, check_takes
from txpr.primitives.regions.lanes import row
from txpr.primitives.regions.loop import Loop, LoopPrimitive, invariant_part
from txpr.tangents import Dependence, Linear, joined
from txpr.tape import Op, Tape
from txpr.types import BOOL, Flags, NDArray, accumulator, describe
from txpr.values import Literal, Value


@primitive("scan")
class Scan(LoopPrimitive):
    """Run the body on each row of the `xs`, and stack its `ys`. See `loop.py` for the operands."""

    steps_through_rows = True

    def infer_types(
        self,
        types: Types,
        regions: tuple[Tape],
        *,
        length: int,
        shared: int,
        carried: int,
        reverse: bool = False,
        unroll: int = 1,
    ) -> Types:
        (body,) = regions
        if min(length, shared, carried, unroll - 1, len(types) - shared - carried) < 0:
            raise ShapeError(
                f"scan: length={length}, shared={shared}, carried={carried} and unroll={unroll} "
                f"do not describe a loop over {len(types)} operands."
            )
        shared_types, carry, xs = split_list(types, shared, carried)
        if any(x.shape[:1] != (length,) for x in xs):
            raise ShapeError(f"scan: the first axes of {describe(xs)} must have length {length}.")
        check_takes(self.name, body, [*shared_types, *carry, *(x.row for x in xs)])
        out_carry, ys = split_list(body.output_types, carried)
        if out_carry != carry:
            raise ShapeError(f"scan: the carry {describe(carry)} becomes {describe(out_carry)}.")
        return [*carry, *(y.stacked(length) for y in ys)]

    def evaluate(
        self,
        arrays: Sequence[NDArray],
        regions: tuple[Tape],
        *,
        length: int,
        shared: int,
        carried: int,
        reverse: bool,
        unroll: int,
    ) -> Sequence[NDArray]:
        (body,) = regions
        fixed, carry, xs = split_list(arrays, shared, carried)
        stacks = [np.empty((length, *y.shape), y.dtype) for y in body.outputs[carried:]]
        for i in reversed(range(length)) if reverse else range(length):
            carry, ys = split_list(run(body, [*fixed, *carry, *(x[i, ...] for x in xs)]), carried)
            for stack, y in zip(stacks, ys, strict=True):
                stack[i] = y
        return [*carry, *stacks]

    def split_op(self, op: Op, unknown: Flags) -> Halves:
        loop, body = Loop(op), op.body
        unknown, deferred = loop.stable(unknown, lambda flags: split(body, flags).unknown_outputs)
        parts = split(body, unknown, deferred)
        shared, carry, xs = loop.inputs(body.inputs)
        outer = dict(zip(body.inputs, op.operands, strict=True))
        reread = set(chosen(body.inputs, parts.reread))

        # A residual that is the same at every step is computed once, not stacked.
        invariant = invariant_part(parts.known, others(shared, loop.inputs(unknown)[0]))
        invariant_values = set(invariant.outputs)
        is_invariant = [x in invariant_values for x in parts.residuals]
        hoisted = chosen(parts.residuals, is_invariant)
        stacked = [*others(parts.residuals, is_invariant), *(x for x in carry if x in reread)]
        hoisted_results = [Value(x.type) for x in hoisted]
        stacks = [Value(x.type.stacked(op.params["length"])) for x in stacked]

        def operands(inputs: Values) -> list[Value]:
            return [outer[x] for x in inputs]

        groups = list(zip((shared, carry, xs), loop.inputs(unknown), strict=True))
        early = [operands(others(*group)) for group in groups]
        early_outputs = [*others(body.outputs, parts.unknown_outputs), *stacked]
        early_body = Tape(parts.known.name, parts.known.inputs, parts.known.ops, early_outputs)
        early_results = [*others(op.results, parts.unknown_outputs), *stacks]
        known = [loop.like(early_body, early[0], early[1], early[2], early_results)]
        if hoisted:
            once = Tape(invariant.name, invariant.inputs, invariant.ops, hoisted)
            known.append(call_op(once, operands(once.inputs), hoisted_results, op.source))

        late_shared, late_carry, late_xs = (chosen(*group) for group in groups)
        late_shared += [x for x in shared if x in reread]
        late_xs += [x for x in xs if x in reread]
        late_inputs = [*hoisted, *late_shared, *late_carry, *stacked, *late_xs]
        late = loop.like(
            Tape(parts.unknown.name, late_inputs, parts.unknown.ops, parts.unknown.outputs),
            [*hoisted_results, *operands(late_shared)],
            operands(late_carry),
            [*stacks, *operands(late_xs)],
            chosen(op.results, parts.unknown_outputs),
        )
        return Halves(known, [late])

    def transpose_op(self, op: Op, operands: Operands, cotangents: Cotangents) -> Cotangents:
        """Loop the other way, carrying the carry's cotangent and a total for each shared value.

        Masks are carried and scanned beside their cotangents. The totals are at least float32, as
        a sum in bfloat16 stops growing at 256 times its terms.
        """
        loop = Loop(op)
        shared, carry, xs = loop.inputs([isinstance(x, Linear) for x in operands])
        linear = (*shared, *[True] * len(carry), *xs)
        known_shared, _, known_xs = (
            [x for x in group if isinstance(x, Value)] for group in loop.inputs(operands)
        )
        to_carry, to_ys = loop.outputs(cotangents)
        carry_types = loop.outputs(loop.body.output_types)[0]
        carry_forms, (from_ys, ys_forms) = pack(to_carry)[1], pack(to_ys)
        while True:
            backward, forms = transpose(loop.body, linear, (*carry_forms, *ys_forms))
            shared_forms, reached, xs_forms = split_list(forms, sum(shared), len(carry))
            if (grown := tuple(map(max, carry_forms, reached))) == carry_forms:
                break
            carry_forms = grown
        start = pack_as(to_carry, carry_forms, carry_types)
        summed = backward.output_types[: sum(shared_forms)]
        zeros = [Literal(type.with_dtype(accumulator(type.dtype)), 0) for type in summed]

        def step(*values: Value) -> list[Value]:
            counts = len(known_shared), len(zeros), len(start), len(known_xs)
            fixed, totals, later, row, from_y = split_list(values, *counts)
            parts = current().replay(backward, [*fixed, *row, *later, *from_y])
            to_shared, earlier, to_x = split_list(parts, len(totals), sum(reached))
            return [
                *(
                    a | b if a.dtype == BOOL else a + convert(b, a.dtype)
                    for a, b in zip(totals, to_shared, strict=True)
                ),
                *pack_as(unpack(earlier, reached), carry_forms, carry_types),
                *to_x,
            ]

        rows = [*known_xs, *from_ys]
        types = [x.type for x in (*known_shared, *zeros, *start)]
        types += [x.type.row for x in rows]
        body = build(backward.name, types, step, op.source)
        reverse = not op.params["reverse"]
        totals, rest = split_list(
            loop.bind(body, known_shared, [*zeros, *start], rows, reverse=reverse), len(zeros)
        )
        results = [*(convert(x, type.dtype) for x, type in zip(totals, summed, strict=True)), *rest]
        return spread(linear, unpack(results, (*shared_forms, *carry_forms, *xs_forms)), None)

    def batch_op(self, op: Op, operands: Values, batched: Flags, size: int) -> tuple[Values, Flags]:
        loop = Loop(op)
        grown, wanted = loop.stable(batched, lambda flags: batch(loop.body, size, flags)[1])
        body, out_batched = batch(loop.body, size, grown, wanted)
        shared, carry, xs = loop.batched(operands, batched, grown, size)
        results = loop.bind(body, shared, carry, _swap_first_axes(xs, loop.inputs(grown)[2]))
        carry, ys = loop.outputs(results)
        return [*carry, *_swap_first_axes(ys, loop.outputs(out_batched)[1])], out_batched

    def prune_op(self, op: Op, used: Flags) -> Op:
        return Loop(op).pruned(used)

    def retype_op(self, op: Op, expected: Expected) -> Retyped:
        return Loop(op).retyped(has_condition=False)

    def dependence_op(self, op: Op, operands: Sequence[Dependence]) -> Sequence[Dependence]:
        loop = Loop(op)
        shared, carry, xs = loop.inputs(operands)
        while True:
            after, ys = loop.outputs(dependences(op.body, [*shared, *carry, *xs]))
            grown = tuple(joined(pair, "a loop carries") for pair in zip(carry, after, strict=True))
            if grown == carry:
                return [*carry, *ys]
            carry = grown

    def count_flops(self, op: Op) -> int:
        length: int = op.params["length"]
        return length * total_flops(op.body)

    def axes_op(self, op: Op, operands: ArrayAxes, outline: Outline) -> ArrayAxes:
        loop = Loop(op)
        shared, carry, xs = loop.inputs(operands)
        steps = tie(new_axes([op.params["length"]]), *(axes[:1] for axes in xs))
        inputs = [*shared, *carry, *(axes[1:] for axes in xs)]
        after, ys = loop.outputs(outline.enter(op.body, inputs))
        return [*map(tie, carry, after), *(steps + axes for axes in ys)]

    def pad_op(self, op: Op, operands: PaddedValues, results: ArrayAxes, padder: Padder) -> Values:
        """If its length varies, it becomes a `while`, which takes no step in the padding."""
        loop = Loop(op)
        shared, carry, xs = loop.inputs([x.value for x in operands])
        stacked = [*(x.axes for x in loop.inputs(operands)[2]), *loop.outputs(results)[1]]
        count = stacked[0][0].length if stacked else padder.number(op.params["length"], False)
        if isinstance(count, Literal):
            body, outside = padded_region(padder, 0, op.body)
            return loop.bind(body, [*outside, *shared], carry, xs)

        def step(done: Value, *state: Value) -> Values:
            before, stacks = split_list(state, len(carry))
            index = count - 1 - done if op.params["reverse"] else done
            after, ys = loop.outputs(
                padder.replay(0, [*shared, *before, *(row(x, index) for x in xs)])
            )
            written = (
                bind(
                    "dynamic_update_slice",
                    stack,
                    reshape(y, (1, *y.shape)),
                    index,
                    *[START] * y.ndim,
                )
                for stack, y in zip(stacks, ys, strict=True)
            )
            return [*after, *written]

        blanks = [
            Literal(padded_type(y.type, axes), 0)
            for y, axes in loop.outputs(list(zip(op.results, results, strict=True)))[1]
        ]
        return counted_loop(op.body.name, count, [*carry, *blanks], step)


def _swap_first_axes(values: Values, flags: Flags) -> list[Value]:
    """Go between the batch axis first, as `batch` has it, and time first, as the loop needs it."""
    return [move_axis(x, 0, 1) if flag else x for x, flag in zip(values, flags, strict=True)]
