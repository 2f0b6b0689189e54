"""What rules with `symbolic_zeros=True` are told, which is exact under every transform."""

import pytest

import plax
import plax.numpy as np
from plax import lax
from plax.custom_derivatives import SymbolicZero, zero_from_primal


def in_a_loop(f):
    return lambda x: lax.scan(lambda _, y: (None, f(y)), None, x[None])[1][0]


def mapped(f):
    return lambda x: plax.vmap(f)(x[None])[0]


AROUND = pytest.mark.parametrize(
    "around", [lambda f: f, plax.jit, plax.checkpoint, in_a_loop, mapped]
)


@plax.custom_jvp
def constant(x):
    return x


constant.defjvp(lambda xs, _: (xs[0], zero_from_primal(xs[0], True)), symbolic_zeros=True)


@AROUND
@pytest.mark.parametrize("hold", [constant, lambda x: plax.jit(lambda y: (y, 3.0))(x)[1]])
def test_both_halves_of_a_custom_vjp_are_told_the_truth(around, hold):
    told = {}

    @plax.custom_vjp
    def pair(x, y):
        return x * y, x + y

    def forward(x, y):
        told["perturbed"] = x.perturbed, y.perturbed
        return (x.value * y.value, x.value + y.value), y.value

    def backward(y, cotangents):
        told["zero"] = tuple(isinstance(g, SymbolicZero) for g in cotangents)
        return cotangents[0] * y, None

    pair.defvjp(forward, backward, symbolic_zeros=True)
    assert plax.grad(around(lambda x: pair(x, hold(x))[0]))(np.array(3.0)) == 3
    assert told == {"perturbed": (True, False), "zero": (False, True)}


@AROUND
def test_a_rule_that_is_defined_while_tracing_is_told_the_truth(around):
    told = []

    def function(x):
        scale = 2 * lax.stop_gradient(x)
        first = plax.custom_vjp(lambda a, b: a)

        def forward(a, b):
            told.append((a.perturbed, b.perturbed))
            return a.value, None

        first.defvjp(forward, lambda _, g: (g * scale, None), symbolic_zeros=True)
        return first(x, constant(x))

    assert plax.grad(around(function))(np.array(3.0)) == 6
    assert told[-1] == (True, False)


def test_a_rule_sees_the_loop_variable_of_its_own_call():
    def function(x):
        total = 0.0
        for factor in (1.0, 10.0):
            first = plax.custom_jvp(lambda a, b: a)
            first.defjvp(lambda xs, dxs: (xs[0], factor * dxs[0]), symbolic_zeros=True)  # noqa: B023
            total += first(x, constant(x))
        return total

    assert plax.jit(plax.grad(function))(1.0) == 11


def test_a_rule_may_read_a_mapped_operand_that_its_function_ignores():
    scaled = plax.custom_jvp(lambda x, factor: x)
    scaled.defjvp(lambda xs, dxs: (xs[0], xs[1] * dxs[0]), symbolic_zeros=True)
    factors = np.array([2.0, 3.0])
    assert plax.grad(lambda x: plax.vmap(scaled, (None, 0))(x, factors).sum())(1.0) == 5
