"""Let the products in a `scan` read their rows from the whole stacks, and write theirs into them.

XLA copies each row out of its stack, and each result into one. For stacked layers that is a copy of
all weights, which takes longer than multiplying a few rows by them, and one of all their gradients.
So the body gets such stacks whole, with the step's number, and the kernel takes in the slicing.
"""

from lowering.kernels.product import is_written_through
from lowering.kernels.views import Views
from lowering.tuning.graph import use_counts
from lowering.tuning.native.product import objection_to, sums_floats
from lowering.tuning.patterns import made_by
from lowering.tuning.rules import Match, Outcome, Phase, Proposal, rewrite
from txpr.builder import bind, build, current
from txpr.compose import iota, reshape
from txpr.lists import chosen, merge, others, split_list
from txpr.primitive import Values
from txpr.primitives.regions.loop import Loop
from txpr.types import I32, ArrayType, Flags
from txpr.values import Literal, Value


@rewrite(
    made_by("scan", where=lambda op: op.params["length"] > 1), Phase.OPERANDS, needs_kernels=True
)
def whole_stacks(match: Match) -> Outcome:
    loop = Loop(match.op)
    body = loop.body
    products = [op for op in body.ops if op.name == "dot_general" and sums_floats(op)]
    if match.target.has_thresholds:
        products = [op for op in products if objection_to(op, is_in_a_region=True) is None]
    if not products:
        return None
    views = Views({x: op for op in body.ops for x in op.results}.get)
    read = {views[x].array for op in products for x in op.operands}
    made = {op.results[0] for op in products}
    for op in body.ops:
        if is_written_through(op) and op.operands[0] in made:
            made.update(op.results if use_counts(body)[op.operands[0]] == 1 else ())
    are_read = tuple(x in read for x in loop.inputs(body.inputs)[2])
    are_written = tuple(
        y in made and use_counts(body)[y] == 1 for y in loop.outputs(body.outputs)[1]
    )
    if not any(are_read + are_written):
        return None
    return Proposal(lambda: _with_whole_stacks(loop, are_read, are_written))


def _with_whole_stacks(loop: Loop, are_read: Flags, are_written: Flags) -> Values:
    """Record `loop` with some of its xs shared by all steps, and some of its ys carried."""
    shared, carry, xs = loop.inputs(loop.op.operands)
    sources = chosen(xs, are_read)
    blanks = [Literal(y.type, 0) for y in chosen(loop.outputs(loop.op.results)[1], are_written)]

    def step(*inputs: Value) -> Values:
        counts = len(sources), len(shared) + len(carry), len(blanks)
        whole, state, filled, (index, *rows) = split_list(inputs, *counts)
        rows = merge(are_read, [_row(x, index) for x in whole], rows)
        next_carry, ys = loop.outputs(current().replay(loop.body, [*state, *rows]))
        written = chosen(ys, are_written)
        updated = [_with_row(*pair, index) for pair in zip(filled, written, strict=True)]
        return [*next_carry, *updated, *others(ys, are_written)]

    rows = [iota((loop.op.params["length"],), 0, I32), *others(xs, are_read)]
    types = [x.type for x in (*sources, *shared, *carry, *blanks)]
    types += [x.type.with_shape(x.shape[1:]) for x in rows]
    body = build(loop.body.name, types, step, loop.op.source)
    results = loop.bind(body, [*sources, *shared], [*carry, *blanks], rows)
    last, filled, other_ys = split_list(results, len(carry), len(blanks))
    return [*last, *merge(are_written, filled, other_ys)]


def _starts(stack: Value, index: Value) -> list[Value]:
    return [index, *[Literal(ArrayType((), I32), 0)] * (stack.ndim - 1)]


def _row(stack: Value, index: Value) -> Value:
    shape = stack.shape[1:]
    return reshape(bind("dynamic_slice", stack, *_starts(stack, index), sizes=(1, *shape)), shape)


def _with_row(stack: Value, row: Value, index: Value) -> Value:
    return bind(
        "dynamic_update_slice", stack, reshape(row, (1, *row.shape)), *_starts(stack, index)
    )
