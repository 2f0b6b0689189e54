"""Union and find, with path halving (Tarjan and van Leeuwen, 1984)."""

from collections.abc import Hashable
from typing import Generic, TypeVar

T = TypeVar("T", bound=Hashable)


class DisjointSets(Generic[T]):
    def __init__(self) -> None:
        self._parents: dict[T, T] = {}

    def find(self, x: T) -> T:
        """The element that stands for the set of `x`."""
        parents = self._parents
        while (parent := parents.get(x)) is not None:
            parents[x] = x = parents.get(parent, parent)
        return x

    def join(self, kept: T, other: T) -> None:
        """Unite two sets, for which the element of the first then stands."""
        kept, other = self.find(kept), self.find(other)
        if kept is not other:
            self._parents[other] = kept
