"""Train on batches of many shapes with `dynamic_axes`, beside JAX recompiling or padded by hand.

    python benchmarks/varying_shapes.py [transformer] [graphs] [--shapes 200] [--sample 1]

The transformer reads the English of Python's `pydoc`, and the graph network random graphs. Each
side runs in a fresh process, with no disk cache. "first" is one pass through the batches, which
traces and compiles. "warm" is the fastest of later passes, which the two padded sides run in turns.
By hand, JAX gets the smallest of the same buckets, and only the masks that the model needs. The
losses must agree. JAX recompiles for every shape, which takes minutes, unless `--sample` is given.
"""

import argparse
import functools
import importlib
import multiprocessing
import os
import sys
import time
from pydoc_data.topics import topics

import numpy as np

WIDTH, HEADS, LAYERS, ROWS = 64, 4, 2, 8
FEATURES, ROUNDS = 16, 3


def matrices(rng, **shapes):
    return {
        name: rng.normal(0, shape[0] ** -0.5, shape).astype("f4") for name, shape in shapes.items()
    }


def normalised(px, x):
    x = x - x.mean(-1, keepdims=True)
    return x * px.lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-5)


def mean(x, weights):
    return x.mean() if weights is None else (x * weights).sum() / weights.sum()


class Transformer:
    dynamic_axes = 1

    def parameters(self, rng):
        square, wide = (WIDTH, WIDTH), (WIDTH, 4 * WIDTH)
        shapes = {"q": square, "k": square, "v": square, "o": square}
        layers = [matrices(rng, **shapes, up=wide, down=wide[::-1]) for _ in range(LAYERS)]
        ends = matrices(rng, bytes=(256, WIDTH), places=(1024, WIDTH), out=(WIDTH, 256))
        return {**ends, "layers": layers}

    def batches(self, rng, count):
        text = np.frombuffer(" ".join(" ".join(topics.values()).split()).encode(), np.uint8)
        for length in rng.permutation(count) + 40:
            starts = rng.integers(len(text) - length, size=(ROWS, 1))
            yield {"tokens": text[starts + np.arange(length)].astype("i4")}

    def by_hand(self, batch, buckets):
        """Causal attention keeps the padding out by itself, so only the loss needs a mask."""
        length = batch["tokens"].shape[1]
        (size,) = buckets((length,))
        tokens, weights = np.zeros((ROWS, size + 1), "i4"), np.zeros((ROWS, size), "f4")
        tokens[:, :length], weights[:, : length - 1] = batch["tokens"], 1
        return {"tokens": tokens, "weights": weights}

    def loss(self, px, params, tokens, weights=None):
        xp, inputs, targets = px.numpy, tokens[:, :-1], tokens[:, 1:]
        length = inputs.shape[1]
        x = params["bytes"][inputs] + params["places"][:length]
        is_earlier = xp.tril(xp.ones((length, length), bool))
        for layer in params["layers"]:
            h = normalised(px, x)
            q, k, v = ((h @ layer[name]).reshape(ROWS, length, HEADS, -1) for name in "qkv")
            scores = xp.einsum("bqhd,bkhd->bhqk", q, k) / (WIDTH // HEADS) ** 0.5
            attention = px.nn.softmax(xp.where(is_earlier, scores, -1e30))
            x = x + xp.einsum("bhqk,bkhd->bqhd", attention, v).reshape(x.shape) @ layer["o"]
            x = x + px.nn.gelu(normalised(px, x) @ layer["up"]) @ layer["down"]
        chances = px.nn.log_softmax(normalised(px, x) @ params["out"])
        return -mean(xp.take_along_axis(chances, targets[..., None], -1)[..., 0], weights)


class Graphs:
    dynamic_axes = 0

    def parameters(self, rng):
        shapes = {"message": (2 * WIDTH, WIDTH), "update": (2 * WIDTH, WIDTH)}
        rounds = [matrices(rng, **shapes) for _ in range(ROUNDS)]
        return {**matrices(rng, embed=(FEATURES, WIDTH), out=(WIDTH, 1)), "rounds": rounds}

    def batches(self, rng, count):
        """The task is to find the mean of a feature over each node's neighbours."""
        for size in 5 * rng.permutation(count) + 100:
            nodes = rng.normal(size=(size, FEATURES)).astype("f4")
            senders, receivers = rng.integers(size, size=(2, rng.integers(3 * size, 5 * size)))
            totals, degrees = (np.bincount(receivers, x, size) for x in (nodes[senders, 0], None))
            yield {
                "nodes": nodes,
                "senders": senders.astype("i4"),
                "receivers": receivers.astype("i4"),
                "targets": (totals / np.maximum(degrees, 1)).astype("f4"),
            }

    def by_hand(self, batch, buckets):
        """An edge of the padding leads to no node, so that its message is dropped."""
        real = len(batch["nodes"])
        nodes, edges = buckets((real, len(batch["senders"])))
        sizes = {"nodes": nodes, "targets": nodes, "senders": edges, "receivers": edges}
        padded = {"weights": (np.arange(nodes) < real).astype("f4")}
        for name, x in batch.items():
            filler = nodes if name == "receivers" else 0
            padded[name] = np.full((sizes[name], *x.shape[1:]), filler, x.dtype)
            padded[name][: len(x)] = x
        return padded

    def loss(self, px, params, nodes, senders, receivers, targets, weights=None):
        xp, h = px.numpy, nodes @ params["embed"]
        gathered = functools.partial(px.ops.segment_sum, segment_ids=receivers, num_segments=len(h))
        degrees = xp.maximum(gathered(xp.ones((len(senders), 1))), 1)
        for layer in params["rounds"]:
            pairs = xp.concatenate([h[senders], h[receivers]], 1)
            messages = gathered(px.nn.relu(pairs @ layer["message"])) / degrees
            h = normalised(px, h + px.nn.relu(xp.concatenate([h, messages], 1) @ layer["update"]))
        return mean(((h @ params["out"])[:, 0] - targets) ** 2, weights)


MODELS = {"transformer": Transformer(), "graphs": Graphs()}


def serve(connection, name, side, count, sample):
    """In a process of its own: make a pass through the batches for each request, and report it."""
    os.environ.update(PLAX_CACHE_DIR="", JAX_ENABLE_COMPILATION_CACHE="false")
    px, model = importlib.import_module("plax" if side == "plax" else "jax"), MODELS[name]
    rng = np.random.default_rng(0)
    start, batches = model.parameters(rng), list(model.batches(rng, count))[::sample]
    buckets = importlib.import_module("plax._transforms.jit.dynamic.buckets").Buckets().for_sizes

    def train_step(state, batch):
        """Descent with momentum."""
        params, velocity = state
        loss, slopes = px.value_and_grad(lambda p: model.loss(px, p, **batch))(params)
        velocity = px.tree.map(lambda v, g: 0.9 * v + g, velocity, slopes)
        return (px.tree.map(lambda p, v: p - 0.01 * v, params, velocity), velocity), loss

    options = {"dynamic_axes": (None, model.dynamic_axes)} if side == "plax" else {}
    step = px.jit(train_step, donate_argnums=0, **options)
    while connection.recv():
        state = px.tree.map(px.numpy.array, (start, px.tree.map(np.zeros_like, start)))
        losses, began = [], time.perf_counter()
        for batch in batches:
            state, loss = step(state, model.by_hand(batch, buckets) if side == "by hand" else batch)
            losses.append(loss)
        px.block_until_ready(state)
        seconds = time.perf_counter() - began
        connection.send((seconds * sample, list(map(float, losses)), step._cache_size()))


class Side:
    def __init__(self, *args):
        context = multiprocessing.get_context("spawn")
        self._connection, theirs = context.Pipe()
        self._process = context.Process(target=serve, args=(theirs, *args), daemon=True)
        self._process.start()
        theirs.close()
        self.first, self.losses, self.programs = self.train()

    def train(self):
        self._connection.send(True)
        return self._connection.recv()

    def close(self):
        self._connection.send(False)
        self._process.join()


def compare(name, count, sample, rounds):
    ours, by_hand = (Side(name, side, count, 1) for side in ("plax", "by hand"))
    warm, theirs = np.min([[x.train()[0] for x in (ours, by_hand)] for _ in range(rounds)], 0)
    recompiling = Side(name, "recompiling", count, sample)
    for side in (ours, by_hand, recompiling):
        side.close()
    # Training magnifies roundings, so only its start is compared.
    agreeing = [(by_hand, 20), (recompiling, 20 if sample == 1 else 1)]
    if not all(np.allclose(ours.losses[:n], x.losses[:n], rtol=1e-3) for x, n in agreeing):
        sys.exit(f"{name}: the losses differ from JAX's")
    print(
        f"{name}: {count} shapes, loss from {ours.losses[0]:.2f} to {ours.losses[-1]:.2f}\n"
        f"  plax             {ours.programs:4} programs   first {ours.first:6.1f} s"
        f"   warm {warm:6.2f} s\n"
        f"  JAX, by hand     {by_hand.programs:4} programs   first {by_hand.first:6.1f} s"
        f"   warm {theirs:6.2f} s, of which plax takes {warm / theirs:.2f}\n"
        f"  JAX, recompiling {recompiling.programs * sample:4} programs"
        f"   first {recompiling.first:6.1f} s, {recompiling.first / ours.first:.1f} times plax's"
        + (f" (estimated from one batch in {sample})" if sample > 1 else ""),
        flush=True,
    )


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(MODELS))
    parser.add_argument("--shapes", type=int, default=200, help="how many, up to 900")
    parser.add_argument(
        "--sample", type=int, default=1, help="let JAX recompile one batch in so many, and scale"
    )
    parser.add_argument("--rounds", type=int, default=2, help="of warm passes")
    args = parser.parse_args(argv)
    if unknown := set(args.names) - set(MODELS):
        parser.error(f"no model is called {min(unknown)}; there are {', '.join(MODELS)}")
    for name in args.names or MODELS:
        compare(name, args.shapes, args.sample, args.rounds)


if __name__ == "__main__":
    main()
