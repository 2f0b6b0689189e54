"""Seven programs that each mix several kinds of layer or solver, in the form of `workloads.py`.

Rewrites have been tuned on them.
"""

import runpy
from pathlib import Path

import numpy as np

_SHARED = runpy.run_path(str(Path(__file__).with_name("workloads.py")))
initialiser, cross_entropy, adam = (_SHARED[x] for x in ("initialiser", "cross_entropy", "adam"))
NHWC = ("NHWC", "HWIO", "NHWC")


def normalised(xp, x):
    return (x - x.mean(-1, keepdims=True)) / xp.sqrt(x.var(-1, keepdims=True) + 1e-6)


def convnext(px, xp, lax):
    """Patches, then depthwise 7x7 convolutions and wide pointwise layers, at two scales."""
    normal, integers = initialiser()

    def stage(patch, before, width):
        shapes = (7, 7, 1, width), (width, 4 * width), (4 * width, width), (width,)
        return normal(patch, patch, before, width), [[normal(*x) for x in shapes] for _ in range(2)]

    params = {"stages": [stage(4, 3, 48), stage(2, 48, 96)], "head": normal(96, 10)}

    def loss(params, batch):
        x, labels = batch
        for patches, blocks in params["stages"]:
            x = lax.conv_general_dilated(
                x, patches, patches.shape[:2], "VALID", dimension_numbers=NHWC
            )
            for kernel, up, down, gain in blocks:
                y = lax.conv_general_dilated(
                    x, kernel, (1, 1), "SAME", dimension_numbers=NHWC, feature_group_count=len(gain)
                )
                x = x + gain * (px.nn.gelu(normalised(xp, y) @ up) @ down)
        return cross_entropy(px, xp, normalised(xp, x.mean((1, 2))) @ params["head"], labels)

    batch = (normal(8, 48, 48, 3) * 130, integers(10, 8))
    return *adam(px, xp, px.value_and_grad(loss), params), batch


