"""Flax NNX: a causal transformer trained with nnx.jit, nnx.value_and_grad and nnx.Optimizer."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

VOCAB, WIDTH, LENGTH = 17, 32, 12


class Block(nnx.Module):
    def __init__(self, rngs):
        self.before_attention = nnx.LayerNorm(WIDTH, rngs=rngs)
        self.attention = nnx.MultiHeadAttention(4, WIDTH, decode=False, rngs=rngs)
        self.before_mlp = nnx.RMSNorm(WIDTH, rngs=rngs)
        self.up = nnx.Linear(WIDTH, 2 * WIDTH, rngs=rngs)
        self.down = nnx.Linear(2 * WIDTH, WIDTH, rngs=rngs)

    def __call__(self, x, mask):
        x = x + self.attention(self.before_attention(x), mask=mask)
        return x + self.down(nnx.gelu(self.up(self.before_mlp(x))))


class Model(nnx.Module):
    def __init__(self, rngs):
        self.embed = nnx.Embed(VOCAB, WIDTH, rngs=rngs)
        self.positions = nnx.Param(0.1 * jax.random.normal(rngs.params(), (LENGTH, WIDTH)))
        self.blocks = nnx.List([Block(rngs) for _ in range(2)])

    def __call__(self, tokens):
        x, mask = self.embed(tokens) + self.positions[...], nnx.make_causal_mask(tokens)
        for block in self.blocks:
            x = block(x, mask)
        return self.embed.attend(x)


@nnx.jit
def step(model, optimizer, tokens):
    def loss(model):
        logits = model(tokens[:, :-1])
        return optax.softmax_cross_entropy_with_integer_labels(logits, tokens[:, 1:]).mean()

    value, grads = nnx.value_and_grad(loss)(model)
    optimizer.update(model, grads)
    return value


model = Model(nnx.Rngs(0))
chain = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(3e-3, eps=1e-5))
optimizer = nnx.Optimizer(model, chain, wrt=nnx.Param)
tokens = jnp.asarray((np.arange(8)[:, None] + 3 * np.arange(LENGTH + 1)) % VOCAB)
losses = [float(step(model, optimizer, tokens)) for _ in range(8)]
print(json.dumps([*losses, float(optimizer.step[...]), float(model(tokens[:, :-1]).std())]))
