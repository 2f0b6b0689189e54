"""Compute first and move afterwards, so that no movement stands between a value and its reduction.

`norm(concatenate([a.ravel(), b.ravel()]))` becomes the norm of `norm(a)` and `norm(b)`. Each rule
takes one operation past one broadcast, reshape, transposition or concatenation, and repeats on what
it makes.
"""

import math
from typing import TypeAlias

from lowering.tuning.canonical.declaration import canonical
from lowering.tuning.graph import Graph
from lowering.tuning.idioms import combined, is_summed_as_it_is
from lowering.tuning.patterns import any_op, made_by
from lowering.tuning.products.outer import MIN_SIZE, unless_from_outer_product
from lowering.tuning.rules import Declined, Match, Outcome, Proposal
from lowering.tuning.shapes import (
    Spread,
    groups_along,
    is_pointwise,
    reshaped_broadcast,
    spans_of,
    spread_of,
)
from txpr.builder import bind
from txpr.compose import broadcast, concatenate, reshape, slice_axis, transpose
from txpr.lists import at, inverse, without
from txpr.primitive import Values
from txpr.tape import Op
from txpr.types import Axes
from txpr.values import Value

_MOVEMENTS = ("reshape", "transpose", "concatenate")
_MOVED = made_by(_MOVEMENTS, where=lambda op: op.results[0].type.size > 0)

# An operand of an elementwise operation: a movement of whole arrays, or a broadcast of a small one.
_Operand: TypeAlias = Op | Spread


@canonical(any_op(where=lambda op: op.name == "reduce_sum" or is_pointwise(op)))
def broadcast_last(match: Match) -> Outcome:
    """Arithmetic on the copies of a scale becomes arithmetic on the scale, which is then copied."""
    op, (result,) = match.op, match.op.results
    found = [spread_of(x, match.graph.producer(x)) for x in op.operands]
    scales = [x for x in found if x is not None]
    shape, summed = op.operands[0].shape, op.params["axes"] if op.name == "reduce_sum" else ()
    varying = {x.axes for x in scales if x.axes}
    if len(scales) < len(found) or len(varying) != 1:
        return None
    (axes,) = varying
    if not set(summed) <= set(axes) or math.prod(at(shape, axes)) >= math.prod(shape):
        return None

    def record() -> Values:
        squeezed = [x.squeezed() for x in scales]
        small = [broadcast(x, at(shape, axes), map(axes.index, own)) for x, own in squeezed]
        params = {"axes": tuple(map(axes.index, summed))} if summed else op.params
        kept = without(range(len(shape)), summed)
        dims = [kept.index(axis) for axis in axes if axis not in summed]
        return [broadcast(bind(op.name, *small, **params), result.shape, dims)]

    return Proposal(record, None if math.prod(shape) >= MIN_SIZE else "the copies are few")


@canonical(any_op(where=is_pointwise))
def movement_last(match: Match) -> Outcome:
    """`x.ravel() * scale` becomes `(x * scale).ravel()`, and so for the other movements."""
    op, operands = match.op, _moved_alike(match.op, match.graph)
    if operands is None:
        return None
    movements = [x for x in operands if isinstance(x, Op)]
    movement = movements[0]

    def record() -> Values:
        parts = zip(*(_before(movement, x) for x in operands), strict=True)
        results = [bind(op.name, *part, **op.params) for part in parts]
        return [bind(movement.name, *results, **movement.params)]

    moved = [x.results[0] for x in movements]
    return Proposal(record, unless_from_outer_product(moved, match.graph))


def _moved_alike(op: Op, graph: Graph) -> list[_Operand] | None:
    """The operands of `op`, if some come from one and the same movement and the rest are small."""
    operands: list[_Operand] = []
    for x in op.operands:
        producer = graph.producer(x)
        operand = producer if producer and producer.name in _MOVEMENTS else spread_of(x, producer)
        if operand is None or not x.type.size:
            return None
        operands.append(operand)
    kinds = {
        (x.name, *x.params.values(), *(y.shape for y in x.operands))
        for x in operands
        if isinstance(x, Op)
    }
    return operands if len(kinds) == 1 else None


def _before(movement: Op, operand: _Operand) -> Values:
    """What `movement` would make `operand` from."""
    if isinstance(operand, Op):
        return operand.operands
    small, dims = operand.squeezed()
    shape = movement.operands[0].shape
    if movement.name == "transpose":
        return [broadcast(small, shape, at(movement.params["permutation"], dims))]
    if movement.name == "concatenate":
        axis, parts = movement.params["axis"], []
        for x, (start, stop) in zip(movement.operands, spans_of(movement), strict=True):
            own = slice_axis(small, start, stop, dims.index(axis)) if axis in dims else small
            parts.append(broadcast(own, x.shape, dims))
        return parts
    return [reshaped_broadcast(small, dims, movement.params["shape"], shape)]


@canonical(made_by(("reduce_sum", "reduce_norm"), _MOVED))
def reduction_first(match: Match) -> Outcome:
    """`x.ravel().sum()` becomes `x.sum()`, and so for norms and for the other movements."""
    op, movement = match.op, match[_MOVED]
    axes, x = op.params["axes"], movement.operands[0]
    objection = unless_from_outer_product(movement.results, match.graph)

    def reduced(x: Value, axes: Axes) -> Value:
        return bind(op.name, x, axes=tuple(sorted(axes)))

    if movement.name == "transpose":
        order = movement.params["permutation"]
        ranks = inverse(inverse(without(order, axes)))
        return Proposal(lambda: [transpose(reduced(x, at(order, axes)), ranks)], objection)
    if movement.name == "reshape":
        touched, old_axes = groups_along(axes, movement.params["shape"], x.shape)
        if not set(touched) <= set(axes):
            return Declined("only a part of an axis is reduced")
        return Proposal(lambda: [reshape(reduced(x, old_axes), op.results[0].shape)], objection)
    axis, parts = movement.params["axis"], movement.operands
    if axis not in axes:
        place = without(range(x.ndim), axes).index(axis)
        return Proposal(lambda: [concatenate([reduced(y, axes) for y in parts], place)], objection)
    if not is_summed_as_it_is(x):
        return Declined("the sum of each part would be rounded to a narrow float")
    if all(y.shape[axis] == 1 for y in parts) and len(axes) == 1:
        return None  # the parts have nothing to reduce
    return Proposal(lambda: [combined(op.name, [reduced(y, axes) for y in parts])], objection)
