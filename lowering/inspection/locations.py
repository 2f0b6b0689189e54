"""The user's lines, carried through XLA in the names of operations.

XLA keeps an operation's name on whatever it makes of it, and joins the names of those that it
merges, where it would keep only one file and line. A name is `model.py:12#3`: the file and line for
people, and a number by which the whole source is found again.
"""

import re
from collections.abc import Sequence

from txpr.source import Source


class Locations:
    """The names that one module gives to source lines."""

    def __init__(self) -> None:
        self._names: dict[Source, str] = {}

    def _name(self, source: Source) -> str:
        if source not in self._names:
            prefix = re.sub(r"[^\w.:]", "_", source.file_and_line, flags=re.ASCII)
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


def sources_named(name: str, sources: Sequence[Source], loosely: bool) -> tuple[Source, ...]:
    """The sources in a name that XLA gives back.

    One before a slash counts only `loosely`: it is a caller, or the first use of an argument.
    """
    numbers = re.findall(r"#(\d+)", name)[-1:] if loosely else re.findall(r"#(\d+)\b(?!/)", name)
    return tuple(dict.fromkeys(sources[n] for n in map(int, numbers) if n < len(sources)))
