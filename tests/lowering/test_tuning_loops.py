"""The rewrites that move work into and out of loops."""

import itertools
from collections import defaultdict

import numpy as np
import pytest

import plax
import plax.numpy as pnp
from lowering.pipeline import prepare
from lowering.target import Target, target_for
from lowering.tuning.minimum_cut import sink_side
from plax import lax
from tests.tuning import operations, spec, tuned

# Each maps weights, a state and a row to a new state.
CELLS = [
    lambda w, u, h, x: pnp.tanh(h @ w + x @ u),
    lambda w, u, h, x: h * plax.nn.sigmoid(x @ u.T) + pnp.sin(h @ w.T),
    lambda w, u, h, x: plax.nn.gelu((w @ h.T).T) - pnp.tanh(x * 2) @ (u * w),
    lambda w, u, h, x: pnp.where(h > 0, h @ w @ w, x) / 2,
    lambda w, u, h, x: plax.nn.softmax(pnp.concatenate([h, x], 1) @ pnp.concatenate([w, u])),
    lambda w, u, h, x: pnp.tanh(h + u[x.argmax(1)] @ w),
    lambda w, u, h, x: plax.vmap(lambda h, x: pnp.cos(w @ h + u @ x))(h, x),
    lambda w, u, h, x: lax.scan(lambda h, _: (pnp.tanh(h @ w), None), h + x, length=4)[0],
    lambda w, u, h, x: lax.cond(x[0, 0] > 0, lambda: pnp.sin(h @ u), lambda: x @ w),
]
OUTPUTS = [
    lambda w, h, x: h,
    lambda w, h, x: (h @ w + 1).sum(0),
    lambda w, h, x: (pnp.tanh(h @ w.T) * x, h, x @ w),
    lambda w, h, x: None,
]
SPECS = *["f64[32,32] -0.3 0.3"] * 2, "f64[4,32]", "f64[6,4,32]"


def recurrent(cells, output=OUTPUTS[0], **options):
    def loss(w, u, h, xs):
        def step(h, x):
            for cell in cells:
                h = cell(w, u, h, x)
            return h, output(w, h, x)

        return sum(pnp.sin(y).sum() for y in plax.tree.leaves(lax.scan(step, h, xs, **options)))

    return loss


@pytest.mark.parametrize("start", range(4))
def test_random_recurrences_and_their_derivatives(start):
    changed = set()
    for seed in range(start, 48, 4):
        rng = np.random.default_rng(seed)
        loss = recurrent(rng.choice(CELLS, 2), OUTPUTS[start], reverse=bool(rng.integers(2)))
        function = plax.value_and_grad(loss, (0, 1, 2, 3))
        if seed % 3 == 2:
            function = plax.grad(lambda *x, f=function: pnp.sin(f(*x)[1][0]).sum(), (0, 1))
        changed |= tuned(function, *SPECS, compiles=seed < 2, tolerance=1e-8)[0]
    assert {"before_loop", "after_loop", "fewer_residuals"} <= changed


def products_in_loops(tape):
    return [len(operations(op.regions[0], "dot_general")) for op in operations(tape, "scan")]


def test_only_the_recurrence_stays_in_its_loops():
    _, tape = tuned(
        plax.value_and_grad(recurrent(CELLS[:1], OUTPUTS[1]), (0, 1)), *SPECS, tolerance=1e-9
    )
    assert products_in_loops(tape) == [1, 1]


def test_cheap_residuals_are_not_stacked():
    def loss(x):
        return lax.scan(lambda x, _: (plax.nn.gelu(x), None), x, length=5)[0].sum()

    _, tape = tuned(plax.grad(loss), "f64[300]", tolerance=1e-9)
    forward = operations(tape, "scan")[0]
    assert len(forward.results) - forward.params["carried"] == 1  # the input alone


def test_a_loop_over_chunks_keeps_its_products():
    def loss(w, xs):
        return lax.map(plax.checkpoint(lambda x: pnp.tanh(x @ w).sum()), xs).sum()

    changed, _ = tuned(plax.value_and_grad(loss), "f64[16,256]", "f64[20,8,16]", tolerance=1e-9)
    assert not changed & {"before_loop", "after_loop"}


