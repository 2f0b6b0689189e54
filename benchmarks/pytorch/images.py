"""Models of images on plax: written by hand, or with Flax Linen, Flax NNX or Equinox.

Each imports its own library, so that the others start without waiting for it.
"""

import numpy
from training import (
    Draws,
    Model,
    equinox_weights,
    trained,
    trained_with_equinox,
    trained_with_nnx,
    workload,
)

import plax
import plax.numpy as np
from plax import lax, nn, optim, random


def mlp():
    step, state, batch = workload("mlp")
    return Model(step, state, batch, [{"kernel": w, "bias": b} for w, b in state[0]])


def cnn():
    step, state, batch = workload("cnn")
    convs = [{"kernel": kernel} for kernel in state[0]["convs"]]
    return Model(step, state, batch, {"convs": convs, "head": {"kernel": state[0]["head"]}})


def vit():
    """Three blocks of ViT-Ti/16 on 197 tokens, in Flax Linen."""
    import optax
    from flax import linen

    width, heads, blocks, classes = 192, 3, 3, 1000

    class Block(linen.Module):
        @linen.compact
        def __call__(self, x):
            y = linen.LayerNorm(name="norm1")(x)
            x += linen.MultiHeadDotProductAttention(heads, name="attention")(y)
            y = linen.Dense(4 * width, name="up")(linen.LayerNorm(name="norm2")(x))
            return x + linen.Dense(width, name="down")(linen.gelu(y, approximate=False))

    class ViT(linen.Module):
        @linen.compact
        def __call__(self, images):
            x = linen.Conv(width, (16, 16), strides=16, padding="VALID", name="patches")(images)
            small = linen.initializers.normal(0.02)
            first = np.tile(self.param("first", small, (1, 1, width)), (len(x), 1, 1))
            x = np.concatenate([first, x.reshape(len(x), -1, width)], axis=1)
            x += self.param("positions", small, x.shape[1:])
            for i in range(blocks):
                x = Block(name=f"block{i}")(x)
            return linen.Dense(classes, name="head")(linen.LayerNorm(name="norm")(x)[:, 0])

    def loss(params, batch):
        logits = ViT().apply({"params": params}, batch[0])
        return optax.softmax_cross_entropy_with_integer_labels(logits, batch[1]).mean()

    def with_one_projection(block):
        parts = [block["attention"][name] for name in ("query", "key", "value")]
        kernel = numpy.hstack([part["kernel"].reshape(width, width) for part in parts])
        qkv = {"kernel": kernel, "bias": numpy.hstack([part["bias"].ravel() for part in parts])}
        out = block["attention"]["out"]
        out = out | {"kernel": out["kernel"].reshape(width, width)}
        return block | {"attention": {"qkv": qkv, "out": out}}

    draw = Draws()
    batch = (draw.normal(4, 224, 224, 3), draw.integers(classes, 4))
    params = ViT().init(random.key(0), batch[0][:1])["params"]
    weights = dict(params)
    weights["blocks"] = [with_one_projection(weights.pop(f"block{i}")) for i in range(blocks)]
    return trained(loss, params, batch, optax.adamw(1e-4, weight_decay=0.05), weights)


def resnet():
    """ResNet-14 for CIFAR-10, with batch norm and its running statistics, in Flax NNX."""
    import optax
    from flax import nnx

    rngs = nnx.Rngs(0)

    class ConvNorm(nnx.Module):
        def __init__(self, before, after, size=3, stride=1):
            self.conv = nnx.Conv(
                before, after, (size, size), stride, padding=size // 2, use_bias=False, rngs=rngs
            )
            self.norm = nnx.BatchNorm(after, momentum=0.9, rngs=rngs)

        def __call__(self, x):
            return self.norm(self.conv(x))

    class Block(nnx.Module):
        def __init__(self, before, after):
            stride = after // before
            self.first, self.second = ConvNorm(before, after, 3, stride), ConvNorm(after, after)
            self.shortcut = ConvNorm(before, after, 1, stride) if stride > 1 else nnx.identity

        def __call__(self, x):
            return nnx.relu(self.shortcut(x) + self.second(nnx.relu(self.first(x))))

    class ResNet(nnx.Module):
        def __init__(self):
            widths = [16, 16, 16, 32, 32, 64, 64]
            self.stem = ConvNorm(3, widths[0])
            self.blocks = nnx.List(list(map(Block, widths, widths[1:])))
            self.head = nnx.Linear(widths[-1], 10, rngs=rngs)

        def __call__(self, images):
            x = nnx.relu(self.stem(images))
            for block in self.blocks:
                x = block(x)
            return self.head(x.mean((1, 2)))

    def loss(net, batch):
        return optax.softmax_cross_entropy_with_integer_labels(net(batch[0]), batch[1]).mean()

    draw = Draws()
    batch = (draw.normal(32, 32, 32, 3), draw.integers(10, 32))
    return trained_with_nnx(loss, ResNet(), batch, optax.sgd(0.01, momentum=0.9))


