"""What plax's side of the models shares."""

import runpy
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy

import plax
import plax.numpy as np
from plax import lax, optim

WORKLOADS = runpy.run_path(str(Path(__file__).parents[1] / "workloads.py"))["WORKLOADS"]


class Model(NamedTuple):
    """A training step, `step(state, batch) -> (state, loss)`, and what it starts from.

    `weights` has the initial weights for PyTorch, as nested dicts and lists. A leaf with one of
    Flax's names, such as "kernel", has Flax's layout too; any other goes to PyTorch as it is.
    """

    step: Callable
    state: Any
    batch: Any
    weights: Any


class Draws:
    """Initial weights and batches, which are the same in every run."""

    def __init__(self):
        self.rng = numpy.random.default_rng(0)

    def normal(self, *shape, std=1.0):
        return self.rng.standard_normal(shape, "float32") * numpy.float32(std)

    def integers(self, high, *shape):
        return self.rng.integers(0, high, shape, "int32")

    def kernel(self, *shape):
        return {"kernel": self.normal(*shape, std=numpy.prod(shape[:-1]) ** -0.5)}

    def dense(self, *shape):
        return self.kernel(*shape) | {"bias": self.normal(shape[-1], std=0.02)}

    def scale(self, width):
        return {"scale": 1 + self.normal(width, std=0.02)}

    def norm(self, width):
        return self.scale(width) | {"bias": self.normal(width, std=0.02)}


def workload(name):
    """The step, state and batch of a workload of benchmarks/workloads.py."""
    return WORKLOADS[name](plax, np, lax)


def trained(loss, params, batch, optimiser, weights=None):
    """The model that minimises `loss(params, batch)`. PyTorch gets `weights`, or else `params`."""

    def step(state, batch):
        params, moments = state
        value, grads = plax.value_and_grad(loss)(params, batch)
        updates, moments = optimiser.update(grads, moments, params)
        return (optim.apply_updates(params, updates), moments), value

    state = (params, optimiser.init(params))
    return Model(step, state, batch, params if weights is None else weights)


def trained_with_equinox(loss, net, batch, optimiser, weights):
    """The model that minimises `loss(net, batch)`, for a module of Equinox."""
    import equinox as eqx

    params, static = eqx.partition(net, eqx.is_array)

    def loss_of_params(params, batch):
        return loss(eqx.combine(params, static), batch)

    return trained(loss_of_params, params, batch, optimiser, weights)


def trained_with_nnx(loss, net, batch, optimiser):
    """The model that minimises `loss(net, batch)`, for a module of Flax NNX."""
    from flax import nnx

    weights = nnx.to_pure_dict(nnx.state(net, (nnx.Param, nnx.BatchStat)))
    graph, state = nnx.split((net, nnx.Optimizer(net, optimiser, wrt=nnx.Param)))

    def step(state, batch):
        net, optimiser = nnx.merge(graph, state)
        value, grads = nnx.value_and_grad(loss)(net, batch)
        optimiser.update(net, grads)
        return nnx.state((net, optimiser)), value

    return Model(step, state, batch, weights)


def equinox_weights(layer):
    """The weight and the bias of a layer of Equinox, which lays them out as PyTorch does."""
    return {"weight": layer.weight, "bias": layer.bias.ravel()}
