"""Trace, differentiate and emit a long chain, each length in fresh processes.

    python benchmarks/scaling.py

Memory is the growth of the peak resident size. The lengths take turns; figures are medians.
"""

import json
import resource
import subprocess
import sys
import time

import numpy as np

import plax
import plax.numpy as pnp

LENGTHS = (10_000, 100_000)
ROUNDS = 5


def peak_megabytes():
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def measure(length):
    def chain(x):
        for _ in range(length // 2):
            x = pnp.sin(x) * 1.01
        return x.sum()

    plax.jit(pnp.sin).lower(1.0)  # so that starting XLA is not counted
    before, began = peak_megabytes(), time.perf_counter()
    plax.jit(plax.grad(chain)).lower(pnp.ones(4)).as_text()
    return time.perf_counter() - began, peak_megabytes() - before


def in_fresh_process(length):
    return json.loads(subprocess.check_output([sys.executable, __file__, str(length)]))


def main():
    rounds = [[in_fresh_process(length) for length in LENGTHS] for _ in range(ROUNDS)]
    rows = np.median(rounds, axis=0)
    for length, (seconds, megabytes) in zip(LENGTHS, rows, strict=True):
        print(f"{length:7,} operations: {seconds:6.2f} s {megabytes:6.1f} MB")
    print(f"ratio: time {rows[1][0] / rows[0][0]:.1f}x, memory {rows[1][1] / rows[0][1]:.1f}x")


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(measure(int(sys.argv[1]))))
    else:
        main()
