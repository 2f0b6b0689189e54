"""A long formula with a small result is compiled once, however many kernels read that result."""

import numpy as np

import plax
from plax import lax, random


def test_the_cipher_is_not_copied_into_its_readers():
    def step(x, key):
        noise = random.normal(key, (3,))
        return (x[0] + noise, x[1] * noise, x[2] - noise.sum()), None

    def run(keys):
        return lax.scan(step, (plax.numpy.ones(3),) * 3, keys)[0]

    keys = random.split(random.key(0), 4)
    text = plax.jit(run).lower(keys).compile().as_text()
    assert 20 <= text.count(" xor(") < 40  # the cipher has twenty rounds
    noise = np.stack([random.normal(key, (3,)) for key in keys])
    expected = 1 + noise.sum(0), noise.prod(0), np.full(3, 1 - noise.sum())
    np.testing.assert_allclose(plax.jit(run)(keys), expected, rtol=1e-5)
