"""A program's costs by line, scope or operation. Every command and the page take them from here."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import PurePath
from typing import Any, NamedTuple

from plax.cli.errors import shown
from plax.cli.program import Program
from txpr.inspection.accounts import Entry, entries, peak
from txpr.inspection.places import UNKNOWN, attributed, is_known, numbered
from txpr.passes.inline import inline
from txpr.passes.simplify import simplify
from txpr.source import Source

Record = dict[str, Any]


class Charge(NamedTuple):
    """Some amounts, such as "flops", that are due to one operation."""

    source: Source | None
    primitive: str
    amounts: Record


class Ledger:
    """What the operations of one stage cost.

    Attributes:
        written: The stage's tape.
        numbered: Its operations, whose numbers are in the sources of the `charges`.
        tape: What is counted. It lacks repeated and unused operations, as any compiler drops them.
    """

    def __init__(self, program: Program, stage: str) -> None:
        stage = program.resolve(stage)
        is_step, self.written = stage in program.steps, program.as_written(stage)
        self.numbered = attributed(self.written, UNKNOWN) if is_step else numbered(self.written)
        self.tape = self.numbered.tape
        if is_step or stage == "inline":
            self.tape = simplify(inline(self.tape))
        self.charges = [Charge(x.op.source, x.op.name, _amounts(x)) for x in entries(self.tape)]
        self.charges += [
            Charge(x.op.source, x.op.name, {"peak_bytes": x.bytes}) for x in peak(self.tape).held
        ]
        self.argument_bytes = sum(x.type.nbytes for x in (*self.tape.inputs, *self.tape.constants))

    def totals(self) -> dict[str, int]:
        total = added(x.amounts for x in self.charges)
        return {
            "flops": total["flops"],
            "bytes": total["bytes"],
            "peak_bytes": self.argument_bytes + total["peak_bytes"],
            "argument_bytes": self.argument_bytes,
        }


def _amounts(entry: Entry) -> Record:
    size = sum(x.type.nbytes for x in entry.op.results)
    return {"operations": 1, "flops": entry.flops, "bytes": entry.bytes, "size": size}


def added(amounts: Iterable[Record]) -> Counter[str]:
    total: Counter[str] = Counter()
    for x in amounts:
        total.update(x)
    return total


def location(source: Source | None) -> Record:
    """The "file" and the "line" of a record in a report."""
    if source and is_known(source):
        return {"file": shown(source.file), "line": source.line}
    return {"file": None, "line": None}


def short_names(files: Iterable[str]) -> dict[str, str]:
    """For each of `files`, the shortest end of its path that no other has."""
    parts = {file: PurePath(os.path.abspath(file)).parts for file in files}
    names = {}
    for file, own in parts.items():
        length = 1
        while any(x != own and x[-length:] == own[-length:] for x in parts.values()):
            length += 1
        names[file] = str(PurePath(*own[-length:]))
    return names


def line_names(sources: Iterable[Source]) -> dict[Source, str]:
    """What a report calls the line of each of `sources`, such as `model.py:12`."""
    sources = set(sources)
    files = short_names({x.file for x in sources if is_known(x)})
    return {x: f"{files[x.file]}:{x.line}" if is_known(x) else "(unknown)" for x in sources}


def grouped(
    charges: Iterable[Charge], by: str, depth: int = 0
) -> Iterator[tuple[Record, list[Charge]]]:
    """The `charges` of each line, scope or primitive, after the start of its record.

    A scope that is nested deeper than a `depth` other than 0 counts as part of the one around it.
    """
    groups: defaultdict[str | Source, list[Charge]] = defaultdict(list)
    for x in charges:
        source = x.source or UNKNOWN
        if by == "line":
            groups[Source(source.file, source.line)].append(x)
        elif by == "scope":  # the function stands in for a named scope
            nameless = "(none)" if is_known(source) else "(unknown)"
            scope = "/".join(source.scope.split("/")[: depth or None])
            groups[scope or source.function or nameless].append(x)
        else:
            groups[x.primitive].append(x)
    names = line_names(key for key in groups if isinstance(key, Source))
    for key, group in groups.items():
        if isinstance(key, Source):
            yield {"name": names[key], **location(key)}, group
        else:
            yield {"name": key}, group
