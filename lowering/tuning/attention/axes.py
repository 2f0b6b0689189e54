"""Following axes through transpositions, reshapes and broadcasts.

An array's `Order` lists the axes of an earlier array as they lie in its row-major order. A reshape
leaves that as it is. Axes of size 1 are in no order.
"""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

from txpr.compose import broadcast, reshape, transpose
from txpr.lists import at, inverse, without
from txpr.primitive import Producers
from txpr.tape import Op
from txpr.types import F32, FLOAT, Shape
from txpr.values import Value

MOVES = ("reshape", "transpose", "broadcast_in_dim")


class Axis(NamedTuple):
    number: int
    size: int


Order: TypeAlias = tuple[Axis, ...]


def sizes(order: Iterable[Axis]) -> Shape:
    return tuple(axis.size for axis in order)


def joined(orders: Iterable[Order]) -> Order:
    return tuple(itertools.chain(*orders))


def grouped(order: Order, shape: Shape) -> list[Order] | None:
    """The part of `order` in each axis of `shape`, or None if that splits one of its axes."""
    groups, left = [], list(order)
    for size in shape:
        group: Order = ()
        while left and math.prod(sizes(group)) < size:
            group += (left.pop(0),)
        if math.prod(sizes(group)) != size:
            return None
        groups.append(group)
    return groups


class Labelled(NamedTuple):
    """An array with its order. It is the same all along any other axis."""

    value: Value
    order: Order

    def origin(self, producer: Producers) -> "Labelled":
        """The array from which this one is moved, broadcast, or widened from 16 bits."""
        x, order = self
        while (op := producer(x)) and (before := _order_of_operand(op, order)) is not None:
            x, order = op.operands[0], before
        return Labelled(x, order)

    def arranged(self, groups: Sequence[Order]) -> Value:
        """Record the array with an axis for each of `groups`, which hold all of its order."""
        order = joined(groups)
        apart = reshape(self.value, sizes(self.order))
        ordered = transpose(
            apart, sorted(range(apart.ndim), key=lambda i: order.index(self.order[i]))
        )
        whole = broadcast(ordered, sizes(order), sorted(map(order.index, self.order)))
        return reshape(whole, (math.prod(sizes(group)) for group in groups))


def _order_of_operand(op: Op, order: Order) -> Order | None:
    if op.name not in (*MOVES, "convert_element_type"):
        return None
    x, y = op.operands[0], op.results[0]
    if op.name == "convert_element_type":
        return order if is_half(x) and y.dtype == F32 else None
    if op.name == "reshape":
        return order
    if (groups := grouped(order, y.shape)) is None:
        return None
    dims = inverse(op.params["permutation"]) if op.name == "transpose" else op.params["dims"]
    return joined(groups[dim] for dim, size in zip(dims, x.shape, strict=True) if size > 1)


def is_half(x: Value) -> bool:
    """Whether `x` is of float16 or bfloat16."""
    return x.type.kind == FLOAT and x.dtype.itemsize == 2


def operand_orders(dot: Op, result: Order, depth: Axis) -> list[Order] | None:
    """The orders of a product's operands, if its `result` is so and it sums over `depth` alone."""
    groups, found = grouped(result, dot.results[0].shape), []
    batch, contracting = dot.params["batch"], dot.params["contracting"]
    if groups is None or at(dot.operands[0].shape, contracting[0]) != (depth.size,):
        return None
    free = iter(groups[len(batch[0]) :])
    for side, x in enumerate(dot.operands):
        known = {**dict(zip(batch[side], groups, strict=False)), contracting[side][0]: (depth,)}
        found.append(joined(known[i] if i in known else next(free) for i in range(x.ndim)))
    return found


class Mixing(NamedTuple):
    """The axes of a product of scores with a thin array, whose own free axis is the depth."""

    batch: Order
    summed: Order
    thin: Order
    result: Order


def mixing(dot: Op, side: int, order: Order, depth: Axis) -> Mixing | None:
    """`dot` as such a product, where the scores are the operand `side`, in this `order`."""
    scores, thin = dot.operands[side], dot.operands[1 - side]
    batch, contracting = dot.params["batch"], dot.params["contracting"]
    own, paired = (batch[i] + contracting[i] for i in (side, 1 - side))
    groups = grouped(order, scores.shape)
    if groups is None or [n for n in without(thin.shape, paired) if n > 1] != [depth.size]:
        return None
    known = dict(zip(paired, at(groups, own), strict=True))
    thin_order = joined(known.get(i, (depth,) if n > 1 else ()) for i, n in enumerate(thin.shape))
    kept, shared = joined(without(groups, own)), joined(at(groups, batch[side]))
    result = (*shared, *kept, depth) if side == 0 else (*shared, depth, *kept)
    return Mixing(shared, joined(at(groups, contracting[side])), thin_order, result)
