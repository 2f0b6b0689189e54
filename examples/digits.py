"""Train a classifier on the 1,797 handwritten digits that scikit-learn ships.

The images are the UCI "Optical Recognition of Handwritten Digits" set, by E. Alpaydin and C.
Kaynak.
"""

import itertools
import time

import numpy as np
from sklearn.datasets import load_digits

import plax
import plax.numpy as pnp

SIZES = (64, 256, 256, 10)
EPOCHS = 40
BATCH = 256
RATE = 0.1
MOMENTUM = 0.9

Params = list[dict[str, plax.Array]]


def initial_params(key: plax.Array) -> Params:
    keys = plax.random.split(key, len(SIZES) - 1)
    return [
        {"w": plax.random.normal(key, (m, n)) * (2 / m) ** 0.5, "b": pnp.zeros(n)}
        for key, (m, n) in zip(keys, itertools.pairwise(SIZES), strict=True)
    ]


def predict(params: Params, x: plax.Array) -> plax.Array:
    *hidden, last = params
    for layer in hidden:
        x = plax.nn.relu(x @ layer["w"] + layer["b"])
    return x @ last["w"] + last["b"]


@plax.jit
def loss(params: Params, images: plax.Array, labels: plax.Array) -> plax.Array:
    scores = plax.nn.log_softmax(predict(params, images))
    return -pnp.take_along_axis(scores, labels[:, None], axis=1).mean()


@plax.jit
def accuracy(params: Params, images: plax.Array, labels: plax.Array) -> plax.Array:
    return (predict(params, images).argmax(axis=1) == labels).mean()


@plax.jit(donate_argnums=(0, 1))
def update(params: Params, velocity: Params, grads: Params) -> tuple[Params, Params]:
    velocity = plax.tree.map(lambda v, g: MOMENTUM * v + g, velocity, grads)
    return plax.tree.map(lambda p, v: p - RATE * v, params, velocity), velocity


def main() -> None:
    images, labels = load_digits(return_X_y=True)
    images = images / 16
    shuffler = np.random.default_rng(0)
    training, held_out = np.split(shuffler.permutation(len(images)), [5 * BATCH])

    params = initial_params(plax.random.PRNGKey(0))
    velocity = plax.tree.map(pnp.zeros_like, params)
    gradient = plax.grad(loss)  # grad(jit(f)): one executable
    began = time.perf_counter()
    for epoch in range(1, EPOCHS + 1):
        for rows in shuffler.permutation(training).reshape(-1, BATCH):
            params, velocity = update(
                params, velocity, gradient(params, images[rows], labels[rows])
            )
        if epoch == 1 or epoch % 5 == 0:
            value = loss(params, images[training], labels[training])
            print(f"epoch {epoch:2}/{EPOCHS}  training loss {value:.4f}", flush=True)

    score = accuracy(params, images[held_out], labels[held_out])
    seconds = time.perf_counter() - began
    print(f"trained on {plax.default_backend()} in {seconds:.1f} s, compiling included")
    print(f"held-out accuracy: {score:.1%} of {len(held_out)} digits")


if __name__ == "__main__":
    main()
