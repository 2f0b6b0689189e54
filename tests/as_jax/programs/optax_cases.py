"""Programs that use optax. As a script, it saves all their results in the file that it is given."""

import pickle
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax

X = np.random.default_rng(0).normal(size=(6, 3)).astype("float32")

OPTIMISERS = [
    *(f"{name}(0.01)" for name in "adabelief adafactor lamb lion radam sm3".split()),
    "noisy_sgd(0.01, key=0)",
    "chain(clip_by_global_norm(1.0), adamw(warmup_cosine_decay_schedule(0.0, 0.1, 1, 5)))",
    "chain(zero_nans(), adaptive_grad_clip(0.1), sgd(0.1, 0.9, nesterov=True), ema(0.5))",
    "inject_hyperparams(rmsprop)(exponential_decay(0.1, 2, 0.5), centered=True)",
    "partition({'a': adam(0.1, mu_dtype='float32'), 'b': set_to_zero()}, {'w': 'a', 'b': 'b'})",
    "apply_if_finite(MultiSteps(adagrad(0.1), 2), 3)",
    "chain(sgd(1.0), scale_by_backtracking_linesearch(5))",
    "lbfgs()",
    "contrib.muon(0.01)",
    "chain(contrib.schedule_free_adamw(0.1), contrib.reduce_on_plateau())",
]

FUNCTIONS = [
    "softmax_cross_entropy_with_integer_labels(x, np.arange(6) % 3) + cosine_distance(x, x**2)",
    "sigmoid_focal_loss(x, x > 0) + huber_loss(x, 1 - x) + log_cosh(x)",
    "ctc_loss(x[None], np.zeros((1, 6)), np.array([[1, 2]]), np.zeros((1, 2)))",
    "projections.projection_simplex(x) + projections.projection_l1_ball(x)",
    "x[assignment.hungarian_algorithm(x)] * tree.norm({'a': x})",
]


def training(text):
    optimiser = optax.with_extra_args_support(eval(text, dict(vars(optax))))

    def loss(params):
        return optax.l2_loss(jnp.tanh(X @ params["w"] + params["b"]), X[:, :2]).mean()

    def step(carry, _):
        params, state = carry
        value, grad = jax.value_and_grad(loss)(params)
        updates, state = optimiser.update(
            grad, state, params, value=value, grad=grad, value_fn=loss
        )
        return (optax.apply_updates(params, updates), state), value

    params = {"w": jnp.asarray(X[3:, 1:]), "b": jnp.full(2, 0.5, "float32")}
    (params, _), values = jax.lax.scan(step, (params, optimiser.init(params)), length=4)
    return params, values


def value_and_gradient(text):
    def total(x):
        return (eval(text, vars(optax) | {"x": x, "np": jnp}) ** 2).sum()

    return jax.jit(jax.value_and_grad(total))(X)


def results(text):
    program = training if text in OPTIMISERS else value_and_gradient
    return [np.asarray(x) for x in jax.tree.leaves(program(text))]


if __name__ == "__main__":
    assert jax.Array.__module__.startswith("plax")
    found = {text: results(text) for text in (*OPTIMISERS, *FUNCTIONS)}
    Path(sys.argv[1]).write_bytes(pickle.dumps(found))
