"""Models of text on plax. Each spells its norms, attention and loss in a way of its own."""

import math

import numpy
from training import Draws, Model, trained, workload

import plax
import plax.numpy as np
from plax import lax, nn, optim, random


def gpt():
    step, state, batch = workload("gpt")
    blocks = [
        {name: {"scale" if x.ndim == 1 else "kernel": x} for name, x in block.items()}
        for block in state[0]["blocks"]
    ]
    return Model(step, state, batch, state[0] | {"blocks": blocks})


def llama():
    """Two blocks with the sizes of SmolLM2-135M: RMSNorm, RoPE, grouped heads and SwiGLU."""
    draw = Draws()
    width, heads, kv_heads, depth, inner, vocab, length = 576, 9, 3, 64, 1536, 1000, 128
    params = {
        "tokens": draw.normal(vocab, width, std=0.02),
        "blocks": [
            {
                "norm1": draw.scale(width),
                "q": draw.kernel(width, heads * depth),
                "k": draw.kernel(width, kv_heads * depth),
                "v": draw.kernel(width, kv_heads * depth),
                "out": draw.kernel(heads * depth, width),
                "norm2": draw.scale(width),
                "gate": draw.kernel(width, inner),
                "up": draw.kernel(width, inner),
                "down": draw.kernel(inner, width),
            }
            for _ in range(2)
        ],
        "norm": draw.scale(width),
    }

    def rms_norm(x, scale):
        return x * lax.rsqrt(np.mean(np.square(x), -1, keepdims=True) + 1e-5) * scale

    def rope(x):
        angles = np.outer(np.arange(length), 10000.0 ** (-np.arange(0, depth, 2) / depth))
        cos, sin = np.cos(angles)[:, None], np.sin(angles)[:, None]
        x1, x2 = np.split(x, 2, axis=-1)
        return np.concatenate([x1 * cos - x2 * sin, x2 * cos + x1 * sin], axis=-1)

    def attention(x, block):
        q, k, v = ((x @ block[name]["kernel"]).reshape(len(x), length, -1, depth) for name in "qkv")
        q = rope(q).reshape(len(x), length, kv_heads, -1, depth)
        scores = np.einsum("btkgh,bskh->bkgts", q, rope(k)) / math.sqrt(depth)
        is_seen = np.arange(length)[:, None] >= np.arange(length)
        probabilities = nn.softmax(np.where(is_seen, scores, -np.inf), axis=-1)
        mixed = np.einsum("bkgts,bskh->btkgh", probabilities, v)
        return mixed.reshape(x.shape) @ block["out"]["kernel"]

    def loss(params, tokens):
        x = params["tokens"][tokens[:, :-1]]
        for block in params["blocks"]:
            x += attention(rms_norm(x, **block["norm1"]), block)
            y = rms_norm(x, **block["norm2"])
            gated = nn.silu(y @ block["gate"]["kernel"]) * (y @ block["up"]["kernel"])
            x += gated @ block["down"]["kernel"]
        logits = rms_norm(x, **params["norm"]) @ params["tokens"].T
        picked = np.take_along_axis(logits, tokens[:, 1:, None], axis=-1)[..., 0]
        return np.mean(nn.logsumexp(logits, axis=-1) - picked)

    tokens = draw.integers(vocab, 2, length + 1)
    return trained(loss, params, tokens, optim.adamw(1e-4, weight_decay=0.1))


def lstm():
    """The small Penn Treebank model of Zaremba et al. (2014): two layers, and 10,000 words."""
    draw = Draws()
    width, vocab = 200, 10_000
    params = {
        "tokens": draw.normal(vocab, width),
        "layers": [
            {"input": draw.dense(width, 4 * width), "hidden": draw.kernel(width, 4 * width)}
            for _ in range(2)
        ],
        "head": draw.dense(width, vocab),
    }

    def run(layer, xs):
        def cell(carry, x):
            h, c = carry
            gates = x @ layer["input"]["kernel"] + h @ layer["hidden"]["kernel"]
            i, f, g, o = np.split(gates + layer["input"]["bias"], 4, axis=-1)
            c = nn.sigmoid(f) * c + nn.sigmoid(i) * np.tanh(g)
            h = nn.sigmoid(o) * np.tanh(c)
            return (h, c), h

        start = np.zeros(xs.shape[1:])
        return lax.scan(cell, (start, start), xs)[1]

    def loss(params, tokens):
        x = params["tokens"][tokens[:-1]]
        for layer in params["layers"]:
            x = run(layer, x)
        logits = x @ params["head"]["kernel"] + params["head"]["bias"]
        return -np.mean(np.sum(nn.one_hot(tokens[1:], vocab) * nn.log_softmax(logits), axis=-1))

    return trained(loss, params, draw.integers(vocab, 35 + 1, 20), optim.sgd(1.0))