def mobilenet():
    """The first five inverted residual blocks of MobileNetV2, with batch norm by hand."""
    draw = Draws()
    # For each block: its channels before, inside and after, and its stride.
    blocks = [(32, 32, 16, 1), (16, 96, 24, 2), (24, 144, 24, 1), (24, 144, 32, 2)]
    blocks.append((32, 192, 32, 1))
    shapes = {"stem": (3, 3, 3, 32), "last": (1, 1, 32, 320)}
    for i, (before, inner, after, _) in enumerate(blocks):
        if inner > before:
            shapes[f"expand{i}"] = (1, 1, before, inner)
        shapes |= {f"depthwise{i}": (3, 3, 1, inner), f"project{i}": (1, 1, inner, after)}
    params = {
        "convs": {name: draw.kernel(*shape) for name, shape in shapes.items()},
        "norms": {name: draw.norm(shape[-1]) for name, shape in shapes.items()},
        "head": draw.dense(320, 100),
    }
    running = {
        name: {"mean": np.zeros(shape[-1]), "var": np.ones(shape[-1])}
        for name, shape in shapes.items()
    }

    def loss(params, batch):
        statistics = {}

        def conv_norm(name, x, stride=1):
            kernel, norm = params["convs"][name]["kernel"], params["norms"][name]
            x = lax.conv_general_dilated(
                x,
                kernel,
                (stride, stride),
                [(len(kernel) // 2,) * 2] * 2,
                dimension_numbers=("NHWC", "HWIO", "NHWC"),
                feature_group_count=x.shape[-1] // kernel.shape[2],
            )
            mean, var = x.mean((0, 1, 2)), x.var((0, 1, 2))
            statistics[name] = {"mean": mean, "var": var}
            return (x - mean) * lax.rsqrt(var + 1e-5) * norm["scale"] + norm["bias"]

        x = nn.relu6(conv_norm("stem", batch[0], 2))
        for i, (before, inner, _, stride) in enumerate(blocks):
            y = nn.relu6(conv_norm(f"expand{i}", x)) if inner > before else x
            y = conv_norm(f"project{i}", nn.relu6(conv_norm(f"depthwise{i}", y, stride)))
            x = x + y if x.shape == y.shape else y
        x = nn.relu6(conv_norm("last", x)).mean((1, 2))
        scores = nn.log_softmax(x @ params["head"]["kernel"] + params["head"]["bias"])
        return -np.take_along_axis(scores, batch[1][:, None], axis=1).mean(), statistics

    optimiser = optim.sgd(0.01, momentum=0.9)

    def step(state, batch):
        params, running, moments = state
        (value, statistics), grads = plax.value_and_grad(loss, has_aux=True)(params, batch)
        running = plax.tree.map(lambda old, new: 0.9 * old + 0.1 * new, running, statistics)
        updates, moments = optimiser.update(grads, moments)
        return (optim.apply_updates(params, updates), running, moments), value

    batch = (draw.normal(8, 96, 96, 3), draw.integers(100, 8))
    state = (params, running, optimiser.init(params))
    return Model(step, state, batch, params | {"running": running})


def unet():
    """A U-Net of three levels that segments, in Equinox, and so with the channels first."""
    import equinox as eqx
    import optax

    keys = iter(random.split(random.key(0), 13))

    def block(before, after):
        layers = []
        for channels in (before, after):
            conv = eqx.nn.Conv2d(channels, after, 3, padding=1, key=next(keys))
            layers += [conv, eqx.nn.GroupNorm(8, after), eqx.nn.Lambda(nn.silu)]
        return eqx.nn.Sequential(layers)

    class UNet(eqx.Module):
        down: list
        grow: list
        up: list
        head: eqx.nn.Conv2d

        def __init__(self):
            self.down = [block(3, 24), block(24, 48), block(48, 96)]
            self.grow = [eqx.nn.ConvTranspose2d(2 * n, n, 2, 2, key=next(keys)) for n in (48, 24)]
            self.up = [block(2 * n, n) for n in (48, 24)]
            self.head = eqx.nn.Conv2d(24, 1, 1, key=next(keys))

        def __call__(self, image):
            x, skips = self.down[0](image), []
            for down in self.down[1:]:
                skips.append(x)
                x = down(eqx.nn.MaxPool2d(2, 2)(x))
            for grow, up in zip(self.grow, self.up, strict=True):
                x = up(np.concatenate([skips.pop(), grow(x)]))
            return self.head(x)

    def loss(net, batch):
        return optax.sigmoid_binary_cross_entropy(plax.vmap(net)(batch[0]), batch[1]).mean()

    def block_weights(layers):
        pairs = zip(layers.layers[::3], layers.layers[1::3], strict=True)
        return [{"conv": equinox_weights(c), "norm": equinox_weights(n)} for c, n in pairs]

    def transposed_weights(layer):
        # PyTorch keeps the kernel of the convolution whose gradient this layer is.
        return equinox_weights(layer) | {"weight": np.flip(layer.weight, (2, 3)).swapaxes(0, 1)}

    draw, net = Draws(), UNet()
    weights = {
        "down": [block_weights(layers) for layers in net.down],
        "grow": [transposed_weights(layer) for layer in net.grow],
        "up": [block_weights(layers) for layers in net.up],
        "head": equinox_weights(net.head),
    }
    batch = (draw.normal(4, 3, 64, 64), draw.integers(2, 4, 1, 64, 64).astype("float32"))
    return trained_with_equinox(loss, net, batch, optax.adam(1e-4), weights)


def mixer():
    """Three blocks of an MLP-Mixer on 196 patches, in Equinox, with `vmap` over each axis."""
    import equinox as eqx
    import optax

    width, patches, classes = 256, 196, 1000
    keys = iter(random.split(random.key(0), 8))

    class Block(eqx.Module):
        norm1: eqx.nn.LayerNorm
        norm2: eqx.nn.LayerNorm
        tokens: eqx.nn.MLP
        channels: eqx.nn.MLP

        def __init__(self):
            self.norm1, self.norm2 = eqx.nn.LayerNorm(width), eqx.nn.LayerNorm(width)
            self.tokens = eqx.nn.MLP(patches, patches, width // 2, 1, nn.gelu, key=next(keys))
            self.channels = eqx.nn.MLP(width, width, 4 * width, 1, nn.gelu, key=next(keys))

        def __call__(self, x):
            x += plax.vmap(self.tokens, in_axes=1, out_axes=1)(plax.vmap(self.norm1)(x))
            return x + plax.vmap(self.channels)(plax.vmap(self.norm2)(x))

    class Mixer(eqx.Module):
        patches: eqx.nn.Conv2d
        blocks: list
        norm: eqx.nn.LayerNorm
        head: eqx.nn.Linear

        def __init__(self):
            self.patches = eqx.nn.Conv2d(3, width, 16, 16, key=next(keys))
            self.blocks = [Block() for _ in range(3)]
            self.norm = eqx.nn.LayerNorm(width)
            self.head = eqx.nn.Linear(width, classes, key=next(keys))

        def __call__(self, image):
            x = self.patches(image).reshape(width, -1).T
            for block in self.blocks:
                x = block(x)
            return self.head(plax.vmap(self.norm)(x).mean(0))

    def loss(net, batch):
        targets = optax.smooth_labels(nn.one_hot(batch[1], classes), 0.1)
        return optax.softmax_cross_entropy(plax.vmap(net)(batch[0]), targets).mean()

    draw, net = Draws(), Mixer()
    weights = {name: equinox_weights(getattr(net, name)) for name in ("patches", "norm", "head")}
    weights["blocks"] = [
        {
            "norm1": equinox_weights(block.norm1),
            "norm2": equinox_weights(block.norm2),
            "tokens": [equinox_weights(layer) for layer in block.tokens.layers],
            "channels": [equinox_weights(layer) for layer in block.channels.layers],
        }
        for block in net.blocks
    ]
    batch = (draw.normal(4, 3, 224, 224), draw.integers(classes, 4))
    return trained_with_equinox(loss, net, batch, optax.adamw(1e-4, weight_decay=0.05), weights)
