"""Saying which mesh axes cut which dimensions of an array."""

from __future__ import annotations

import enum
from collections.abc import Iterable, Iterator
from typing import Any

from txpr.errors import ShardingError
from txpr.mesh import OpenDims


class _Unconstrained(enum.Enum):
    UNCONSTRAINED = enum.auto()

    def __repr__(self) -> str:
        return self.name


class PartitionSpec:
    """For each dimension of an array: a mesh axis that cuts it, several, or None.

    Dimensions at the end may be left out. `UNCONSTRAINED` leaves one to the compiler. So is the
    time at which a sum is taken left to it: `unreduced` and `reduced` axes only repeat the array.
    """

    UNCONSTRAINED = _Unconstrained.UNCONSTRAINED

    def __init__(
        self, *partitions: Any, unreduced: Iterable[str] = (), reduced: Iterable[str] = ()
    ) -> None:
        self.unreduced, self.reduced = frozenset(unreduced), frozenset(reduced)
        dims = list(map(_as_names, partitions))
        self._partitions = tuple(
            self.UNCONSTRAINED if x is None else x if len(x) > 1 else x[0] if x else None
            for x in dims
        )
        while dims and dims[-1] == ():
            dims.pop()
        self._dims: OpenDims = tuple(dims)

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
        return isinstance(other, PartitionSpec) and self._dims == other._dims

    def __hash__(self) -> int:
        return hash(self._dims)

    def __repr__(self) -> str:
        return f"P({', '.join(map(repr, self._partitions))})"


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


def spec_of(dims: OpenDims) -> PartitionSpec:
    return PartitionSpec(*(PartitionSpec.UNCONSTRAINED if x is None else x for x in dims))
