"""experimental.sparse: logistic regression on a BCOO matrix, and products in BCSR and BCOO."""

import json

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import sparse

rng = np.random.default_rng(0)
dense = (rng.normal(size=(40, 12)) * (rng.random((40, 12)) < 0.2)).astype("float32")
features, labels = sparse.BCOO.fromdense(dense), jnp.asarray(dense.sum(1) > 0, jnp.float32)


@sparse.sparsify
def logits_of(weights, features):
    return (2 * features) @ weights


@jax.jit
def step(weights, features):
    def loss(weights):
        logits = logits_of(weights, features)
        return (jax.nn.softplus(logits) - labels * logits).mean()

    value, slope = jax.value_and_grad(loss)(weights)
    return weights - slope, value


weights, out = jnp.zeros(12), []
for _ in range(5):
    weights, value = step(weights, features)
    out.append(value)
out += [*(sparse.BCSR.fromdense(dense) @ weights)[:6], *(features.T @ features).todense()[0]]
print(json.dumps([float(v) for v in out]))
