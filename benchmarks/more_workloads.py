"""Twelve more models and simulations, in the form of `workloads.py`.

Rewrites have been tuned on them.
"""

import runpy
from pathlib import Path

import numpy as np

_SHARED = runpy.run_path(str(Path(__file__).with_name("workloads.py")))
initialiser, cross_entropy, adam = (_SHARED[x] for x in ("initialiser", "cross_entropy", "adam"))
NHWC = ("NHWC", "HWIO", "NHWC")


def layer_norm(xp, x, gain, bias):
    centred = x - x.mean(-1, keepdims=True)
    return centred / xp.sqrt(xp.var(x, axis=-1, keepdims=True) + 1e-5) * gain + bias


def resnet(px, xp, lax):
    """Channels first, with batch normalisation, strides and an overlapping pool."""
    normal, integers = initialiser()

    def kernel(size, inputs, outputs):
        return normal(size, size, inputs, outputs).transpose(3, 2, 0, 1).copy()

    def layer(size, inputs, outputs):
        return kernel(size, inputs, outputs), 1 + normal(outputs), normal(outputs)

    params = {
        "stem": layer(5, 3, 32),
        "same": [layer(3, 32, 32), layer(3, 32, 32)],
        "down": [layer(3, 32, 64), layer(3, 64, 64), layer(1, 32, 64)],
        "head": normal(64, 10),
    }

    def apply(x, layer, stride=1):
        w, gain, bias = layer
        x = lax.conv(x, w, (stride, stride), "SAME")
        mean, variance = x.mean((0, 2, 3), keepdims=True), x.var((0, 2, 3), keepdims=True)
        return (x - mean) * lax.rsqrt(variance + 1e-5) * gain[:, None, None] + bias[:, None, None]

    def loss(params, batch):
        x = px.nn.relu(apply(batch[0], params["stem"]))
        x = lax.reduce_window(x, -np.inf, lax.max, (1, 1, 3, 3), (1, 1, 2, 2), "SAME")
        first, second = params["same"]
        x = px.nn.relu(x + apply(px.nn.relu(apply(x, first)), second))
        first, second, skip = params["down"]
        x = px.nn.relu(apply(x, skip, 2) + apply(px.nn.relu(apply(x, first, 2)), second))
        return cross_entropy(px, xp, x.mean((2, 3)) @ params["head"], batch[1])

    batch = (normal(32, 3, 32, 32) * 50, integers(10, 32))
    return *adam(px, xp, px.value_and_grad(loss), params), batch


def mobile(px, xp, lax):
    """Depthwise and pointwise convolutions, with an average pool."""
    normal, integers = initialiser()
    params = {
        "stem": normal(3, 3, 3, 32),
        "blocks": [
            (normal(3, 3, 1, n), normal(1, 1, n, m), normal(m)) for n, m in [(32, 64), (64, 128)]
        ],
        "head": normal(128, 10),
    }

    def conv(x, w, stride=1, groups=1):
        return lax.conv_general_dilated(
            x, w, (stride, stride), "SAME", dimension_numbers=NHWC, feature_group_count=groups
        )

    def loss(params, batch):
        x = px.nn.relu(conv(batch[0], params["stem"]))
        x = lax.reduce_window(x, 0.0, lax.add, (1, 2, 2, 1), (1, 2, 2, 1), "VALID") / 4
        for stride, (depthwise, pointwise, bias) in enumerate(params["blocks"], 1):
            x = px.nn.relu6(conv(x, depthwise, stride, x.shape[-1]))
            x = px.nn.silu(conv(x, pointwise) + bias)
        return cross_entropy(px, xp, x.mean((1, 2)) @ params["head"], batch[1])

    batch = (normal(32, 32, 32, 3) * 200, integers(10, 32))
    return *adam(px, xp, px.value_and_grad(loss), params), batch


def unet(px, xp, lax):
    """A denoising step: noise drawn inside, strided and transposed convolutions, a skip."""
    normal, _ = initialiser()
    shapes = [(3, 3, 1, 16), (4, 4, 16, 32), (3, 3, 32, 32), (4, 4, 32, 16), (3, 3, 32, 1)]
    params = [normal(*shape) for shape in shapes]

    def conv(x, w, stride=1):
        return lax.conv_general_dilated(x, w, (stride, stride), "SAME", dimension_numbers=NHWC)

    def loss(params, batch):
        images, seed = batch
        noise = px.random.normal(px.random.key(seed), images.shape)
        top = px.nn.silu(conv(0.8 * images + 0.6 * noise, params[0]))
        x = px.nn.silu(conv(px.nn.silu(conv(top, params[1], 2)), params[2]))
        x = px.nn.silu(lax.conv_transpose(x, params[3], (2, 2), "SAME", dimension_numbers=NHWC))
        return xp.mean((conv(xp.concatenate([x, top], -1), params[4]) - noise) ** 2)

    batch = (normal(32, 28, 28, 1) * 150, np.int32(3))
    return *adam(px, xp, px.value_and_grad(loss), params), batch


