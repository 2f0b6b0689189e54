"""How the axes of an operation's result follow from those of its operands."""

import itertools
import math
from typing import NamedTuple

from txpr.compose import broadcast, reshape, transpose
from txpr.lists import at, inverse
from txpr.primitives.elementwise import Elementwise
from txpr.tape import Op
from txpr.types import Axes, Shape
from txpr.values import Literal, Value


def is_pointwise(op: Op) -> bool:
    """Whether `op` is elementwise and pure, so that it commutes with any movement."""
    is_plain = isinstance(op.primitive, Elementwise) and not op.has_effects
    return is_plain and op.results[0].shape == op.operands[0].shape


def reshape_groups(before: Shape, after: Shape) -> list[tuple[Axes, Axes]]:
    """The shortest runs of axes of two shapes that hold the same elements. Size 1 is left out."""

    def ends(shape: Shape) -> dict[int, int]:
        return {axis: math.prod(shape[: axis + 1]) for axis, size in enumerate(shape) if size != 1}

    old, new = ends(before), ends(after)
    edges = [1, *sorted({*old.values()} & {*new.values()})]

    def within(axes: dict[int, int], low: int, high: int) -> Axes:
        return tuple(axis for axis, end in axes.items() if low < end <= high)

    spans = itertools.pairwise(edges)
    return [(within(old, *span), within(new, *span)) for span in spans if span[1]]


class Spread(NamedTuple):
    """`x`, repeated to fill a larger array. `places` maps its axes over 1 long to that one's."""

    x: Value
    places: dict[int, int]

    @property
    def axes(self) -> Axes:
        """The axes of the larger array along which it varies."""
        return tuple(sorted(self.places.values()))

    def squeezed(self) -> tuple[Value, Axes]:
        """Record `x` with just those axes, in their order, and give both."""
        if isinstance(self.x, Literal) and not self.places:
            return self.x.of_type(self.x.type.with_shape(())), ()
        long = sorted(self.places)
        order = inverse([self.places[axis] for axis in long])
        return transpose(reshape(self.x, at(self.x.shape, long)), order), self.axes


def spread(x: Value, places: dict[int, int]) -> Spread:
    """The `Spread` of `x`, given places for some or all of its axes of size 1 as well."""
    return Spread(x, {axis: place for axis, place in places.items() if x.shape[axis] != 1})


def spread_of(x: Value, producer: Op | None) -> Spread | None:
    """`x` as a `Spread`, if it is a literal or if its `producer` is a broadcast."""
    if isinstance(x, Literal):
        return Spread(x, {})
    if producer is None or producer.name != "broadcast_in_dim":
        return None
    return spread(producer.operands[0], dict(enumerate(producer.params["dims"])))


def groups_along(axes: Axes, before: Shape, after: Shape) -> tuple[Axes, Axes]:
    """The axes before and after a reshape that exchange elements with these `axes` before it."""
    groups = [(old, new) for old, new in reshape_groups(before, after) if set(old) & set(axes)]
    return sum((old for old, _ in groups), ()), sum((new for _, new in groups), ())


def reshaped_broadcast(small: Value, dims: Axes, before: Shape, after: Shape) -> Value:
    """`broadcast(small, before, dims)` in the shape `after`, as a broadcast again."""
    old, new = groups_along(dims, before, after)
    filled = broadcast(small, at(before, old), map(old.index, dims))
    return broadcast(reshape(filled, at(after, new)), after, new)


def spans_of(concatenation: Op) -> list[tuple[int, int]]:
    """Where each operand starts and stops in the result."""
    sizes = (x.shape[concatenation.params["axis"]] for x in concatenation.operands)
    return list(itertools.pairwise(itertools.accumulate(sizes, initial=0)))
