"""`plax cost --for`: the memory, kernels and collectives of a program on GPUs that are absent."""

import argparse
import contextlib
import math
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from lowering import pipeline
from lowering.emit import Module, emit
from lowering.errors import PlatformError
from lowering.inspection.communication import collectives_in
from lowering.inspection.launches import Launch, launches_in
from lowering.runtime import client
from lowering.runtime.compile.deviceless import CARDS, absent_devices, compile_for
from lowering.target import Target
from plax._base.options import options
from plax.cli import measures, target
from plax.cli.errors import UsageError
from plax.cli.ledger import location
from plax.cli.output import HEADINGS, Report, in_bytes, table
from plax.cli.program import Program
from plax.cli.tables import Column, Tables
from txpr.mesh import size_of
from txpr.source import Source
from txpr.text.printer import one_line

# The share of a GPU's memory that XLA's allocator takes, unless this variable gives another.
_DEFAULT_SHARE, _SHARE_VARIABLE = 0.75, "XLA_CLIENT_MEM_FRACTION"
# The driver and NVIDIA's libraries need the rest.
_GREATEST_SHARE = 0.98


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--for",
        dest="card",
        type=str.lower,
        choices=CARDS,
        help="compile for these GPUs, which need not be present, and say whether it fits",
    )


def run(arguments: argparse.Namespace) -> Report:
    if (arguments.by, arguments.sort, arguments.stage) != ("line", "flops", "transformed"):
        raise UsageError("--for shows the compiled program, and takes no --by, --sort or --stage.")
    with contextlib.suppress(PlatformError):  # CPU devices make the mesh, however large it is
        client.configure("platform", "cpu")
    loader = target.Loader(arguments, is_attributed=True)
    _load_compiler(arguments.card)  # only now, as after that import of jax none could be served
    program = loader.load(arguments.target, arguments.words)
    if arguments.mesh is not None and program.partition is None:
        raise measures.nothing_is_sharded()
    data = _figures(program, arguments.card)
    lines = _lines(data, Tables(program.sources, arguments.top or None))
    return Report("\n".join(lines), data, colours=HEADINGS)


def _load_compiler(card: str) -> None:
    """Load the plugin, without the complaints of its libraries that there is no driver."""
    standard_error = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        absent_devices(card)
    except PlatformError as error:
        raise UsageError(error.message) from None
    finally:
        os.dup2(standard_error, 2)
        os.close(standard_error)


def _lowered(program: Program, count: int) -> Module:
    partition = program.partition
    for_cuda = Target("cuda", is_partitioned=count > 1, has_fused_attention=True)
    tape = pipeline.prepare(program.tape(), for_cuda, options.tuning, None, partition)
    return emit(tape, "cuda", program.donated, partition, is_located=True)


def _figures(program: Program, card: str) -> dict[str, Any]:
    """What `--json` prints."""
    mesh = program.partition.mesh if program.partition else ()
    count = size_of(mesh)
    module = _lowered(program, count)
    compiled = compile_for(module.text, card, count)
    hlo, memory = compiled.text(), compiled.memory()
    peak, launches = measures.peak_bytes(memory), launches_in(hlo, module.sources)
    kinds: Counter[str] = Counter()
    for x in launches:
        kinds[x.kind] += x.times or 1
    return {
        "name": program.tape().name,
        "gpu": CARDS[card].name,
        "gpus": count,
        "argument_bytes": memory.argument_size_in_bytes,
        "result_bytes": memory.output_size_in_bytes - memory.alias_size_in_bytes,
        "temporary_bytes": memory.temp_size_in_bytes,
        "donated_bytes": memory.alias_size_in_bytes,
        "peak_bytes": peak,
        "gpu_bytes": CARDS[card].memory,
        "fits": peak <= _GREATEST_SHARE * CARDS[card].memory,
        "launches": kinds.total(),
        "has_unbounded_loop": any(x.times is None for x in launches),
        "kinds": dict(kinds.most_common()),
        "rows": _by_line(launches),
        **measures.exchanges(collectives_in(hlo, mesh, module.sources) if mesh else None),
    }


def _by_line(launches: Sequence[Launch]) -> list[dict[str, Any]]:
    """The launches of each source line and the bytes that they write, the most bytes first."""
    totals: defaultdict[Source | None, Counter[str]] = defaultdict(Counter)
    for x in launches:
        line, times = x.source and Source(x.source.file, x.source.line), x.times or 1
        totals[line].update(launches=times, bytes=times * x.bytes)
    rows = [{**location(source), **total} for source, total in totals.items()]
    return sorted(rows, key=lambda x: -x["bytes"])


def _verdict(data: dict[str, Any]) -> str:
    share = data["peak_bytes"] / data["gpu_bytes"]
    percent = "under 1%" if share < 0.01 else f"{share:.0%}"
    amount = f"{percent} of {in_bytes(data['gpu_bytes'])}"
    if not data["fits"]:
        return f"It does not fit: it needs {amount}."
    if share <= _DEFAULT_SHARE:
        return f"It fits, in {amount}."
    return f"It fits, in {amount}, only with {_SHARE_VARIABLE}={math.ceil(100 * share) / 100}."


def _lines(data: dict[str, Any], tables: Tables) -> Iterator[str]:
    yield f"{one_line(data['name'])}, compiled for {data['gpus']} x {data['gpu']}"
    yield f"\nMemory on each GPU: {in_bytes(data['peak_bytes'])}. {_verdict(data)}"
    donated = data["donated_bytes"] and f"besides {in_bytes(data['donated_bytes'])} donated"
    memory = [
        ("arguments", in_bytes(data["argument_bytes"]), ""),
        ("results", in_bytes(data["result_bytes"]), donated or ""),
        ("temporaries", in_bytes(data["temporary_bytes"]), ""),
    ]
    yield from table(memory, "<><")
    yield f"\nLaunches: {data['launches']:,}"
    yield from table([(f"{count:,}", kind) for kind, count in data["kinds"].items()], "><")
    if data["has_unbounded_loop"]:
        yield "  A loop whose length XLA does not know counts once."
    if data["rows"]:
        yield "\nBy line"
        columns: list[Column] = [
            ("launches", lambda x: f"{x['launches']:,}"),
            ("written", lambda x: in_bytes(x["bytes"])),
        ]
        yield from tables.of(data["rows"], columns, ">>")
    yield from tables.of_collectives(data)