def bert(px, xp, lax):
    """Padding masks, dropout, normalisation after each sum, and a loss at the hidden tokens."""
    normal, integers = initialiser()
    width, heads, length, vocab, count = 192, 6, 64, 3000, 8
    shapes = dict.fromkeys("qkv", (width, heads, width // heads))
    shapes |= {"out": (heads, width // heads, width), "up": (width, 512), "down": (512, width)}
    params = {
        "tokens": normal(vocab, width) * 10,
        "positions": normal(length, width),
        "bias": normal(vocab),
        "blocks": [{name: normal(*shape) for name, shape in shapes.items()} for _ in range(3)],
    }

    def loss(params, batch):
        tokens, lengths, hidden, labels, seed = batch
        keys = iter(px.random.split(px.random.key(seed), 9))

        def dropped(x):
            return x * px.random.bernoulli(next(keys), 0.9, x.shape) / 0.9

        is_padding = xp.arange(length) >= lengths[:, None]
        x = normalised(xp, params["tokens"][tokens] + params["positions"])
        for block in params["blocks"]:
            q, k, v = (xp.einsum("btw,whd->bthd", x, block[name]) for name in "qkv")
            scores = xp.einsum("bqhd,bkhd->bhqk", q, k) / q.shape[-1] ** 0.5
            weights = dropped(px.nn.softmax(scores - 1e4 * is_padding[:, None, None]))
            mixed = xp.einsum("bhqk,bkhd->bqhd", weights, v)
            x = normalised(xp, x + dropped(xp.einsum("bqhd,hdw->bqw", mixed, block["out"])))
            y = px.nn.gelu(x @ block["up"], approximate=False) @ block["down"]
            x = normalised(xp, x + dropped(y))
        picked = xp.take_along_axis(x, hidden[..., None], axis=1)
        return cross_entropy(px, xp, picked @ params["tokens"].T + params["bias"], labels)

    batch = (
        integers(vocab, count, length),
        32 + integers(32, count),
        integers(32, count, 10),
        integers(vocab, count, 10),
        np.int32(3),
    )
    return *adam(px, xp, px.value_and_grad(loss), params), batch


def seq2seq(px, xp, lax):
    """A plain recurrent encoder in both directions, and a decoder with additive attention."""
    normal, integers = initialiser()
    width, vocab, length, count = 96, 500, 24, 32
    params = {
        "source": normal(vocab, width) * 10,
        "target": normal(vocab, width) * 10,
        "encoders": [normal(2 * width, width), normal(2 * width, width)],
        "keys": normal(2 * width, width),
        "query": normal(width, width),
        "score": normal(width),
        "decoder": normal(4 * width, width),
        "head": normal(width, vocab),
    }

    def loss(params, batch):
        source, target = batch
        start = xp.zeros((count, width))

        def encoded(w, reverse):
            def cell(h, x):
                h = xp.tanh(xp.concatenate([h, x], -1) @ w)
                return h, h

            return lax.scan(cell, start, params["source"][source], reverse=reverse)[1]

        memory = xp.concatenate(list(map(encoded, params["encoders"], (False, True))), -1)
        keys = memory @ params["keys"]

        def decode(h, token):
            weights = px.nn.softmax(xp.tanh(keys + h @ params["query"]) @ params["score"], axis=0)
            context = xp.einsum("tb,tbw->bw", weights, memory)
            inputs = xp.concatenate([h, context, params["target"][token]], -1)
            h = xp.tanh(inputs @ params["decoder"])
            return h, h @ params["head"]

        return cross_entropy(px, xp, lax.scan(decode, start, target[:-1])[1], target[1:])

    batch = (integers(vocab, length, count), integers(vocab, length + 1, count))
    return *adam(px, xp, px.value_and_grad(loss), params), batch


def graph_attention(px, xp, lax):
    """Several heads, each with a softmax over the edges that arrive at a node."""
    normal, integers = initialiser()
    nodes, edges, heads, width = 3000, 24000, 4, 16
    layer = (heads * width, heads * width), (heads, width), (heads, width)
    params = [[normal(*shape) for shape in layer] for _ in range(2)], normal(heads * width, 7)

    def loss(params, batch):
        x, senders, receivers, labels = batch
        for w, sending, receiving in params[0]:
            h = (x @ w).reshape(nodes, heads, width)
            scores = (h * sending).sum(-1)[senders] + (h * receiving).sum(-1)[receivers]
            scores = px.nn.leaky_relu(scores, 0.2)
            top = xp.full((nodes, heads), -np.inf).at[receivers].max(lax.stop_gradient(scores))
            weights = xp.exp(scores - top[receivers])
            weights = weights / xp.zeros((nodes, heads)).at[receivers].add(weights)[receivers]
            x = xp.zeros_like(h).at[receivers].add(weights[..., None] * h[senders])
            x = px.nn.elu(x.reshape(nodes, -1))
        return cross_entropy(px, xp, x @ params[1], labels)

    batch = (
        normal(nodes, heads * width) * 30,
        integers(nodes, edges),
        integers(nodes, edges),
        integers(7, nodes),
    )
    return *adam(px, xp, px.value_and_grad(loss), params), batch


def fluid(px, xp, lax):
    """Smoke on a periodic grid: advection by interpolation, and Jacobi steps for the pressure."""
    normal, _ = initialiser()
    size = 128

    def advected(field, u, v):
        i, j = xp.arange(size)[:, None] - u, xp.arange(size) - v
        a, b = i - xp.floor(i), j - xp.floor(j)
        i, j = xp.floor(i).astype(np.int32), xp.floor(j).astype(np.int32)

        def along(row):
            return (1 - b) * field[row % size, j % size] + b * field[row % size, (j + 1) % size]

        return (1 - a) * along(i) + a * along(i + 1)

    def slope(x, axis):
        return (xp.roll(x, -1, axis) - xp.roll(x, 1, axis)) / 2

    def step(state, force):
        def advance(_, state):
            u, v, smoke = (advected(field, *state[:2]) for field in state)
            u = u + force * smoke
            divergence = slope(u, 0) + slope(v, 1)

            def relaxed(_, p):
                around = sum(xp.roll(p, shift, axis) for shift in (1, -1) for axis in (0, 1))
                return (around - divergence) / 4

            pressure = lax.fori_loop(0, 20, relaxed, xp.zeros_like(u))
            return u - slope(pressure, 0), v - slope(pressure, 1), smoke

        state = lax.fori_loop(0, 10, advance, state)
        return state, xp.mean(state[0] ** 2 + state[1] ** 2)

    return step, tuple(normal(size, size) * 10 for _ in range(3)), normal(size, size)


def gan(px, xp, lax):
    """A convolutional generator and critic, each with its own loss, updated together."""
    normal, _ = initialiser()
    count = 32
    params = (
        [normal(64, 4 * 4 * 64), normal(4, 4, 64, 32), normal(4, 4, 32, 16), normal(4, 4, 16, 3)],
        [normal(4, 4, 3, 16), normal(4, 4, 16, 32), normal(4, 4, 32, 64), normal(4 * 4 * 64, 1)],
    )

    def generated(weights, z):
        x = (z @ weights[0]).reshape(count, 4, 4, 64)
        for kernel in weights[1:]:
            x = (x - x.mean((0, 1, 2))) * lax.rsqrt(x.var((0, 1, 2)) + 1e-5)
            x = lax.conv_transpose(px.nn.relu(x), kernel, (2, 2), "SAME", dimension_numbers=NHWC)
        return xp.tanh(x)

    def penalty(weights, x, sign):
        for kernel in weights[:-1]:
            x = lax.conv_general_dilated(x, kernel, (2, 2), "SAME", dimension_numbers=NHWC)
            x = px.nn.leaky_relu(x, 0.2)
        return px.nn.softplus(sign * x.reshape(count, -1) @ weights[-1]).mean()

    def loss_and_grad(params, batch):
        (generator, critic), (real, seed) = params, batch
        z = px.random.normal(px.random.key(seed), (count, 64))
        fake = generated(generator, z)
        ours, to_generator = px.value_and_grad(lambda g: penalty(critic, generated(g, z), -1))(
            generator
        )
        theirs, to_critic = px.value_and_grad(lambda c: penalty(c, real, -1) + penalty(c, fake, 1))(
            critic
        )
        return ours + theirs, (to_generator, to_critic)

    batch = (normal(count, 32, 32, 3) * 90, np.int32(5))
    return *adam(px, xp, loss_and_grad, params, rate=2e-4), batch


def gaussian_process(px, xp, lax):
    """Fit a kernel's length scales by the marginal likelihood, through a Cholesky factor."""
    normal, _ = initialiser()
    points, features = 400, 8
    params = {"scales": normal(features), "amplitude": np.float32(0), "noise": np.float32(-1)}

    def loss(params, batch):
        x, y = batch
        x = x / xp.exp(params["scales"])
        squared = xp.sum((x[:, None] - x[None]) ** 2, axis=-1)
        kernel = xp.exp(params["amplitude"] - squared / 2)
        factor = xp.linalg.cholesky(kernel + xp.exp(params["noise"]) * xp.eye(points))
        whitened = lax.linalg.triangular_solve(factor, y[:, None], left_side=True, lower=True)
        log_det = 2 * xp.sum(xp.log(xp.diag(factor)))
        return ((xp.sum(whitened**2) + log_det) / points + np.log(2 * np.pi)) / 2

    x = normal(points, features) * 12
    batch = (x, np.sin(x.sum(axis=1)) + normal(points))
    return *adam(px, xp, px.value_and_grad(loss), params, rate=1e-2), batch


WORKLOADS = {
    f.__name__: f for f in (convnext, bert, seq2seq, graph_attention, fluid, gan, gaussian_process)
}
