"""The rewrites that decide what is written to memory."""

import re

import numpy as np
import pytest

import plax
import plax.numpy as pnp
from plax import lax
from tests.tuning import operations, tuned

on_cpu = pytest.mark.skipif(plax.default_backend() != "cpu", reason="the rewrites are the CPU's")


def long_chain(x):
    for _ in range(12):
        x = x * 0.5 + abs(x - 1)
    return x


@pytest.mark.parametrize(
    ("function", "count"),
    [
        (lambda x: ((y := long_chain(x)) + 1, y * 2), 1),
        (lambda x: ((y := x + 1) * 3, y * 2), 0),
        (lambda x: long_chain(x).T, 1),
        (lambda x: long_chain(x) + 1, 0),
        (lambda x: long_chain(x[:16])[x.argmax(1) % 16], 1),
        (lambda x: long_chain(x[:, 0])[:, None] * x, 0),
        (lambda x: ((y := long_chain(x[:4, :4])) + 1, y * 2), 0),
    ],
)
def test_a_value_is_stored_if_it_would_be_computed_at_length_again(function, count):
    assert len(operations(tuned(function, "f32[256,256]")[1], "store")) == count


def test_a_dropout_mask_is_drawn_once():
    def loss(x):
        return pnp.sin(
            pnp.where(plax.random.bernoulli(plax.random.key(0), 0.5, x.shape), x, 0) @ x
        ).sum()

    _, tape = tuned(plax.grad(loss), "f32[128,128] -0.1 0.1")
    assert any(op.results[0].dtype == bool for op in operations(tape, "store"))


@pytest.mark.parametrize("dtype", ["f32", "bf16", "i8", "bool"])
@pytest.mark.parametrize("reduce", [pnp.sum, pnp.prod, pnp.max, pnp.all])
def test_short_reductions_are_written_out(reduce, dtype):
    def function(x):
        return reduce(x, 1), reduce(x, (3, 1))

    changed, tape = tuned(
        function, f"{dtype}[40,3,20,2]", compiles=reduce is pnp.sum, tolerance=None
    )
    assert "short_axes" in changed
    assert not any(op.name.startswith("reduce") for op in tape.ops)


@pytest.mark.parametrize(
    ("formula", "x", "y", "applies"),
    [
        ("ik,kj->ij", "f32[90,3]", "f32[3,50]", True),
        ("kbi,jbk->bij", "f32[2,5,30]", "f32[40,5,2]", True),
        ("ikl,ljk->ij", "f32[90,2,2]", "f32[2,50,2]", True),
        ("ik,kj->ij", "f32[90,9]", "f32[9,50]", False),
    ],
)
def test_shallow_products_are_written_out(formula, x, y, applies):
    _, tape = tuned(lambda x, y: pnp.einsum(formula, x, y), x, y)
    assert bool(operations(tape, "dot_general")) != applies


@pytest.mark.parametrize("reduce", [pnp.any, pnp.all])
def test_masks_are_reduced_down_their_columns_as_bytes(reduce):
    def function(x):
        return reduce((x > 1.998) ^ (reduce is pnp.all), 0)

    assert "mask_columns" in tuned(function, "f32[1500,64]")[0]


@on_cpu
def test_a_step_copies_no_large_array():
    def loss(params, tokens):
        table, other, w = params
        return pnp.tanh((table[tokens] + other[tokens]) @ w).sum()

    def step(params, tokens):
        return plax.tree.map(lambda p, g: p - 0.1 * g, params, plax.grad(loss)(params, tokens))

    specs = ["f32[256,256] -0.1 0.1"] * 3
    assert "in_place" in tuned(lambda *x: step(x[:3], x[3]), *specs, "i32[16] 0 256")[0]
    params = [pnp.ones((256, 256)) for _ in specs]
    text = plax.jit(step, donate_argnums=0).lower(params, np.arange(16)).compile().as_text()
    assert not re.search(r"f32\[256,256\]\S* copy\(", text.partition("ENTRY")[2])


@on_cpu
def test_the_stacks_of_a_loop_are_not_copies_of_one_another():
    def function(x):
        return lax.scan(lambda x, _: (pnp.sin(x), (x + 1, x * 2)), x, length=10)

    text = plax.jit(function).lower(np.ones(1000, "f4")).compile().as_text()
    assert not re.search(r"f32\[10,1000\]\S* copy\(", text)


@on_cpu
@pytest.mark.parametrize("update", ["set", "add"])
def test_the_gradient_of_a_recurrence_passes_over_no_whole_array_in_a_step(update):
    def loss(x):
        def step(i, a):
            return getattr(a.at[i], update)(pnp.sin(a[i - 1]) * a[i])

        return (lax.fori_loop(1, 9, step, x) ** 2).sum()

    changed, tape = tuned(plax.grad(loss), "f32[20000]")
    assert {"sparse_sums", "in_place"} <= changed
    steps = [op for loop in operations(tape, "scan") for op in loop.body.ops]
    assert {op.name for op in steps if op.results[0].type.size == 20000} == {"scatter", "store"}
    text = plax.jit(plax.grad(loss)).lower(pnp.ones(20000)).compile().as_text()
    assert not re.search(r"f32\[20000\]\S* copy\(", text.partition("ENTRY")[0])
