"""`plax cost`: where the arithmetic, the memory and the communication go."""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from plax.cli import cost_on_gpus, measures, target
from plax.cli.ledger import Ledger, added, grouped, location
from plax.cli.output import (
    HEADINGS,
    Report,
    declare_json,
    in_bytes,
    in_thousands,
    table,
)
from plax.cli.tables import BYTES, VALUE, Tables, declare_rows
from txpr.inspection.accounts import Held, operations, residuals
from txpr.inspection.places import attributed
from txpr.tape import Tape
from txpr.text.printer import one_line

EXAMPLES = """
plax cost model.py:loss 'f32[4,2]' 'f32[8,4]' --by primitive
plax cost model.py:loss --args model.py:make_args --transform grad --sort peak
plax cost model.py:loss 'f32[4,2]' 'f32[8@data,4]' --mesh data=4 --transform grad
plax cost model.py:loss 'f32[4,2]' 'f32[8@data,4]' --mesh data=8 --for h100
"""
_COLUMNS = {"flops": "flops", "bytes": "bytes", "peak": "peak_bytes"}


def declare(parser: argparse.ArgumentParser) -> None:
    target.declare(parser)
    parser.add_argument(
        "--by", choices=("line", "scope", "primitive"), default="line", help="what a row is"
    )
    parser.add_argument("--sort", choices=_COLUMNS, default="flops", help="the column to sort by")
    declare_rows(parser)
    parser.add_argument(
        "--stage", default="transformed", help="the tape to count; by default that before tuning"
    )
    cost_on_gpus.declare(parser)
    declare_json(parser)


def run(arguments: argparse.Namespace) -> Report:
    if arguments.card:
        return cost_on_gpus.run(arguments)
    program = target.load(arguments)
    stage = program.resolve(arguments.stage)
    ledger = Ledger(program, stage)
    tape, passes = ledger.tape, program.traced(stage).forward_passes
    kept = [x for forward, *counts in passes for x in residuals(attributed(forward).tape, *counts)]
    rows = sorted(
        _rows(ledger, arguments.by, arguments.depth),
        key=lambda x: (-x[_COLUMNS[arguments.sort]], -x["bytes"]),
    )
    data = {
        "name": tape.name,
        "stage": arguments.stage,
        **ledger.totals(),
        "by": arguments.by,
        "rows": rows,
        "kept_bytes": sum(x.bytes for x in kept) if passes else None,
        "kept": _kept(kept) if passes else None,
        **measures.by_xla(program, arguments.stage),
    }
    if arguments.mesh is not None and data["xla"] and data["collectives"] is None:
        raise measures.nothing_is_sharded()
    printer = _Printer(data, Tables(program.sources, arguments.top or None))
    when = "before tuning" if stage in program.steps else f"at {arguments.stage}"
    title = f"{one_line(tape.name)}, {when}"
    return Report("\n".join([title, *printer.lines(tape)]), data, colours=HEADINGS)


def _rows(ledger: Ledger, by: str, depth: int) -> Iterator[dict[str, Any]]:
    """The FLOPs, bytes and peak memory, totalled `by` line, scope or primitive."""
    for record, charges in grouped(ledger.charges, by, depth):
        total = added(x.amounts for x in charges)
        yield {**record, **{x: total[x] for x in ("operations", *_COLUMNS.values())}}


def _kept(values: list[Held]) -> list[dict[str, Any]]:
    """The values saved for the backward pass, grouped by line, primitive and type."""
    groups: defaultdict[Any, list[Held]] = defaultdict(list)
    for x in values:
        groups[x.op.name, x.value.type, x.op.source and x.op.source[:2]].append(x)
    records = [
        {
            "operation": name,
            "type": str(type),
            "count": sum(x.copies for x in group),
            "bytes": sum(x.bytes for x in group),
            **location(group[0].op.source),
        }
        for (name, type, _), group in groups.items()
    ]
    return sorted(records, key=lambda x: -x["bytes"])


class _Printer:
    """Writes the data of the JSON report as text."""

    def __init__(self, data: dict[str, Any], tables: Tables) -> None:
        self._data, self._tables = data, tables

    def lines(self, tape: Tape) -> Iterator[str]:
        yield from self._totals(tape)
        data = self._data
        yield f"\nBy {data['by']}"
        yield from self._tables.of(
            data["rows"],
            [
                ("FLOPs", lambda x: in_thousands(x["flops"])),
                ("share", lambda x: f"{x['flops'] / (data['flops'] or 1):.0%}"),
                BYTES,
                ("at peak", lambda x: in_bytes(x["peak_bytes"])),
            ],
            ">>>>",
        )
        if data["kept"] is not None:
            yield f"\nKept for the backward pass, besides arguments: {in_bytes(data['kept_bytes'])}"
            yield from self._tables.of(
                data["kept"], [BYTES, VALUE, ("from", lambda x: x["operation"])], "><<"
            )
        yield from self._tables.of_collectives(data)

    def _totals(self, tape: Tape) -> Iterator[str]:
        data, xla = self._data, self._data["xla"]
        rows = [("", "plax", "XLA" if data["collectives"] is None else "XLA, each device")]
        for title, key, show in [
            ("FLOPs", "flops", in_thousands),
            ("bytes read and written", "bytes", in_bytes),
            ("peak memory", "peak_bytes", in_bytes),
            ("  of which arguments", "argument_bytes", in_bytes),
        ]:
            rows.append((title, show(data[key]), show(xla[key]) if xla else "-"))
        yield from table(rows, "<>>")
        loops = [op for op in operations(tape) if op.name in ("scan", "while")]
        if loops:
            yield "  XLA counts the body of a loop once."
        if any(op.params.get("max_steps", 0) is None for op in loops):
            yield "  So does plax, for a while loop without max_steps."
        if not xla:
            yield f"  XLA gives no figures: {data['xla_error']}"
