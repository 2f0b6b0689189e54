"""The tables of `cost` and `profile`, whose rows end with a line of the user's program."""

import argparse
from collections.abc import Callable, Iterator, Sequence

from plax.cli.files import Sources
from plax.cli.ledger import Record
from plax.cli.output import count, in_bytes, plural, table
from txpr.source import Source
from txpr.text.printer import one_line

_MAX_CODE = 56

# A title, and the function that gives a record's cell.
Column = tuple[str, Callable[[Record], str]]

BYTES: Column = "bytes", lambda x: in_bytes(x["bytes"])
VALUE: Column = "value", lambda x: f"{x['count']} x {x['type']}".removeprefix("1 x ")


def declare_rows(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--top", type=count, default=12, metavar="N", help="rows in a table (default 12; 0 for all)"
    )
    parser.add_argument(
        "--depth", type=count, default=0, metavar="N", help="total named scopes down to this level"
    )


class Tables:
    """Writes the records of a JSON report as tables, each of at most `top` rows."""

    def __init__(self, sources: Sources, top: int | None) -> None:
        self._sources, self._top = sources, top

    def of(
        self, records: Sequence[Record], columns: Sequence[Column], alignments: str
    ) -> Iterator[str]:
        """A table of `records`: a cell for each of the `columns`, then the name and the code."""
        rows = [[*(title for title, _ in columns), "", ""]]
        for x in records[: self._top]:
            source = Source(x["file"], x["line"]) if x.get("file") else None
            code = self._sources.code(source)
            code = code if len(code) <= _MAX_CODE else f"{code[: _MAX_CODE - 3]}..."
            name = one_line(x.get("name") or (source.file_and_line if source else ""))
            rows.append([*(cell(x) for _, cell in columns), name, code])
        if records:
            yield from table(rows, f"{alignments}<<")
        if len(records) >= len(rows):
            yield f"  and {plural(len(records) + 1 - len(rows), 'more row')}; --top 0 shows all"

    def of_collectives(self, data: Record) -> Iterator[str]:
        """The section on the "collectives" of a report, if its program is on a mesh."""
        if data["collectives"] is not None:
            yield f"\nCollectives: {in_bytes(data['collective_bytes'])} on each device"
            columns: list[Column] = [
                ("kind", lambda x: x["kind"]),
                ("over", lambda x: one_line(",".join(x["axes"]))),
                BYTES,
                ("times", lambda x: "loop" if x["times"] is None else str(x["times"])),
            ]
            yield from self.of(data["collectives"], columns, "<<>>")
