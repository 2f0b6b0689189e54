"""Equinox: error_if under jit, vmap and grad; equinox.internal's differentiable while_loop."""

import functools
import json
import logging

import equinox as eqx
import equinox.internal as eqxi
import jax
import jax.numpy as jnp

logging.disable(logging.CRITICAL)  # JAX logs the error that is raised on purpose below


@eqx.filter_jit
def safe_log(x):
    return jnp.log(eqx.error_if(x, x <= 0, "x must be positive"))


out = [safe_log(jnp.array(2.0)), *jax.vmap(jax.grad(safe_log))(jnp.array([0.5, 4.0]))]
try:
    jax.block_until_ready(safe_log(jnp.array(-1.0)))
    out.append(0)
except Exception as error:
    out.append("x must be positive" in str(error))


def root(a, kind):
    """Heron's method, for as many steps as it needs."""

    def unfinished(x):
        return jnp.abs(x * x - a) > 1e-4 * a

    return eqxi.while_loop(unfinished, lambda x: (x + a / x) / 2, a, max_steps=16, kind=kind)


values = jnp.array([2.0, 9.0, 150.0])
for kind in ("checkpointed", "bounded"):
    roots, slopes = jax.jit(jax.vmap(jax.value_and_grad(functools.partial(root, kind=kind))))(
        values
    )
    out += [*roots, *slopes]
print(json.dumps([float(v) for v in out]))