def long_attention():
    """One layer of causal attention over 2,048 bytes, by `nn.dot_product_attention`."""
    draw = Draws()
    width, heads, length, vocab = 192, 3, 2048, 256
    params = {
        "tokens": draw.normal(vocab, width),
        "positions": draw.normal(length, width),
        "norm": draw.norm(width),
        "qkv": draw.kernel(width, 3 * width),
        "out": draw.kernel(width, width),
        "head": draw.kernel(width, vocab),
    }

    def loss(params, tokens):
        x = params["tokens"][tokens[:, :-1]] + params["positions"]
        y = nn.standardize(x, epsilon=1e-5) * params["norm"]["scale"] + params["norm"]["bias"]
        qkv = (y @ params["qkv"]["kernel"]).reshape(len(x), length, 3, heads, -1)
        mixed = nn.dot_product_attention(qkv[:, :, 0], qkv[:, :, 1], qkv[:, :, 2], is_causal=True)
        x += mixed.reshape(x.shape) @ params["out"]["kernel"]
        scores = nn.log_softmax(x @ params["head"]["kernel"]).reshape(-1, vocab)
        return -scores[np.arange(len(scores)), tokens[:, 1:].ravel()].mean()

    return trained(loss, params, draw.integers(vocab, 1, length + 1), optim.adam(1e-3))


def bert(dropout=0.1):
    """Two layers with the sizes of MiniLM, which classify padded sentences."""
    draw = Draws()
    width, heads, inner, vocab, length, classes = 384, 12, 1536, 4000, 100, 3
    params = {
        "tokens": draw.normal(vocab, width, std=0.02),
        "positions": draw.normal(length, width, std=0.02),
        "norm": draw.norm(width),
        "layers": [
            {name: draw.dense(width, width) for name in ("q", "k", "v", "out")}
            | {"norm1": draw.norm(width), "norm2": draw.norm(width)}
            | {"up": draw.dense(width, inner), "down": draw.dense(inner, width)}
            for _ in range(2)
        ],
        "pool": draw.dense(width, width),
        "head": draw.dense(width, classes),
    }

    def dense(x, kernel, bias):
        return np.dot(x, kernel) + bias

    def norm(x, scale, bias):
        mean, var = x.mean(-1, keepdims=True), x.var(-1, keepdims=True)
        return (x - mean) / np.sqrt(var + 1e-12) * scale + bias

    def drop(x, key):
        return np.where(random.bernoulli(key, 1 - dropout, x.shape), x / (1 - dropout), 0)

    def encode(x, layer, mask, key):
        keys = random.split(key, 3)
        q, k, v = (
            dense(x, **layer[name]).reshape(len(x), length, heads, -1).transpose(0, 2, 1, 3)
            for name in "qkv"
        )
        scores = q @ k.swapaxes(-1, -2) / math.sqrt(width // heads) + mask
        mixed = (drop(nn.softmax(scores), keys[0]) @ v).transpose(0, 2, 1, 3).reshape(x.shape)
        x = norm(x + drop(dense(mixed, **layer["out"]), keys[1]), **layer["norm1"])
        hidden = nn.gelu(dense(x, **layer["up"]), approximate=False)
        return norm(x + drop(dense(hidden, **layer["down"]), keys[2]), **layer["norm2"])

    def loss(params, batch, key):
        tokens, is_token, labels = batch
        mask = (1.0 - is_token[:, None, None, :]) * -1e9
        first, *keys = random.split(key, 1 + len(params["layers"]))
        x = drop(norm(params["tokens"][tokens] + params["positions"], **params["norm"]), first)
        for layer, key in zip(params["layers"], keys, strict=True):
            x = encode(x, layer, mask, key)
        logits = dense(np.tanh(dense(x[:, 0], **params["pool"])), **params["head"])
        return -np.sum(nn.log_softmax(logits) * nn.one_hot(labels, classes)) / len(labels)

    optimiser = optim.adamw(2e-5, weight_decay=0.01)

    def step(state, batch):
        params, moments, key = state
        key, subkey = random.split(key)
        value, grads = plax.value_and_grad(loss)(params, batch, subkey)
        updates, moments = optimiser.update(grads, moments, params)
        return (optim.apply_updates(params, updates), moments, key), value

    is_token = numpy.arange(length) < numpy.array([[100], [83], [61], [47]])
    batch = (draw.integers(vocab, 4, length), is_token, draw.integers(classes, 4))
    return Model(step, (params, optimiser.init(params), random.key(0)), batch, params)
