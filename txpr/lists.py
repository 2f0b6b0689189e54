"""Taking operand lists apart and putting them together."""

import itertools
from collections.abc import Iterable, Sequence
from typing import TypeVar

from txpr.types import Flags

T = TypeVar("T")
U = TypeVar("U")


def chosen(items: Iterable[T], flags: Iterable[bool]) -> list[T]:
    """The items whose flag is true."""
    return [item for item, flag in zip(items, flags, strict=True) if flag]


def others(items: Iterable[T], flags: Iterable[bool]) -> list[T]:
    """The items whose flag is false."""
    return [item for item, flag in zip(items, flags, strict=True) if not flag]


def merge(flags: Iterable[bool], flagged: Iterable[T], rest: Iterable[U]) -> list[T | U]:
    """Undo `chosen` and `others`."""
    flagged, rest = iter(flagged), iter(rest)
    return [next(flagged) if flag else next(rest) for flag in flags]


def spread(flags: Iterable[bool], flagged: Iterable[T], filler: U) -> list[T | U]:
    """Undo `chosen`, with `filler` at the other positions."""
    return merge(flags, flagged, itertools.repeat(filler))


def split_list(items: Sequence[T], *counts: int) -> list[tuple[T, ...]]:
    """Consecutive groups of the given lengths, and a last one with the rest."""
    edges = [0, *itertools.accumulate(counts), len(items)]
    return [tuple(items[start:stop]) for start, stop in itertools.pairwise(edges)]


def either(a: Iterable[bool], b: Iterable[bool]) -> Flags:
    """The elementwise `or` of two lists of flags."""
    return tuple(x or y for x, y in zip(a, b, strict=True))


def without(items: Iterable[T], positions: Sequence[int]) -> tuple[T, ...]:
    """The items that are not at `positions`."""
    return tuple(item for i, item in enumerate(items) if i not in positions)


def with_ones(shape: Iterable[int], axes: Sequence[int]) -> tuple[int, ...]:
    """The shape of a reduction over `axes` that keeps them."""
    return tuple(1 if i in axes else size for i, size in enumerate(shape))


def at(items: Sequence[T], positions: Iterable[int]) -> tuple[T, ...]:
    """The items at `positions`."""
    return tuple(items[i] for i in positions)


def inverse(permutation: Sequence[int]) -> tuple[int, ...]:
    """The permutation that undoes this one."""
    return tuple(sorted(range(len(permutation)), key=permutation.__getitem__))


def moving(rank: int, sources: Sequence[int], destinations: Sequence[int]) -> tuple[int, ...]:
    """The permutation that takes axes to their `destinations`, and keeps the others in order."""
    order = list(without(range(rank), sources))
    for destination, axis in sorted(zip(destinations, sources, strict=True)):
        order.insert(destination, axis)
    return tuple(order)


def shifted(axes: Iterable[int], by: int = 1) -> tuple[int, ...]:
    return tuple(axis + by for axis in axes)
