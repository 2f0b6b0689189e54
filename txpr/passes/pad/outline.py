"""The axes of every value of a tape, and how their sizes depend on one another."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from txpr.axes import Axis, AxisList, new_axes, tie
from txpr.mesh import size_of
from txpr.tape import Op, Tape
from txpr.types import Axes, Shape
from txpr.values import Value


class Step(NamedTuple):
    """An operation, with the axes of its operands and results, and the regions that it entered."""

    op: Op
    operands: list[AxisList]
    results: list[AxisList]
    regions: list[Body]
    # See `Outline.needs_zeros`.
    zeroed: dict[int, Axes]


class Body(NamedTuple):
    """One use of a tape."""

    tape: Tape
    inputs: list[AxisList]
    steps: list[Step]
    outputs: list[AxisList]


class Growth(NamedTuple):
    """See `Outline.following`."""

    axis: Axis
    sources: Sequence[Axis]
    slope: float
    is_likely: bool

    def between_roots(self) -> Growth | None:
        """The link once all axes are tied, unless it then leads from an axis to itself."""
        axis, sources = self.axis.root(), _roots(self.sources)
        return None if sources == (axis,) else self._replace(axis=axis, sources=sources)


class Regrouping(NamedTuple):
    """See `Outline.same_product`."""

    old: Sequence[Axis]
    new: Sequence[Axis]

    def between_roots(self) -> Regrouping:
        return Regrouping(_roots(self.old), _roots(self.new))


class TapeOutline:
    """What the rules say of the axes of `tape`. Of axes that are tied, it holds just the root.

    `blocks` may say, for each axis of each input, into how many blocks it is cut.

    Attributes:
        body: The tape with its axes.
        axes: Each axis once, in the order of its first use.
        links: How sizes depend on others, in the order of the tape.
        multiples: For those that are sharded, the number that must divide their capacities.
        avoided: Those that some operation cannot pad.
        derived: Those whose sizes others decide, as after a reshape or a convolution.
        key: A number that is the same for tapes that differ only in sizes and numbers.
    """

    def __init__(self, tape: Tape, blocks: Sequence[Shape] = ()) -> None:
        self.links: list[Growth | Regrouping] = []
        self.avoided: set[Axis] = set()
        self.derived: set[Axis] = set()
        self._unchanged: list[tuple[Axis, Axis]] = []
        self._cuts: list[tuple[Axis, int]] = []
        # What the rule at hand has said.
        self._entered: list[Body] = []
        self._zeroed: dict[int, Axes] = {}
        self.enter(tape, [new_axes(x.shape) for x in tape.inputs])
        (self.body,) = self._entered
        self._tie_the_unchanged()
        for axes, counts in zip(self.body.inputs, blocks, strict=False):
            self.cut(axes, counts)
        self.multiples: dict[Axis, int] = {}
        for axis, count in self._cuts:
            self.multiples[axis.root()] = math.lcm(self.multiples.get(axis.root(), 1), count)
        self.axes, self.key = _replace_by_roots(self.body)
        self.avoided, self.derived = set(_roots(self.avoided)), set(_roots(self.derived))
        self.links = [link for x in self.links if (link := x.between_roots())]

    def _tie_the_unchanged(self) -> None:
        """See `Outline.unchanged`. A remainder passes through slices and pads, both ways."""
        steps = [
            (x.sources[0].root(), x.axis.root())
            for x in self.links
            if isinstance(x, Growth) and len(x.sources) == 1
        ]
        for old, new in (*steps, *reversed(steps)):
            old.is_strided = new.is_strided = old.is_strided or new.is_strided
        for old, new in self._unchanged:
            if old.root().is_strided:
                self.derived.add(new)
            else:
                tie([old], [new])

    def enter(self, region: Tape, inputs: Sequence[AxisList]) -> list[AxisList]:
        # A literal or a constant has new axes at each use, as it may serve unrelated arrays.
        known = dict(zip(region.inputs, inputs, strict=True))
        siblings, steps = self._entered, []
        for op in region.ops:
            operands = [known[x] if x in known else new_axes(x.shape) for x in op.operands]
            self._entered, self._zeroed = [], {}
            results = list(op.primitive.axes_op(op, operands, self))
            known.update(zip(op.results, results, strict=True))
            self._cut_as_typed((*op.operands, *op.results), (*operands, *results))
            steps.append(Step(op, operands, results, self._entered, self._zeroed))
        outputs = [known[x] if x in known else new_axes(x.shape) for x in region.outputs]
        self._cut_as_typed((*region.inputs, *region.outputs), (*inputs, *outputs))
        self._entered = [*siblings, Body(region, list(inputs), steps, list(outputs))]
        self._zeroed = {}
        return outputs

    def _cut_as_typed(self, values: Sequence[Value], axes: Sequence[AxisList]) -> None:
        for x, own in zip(values, axes, strict=True):
            if not x.type.is_plain:
                self.cut(own, list(map(size_of, x.type.dims)))

    def following(
        self, size: int, sources: Sequence[Axis], slope: float = 1, is_likely: bool = True
    ) -> Axis:
        axis = self._grown(size, sources, slope, is_likely)
        # A longer one, such as the gradient of `x[:3]`, has its size from elsewhere.
        if size <= 2 * slope * sum(source.size for source in sources):
            self.derived.add(axis)
        return axis

    def part(self, size: int, whole: Axis, stride: int = 1) -> Axis:
        if size == whole.size:
            return whole
        # Half or more, as in `x[1:]` and `x[::2]`, is likely to grow with the whole.
        is_likely = size > 1 and 2 * size * stride >= whole.size - 1
        return self._grown(size, [whole], 1 / stride, is_likely)

    def _grown(self, size: int, sources: Sequence[Axis], slope: float, is_likely: bool) -> Axis:
        axis = Axis(size)
        self.links.append(Growth(axis, sources, slope, is_likely))
        if slope != 1:
            (axis if slope > 1 else sources[0]).root().is_strided = True
        return axis

    def unchanged(self, axis: Axis) -> Axis:
        new = self._grown(axis.size, [axis], 1, True)
        self._unchanged.append((axis, new))
        return new

    def same_product(self, old: Sequence[Axis], new: Sequence[Axis]) -> None:
        self.links.append(Regrouping(old, new))
        self.derived.update(new)
        for axes in (old, new):
            if len(axes) == 1:
                axes[0].root().is_strided = True

    def cut(self, axes: Sequence[Axis], counts: Sequence[int]) -> None:
        self._cuts += [pair for pair in zip(axes, counts, strict=True) if pair[1] > 1]

    def needs_zeros(self, position: int, along: Iterable[int]) -> None:
        self._zeroed[position] = tuple(along)

    def avoid(self, axes: Iterable[Axis]) -> None:
        self.avoided.update(axes)

    @functools.cached_property
    def shapes(self) -> list[AxisList]:
        """The axes of all values, each list once and in the order of the tape."""
        return list({axes: None for _, lists in _lists_of_axes(self.body) for axes in lists})


def steps_of(body: Body) -> Iterator[Step]:
    """Those of `body`, and those of all regions in it."""
    for step in body.steps:
        yield step
        for region in step.regions:
            yield from steps_of(region)


def _roots(axes: Iterable[Axis]) -> AxisList:
    return tuple([axis.root() for axis in axes])


def _replace_by_roots(body: Body) -> tuple[list[Axis], int]:
    """Put each axis's root in its place. Gives the roots, and a hash of where each is used."""
    numbers: dict[Axis, int] = {}
    uses: list[object] = []
    for label, lists in _lists_of_axes(body):
        uses.append(label)
        for position, axes in enumerate(lists):
            if axes:
                lists[position] = roots = _roots(axes)
                uses += [numbers.setdefault(axis, len(numbers)) for axis in roots]
    return list(numbers), hash(tuple(uses))


def _lists_of_axes(body: Body) -> Iterator[tuple[object, list[AxisList]]]:
    """Each list of the axes of several values in `body`, with something that tells its place."""
    yield "inputs", body.inputs
    for op, operands, results, regions, _ in body.steps:
        yield op.primitive, operands
        for region in regions:
            yield from _lists_of_axes(region)
        yield None, results
    yield "outputs", body.outputs
