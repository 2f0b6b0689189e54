import jax
import numpy as np
import pytest

import plax
from tests.support import WAYS, assert_same

DRAWS = {
    "keys": lambda r, key: (key, r.split(key), r.split(key, (2, 3)), r.fold_in(key, 7)),
    "bits": lambda r, key: [r.bits(key, (2, 3), dtype) for dtype in ("uint8", "uint16", "uint32")],
    "uniform": lambda r, key: [
        r.uniform(key, (5,), t, -1, 3) for t in ("float32", "float16", "bfloat16")
    ],
    "normal": lambda r, key: (r.normal(key), r.normal(key, (3, 7))),
    "bernoulli": lambda r, key: (
        r.bernoulli(key, 0.3, (50,)),
        r.bernoulli(key, np.float32([0, 0.5, 1])),
    ),
}


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
@pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)
def test_the_same_numbers_as_jax(draw, way):
    def on(px):
        return px.vmap(lambda seed: draw(px.random, px.random.PRNGKey(seed)))

    seeds = np.int32([0, 42, -1])
    assert_same(way(on(plax))(seeds), jax.jit(on(jax))(seeds))


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize("seed", [5, -5, 2**31 + 1, 2**40 + 3, np.int64(-7)])
def test_seeds_of_any_size(seed, x64, option):
    option("enable_x64", x64)
    with jax.enable_x64(x64):
        expected = jax.random.uniform(jax.random.PRNGKey(seed), (3,))
    assert_same(plax.random.uniform(plax.random.PRNGKey(seed), (3,)), expected)


def test_a_seed_is_not_a_key():
    with pytest.raises(plax.errors.Error, match="PRNGKey"):
        plax.random.normal(0)


def test_normal_samples_agree_in_the_tails():
    def draw():
        return plax.random.normal(plax.random.PRNGKey(1), (100_000,))

    np.testing.assert_array_max_ulp(np.asarray(draw()), np.asarray(plax.jit(draw)()), 8)
