"""The float8 dtypes, against JAX."""

import jax
import numpy as np
import pytest

import plax
import plax.numpy as pnp
from tests.support import WAYS
from txpr.types import DTYPES

FLOAT8 = [dtype for name, dtype in DTYPES.items() if name.startswith("f8") and "m0" not in name]
X = np.float32([[0.5, -1.25, 3], [0.3, 0, -2]])


def work(xp, x):
    product = xp.matmul(x, x.T, preferred_element_type=np.float32)
    return x * x + 1, xp.tanh(x), x.max(0), x.min(), x.sum(1), x[::-1], x > 0, product, x.argmax(1)


@pytest.mark.parametrize("dtype", FLOAT8, ids=str)
def test_float8_gives_jaxs_values(dtype):
    x = X.astype(dtype)
    expected = jax.jit(lambda x: work(jax.numpy, x))(x)
    for way in WAYS.values():
        for got, want in zip(way(lambda x: work(pnp, x))(pnp.asarray(x)), expected, strict=True):
            assert np.asarray(got).tobytes() == np.asarray(want).tobytes()
            assert got.dtype == want.dtype


def test_float8_is_differentiated_through_and_never_promoted():
    def loss(x):
        return (x.astype(FLOAT8[2]).astype("float32") * 2).sum()

    assert plax.jit(plax.grad(loss))(X).tolist() == [[2.0] * 3] * 2
    with pytest.raises(plax.errors.DTypeError, match="astype"):
        pnp.asarray(X.astype(FLOAT8[2])) + X


@pytest.mark.parametrize("around", [lambda f: f, plax.jit, plax.checkpoint])
def test_a_weight_that_rides_in_the_carry_has_its_whole_gradient(around):
    def total(w):
        step = around(lambda w, x: (w, w * x))
        return plax.lax.scan(step, w, pnp.ones(2048, "bfloat16"))[1].astype("float32").sum()

    assert plax.grad(total)(pnp.ones((), "bfloat16")) == 2048
