"""The tables that all stages of the page refer to: files, locations and origins."""

from collections.abc import Mapping

from plax.cli.ledger import Record
from txpr.inspection.places import UNKNOWN, Numbered, is_known
from txpr.source import Origin, Source
from txpr.text.printer import one_line

_MAX_COLUMNS = 600


def shortened(text: str) -> str:
    return text if len(text) <= _MAX_COLUMNS else f"{text[:_MAX_COLUMNS]} ..."


class References:
    """Numbers what it is shown, each thing once.

    Attributes:
        first_origin: The position among the `origins` of the first place of the latest step.
    """

    def __init__(self) -> None:
        self.files: dict[str, int] = {}
        self.lines: set[Source] = set()
        self.origins: list[Record] = []
        self.first_origin = 0
        self._locations: dict[Source, int] = {}
        self._steps: dict[object, int] = {}

    def line(self, source: Source) -> str:
        self.lines.add(Source(source.file, source.line))
        return f"{self.files.setdefault(source.file, len(self.files))}:{source.line}"

    def location(self, source: Source | None) -> int | None:
        if not (source and is_known(source)):
            return None
        callers = tuple(filter(is_known, source.origin.callers if source.origin else ()))
        key = source._replace(origin=Origin(callers))
        if key not in self._locations:
            self._locations[key] = len(self._locations)
            for x in (*callers, source):
                self.line(x)
        return self._locations[key]

    def add_origins(self, step: Numbered) -> None:
        """Add the operations of the function as it is written, or after one more transform."""
        first = self.first_origin = len(self.origins)
        for place in step.places:
            source = place.source or UNKNOWN
            # An operation from a file, or from an earlier trace, has only its line to go by.
            key = source[:2], source.origin and source.origin.steps
            self.origins.append(
                {
                    "outer": None if place.outer is None else first + place.outer,
                    "step": self._steps.setdefault(key, len(self._steps)),
                    "location": self.location(source),
                }
            )

    def described_locations(self, file_names: Mapping[str, str]) -> list[Record]:
        def described(x: Source) -> Record:
            callers, name = x.origin.callers if x.origin else (), f"{file_names[x.file]}:{x.line}"
            return {
                "line": self.line(x),
                "callers": list(map(self.line, callers)),
                "comment": one_line(f"{name} in {x.scope}" if x.scope else name),
                "scope": x.scope,
                "functions": [y.function for y in (*callers, x) if y.function],
                "isBackward": x.is_backward,
            }

        return list(map(described, self._locations))
