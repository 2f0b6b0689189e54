"""How the time to lower a program grows with its length.

    python benchmarks/scaling.py [PROGRAM ...]

Each program is traced, differentiated and lowered with tuning at two lengths, one ten times the
other, each in fresh processes. The lengths take turns. Times are of the CPU, and memory is the
growth of the peak resident size. Figures are means: the least of several would flatter the short
runs, as only those fit into a quiet moment.
"""

import json
import resource
import subprocess
import sys
import time

import numpy as np

import plax
import plax.numpy as pnp
from lowering.pipeline import lower

ROUNDS = 5


def floats(*shape):
    return plax.ShapeDtypeStruct(shape, "float32")


def chain(length):
    """Elementwise operations, as in an unrolled simulation."""

    def loss(x):
        for _ in range(length // 2):
            x = pnp.sin(x) * 1.01
        return x.sum()

    return plax.grad(loss), floats(4)


def transformer(layers):
    """A training step."""

    def loss(weights, x):
        for up, down, gain in weights:
            h = plax.nn.standardize(x) * gain
            x = x + plax.nn.softmax(h @ h.mT / 8) @ h
            x = x + plax.nn.gelu(x @ up) @ down
        return (x**2).mean()

    def step(weights, x):
        return plax.tree.map(lambda w, g: w - 0.1 * g, weights, plax.grad(loss)(weights, x))

    return step, [(floats(128, 512), floats(512, 128), floats(128))] * layers, floats(8, 64, 128)


def recurrent(layers):
    """A stack of layers that are each a `scan`."""

    def layer(xs, w):
        return plax.lax.scan(lambda h, x: (y := pnp.tanh(h @ w + x @ w), y), xs[0], xs)[1]

    def loss(weights, xs):
        for w in weights:
            xs = layer(xs, w)
        return xs.sum()

    return plax.grad(loss), [floats(32, 32)] * layers, floats(8, 4, 32)


# Each with the shorter of its two lengths.
PROGRAMS = {
    # The longer of these two is split into functions, which repeat some operations.
    "short_chain": (chain, 1_000),
    "chain": (chain, 10_000),
    "transformer": (transformer, 40),
    "recurrent": (recurrent, 50),
}


def peak_megabytes():
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def measure(name, length):
    program = PROGRAMS[name][0]
    function, *args = program(2)
    lower(plax.make_tape(function)(*args), "cpu")  # so that imports are not counted
    function, *args = program(length)
    before, began = peak_megabytes(), time.process_time()
    tape = plax.make_tape(function)(*args)
    traced = time.process_time()
    lower(tape, "cpu")
    return traced - began, time.process_time() - traced, peak_megabytes() - before


def in_fresh_process(name, length):
    command = [sys.executable, __file__, "--child", name, str(length)]
    return json.loads(subprocess.check_output(command))


def main(names):
    print(f"{'program':12} {'length':>8} {'trace, grad':>12} {'lower':>9} {'memory':>10}")
    for name in names:
        lengths = PROGRAMS[name][1], 10 * PROGRAMS[name][1]
        rounds = [[in_fresh_process(name, length) for length in lengths] for _ in range(ROUNDS)]
        short, long = np.mean(rounds, axis=0)
        for length, (tracing, lowering, memory) in zip(lengths, (short, long), strict=True):
            print(f"{name:12} {length:8,} {tracing:10.2f} s {lowering:7.2f} s {memory:7.0f} MB")
        tracing, lowering, memory = long / short
        print(f"{name:12} {'ratio':>8} {tracing:11.1f}x {lowering:8.1f}x {memory:9.1f}x")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        print(json.dumps(measure(sys.argv[2], int(sys.argv[3]))))
    else:
        main(sys.argv[1:] or PROGRAMS)
