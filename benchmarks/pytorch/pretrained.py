"""Fine-tuning on plax from published weights, with the models of examples/pretrained/."""

import functools
import sys
from pathlib import Path

import numpy
from training import Draws, Model, trained

import plax.numpy as np
from plax import nn, optim

ROOT = Path(__file__).parents[2]
sys.path.append(str(ROOT / "examples" / "pretrained"))


def by_layer(weights):
    """Turn {"a.b.weight": x} into {"a.b": {"weight": x}}."""
    layers = {}
    for name, x in weights.items():
        layer, _, part = name.rpartition(".")
        layers.setdefault(layer, {})[part] = x
    return layers


def distilgpt2():
    """The step of gpt2_fine_tune.py with its defaults: clipping and AdamW, on 4 by 128 tokens."""
    import gpt2
    from gpt2_fine_tune import optimiser, train_step

    params, config = gpt2.load("distilbert/distilgpt2")
    tokenizer = gpt2.load_tokenizer("distilbert/distilgpt2", config)
    text = numpy.int32(tokenizer.encode((ROOT / "LICENSE").read_text()).ids)
    weights = by_layer(params)
    for name, layer in weights.items():
        if ".c_" in name:  # a dense layer, which GPT-2 lays out as Flax does
            layer["kernel"] = layer.pop("weight")
    step = functools.partial(train_step, config=config, dtype="float32", rate=1e-4)
    state = (params, optimiser(1e-4).init(params))
    return Model(step, state, numpy.resize(text, (4, 128 + 1)), weights)


def resnet18():
    """All the layers learn from 8 images of 224 by 224, and batch norm keeps its statistics."""
    import resnet

    weights, _ = resnet.load("timm/resnet18.a1_in1k")
    statistics = {name: x for name, x in weights.items() if ".running_" in name}
    params = {name: x for name, x in weights.items() if name not in statistics}

    def loss(params, batch):
        images, labels, statistics = batch
        scores = nn.log_softmax(resnet.logits(params | statistics, images))
        return -np.take_along_axis(scores, labels[:, None], axis=1).mean()

    draw = Draws()
    batch = (draw.normal(8, 3, 224, 224), draw.integers(1000, 8), statistics)
    return trained(loss, params, batch, optim.sgd(1e-4, momentum=0.9), by_layer(weights))
