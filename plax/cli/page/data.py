"""What the page knows of a program. Its parts refer to one another by position.

files      {name, lines}
locations  {line, callers, comment, scope, functions, isBackward}; a line is "file:number"
origins    {outer, step, location} for each operation before the passes, by each way to reach it
stages     {name, added, removed}, and what `Stage.described` gives unless the tape is as before
mlir       {text, row}, where the row is in the last stage
"""

from collections.abc import Iterable

from plax.cli.ledger import Ledger, Record, short_names
from plax.cli.listings import stablehlo
from plax.cli.measuring import Measurement
from plax.cli.page.references import References, shortened
from plax.cli.page.stage import Stage
from plax.cli.program import Program
from txpr.inspection.difference import changes_in, compare
from txpr.inspection.places import number_of
from txpr.source import Source
from txpr.text.printer import one_line

# Of a file that cannot be read, there is a blank line for each up to the last that is named.
_MAX_BLANK_LINES = 100_000


def describe(program: Program, measured: Measurement | None) -> Record:
    references, names = References(), [*program.steps, *program.passes]
    stages: dict[str, Stage] = {}
    for before, name in zip([None, *names], names, strict=False):
        if before in program.passes and _is_same(program, before, name):
            continue
        ledger = Ledger(program, name)
        if name in program.steps:
            references.add_origins(ledger.numbered)
        stages[name] = Stage(ledger, references, is_step=name in program.steps)
    *_, last = stages.values()
    if measured:
        for name, stage in stages.items():
            is_linked_by_steps = name in program.steps and name != program.last_step
            stage.enter_times(measured.charges, last, is_linked_by_steps)
    records = _stages(names, stages)
    files = short_names(references.files)
    return {
        "title": one_line(program.as_written("traced").name),
        "start": names.index(program.last_step),
        "stepSeconds": measured and measured.seconds,
        "stages": records,
        "mlir": _mlir(program, last),
        "origins": references.origins,
        "locations": references.described_locations(files),
        "files": [_file(program, file, files[file], references.lines) for file in references.files],
    }


def _is_same(program: Program, before: str, after: str) -> bool:
    old, new = program.as_written(before), program.as_written(after)
    return (old.ops, old.outputs) == (new.ops, new.outputs)


def _stages(names: list[str], stages: dict[str, Stage]) -> list[Record]:
    records, before = [], None
    for name in names:
        record: Record = {"name": name, "added": [], "removed": []}
        if stage := stages.get(name):
            record |= stage.described()
            if before:
                added, removed = changes_in(compare(before.rows, stage.rows))
                record |= {"added": added, "removed": list(removed.items())}
            before = stage
        records.append(record)
    return records


def _file(program: Program, file: str, name: str, named: Iterable[Source]) -> Record:
    lines = program.sources.lines(file)
    if not lines:
        last = max(x.line for x in named if x.file == file)
        lines = [""] * min(last, _MAX_BLANK_LINES)
    texts = [shortened(line.rstrip().expandtabs(4)) for line in lines]
    return {"name": name, "isFound": any(texts), "lines": texts}


def _mlir(program: Program, last: Stage) -> list[Record]:
    """The StableHLO lines of the `last` stage, each with the row of the operation behind it."""
    tape, lines = last.numbered.tape, []
    for text, sources in stablehlo(program.emit(tape), tape, any_letters=True):
        line: Record = {"text": shortened(text)}
        if sources and (number := number_of(sources[0])) is not None:
            line["row"] = last.row_of(number)
        lines.append(line)
    return lines
