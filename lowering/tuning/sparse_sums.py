"""Add a few elements into an array where they are, without first spreading them over zeros.

The gradient of a lookup is such an update of zeros. A loop that adds it to a running total would
otherwise fill, read and write a whole table in each step.
"""

from collections.abc import Collection

from lowering.tuning.frame import (
    from_zero,
    is_positive_zero,
    made_by,
    names_in,
    offered,
    uses,
    with_ops,
)
from txpr.builder import bind
from txpr.compose import convert
from txpr.passes.rewrite import map_regions
from txpr.primitive import Producers, Values
from txpr.primitives.regions.loop import Loop
from txpr.primitives.windows import Windows
from txpr.tape import Op, Tape
from txpr.types import accumulator
from txpr.values import Literal, Value

_MIN_SIZE = 2**10
# Updates that may overlap are passed over five times, so they must be this much fewer.
_MIN_SPARSITY = 8


def sparse_sums(tape: Tape, totals: Collection[Value] = ()) -> Tape:
    """`totals` are inputs that hold no -0, the one number that adding 0 changes."""
    if names_in(tape).isdisjoint(("scatter", "dynamic_update_slice")):
        return tape
    tape = with_ops(tape, [_in_regions(op) if op.regions else op for op in tape.ops])
    sums = _sums(tape, totals)

    def rule(op: Op, operands: Values, producer: Producers) -> Values | None:
        result = op.results[0] if op.name == "add" else None
        # A narrow float would be widened whole for the scatter.
        if not result or result.type.size < _MIN_SIZE or accumulator(result.dtype) != result.dtype:
            return None
        for base, sparse in (operands, operands[::-1]):
            # A base that others read would have to be copied first.
            if uses(tape)[base] <= 1 and (update := _sparse_update(sparse, tape, producer)):
                added = _scattered_into if update.name == "scatter" else _added_at
                sums.add(total := added(base if base in sums else from_zero(base), update))
                return [total]
        return None

    return offered(tape, rule)


def _in_regions(op: Op) -> Op:
    return map_regions(op, lambda region: sparse_sums(region, _running_totals(op)))


def _sparse_update(x: Value, tape: Tape, producer: Producers) -> Op | None:
    """The update of zeros that makes `x`, in its dtype or a narrow float, for this use alone."""
    widening = made_by("convert_element_type", x, producer)
    is_widened = widening and accumulator(widening.operands[0].dtype) == x.dtype
    made = widening.operands[0] if widening and is_widened else x
    update = producer(made)
    if update is None or update.name not in ("scatter", "dynamic_update_slice"):
        return None
    if max(uses(tape)[x], uses(tape)[made]) > 1 or not is_positive_zero(update.operands[0]):
        return None
    if update.name == "scatter":
        is_sparse = _MIN_SPARSITY * update.operands[2].type.size <= x.type.size
        if update.params["update"] != "add" or not (is_sparse or _is_in_any_order(update)):
            return None
    return update


def _is_in_any_order(scatter: Op) -> bool:
    """Whether adding the updates one by one is the same as adding their sums."""
    _, indices, updates = scatter.operands
    windows = indices.type.with_shape(indices.shape[:-1]).size
    return scatter.params["unique"] or windows <= 1 or not updates.type.is_inexact


def _scattered_into(base: Value, scatter: Op) -> Value:
    indices, updates = scatter.operands[1], convert(scatter.operands[2], base.dtype)
    axes = {name: scatter.params[name] for name in Windows._fields}
    if _is_in_any_order(scatter):
        return bind("scatter", base, indices, updates, **scatter.params)
    # Added one at a time, small updates would be lost in a large base. So their places are
    # cleared to sum them in, and get back what they held afterwards.
    sizes = Windows(**axes).sizes(base.shape, updates.shape)
    held = bind("barrier", bind("gather", base, indices, sizes=sizes, **axes))
    base = bind("store", base, held)  # unless it waits for that read, XLA copies the base
    base = bind("scatter", base, indices, Literal(updates.type, 0), update="set", **axes)
    base = bind("scatter", base, indices, updates, **scatter.params)
    summed = held + bind("gather", base, indices, sizes=sizes, **axes)
    return bind("scatter", base, indices, summed, update="set", **axes)


def _added_at(base: Value, update: Op) -> Value:
    _, part, *starts = update.operands
    summed = bind("dynamic_slice", base, *starts, sizes=part.shape) + convert(part, base.dtype)
    return bind("dynamic_update_slice", base, summed, *starts)


def _sums(tape: Tape, inputs: Collection[Value]) -> set[Value]:
    """The values that hold no -0: sums that start from 0, or from one of `inputs`."""
    sums = set(inputs)
    for op in tape.ops:
        is_sum = op.name == "dot_general" and op.params["contracting"][0]
        terms = op.operands if op.name in ("add", "transpose", "reshape") else ()
        terms = op.operands[:1] if op.params.get("update") == "add" else terms
        if is_sum or any(x in sums or is_positive_zero(x) for x in terms):
            sums.update(op.results)
    return sums


def _running_totals(op: Op) -> list[Value]:
    """The carries of a `scan` that start from 0 and are only added to."""
    if op.name != "scan":
        return []
    loop = Loop(op)
    starts, carry = loop.inputs(op.operands)[1], loop.inputs(loop.body.inputs)[1]
    totals = {x for x, start in zip(carry, starts, strict=True) if is_positive_zero(start)}
    while True:
        sums = _sums(loop.body, totals)
        lost = {x for x, y in zip(carry, loop.body.outputs, strict=False) if y not in sums}
        if totals.isdisjoint(lost):
            return list(totals)
        totals -= lost