def test_effects_stay_in_their_loop(capsys):
    def cell(w, u, h, x):
        plax.debug.print("{}", (x @ u).argmax())
        return CELLS[0](w, u, h, x)

    changed, _ = tuned(plax.grad(recurrent([cell])), *SPECS, tolerance=1e-9)
    lines = capsys.readouterr().out.split()
    assert "before_loop" in changed
    assert lines == lines[:6] * 3


@pytest.mark.parametrize(
    "read", [lambda table, i: table[i], lambda table, i: table[pnp.stack([i, i, 3 - i])].sum(0)]
)
def test_a_lookup_in_a_loop_adds_to_its_gradient_in_place(read):
    def loss(table, tokens):
        return lax.scan(lambda h, i: (pnp.sin(h + read(table, i)), None), table[0], tokens)[0].sum()

    changed, tape = tuned(plax.grad(loss), "f64[100,16]", "i32[9] -110 110", tolerance=1e-9)
    backward = operations(tape, "scan")[-1].regions[0]
    assert "sparse_sums" in changed
    assert all(op.results[0].shape != (100, 16) for op in operations(backward, "add"))


def test_so_does_a_lookup_of_one_element():
    def loss(x, indices):
        return lax.scan(lambda h, i: (pnp.sin(h + x[i]), None), x[0], indices)[0]

    tape = plax.make_tape(plax.grad(loss))(pnp.ones(2**10), pnp.arange(9))
    backward = operations(prepare(tape, target_for("cpu", False), True, None, None), "scan")[-1]
    assert [op.name for op in backward.body.ops if op.results[0].shape == (2**10,)] == ["scatter"]


MESSAGES = [
    lambda x, senders, weights: x[senders],
    lambda x, senders, weights: (x[senders] - x[senders[::-1]]) * weights[:, None],
    lambda x, senders, weights: pnp.take(x, senders, 0, fill_value=1) * x[0],
]


@pytest.mark.parametrize(
    ("message", "update"),
    [*((x, "add") for x in MESSAGES), (MESSAGES[0], "set"), (MESSAGES[1], "max")],
)
def test_messages_are_made_an_edge_at_a_time(message, update):
    def passed(x, senders, receivers, weights):
        return getattr(x.at[receivers], update)(message(x, senders, weights))

    specs = "f64[50,250]", *[spec("i32", 1100, limits="-60 60")] * 2, spec("f64", 1100)
    changed, tape = tuned(passed, *specs, tolerance=1e-9)
    assert "edge_loop" in changed
    assert not operations(tape, "gather") + operations(tape, "scatter")


def test_noise_for_all_steps_is_drawn_before_the_loop():
    def walk(x):
        def step(x, key):
            first, second = plax.random.split(key)
            return pnp.where(
                plax.random.bernoulli(first), x, x + plax.random.uniform(second, x.shape)
            ), x

        return lax.scan(step, x, plax.random.split(plax.random.key(0), 20))

    _, tape = tuned(walk, "f32[5]")
    assert not operations(operations(tape, "scan")[0].regions[0], "threefry2x32")


@pytest.mark.parametrize("size", [8, 2000, 2**14, 2**14 + 1])
def test_a_barrier_in_a_loop_compiles_at_any_size(size):
    def function(x):
        return lax.fori_loop(0, 3, lambda _, x: lax.optimization_barrier(x + 1), x)

    np.testing.assert_array_equal(plax.jit(function)(np.zeros(size, "f4")), 3)


def test_noise_that_passes_through_a_product_is_drawn_once():
    def walk(w):
        def step(x, key):
            return x / 2 + plax.random.normal(key, x.shape) @ w, None

        return lax.scan(step, w[:4], plax.random.split(plax.random.key(0), 8))[0]

    assert "before_loop" in tuned(walk, "f32[32,32]")[0]


