"""Functions of models in Flax and Equinox, for `plax show --as-jax` and its like."""

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from flax import linen, nnx

X = jnp.ones((3, 4))


class Block(nnx.Module):
    def __init__(self, rngs):
        self.up = nnx.Linear(4, 8, rngs=rngs)
        self.down = nnx.Linear(8, 4, rngs=rngs)

    def __call__(self, x):
        hidden = nnx.relu(self.up(x))
        return x + self.down(hidden)


class Stack(nnx.Module):
    def __init__(self, rngs):
        self.blocks = nnx.List([Block(rngs) for _ in range(2)])

    def __call__(self, x):
        for block in self.blocks:
            x = block(x)
        return x


class Classifier(eqx.Module):
    body: eqx.nn.MLP
    dropout: eqx.nn.Dropout

    def __call__(self, x):
        return self.dropout(self.body(x))


class Compact(linen.Module):
    @linen.compact
    def __call__(self, x):
        return linen.Dense(2, name="head")(linen.Dense(8)(x))


def loss(model, x):
    return optax.l2_loss(model(x)).mean()


def batched_loss(model, x):
    return optax.l2_loss(jax.vmap(model)(x)).mean()


def linen_loss(variables, x):
    return optax.l2_loss(Compact().apply(variables, x)).mean()


nnx_step = nnx.jit(nnx.value_and_grad(loss))
equinox_step = eqx.filter_jit(eqx.filter_value_and_grad(batched_loss))


def nnx_args():
    return Stack(nnx.Rngs(0)), X


def too_wide():
    return Stack(nnx.Rngs(0)), jnp.ones((3, 5))


def equinox_args():
    body = eqx.nn.MLP(4, 2, 8, 1, key=jax.random.key(0))
    return Classifier(body, eqx.nn.Dropout(0.5, inference=True)), X


def linen_args():
    return Compact().init(jax.random.key(0), X), X


@nnx.jit
def nnx_training(model, optimizer, x):
    optimizer.update(model, nnx.grad(loss)(model, x))


def nnx_training_args():
    model, x = nnx_args()
    return model, nnx.Optimizer(model, optax.sgd(0.1), wrt=nnx.Param), x


def equinox_training(model, x):
    return eqx.apply_updates(model, eqx.filter_grad(batched_loss)(model, x))
