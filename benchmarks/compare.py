"""Time workloads on plax beside stock JAX, each in fresh processes, taking turns.

    python benchmarks/compare.py [NAME ...] [--workloads FILE ...] [--rounds N] [--chart FILE]

Ratios are JAX's figure over plax's, so above 1 means that plax is better. "first" runs from before
the import to the end of the first step, with no compilation cache on either side. "again" is the
same on a second run: plax has its cache, and JAX its default, which is none. "peak" is the
process's largest resident memory. "rate" is the FLOPs of plax's products and convolutions in its
step time, as a share of the rate of one large matrix product. Each figure is the least of the
rounds; use at least two, as the first may write bytecode.

Each file of workloads has a mean of its own. That of `untuned_workloads.py` estimates what a new
program gains; the rewrites were tuned on the others.
"""

import argparse
import importlib
import json
import math
import os
import resource
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).parent
UNITS = {"first": (1, "s"), "again": (1, "s"), "step": (1e3, "ms"), "peak": (1, "MB")}


def load(system):
    px = importlib.import_module(system)
    for part in ("nn", "tree", "random"):
        importlib.import_module(f"{system}.{part}")
    return px, importlib.import_module(f"{system}.numpy"), importlib.import_module(f"{system}.lax")


def measure(system, workload, steps_too):
    """Run in a fresh process: time the first step, then the fastest of the later ones."""
    began = time.perf_counter()
    px, xp, lax = load(system)
    step, state, batch = workload(px, xp, lax)
    step = px.jit(step, donate_argnums=0)
    state, batch = px.device_put((state, batch))
    state, loss = px.block_until_ready(step(state, batch))
    first = time.perf_counter() - began

    if not steps_too:
        return {"again": first}

    losses, times = [float(loss)], []
    while len(times) < 20 or sum(times) < 0.7:
        began = time.perf_counter()
        state, loss = px.block_until_ready(step(state, batch))
        times.append(time.perf_counter() - began)
        losses.append(float(loss))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
    flops = product_flops(step, state, batch) if system == "plax" else 0
    return {"first": first, "step": min(times), "peak": peak, "flops": flops, "losses": losses[:4]}


def product_flops(step, *args):
    import plax
    from lowering.pipeline import prepare
    from lowering.target import target_for
    from txpr.inspection.accounts import entries

    tuned = prepare(plax.make_tape(step)(*args), target_for(plax.default_backend()))
    return sum(x.flops for x in entries(tuned) if x.op.name in ("dot_general", "conv"))


def product_rate(size=1024):
    """FLOPs a second in a large float32 product."""
    px, xp, _ = load("plax")
    square, x, times = px.jit(lambda x: x @ x), xp.ones((size, size)), []
    while sum(times) < 1:
        began = time.perf_counter()
        square(x).block_until_ready()
        times.append(time.perf_counter() - began)
    return {"rate": 2 * size**3 / min(times)}


def in_fresh_process(task, name, workloads, cache=""):
    command = [sys.executable, __file__, name, "--workloads", workloads, "--child", task]
    env = {**os.environ, "PLAX_CACHE_DIR": cache, "JAX_ENABLE_COMPILATION_CACHE": "false"}
    env.pop("PYTHONDONTWRITEBYTECODE", None)  # without bytecode, importing JAX takes seconds
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{done.stderr[-2000:]}\n{name} fails on {task}")
    return json.loads(done.stdout.splitlines()[-1])


def compare(name, workloads, rounds, rate):
    """Print one row, and return JAX's figure over plax's for each column."""
    ours, theirs = [], []
    with tempfile.TemporaryDirectory() as cache:
        in_fresh_process("again", name, workloads, cache)
        for _ in range(rounds):
            again = in_fresh_process("again", name, workloads, cache)
            ours.append(in_fresh_process("plax", name, workloads) | again)
            peer = in_fresh_process("jax", name, workloads)
            theirs.append(peer | {"again": peer["first"]})
    pairs = zip(ours[0]["losses"], theirs[0]["losses"], strict=True)
    if not all(math.isclose(a, b, rel_tol=2e-3) for a, b in pairs):
        sys.exit(f"{name}: losses {ours[0]['losses']} differ from JAX's {theirs[0]['losses']}")

    ratios, cells = {}, []
    for column, (scale, unit) in UNITS.items():
        mine, other = (scale * min(run[column] for run in runs) for runs in (ours, theirs))
        ratios[column] = other / mine
        cells.append(f"{column} {other:6.3g} / {mine:6.3g} {unit} = {other / mine:5.2f}x")
    share = ours[0]["flops"] / min(run["step"] for run in ours) / rate
    print(f"{name:16}", *cells, f"rate {share:4.0%}", sep="  ", flush=True)
    return ratios


def draw(rows, path):
    from matplotlib import pyplot

    titles = {"step": "each step", "first": "first result", "again": "first result, second run"}
    figure, panels = pyplot.subplots(1, 3, sharey=True, figsize=(10, 1 + len(rows) / 4))
    for panel, (column, title) in zip(panels, titles.items(), strict=True):
        ratios = [row[column] for row in rows.values()]
        panel.barh(list(rows), [x - 1 for x in ratios], left=1, color="#3b6ea5")
        for row, x in enumerate(ratios):
            panel.text(max(x, 1), row, f" {x:.1f}x", va="center", fontsize=8)
        panel.set(xscale="log", xlim=(0.8, 2.5 * max(ratios)), title=title, xticks=[])
        panel.minorticks_off()
        panel.tick_params(left=False)
        panel.axvline(1, color="black", linewidth=0.8)
        panel.spines[:].set_visible(False)
    panels[0].set_ylim(len(rows), -1)
    panels[1].set_xlabel("JAX's time over plax's, on a logarithmic scale from 1x", fontsize=9)
    figure.savefig(path, dpi=90, bbox_inches="tight")


def main():
    files = [str(HERE / f"{kind}workloads.py") for kind in ("untuned_", "", "more_", "mixed_")]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--workloads", nargs="+", default=files)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--chart", help="draw the ratios into this image; needs matplotlib")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    args = parser.parse_args()
    tables = {file: runpy.run_path(file)["WORKLOADS"] for file in args.workloads}
    if args.child == "rate":
        return print(json.dumps(product_rate()))
    if args.child:
        system, workload = (
            args.child.replace("again", "plax"),
            tables[args.workloads[0]][args.names[0]],
        )
        return print(json.dumps(measure(system, workload, args.child != "again")))
    if unknown := set(args.names).difference(*tables.values()):
        parser.error(f"there is no workload {', '.join(sorted(unknown))}")

    rate = max(in_fresh_process("rate", "product", files[0])["rate"] for _ in range(args.rounds))
    print(f"a large matrix product: {rate / 1e9:.0f} GFLOP/s")
    rows = {}
    for file, table in tables.items():
        names = [name for name in table if name in (args.names or table)]
        rows |= {name: compare(name, file, args.rounds, rate) for name in names}
        if names:
            means = (
                f"{x} {statistics.geometric_mean(rows[name][x] for name in names):.2f}x"
                for x in UNITS
            )
            print(f"geometric mean of {Path(file).name}:", ", ".join(means))
    return draw(rows, args.chart) if args.chart else None


if __name__ == "__main__":
    main()
