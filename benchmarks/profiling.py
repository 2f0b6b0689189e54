"""How much of a step `plax profile` puts on lines, and how much XLA's profiler slows the step.

python benchmarks/profiling.py [NAME...]
"""

import contextlib
import io
import json
import sys

from workloads import WORKLOADS

import plax
import plax.numpy as np
from plax.cli import main


def __getattr__(name):
    """A workload's step, or with `_args` the function that gives its arguments."""
    if name.removesuffix("_args") not in WORKLOADS:
        raise AttributeError(name)
    step, *args = WORKLOADS[name.removesuffix("_args")](plax, np, plax.lax)
    return (lambda: tuple(args)) if name.endswith("_args") else step


def profile(name):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        main(["profile", f"profiling:{name}", "--args", f"profiling:{name}_args", "--json"])
    return json.loads(printed.getvalue())


if __name__ == "__main__":
    print("| workload | step, ms | on lines | under the profiler |\n| --- | --- | --- | --- |")
    for name in sys.argv[1:] or WORKLOADS:
        found = profile(name)
        step, lines = found["step_seconds"], sum(x["seconds"] for x in found["lines"] if x["file"])
        slowing = found["profiled_step_seconds"] / step
        print(f"| {name} | {1e3 * step:.1f} | {lines / step:.0%} | {slowing:.2f} x |")
