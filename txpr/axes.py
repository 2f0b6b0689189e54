"""Axes whose size varies from call to call, as the padding rules of primitives see them.

A padded array has its real elements at the start of each axis. The rest may hold anything, NaN
included, so a rule must mask it wherever it could show. See `txpr/passes/pad/` for the pass.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol, TypeAlias

from txpr.tape import Op, Tape
from txpr.types import I32, ArrayType, Shape
from txpr.values import Literal, Value

LENGTH = ArrayType((), I32)


class Axis:
    """An axis of one or more arrays, all of which are padded alike along it.

    Attributes:
        size: Its true size on the tape at hand. If the axis `varies`, no rule may record that
            number, or the next size would need a program of its own.
        capacity: Its size with the padding.
        variable: If it varies, the input of the padded tape that gives the true size.
        is_strided: Whether some operation takes its elements in groups or in steps, as pooling
            does. What is sliced off it, or added to it, is then likely to depend on a remainder.
    """

    __slots__ = ("_tied_to", "capacity", "is_strided", "size", "variable")

    def __init__(self, size: int) -> None:
        self.size = self.capacity = size
        self.variable: Value | None = None
        self.is_strided = False
        self._tied_to: Axis | None = None

    @property
    def varies(self) -> bool:
        return self.variable is not None

    @property
    def length(self) -> Value:
        """The true size, as an `i32[]`."""
        return self.variable or Literal(LENGTH, self.size)

    def with_capacity(self, capacity: int) -> Axis:
        """An axis of the same length, for an array that a rule has resized."""
        other = Axis(self.size)
        other.capacity = capacity
        other.variable = self.length if capacity > self.size else self.variable
        return other

    def root(self) -> Axis:
        """The one axis that stands for all that are tied to this one."""
        axis = self
        while (next_one := axis._tied_to) is not None:
            axis._tied_to = next_one._tied_to or next_one
            axis = next_one
        return axis


# The axes of one array.
AxisList: TypeAlias = tuple[Axis, ...]


def tie(first: Sequence[Axis], *others: Sequence[Axis]) -> AxisList:
    """Have these lists, whose sizes are the same, padded alike. Gives the first."""
    for other in others:
        for a, b in zip(first, other, strict=True):
            if a is not b and (a := a.root()) is not (b := b.root()):
                b._tied_to, a.is_strided = a, a.is_strided or b.is_strided
    return tuple(first)


def new_axes(shape: Iterable[int]) -> AxisList:
    return tuple([Axis(size) for size in shape])


def capacities(axes: Iterable[Axis]) -> Shape:
    """The padded shape."""
    return tuple([axis.capacity for axis in axes])


def padded_type(type: ArrayType, axes: Iterable[Axis]) -> ArrayType:
    """The type of an array with these `axes`, which keeps its dtype and its sharding."""
    return ArrayType(capacities(axes), type.dtype, type.sharding)


class Padded(NamedTuple):
    """A value whose shape is the capacities of its `axes`."""

    value: Value
    axes: AxisList


# For each operand or result of an operation.
ArrayAxes: TypeAlias = Sequence[AxisList]
PaddedValues: TypeAlias = Sequence[Padded]


class Outline(Protocol):
    """Where `Primitive.axes_op` says how sizes depend on one another, to guide the pass."""

    def following(
        self, size: int, sources: Sequence[Axis], slope: float = 1, is_likely: bool = True
    ) -> Axis:
        """A new axis, which grows by `slope` for each element that one of the `sources` gains."""

    def part(self, size: int, whole: Axis, stride: int = 1) -> Axis:
        """The axis of a window into `whole`. It may vary even if `whole` does not."""

    def unchanged(self, axis: Axis) -> Axis:
        """The axis of a slice or a pad that, at this size, leaves `axis` as it is.

        The two are tied, unless either `is_strided`: the next size may then leave a remainder.
        """

    def same_product(self, old: Sequence[Axis], new: Sequence[Axis]) -> None:
        """Note that the axes `new` hold the elements of the axes `old`."""

    def cut(self, axes: Sequence[Axis], counts: Sequence[int]) -> None:
        """Have these `axes` padded to multiples of `counts`, their numbers of blocks on a mesh."""

    def needs_zeros(self, position: int, along: Iterable[int]) -> None:
        """Have the pass put zeros in the padding of these axes of the operand at `position`."""

    def avoid(self, axes: Iterable[Axis]) -> None:
        """Pad these axes only if they are known to vary."""

    def enter(self, region: Tape, inputs: ArrayAxes) -> list[AxisList]:
        """Go through a region whose inputs have these axes, and give those of its outputs."""


class Padder(Protocol):
    """What `Primitive.pad_op` asks of the pass."""

    def number(self, number: int, is_likely: bool) -> Value:
        """A parameter as an `i32[]`: an input if it is taken to vary, and otherwise a literal."""

    def handle(self, value: object) -> Value:
        """An `i32[]` input, for which `host.held` gives this Python `value` during the run."""

    def region_axes(self, position: int) -> tuple[ArrayAxes, ArrayAxes]:
        """The axes of the inputs, and of the outputs, of the region entered at this `position`."""

    def replay(self, position: int, inputs: Sequence[Value]) -> list[Value]:
        """Record that region, padded. It may read values from outside: see `closures.py`."""


class CannotPadError(Exception):
    """The padding of an operation's operands cannot be kept out of its results."""

    def __init__(self, op: Op) -> None:
        super().__init__(op.name)
        self.op = op


def require_fixed(op: Op, axes: Iterable[Axis]) -> None:
    """Give up on padding the tape if any of these axes of `op` varies."""
    for axis in axes:
        if axis.variable is not None:
            raise CannotPadError(op)
