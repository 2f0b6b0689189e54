"""Flax Linen: a conv net with BatchNorm and Dropout, TrainState, donation and msgpack bytes."""

import functools
import json

import flax
import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from flax.training import train_state


class Net(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        x = nn.Conv(8, (3, 3), use_bias=False)(x)
        x = nn.relu(nn.BatchNorm(use_running_average=not train, momentum=0.7)(x))
        x = nn.avg_pool(x, (2, 2), (2, 2)).reshape(len(x), -1)
        return nn.Dense(3)(nn.Dropout(0.2, deterministic=not train)(x))


class State(train_state.TrainState):
    batch_stats: dict
    key: jax.Array


@functools.partial(jax.jit, donate_argnums=0)
def step(state, x, y):
    def loss(params):
        variables = {"params": params, "batch_stats": state.batch_stats}
        rngs = {"dropout": jax.random.fold_in(state.key, state.step)}
        logits, new = state.apply_fn(variables, x, True, rngs=rngs, mutable="batch_stats")
        return optax.softmax_cross_entropy_with_integer_labels(logits, y).mean(), new

    (value, new), grads = jax.value_and_grad(loss, has_aux=True)(state.params)
    return state.apply_gradients(grads=grads, batch_stats=new["batch_stats"]), value


x, y = jax.random.normal(jax.random.key(0), (12, 8, 8, 2)), jnp.arange(12) % 3
net = Net()
variables = net.init(jax.random.key(1), x, False)
state = State.create(apply_fn=net.apply, tx=optax.sgd(0.05), key=jax.random.key(2), **variables)
out = []
for _ in range(5):
    state, value = step(state, x, y)
    out.append(value)
final = {"params": state.params, "batch_stats": state.batch_stats}
restored = flax.serialization.from_bytes(final, flax.serialization.to_bytes(final))
out += [net.apply(restored, x, False).sum(), state.step]
print(json.dumps([float(v) for v in out]))
