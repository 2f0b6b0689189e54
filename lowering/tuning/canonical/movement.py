"""Compute first and move afterwards, so that no movement stands between a value and its reduction.

`norm(concatenate([a.ravel(), b.ravel()]))` becomes the norm of `norm(a)` and `norm(b)`. Each rule
takes one operation past one broadcast, reshape, transposition or concatenation, and repeats on what
it makes. That is hardly faster in itself, so these run only where `outer_product` may gain by them.
"""

import bisect
import itertools
import math
from collections.abc import Callable
from typing import TypeAlias

from lowering.tuning.graph import Graph
from lowering.tuning.idioms import combined, is_summed_as_it_is
from lowering.tuning.patterns import OpPattern, any_op, made_by, value
from lowering.tuning.products.outer import (
    MIN_SIZE,
    reduces_outer_product,
    unless_from_outer_product,
)
from lowering.tuning.rules import Declined, Match, Outcome, Phase, Proposal, Rewrite, Rule, rewrite
from lowering.tuning.shapes import Spread, is_pointwise, reshape_groups, spread_of
from txpr.builder import bind
from txpr.compose import broadcast, concatenate, reshape, slice_axis, transpose
from txpr.lists import at, inverse, without
from txpr.primitive import Values
from txpr.tape import Op
from txpr.types import Axes
from txpr.values import Value

_MOVEMENTS = ("reshape", "transpose", "concatenate")
_MOVED = made_by(_MOVEMENTS, where=lambda op: op.results[0].type.size > 0)
_JOINED = made_by("concatenate")

# An operand of an elementwise operation: a movement of whole arrays, or a broadcast of a small one.
_Operand: TypeAlias = Op | Spread


def _canonical(root: OpPattern) -> Callable[[Rule], Rewrite]:
    return rewrite(root, Phase.CANONICAL, on_mesh=True, repeats=True, when=reduces_outer_product)


def _keeps_order(op: Op) -> bool:
    """Whether the elements of a view come in the order of its operand's, as after a reshape."""
    (x,), (result,) = op.operands, op.results
    if op.name == "transpose":
        long = [axis for axis in op.params["permutation"] if x.shape[axis] != 1]
    else:
        long = [
            dim for dim, size in zip(op.params.get("dims", ()), x.shape, strict=False) if size != 1
        ]
    return x.type.size == result.type.size and long == sorted(long)


_RESHAPED = made_by("reshape")


@_canonical(
    made_by(("broadcast_in_dim", "transpose", "reshape"), _RESHAPED | value(), where=_keeps_order)
)
def one_reshape(match: Match) -> Outcome:
    """Reshapes, and what only adds or moves axes of size 1, as `x[None]` does, become one."""
    op = match.op
    if op.name == "reshape" and _RESHAPED not in match:
        return None
    (x,) = match[_RESHAPED].operands if _RESHAPED in match else op.operands
    return Proposal(
        lambda: [reshape(x, op.results[0].shape)], unless_from_outer_product([x], match.graph)
    )


@_canonical(any_op(where=lambda op: op.name == "reduce_sum" or is_pointwise(op)))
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
        small = [
            broadcast(x, at(shape, axes), map(axes.index, own))
            for x, own in (y.squeezed() for y in scales)
        ]
        params = {"axes": tuple(map(axes.index, summed))} if summed else op.params
        kept = without(range(len(shape)), summed)
        dims = [kept.index(axis) for axis in axes if axis not in summed]
        return [broadcast(bind(op.name, *small, **params), result.shape, dims)]

    return Proposal(record, None if math.prod(shape) >= MIN_SIZE else "the copies are few")


@_canonical(any_op(where=is_pointwise))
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

    return Proposal(
        record, unless_from_outer_product([x.results[0] for x in movements], match.graph)
    )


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
    if movement.name == "transpose":
        return [
            broadcast(small, movement.operands[0].shape, at(movement.params["permutation"], dims))
        ]
    if movement.name == "concatenate":
        axis = movement.params["axis"]
        return [
            broadcast(
                slice_axis(small, *span, dims.index(axis)) if axis in dims else small, x.shape, dims
            )
            for x, span in zip(movement.operands, _spans(movement), strict=True)
        ]
    before, after = movement.operands[0].shape, movement.params["shape"]
    groups = [(old, new) for old, new in reshape_groups(before, after) if set(new) & set(dims)]
    old, new = ([axis for group in groups for axis in group[side]] for side in (0, 1))
    filled = broadcast(small, at(after, new), map(new.index, dims))
    return [broadcast(reshape(filled, at(before, old)), before, old)]


def _spans(concatenation: Op) -> list[tuple[int, int]]:
    """Where each operand starts and stops in the result."""
    sizes = (x.shape[concatenation.params["axis"]] for x in concatenation.operands)
    return list(itertools.pairwise(itertools.accumulate(sizes, initial=0)))


@_canonical(made_by(("reduce_sum", "reduce_norm"), _MOVED))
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
        groups = reshape_groups(x.shape, movement.params["shape"])
        touched = [(old, new) for old, new in groups if set(new) & set(axes)]
        if not all(set(new) <= set(axes) for _, new in touched):
            return Declined("only a part of an axis is reduced")
        old_axes = tuple(axis for old, _ in touched for axis in old)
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


@_canonical(made_by(("slice", "split"), _JOINED))
def part_of_concatenation(match: Match) -> Outcome:
    """`concatenate([a, b])[:len(a)]`, as in undoing `ravel_pytree`, becomes `a`."""
    op, joined = match.op, match[_JOINED]
    axis, shape = joined.params["axis"], joined.results[0].shape
    if op.name == "split":
        wanted = list(itertools.pairwise(itertools.accumulate(op.params["sizes"], initial=0)))
        is_along = op.params["axis"] == axis
    else:
        wanted = [(op.params["starts"][axis], op.params["stops"][axis])]
        is_whole = without(op.results[0].shape, [axis]) == without(shape, [axis])
        is_along = is_whole and set(op.params["strides"]) == {1}
    known = match.graph.survey(_starts_of_parts)
    if joined.results[0] not in known:  # once, as each of many parts has a slice of its own
        known[joined.results[0]] = [start for start, _ in _spans(joined)]
    starts, pieces = known[joined.results[0]], []
    for start, stop in wanted:
        i = bisect.bisect(starts, start) - 1
        pieces.append((joined.operands[i], start - starts[i], stop - starts[i]))
    if not is_along or any(stop > part.shape[axis] for part, _, stop in pieces):
        return None
    objection = unless_from_outer_product(joined.results, match.graph)
    return Proposal(lambda: [slice_axis(*piece, axis) for piece in pieces], objection)


def _starts_of_parts(graph: Graph) -> dict[Value, list[int]]:
    """Where a walk notes, for each concatenation that is sliced, where its operands start."""
    return {}
