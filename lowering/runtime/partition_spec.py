"""Saying which mesh axes cut which dimensions of an array."""

from __future__ import annotations

import enum
import functools
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

from txpr.errors import ShardingError
from txpr.mesh import OpenDims

# A spec's "unreduced" axes and its "reduced" ones, where it has any.
Marks: TypeAlias = tuple[tuple[str, tuple[str, ...]], ...]


class _Unconstrained(enum.Enum):
    UNCONSTRAINED = enum.auto()

    def __repr__(self) -> str:
        return self.name


class PartitionSpec:
    """For each dimension of an array: a mesh axis that cuts it, several, or None.

    Dimensions at the end may be left out. `UNCONSTRAINED` leaves one to the compiler. Along
    `unreduced` axes, a `shard_map` sees terms that add up to the array. Elsewhere the compiler
    decides when a sum is taken, so these and `reduced` axes only repeat the array.
    """

    UNCONSTRAINED = _Unconstrained.UNCONSTRAINED

    def __init__(
        self, *partitions: Any, unreduced: Iterable[str] = (), reduced: Iterable[str] = ()
    ) -> None:
        self.unreduced, self.reduced = frozenset(unreduced), frozenset(reduced)
        self._partitions = tuple(
            self.UNCONSTRAINED if x is None else x if len(x) > 1 else x[0] if x else None
            for x in map(_as_names, partitions)
        )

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
        return self._partitions.index(entry)

    def count(self, entry: Any) -> int:
        return self._partitions.count(entry)

    def __add__(self, other: Iterable[Any]) -> PartitionSpec:
        return PartitionSpec(*self, *other)

    def __radd__(self, other: Iterable[Any]) -> PartitionSpec:
        return PartitionSpec(*other, *self)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, tuple):
            return self._partitions == other
        return isinstance(other, PartitionSpec) and self.dims == other.dims

    def __hash__(self) -> int:
        return hash(self.dims)

    def __repr__(self) -> str:
        marks = [f"{mark}={{{', '.join(map(repr, x))}}}" for mark, x in self.marks]
        return f"P({', '.join([*map(repr, self._partitions), *marks])})"


def _as_names(entry: Any) -> tuple[str, ...] | None:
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
    entries = (PartitionSpec.UNCONSTRAINED if x is None else x for x in dims)
    return PartitionSpec(*entries, **dict(marks))
