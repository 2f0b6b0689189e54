"""The user's lines, carried through XLA in the names of operations.

XLA keeps an operation's name on whatever it makes of it, and joins the names of those that it
merges, where it would keep only one file and line. A name is `model.py:12#3`: the place for people,
and a number by which the whole source is found again.
"""

import re
from collections.abc import Sequence

from txpr.source import Source


class Locations:
    """Those of one module."""

    def __init__(self) -> None:
        self._spelled: dict[Source, str] = {}

    def of(self, source: Source) -> str:
        """What to write after an operation."""
        if source not in self._spelled:
            place = re.sub(r"[^\w.:]", "_", source.place, flags=re.ASCII)
            self._spelled[source] = f' loc("{place}#{len(self._spelled)}")'
        return self._spelled[source]

    @property
    def sources(self) -> tuple[Source, ...]:
        return tuple(self._spelled)


def is_located(line: str) -> bool:
    return line.endswith('")')


def sources_named(name: str, sources: Sequence[Source]) -> tuple[Source, ...]:
    """The sources in a name that XLA gives back. What stands before a slash is a caller."""
    numbers = re.findall(r"#(\d+)\b(?!/)", name) or re.findall(r"#(\d+)", name)[-1:]
    return tuple(dict.fromkeys(sources[n] for n in map(int, numbers) if n < len(sources)))
