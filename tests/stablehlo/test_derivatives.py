"""Programs that JAX has lowered without their gradients, against JAX's gradients."""

import runpy

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import plax
import txpr
from lowering.importer import import_tape
from tests.stablehlo.programs import names_in, text_of
from tests.support import ROOT, assert_same, checked_tape, generator, sample


def recurrent(x, **options):
    return lax.scan(lambda h, row: (jnp.tanh(h * row + x[0]), h), x[1], x, **options)


def both_ways(x):
    def step(i, state):
        total, out = state
        return total * x[i] + x[3 - i], out.at[i].set(total)

    return lax.fori_loop(0, 4, step, (x[0], jnp.zeros_like(x)))


def rereading(x):
    return lax.fori_loop(0, 4, lambda i, y: y.at[i].set(y[i] * y[0]), x)


def repeated(x):
    run = jax.jit(lambda n, x: lax.fori_loop(0, n, lambda _, y: jnp.sin(y), x))
    return run(2, x) + run(3, x)


def definite(x):
    return x @ x.T + jnp.eye(4)


def pooled(x, combiner, start):
    return lax.reduce_window(x, start, combiner, (2, 2), (2, 1), "SAME")


# A function of an f32[4,3], and primitives that its tape must have.
ROWS = {
    "reductions": (lambda x: (x.sum(0), x.prod(1), x.max(), x.min(0), x.argmin(1)), "reduce_sum reduce_prod reduce_max reduce_min argmin"),
    "cumulative": (lambda x: (x.cumsum(0), lax.cumprod(x, 1, reverse=True), lax.cumlogsumexp(x * 0 + x[0])), "cumsum cumprod cumlogsumexp"),
    "pooling": (lambda x: (pooled(x, lax.max, -np.inf), pooled(x, lax.add, 0.0)), "reduce_window"),
    "indexing": (lambda x: (x[np.array([0, 0, 3])], x.at[np.array([1, 1])].add(x[:2] ** 2)), "gather scatter"),
    "order": (lambda x: (*lax.sort((x, x * x), 0, num_keys=2), *lax.top_k(x, 2)), "sort top_k"),
    "kinks": (lambda x: (jax.nn.relu(x - x[0]), jax.nn.softplus(x - x[0]), jax.nn.sigmoid(x - 100)), "select logistic"),
    "special": (lambda x: (lax.erf(x), lax.lgamma(x * x), jnp.arcsinh(x), jnp.fft.rfft(x).imag), "erf lgamma asinh fft"),
    "scan": (recurrent, "scan"),
    "scan backwards": (lambda x: recurrent(x, reverse=True), "scan"),
    "scan unrolled": (lambda x: recurrent(x, unroll=3), "tanh"),
    "rows both ways": (both_ways, "scan rev"),
    "rows reread": (rereading, "scan"),
    "cond": (lambda x: lax.cond(x[0, 0] > 0, jnp.sin, lambda y: y * x, x), "cond"),
    "solvers": (lambda x: (jnp.linalg.solve(definite(x), x), jnp.linalg.cholesky(definite(x))), "lu triangular_solve cholesky"),
    "qr": (lambda x: (*jnp.linalg.qr(x), *jnp.linalg.qr(x.T)), "qr"),
    "spectra": (lambda x: (jnp.linalg.eigvalsh(definite(x)), jnp.linalg.pinv(x), abs(jnp.linalg.eigvals(x[1:]))), "eigh svd eig"),
    "tridiagonal": (lambda x: lax.linalg.tridiagonal_solve(x[:, 0].at[0].set(0), x[:, 1] + 4, x[:, 2].at[3].set(0), x), "tridiagonal_solve"),
}  # fmt: skip


def scalar(function, xp):
    def total(x):
        leaves = [y for y in jax.tree.leaves(function(x)) if y.dtype == "f4"]
        return sum(xp.sum(xp.sin(y + xp.arange(y.size).reshape(y.shape))) for y in leaves)

    return total


