"""The native pooling against the operations that it replaces."""

import numpy as np
import pytest

import plax
import txpr
from lowering.kernels.plan import plan_for
from plax import lax
from tests.kernels import EVERYWHERE, kernels, needs_kernels
from tests.tuning import compiled, rewritten
from txpr.builder import bind, build
from txpr.types import F32, I32, ArrayType

pytestmark = needs_kernels

IDENTITIES = {"add": 0.0, "max": -np.inf, "min": np.inf}
STEPS = {"window": (2, 1), "strides": (1, 1)}


def with_gradient(combiner, *geometry):
    def run(x):
        start, combine = IDENTITIES[combiner], getattr(lax, combiner)
        y, pull = plax.vjp(lambda x: lax.reduce_window(x, start, combine, *geometry), x)
        return y, *pull(plax.numpy.arange(y.size, dtype="f4").reshape(y.shape) % 17)

    return run


def check(function, x):
    """The elements are small integers, so the order of a sum changes nothing."""
    tape = plax.make_tape(function)(x)
    tuned = rewritten(tape, EVERYWHERE)[1]
    native = kernels(tuned, "pooling")
    assert native and all(plan_for("pooling", op.body) for op in native)
    assert not {op.name for op in tuned.ops} & {"reduce_window", "window_winners", "window_scatter"}
    with np.errstate(all="ignore"):
        expected = txpr.interpret(tape, x)
    results = plax.tree.leaves(compiled(function, x, target=EVERYWHERE)(x))
    for got, want in zip(results, expected, strict=True):
        np.testing.assert_array_equal(got, want)
    return tuned


@pytest.mark.parametrize(
    "seed", [*range(9), *(pytest.param(x, marks=pytest.mark.slow) for x in range(9, 90))]
)
def test_random_windows_with_ties_and_what_is_not_finite(seed):
    rng = np.random.default_rng(seed)
    rank = int(rng.integers(1, 4))
    space = rng.integers(*{1: (6, 3000), 2: (6, 40), 3: (6, 12)}[rank], rank)
    window, strides = (rng.integers(least, 5, rank).tolist() for least in (2, 1))
    padding = rng.integers(-1, 4, (rank, 2)).tolist()
    apart = rng.integers(1, 3 if rng.random() < 0.2 else 2, rank).tolist()
    strides = window if rng.random() < 0.3 else strides
    geometry = (1, *window, 1), (1, *strides, 1), [(0, 0), *padding, (0, 0)], (1, *apart, 1)
    x = rng.integers(-3, 4, (rng.integers(1, 4), *space, rng.integers(1, 40))).astype("f4")
    odd = rng.random(x.shape) < rng.choice([0, 0.02, 0.8])
    x[odd] = rng.choice([np.inf, -np.inf, np.nan], odd.sum())
    check(with_gradient([*IDENTITIES][seed % 3], *geometry), x)


@pytest.mark.parametrize("combiner", IDENTITIES)
def test_no_padding_is_stored_and_one_pass_finds_the_winners(combiner):
    function = with_gradient(combiner, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")
    tuned = check(function, np.ones((2, 8, 8, 16), "f4"))
    names = [op.params["name"] if op.name == "kernel" else op.name for op in tuned.ops]
    assert names.count("pooling") == 2 and "pad" not in names


def test_a_number_outside_its_window_routes_nothing():
    def scatter(x, winners):
        return [bind("window_scatter", x, winners, shape=(6, 8), **STEPS, dilation=(1, 1))]

    tape = build("scatter", [ArrayType((5, 8), F32), ArrayType((5, 8), I32)], scatter)
    x, winners = np.ones((5, 8), "f4"), np.tile(np.int32([-1, 0, 1, 2]), (5, 2))
    (got,) = txpr.interpret(tape, x, winners)
    np.testing.assert_array_equal(got.sum(0), [0, 5, 5, 0] * 2)


def test_a_sum_is_negative_zero_only_without_padding():
    def sums(x):
        return lax.reduce_window(x, 0.0, lax.add, (3, 1), (1, 1), "SAME")

    x = np.full((5, 8), -0.0, "f4")
    (want,) = txpr.interpret(plax.make_tape(sums)(x), x)
    np.testing.assert_array_equal(
        np.signbit(compiled(sums, x, target=EVERYWHERE)(x)), np.signbit(want)
    )


@pytest.mark.parametrize(
    "function",
    [
        lambda x, _: [bind("reduce_window", x, combiner="mul", **STEPS, dilation=(1, 1))],
        lambda x, _: [bind("reduce_window", x, combiner="max", **STEPS, dilation=(2, 1))],
        lambda x, _: [bind("reduce_window", -x, combiner="max", **STEPS, dilation=(1, 1))],
        lambda x, i: [bind("window_gather", x, i, **STEPS, dilation=(1, 1))],
    ],
)
def test_other_bodies_have_no_plan(function):
    body = build("pooling", [ArrayType((6, 8), F32), ArrayType((5, 8), I32)], function)
    assert plan_for("pooling", body) is None
