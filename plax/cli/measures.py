"""What XLA makes of a program: its totals, and the collectives that it inserts."""

from collections.abc import Sequence
from typing import Any

from lowering.inspection.communication import Collective
from lowering.runtime.mesh import Mesh
from plax.cli.errors import UsageError, shown
from plax.cli.program import Program
from txpr.errors import Error


def by_xla(program: Program, stage: str) -> dict[str, Any]:
    """XLA's totals for the same tape, and the collectives of the program as it would run."""
    try:
        is_tuned = program.resolve(stage) == program.resolve("tuned")
        compiled = (program.lower() if is_tuned else program.lower(stage, is_tuned=False)).compile()
        is_on_mesh = isinstance(compiled._program.device_or_mesh, Mesh)
        is_last = program.resolve(stage) == program.last_step
        running = program.lower().compile() if is_on_mesh and is_last else compiled
        figures, memory = compiled.cost_analysis(), compiled.memory_analysis()
    except (Error, RuntimeError) as error:  # the tape's own figures are still worth having
        cause = str(error).partition("\n")[0]
        return {"xla": None, "xla_error": cause, **exchanges(None)}
    return {
        "xla": {
            # XLA counts a transcendental apart, and gives -1 for a call that it cannot see into.
            "flops": max(0, round(figures.get("flops", 0))),
            "transcendentals": max(0, round(figures.get("transcendentals", 0))),
            "bytes": max(0, round(figures.get("bytes accessed", 0))),
            "peak_bytes": peak_bytes(memory),
            "argument_bytes": memory.argument_size_in_bytes,
        },
        **exchanges(running.collectives() if is_on_mesh else None),
    }


def peak_bytes(memory: Any) -> int:
    """All that one device holds during a run, from XLA's figures for the `memory`."""
    held = memory.argument_size_in_bytes + memory.output_size_in_bytes + memory.temp_size_in_bytes
    return int(held - memory.alias_size_in_bytes)


def exchanges(collectives: Sequence[Collective] | None) -> dict[str, Any]:
    """The entries of a report for a program's collectives, or for None if it is on no mesh."""
    if collectives is None:
        return {"collective_bytes": None, "collectives": None}
    records = [
        {
            "kind": x.kind,
            "axes": x.axes,
            "bytes": x.bytes,
            "times": x.times,
            "file": x.file and shown(x.file),
            "line": x.line,
        }
        for x in sorted(collectives, key=lambda x: -x.bytes * (x.times or 1))
    ]
    moved = sum(x.bytes * (x.times or 1) for x in collectives)
    return {"collective_bytes": moved, "collectives": records}


def nothing_is_sharded() -> UsageError:
    """The error for `--mesh` with a program that does not use it."""
    return UsageError(
        "nothing in this program is sharded on a mesh.\n"
        "Write a type as f32[8@data,128] with --mesh data=4, or use plax.device_put in --args."
    )