@pytest.mark.parametrize("name", ROWS)
def test_values_and_gradients_are_jaxs(name):
    (function, wanted), x = ROWS[name], sample("f32[4,3]", generator(name))
    text = text_of(function, x)
    names = names_in(import_tape(text))
    assert names >= set(wanted.split())
    assert not names & {"while", "reduce_by", "reduce_window_by", "scatter_by", "sort_by"}

    def both(function, px):
        return lambda x: (function(x), px.grad(scalar(function, px.numpy))(x))

    ours, expected = both(plax.stablehlo.load(text), plax), jax.jit(both(function, jax))(x)
    got = ours(x) if "verbatim" in names else txpr.interpret(checked_tape(ours, x), x)
    assert_same(got, expected, 1e-4)


def test_the_rows_of_a_scan_are_its_xs_and_ys_again():
    tape = import_tape(text_of(lambda x: recurrent(x, reverse=True), np.ones((4, 3), "f4")))
    assert not names_in(tape) & {"dynamic_slice", "dynamic_update_slice", "rev"}
    assert [op.params["reverse"] for op in tape.ops if op.name == "scan"] == [True]


def test_derivatives_of_any_order():
    def function(x):
        return lax.scan(lambda h, c: (jnp.sin(h * c) + jax.nn.softplus(x), None), x, jnp.ones(3))[0]

    imported = plax.stablehlo.load(text_of(function, np.float32(0)))
    third = plax.grad(plax.jacfwd(plax.grad(lambda x: imported(x)[0])))
    expected = jax.jit(jax.grad(jax.jacfwd(jax.grad(function))))(0.0)
    assert_same(txpr.interpret(plax.make_tape(third)(0.0), 0.0), expected)


def test_a_count_is_followed_into_the_function_that_loops():
    imported = plax.stablehlo.load(text_of(repeated, np.float32(1)))
    twice = np.cos(1) * np.cos(np.sin(1))
    expected = twice * (1 + np.cos(np.sin(np.sin(1))))
    assert_same(plax.grad(lambda x: imported(x)[0])(1.0), np.float32(expected))


@pytest.mark.parametrize("is_bounded", [True, False])
def test_a_loop_that_stops_by_a_value_has_a_reverse_mode_if_it_also_counts(is_bounded):
    def halve(x):
        def goes_on(state):
            return (state[1] > 1) & (state[0] < 9) if is_bounded else state[1] > 1

        return lax.while_loop(goes_on, lambda state: (state[0] + 1, state[1] / 2), (0, x))[1]

    imported = plax.stablehlo.load(text_of(halve, np.float32(1)))
    assert plax.jvp(imported, (5.0,), (1.0,))[1] == (1 / 8,)
    if is_bounded:
        assert plax.grad(lambda x: imported(x)[0])(5.0) == 1 / 8
    else:
        with pytest.raises(plax.errors.DerivativeError, match="most steps"):
            plax.grad(lambda x: imported(x)[0])(5.0)


def test_an_unknown_custom_call_runs_and_batches_and_names_itself_when_differentiated():
    def function(a):
        return lax.linalg.hessenberg(a)[0]

    stack = sample("f32[2,4,4]", generator("hessenberg"))
    imported = plax.stablehlo.load(text_of(function, stack[0], debug_info=True))
    checked_tape(imported, stack[0])
    assert_same(plax.vmap(imported)(stack), function(stack))
    with pytest.raises(plax.errors.DerivativeError, match="lapack_sgehrd_ffi has no") as error:
        plax.grad(lambda a: imported(a)[0].sum())(stack[0])
    assert error.value.source[:3] == (
        __file__,
        function.__code__.co_firstlineno + 1,
        function.__qualname__,
    )


def test_a_gradient_that_jax_has_lowered_runs_too():
    x = sample("f32[4,3]", generator("pool"))
    gradient = jax.grad(lambda x: (pooled(x, lax.max, -np.inf) ** 2).sum())
    assert_same(plax.stablehlo.load(text_of(gradient, x))(x), jax.jit(gradient)(x))


def test_the_example_fine_tunes_a_model_without_a_saved_gradient(capsys):
    runpy.run_path(str(ROOT / "examples/fine_tune.py"), run_name="__main__")
    lines = capsys.readouterr().out.splitlines()
    before, after = (float(line.split()[-1]) for line in (lines[0], lines[-1]))
    assert after < before / 20
