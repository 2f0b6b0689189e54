"""optax: a scheduled chain, MultiSteps, injected hyperparameters, L-BFGS and DP-SGD's clipping."""

import json

import jax
import jax.numpy as jnp
import optax

x = jax.random.normal(jax.random.key(0), (16, 4))
y = jnp.tanh(x @ jnp.arange(4.0) - 0.5)
start = {"w": jnp.full(4, 0.1), "b": jnp.zeros(())}


def loss(params, x=x, y=y):
    return optax.huber_loss(jnp.tanh(x @ params["w"] + params["b"]), y).mean()


def trained(optimiser):
    optimiser = optax.with_extra_args_support(optimiser)

    def step(carry, _):
        params, state = carry
        value, grad = jax.value_and_grad(loss)(params)
        updates, state = optimiser.update(
            grad, state, params, value=value, grad=grad, value_fn=loss
        )
        return (optax.apply_updates(params, updates), state), value

    return loss(jax.lax.scan(step, (start, optimiser.init(start)), length=6)[0][0])


schedule = optax.warmup_cosine_decay_schedule(0.0, 0.2, 2, 8)
out = [
    trained(optax.chain(optax.clip_by_global_norm(0.5), optax.adamw(schedule))),
    trained(optax.MultiSteps(optax.lion(0.05), 2).gradient_transformation()),
    trained(optax.inject_hyperparams(optax.rmsprop)(learning_rate=0.03)),
    trained(optax.lbfgs()),
]
each = jax.vmap(jax.grad(loss), (None, 0, 0))(start, x, y)
private = optax.contrib.differentially_private_aggregate(0.3, 0.5, jax.random.key(1))
out += [*private.update(each, private.init(start))[0]["w"]]
print(json.dumps([float(v) for v in out]))
