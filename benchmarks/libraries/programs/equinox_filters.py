"""Equinox: filter_jit, filter_grad, filter_vmap, filter_jvp, checkpoint, tree_at, serialisation."""

import io
import json

import equinox as eqx
import jax
import jax.numpy as jnp
import optax

x = jax.random.normal(jax.random.key(0), (16, 3))
y = jnp.sin(x.sum(1, keepdims=True))


@eqx.filter_vmap
def ensemble_of(key):
    return eqx.nn.MLP(3, 1, 16, 2, activation=jax.nn.tanh, key=key)


def loss(models, x, y):
    each = eqx.filter_vmap(lambda model: jax.vmap(eqx.filter_checkpoint(model))(x))(models)
    return ((each - y) ** 2).mean()


@eqx.filter_jit(donate="all-except-first")
def step(batch, models, state):
    value, grads = eqx.filter_value_and_grad(loss)(models, *batch)
    updates, state = optimiser.update(grads, state)
    return eqx.apply_updates(models, updates), state, value


models, optimiser = ensemble_of(jax.random.split(jax.random.key(1), 3)), optax.sgd(0.1, 0.9)
state, out = optimiser.init(eqx.filter(models, eqx.is_inexact_array)), []
for _ in range(5):
    models, state, value = step((x, y), models, state)
    out.append(value)

file = io.BytesIO()
eqx.tree_serialise_leaves(file, models)
file.seek(0)
like = eqx.filter_eval_shape(ensemble_of, jax.random.split(jax.random.key(2), 3))
loaded = eqx.tree_deserialise_leaves(file, like)
edited = eqx.tree_at(lambda m: m.layers[-1].bias, loaded, replace_fn=jnp.zeros_like)
out += [loss(loaded, x, y), loss(edited, x, y)]
out += eqx.filter_jvp(lambda x: loss(models, x, y), (x,), (jnp.ones_like(x),))
print(json.dumps([float(v) for v in out]))
