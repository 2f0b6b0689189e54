"""Four small programs with a fault each, and their cures. docs/finding-faults.md finds them."""

import numpy

import plax
import plax.numpy as np


# A gradient that is NaN, though the loss is fine.
def spread(points):
    offsets = points[:, None] - points[None]
    distances = np.sqrt(np.sum(offsets**2, axis=-1))
    return -np.mean(distances)


def spread_cured(points):
    offsets = points[:, None] - points[None]
    return -np.mean(np.linalg.norm(offsets, axis=-1))


# A data-parallel loss that sends every device the whole batch.
def per_token(w, x):
    tokens = x.swapaxes(0, 1).reshape(-1, x.shape[-1])
    return np.mean(np.tanh(tokens @ w))


def per_token_cured(w, x):
    tokens = x.reshape(-1, x.shape[-1])
    return np.mean(np.tanh(tokens @ w))


# A model of 1.5 MiB whose gradient needs gigabytes.
def attend(w, x):
    q, k, v = np.split(x @ w, 3, axis=-1)
    scores = q @ k.mT / 11.3
    return x + plax.nn.softmax(scores) @ v


def encoder(layers, x):
    for w in layers:
        x = attend(w, x)
    return np.mean(x**2)


def encoder_cured(layers, x):
    for w in layers:
        x = plax.checkpoint(attend)(w, x)
    return np.mean(x**2)


def encoder_args():
    layers = [numpy.zeros((128, 3 * 128), "float32")] * 8
    return layers, plax.ShapeDtypeStruct((4, 4096, 128), "float32")


# A step in which a line with few FLOPs takes most of the time.
def clipped_loss(layers, x):
    for w in layers:
        x = np.tanh(x @ w)
        limit = np.quantile(np.abs(x), 0.99)
        x = np.clip(x, -limit, limit)
    return np.mean(x**2)


def clipped_loss_cured(layers, x):
    for w in layers:
        x = np.tanh(x @ w)
        limit = np.quantile(np.abs(x[:8]), 0.99)
        x = np.clip(x, -limit, limit)
    return np.mean(x**2)


def clipped_args():
    return [plax.ShapeDtypeStruct((256, 256), "float32")] * 2, plax.ShapeDtypeStruct(
        (256, 256), "float32"
    )
