"""Find wrong labels by the size of each example's own gradient.

`vmap(grad(loss))` gives a gradient for each example, and `chunk_size` keeps only some at a time.
"""

import plax
import plax.numpy as np
from plax import nn, random

EXAMPLES, FEATURES, CLASSES, WRONG = 2000, 20, 4, 20


def loss(weights, x, label):
    """The cross-entropy of one example."""
    return -nn.log_softmax(np.tanh(x @ weights[0]) @ weights[1])[label]


def gradient_norm(weights, x, label):
    return np.linalg.norm(plax.flatten_util.ravel_pytree(plax.grad(loss)(weights, x, label))[0])


@plax.jit
def train(weights, xs, labels):
    def step(_, weights):
        gradients = plax.grad(lambda w: plax.vmap(loss, (None, 0, 0))(w, xs, labels).mean())(
            weights
        )
        return plax.tree.map(lambda w, g: w - 0.3 * g, weights, gradients)

    return plax.lax.fori_loop(0, 100, step, weights)


def main():
    keys = random.split(random.key(0), 5)
    labels = random.randint(keys[0], (EXAMPLES,), 0, CLASSES)
    xs = (
        random.normal(keys[1], (CLASSES, FEATURES))[labels]
        + random.normal(keys[2], (EXAMPLES, FEATURES)) / 2
    )
    labels[:WRONG] = (labels[:WRONG] + 1) % CLASSES

    initial = nn.initializers.lecun_normal()
    weights = train([initial(keys[3], (FEATURES, 64)), initial(keys[4], (64, CLASSES))], xs, labels)
    norms = plax.jit(plax.vmap(gradient_norm, (None, 0, 0), chunk_size=128))(weights, xs, labels)
    suspects = plax.lax.top_k(norms, WRONG)[1]
    print(f"{(suspects < WRONG).sum()} of the {WRONG} largest gradients come from wrong labels")


if __name__ == "__main__":
    main()
