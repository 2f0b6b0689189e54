"""Finding the arrays that a counted loop reads, or fills, a row at each step.

They become the `xs` and `ys` of a `scan`. Left whole in the loop, each would cost reverse mode its
full size at every step.
"""

import collections
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lowering.importer.reader import closed, free_values
from txpr.builder import Builder, bind, bind_all
from txpr.compose import reshape
from txpr.interpret import evaluate
from txpr.lists import merge, others, split_list
from txpr.passes.prune import prune
from txpr.primitive import Values
from txpr.primitives.elementwise import Elementwise
from txpr.tape import Op, Tape
from txpr.types import NDArray
from txpr.values import Literal, Value


class Counter(NamedTuple):
    value: Value
    first: int
    step: int


def _sweeps(body: Tape, length: int, counters: Sequence[Counter]) -> dict[Value, bool]:
    """The integers that pass through every row's index in order, and whether backwards."""
    steps = np.arange(length)
    courses: dict[Value, NDArray] = {
        x: np.array(first, x.dtype) + (steps * step).astype(x.dtype)
        for x, first, step in counters
        if abs(step) < 2**63
    }
    for op in body.ops:
        is_known = all(x in courses or isinstance(x, Literal) for x in op.operands)
        if is_known and isinstance(op.primitive, Elementwise) and op.name != "bitcast_convert_type":
            (result,) = op.results
            if not result.ndim and not result.type.is_inexact:
                arrays = [
                    np.broadcast_to(x.scalar, length) if isinstance(x, Literal) else courses[x]
                    for x in op.operands
                ]
                (courses[result],) = evaluate(op.primitive, arrays, op.params, (), [result.type])
    return {
        x: backwards
        for backwards in (True, False)
        for x, course in courses.items()
        if np.array_equal(course, steps[::-1] if backwards else steps)
    }


def _row_index(op: Op, length: int) -> Value | None:
    """Which row `op` reads or writes, if it is a whole row of an array with one for each step."""
    if op.name not in ("dynamic_slice", "dynamic_update_slice"):
        return None
    shape = op.operands[0].shape
    row = op.results[0] if op.name == "dynamic_slice" else op.operands[1]
    is_row = shape[:1] == (length,) and row.shape == (1, *shape[1:])
    return op.operands[-len(shape)] if is_row else None  # the other starts are clamped to 0


def scan(body: Tape, start: Values, length: int, counters: Sequence[Counter]) -> Values:
    """The carry after `length` steps of `body`, which may use values from outside."""
    indices = [_row_index(op, length) for op in body.ops]
    sweeps = _sweeps(body, length, counters) if any(indices) else {}
    own = {x for op in body.ops for x in op.results}.union(body.inputs)
    uses = collections.Counter([*(x for op in body.ops for x in op.operands), *body.outputs])
    carried = set(zip(body.inputs, body.outputs, strict=True))

    xs: dict[tuple[Value, bool], Value] = {}  # an array and a direction: the row
    ys: dict[Value, tuple[Value, bool]] = {}  # an output: its row and direction
    with Builder(body.name) as builder:
        for op, index in zip(body.ops, indices, strict=True):
            if index is None or index not in sweeps:
                builder.ops.append(op)
                continue
            whole, (result,), builder.source = op.operands[0], op.results, op.source
            row = Value(whole.type.with_shape(whole.shape[1:]))
            if op.name == "dynamic_slice" and whole not in own:
                reshape(xs.setdefault((whole, sweeps[index]), row), result.shape)
                builder.ops[-1] = builder.ops[-1]._replace(results=op.results)
            elif (
                op.name != "dynamic_slice"
                and (whole, result) in carried
                and (uses[whole] == uses[result] == 1)
            ):
                ys[result] = reshape(op.operands[1], row.shape), sweeps[index]
            else:
                builder.ops.append(op)

    is_filled = [x in ys for x in body.outputs]
    filled = [ys[x] for x in body.outputs if x in ys]
    inputs = [*others(body.inputs, is_filled), *xs.values()]
    outputs = [*others(body.outputs, is_filled), *(row for row, _ in filled)]
    step = prune(Tape(body.name, inputs, builder.ops, outputs))
    reverse = next((backwards for _, backwards in (*xs, *filled)), False)

    def aligned(x: Value, backwards: bool) -> Value:
        return x if backwards == reverse else bind("rev", x, axes=(0,))

    free, carry = free_values([step]), others(start, is_filled)
    operands = [*free, *carry, *(aligned(*key) for key in xs)]
    params = {"length": length, "shared": len(free), "carried": len(carry), "reverse": reverse}
    final, stacks = split_list(
        bind_all("scan", operands, (closed(step, free),), **params), len(carry)
    )
    return merge(is_filled, map(aligned, stacks, (way for _, way in filled)), final)
