"""Time a transformer's sharded training step on plax beside stock JAX, on the same mesh.

    python benchmarks/sharded.py [STRATEGY ...] [--devices N] [--steps N] [--subject jax]

The two take turns, step by step, in one process. Ratios are JAX's figure over plax's, so above 1
means that plax needs less. "step" is the least wall time, and "cpu" the median processor time of
all threads, which other programs disturb less. The other rows are XLA's figures for one device,
which have no noise; its FLOPs count the body of a loop once.
"""

import argparse
import math
import os
import statistics
import sys
import time

import numpy as np
from compare import load
from workloads import adam, cross_entropy, initialiser

VOCAB, LENGTH, WIDTH, HEADS, LAYERS = 1024, 64, 256, 4, 4
BATCH, MICRO_BATCHES = 16, 4
AXIS = "devices"

OUTER = {"tokens": (VOCAB, WIDTH), "positions": (LENGTH, WIDTH), "head": (WIDTH, VOCAB)}
LAYER = {
    "qkv": (WIDTH, 3 * WIDTH),
    "out": (WIDTH, WIDTH),
    "up": (WIDTH, 4 * WIDTH),
    "down": (4 * WIDTH, WIDTH),
}
# Which dimension of which array is sharded. Only the pipeline stacks its layers.
SHARDED_DIMS = {
    "data": {"batch": 0},
    "fsdp": dict.fromkeys(["batch", *OUTER, *LAYER], 0),
    "tensor": {"qkv": 1, "out": 0, "up": 1, "down": 0},
    "pipeline": dict.fromkeys(LAYER, 0),
}


