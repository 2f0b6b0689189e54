"""A loop that runs for as long as its first carry, a bool, is true.

Carrying the condition leaves one region, so the rules are those of a `scan` without xs and ys.
"""

import itertools
import math
from collections.abc import Sequence

from txpr.axes import ArrayAxes, Outline, PaddedValues, Padder, tie
from txpr.builder import bind_all, build, current
from txpr.closures import padded_region
from txpr.compose import total
from txpr.cost import total_flops
from txpr.errors import DerivativeError, ShapeError
from txpr.interpret import run
from txpr.lists import others, split_list
from txpr.passes.batch import batch
from txpr.passes.prune import prune, silenced
from txpr.passes.split import split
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
from txpr.primitives.regions.call import check_takes, halves
from txpr.primitives.regions.cond import only_if
from txpr.primitives.regions.lanes import (
    batch_sequentially,
    by_lane,
    for_all,
    has_visible_effects,
    is_harmless,
    per_lane,
    shadowing,
)
from txpr.primitives.regions.loop import Loop, LoopPrimitive, invariant_part
from txpr.tape import Op, Tape, cached_on_tape
from txpr.types import BOOL, Flags, NDArray, describe
from txpr.values import Value

# Fewer steps than this are not worth grouping.
_MANY = 64


@primitive("while")
class While(LoopPrimitive):
    """Repeat the body. With `max_steps` it has a reverse mode, and may stop before its end."""

    def infer_types(
        self,
        types: Types,
        regions: tuple[Tape],
        *,
        shared: int,
        carried: int,
        max_steps: int | None = None,
    ) -> Types:
        (body,) = regions
        if min(shared, carried - 1, max_steps or 0) < 0 or shared + carried != len(types):
            raise ShapeError(
                f"while: shared={shared}, carried={carried} and max_steps={max_steps} "
                f"do not describe a loop over {len(types)} operands."
            )
        check_takes(self.name, body, types)
        carry = tuple(types[shared:])
        if body.output_types != carry or (carry[0].shape, carry[0].dtype) != ((), BOOL):
            raise ShapeError(
                f"while: the carry must start with a bool[] and keep its types, "
                f"but {describe(carry)} becomes {describe(body.output_types)}."
            )
        return carry

    def evaluate(
        self,
        arrays: Sequence[NDArray],
        regions: tuple[Tape],
        *,
        shared: int,
        carried: int,
        max_steps: int | None,
    ) -> Sequence[NDArray]:
        fixed, carry = arrays[:shared], arrays[shared:]
        for _ in itertools.count() if max_steps is None else range(max_steps):
            if not carry[0]:
                break
            carry = run(regions[0], [*fixed, *carry])
        return carry

    def split_op(self, op: Op, unknown: Flags) -> Halves:
        loop, steps = Loop(op), op.params["max_steps"]
        if steps is not None:  # residuals can be stacked
            return halves(
                op, unknown, split(_as_scan(loop.body, op.params["shared"], steps), unknown)
            )

        # With nowhere to keep residuals, the second half runs the whole loop again.
        unknown, late = loop.stable(unknown, lambda flags: split(loop.body, flags).unknown_outputs)
        if late[0]:
            return super().split_op(op, unknown)
        first = split(loop.body, unknown, late).known
        body = prune(Tape(first.name, first.inputs, first.ops, others(loop.body.outputs, late)))
        shared, carry, _ = map(others, loop.inputs(op.operands), loop.inputs(unknown))
        results = [
            x if is_late else Value(x.type) for x, is_late in zip(op.results, late, strict=True)
        ]
        return Halves(
            [loop.like(body, shared, carry, (), others(op.results, late))],
            [silenced(op)._replace(results=tuple(results))],
        )

    def transpose_op(self, op: Op, operands: Operands, cotangents: Cotangents) -> Cotangents:
        raise DerivativeError(
            "while_loop: reverse mode keeps values of each step, so it must know the most steps "
            "that there can be.\n"
            "Pass max_steps=, give fori_loop bounds that are not traced, or use scan or jvp."
        )

    def transposes_zeros(self, op: Op) -> bool:
        return False

    def batch_op(self, op: Op, operands: Values, batched: Flags, size: int) -> tuple[Values, Flags]:
        loop = Loop(op)
        grown, wanted = loop.stable(batched, lambda flags: batch(loop.body, size, flags)[1])
        if not wanted[0]:
            body = batch(loop.body, size, grown, wanted)[0]
            return loop.bind(body, *loop.batched(operands, batched, grown, size)), wanted
        if size == 0 or has_visible_effects(loop.body):
            return batch_sequentially(op, operands, batched, size)

        # Go on while any lane does, and hold the carry of the others.
        count = op.params["shared"]
        grown = (*grown[:count], *[True] * len(wanted))
        has_gradient = op.params["max_steps"] is not None
        grown = per_lane(loop.body, grown) if has_gradient else grown
        shared, carry, _ = loop.batched(operands, batched, grown, size)
        is_safe = is_harmless(loop.body) or not (has_gradient or _may_not_return(loop.body))

        def step(*values: Value) -> Values:
            fixed, _, before = split_list(values, count, 1)
            active, inputs = before[0], [*fixed, *before]
            inputs = inputs if is_safe else shadowing(active, inputs, grown)
            pairs = zip(for_all(loop.body, inputs, grown, size), before, strict=True)
            after = [by_lane(active, *pair) for pair in pairs]
            return [total(after[0], [0]), *after]

        carry = (total(carry[0], [0]), *carry)
        body = build(f"vmap_{loop.body.name}", [x.type for x in (*shared, *carry)], step, op.source)
        return loop.bind(body, shared, carry, ())[1:], (True,) * len(wanted)

    def prune_op(self, op: Op, used: Flags) -> Op:
        return Loop(op).pruned((True, *used[1:]))

    def retype_op(self, op: Op, expected: Expected) -> Retyped:
        return Loop(op).retyped(has_condition=True)

    def count_flops(self, op: Op) -> int:
        """The work of `max_steps` steps, or without that bound, of one."""
        steps: int = op.params["max_steps"] or 1
        return steps * total_flops(op.body)

    def axes_op(self, op: Op, operands: ArrayAxes, outline: Outline) -> ArrayAxes:
        carry = operands[op.params["shared"] :]
        return list(map(tie, carry, outline.enter(op.body, operands)))

    def pad_op(self, op: Op, operands: PaddedValues, results: ArrayAxes, padder: Padder) -> Values:
        body, outside = padded_region(padder, 0, op.body)
        shared, carry, _ = Loop(op).inputs([x.value for x in operands])
        return Loop(op).bind(body, [*outside, *shared], carry, ())


