"""Compiled arithmetic gives what eager arithmetic gives, where XLA's algebra would not."""

import numpy as np
import pytest

import plax
import plax.numpy as pnp
from plax import lax, nn
from plax.ad_checkpoint import checkpoint_name

ONES = np.float32([0.5, 1])
EPSILONS = np.float32([1e-9, 1e-10])


def in_branch(p):
    return lax.cond(p[0] > 0, lambda p, c: 1 - p + c, lambda p, c: p, p, 1e-9)


def in_loop(p):
    epsilon = pnp.asarray(1e-9)
    return lax.scan(lambda c, p: (c, 1 - p + epsilon), None, p)[1]


EXACT = {
    "epsilon": (lambda p: 1 - p + 1e-9, ONES),
    "epsilon first": (lambda p: 1e-9 + (1 - p), ONES),
    "epsilon subtracted": (lambda p: p - 1 - 1e-9, ONES),
    "epsilons in an array": (lambda p: 1 - p + EPSILONS, ONES),
    "epsilon computed": (lambda p: 1 - p + pnp.exp(-20.0), ONES),
    "epsilon after a reshape": (lambda p: (1 - p)[:, None] + 1e-9, ONES),
    "epsilon after a negation": (lambda p: -(p - 1) + 1e-9, ONES),
    "epsilon after a name": (lambda p: checkpoint_name(1 - p, "rest") + 1e-9, ONES),
    "epsilon after a split in one": (lambda p: pnp.split(1 - p, 1)[0] + 1e-9, ONES),
    "epsilon after a call": (lambda p: plax.jit(lambda p: 1 - p)(p) + 1e-9, ONES),
    "epsilon in a branch": (in_branch, ONES),
    "epsilon in a loop": (in_loop, ONES),
    "epsilon in a checkpoint": (
        plax.grad(lambda p: plax.checkpoint(lambda p: pnp.log(1 - p + 1e-9))(p).sum()),
        ONES,
    ),
    "epsilon in one step": (lambda p: lax.fori_loop(0, 1, lambda i, x: x + 1e-9, 1 - p), ONES),
    "epsilon after idle steps": (lambda p: pnp.stack([((1 - p) / 1) ** 1.0, p])[0] + 1e-9, ONES),
    "epsilon after widening": (lambda p: (1 - p).astype("f4") + 1e-9, ONES.astype(pnp.bfloat16)),
    "epsilon of complex numbers": (lambda p: 1 - p + 1e-9, ONES.astype("c8")),
    "epsilon in bfloat16": (lambda p: 1 - p + 1e-4, ONES.astype(pnp.bfloat16)),
    "rounding by a large constant": (lambda x: (x + 2.0**23) - 2.0**23, np.float32([0.3, 2.7])),
    "large factors": (lambda x: x * 2.0**100 * 2.0**100, np.float32([2.0**-100, 0])),
    "small factors": (lambda x: x * 2.0**-100 * 2.0**-100, np.float32([2.0**100, np.inf])),
    "whole quotients": (lambda x: x / 41, 41 * np.arange(200, dtype="f4")),
    "quotients by the greatest": (lambda x: x / x.max(), np.float32([1, 41])),
    "quotients by a huge number": (lambda x: x / x[0], np.float32([2.0**127, 2.0**126])),
    "two divisions": (lambda x: x / x[::-1] / x, np.float32([2.0**100, 2.0**90])),
    "logarithm of a power": (lambda x: pnp.isnan(pnp.log(x ** x[1])), np.float32([-2, 3])),
}


@pytest.mark.parametrize("name", EXACT)
def test_arithmetic_is_as_written(name):
    function, x = EXACT[name]
    np.testing.assert_array_equal(plax.jit(function)(x), function(pnp.asarray(x)), strict=True)


def test_an_epsilon_keeps_the_gradient_finite():
    slope = plax.jit(plax.grad(lambda p: -pnp.log(1 - p + 1e-9)))(1.0)
    np.testing.assert_allclose(slope, 1e9, rtol=1e-6)


COLD = {
    "softmax": lambda x: nn.softmax(x / 3e-10),
    "scaled": lambda x: nn.softmax(x * 3e10, axis=1),
    "with a bias": lambda x: nn.softmax(x * 3e10 + x[0]),
    "masked": lambda x: nn.softmax(pnp.where(x > -99, x * 3e10, -np.inf)),
    "log_softmax": lambda x: pnp.exp(nn.log_softmax(x * 3e10)),
    "by hand": lambda x: pnp.exp(x * 3e10 - (x * 3e10).max(1, keepdims=True)),
    "slope of logsumexp": plax.grad(lambda x: nn.logsumexp(x * 3e10, axis=1).sum() / 3e10),
}


@pytest.mark.parametrize("columns", [5, 300])
@pytest.mark.parametrize("name", COLD)
def test_the_greatest_product_cancels_itself(name, columns):
    x = 10 * np.random.default_rng(0).standard_normal((64, columns), np.float32)
    np.testing.assert_allclose(plax.jit(COLD[name])(x), np.eye(columns)[x.argmax(1)], atol=1e-6)


def test_harmless_arithmetic_is_left_to_xla():
    text = plax.jit(lambda x, y: (x * 0.9 + y * 0.1) / 2 * 3 + 1).lower(ONES, ONES).as_text()
    assert "select" not in text


NARROW = {
    "sum": lambda x, y: ((x[:, None] - y) ** 2).sum(-1),
    "product": lambda x, y: x @ y.T,
    "with a bias": lambda x, y: x @ y.T * 3 + y[:, 0],
}
WINNERS = {
    "slope": lambda z: plax.grad(lambda z: z.min(1).sum())(z) > 0,
    "at least": lambda z: z >= z.max(1, keepdims=True),
    "taken": lambda z: z == pnp.take_along_axis(z, z.argmax(1, keepdims=True), 1),
    "difference": lambda z: z - z.max(1, keepdims=True) == 0,
    "widened": lambda z: z.astype("float32") == z.max(1, keepdims=True).astype("float32"),
}


@pytest.mark.parametrize("winners", WINNERS.values(), ids=WINNERS)
@pytest.mark.parametrize("scores", NARROW.values(), ids=NARROW)
def test_a_bfloat16_extremum_equals_one_of_its_elements(scores, winners):
    x, y = np.random.default_rng(0).standard_normal((2, 200, 16)).astype("bfloat16")
    assert plax.jit(lambda x, y: winners(scores(x, y)).any(1))(x, y).all()
