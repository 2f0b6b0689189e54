"""Models of Flax and Equinox on many lengths, for `plax python --dynamic-axes`.

The first length gets a program of its own, and the others share one, with the same results.
"""

import functools
import sys

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

import plax
from plax._core.program import before_compiling

WIDTH, VOCABULARY, KEY = 16, 50, jax.random.key(0)


def cross_entropy(logits, tokens):
    losses = optax.softmax_cross_entropy_with_integer_labels(
        logits[:, :-1].reshape(-1, VOCABULARY), tokens[:, 1:].reshape(-1)
    )
    return jnp.average(losses, weights=tokens[:, 1:].reshape(-1) > 0)


class Linen(nn.Module):
    @nn.compact
    def __call__(self, tokens):
        places = self.param("places", nn.initializers.normal(), (40, WIDTH))
        x = nn.Embed(VOCABULARY, WIDTH)(tokens) + places[: tokens.shape[1]]
        is_word = tokens > 0
        mask = nn.combine_masks(
            nn.make_causal_mask(tokens), nn.make_attention_mask(is_word, is_word)
        )
        attend = nn.MultiHeadDotProductAttention(2, dropout_rate=0.1, deterministic=False)
        x = x + attend(nn.LayerNorm()(x), mask=mask)
        x = nn.Dropout(0.1, deterministic=False)(nn.Conv(WIDTH, (3,), padding="CAUSAL")(x))
        return nn.Dense(VOCABULARY)(nn.RNN(nn.GRUCell(WIDTH))(x))


def linen():
    model = Linen()
    params = jax.jit(model.init)(KEY, jnp.ones((1, 4), int))

    def loss(params, tokens):
        return cross_entropy(model.apply(params, tokens, rngs={"dropout": KEY}), tokens)

    return lambda: functools.partial(jax.jit(jax.value_and_grad(loss)), params)


class Nnx(nnx.Module):
    def __init__(self, rngs):
        self.embed = nnx.Embed(VOCABULARY, WIDTH, rngs=rngs)
        self.attend = nnx.MultiHeadAttention(2, WIDTH, decode=False, rngs=rngs)
        self.norm = nnx.BatchNorm(WIDTH, rngs=rngs)

    def __call__(self, tokens):
        angles = np.arange(tokens.shape[1])[:, None] * 0.7 ** np.arange(WIDTH)
        x = self.embed(tokens) + np.sin(angles)
        x = self.norm(x + self.attend(x, mask=nnx.make_causal_mask(tokens)))
        return self.embed.attend(x)


def flax_nnx():
    model = Nnx(nnx.Rngs(0))

    def make():
        @nnx.jit
        def step(model, tokens):
            return nnx.value_and_grad(lambda model: cross_entropy(model(tokens), tokens))(model)

        return functools.partial(step, model)

    return make


class Equinox(eqx.Module):
    embed: eqx.nn.Embedding
    attend: eqx.nn.MultiheadAttention
    rotate: eqx.nn.RotaryPositionalEmbedding
    out: eqx.nn.Linear

    def __call__(self, tokens):
        x = self.rotate(jax.vmap(self.embed)(tokens))
        x = x + self.attend(x, x, x, jnp.tri(len(x), dtype=bool), key=KEY)
        return jax.vmap(self.out)(x)


def equinox():
    model = Equinox(
        eqx.nn.Embedding(VOCABULARY, WIDTH, key=KEY),
        eqx.nn.MultiheadAttention(2, WIDTH, dropout_p=0.1, key=KEY),
        eqx.nn.RotaryPositionalEmbedding(WIDTH),
        eqx.nn.Linear(WIDTH, VOCABULARY, key=KEY),
    )

    def make():
        @eqx.filter_jit
        @eqx.filter_value_and_grad
        def step(model, tokens):
            return cross_entropy(jax.vmap(model)(tokens), tokens)

        return functools.partial(step, model)

    return make


def check(make):
    step, compiled = make(), []
    before_compiling.append(compiled.append)
    batches = [np.random.default_rng(n).integers(9, size=(3, n)) for n in (12, 21, 18, 32, 27)]
    results = list(map(step, batches))
    assert len(compiled) == 2, len(compiled)
    plax.config.update("dynamic_axes", False)
    for got, expected in zip(
        *map(jax.tree.leaves, (results[-1], make()(batches[-1]))), strict=True
    ):
        np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-5)


check({"linen": linen, "nnx": flax_nnx, "equinox": equinox}[sys.argv[1]]())
