"""A rewrite may change rounding and the order of a sum, and nothing else.

Set PLAX_TEST_SEEDS to try more random programs than the usual 88, or 400 with the slow tests.
"""

import functools
import os

import numpy as np
import pytest

import plax
import plax.numpy as pnp
import txpr
from lowering.tuning.table import REWRITES
from plax import lax
from tests.error_bounds import bounded, violations
from tests.large_programs import large_program
from tests.tuning import NO_THRESHOLDS, REFERENCE, compiled, operations, rewritten

SEEDS = range(int(os.environ.get("PLAX_TEST_SEEDS", "88")))
SLOW_SEEDS = [pytest.param(seed, marks=pytest.mark.slow) for seed in range(len(SEEDS), 400)]


@functools.cache
def rewritten_program(seed, target):
    function, draw = large_program(seed)
    tape = plax.make_tape(function)(*draw())
    return tape, *rewritten(tape, target)


@pytest.mark.parametrize("seed", [*SEEDS, *SLOW_SEEDS])
@pytest.mark.parametrize("target", [REFERENCE, NO_THRESHOLDS], ids=["reference", "no_thresholds"])
def test_random_programs_differ_from_float64_by_rounding_alone(seed, target):
    function, draw = large_program(seed)
    args, (tape, _, tuned) = draw(), rewritten_program(seed, target)
    runs = [txpr.interpret(tuned, *args)]
    if seed % 5 == 0 and target is REFERENCE:
        runs.append(plax.tree.leaves(compiled(function, *args)(*args)))
    for want, *results in zip(bounded(tape, *args), *runs, strict=True):
        for got in map(np.asarray, results):
            is_wrong = violations(got, want)
            assert not is_wrong.any(), f"{got[is_wrong]} for {want.value[is_wrong]}"


def test_the_random_programs_meet_every_rewrite():
    idle = {x.name for x in REWRITES["cpu"] if not x.needs_kernels}
    idle.difference_update(*(rewritten_program(seed, REFERENCE)[1] for seed in SEEDS))
    assert not idle


def as_written(rewrite, function, *cases, rtol=1e-5):
    """Check that `rewrite` applies, and keeps each element's value, sign and class."""
    examples = [plax.from_numpy(x) for x in cases[0]]
    tape, run = plax.make_tape(function)(*examples), compiled(function, *examples)
    assert rewrite in rewritten(tape)[0]
    for arrays in cases:
        got, (want,) = run(*map(plax.from_numpy, arrays)), txpr.interpret(tape, *arrays)
        np.testing.assert_allclose(got, want, rtol, 200 * np.finfo(want.dtype).tiny)
        assert not np.any(np.signbit(np.asarray(got)[want == 0]) != np.signbit(want[want == 0]))


OUTER_SUMS = {
    "rows": lambda g, s: g.sum(2),
    "rows of squares": lambda g, s: (g**2).sum(2),
    "norms": lambda g, s: (g * g).sum((1, 2)),
    "mean square": lambda g, s: (g * g).sum(0),
    "scaled": lambda g, s: (g * s[:, None, None]).sum(0),
    "divided": lambda g, s: (g / s[:, None, None]).sum((0, 1)),
}
# Powers of the greatest float: for one element of each factor, or a whole one, and for the scale.
POWERS = [(0.65, 0, 0), (0.6, -0.6, 0), (-0.7, 0.4, 0), (0.6, 0.6, -0.5), (0.2, -0.68, -0.4)]
POWERS += [(0.1, -0.54, 0.1), (-0.3, -0.3, 0.8)]


@pytest.mark.parametrize("use", OUTER_SUMS.values(), ids=OUTER_SUMS)
@pytest.mark.parametrize(("dtype", "size"), [("f4", 80), ("f8", 300)])
def test_sums_of_outer_products_at_the_ends_of_the_range(use, dtype, size):
    def arrays(factors, place):
        a, b, s = np.ones((3, size), dtype), np.ones((3, size), dtype), np.ones(3, dtype)
        a[place], b[place], s[:] = factors
        return a, b, s

    extremes = [[float(np.finfo(dtype).max) ** power for power in powers] for powers in POWERS]
    extremes += [(np.inf, 0, 1), (np.inf, -1, 1), (np.nan, 1, 1), (-0.0, 1, np.inf), (-0.0, 1, 1)]
    cases = [arrays(factors, place) for factors in extremes for place in [(0, 0), ...]]
    as_written("outer_product", lambda a, b, s: use(pnp.einsum("ni,nj->nij", a, b), s), *cases)


def test_a_sum_that_falls_back_builds_one_example_at_a_time():
    function = plax.jit(lambda a: (pnp.einsum("ni,nj->nij", a, a) ** 2).sum(0))
    memory = function.lower(np.ones((64, 256), "f4")).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 8 * 4 * 256 * 256


def test_tiny_gradients_need_no_fallback():
    a = np.float32(10) ** -np.arange(128, dtype="f4")
    tape = rewritten(plax.make_tape(lambda a: (pnp.einsum("i,j->ij", a, 99 * a) ** 2).sum(1))(a))[1]
    (choice,) = operations(tape, "cond")
    index = txpr.Tape("index", tape.inputs, tape.ops, choice.operands[:1])
    assert txpr.interpret(index, a) == (0,)


