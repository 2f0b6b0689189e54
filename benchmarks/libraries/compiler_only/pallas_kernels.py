"""Pallas in interpret mode: a blocked product that accumulates over a grid, and a row softmax."""

import json

import jax
import jax.numpy as jnp
from jax.experimental import pallas

BLOCK = 8


def multiply_blocks(a, b, out):
    @pallas.when(pallas.program_id(2) == 0)
    def _():
        out[...] = jnp.zeros_like(out)

    out[...] += a[...] @ b[...]


def softmax_rows(x, out):
    weights = jnp.exp(x[...] - x[...].max(1, keepdims=True))
    out[...] = weights / weights.sum(1, keepdims=True)


@jax.jit
def attention_weights(a, b):
    like, block = jax.ShapeDtypeStruct((len(a), b.shape[1]), a.dtype), (BLOCK, BLOCK)
    scores = pallas.pallas_call(
        multiply_blocks,
        like,
        grid=tuple(size // BLOCK for size in (*like.shape, len(b))),
        in_specs=[
            pallas.BlockSpec(block, lambda i, j, k: (i, k)),
            pallas.BlockSpec(block, lambda i, j, k: (k, j)),
        ],
        out_specs=pallas.BlockSpec(block, lambda i, j, k: (i, j)),
        interpret=True,
    )(a, b)
    return scores, pallas.pallas_call(softmax_rows, like, interpret=True)(scores)


a = jax.random.normal(jax.random.key(0), (16, 32))
b = jax.random.normal(jax.random.key(1), (32, 24))
scores, weights = attention_weights(a, b)
print(json.dumps([float(v) for v in (*scores[::5, ::7].ravel(), *weights.max(1))]))
