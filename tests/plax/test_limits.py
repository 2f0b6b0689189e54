"""What docs/limits.md promises about sizes."""

import sys

import numpy as np
import pytest

import plax
import plax.numpy as pnp
import txpr
from lowering.legalize import outline
from lowering.pipeline import prepare
from lowering.target import Target
from plax import lax
from plax._core import program
from tests.support import assert_same


def pendulum(s, steps=60):
    gravity, x, v = s
    for _ in range(steps):
        x, v = x + 0.01 * v, v - 0.01 * gravity * pnp.sin(x) - 0.001 * v
    return x + v


def count(name, tape):
    return sum((op.name == name) + sum(count(name, x) for x in op.regions) for op in tape.ops)


@pytest.mark.parametrize("is_in_loop", [False, True])
def test_an_unrolled_loop_is_cut_into_a_few_kernels(is_in_loop):
    def function(s):
        return lax.map(plax.grad(pendulum), s) if is_in_loop else plax.grad(pendulum)(s[0])

    s = np.ones((2, 3), "f4")
    tape = plax.make_tape(function)(s)
    assert 10 < count("barrier", prepare(tape, Target("cpu"))) < 60
    assert_same(plax.jit(function)(s), txpr.interpret(tape, s))


def test_a_deep_network_is_not_outlined():
    def network(w, x):
        for _ in range(48):
            x = x + pnp.tanh(plax.nn.standardize(x) @ w) @ w
        return x.sum()

    tape = plax.make_tape(plax.grad(network))(np.ones((4, 4), "f4"), np.ones((2, 4), "f4"))
    prepared = prepare(tape, Target("cpu"))
    assert count("barrier", prepared) < 10 and count("call", prepared) == 0


def test_pieces_of_a_gradient_hand_over_few_residuals(monkeypatch):
    monkeypatch.setattr(outline, "_LONGEST_CHAIN", 400)
    monkeypatch.setattr(outline, "_PIECE", 200)

    def chain(x):
        for _ in range(300):
            x = pnp.sin(x) * 1.01
        return x

    x = np.float32(0.1)
    tape = plax.make_tape(plax.value_and_grad(chain))(x)
    txpr.verify(prepared := prepare(tape, Target("cpu")))
    assert {op.name for op in prepared.ops} == {"call"}
    assert sum(len(op.results) for op in prepared.ops) < 40
    assert txpr.interpret(prepared, x) == txpr.interpret(tape, x)


def test_very_many_arguments_get_a_warning(monkeypatch):
    monkeypatch.setattr(program, "_MANY_ARRAYS", 20)
    with pytest.warns(UserWarning, match="takes or gives 21 arrays"):
        assert plax.jit(sum)([1] * 21) == 21


def test_the_highest_rank():
    x = np.full((1,) * 64, 3, "f4")
    assert plax.jit(plax.grad(lambda x: (x * x).sum()))(x).item() == 6
    with pytest.raises(plax.errors.ShapeError, match="at most 64 axes"):
        plax.vmap(lambda x: x[None])(x)


@pytest.mark.parametrize("function", [plax.jit(len), plax.tree.leaves, plax.grad(len)])
def test_a_pytree_that_contains_itself(function):
    tree = [1.0]
    tree.append(tree)
    with pytest.raises(RecursionError, match=r"contains itself|maximum recursion"):
        function(tree)


def test_transforms_nest_as_deeply_as_python_allows():
    def nested():
        f = pnp.sin
        for _ in range(300):
            f = plax.jit(lambda x, inner=f: inner(x))
        return plax.grad(f)(0.0)

    with pytest.raises(RecursionError) as caught:
        nested()
    assert "setrecursionlimit" in caught.value.__notes__[0]
    before = sys.getrecursionlimit()
    sys.setrecursionlimit(5000)
    try:
        assert nested() == 1
    finally:
        sys.setrecursionlimit(before)
