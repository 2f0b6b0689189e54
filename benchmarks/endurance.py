"""Long runs and large programs, each in a fresh process with a disk cache of its own. Linux only.

    python benchmarks/endurance.py [NAME ...]

A long run gives its resident memory after each fifth. A large program gives the processor time to
its first result, and the peak of its memory.
"""

import functools
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import plax
import plax.numpy as pnp

CACHE_BYTES = 2**24


def repeated(count, work):
    """Call `work` `count` times, and report the resident memory after each fifth of the calls."""
    sizes = []
    for i in range(count):
        work(i)
        if (i + 1) % (count // 5) == 0:
            pages = int(Path("/proc/self/statm").read_text().split()[1])
            sizes.append(f"{pages * resource.getpagesize() / 1e6:.0f}")
    kept = sum(x.stat().st_size for x in Path(os.environ["PLAX_CACHE_DIR"]).iterdir())
    return f"{', '.join(sizes)} MB; {kept / 1e6:.1f} MB on disk"


def steps(count):
    def loss(w, x):
        return (pnp.tanh(x @ w) ** 2).mean()

    step = plax.jit(lambda w, x, rate: w - rate * plax.grad(loss)(w, x), donate_argnums=0)
    rng, state = np.random.default_rng(0), [pnp.eye(32)]
    return repeated(count, lambda i: state.append(step(state.pop(), rng.random((8, 32)), 0.9**i)))


def closures_over_arrays(count):
    """Each closure is the same program, with a different array as its constant."""

    def work(i):
        table = np.arange(i, i + 25_000, dtype="f4")
        assert plax.jit(lambda x: (x * table).min())(1.0) == i

    return repeated(count, work)


def closures_over_numbers(count):
    """Each closure is a different program, which is compiled and cached in memory and on disk."""

    def work(i):
        assert plax.jit(lambda x: x + i)(0) == i

    return repeated(count, work)


def varying_shapes(count):
    """Each call has another shape, which is traced and padded."""

    def loss(w, x):
        return (pnp.tanh(x @ w) ** 2).mean()

    step, w = plax.jit(plax.grad(loss), dynamic_axes=(None, (0, 1))), pnp.eye(4)
    pairs = np.random.default_rng(0).permutation(count)
    return repeated(count, lambda i: step(w, np.ones((*np.add(divmod(pairs[i], 100), 1), 4), "f4")))


def first_result(function, x):
    began = time.process_time()
    plax.block_until_ready(plax.jit(function)(x))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    return f"{time.process_time() - began:.1f} s, {peak:.0f} MB"


def chain(count, transform=lambda f: f):
    def function(x):
        for _ in range(count // 2):
            x = pnp.sin(x) * 1.01
        return x.sum()

    return first_result(transform(function), pnp.ones(4))


def pendulum(count):
    def function(state):
        gravity, x, v = state
        for _ in range(count):
            x, v = x + 0.01 * v, v - 0.01 * gravity * pnp.sin(x) - 0.001 * v
        return x + v

    return first_result(plax.grad(function), pnp.ones(3))


def arguments(count):
    arrays = [pnp.full(4, float(i)) for i in range(count)]
    return first_result(lambda xs: [x * 2 for x in xs], arrays)


RUNS = {
    "steps": (steps, [100_000]),
    "closures-over-arrays": (closures_over_arrays, [10_000]),
    "closures-over-numbers": (closures_over_numbers, [10_000]),
    "varying-shapes": (varying_shapes, [10_000]),
    "chain": (chain, [10_000, 100_000]),
    "gradient-of-chain": (functools.partial(chain, transform=plax.grad), [4_000, 40_000]),
    "gradient-of-pendulum": (pendulum, [100, 1_000]),
    "arguments": (arguments, [1_000, 10_000]),
}


def main(names):
    for name in names or RUNS:
        for count in RUNS[name][1]:
            with tempfile.TemporaryDirectory() as folder:
                cache = {"PLAX_CACHE_DIR": folder, "PLAX_CACHE_MAX_SIZE": str(CACHE_BYTES)}
                command = [sys.executable, __file__, "--child", name, str(count)]
                subprocess.run(command, env=os.environ | cache, check=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        name, count = sys.argv[2], int(sys.argv[3])
        print(f"{name:22} {count:7,}: {RUNS[name][0](count)}")
    else:
        main(sys.argv[1:])