@cached_on_tape
def _as_scan(body: Tape, shared: int, steps: int) -> Tape:
    """The loop as `steps` steps, of which those after the last do nothing.

    They are grouped in blocks, which are skipped whole. What is the same at every step comes first,
    since a branch would keep it for each.
    """
    carried, source = len(body.inputs) - shared, body.ops[0].source if body.ops else None
    once = invariant_part(body, body.inputs[:shared])
    hoisted = set(once.outputs)
    ops = [op for op in body.ops if op.has_effects or hoisted.isdisjoint(op.results)]
    step = Tape(body.name, [*once.outputs, *body.inputs], ops, body.outputs)
    fixed = len(step.inputs) - carried
    idle = build("done", step.input_types, lambda *values: values[fixed:])

    def repeated(tape: Tape, length: int) -> Tape:
        def if_running(*values: Value) -> Values:
            return only_if(values[fixed], tape, values, idle)

        guarded = build(body.name, step.input_types, if_running, source)
        params = {"length": length, "shared": fixed, "carried": carried}
        return build(
            body.name,
            step.input_types,
            lambda *xs: bind_all("scan", xs, (guarded,), **params),
            source,
        )

    block = (
        max(n for n in range(1, math.isqrt(steps) + 1) if steps % n == 0) if steps >= _MANY else 1
    )
    loop = repeated(repeated(step, block) if block > 1 else step, steps // block)

    def whole(*values: Value) -> Values:
        return current().replay(loop, [*current().replay(once, values[:shared]), *values])

    return prune(build(body.name, body.input_types, whole, source))


def _may_not_return(tape: Tape) -> bool:
    """Whether `tape` might loop for ever, or raise, on values that it was not meant for.

    A lane that draws from the key of an idle one would get the same numbers at every step.
    """
    return any(
        op.name == "while"
        or op.primitive.mixes_lanes
        or op.primitive.is_opaque
        or op.has_effects
        or any(map(_may_not_return, op.tapes))
        for op in tape.ops
    )
