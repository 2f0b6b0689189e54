"""Products have derivatives of every order where factors are zero."""

import numpy as np
import pytest

import plax
import plax.numpy as xp
import txpr

FACTORS = np.float32([0, 0, 2, 0, 5, 0])
PLACES = np.array([1, 1, 1, 1, 0, 1])
PRODUCTS = {
    "scatter": lambda x: xp.ones(2).at[PLACES].multiply(x)[1],
    "rows": lambda x: xp.ones((2, 2)).at[PLACES * 7 - 6].multiply(xp.stack([x, x], 1))[1, 0],
    "prod": lambda x: x[PLACES == 1].prod(),
    "cumprod": lambda x: x[PLACES == 1].cumprod()[-1],
}


@pytest.mark.parametrize("name", PRODUCTS)
def test_every_order_is_exact(name):
    def derivatives(t):
        f, results = lambda t: PRODUCTS[name](FACTORS + t), []
        for transform in (plax.grad, plax.jacfwd, plax.grad, plax.jacfwd):
            f = transform(f)
            results.append(f(t))
        return results

    tape = plax.make_tape(derivatives)(0.0)  # of t ** 4 * (2 + t)
    assert txpr.interpret(tape, np.zeros((), "f4")) == (0, 0, 0, 48)


@pytest.mark.parametrize("compile", [lambda f: f, plax.jit], ids=["eager", "compiled"])
def test_a_scatters_gradient_divides_by_no_factor(compile):
    products = lambda x: xp.ones(2).at[xp.array([0, 1, 0, 1])].multiply(x).sum()  # noqa: E731
    x = np.float32([1e-30, np.inf, 1e-25, 3])
    np.testing.assert_array_equal(compile(plax.grad(products))(x), x[[2, 3, 0, 1]])