def wavenet(px, xp, lax):
    """Dilated causal convolutions along one axis, gated."""
    normal, integers = initialiser()
    width = 48
    params = {
        "table": normal(256, width) * 10,
        "layers": [(normal(2, width, 2 * width), normal(width, width)) for _ in range(4)],
        "head": normal(width, 256),
    }

    def loss(params, samples):
        x = params["table"][samples[:, :-1]]
        for level, (kernel, mix) in enumerate(params["layers"]):
            gap, layout = 2**level, ("NWC", "WIO", "NWC")
            y = lax.conv_general_dilated(x, kernel, (1,), [(gap, 0)], None, (gap,), layout)
            x = x + (xp.tanh(y[..., :width]) * px.nn.sigmoid(y[..., width:])) @ mix
        return cross_entropy(px, xp, x @ params["head"], samples[:, 1:])

    return *adam(px, xp, px.value_and_grad(loss), params), integers(256, 8, 513)


def encoder(px, xp, lax):
    """A vision transformer with biases, heads first, and its layers in a `scan`."""
    normal, integers = initialiser()
    width, heads, depth = 128, 4, 3

    def stack(*shape):
        return np.stack([normal(*shape) for _ in range(depth)])

    def dense(m, n):
        return stack(m, n), stack(n)

    layers = {name: dense(width, width) for name in "qkvo"}
    layers |= {"up": dense(width, 4 * width), "down": dense(4 * width, width)}
    layers |= {name: (1 + stack(width), stack(width)) for name in ("first", "second")}
    params = {"patch": normal(48, width), "layers": layers, "head": normal(width, 10)}

    def block(x, layer):
        def linear(x, name):
            return x @ layer[name][0] + layer[name][1]

        y = layer_norm(xp, x, *layer["first"])
        q, k, v = (linear(y, name).reshape(16, 64, heads, -1).swapaxes(1, 2) for name in "qkv")
        weights = px.nn.softmax(q @ k.swapaxes(-1, -2) / np.sqrt(width // heads))
        x = x + linear((weights @ v).swapaxes(1, 2).reshape(x.shape), "o")
        y = layer_norm(xp, x, *layer["second"])
        return x + linear(px.nn.gelu(linear(y, "up"), approximate=False), "down"), None

    def loss(params, batch):
        patches = batch[0].reshape(16, 8, 4, 8, 4, 3).swapaxes(2, 3).reshape(16, 64, 48)
        x, _ = lax.scan(block, patches @ params["patch"], params["layers"])
        return cross_entropy(px, xp, x.mean(1) @ params["head"], batch[1])

    batch = (normal(16, 32, 32, 3) * 120, integers(10, 16))
    return *adam(px, xp, px.value_and_grad(loss), params), batch


def gru(px, xp, lax):
    """A language model written for one sequence, and mapped over the batch."""
    normal, integers = initialiser()
    width, vocab = 192, 96
    params = {name: (normal(width, 64), normal(width, width), normal(width)) for name in "zrn"}
    params |= {"table": normal(vocab, 64) * 10, "head": normal(vocab, width)}

    def sequence_loss(params, tokens):
        def gate(name, x, h):
            w, u, b = params[name]
            return w @ x + u @ h + b

        def cell(h, token):
            x = params["table"][token]
            z, r = px.nn.sigmoid(gate("z", x, h)), px.nn.sigmoid(gate("r", x, h))
            h = (1 - z) * xp.tanh(gate("n", x, r * h)) + z * h
            return h, params["head"] @ h

        _, logits = lax.scan(cell, xp.zeros(width), tokens[:-1])
        return cross_entropy(px, xp, logits, tokens[1:])

    def loss(params, tokens):
        return px.vmap(sequence_loss, (None, 0))(params, tokens).mean()

    return *adam(px, xp, px.value_and_grad(loss), params), integers(vocab, 32, 65)


def embeddings(px, xp, lax):
    """Skip-gram with negative samples: few rows of two large tables."""
    normal, integers = initialiser()
    vocab, width, size = 20000, 64, 2048
    params = [normal(vocab, width) * 30, normal(vocab, width) * 30]

    def loss(params, batch):
        centres, others = batch
        scores = xp.einsum("bd,bkd->bk", params[0][centres], params[1][others])
        return -px.nn.log_sigmoid(scores * np.float32([1] + [-1] * 9)).mean()

    batch = (integers(vocab, size), integers(vocab, size, 10))
    return *adam(px, xp, px.value_and_grad(loss), params), batch


def vae(px, xp, lax):
    normal, _ = initialiser()
    params = [(normal(m, n), normal(n)) for m, n in [(784, 400), (400, 64), (32, 400), (400, 784)]]

    def loss(params, batch):
        x, seed = batch

        def dense(x, layer):
            return x @ params[layer][0] + params[layer][1]

        mean, log_var = xp.split(dense(px.nn.relu(dense(x, 0)), 1), 2, -1)
        z = mean + xp.exp(log_var / 2) * px.random.normal(px.random.key(seed), mean.shape)
        logits = dense(px.nn.relu(dense(z, 2)), 3)
        fit = xp.sum(px.nn.softplus(logits) - x * logits, -1)
        return xp.mean(fit + xp.sum(mean**2 + xp.exp(log_var) - log_var - 1, -1) / 2)

    batch = ((normal(256, 784) > 0).astype(np.float32), np.int32(1))
    return *adam(px, xp, px.value_and_grad(loss), params), batch


def particles(px, xp, lax):
    """Steps of a simulation whose forces are the gradient of an energy over all pairs."""
    normal, _ = initialiser()

    def energy(x, masses):
        distances = xp.sqrt(xp.sum((x[:, None] - x[None]) ** 2, -1) + 0.1)
        return -xp.sum(masses[:, None] * masses / distances) / 2

    def step(state, masses):
        def advance(state, _):
            x, v = state
            v = v - 1e-3 * px.grad(energy)(x, masses) / masses[:, None]
            return (x + 1e-3 * v, v), None

        state, _ = lax.scan(advance, state, length=8)
        return state, energy(state[0], masses)

    return step, (normal(512, 3) * 60, normal(512, 3)), 1 + normal(512) ** 2


def waves(px, xp, lax):
    """Recover a medium from a wave that crossed it: the gradient of a stencil in a loop."""
    normal, _ = initialiser()

    def loss(speed, start):
        def advance(state, _):
            before, now = state
            near = sum(xp.roll(now, shift, axis) for shift in (1, -1) for axis in (0, 1))
            return (now, 2 * now - before + 0.2 * px.nn.sigmoid(speed) * (near - 4 * now)), None

        (_, last), _ = lax.scan(advance, (start, start), length=60)
        return xp.mean((last - start) ** 2)

    return *adam(px, xp, px.value_and_grad(loss), normal(160, 160)), normal(160, 160) * 12


def pinn(px, xp, lax):
    """A network that must solve Poisson's equation: a Hessian inside the gradient."""
    normal, _ = initialiser()
    params = [(normal(m, n), normal(n)) for m, n in [(2, 64), (64, 64), (64, 64), (64, 1)]]

    def field(params, x):
        for w, b in params[:-1]:
            x = xp.tanh(x @ w + b)
        return (x @ params[-1][0] + params[-1][1])[0]

    def loss(params, points):
        curvature = px.vmap(lambda x: xp.trace(px.hessian(field, 1)(params, x)))(points)
        return xp.mean((curvature - xp.sin(points).prod(-1)) ** 2)

    return *adam(px, xp, px.value_and_grad(loss), params), normal(2048, 2) * 40


def kalman(px, xp, lax):
    """Fit a filter's dynamics: a long loop over a few numbers."""
    normal, _ = initialiser()

    def loss(dynamics, readings):
        def update(state, reading):
            mean, cov = state
            mean, cov = dynamics @ mean, dynamics @ cov @ dynamics.T + xp.eye(6)
            error, variance = reading - mean[0], cov[0, 0] + 1
            gain = cov[:, 0] / variance
            state = mean + gain * error, cov - xp.outer(gain, gain) * variance
            return state, error**2 / variance + xp.log(variance)

        return lax.scan(update, (xp.zeros(6), xp.eye(6)), readings)[1].mean()

    return *adam(px, xp, px.value_and_grad(loss), normal(6, 6) / 2), normal(1000) * 10


WORKLOADS = {
    f.__name__: f
    for f in (
        *(resnet, mobile, unet, wavenet, encoder, gru),
        *(embeddings, vae, particles, waves, pinn, kalman),
    )
}
