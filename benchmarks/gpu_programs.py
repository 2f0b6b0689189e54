"""Compile the same programs for an H100 through plax and through JAX, and compare what XLA makes.

    python benchmarks/gpu_programs.py [NAME ...] [--workloads FILE ...]

It needs `plax[cuda-compiler]`, and no GPU: nothing is run. Each figure is plax's, then JAX's. A
program is behind if it lacks a library call that JAX's makes or has more loops, or if it needs over
1.25 times JAX's launches, scratch memory or bytes sent, beyond a small allowance. The status is 1
if one is behind that is not known to be.
"""

import argparse
import re
import runpy
import sys
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

import plax
from lowering.emit import Partition, emit
from lowering.inspection.communication import collectives_in
from lowering.inspection.hlo import executed
from lowering.inspection.launches import launches_in
from lowering.pipeline import prepare
from lowering.runtime.compile.deviceless import compile_for
from lowering.target import Target
from txpr.mesh import size_of
from txpr.text.types import parse_type

HERE = Path(__file__).parent
PROGRAMS = runpy.run_path(str(HERE / "gpu_cases.py"))["PROGRAMS"]
MARGIN = 1.25
# A guard, such as the scaling of a matrix, is a few kernels and little memory whatever the size.
SPARE_LAUNCHES, SPARE_MEGABYTES = 6, 1
# These pay for something that the figures do not show: see docs/accelerators.md.
KNOWN_BEHIND = {*"embedding_gradient clipped_gradients ragged_dot batch_norm sharded_norm".split()}
if jax.__version_info__ >= (0, 12):  # whose median takes a sort that is not stable
    KNOWN_BEHIND.add("median")
# An axis that is marked with @ is sharded over so many GPUs.
GPUS = 4
MESH = (("gpus", GPUS),)


class Figures(NamedTuple):
    calls: frozenset
    loops: int
    launches: int
    megabytes: float
    megabytes_sent: float

    def is_behind(self, other):
        return (
            bool(other.calls - self.calls)
            or self.loops > other.loops
            or self.launches > MARGIN * other.launches + SPARE_LAUNCHES
            or self.megabytes > MARGIN * other.megabytes + SPARE_MEGABYTES
            or self.megabytes_sent > MARGIN * other.megabytes_sent + SPARE_MEGABYTES
        )


def figures_of(text, mesh):
    compiled = compile_for(text, count=size_of(mesh))
    # Only the first of each set of branches counts. The others are fall-backs for extreme values.
    hlo = re.sub(r"(branch_computations=\{%[\w.-]+)[^}]*", r"\1", compiled.text())
    run = list(executed(hlo, lambda x: x.opcode != "fusion"))
    calls = {x.find(r'custom_call_target="(.*?)"') for x, *_ in run} - {""}
    loops = sum(x.opcode == "while" for x, *_ in run)
    launches = sum(x.times or 1 for x in launches_in(hlo, ()))
    megabytes = compiled.memory().temp_size_in_bytes / 2**20
    sent = sum(x.bytes * (x.times or 1) for x in collectives_in(hlo, mesh, ())) / 2**20
    return Figures(frozenset(calls), loops, launches, megabytes, sent)


def text_of_plax(function, arguments, donated, shardings):
    tape = plax.make_tape(function)(*arguments)
    donors = tuple(range(len(plax.tree.leaves([arguments[i] for i in donated]))))
    partition = (
        Partition(MESH, dict(zip(tape.inputs, shardings, strict=True))) if shardings else None
    )
    prepared = prepare(tape, Target("cuda", is_partitioned=bool(shardings)), partition=partition)
    return emit(prepared, "cuda", donors, partition).text


def text_of_jax(function, arguments, donated, shardings):
    if shardings:
        mesh = jax.sharding.AbstractMesh((GPUS,), ("gpus",), (jax.sharding.AxisType.Auto,))
        placed = (jax.NamedSharding(mesh, jax.P(*dims)) for dims in shardings)
        arguments = [x.update(sharding=y) for x, y in zip(arguments, placed, strict=True)]
    is_wide = any(x.dtype in (np.float64, np.complex128) for x in jax.tree.leaves(arguments))
    with jax.enable_x64(is_wide):
        traced = jax.jit(function, donate_argnums=donated).trace(*arguments)
        return traced.lower(lowering_platforms=("cuda",)).as_text()


def both_figures(make, donated=(), shardings=()):
    """plax's figures and JAX's, where `make(px)` gives a function and its arguments."""
    ways = (plax, text_of_plax), (jax, text_of_jax)
    texts = (text_of(*make(px), donated, shardings) for px, text_of in ways)
    return [figures_of(text, MESH if shardings else ()) for text in texts]


def of_program(name):
    make, *specs = PROGRAMS[name]
    types = [parse_type(x.replace("@", "")) for x in specs]
    shardings = [tuple(("gpus",) if "@" in size else () for size in x.split(",")) for x in specs]
    return both_figures(
        lambda px: (make(px), [px.ShapeDtypeStruct(x.shape, x.dtype) for x in types]),
        shardings=shardings if "@" in "".join(specs) else (),
    )


def of_workload(workload):
    def make(px):
        step, *arguments = workload(px, px.numpy, px.lax)
        return step, arguments

    return both_figures(make, donated=(0,))


def workloads_in(files):
    sys.path.insert(0, str(HERE))  # where they find each other
    return {k: v for file in files for k, v in runpy.run_path(file)["WORKLOADS"].items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help="programs and workloads; by default, all")
    parser.add_argument("--workloads", nargs="+", default=[str(HERE / "workloads.py")])
    arguments = parser.parse_args()
    for px in (plax, jax):
        px.config.update("jax_platforms", "cpu")
    workloads = workloads_in(arguments.workloads)
    names, behind = arguments.names or [*PROGRAMS, *workloads], set()
    if unknown := [x for x in names if x not in PROGRAMS and x not in workloads]:
        parser.error(f"there is no {unknown[0]}; choose from {', '.join([*PROGRAMS, *workloads])}")
    print(
        f"{'':27}{'loops':>7}{'launches':>11}{'scratch, MB':>15}{'sent':>9}  calls that plax lacks"
    )
    for name in names:
        ours, theirs = of_program(name) if name in PROGRAMS else of_workload(workloads[name])
        if ours.is_behind(theirs):
            behind.add(name)
        print(
            f"{name:21}{'BEHIND' if name in behind else 'level':6}"
            f"{f'{ours.loops}/{theirs.loops}':>7}{f'{ours.launches}/{theirs.launches}':>11}"
            f"{f'{ours.megabytes:.0f}/{theirs.megabytes:.0f}':>15}"
            f"{f'{ours.megabytes_sent:.0f}/{theirs.megabytes_sent:.0f}':>9}",
            *sorted(theirs.calls - ours.calls),
            flush=True,
        )
    print(f"{len(names) - len(behind)} of {len(names)} are level with JAX {jax.__version__}")
    return 1 if behind - KNOWN_BEHIND else 0


if __name__ == "__main__":
    sys.exit(main())
