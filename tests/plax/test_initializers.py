"""Initializers, and the mistakes that libraries have made in them."""

import numpy as np
import pytest

import plax
from plax import random
from plax.errors import ArgumentError, AxisError, DTypeError, ShapeError
from plax.nn import initializers
from tests.draws import INITIALIZERS, SEED, from_jax
from tests.support import WAYS, assert_same

KEY = random.key(0)


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
@pytest.mark.parametrize("name", INITIALIZERS)
def test_the_same_weights_as_jax(name, way):
    drawn = way(lambda seed: INITIALIZERS[name](initializers, random.key(seed)))(SEED)
    assert_same(drawn, from_jax(name))


@pytest.mark.parametrize("distribution", ["normal", "uniform"])
@pytest.mark.parametrize(
    ("name", "variance"), [("xavier", 2 / (200 + 1600)), ("he", 2 / 200), ("lecun", 1 / 200)]
)
def test_fans_count_the_receptive_field(name, distribution, variance):
    make = getattr(initializers, f"{name}_{distribution}")
    channels_last = make()(KEY, (5, 5, 8, 64))
    channels_first = make(in_axis=1, out_axis=0, gain=3)(KEY, (64, 8, 5, 5))
    np.testing.assert_allclose(np.var(np.asarray(channels_last)), variance, rtol=0.05)
    np.testing.assert_allclose(np.var(np.asarray(channels_first)), 9 * variance, rtol=0.05)


def test_no_default_seed_makes_layers_alike():
    initialize = initializers.he_normal()
    with pytest.raises(TypeError, match="key"):
        initialize(shape=(4, 4))
    with pytest.raises(TypeError, match="key"):
        random.randn(shape=(4, 4))
    first, second = (initialize(key, (4, 4)) for key in random.split(KEY))
    assert (first != second).all()


def test_numpys_global_generator_is_left_alone():
    before = np.random.get_state()
    initializers.xavier_uniform()(random.key(5), (4, 4))
    random.permutation(KEY, 5), random.gamma(KEY, 2.0), random.rand(KEY, (2,))
    np.testing.assert_equal(np.random.get_state(), before)


@pytest.mark.parametrize("dtype", ["bfloat16", "float64"])
@pytest.mark.parametrize("shape", [(5, 3), (3, 5), (0, 2)])
def test_orthogonal_weights_in_other_precisions(shape, dtype):
    weights = initializers.orthogonal()(KEY, shape, dtype)
    tall = weights if shape[0] > shape[1] else weights.T
    assert_same(tall.T @ tall, np.eye(min(shape), dtype=dtype))


def test_empty_weights_and_a_traced_gain():
    assert initializers.he_uniform()(KEY, (0, 3)).shape == (0, 3)

    def draw(gain):
        return initializers.xavier_normal(gain=gain)(KEY, (2, 3))

    assert_same(plax.jacfwd(draw)(2.0), draw(1))


BAD = [
    (lambda: initializers.he_normal()(KEY, (3,)), ShapeError, "Give in_axis and out_axis"),
    (lambda: initializers.he_normal(in_axis=2)(KEY, (3, 3)), AxisError, "axis 2"),
    (lambda: initializers.he_normal()(KEY, (3, 3), "int32"), DTypeError, "must be floating"),
    (lambda: initializers.variance_scaling(1, "fan", "normal"), ArgumentError, "mode cannot be"),
    (lambda: initializers.orthogonal()(KEY, (3,)), ShapeError, "two axes or more"),
    (lambda: initializers.delta_orthogonal()(KEY, (3, 4, 2)), ShapeError, "as many outputs"),
]


@pytest.mark.parametrize(("call", "error", "message"), BAD, ids=[row[2] for row in BAD])
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()
