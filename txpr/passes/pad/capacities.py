"""Choosing which axes inside a tape to pad, and to what size."""

import functools
import math
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple, TypeAlias

from txpr.axes import LENGTH, Axis, AxisList, capacities
from txpr.passes.pad.guesses import Choices
from txpr.passes.pad.outline import Growth, TapeOutline
from txpr.types import Axes, Shape
from txpr.values import Value

# Sizes that differ by so little, as those of `x` and `x[1:-1]` do, are taken to be related.
_NEAR = 2


class InputAxes(NamedTuple):
    """For each input of a tape, the axes that vary. At least one does, and none is empty."""

    axes: Sequence[Axes]


class Sizes(NamedTuple):
    """The sizes that vary, if it is not known which inputs have them."""

    sizes: Shape


Varying: TypeAlias = InputAxes | Sizes


class Chooser:
    """Sets the `capacity` and the `variable` of the axes of `outline` that vary.

    Attributes:
        sizes: The true sizes that vary independently.
        kind: What else must be equal for one tape with this outline to tell about another.
    """

    _choices: Choices

    def __init__(self, outline: TapeOutline, varying: Varying) -> None:
        self._outline = outline
        self._inputs = [axis for axes in outline.body.inputs for axis in axes]
        # The axes for which nothing has been chosen, and their places.
        self._open = {axis: place for place, axis in enumerate(outline.axes) if axis.size}
        # For the size of each axis that varies, its capacity.
        self._padded: dict[int, int] = {}
        # The most that the padding multiplies one of the `sizes`.
        self._growth = 1.0
        self._given: list[Axis] = []
        self.kind: Hashable
        if isinstance(varying, Sizes):
            self.sizes, self.kind = varying.sizes, len(varying.sizes)
        else:
            pairs = zip(outline.body.inputs, varying.axes, strict=True)
            self._given = list({axes[i]: None for axes, own in pairs for i in own})
            self.sizes = tuple(axis.size for axis in self._given)
            self.kind = tuple(None if axis in self._given else axis.size for axis in self._inputs)

    def choose(self, buckets: Shape, choices: Choices) -> None:
        """Pad the `sizes` to these `buckets`, and all other axes as they seem to need."""
        self._choices = choices
        self._growth = max(map(operator.truediv, buckets, self.sizes))
        if self._given:
            for axis in self._inputs:
                self._open.pop(axis, None)
            for axis, capacity in zip(self._given, buckets, strict=True):
                self._pad(axis, capacity)
        else:
            self._padded.update(zip(self.sizes, buckets, strict=True))
            for axis in self._inputs:
                if axis.size in self.sizes:
                    self._decide(axis, True)
        self._choose_the_rest()

    def _choose_the_rest(self) -> None:
        self._follow_links()
        self._match_shapes()
        # What is left came from Python's own arithmetic, as the axis of `arange(n)` does.
        explained = self._outline.avoided | self._outline.derived
        for axis in [axis for axis in self._open if axis not in explained]:
            if axis.size > _NEAR and any(abs(axis.size - n) <= _NEAR for n in self._padded):
                self._decide(axis, True)
        self._follow_links()
        for axis in list(self._open):
            self._decide(axis, False)

    def _match_shapes(self) -> None:
        """Pad a value as an earlier one of its shape is: a gradient has that of its array."""
        earlier: dict[Shape, AxisList] = {}
        for axes in self._outline.shapes:
            if len(axes) < 2:  # which says too little
                continue
            shape, before = tuple([axis.size for axis in axes]), len(self._open)
            for axis, model in zip(axes, earlier.get(shape, ()), strict=False):
                if model.varies and axis not in self._outline.avoided:
                    self._decide(axis, True, functools.partial(getattr, model, "capacity"))
            if len(self._open) < before:
                self._follow_links()
            if any(axis.varies for axis in axes):
                earlier[shape] = axes

    def _pad(self, axis: Axis, capacity: int) -> None:
        capacity += -capacity % self._outline.multiples.get(axis, 1)
        axis.capacity, axis.variable = capacity, Value(LENGTH)
        self._padded.setdefault(axis.size, capacity)

    def _decide(
        self, axis: Axis, is_likely: bool, estimate: Callable[[], int] | None = None
    ) -> None:
        place = self._open.pop(axis, None)
        if place is not None and self._choices.varies(place, axis.size, lambda: is_likely):
            estimate = estimate or functools.partial(self._by_size, axis.size)
            self._pad(axis, self._choices.capacity(place, axis.size, estimate))

    def _by_size(self, size: int) -> int:
        """A capacity for an axis of which only the size is known."""
        nearest = min(self._padded, key=lambda known: abs(known - size))
        if abs(nearest - size) <= _NEAR:
            return self._padded[nearest] + max(size - nearest, 0)
        return math.ceil((size + 1) * self._growth)

    def _follow_links(self) -> None:
        while True:
            before = len(self._open)
            for link in self._outline.links:
                if not isinstance(link, Growth):
                    self._regroup(link.old, link.new)
                    self._regroup(link.new, link.old)
                elif link.axis in self._open and any(axis.varies for axis in link.sources):
                    self._grow(link)
            if len(self._open) == before:
                return

    def _grow(self, link: Growth) -> None:
        # A size that is known to vary is a better guide than a doubtful link, such as that of a
        # diagonal to its flattened matrix, or of a part to the gradient of a concatenation.
        is_doubtful = not link.is_likely or not 1 / _NEAR <= link.slope <= _NEAR
        if is_doubtful and link.axis.size > _NEAR and link.axis.size in self._padded:
            self._decide(link.axis, True)
        else:
            self._decide(link.axis, link.is_likely, functools.partial(self._grown, link))

    def _grown(self, link: Growth) -> int:
        sources = [(x.size, own) for x in link.sources if (own := self._expected(x))]
        size, capacity = map(sum, zip(*sources, strict=True))
        if len(sources) == 1 and 0 <= math.ceil(link.slope * size) - link.axis.size <= _NEAR:
            return math.ceil(link.slope * capacity)  # a round number, which may spare a slice
        return link.axis.size + math.ceil(link.slope * (capacity - size))

    def _expected(self, axis: Axis) -> int | None:
        """The capacity of an axis that varies, or that is likely to once it has been chosen for."""
        if axis.varies:
            return axis.capacity
        return self._padded.get(axis.size) if axis in self._open and axis.size > _NEAR else None

    def _regroup(self, known: Sequence[Axis], others: Sequence[Axis]) -> None:
        """If one of the axes `known` varies, so must one of the `others`."""
        if not any(axis.varies for axis in known) or any(axis.varies for axis in others):
            return
        free = [axis for axis in others if axis in self._open]
        free = [axis for axis in free if axis not in self._outline.avoided] or free
        familiar = [axis for axis in free if axis.size in self._padded] if len(others) > 1 else []
        for axis in familiar:
            self._decide(axis, True)
        if free and not familiar:
            rest = math.prod(axis.size for axis in others if axis is not free[0])
            self._decide(free[0], True, lambda: math.ceil(math.prod(capacities(known)) / rest))
