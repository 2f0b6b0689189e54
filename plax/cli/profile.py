"""`plax profile`: where the time of a step goes, by the user's own lines and scopes."""

import argparse
import math
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence

import plax
from lowering import pipeline
from lowering.inspection.memory import Stored, held_at_peak
from plax._base.options import options
from plax.cli import measures, target
from plax.cli.errors import writing
from plax.cli.ledger import Charge, Record, added, grouped, line_names, location
from plax.cli.measuring import Measurement, Subject
from plax.cli.output import (
    HEADINGS,
    Report,
    declare_json,
    in_bytes,
    in_seconds,
    in_thousands,
    plural,
    table,
)
from plax.cli.samples import declare_seed
from plax.cli.shares import Kernel
from plax.cli.tables import BYTES, VALUE, Column, Tables, declare_rows
from plax.cli.timing import Stopwatch
from txpr.inspection.places import is_known
from txpr.memory import collector_paused
from txpr.text.printer import one_line

EXAMPLES = """
plax profile model.py:loss 'f32[512,512]' 'f32[256,512]' --transform grad
plax profile train.py:step --args train.py:make_args --trace profiles
plax profile model.py:loss 'f32[512,512]' 'f32[256@data,512]' --mesh data=4 --json
"""
_OUTSIDE = "(calling and waiting)"
_MAX_LINES_OF_KERNEL = 3


def declare(parser: argparse.ArgumentParser) -> None:
    target.declare(parser)
    declare_seed(parser)
    declare_rows(parser)
    parser.add_argument(
        "--trace", metavar="FOLDER", help="also write XLA's profile, for Perfetto or XProf"
    )
    declare_json(parser)


def run(arguments: argparse.Namespace) -> Report:
    if arguments.trace:
        with writing(arguments.trace):
            os.makedirs(arguments.trace, exist_ok=True)
    program = target.load(arguments)
    plax.devices()  # starting XLA is no part of any of these times
    watch = Stopwatch()
    program.traced()
    watch.lap("trace")
    if arguments.mesh is not None and program.partition is None:
        raise measures.nothing_is_sharded()
    tape = program.attributed()
    passes = pipeline.passes(program.target, options.tuning, None, program.partition)
    watch.restart()
    with collector_paused():
        for step in passes:
            tape = step.run(tape)
            watch.lap(step.name)
    subject = Subject(program, tape, arguments.seed, watch)
    measured = subject.measure(arguments.trace)
    data = {
        "name": tape.name,
        "devices": subject.devices,
        "step_seconds": measured.seconds,
        "best_step_seconds": min(measured.times),
        "steps": len(measured.times),
        "profiled_step_seconds": measured.profiled_seconds,
        **{f"{by}s": _ranked(measured, by, arguments.depth) for by in ("line", "scope")},
        "kernels": _kernels(measured.kernels),
        **_memory(subject),
        "first_result": _first_result(watch.laps, subject.first_seconds),
    }
    lines = _lines(data, Tables(program.sources, arguments.top or None))
    return Report("\n".join(lines), data, colours=HEADINGS)


def _figures(charges: Sequence[Charge]) -> Record:
    total = added(x.amounts for x in charges)
    seconds = float(total["seconds"])
    figures: Record = {"seconds": seconds}
    for name in ("flops", "bytes"):
        amount = None if math.isnan(total[name]) else round(total[name])
        figures[name] = amount
        figures[f"{name}_per_second"] = amount / seconds if amount is not None and seconds else None
    return figures


def _ranked(measured: Measurement, by: str, depth: int) -> list[Record]:
    """A record for each line or scope, and one for the time in which no kernel runs."""

    def record(start: Record, charges: Sequence[Charge]) -> Record:
        backward = [x for x in charges if x.source and x.source.is_backward]
        forward = [x for x in charges if not (x.source and x.source.is_backward)]
        passes = {"forward": _figures(forward), "backward": _figures(backward)}
        return {**start, **_figures(charges), **passes}

    records = [record(*group) for group in grouped(measured.charges, by, depth)]
    rest = max(0.0, measured.seconds - sum(x["seconds"] for x in records))
    outside = record({"name": _OUTSIDE, **(location(None) if by == "line" else {})}, [])
    return sorted([*records, {**outside, "seconds": rest}], key=lambda x: -x["seconds"])


def _kernels(kernels: Sequence[Kernel]) -> list[Record]:
    """The kernels, with those of one kind and the same lines together, as in repeated layers."""
    names = line_names(source for x in kernels for source in x.sources)
    groups = defaultdict(list)
    for x in kernels:
        lines = tuple(dict.fromkeys(names[source] for source in x.sources if is_known(source)))
        groups[x.kind, lines, bool(x.sources) and x.sources[0].is_backward].append(x)
    records: list[Record] = [
        {
            "kind": kind,
            "lines": lines,
            "is_backward": is_backward,
            "seconds": sum(x.seconds for x in group),
            "runs": round(sum(x.runs for x in group)),
        }
        for (kind, lines, is_backward), group in groups.items()
    ]
    return sorted(records, key=lambda x: -x["seconds"])


