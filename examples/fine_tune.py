"""Fine-tune a model that JAX has exported without its gradient.

The file holds only the forward pass of a recurrent network, from which JAX cannot train it.
plax reads it into a tape, finds the `scan` in its loop, and differentiates that.
"""

import tempfile
from pathlib import Path

import numpy as np

import plax
from plax import optim

STEPS, BATCH, WIDTH = 20, 64, 16
RNG = np.random.default_rng(0)


def publish(path):
    """Export a model from JAX to `path`, and return its weights in the order of its inputs."""
    import jax

    def predict(weights, series):
        def cell(state, value):
            return jax.numpy.tanh(value * weights["input"] + state @ weights["state"]), None

        state, _ = jax.lax.scan(cell, jax.numpy.zeros(WIDTH), series)
        return state @ weights["output"]

    shapes = {"input": (WIDTH,), "output": (WIDTH,), "state": (WIDTH, WIDTH)}
    weights = {name: RNG.normal(0, 0.2, shape).astype("f4") for name, shape in shapes.items()}
    series = np.zeros(STEPS, "f4")
    exported = jax.export.export(jax.jit(predict))(weights, series)
    path.write_bytes(exported.mlir_module_serialized)
    return jax.tree.leaves(weights)


def main():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.mlirbc")
        weights = publish(path)
        predict = plax.stablehlo.load(path)

    def loss(weights, series, targets):
        # The file is for one series at a time.
        (predictions,) = plax.vmap(lambda one: predict(*weights, one))(series)
        return ((predictions - targets) ** 2).mean()

    optimiser = optim.adam(1e-2)

    @plax.jit
    def step(weights, state, series, targets):
        value, gradient = plax.value_and_grad(loss)(weights, series, targets)
        updates, state = optimiser.update(gradient, state, weights)
        return optim.apply_updates(weights, updates), state, value

    # The new task is the mean of a series' last five values.
    state = optimiser.init(weights)
    for number in range(301):
        series = RNG.normal(size=(BATCH, STEPS))
        weights, state, value = step(weights, state, series, series[:, -5:].mean(1))
        if number % 100 == 0:
            print(f"step {number:3}: squared error {value:.5f}")


if __name__ == "__main__":
    main()
