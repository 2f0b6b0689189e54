"""Time workloads on plax beside stock JAX, each in fresh processes, taking turns.

    python benchmarks/compare.py [NAME ...] [--workloads FILE] [--rounds N] [--again]

Columns are JAX's time over plax's, so above 1 means that plax is faster. "first" runs from
before the import to the end of the first step, with no compilation cache on either side.
With --again it is that of a second run: plax has its cache, and JAX its default, which is none.
Each figure is the least of the rounds; use at least two, as the first may write bytecode.
"""

import argparse
import importlib
import json
import math
import os
import runpy
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def load(system):
    px = importlib.import_module(system)
    for part in ("nn", "tree", "random"):
        importlib.import_module(f"{system}.{part}")
    return px, importlib.import_module(f"{system}.numpy"), importlib.import_module(f"{system}.lax")


def measure(system, workload):
    """Run in a fresh process: time the first step, then the fastest of the later ones."""
    began = time.perf_counter()
    px, xp, lax = load(system)
    step, state, batch = workload(px, xp, lax)
    step = px.jit(step, donate_argnums=0)
    state, batch = px.device_put((state, batch))
    state, loss = px.block_until_ready(step(state, batch))
    first = time.perf_counter() - began

    losses, times = [float(loss)], []
    while len(times) < 5 or sum(times) < 0.7:
        began = time.perf_counter()
        state, loss = px.block_until_ready(step(state, batch))
        times.append(time.perf_counter() - began)
        losses.append(float(loss))
    return {"first": first, "step": min(times), "losses": losses[:4]}


def in_fresh_process(system, name, workloads, cache=""):
    command = [sys.executable, __file__, name, "--workloads", workloads, "--child", system]
    env = {**os.environ, "PLAX_CACHE_DIR": cache, "JAX_ENABLE_COMPILATION_CACHE": "false"}
    env.pop("PYTHONDONTWRITEBYTECODE", None)  # without bytecode, importing JAX takes seconds
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{done.stderr[-2000:]}\n{name} fails on {system}")
    return json.loads(done.stdout.splitlines()[-1])


def compare(name, args):
    """Print one row and return JAX's time over the subject's, for each column."""
    ours, theirs = [], []
    with tempfile.TemporaryDirectory() as folder:
        cache = folder if args.again else ""
        if args.again:
            in_fresh_process(args.subject, name, args.workloads, cache)
        for _ in range(args.rounds):
            ours.append(in_fresh_process(args.subject, name, args.workloads, cache))
            theirs.append(in_fresh_process("jax", name, args.workloads))
    pairs = zip(ours[0]["losses"], theirs[0]["losses"], strict=True)
    if not all(math.isclose(a, b, rel_tol=2e-3) for a, b in pairs):
        sys.exit(f"{name}: losses {ours[0]['losses']} differ from JAX's {theirs[0]['losses']}")

    ratios, cells = {}, []
    for column in ("first", "step"):
        mine, other = (min(run[column] for run in runs) for runs in (ours, theirs))
        ratios[column] = other / mine
        cells.append(f"{column} {other * 1e3:8.2f} / {mine * 1e3:8.2f} ms = {other / mine:5.2f}x")
    print(f"{name:14}", "   ".join(cells), flush=True)
    return ratios


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--workloads", default=str(Path(__file__).with_name("workloads.py")))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--subject", default="plax", help="'jax' shows the noise of the method")
    parser.add_argument("--again", action="store_true", help="with the cache of an earlier run")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    args = parser.parse_args()
    workloads = runpy.run_path(args.workloads)["WORKLOADS"]
    if args.child:
        print(json.dumps(measure(args.child, workloads[args.names[0]])))
        return

    rows = [compare(name, args) for name in args.names or workloads]
    first, step = (
        math.prod(row[column] for row in rows) ** (1 / len(rows)) for column in ("first", "step")
    )
    slowest = min(row["step"] for row in rows)
    print(f"geometric mean: first {first:.2f}x, step {step:.2f}x, slowest step {slowest:.2f}x")


if __name__ == "__main__":
    main()
