"""What the page knows of a program. Its parts refer to one another by position.

files      {name, lines}
locations  [file, line, scope, function]
stages     {name, rows, blocks, previous, removed}; without rows and blocks if it changed nothing
mlir       {text, row}, where the row is in the last stage
"""

import itertools
import os
from collections import Counter
from typing import Any

from plax.cli.listings import stablehlo
from plax.cli.program import Program
from txpr.cost import cost
from txpr.inspection.accounts import entries, region_run
from txpr.inspection.difference import compare
from txpr.source import Source
from txpr.tape import Op, Tape
from txpr.text.printer import Block, Listing, one_line
from txpr.values import Value

_MAX_COLUMNS = 600
# Of a file that cannot be read, there is a blank line for each up to the last that is named.
_MAX_BLANK_LINES = 100_000


def describe(program: Program) -> dict[str, Any]:
    locations: dict[Source, int] = {}
    stages: list[dict[str, Any]] = []
    before, rows = None, None
    for name in (*program.steps, *program.passes):
        stage = _Stage(program.tape(name), locations)
        own = {} if stage.rows == rows else {"rows": stage.rows, "blocks": stage.blocks}
        stages.append({"name": name, **own, **(stage.changes(before) if before else {})})
        before, rows = stage, stage.rows
    mlir = _mlir(program, stage)
    files = {file: i for i, file in enumerate(dict.fromkeys(x.file for x in locations))}
    return {
        "title": one_line(program.tape("traced").name),
        "start": [*program.steps].index(program.last_step),
        "files": [_file(program, file, locations) for file in files],
        "locations": [[files[x.file], x.line, x.scope, x.function] for x in locations],
        "stages": stages,
        "mlir": mlir,
    }


def _short(text: str) -> str:
    return text if len(text) <= _MAX_COLUMNS else f"{text[:_MAX_COLUMNS]} ..."


def _file(program: Program, file: str, locations: dict[Source, int]) -> dict[str, Any]:
    name, lines = os.path.basename(file), program.sources.lines(file)
    if not lines:
        last = max(x.line for x in locations if x.file == file)
        name, lines = f"{name} (not found)", [""] * min(last, _MAX_BLANK_LINES)
    return {"name": name, "lines": [_short(line.rstrip().expandtabs(4)) for line in lines]}


class _Stage:
    """A row for each line of a tape's text, the regions one after another."""

    def __init__(self, tape: Tape, locations: dict[Source, int]) -> None:
        self.tape, self.listing, self._locations = tape, Listing(tape), locations
        blocks = self.listing.blocks
        starts = itertools.accumulate((len(x.lines) for x in blocks.values()), initial=0)
        self.starts = dict(zip(blocks, starts, strict=False))
        self._numbers = {key: i for i, key in enumerate(blocks)}
        self._times: Counter[int] = Counter()
        self._count_runs(tape, 1)
        self.rows: list[dict[str, Any]] = []
        self.blocks = [self._add(block) for block in blocks.values()]

    def _count_runs(self, tape: Tape, times: int) -> None:
        self._times[id(tape)] += times
        for inner in filter(None, map(region_run, tape.ops)):
            self._count_runs(inner[0], times * inner[1])

    def _add(self, block: Block) -> dict[str, Any]:
        start, tape = len(self.rows), block.tape
        self.rows.append({"text": _short(block.lines[0]), "isHeader": True})
        if tape is None:
            return {}
        # A value comes from a row, or if the number is negative, from an input.
        makers: dict[Value, int] = {x: -1 - i for i, x in enumerate(tape.inputs)}

        def uses(values: tuple[Value, ...]) -> list[int]:
            return list(dict.fromkeys(makers[x] for x in values if x in makers))

        for op, line in zip(tape.ops, block.lines[1:], strict=False):
            facts = self._facts(op, self._times[id(tape)])
            self.rows.append({"text": _short(line), "uses": uses(op.operands), **facts})
            makers.update(dict.fromkeys(op.results, len(self.rows) - 1))
        self.rows.append({"text": _short(block.lines[-1]), "uses": uses(tape.outputs)})
        inputs = [[block.names[x], str(x.type)] for x in tape.inputs]
        return {"name": block.name, "start": start, "end": len(self.rows) - 1, "inputs": inputs}

    def _facts(self, op: Op, times: int) -> dict[str, Any]:
        flops, moved = cost(op)
        if inner := region_run(op):
            moved = sum(x.bytes for x in entries(*inner))
        facts = {
            "op": op.name,
            "type": _short(", ".join(str(x.type) for x in op.results)),
            "flops": times * flops,
            "bytes": times * moved,
            "size": sum(x.type.nbytes for x in op.results) if times else 0,
        }
        if op.source:
            facts["location"] = self._locations.setdefault(op.source, len(self._locations))
        if op.regions:
            facts["regions"] = [self._numbers[id(x)] for x in op.regions if isinstance(x, Tape)]
        return facts

    def changes(self, before: "_Stage") -> dict[str, Any]:
        """How this stage differs from the stage `before`.

        `previous` has each row's number in that stage, or -1 if the row is new. `removed` has a
        pair for each row that is gone: the row here that it would follow, and its number there.
        """
        previous, gone, last = [-1] * len(self.rows), {}, len(self.rows) - 1
        for old, new, rows in compare(before.listing, self.listing):
            old_start = before.starts[id(old.region)] if old else 0
            start = self.starts[id(new.region)] if new else last + 1
            after = start - 1
            for i, j in rows:
                if j is not None:
                    after = start + j
                    previous[after] = previous[after] if i is None else old_start + i
                elif i is not None:
                    gone[old_start + i] = after
        return {"previous": previous, "removed": [[after, row] for row, after in gone.items()]}


def _mlir(program: Program, last: _Stage) -> list[dict[str, Any]]:
    """The StableHLO lines of the `last` stage, each with the row of the operation behind it.

    To find those, the tape is emitted with row numbers in place of source lines.
    """
    numbered: dict[int, Tape] = {}

    def with_rows(tape: Tape) -> Tape:
        if id(tape) not in numbered:
            ops = [
                op._replace(
                    source=Source("row", row),
                    regions=tuple(with_rows(x) if isinstance(x, Tape) else x for x in op.regions),
                )
                for row, op in enumerate(tape.ops, last.starts[id(tape)] + 1)
            ]
            numbered[id(tape)] = Tape(tape.name, tape.inputs, ops, tape.outputs)
        return numbered[id(tape)]

    tape = with_rows(last.tape)
    lines = []
    for text, sources in stablehlo(program.emit(tape), tape):
        line: dict[str, Any] = {"text": _short(text)}
        if sources and sources[0].file == "row":
            line["row"] = sources[0].line
        lines.append(line)
    return lines
