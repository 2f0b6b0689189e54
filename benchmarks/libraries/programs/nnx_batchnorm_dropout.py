"""Flax NNX: BatchNorm and Dropout state, eval, metrics, and split and merge under jax.jit."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx


class Net(nnx.Module):
    def __init__(self, rngs):
        self.conv = nnx.Conv(2, 8, (3, 3), use_bias=False, rngs=rngs)
        self.norm = nnx.BatchNorm(8, momentum=0.8, rngs=rngs)
        self.drop = nnx.Dropout(0.25, rngs=rngs)
        self.head = nnx.Linear(8 * 4 * 4, 3, rngs=rngs)

    def __call__(self, x):
        x = nnx.max_pool(nnx.relu(self.norm(self.conv(x))), (2, 2), (2, 2))
        return self.head(self.drop(x.reshape(len(x), -1)))


def loss(model, x, y):
    logits = model(x)
    return optax.softmax_cross_entropy_with_integer_labels(logits, y).mean(), logits


rng = np.random.default_rng(0)
x, y = jnp.asarray(rng.normal(size=(16, 8, 8, 2)), jnp.float32), jnp.arange(16) % 3
model = Net(nnx.Rngs(params=0, dropout=1))
optimizer = nnx.Optimizer(model, optax.sgd(0.05, momentum=0.9), wrt=nnx.Param)
metrics = nnx.MultiMetric(loss=nnx.metrics.Average("loss"), accuracy=nnx.metrics.Accuracy())
graph, state = nnx.split((model, optimizer, metrics))


@jax.jit
def step(state, x, y):
    model, optimizer, metrics = nnx.merge(graph, state)
    (value, logits), grads = nnx.value_and_grad(loss, has_aux=True)(model, x, y)
    optimizer.update(model, grads)
    metrics.update(loss=value, logits=logits, labels=y)
    return nnx.state((model, optimizer, metrics)), value


out = []
for _ in range(5):
    state, value = step(state, x, y)
    out.append(value)
nnx.update((model, optimizer, metrics), state)
model.eval()
summary = metrics.compute()
out += [summary["loss"], summary["accuracy"], loss(model, x, y)[0]]
out += [model.norm.mean[...].sum(), model.norm.var[...].sum()]
print(json.dumps([float(v) for v in out]))
