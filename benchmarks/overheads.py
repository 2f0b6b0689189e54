"""Time what the framework itself costs, on plax beside stock JAX, each in fresh processes.

    python benchmarks/overheads.py [NAME ...] [--rounds N] [--subject jax]

A ratio is JAX's time over plax's, so above 1 means that plax is faster. Each figure is the least of
the rounds, with no compilation cache on either side.
"""

import argparse
import functools
import importlib
import itertools
import json
import os
import subprocess
import sys
import time
import timeit

import numpy as np
from compare import load
from workloads import gpt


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

    return {
        "eager": (lambda: chain(x), 50),
        "eager_new_shape": (lambda: chain(xp.asarray(np.ones(next(sizes), "f4"))), 1),
        "eager_grad": (lambda: px.grad(chain)(x), 10),
        "eager_index": (lambda: x[0], 300),
        "eager_slice": (lambda: x[2:6], 300),
        "eager_split": (lambda: px.random.split(key), 100),
        "eager_normal": (lambda: px.random.normal(key, (16,)), 100),
        "grad_of_jit": (lambda: px.grad(jitted)(x), 100),
        "call": (lambda: jitted(x), 1000),
        "call_numpy": (lambda: jitted(host), 1000),
        "call_scalar": (lambda: scale(x, 0.5), 1000),
        "call_keyword": (lambda: scale(x, by=x), 1000),
        "call_static": (lambda: power(x, 3), 1000),
        "call_100_leaves": (lambda: update(leaves), 100),
        "call_100_donated": (step, 100),
    }


def measure(system, names):
    """Run in a fresh process, in which NumPy has been imported."""
    began = time.perf_counter()
    importlib.import_module(system)
    seconds = {"import": time.perf_counter() - began}
    px, xp, lax = load(system)
    px.block_until_ready(xp.ones(16) + 1)
    seconds["start"] = time.perf_counter() - began

    def finish(function):
        px.block_until_ready(function())

    for name, (function, number) in cases(px, xp).items():
        if not names or name in names:
            run = functools.partial(finish, function)
            run()
            seconds[name] = min(timeit.repeat(run, number=number, repeat=5)) / number

    if not names or "trace_and_lower" in names:
        step, state, batch = gpt(px, xp, lax)
        began = time.perf_counter()
        px.jit(step).lower(state, batch).as_text()
        seconds["trace_and_lower"] = time.perf_counter() - began
    return {name: x for name, x in seconds.items() if not names or name in names}


def in_fresh_process(system, names):
    env = {**os.environ, "PLAX_CACHE_DIR": "", "JAX_ENABLE_COMPILATION_CACHE": "false"}
    env.pop("PYTHONDONTWRITEBYTECODE", None)  # without bytecode, importing JAX takes seconds
    output = subprocess.check_output([sys.executable, __file__, *names, "--child", system], env=env)
    return json.loads(output.splitlines()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--subject", default="plax", help="'jax' shows the noise of the method")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child:
        print(json.dumps(measure(args.child, args.names)))
        return

    rounds = [
        (in_fresh_process(args.subject, args.names), in_fresh_process("jax", args.names))
        for _ in range(args.rounds)
    ]
    if unknown := set(args.names) - rounds[0][0].keys():
        parser.error(f"there is no measure named {unknown.pop()}")
    for name in rounds[0][0]:
        mine, other = (min(run[name] for run in runs) for runs in zip(*rounds, strict=True))
        print(f"{name:16} {other * 1e6:12.1f} / {mine * 1e6:12.1f} us = {other / mine:7.2f}x")


if __name__ == "__main__":
    main()