def transformer(px, xp, lax, mesh, strategy):
    """A workload as in `workloads.py`, with the state and the batch sharded on `mesh`."""
    normal, integers = initialiser()

    def sharding(name):
        dims = SHARDED_DIMS[strategy]
        return px.NamedSharding(mesh, px.P(*[None] * dims[name], AXIS) if name in dims else px.P())

    def norm(x):
        return x * lax.rsqrt(xp.mean(x * x, axis=-1, keepdims=True) + 1e-5)

    def layer(x, weights):
        q, k, v = xp.split((norm(x) @ weights["qkv"]).reshape(*x.shape[:2], HEADS, -1), 3, -1)
        scores = xp.einsum("bqhd,bkhd->bhqk", q, k) * (WIDTH // HEADS) ** -0.5
        scores = xp.where(xp.tril(xp.ones((LENGTH, LENGTH), dtype=bool)), scores, -1e9)
        mixed = xp.einsum("bhqk,bkhd->bqhd", px.nn.softmax(scores), v)
        x = x + mixed.reshape(x.shape) @ weights["out"]
        return x + px.nn.gelu(norm(x) @ weights["up"]) @ weights["down"]

    def sequential(layers, x):
        for weights in layers:
            x = layer(lax.with_sharding_constraint(x, sharding("batch")), weights)
        return x

    @px.shard_map(mesh=mesh, in_specs=(px.P(AXIS), px.P()), out_specs=px.P())
    def pipelined(layers, x):
        stage, last = lax.axis_index(AXIS), mesh.size - 1

        def tick(received, fresh):
            y = xp.where(stage == 0, fresh, received)
            y, _ = lax.scan(lambda y, weights: (layer(y, weights), None), y, layers)
            return lax.ppermute(y, AXIS, [(i, i + 1) for i in range(last)]), y

        feed = xp.pad(x.reshape(MICRO_BATCHES, -1, LENGTH, WIDTH), [(0, last), *[(0, 0)] * 3])
        start, feed = lax.pcast((xp.zeros(feed.shape[1:]), feed), AXIS, to="varying")
        _, ys = lax.scan(tick, start, feed)
        return lax.psum(xp.where(stage == last, ys[last:], 0), AXIS).reshape(x.shape)

    def loss(params, tokens):
        x = params["tokens"][tokens[:, :-1]] + params["positions"]
        x = (pipelined if strategy == "pipeline" else sequential)(params["layers"], x)
        return cross_entropy(px, xp, norm(x) @ params["head"], tokens[:, 1:])

    layers = [{name: normal(*shape) for name, shape in LAYER.items()} for _ in range(LAYERS)]
    if strategy == "pipeline":
        layers = px.tree.map(lambda *weights: np.stack(weights), *layers)
    params = {"layers": layers, **{name: normal(*shape) for name, shape in OUTER.items()}}
    step, state = adam(px, xp, px.value_and_grad(loss), params)
    shardings = px.tree.map_with_path(lambda path, _: sharding(getattr(path[-1], "key", "")), state)
    batch = px.device_put(integers(VOCAB, BATCH, LENGTH + 1), sharding("batch"))
    return step, px.device_put(state, shardings), batch


class Side:
    """One system's step, and what has been measured of it."""

    def __init__(self, system, strategy, devices, workload=transformer):
        self.px, xp, lax = load(system)
        self.mesh = self.px.sharding.Mesh(np.array(self.px.devices("cpu")[:devices]), (AXIS,))
        step, self.state, self.batch = workload(self.px, xp, lax, self.mesh, strategy)
        shardings = self.px.tree.map(lambda x: x.sharding, self.state)
        self.step = self.px.jit(step, donate_argnums=0, out_shardings=(shardings, None))
        began = time.perf_counter()
        self.compiled = self.step.lower(self.state, self.batch).compile()
        self.compiling = time.perf_counter() - began
        self.walls, self.cpus, self.losses = [], [], []

    def run(self):
        wall, cpu = time.perf_counter(), time.process_time()
        self.state, loss = self.px.block_until_ready(self.step(self.state, self.batch))
        self.walls.append(time.perf_counter() - wall)
        self.cpus.append(time.process_time() - cpu)
        self.losses.append(float(loss))

    def figures(self):
        from lowering.inspection.communication import (
            collectives_in,  # once the devices have been asked for
        )

        found = collectives_in(self.compiled.as_text(), ((AXIS, self.mesh.size),), ())
        return {
            "compile, s": self.compiling,
            "step, ms": min(self.walls) * 1e3,
            "cpu, ms": statistics.median(self.cpus) * 1e3,
            "GFLOP": self.compiled.cost_analysis()["flops"] / 1e9,
            "scratch, MB": self.compiled.memory_analysis().temp_size_in_bytes / 1e6,
            "collectives": sum(x.times or 1 for x in found),
            "exchanged, MB": sum(x.bytes * (x.times or 1) for x in found) / 1e6,
        }


def compare(strategy, args):
    """Print the figures of one strategy, and return JAX's time for a step over the subject's."""
    sides = ours, theirs = [Side(x, strategy, args.devices) for x in (args.subject, "jax")]
    for _ in range(args.steps):
        for side in sides:
            side.run()
    if not np.allclose(ours.losses[:4], theirs.losses[:4], rtol=2e-3):
        sys.exit(f"{strategy}: losses {ours.losses[:4]} differ from JAX's {theirs.losses[:4]}")

    print(strategy)
    for (name, mine), other in zip(ours.figures().items(), theirs.figures().values(), strict=True):
        ratio = f" = {other / mine:5.2f}x" if mine else ""
        print(f"  {name:14}{other:8.2f} / {mine:8.2f}{ratio}", flush=True)
    return min(theirs.walls) / min(ours.walls)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("strategies", nargs="*", help=", ".join(SHARDED_DIMS))
    parser.add_argument("--devices", type=int, default=4, choices=(1, 2, 4))
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--subject", default="plax", help="'jax' shows the noise of the method")
    args = parser.parse_args()
    if unknown := set(args.strategies) - set(SHARDED_DIMS):
        parser.error(f"there is no strategy {unknown.pop()}")
    os.environ["PLAX_CPU_DEVICES"] = os.environ["JAX_NUM_CPU_DEVICES"] = str(args.devices)
    os.environ |= {"JAX_PLATFORMS": "cpu", "JAX_ENABLE_COMPILATION_CACHE": "false"}
    os.environ["PLAX_CACHE_DIR"] = ""

    ratios = [compare(strategy, args) for strategy in args.strategies or SHARDED_DIMS]
    mean = math.prod(ratios) ** (1 / len(ratios))
    print(f"geometric mean: step {mean:.2f}x, slowest step {min(ratios):.2f}x")


if __name__ == "__main__":
    main()