UPDATES = {
    "elements": lambda zeros, i: zeros.at[i, 3].add(1),
    "rows": lambda zeros, i: zeros.at[i].add(1),
    "one": lambda zeros, i: zeros.at[i[0]].add(2),
    "slice": lambda zeros, i: lax.dynamic_update_slice(zeros, zeros[:3] + 2, (i[0], i[1])),
}


@pytest.mark.parametrize("update", UPDATES.values(), ids=UPDATES)
@pytest.mark.parametrize(("dtype", "large"), [("f4", 2**24), ("f8", 2**53)])
@pytest.mark.parametrize("steps", [0, 3])
def test_counts_are_finished_before_they_meet_a_large_total(update, dtype, large, steps):
    def add(total, i):
        return total + update(pnp.zeros_like(total), i)

    def function(total, i):
        return (
            lax.fori_loop(0, steps, lambda k, x: add(x, i + k), total) if steps else add(total, i)
        )

    total, indices = np.full((2000, 4), large, dtype), np.int32([5, 1999, 5000, 5, -3000] * 40)
    total[100:110] = -0.0
    as_written("sparse_sums", function, (total, indices), rtol=0)


@pytest.mark.parametrize("tuning", [True, False])
@pytest.mark.parametrize(("size", "dtype"), [(8, "f4"), (1024, "f4"), (1024, "f2"), (2**16, "f4")])
@pytest.mark.parametrize("transform", [lambda f: f, plax.vmap], ids=["plain", "vmap"])
def test_xla_too_finishes_the_counts_first(transform, size, dtype, tuning, option):
    def function(total, i):
        zeros = pnp.zeros(size, dtype)
        return total + zeros.at[i].add(1), (0 * total).at[i].add(1) + total

    option("tuning", tuning)
    shape = (2,) * (transform is plax.vmap)
    total, indices = np.full((*shape, size), 2**24, "f4"), np.zeros((*shape, 2000), "i4")
    for result in plax.jit(transform(function))(total, indices):
        assert (result[..., 0] == 2**24 + 2000).all()


def test_a_lookup_in_a_loop_copies_no_table():
    def loss(table, tokens):
        return lax.scan(lambda h, i: (pnp.sin(h + table[i]), None), table[:4], tokens)[0].sum()

    args = np.ones((5000, 16), "f4"), np.ones((9, 4), "i4")
    text = plax.jit(plax.grad(loss)).lower(*args).compile().as_text()
    assert not [x for x in text.splitlines() if "f32[5000,16]" in x and " copy(" in x]


def test_terms_that_stay_in_a_loop_keep_their_grouping():
    def function(total, xs, half):
        def step(total, x):
            return (half + (half + x[0])) + total + x.T @ x, None

        return lax.scan(step, total, xs)[0]

    half = np.full((16, 16), 0.6, "f4")
    args = np.full_like(half, 2**24), np.zeros((50, 2, 16), "f4"), half
    as_written("after_loop", function, args, rtol=0)


@pytest.mark.parametrize("extremum", [pnp.max, pnp.min])
def test_the_winner_of_a_step_still_wins_in_the_backward_loop(extremum):
    def loss(b, w, xs):
        def step(total, x):
            return total + extremum(x * w + b, 1) + pnp.sort(x * w)[:, 0], None

        return lax.scan(step, pnp.zeros(16), xs)[0].sum()

    b, w, *xs = np.random.default_rng(0).normal(size=(7, 16, 64)).astype("f4")
    assert plax.jit(plax.value_and_grad(loss))(b, w, np.stack(xs))[1].sum() == 5 * 16


@pytest.mark.parametrize("shape", [(10, 40), (300, 400), (3000, 4)])
def test_the_norm_of_what_cancels_is_within_rounding(shape):
    a, b = np.random.default_rng(0).uniform(1e3, 1e4, (2, *shape)).astype("f4")
    norms, _ = plax.jit(lambda a, b, c: (pnp.linalg.norm(a * b - c, axis=1), a * b))(a, b, a * b)
    assert (norms <= 1e-7 * np.linalg.norm(a * b, axis=1)).all()


def test_large_terms_cancel_before_padded_parts_are_added():
    def function(a, b, x, y):
        return (x + y) + pnp.pad(a, (0, 4096)) + pnp.pad(b, (4096, 0))

    ones, large = np.ones(4096, "f4"), np.full(8192, 1e9, "f4")
    as_written("padded_parts", function, [ones, 2 * ones, large, -large])


def picked(x):
    labels = pnp.zeros((len(x), 1), int)
    return plax.grad(lambda y: (pnp.take_along_axis(y, labels, 1) * x[:, :1]).sum())(x)


@pytest.mark.parametrize(
    ("rewrite", "function"),
    [
        ("short_axes", lambda x: x.sum(1)),
        ("short_axes", lambda x: x @ (x[:3] + 1)),
        ("short_axes", lambda x: lax.complex(x, x).sum(1).imag),
        (
            "padded_parts",
            lambda x: pnp.pad(x[:, :1], ((0, 0), (3, 0))) + pnp.pad(x, ((0, 0), (0, 1))),
        ),
        ("one_per_row", picked),
        ("sum_of_rows", lambda x: (-picked(x)).sum(1)),
        ("thin_conv", lambda x: lax.conv(x[None, None], x[None, None, :9] + 1, (1, 1), "VALID")),
    ],
)
def test_a_sum_of_negative_zeros_is_positive(rewrite, function):
    as_written(rewrite, function, [np.full((5000, 3), -0.0, "f4")])
