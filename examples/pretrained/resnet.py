"""ResNet-18, as functions of a dict of weights that have the names of timm's files."""

from typing import Any

from inputs import InputError, Shapes, Weights, read_config, read_weights

import plax
import plax.numpy as np
from plax import Array, lax, nn

DEFAULT = "timm/resnet18.a1_in1k"
WIDTH = 64
# The name and the stride of each residual block. One with a stride of 2 doubles the channels.
BLOCKS = {
    f"layer{stage}.{block}": 2 if stage > 1 and block == 0 else 1
    for stage in (1, 2, 3, 4)
    for block in (0, 1)
}
STATISTICS = ("weight", "bias", "running_mean", "running_var")


def shapes(classes: int) -> Shapes:
    width = WIDTH
    pairs = [("conv1", "bn1", (width, 3, 7, 7))]
    for name, stride in BLOCKS.items():
        before, width = width, width * stride
        pairs.append((f"{name}.conv1", f"{name}.bn1", (width, before, 3, 3)))
        pairs.append((f"{name}.conv2", f"{name}.bn2", (width, width, 3, 3)))
        if stride > 1:
            pairs.append((f"{name}.downsample.0", f"{name}.downsample.1", (width, before, 1, 1)))
    found = {"fc.weight": (classes, width), "fc.bias": (classes,)}
    for conv, norm, shape in pairs:
        found |= {f"{conv}.weight": shape} | {f"{norm}.{part}": shape[:1] for part in STATISTICS}
    return found


def load(model: str = DEFAULT) -> tuple[Weights, dict[str, Any]]:
    """The weights, and how an image is to be prepared for them."""
    config = read_config(model)
    if (found := config.get("architecture")) != "resnet18":
        raise InputError(f"{model} is not timm's ResNet-18: its architecture is {found!r}.")
    wanted = shapes(config.get("num_classes", 1000))
    return read_weights(model, wanted), config.get("pretrained_cfg", {})


@plax.jit
def logits(weights: Weights, images: Array) -> Array:
    """The score of each class, for normalised images of [batch, colour, height, width]."""

    def conv_norm(conv: str, norm: str, x: Array, stride: int = 1) -> Array:
        kernel = weights[f"{conv}.weight"]
        margin = kernel.shape[-1] // 2
        x = lax.conv_general_dilated(x, kernel, (stride, stride), [(margin, margin)] * 2)
        scale, bias, mean, var = (weights[f"{norm}.{part}"][:, None, None] for part in STATISTICS)
        return (x - mean) * (scale * lax.rsqrt(var + 1e-5)) + bias

    x = nn.relu(conv_norm("conv1", "bn1", images, stride=2))
    margins = [(0, 0), (0, 0), (1, 1), (1, 1)]
    x = lax.reduce_window(x, -np.inf, lax.max, (1, 1, 3, 3), (1, 1, 2, 2), margins)
    for name, stride in BLOCKS.items():
        y = nn.relu(conv_norm(f"{name}.conv1", f"{name}.bn1", x, stride))
        y = conv_norm(f"{name}.conv2", f"{name}.bn2", y)
        if stride > 1:
            x = conv_norm(f"{name}.downsample.0", f"{name}.downsample.1", x, stride)
        x = nn.relu(x + y)
    return x.mean((2, 3)) @ weights["fc.weight"].T + weights["fc.bias"]


@plax.jit
def saliency(weights: Weights, images: Array, classes: Array) -> Array:
    """How much each pixel matters to the score of its image's class: [batch, height, width]."""

    def score(images: Array) -> Array:
        return np.take_along_axis(logits(weights, images), classes[:, None], axis=1).sum()

    return abs(plax.grad(score)(images)).max(1)
