"""Saying along which mesh axes each dimension of an array is sharded."""

from __future__ import annotations

import enum
import functools
from collections.abc import Hashable, Iterable, Iterator
from typing import Any, ClassVar, TypeAlias

from txpr.errors import ArgumentError, ShardingError, ShardingTypeError
from txpr.mesh import OpenDims, names_in
from txpr.sharding import Sharding, names_of

# A spec's "unreduced" axes and its "reduced" ones, where it has any.
Marks: TypeAlias = tuple[tuple[str, tuple[str, ...]], ...]


class _Unconstrained(enum.Enum):
    UNCONSTRAINED = enum.auto()

    def __repr__(self) -> str:
        return self.name


class PartitionSpec:
    """For each dimension of an array, the mesh axes along which it is sharded.

    The array is replicated along the mesh axes that are not named. A spec can be indexed, iterated
    and joined with `+` as a tuple can. Two specs are equal if they differ only by Nones at the end.

    Args:
        *partitions: An entry for each dimension: the name of a mesh axis, a tuple of names with
            the coarsest first, None to keep the dimension whole, or `UNCONSTRAINED` to leave it to
            the compiler. Dimensions that are left out at the end are kept whole.
        unreduced: Mesh axes along which each device holds one term, and the array is their sum.
        reduced: Mesh axes along which the array is replicated, and its gradient is unreduced.

    Examples:
        >>> import plax
        >>> mesh = plax.make_mesh((2, 2), ("data", "model"))
        >>> def shard_shape(spec):
        ...     return plax.NamedSharding(mesh, spec).shard_shape((8, 6))
        >>> shard_shape(plax.P("data")), shard_shape(plax.P(None, "model"))
        ((4, 6), (8, 3))
        >>> shard_shape(plax.P(("data", "model")))
        (2, 6)
    """

    UNCONSTRAINED = _Unconstrained.UNCONSTRAINED

    _known: ClassVar[dict[Hashable, PartitionSpec]] = {}

    unreduced: frozenset[str]
    reduced: frozenset[str]
    _partitions: tuple[Any, ...]

    def __new__(
        cls, *partitions: Any, unreduced: Iterable[str] = (), reduced: Iterable[str] = ()
    ) -> PartitionSpec:
        new = super().__new__(cls)
        new.unreduced, new.reduced = _as_set(unreduced), _as_set(reduced)
        new._partitions = tuple(
            cls.UNCONSTRAINED if x is None else x if len(x) > 1 else x[0] if x else None
            for x in map(_as_names, partitions)
        )
        if new.unreduced or new.reduced:
            names = [*names_in(new.dims), *new.unreduced, *new.reduced]
            if any(names.count(x) > 1 for x in new.unreduced | new.reduced):
                raise ShardingError(
                    f"PartitionSpec: an unreduced or reduced axis can be nothing else, got {new}."
                )
        if not partitions:  # `pickle` and `copy` make an empty spec, and then fill it
            return new
        # Specs with the same entries are one object, and so share what is cached on it.
        return cls._known.setdefault((new._partitions, new.unreduced, new.reduced), new)

    def __init_subclass__(cls) -> None:
        raise ArgumentError("PartitionSpec cannot be subclassed.\nWrite a function that makes one.")

    def update(self, **changes: Any) -> PartitionSpec:
        """A copy with some parts changed.

        Args:
            **changes: Any of `partitions`, as a sequence, `unreduced` and `reduced`.

        Returns:
            A new spec. This one stays as it is.
        """
        marks = {"unreduced": self.unreduced, "reduced": self.reduced, **changes}
        return PartitionSpec(*marks.pop("partitions", self), **marks)

    @functools.cached_property
    def dims(self) -> OpenDims:
        """The mesh axes of each dimension, up to the last sharded one. None is unconstrained."""
        dims = list(map(_as_names, self._partitions))
        while dims and dims[-1] == ():
            dims.pop()
        return tuple(dims)

    @functools.cached_property
    def marks(self) -> Marks:
        """The `unreduced` and the `reduced` axes, by those names, where there are any."""
        marks = {"unreduced": self.unreduced, "reduced": self.reduced}
        return tuple((mark, tuple(sorted(x))) for mark, x in marks.items() if x)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._partitions)

    def __len__(self) -> int:
        return len(self._partitions)

    def __getitem__(self, index: Any) -> Any:
        return self._partitions[index]

    def index(self, entry: Any) -> int:
        """The first dimension that has `entry`.

        Args:
            entry: A mesh axis's name, a tuple of names, or None. It must match a whole entry.

        Returns:
            The number of that dimension. If there is none, ValueError is raised.
        """
        return self._partitions.index(entry)

    def count(self, entry: Any) -> int:
        """How many dimensions have `entry`.

        Args:
            entry: A mesh axis's name, a tuple of names, or None. It must match a whole entry.

        Returns:
            The count among the entries that were written, so without those left out at the end.
        """
        return self._partitions.count(entry)

    def __add__(self, other: Iterable[Any]) -> PartitionSpec:
        more = other if isinstance(other, PartitionSpec) else self._beside(other)
        unreduced, reduced = self.unreduced | more.unreduced, self.reduced | more.reduced
        return PartitionSpec(*self, *more, unreduced=unreduced, reduced=reduced)

    def __radd__(self, other: Iterable[Any]) -> PartitionSpec:
        return self._beside(other) + self

    def _beside(self, entries: Iterable[Any]) -> PartitionSpec:
        if self.marks:
            raise ShardingTypeError(
                f"PartitionSpec: {self} has unreduced or reduced axes, and cannot be joined with "
                "a tuple.\nMake that a PartitionSpec too."
            )
        return PartitionSpec(*entries)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, tuple):
            return self._partitions == other and not self.marks
        is_spec = isinstance(other, PartitionSpec)
        return is_spec and (self.dims, self.marks) == (other.dims, other.marks)  # type: ignore[attr-defined]

    def __hash__(self) -> int:
        return hash(self.dims)

    def __repr__(self) -> str:
        marks = [f"{mark}={{{', '.join(map(repr, x))}}}" for mark, x in self.marks]
        return f"P({', '.join([*map(repr, self._partitions), *marks])})"


def _as_set(names: Iterable[str]) -> frozenset[str]:
    axes = frozenset(names)
    if isinstance(names, str) or not all(isinstance(name, str) for name in axes):
        raise ArgumentError(
            f"PartitionSpec: unreduced and reduced are sets of axis names, got {names!r:.60}."
        )
    return axes


def _as_names(entry: Any) -> tuple[str, ...] | None:
    """The mesh axes in one entry of a spec, or None for `UNCONSTRAINED`."""
    if entry is PartitionSpec.UNCONSTRAINED:
        return None
    names = () if entry is None else tuple(entry) if isinstance(entry, tuple | list) else (entry,)
    if not all(isinstance(name, str) for name in names):
        raise ShardingError(
            "PartitionSpec: an entry is a mesh axis's name, a tuple of names or None, got "
            f"{entry!r:.60}."
        )
    return names


def spec_of(dims: OpenDims, marks: Marks = ()) -> PartitionSpec:
    """The spec that has these `dims` and `marks`."""
    entries = (PartitionSpec.UNCONSTRAINED if x is None else x for x in dims)
    return PartitionSpec(*entries, **dict(marks))


def spec_with_marks(dims: OpenDims, model: Sharding) -> PartitionSpec:
    """The spec that has these `dims`, and is unreduced and reduced as a type's sharding is."""
    own = model.explicit
    return spec_of(
        dims, (("unreduced", names_of(own.unreduced)), ("reduced", names_of(own.reduced)))
    )
