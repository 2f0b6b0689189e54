"""The part of a type that says how a value lies on a mesh."""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeAlias

# The name and the size of one axis of a mesh, or of a `vmap`.
MeshAxis: TypeAlias = tuple[str, int]
MeshAxes: TypeAlias = tuple[MeshAxis, ...]
AxisSet: TypeAlias = frozenset[MeshAxis]
# For each dimension of an array, the axes that shard it, the coarsest first.
ShardedDims: TypeAlias = tuple[MeshAxes, ...]

NO_AXES: AxisSet = frozenset()


class Sharding(NamedTuple):
    """How a value lies along the explicit and the manual axes of a mesh.

    Along an axis that it does not name, all devices hold the same, or else the axis is automatic.

    Attributes:
        dims: The explicit axes that shard each dimension, up to the last sharded one.
        varying: The manual axes along which each device may have a value of its own.
        unreduced: The axes along which the devices hold terms of a sum that is yet to be taken.
            Along an explicit axis the value is that sum. Along a manual one it is each device's own
            term, so the axis is among the `varying` too.
        reduced: The axes along which all devices hold the same, and whose cotangent is unreduced.
            A manual one is among the `varying` too, as that cotangent is not to be summed.
    """

    dims: ShardedDims = ()
    varying: AxisSet = NO_AXES
    unreduced: AxisSet = NO_AXES
    reduced: AxisSet = NO_AXES

    @property
    def sharded(self) -> AxisSet:
        """The axes that shard any dimension."""
        return frozenset(itertools.chain(*self.dims))

    @property
    def marked(self) -> AxisSet:
        return self.unreduced | self.reduced

    @property
    def axes(self) -> AxisSet:
        """All the axes that it names."""
        return self.sharded | self.varying | self.marked

    @property
    def terms(self) -> MeshAxes:
        """The explicit axes along which the value is unreduced, in the order of their names."""
        return tuple(sorted(self.unreduced - self.varying))

    @property
    def explicit(self) -> Sharding:
        """What it says of explicit axes."""
        return self.without(self.varying)

    @property
    def manual(self) -> Sharding:
        """What it says of manual axes."""
        return self.without(self.axes - self.varying)

    @property
    def cotangent(self) -> Sharding:
        """The sharding of a cotangent of the value."""
        return self._replace(unreduced=self.reduced, reduced=self.unreduced)

    def with_dims(self, dims: Iterable[MeshAxes]) -> Sharding:
        kept = list(dims)
        while kept and not kept[-1]:
            kept.pop()
        return self._replace(dims=tuple(kept))

    def without(self, axes: AxisSet) -> Sharding:
        """What it says of all other axes."""
        rest = Sharding((), self.varying - axes, self.unreduced - axes, self.reduced - axes)
        return rest.with_dims(tuple(x for x in own if x not in axes) for own in self.dims)

    def within(self, mesh: MeshAxes) -> Sharding:
        """What it says of the axes of one `mesh`, in a program that has several."""
        return self.without(self.axes - set(mesh))

    def joined(self, other: Sharding) -> Sharding:
        """A sharding that serves for both. Where they differ on an explicit axis, this wins."""
        if other == self:
            return self
        new, both = other.without(self.axes), self.varying & other.varying
        disputed = both & ((self.unreduced ^ other.unreduced) | (self.reduced ^ other.reduced))
        return Sharding(
            (),
            self.varying | other.varying,
            (self.unreduced | new.unreduced) - disputed,
            (self.reduced | new.reduced) - disputed,
        ).with_dims(a or b for a, b in itertools.zip_longest(self.dims, new.dims, fillvalue=()))

    def conflicts_with(self, other: Sharding) -> bool:
        """Whether the two shard one dimension differently, or two dimensions over one axis."""
        return self.joined(other).dims != other.joined(self).dims

    def text(self, shape: Sequence[object], name_of: Callable[[MeshAxis], str]) -> str:
        """What follows the dtype in the text of a type, such as `[8@data,128]{V:i}`."""

        def listed(axes: Sequence[MeshAxis]) -> str:
            names = ",".join(map(name_of, axes))
            return names if len(axes) == 1 else f"({names})"

        pairs = itertools.zip_longest(shape, self.dims)
        sizes = ",".join(f"{size}@{listed(axes)}" if axes else str(size) for size, axes in pairs)
        sets = {letter: getattr(self, field) for letter, field in LETTERS.items()}
        rest = ",".join(f"{letter}:{listed(sorted(x))}" for letter, x in sets.items() if x)
        return f"[{sizes}]{{{rest}}}" if rest else f"[{sizes}]"


# The sharding of a plain type, which names no axis.
WHOLE = Sharding()
# How the text of a type abbreviates the fields of a `Sharding`.
LETTERS = {"V": "varying", "U": "unreduced", "R": "reduced"}


def manual_as(state: str, axes: AxisSet) -> Sharding:
    """The sharding of a value that is "same", "varying", "unreduced" or "reduced" along `axes`."""
    marks = (axes if state == mark else NO_AXES for mark in ("unreduced", "reduced"))
    return WHOLE if state == "same" else Sharding((), axes, *marks)


def axis_text(axis: MeshAxis) -> str:
    """The name of `axis`, in quotes unless it is one word."""
    return axis[0] if re.fullmatch(r"[A-Za-z_]\w*", axis[0], re.ASCII) else json.dumps(axis[0])


def names_of(axes: Iterable[MeshAxis]) -> tuple[str, ...]:
    return tuple(name for name, _ in axes)
