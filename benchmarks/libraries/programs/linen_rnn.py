"""Flax Linen: a bidirectional nn.RNN of LSTM and GRU cells over padded sequences, trained."""

import json

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax


class Tagger(nn.Module):
    @nn.compact
    def __call__(self, tokens, lengths):
        both = nn.Bidirectional(nn.RNN(nn.OptimizedLSTMCell(8)), nn.RNN(nn.GRUCell(8)))
        return nn.Dense(2)(both(nn.Embed(10, 6)(tokens), seq_lengths=lengths))


tokens = jax.random.randint(jax.random.key(0), (6, 9), 0, 10)
lengths, labels = jnp.array([9, 4, 7, 1, 9, 5]), jnp.cumsum(tokens, axis=1) % 2
model, optimiser = Tagger(), optax.adam(0.02, eps=1e-5)
params = model.init(jax.random.key(1), tokens, lengths)
state = optimiser.init(params)


@jax.jit
def step(params, state):
    def loss(params):
        logits = model.apply(params, tokens, lengths)
        each = optax.softmax_cross_entropy_with_integer_labels(logits, labels)
        return each.mean(where=jnp.arange(9) < lengths[:, None])

    value, grads = jax.value_and_grad(loss)(params)
    updates, state = optimiser.update(grads, state)
    return optax.apply_updates(params, updates), state, value


out = []
for _ in range(6):
    params, state, value = step(params, state)
    out.append(float(value))
print(json.dumps(out))