def spread_out(x):
    """As large as `x`, by way of an array that is 2,000 times that."""
    return pnp.sort(pnp.sin(x[..., None] * pnp.arange(2000.0)))[..., 7]


@pytest.mark.parametrize(
    "step",
    [
        lambda w, h, x, key: (h + plax.random.normal(key, (2**18,)).mean(), None),
        lambda w, h, x, key: (pnp.tanh(h @ w + spread_out(x) @ w), None),
        lambda w, h, x, key: (pnp.tanh(h + x), spread_out(h @ w)),
    ],
)
def test_large_intermediates_stay_in_their_loop(step):
    def function(w, xs):
        keys = plax.random.split(plax.random.key(0), len(xs))
        return lax.scan(lambda h, row: step(w, h, *row), xs[0], (xs, keys))

    tape = prepare(
        plax.make_tape(function)(pnp.ones((32, 32)), pnp.ones((100, 4, 32))), Target("cpu")
    )
    assert max(x.type.nbytes for op in tape.ops for x in op.results) < 2**20


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("in_loop", [False, True])
def test_bytes_wrap_around_before_a_long_extremum(dtype, in_loop):
    def extrema(x, y):
        other = "uint8" if dtype == "int8" else "int8"
        return (x + y).max(1), (x - y).min(1), (x * y).max(0), x.astype(other).max(1)

    def looped(x, y):
        return lax.map(lambda pair: extrema(*pair), (x, y))

    x, y = np.random.default_rng(0).integers(0, 256, (2, 2, 150, 30)).astype(dtype)
    results = plax.jit(looped if in_loop else plax.vmap(extrema))(x, y)
    for result, *expected in zip(results, *map(extrema, x, y), strict=True):
        np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("formula", ["tbw,bw->bt", "bw,tbw->bt", "twb,bw->bt", "bw,wbt->bt"])
def test_a_batch_of_matrices_is_transposed_before_its_loop(formula):
    def attend(memory, h):
        def step(h, _):
            factors = (h, memory) if formula.startswith("bw,") else (memory, h)
            return pnp.tanh(pnp.einsum(formula, *factors)), None

        return lax.scan(step, h, length=4)[0].sum()

    _, tape = tuned(plax.grad(attend, (0, 1)), "f64[16,16,16]", "f64[16,16]", tolerance=1e-9)
    for product in operations(operations(tape, "scan")[0].regions[0], "dot_general"):
        assert product.params["batch"] == ((0,), (0,))


@pytest.mark.parametrize(
    ("weights", "dtype"), [("bf16", "bfloat16"), ("f16", "float16"), ("f32", "bfloat16")]
)
def test_the_gradients_of_narrow_weights_leave_their_loop(weights, dtype):
    def loss(w, table, tokens):
        def step(h, i):
            v = w.astype(dtype)
            return pnp.tanh(h @ v + table[i].astype(dtype) @ v + pnp.sin(h) @ v.T), None

        return lax.scan(step, table[:4].astype(dtype), tokens)[0].sum()

    specs = spec(weights, 32, 32, limits="-0.1 0.1"), spec(weights, 100, 32), "i32[6,4] 0 9"
    changed, tape = tuned(plax.grad(loss, (0, 1)), *specs, tolerance=3e-2)
    assert {"before_loop", "after_loop", "sparse_sums"} <= changed
    assert products_in_loops(tape) == [2, 2]


@pytest.mark.parametrize("seed", range(20))
def test_the_minimum_cut_is_the_least_of_all_and_nearest_to_the_sinks(seed):
    rng = np.random.default_rng(seed)
    capacities = np.triu(rng.integers(1, 5, (9, 9)) * (rng.random((9, 9)) < 0.5), 1)
    into = defaultdict(dict, {head: dict(enumerate(capacities[:, head])) for head in range(9)})

    def size_and_count(side):
        inside = np.isin(range(9), [*side])
        return capacities[~inside][:, inside].sum(), len(side)

    sides = ({7, 8, *some} for n in range(7) for some in itertools.combinations(range(1, 7), n))
    assert sink_side(into, 0, [7, 8]) == min(sides, key=size_and_count)
