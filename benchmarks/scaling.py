"""Trace, differentiate and emit a long chain, each length in fresh processes.

    python benchmarks/scaling.py

Memory is the growth of the peak resident size. Each figure is the least of the rounds.
"""

import json
import resource
import subprocess
import sys
import time

LENGTHS = (10_000, 100_000)
ROUNDS = 3


def peak_megabytes():
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def measure(length):
    import plax
    import plax.numpy as pnp

    def chain(x):
        for _ in range(length // 2):
            x = pnp.sin(x) * 1.01
        return x.sum()

    plax.jit(pnp.sin).lower(1.0)  # so that starting XLA is not counted
    before, began = peak_megabytes(), time.perf_counter()
    plax.jit(plax.grad(chain)).lower(pnp.ones(4)).as_text()
    return time.perf_counter() - began, peak_megabytes() - before


def main():
    rows = []
    for length in LENGTHS:
        command = [sys.executable, __file__, str(length)]
        runs = [json.loads(subprocess.check_output(command)) for _ in range(ROUNDS)]
        rows.append([min(column) for column in zip(*runs, strict=True)])
        print(f"{length:7,} operations: {rows[-1][0]:6.2f} s {rows[-1][1]:6.1f} MB")
    print(f"ratio: time {rows[1][0] / rows[0][0]:.1f}x, memory {rows[1][1] / rows[0][1]:.1f}x")


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(measure(int(sys.argv[1]))))
    else:
        main()
