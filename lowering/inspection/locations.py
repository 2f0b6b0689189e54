"""The user's lines, carried through XLA in the names of operations.

XLA keeps an operation's name on whatever it makes of it, and joins the names of those that it
merges, where it would keep only one file and line. A name is `backward/head/model.py:12#3`: the
pass, scope, file and line for people, and a number by which the whole source is found again.
"""

import re
from collections.abc import Sequence

from txpr.source import Source

_LOCATION = re.compile(r' loc\("([\w.:/]*#\d+[\w/]*)"\)')


def label(source: Source) -> str:
    """What a profile calls an operation that comes from `source`."""
    parts = "backward" if source.is_backward else "", source.scope, source.file_and_line
    return "/".join(filter(None, parts))


class Locations:
    """The names that one module gives to source lines."""

    def __init__(self) -> None:
        self._names: dict[Source, str] = {}

    def _name(self, source: Source) -> str:
        if source not in self._names:
            prefix = re.sub(r"[^\w.:/]", "_", label(source), flags=re.ASCII)
            self._names[source] = f"{prefix}#{len(self._names)}"
        return self._names[source]

    def of(self, source: Source) -> str:
        """The `loc(...)` to write after an operation that comes from `source`."""
        return f' loc("{self._name(source)}")'

    def of_argument(self, first_use: Source | None) -> str:
        """The `loc(...)` to write after an argument, which names the line that first uses it."""
        return f' loc("{self._name(first_use)}/argument")' if first_use else ""

    @property
    def sources(self) -> tuple[Source, ...]:
        return tuple(self._names)


def is_located(line: str) -> bool:
    """Whether a line of StableHLO ends with a `loc(...)`."""
    return line.endswith('")')


def without_locations(text: str) -> str:
    return _LOCATION.sub("", text)


def sources_by_line(text: str, sources: Sequence[Source]) -> list[tuple[Source, ...]]:
    """For each line of StableHLO, its source, or else that of the next line at its depth.

    MLIR writes the location of an operation with regions at its end, but readers look at its start.
    """
    found = []
    coming: dict[int, tuple[Source, ...]] = {}
    for line in reversed(text.splitlines()):
        last = _LOCATION.search(line, max(line.rfind(" loc("), 0))
        indent = len(line) - len(line.lstrip())
        coming = {depth: later for depth, later in coming.items() if depth <= indent}
        own = sources_named(last[1], sources, False) if last else ()
        coming[indent] = own or coming.get(indent, ())
        found.append(coming[indent])
    return found[::-1]


def sources_named(name: str, sources: Sequence[Source], loosely: bool) -> tuple[Source, ...]:
    """The sources in a name that XLA gives back.

    One before a slash counts only `loosely`: it is a caller, or the first use of an argument.
    """
    numbers = re.findall(r"#(\d+)", name)[-1:] if loosely else re.findall(r"#(\d+)\b(?!/)", name)
    return tuple(dict.fromkeys(sources[n] for n in map(int, numbers) if n < len(sources)))
