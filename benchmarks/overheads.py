"""Time what the framework itself costs, on plax beside stock JAX, each in fresh processes.

    python benchmarks/overheads.py [NAME ...] [--rounds N] [--subject jax]

A ratio is JAX's time over plax's, so above 1 means that plax is faster. A round starts a process
for each, with no compilation cache. The two take turns of a few milliseconds, as a shared machine
changes its speed from second to second. Each figure is the least of all turns.
"""

import argparse
import contextlib
import importlib
import itertools
import os
import subprocess
import sys
import time
import timeit

import numpy as np
from compare import load
from workloads import gpt

# What happens only once in a process, and is timed in this order.
AT_START, AT_END = ("import", "start"), ("trace_and_lower",)
TURNS = 20


def cases(px, xp):
    """For each name, a function to time and how often to call it in a row."""

    def chain(x):
        for _ in range(10):
            x = xp.tanh(x) * x + 1
        return x.sum()

    x, host, key = xp.ones(16) + 1, np.ones(16, np.float32), px.random.key(0)
    sizes = itertools.count(17)
    leaves = {f"w{i}": x + i for i in range(100)}
    jitted, scale = px.jit(chain), px.jit(lambda x, by: x * by)
    power = px.jit(lambda x, n: x**n, static_argnums=1)

    def increment(tree):
        return px.tree.map(lambda a: a + 1, tree)

    update, overwrite, state = px.jit(increment), px.jit(increment, donate_argnums=0), {}

    def step():
        state["now"] = overwrite(state.get("now") or update(leaves))
        return state["now"]

    refs = px.tree.map(px.new_ref, leaves)

    @px.jit
    def in_place(tree):
        for ref in tree.values():
            ref[...] += 1
        return tree["w0"][0]

    return {
        "eager": (lambda: chain(x), 50),
        "eager_new_shape": (lambda: chain(xp.asarray(np.ones(next(sizes), "f4"))), 1),
        "eager_grad": (lambda: px.grad(chain)(x), 3),
        "eager_index": (lambda: x[0], 300),
        "eager_slice": (lambda: x[2:6], 300),
        "eager_split": (lambda: px.random.split(key), 100),
        "eager_normal": (lambda: px.random.normal(key, (16,)), 100),
        "grad_of_jit": (lambda: px.grad(jitted)(x), 25),
        "call": (lambda: jitted(x), 300),
        "call_numpy": (lambda: jitted(host), 300),
        "call_scalar": (lambda: scale(x, 0.5), 300),
        "call_keyword": (lambda: scale(x, by=x), 300),
        "call_static": (lambda: power(x, 3), 300),
        "call_100_leaves": (lambda: update(leaves), 25),
        "call_100_donated": (step, 25),
        "call_100_refs": (lambda: in_place(refs), 25),
    }


def serve(system):
    """In a fresh process that has imported NumPy: time each measure that is named on stdin."""
    began = time.perf_counter()
    importlib.import_module(system)
    seconds = {"import": time.perf_counter() - began}
    px, xp, lax = load(system)
    px.block_until_ready(xp.ones(16) + 1)
    seconds["start"] = time.perf_counter() - began
    repeated = cases(px, xp)

    def measure(name):
        if name in AT_START:
            return seconds[name]
        if name in AT_END:
            step, state, batch = gpt(px, xp, lax)
            began = time.perf_counter()
            px.jit(step).lower(state, batch).as_text()
            return time.perf_counter() - began
        function, number = repeated[name]
        return timeit.timeit(lambda: px.block_until_ready(function()), number=number) / number

    print(*AT_START, *repeated, *AT_END, flush=True)
    for line in sys.stdin:
        print(measure(line.strip()), flush=True)


@contextlib.contextmanager
def fresh_process(system):
    """The names of the measures, and a function that times one of them in a new process."""
    env = {**os.environ, "PLAX_CACHE_DIR": "", "JAX_ENABLE_COMPILATION_CACHE": "false"}
    env.pop("PYTHONDONTWRITEBYTECODE", None)  # without bytecode, importing JAX takes seconds
    command, pipe = [sys.executable, __file__, "--child", system], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, env=env, text=True) as child:

        def measure(name):
            print(name, file=child.stdin, flush=True)
            return float(child.stdout.readline())

        yield child.stdout.readline().split(), measure


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--subject", default="plax", help="'jax' shows the noise of the method")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child:
        serve(args.child)
        return

    turns = {}
    for _ in range(args.rounds):
        with fresh_process(args.subject) as (known, mine), fresh_process("jax") as (_, other):
            if unknown := set(args.names) - set(known):
                parser.error(f"there is no measure named {unknown.pop()}")
            for name in filter((args.names or known).__contains__, known):
                count = 1 if name in AT_START + AT_END else TURNS
                turns.setdefault(name, []).extend((mine(name), other(name)) for _ in range(count))
    for name, times in turns.items():
        mine, other = np.min(times, axis=0)
        print(f"{name:16} {other * 1e6:12.1f} / {mine * 1e6:12.1f} us = {other / mine:7.2f}x")


if __name__ == "__main__":
    main()
