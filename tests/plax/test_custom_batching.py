"""Functions with a batching rule or a transpose of their own."""

import numpy as onp
import pytest
from numpy.testing import assert_allclose

import plax
import txpr
from plax import lax, vmap
from plax import numpy as np
from plax.custom_batching import custom_vmap, sequential_vmap
from plax.custom_derivatives import linear_call
from plax.errors import ArgumentError, DerivativeError, ShapeError
from plax.test_util import check_grads

XS = onp.array([0.5, 1.0, 2.0], "float32")


@custom_vmap
def marked(x, scale):
    return np.sin(x) * scale


@marked.def_vmap
def ten_times(size, in_batched, x, scale):
    """Differs from the function, so that a test can tell which has run."""
    assert [np.shape(y) == (size,) for y in (x, scale)] == in_batched
    return 10 * np.sin(x) * scale, any(in_batched)


def slope(x, scale):
    return plax.jvp(marked, (x, scale), (np.ones(()), 0 * scale))[1]


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: marked(x, 2.0), 20 * onp.sin(XS)),
        (lambda x: marked(scale=x, x=2.0), 10 * onp.sin(2) * XS),
        (lambda x: x * marked(1.0, 2.0), 2 * onp.sin(1) * XS),
        (lambda x: plax.jit(marked)(x, x), 10 * onp.sin(XS) * XS),
        (lambda x: lax.fori_loop(0, 1, lambda _, y: marked(y, 1.0), x), 10 * onp.sin(XS)),
        (lambda x: vmap(marked, (0, None))(np.stack([x, x]), 1.0)[0], 10 * onp.sin(XS)),
        (lambda x: plax.jvp(lambda x: marked(x, 1.0), (x,), (x,))[1], 10 * onp.cos(XS) * XS),
        (lambda x: plax.jvp(lambda x: marked(x, 1.0), (1.0,), (x,))[1], 10 * onp.cos(1) * XS),
        (lambda x: slope(x, x), 10 * onp.cos(XS) * XS),
    ],
)
def test_vmap_goes_by_the_rule(function, expected):
    assert_allclose(vmap(function)(XS), expected, rtol=1e-5)
    assert_allclose(vmap(plax.jit(function))(XS), expected, rtol=1e-5)


def test_without_vmap_it_is_the_function():
    tape = txpr.parse(str(plax.make_tape(marked)(1.0, 2.0)))
    one, two = onp.float32(1), onp.float32(2)
    results = [marked(one, two), plax.jit(marked)(one, two), *txpr.interpret(tape, one, two)]
    assert_allclose([*results, slope(one - onp.float32(onp.pi / 2), two)], 2 * onp.sin(1), 1e-6)


def test_sequential_vmap_has_one_element_at_a_time():
    shapes = []

    def on_host(x, shift):
        def call(x):
            shapes.append(x.shape)
            return x * x

        return {"y": plax.pure_callback(call, x, x, vmap_method="expand_dims") + shift}

    function = vmap(vmap(sequential_vmap(on_host), (0, None)), (0, 0))
    assert_allclose(function(np.stack([XS, XS]), np.arange(2.0))["y"], [XS**2, XS**2 + 1])
    assert shapes == [()] * 6
    assert_allclose(plax.jacfwd(sequential_vmap(np.sin))(XS), onp.diag(onp.cos(XS)), rtol=1e-6)


def test_rules_of_several_kinds_are_set_on_the_outermost():
    function = plax.custom_vjp(custom_vmap(lambda x: x))
    function.def_vmap(lambda size, in_batched, x: (10 * x, True))
    function.defvjp(lambda x: (function(x), None), lambda _, g: (3 * g,))
    assert_allclose(vmap(plax.value_and_grad(function))(XS), [10 * XS, [3] * 3])


def with_rule(rule, function=np.sin):
    function = custom_vmap(function)
    function.def_vmap(rule)
    return function


@pytest.mark.parametrize(
    ("mistake", "error", "words"),
    [
        (custom_vmap(np.sin), AttributeError, "def_vmap"),
        (with_rule(lambda n, b, x: x), ArgumentError, "must return a pair"),
        (with_rule(lambda n, b, x: (x, b)), ArgumentError, "Give both that structure"),
        (with_rule(lambda n, b, x: (x, False)), ShapeError, r"f32\[3\] as result.*not batched"),
        (lambda x: sequential_vmap(lambda y: x * y)(x), ArgumentError, "closes over is mapped"),
        (plax.grad(lambda x: marked(x, x)), DerivativeError, "Give it a custom_vjp"),
        (lambda x: linear_call(np.multiply, lambda r, y: (y, y), x, x), ArgumentError, "Each must"),
    ],
)
def test_mistakes(mistake, error, words):
    with pytest.raises(error, match=words):
        vmap(mistake)(XS)


def test_linear_call_uses_the_transpose_that_it_is_given():
    def on_host(function):
        return lambda _, x: plax.pure_callback(function, x, x, vmap_method="sequential")

    forward, backward = on_host(onp.cumsum), on_host(lambda y: onp.cumsum(y[::-1])[::-1])

    def sums(x):
        return linear_call(forward, backward, (), x)

    for jacobian in (plax.jacfwd, plax.jacrev):
        assert_allclose(plax.jit(jacobian(sums))(XS), onp.tri(3))
    assert_allclose(plax.hessian(lambda x: sums(x) @ sums(x) / 2)(XS), onp.tri(3).T @ onp.tri(3))
    check_grads(lambda r, x: linear_call(np.multiply, np.multiply, r * r, x), (XS, XS + 1), 2)
