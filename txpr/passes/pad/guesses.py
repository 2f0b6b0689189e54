"""Which sizes and numbers of a tape vary: guessed at first, and then learnt from other tapes."""

from collections.abc import Callable, Hashable, Sequence

from txpr.types import Shape

# Once each size has ranged this far, what has not changed with them is taken to be fixed.
_TELLING_RANGE = 4
_VARIES = object()


class Guesses:
    """What the tapes with one outline have shown. A `place` names one of their sizes or numbers."""

    def __init__(self) -> None:
        self._first: dict[Hashable, Hashable] = {}
        self._changed: set[Hashable] = set()
        self._ranges: list[tuple[int, int]] = []
        self._choices: dict[Shape, Choices] = {}

    def for_sizes(self, sizes: Sequence[int], buckets: Shape) -> "Choices":
        """The choices for a tape whose varying axes have these `sizes`, and these `buckets`."""
        ranges = self._ranges or [(size, size) for size in sizes]
        pairs = zip(ranges, sizes, strict=True)
        self._ranges = [(min(low, size), max(high, size)) for (low, high), size in pairs]
        return self._choices.setdefault(buckets, Choices(self))

    def note(self, place: Hashable, value: Hashable) -> None:
        if self._first.setdefault(place, value) != value:
            self._changed.add(place)

    def guess(self, place: Hashable, is_likely: Callable[[], bool]) -> bool:
        """Whether what is at `place` varies: by what has been noted, or else by `is_likely`."""
        if place in self._changed:
            return True
        return any(high - low < _TELLING_RANGE for low, high in self._ranges) and is_likely()


class Choices:
    """What has been chosen for one bucket. A choice stands until a tape contradicts it."""

    def __init__(self, guesses: Guesses) -> None:
        self._guesses = guesses
        self._values: dict[Hashable, Hashable] = {}
        self._capacities: dict[Hashable, int] = {}

    def forget(self) -> None:
        """Choose anew for the next tape."""
        self._values.clear()
        self._capacities.clear()

    def varies(self, place: Hashable, value: Hashable, is_likely: Callable[[], bool]) -> bool:
        """Whether to keep `value`, which this tape has at `place`, off the padded tape."""
        self._guesses.note(place, value)
        if place not in self._values:
            self._values[place] = _VARIES if self._guesses.guess(place, is_likely) else value
        elif self._values[place] != value:
            self._values[place] = _VARIES
        return self._values[place] is _VARIES

    def capacity(self, place: Hashable, size: int, estimate: Callable[[], int]) -> int:
        """The size to pad the axis at `place` to: the same as before, if that is enough."""
        if (before := self._capacities.get(place, 0)) < size:
            self._capacities[place] = max(estimate(), size, 2 * before)
        return self._capacities[place]
