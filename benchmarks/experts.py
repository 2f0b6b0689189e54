"""Time the gradient of a mixture of experts, by `ragged_dot`, in plax and in JAX.

    python benchmarks/experts.py [--tokens N] [--width N] [--experts N ...] [--rounds N]

Each expert is two matrices with a ReLU between them, and the tokens are divided unevenly. The floor
is one such layer for all tokens, in plax, which does the same arithmetic. The three take turns, and
each time is the least of all rounds.
"""

import argparse
import functools
import timeit

import jax
import numpy as np

import plax


def gradient(px, is_ragged):
    def loss(x, up, down, sizes):
        def times(x, w):
            return px.lax.ragged_dot(x, w, sizes) if is_ragged else x @ w

        return (times(px.nn.relu(times(x, up)), down) ** 2).sum()

    return px.jit(px.grad(loss, (0, 1, 2)))


def run(px, function, args):
    px.block_until_ready(function(*args))


def compare(count, tokens, width, rounds):
    rng = np.random.default_rng(0)
    sizes = rng.multinomial(tokens, rng.dirichlet(np.full(count, 4))).astype("int32")
    shapes = (tokens, width), (count, width, 2 * width), (count, 2 * width, width)
    x, up, down = (rng.standard_normal(shape, "float32") / width**0.5 for shape in shapes)
    sides = [(plax, False, up[0], down[0]), (plax, True, up, down), (jax, True, up, down)]
    steps = [
        functools.partial(run, px, gradient(px, is_ragged), px.device_put((x, *weights, sizes)))
        for px, is_ragged, *weights in sides
    ]
    times = [[timeit.timeit(step, number=1) for step in steps] for _ in range(rounds + 1)]
    floor, ours, theirs = np.min(times, axis=0) * 1e3
    print(f"{count:3} experts   floor {floor:6.1f} ms   plax {ours:6.1f} ms   JAX {theirs:7.1f} ms")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--tokens", type=int, default=2048)
    parser.add_argument("--width", type=int, default=256)
    parser.add_argument("--experts", type=int, nargs="+", default=[8, 32])
    parser.add_argument("--rounds", type=int, default=4, help="turns that each side takes")
    args = parser.parse_args()
    for count in args.experts:
        compare(count, args.tokens, args.width, args.rounds)


if __name__ == "__main__":
    main()
