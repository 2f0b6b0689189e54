"""Time programs on plax and on JAX, in turns in one process, for `run.py`.

A time is the least of several turns, each of which starts many calls and then waits for the last.
"""

import functools
import math
import runpy
import sys
import time
import traceback
from pathlib import Path

import jax
import numpy as np
from compare import load
from gpu_cases import PROGRAMS
from progress import Progress

from txpr.text.types import parse_type

BENCHMARKS = Path(__file__).parent.parent
TURNS, TURN_SECONDS = 5, 0.04
# Wide enough for bfloat16, and for products in TF32 whose sums are in another order.
MAX_DIFFERENCE = 0.03
# Calls outside `jit`, on a key and a matrix that are on the device.
EAGER_CALLS = {
    "eager_add": lambda px, key, x: x + 1,
    "eager_row": lambda px, key, x: x[3],
    "eager_std": lambda px, key, x: px.numpy.std(x, axis=0),
    "eager_softmax": lambda px, key, x: px.nn.softmax(x),
    "eager_split": lambda px, key, x: px.random.split(key),
    "eager_randint": lambda px, key, x: px.random.randint(key, (1024,), 0, 10),
}


def training_step(workload, px):
    """A function that takes one more step at each call, and gives its loss."""
    step, state, batch = workload(px, px.numpy, px.lax)
    step, (state, batch) = px.jit(step, donate_argnums=0), px.device_put((state, batch))

    def call():
        nonlocal state
        state, loss = step(state, batch)
        return loss

    return call


def argument(spec, position):
    """Random values of a type, such that every program is well conditioned. None is sharded."""
    type, rng = parse_type(spec.replace("@", "")), np.random.default_rng(position)
    if type.kind in "iu":
        return rng.integers(0, 4096, type.shape, type.dtype)
    x = rng.standard_normal(type.shape, "f4")
    if type.ndim == 2 and type.shape[0] == type.shape[1]:
        x = x @ x.T / len(x) + np.eye(len(x))
    elif type.ndim == 1:  # the diagonals of a matrix, of which the main one comes second
        x[[0, -1]] = 0
        x += 8 if position == 1 else 0
    return x.astype(type.dtype)


def program(make, specs, px):
    arguments = [argument(spec, position) for position, spec in enumerate(specs)]
    send = getattr(px, "from_numpy", lambda x: x)  # which keeps 64 bits
    return functools.partial(px.jit(make(px)), *px.device_put(list(map(send, arguments))))


def eager_call(call, px):
    arrays = px.device_put((px.random.PRNGKey(0), argument("f32[256,128]", 0)))
    return functools.partial(call, px, *arrays)


def cases():
    """For each name: its kind, a function from `plax` or `jax` to a call, and if it has 64 bits."""

    def workloads(stem):
        table = runpy.run_path(str(BENCHMARKS / f"{stem}.py"))["WORKLOADS"]
        return {k: (stem, functools.partial(training_step, x), False) for k, x in table.items()}

    found = workloads("workloads")
    for name, call in EAGER_CALLS.items():
        found[name] = "eager calls", functools.partial(eager_call, call), False
    for name, (make, *specs) in PROGRAMS.items():
        is_wide = any(spec.startswith(("f64", "c128")) for spec in specs)
        found[name] = "programs", functools.partial(program, make, specs), is_wide
    for stem in ("untuned_workloads", "mixed_workloads", "more_workloads"):
        found |= workloads(stem)
    return found


def seconds_for(px, call, count):
    """The time of each of `count` calls, and the last result."""
    began = time.perf_counter()
    for _ in range(count):
        result = call()
    px.block_until_ready(result)
    return (time.perf_counter() - began) / count, result


def difference(ours, theirs):
    """The greatest relative distance of two lists of arrays, but for signs, as of eigenvectors."""
    distances = []
    for pair in zip(ours, theirs, strict=True):
        x, y = (np.abs(np.asarray(z).astype(np.result_type(z.dtype, "f8"))) for z in pair)
        distances.append(np.linalg.norm(x - y) / (np.linalg.norm(y) or 1))
    return float(np.max(distances))


def measure(make):
    systems = {name: load(name)[0] for name in ("plax", "jax")}
    calls = {name: make(px) for name, px in systems.items()}
    first, results, best = {}, {}, {}
    for name, px in systems.items():
        first[name], result = seconds_for(px, calls[name], 1)
        results[name] = px.tree.leaves(result)
        best[name] = seconds_for(px, calls[name], 1)[0]
    for _ in range(TURNS):
        for name, px in systems.items():
            count = math.ceil(TURN_SECONDS / best[name])
            best[name] = min(best[name], seconds_for(px, calls[name], count)[0])
    return {"first": first, "call": best, "difference": difference(*results.values())}


def main():
    progress, known = Progress(), cases()
    if unknown := [name for name in progress.words if name not in known]:
        sys.exit(f"There is no {unknown[0]}. Choose from {', '.join(known)}.")
    names = progress.words or list(known)
    for name in names[progress.take_share(names)]:
        progress.begin(name)
        kind, make, is_wide = known[name]
        try:
            with jax.enable_x64(is_wide):
                figures = measure(make)
        except Exception:
            progress.note(name, "failed", detail=traceback.format_exc(-4))
        else:
            outcome = "agreed" if figures["difference"] <= MAX_DIFFERENCE else "differed"
            detail = f"The results differ from JAX's by {figures['difference']:.3g}."
            progress.note(name, outcome, kind=kind, detail=detail, **figures)


if __name__ == "__main__":
    main()
