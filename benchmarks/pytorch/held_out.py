"""Five models on plax that nothing may be profiled or tuned on.

Their mean is the estimate for a model that plax has not seen. None is changed or dropped for being
slow. One that has been tuned on moves to another file, and one of a new kind takes its place.
"""

import equinox as eqx
import numpy
import optax
from flax import linen, nnx
from training import Draws, equinox_weights, trained, trained_with_equinox, trained_with_nnx

import plax
import plax.numpy as np
from plax import lax, nn, optim, random


def t5():
    """An encoder and a decoder layer as T5's: a learnt bias for each distance, and GEGLU."""
    draw = Draws()
    width, heads, inner, vocab, reach = 320, 5, 864, 2000, 16

    def attention_weights():
        return {name: draw.kernel(width, width) for name in ("q", "k", "v", "out")}

    def stack_weights(*attentions):
        return {
            **{name: attention_weights() for name in attentions},
            **{name: draw.kernel(width, inner) for name in ("gate", "up")},
            "down": draw.kernel(inner, width),
            "norms": [draw.scale(width) for _ in range(len(attentions) + 2)],
            "distances": draw.normal(2 * reach + 1, heads),
        }

    params = {
        "tokens": draw.normal(vocab, width),
        "encoder": stack_weights("self"),
        "decoder": stack_weights("self", "cross"),
        "head": draw.kernel(width, vocab),
    }

    def project(x, layer):
        return np.einsum("...i,io->...o", x, layer["kernel"])

    def norm(x, layer):
        return layer["scale"] * (x / np.sqrt((x * x).sum(-1)[..., None] / width + 1e-6))

    def attend(x, memory, layer, bias):
        q, k, v = (
            project(y, layer[name]).reshape(*y.shape[:2], heads, -1)
            for name, y in zip("qkv", (x, memory, memory), strict=True)
        )
        scores = np.einsum("nihd,njhd->nhij", q * q.shape[-1] ** -0.5, k) + bias
        odds = np.exp(scores - lax.stop_gradient(scores.max(-1, keepdims=True)))
        mixed = np.einsum("nhij,njhd->nihd", odds / odds.sum(-1, keepdims=True), v)
        return project(mixed.reshape(x.shape), layer["out"])

    def stack(x, layer, mask, memory=None, memory_mask=None):
        positions = np.arange(x.shape[1])
        distances = np.clip(positions - positions[:, None], -reach, reach) + reach
        y = norm(x, layer["norms"][0])
        x += attend(y, y, layer["self"], layer["distances"][distances].transpose(2, 0, 1) + mask)
        if memory is not None:
            x += attend(norm(x, layer["norms"][1]), memory, layer["cross"], memory_mask)
        y = norm(x, layer["norms"][-2])
        x += project(nn.gelu(project(y, layer["gate"])) * project(y, layer["up"]), layer["down"])
        return norm(x, layer["norms"][-1])

    def loss(params, batch):
        source, target = batch
        padding = np.where(source > 0, 0, -1e9)[:, None, None]
        future = np.triu(np.full((target.shape[1] - 1,) * 2, -1e9), 1)
        memory = stack(params["tokens"][source], params["encoder"], padding)
        x = stack(params["tokens"][target[:, :-1]], params["decoder"], future, memory, padding)
        logits, labels = project(x, params["head"]), target[:, 1:]
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, labels)
        return np.sum(losses * (labels > 0)) / np.sum(labels > 0)

    def padded(length):
        lengths = numpy.linspace(length, length // 2, 6)[:, None]
        return (1 + draw.integers(vocab - 1, 6, length)) * (numpy.arange(length) < lengths)

    return trained(loss, params, (padded(90), padded(51)), optim.adam(1e-4))


def dit():
    """A diffusion transformer with adaptive layer norm, as a `scan` over stacked blocks."""
    draw = Draws()
    width, heads, patches, channels = 288, 6, 144, 16
    blocks = [
        {
            "modulation": draw.dense(width, 6 * width),
            "qkv": draw.dense(width, 3 * width),
            "out": draw.dense(width, width),
            "up": draw.dense(width, 4 * width),
            "down": draw.dense(4 * width, width),
        }
        for _ in range(3)
    ]
    params = {
        "patches": draw.dense(channels, width),
        "positions": draw.normal(patches, width),
        "classes": draw.normal(1000, width),
        "blocks": plax.tree.map(lambda *layers: numpy.stack(layers), *blocks),
        "head": draw.dense(width, channels),
    }

    def dense(layer, x):
        return x @ layer["kernel"] + layer["bias"]

    def norm(x):
        mean = np.mean(x, axis=-1, keepdims=True)
        return (x - mean) * (np.mean(x**2, axis=-1, keepdims=True) - mean**2 + 1e-6) ** -0.5

    def loss(params, batch):
        latents, noise, times, labels = batch
        condition = nn.silu(params["classes"][labels] + times[:, None])

        def block(x, layer):
            modulation = dense(layer["modulation"], condition)[:, None]
            shift1, scale1, gate1, shift2, scale2, gate2 = np.split(modulation, 6, axis=-1)
            qkv = dense(layer["qkv"], norm(x) * (1 + scale1) + shift1)
            q, k, v = np.unstack(qkv.reshape(len(x), patches, 3, heads, -1), axis=2)
            x += gate1 * dense(layer["out"], nn.dot_product_attention(q, k, v).reshape(x.shape))
            hidden = nn.gelu(dense(layer["up"], norm(x) * (1 + scale2) + shift2))
            return x + gate2 * dense(layer["down"], hidden), None

        noisy = latents + times[:, None, None] * (noise - latents)
        x = dense(params["patches"], noisy) + params["positions"]
        x, _ = lax.scan(block, x, params["blocks"])
        return np.mean((dense(params["head"], norm(x)) - (noise - latents)) ** 2)

    latents, noise = draw.normal(2, 3, patches, channels)
    batch = (latents, noise, numpy.float32([0.2, 0.5, 0.9]), draw.integers(1000, 3))
    optimiser = optim.adamw(1e-4, weight_decay=0.01)
    return trained(loss, params, batch, optimiser, params | {"blocks": blocks})


def convnext():
    """Two stages with the widths of ConvNeXt-Atto, and its 7 by 7 depthwise kernels, in NNX."""
    rngs = nnx.Rngs(0)

    class Block(nnx.Module):
        def __init__(self, width):
            self.conv = nnx.Conv(width, width, (7, 7), feature_group_count=width, rngs=rngs)
            self.norm = nnx.LayerNorm(width, rngs=rngs)
            self.up = nnx.Linear(width, 4 * width, rngs=rngs)
            self.down = nnx.Linear(4 * width, width, rngs=rngs)
            self.gamma = nnx.Param(np.full(width, 0.1))

        def __call__(self, x):
            hidden = nnx.gelu(self.up(self.norm(self.conv(x))), approximate=False)
            return x + self.gamma[...] * self.down(hidden)

    class Stage(nnx.Module):
        def __init__(self, before, after, stride):
            self.conv = nnx.Conv(before, after, (stride, stride), stride, rngs=rngs)
            self.norm = nnx.LayerNorm(after, rngs=rngs)
            self.blocks = nnx.List([Block(after), Block(after)])

        def __call__(self, x):
            x = self.norm(self.conv(x))
            for block in self.blocks:
                x = block(x)
            return x

    class ConvNeXt(nnx.Module):
        def __init__(self):
            self.first, self.second = Stage(3, 40, 4), Stage(40, 80, 2)
            self.head = nnx.Linear(80, 100, rngs=rngs)

        def __call__(self, images):
            return self.head(np.mean(self.second(self.first(images)), axis=(1, 2)))

    def loss(net, batch):
        return optax.softmax_cross_entropy_with_integer_labels(net(batch[0]), batch[1]).mean()

    draw = Draws()
    batch = (draw.normal(6, 160, 160, 3), draw.integers(100, 6))
    return trained_with_nnx(loss, ConvNeXt(), batch, optax.adamw(1e-4, weight_decay=0.05))


def conformer():
    """Two small Conformer blocks that label frames of speech, in Equinox."""
    width, heads, mels, classes = 144, 4, 80, 29
    keys = iter(random.split(random.key(0), 14))

    class Block(eqx.Module):
        norms: list
        attention: eqx.nn.MultiheadAttention
        convs: list
        feed: list

        def __init__(self):
            self.norms = [eqx.nn.LayerNorm(width) for _ in range(5)]
            self.attention = eqx.nn.MultiheadAttention(heads, width, key=next(keys))
            self.convs = [
                eqx.nn.Conv1d(width, 2 * width, 1, key=next(keys)),
                eqx.nn.Conv1d(width, width, 31, padding=15, groups=width, key=next(keys)),
                eqx.nn.Conv1d(width, width, 1, key=next(keys)),
            ]
            self.feed = [
                eqx.nn.MLP(width, width, 4 * width, 1, nn.silu, key=next(keys)) for _ in range(2)
            ]

        def __call__(self, x):
            norms, feed = ([plax.vmap(f) for f in layers] for layers in (self.norms, self.feed))
            x += feed[0](norms[0](x)) / 2
            y = norms[1](x)
            x += self.attention(y, y, y)
            y = nn.glu(self.convs[0](norms[2](x).T), axis=0)
            x += self.convs[2](nn.silu(self.convs[1](y))).T
            return norms[4](x + feed[1](norms[3](x)) / 2)

    def logits(net, sound):
        x = nn.relu(net["subsample"](sound)).T
        for block in net["blocks"]:
            x = block(x)
        return plax.vmap(net["head"])(x)

    def loss(net, batch):
        scores = plax.vmap(logits, in_axes=(None, 0))(net, batch[0])
        return optax.softmax_cross_entropy_with_integer_labels(scores, batch[1]).mean()

    def block_weights(block):
        projections = [
            getattr(block.attention, f"{name}_proj") for name in ("query", "key", "value")
        ]
        return {
            "norms": [equinox_weights(layer) for layer in block.norms],
            "qkv": numpy.vstack([layer.weight for layer in projections]),
            "out": block.attention.output_proj.weight,
            "convs": [equinox_weights(layer) for layer in block.convs],
            "feed": [[equinox_weights(layer) for layer in mlp.layers] for mlp in block.feed],
        }

    net = {
        "subsample": eqx.nn.Conv1d(mels, width, 3, stride=2, padding=1, key=next(keys)),
        "blocks": [Block(), Block()],
        "head": eqx.nn.Linear(width, classes, key=next(keys)),
    }
    weights = {name: equinox_weights(net[name]) for name in ("subsample", "head")}
    weights["blocks"] = [block_weights(block) for block in net["blocks"]]
    draw = Draws()
    batch = (draw.normal(4, mels, 500), draw.integers(classes, 4, 250))
    return trained_with_equinox(loss, net, batch, optax.adam(1e-4), weights)


def gru_tagger():
    """A bidirectional GRU that tags each word of a sentence, in Flax Linen."""
    vocab, width, hidden, tags = 5000, 100, 300, 17

    class Tagger(linen.Module):
        @linen.compact
        def __call__(self, tokens):
            x = linen.Embed(vocab, width, name="tokens")(tokens)
            rnns = (linen.RNN(linen.GRUCell(hidden, name=name)) for name in ("ahead", "back"))
            return linen.Dense(tags, name="head")(linen.Bidirectional(*rnns)(x))

    def loss(params, batch):
        logits = Tagger().apply({"params": params}, batch[0])
        return optax.softmax_cross_entropy(logits, nn.one_hot(batch[1], tags)).mean()

    def with_gates_stacked(cell):
        return {
            "weight_ih": numpy.hstack([cell[f"i{gate}"]["kernel"] for gate in "rzn"]).T,
            "weight_hh": numpy.hstack([cell[f"h{gate}"]["kernel"] for gate in "rzn"]).T,
            "bias_ih": numpy.hstack([cell[f"i{gate}"]["bias"] for gate in "rzn"]),
            "bias_hn": cell["hn"]["bias"],
        }

    draw = Draws()
    batch = (draw.integers(vocab, 24, 50), draw.integers(tags, 24, 50))
    params = Tagger().init(random.key(0), batch[0][:1, :1])["params"]
    weights = params | {name: with_gates_stacked(params[name]) for name in ("ahead", "back")}
    return trained(loss, params, batch, optax.adam(1e-3), weights)