def _memory(subject: Subject) -> Record:
    """XLA's total for one device, and the values that are alive at the peak."""
    memory, slab = subject.runnable.executable.memory(), subject.runnable.module.slab_bytes
    arrays = held_at_peak(subject.compiled, subject.numbered.tape, has_slab=slab > 0)
    names = line_names(x.source for x in arrays if x.source)
    groups: defaultdict[tuple[str, str], list[Stored]] = defaultdict(list)
    for x in arrays:
        groups[names[x.source] if x.source else "(unknown)", x.type].append(x)
    records = [
        {
            "name": name,
            **location(group[0].source),
            "type": type,
            "count": len(group),
            "bytes": sum(x.bytes for x in group),
        }
        for (name, type), group in groups.items()
    ]
    return {
        "peak_bytes": measures.peak_bytes(memory) + slab,
        "argument_bytes": memory.argument_size_in_bytes,
        "at_peak": sorted(records, key=lambda x: -x["bytes"]),
    }


def _first_result(laps: dict[str, float], first_seconds: float) -> Record:
    passes = dict(laps)
    others = {f"{name}_seconds": passes.pop(name) for name in ("trace", "emit", "compile")}
    total = sum(laps.values()) + first_seconds
    return {"seconds": total, **others, "pass_seconds": passes, "run_seconds": first_seconds}


def _lines(data: Record, tables: Tables) -> Iterator[str]:
    """The `data` of the JSON report as text."""
    step, on = data["step_seconds"], f" on {data['devices']} devices" if data["devices"] > 1 else ""
    yield (
        f"{one_line(data['name'])}: {in_seconds(step)} a step{on}, "
        f"the median of {plural(data['steps'], 'run')}"
    )
    profiled = in_seconds(data["profiled_step_seconds"])
    yield f"Kernels are timed under XLA's profiler, in steps of {profiled}, and scaled to add up."
    shared = sum(x["seconds"] for x in data["kernels"] if len(x["lines"]) > 1) / step
    if shared >= 0.01:
        yield f"{shared:.0%} is in kernels of several lines, whose shares are estimates."
    times: list[Column] = [
        ("time", lambda x: in_seconds(x["seconds"])),
        ("share", lambda x: f"{x['seconds'] / step:.0%}"),
    ]
    columns = [*times]
    if any(x["backward"]["seconds"] for x in data["lines"]):
        columns += map(_pass_column, ("forward", "backward"))
    columns += [
        ("FLOP/s", lambda x: in_thousands(rate) if (rate := x["flops_per_second"]) else "-"),
        ("bytes/s", lambda x: in_bytes(rate) if (rate := x["bytes_per_second"]) else "-"),
    ]
    for by in ("line", "scope"):
        yield f"\nBy {by}"
        yield from tables.of(data[f"{by}s"], columns, ">" * len(columns))
    if data["kernels"]:
        yield "\nBy kernel"
        columns = [*times, ("runs", lambda x: f"{x['runs']:,}"), ("kind", lambda x: x["kind"])]
        named = [{**x, "name": _kernel_name(x)} for x in data["kernels"]]
        yield from tables.of(named, columns, ">>><")
    yield (
        f"\nPeak memory{on and ' of each device'}: {in_bytes(data['peak_bytes'])}, "
        f"of which arguments {in_bytes(data['argument_bytes'])}"
    )
    yield from tables.of(data["at_peak"], [BYTES, VALUE], "><")
    yield from _first_result_lines(data["first_result"])


def _pass_column(name: str) -> Column:
    return name, lambda x: in_seconds(x[name]["seconds"]) if x[name]["seconds"] else "-"


def _kernel_name(kernel: Record) -> str:
    first, others = kernel["lines"][:_MAX_LINES_OF_KERNEL], kernel["lines"][_MAX_LINES_OF_KERNEL:]
    more = f" and {len(others)} more" if others else ""
    return f"{', '.join(first)}{more}{' (backward)' if kernel['is_backward'] else ''}"


def _first_result_lines(first: Record) -> Iterator[str]:
    passes = first["pass_seconds"]
    parts = {
        "tracing and transforms": first["trace_seconds"],
        "passes": sum(passes.values()),
        **{f"  {name}": seconds for name, seconds in passes.items()},
        "writing StableHLO": first["emit_seconds"],
        "XLA's compiler": first["compile_seconds"],
        "the first run": first["run_seconds"],
    }
    yield f"\nTo a first result, with no cache: {in_seconds(first['seconds'])}"
    shares = ((in_seconds(x), f"{x / first['seconds']:.0%}", name) for name, x in parts.items())
    yield from table(shares, ">><")
