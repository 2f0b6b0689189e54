"""What PyTorch's side of the models shares: taking over the weights, and the training step.

A model is a function `loss(params, batch)`. The entries of a layer's dict have the names of the
arguments in `torch.nn.functional`, so a layer is `F.linear(x, **params["head"])`.
"""

import numpy
import torch
import torch.nn.functional as F

import plax

FROM_FLAX = {
    "kernel": "weight",
    "scale": "weight",
    "embedding": "weight",
    "mean": "running_mean",
    "var": "running_var",
}
# The Adam of benchmarks/workloads.py adds its 1e-6 before the bias correction.
WORKLOADS_EPS = 1e-6 / (1 - 0.999) ** 0.5


def trained_with(optimiser, **settings):
    """Give a loss function its optimiser."""

    def decorate(loss):
        loss.optimiser = lambda parameters: optimiser(parameters, fused=True, **settings)
        return loss

    return decorate


def parameters(weights, name=""):
    """A copy of `Model.weights` as tensors, with PyTorch's names and layouts."""
    if isinstance(weights, dict):
        return {FROM_FLAX.get(key, key): parameters(part, key) for key, part in weights.items()}
    if isinstance(weights, list):
        return [parameters(part) for part in weights]
    x = torch.tensor(numpy.asarray(weights))
    if name == "kernel":
        x = x.permute(-1, -2, *range(x.ndim - 2))
    # PyTorch's convolutions on a CPU are faster with the channels last.
    x = x.clone(memory_format=torch.channels_last if x.ndim == 4 else torch.contiguous_format)
    return x.requires_grad_(not FROM_FLAX.get(name, name).startswith("running_"))


def tensor(x):
    x = torch.tensor(numpy.asarray(x))
    return x.long() if x.dtype == torch.int32 else x


def stepper(loss, model, compiled, **options):
    """A function that trains a copy of the model's weights for one step, and returns the loss."""
    params, batch = parameters(model.weights), plax.tree.map(tensor, model.batch)
    optimiser = loss.optimiser([x for x in plax.tree.leaves(params) if x.requires_grad])
    forward = torch.compile(loss, dynamic=False) if compiled else loss

    def step():
        optimiser.zero_grad()
        value = forward(params, batch, **options)
        value.backward()
        optimiser.step()
        return value.item()

    return step


def layer_norm(x, params, eps=1e-5):
    return F.layer_norm(x, x.shape[-1:], **params, eps=eps)


def self_attention(qkv, heads, **options):
    """Attention for queries, keys and values that lie side by side in the last axis."""
    q, k, v = (part.unflatten(-1, (heads, -1)).transpose(1, 2) for part in qkv.chunk(3, -1))
    return F.scaled_dot_product_attention(q, k, v, **options).transpose(1, 2).flatten(2)
