"""Optimisers against their formulae in NumPy."""

import numpy as np
import pytest

import plax
import plax.numpy as pnp
from plax import lax, optim
from plax.errors import ArgumentError
from tests.support import assert_same

START = np.array([1.0, -2.0, 0.5])
STEPS = 6


def gradient(w):
    return w**3 - 0.5


def by_momentum(rate, momentum=0.0, nesterov=False):
    w, velocity = START, 0
    for step in range(STEPS):
        velocity = momentum * velocity + gradient(w)
        w = w - rate(step) * (gradient(w) + momentum * velocity if nesterov else velocity)
    return w


def by_adam(rate, b1=0.9, b2=0.999, eps=1e-8, decay=0.0):
    w, mean, square = START, 0, 0
    for step in range(1, STEPS + 1):
        mean = b1 * mean + (1 - b1) * gradient(w)
        square = b2 * square + (1 - b2) * gradient(w) ** 2
        direction = mean / (1 - b1**step) / (np.sqrt(square / (1 - b2**step)) + eps)
        w = w - rate * (direction + decay * w)
    return w


OPTIMISERS = {
    "sgd": (optim.sgd(0.1), by_momentum(lambda _: 0.1)),
    "momentum": (optim.sgd(0.05, 0.8), by_momentum(lambda _: 0.05, 0.8)),
    "nesterov": (optim.sgd(0.05, 0.8, nesterov=True), by_momentum(lambda _: 0.05, 0.8, True)),
    "schedule": (optim.sgd(lambda step: step / 64), by_momentum(lambda step: step / 64)),
    "adam": (optim.adam(0.1), by_adam(0.1)),
    "no first moment": (optim.adam(0.1, 0.0, 0.5, 0.1), by_adam(0.1, 0.0, 0.5, 0.1)),
    "adamw": (optim.adamw(0.1, weight_decay=0.3), by_adam(0.1, decay=0.3)),
}


def train(optimiser, params, scan=False):
    def step(carry, _=None):
        params, state = carry
        updates, state = optimiser.update(plax.tree.map(gradient, params), state, params)
        return (optim.apply_updates(params, updates), state), None

    carry = params, optimiser.init(params)
    if scan:
        return lax.scan(step, carry, length=STEPS)[0][0]
    for _ in range(STEPS):
        carry, _ = step(carry)
    return carry[0]


@pytest.mark.parametrize("scan", [False, True], ids=["eager", "scan"])
@pytest.mark.parametrize(("optimiser", "expected"), OPTIMISERS.values(), ids=OPTIMISERS)
def test_steps_follow_the_formula_in_each_dtype(optimiser, expected, scan):
    dtypes = ["bfloat16", "float32", "float64"]
    params = {dtype: pnp.asarray(START, dtype) for dtype in dtypes} | {"frozen": None}
    assert_same(train(optimiser, params, scan), [expected.astype(dtype) for dtype in dtypes])


def test_adam_takes_tiny_and_zero_gradients_in_half_precision():
    gradients, optimiser = np.float16([0, 1e-4, -6e4]), optim.adam(0.5)
    updates, _ = optimiser.update(gradients, optimiser.init(gradients))
    assert_same(updates, np.float16([0, -0.5, 0.5]))


def test_adam_steps_along_a_complex_gradient():
    gradients, optimiser = np.complex64([3 + 4j]), optim.adam(1.0)
    assert_same(optimiser.update(gradients, optimiser.init(gradients))[0], -gradients / 5)


def test_the_learning_rate_can_be_mapped_and_differentiated():
    def final(rate):
        return train(optim.adam(rate), plax.from_numpy(START)).sum()

    rates, step = np.array([0.05, 0.1]), 1e-6
    slopes = [(by_adam(x + step) - by_adam(x - step)).sum() / (2 * step) for x in rates]
    assert_same(plax.vmap(plax.grad(final))(plax.from_numpy(rates)), np.array(slopes), 1e-7)


@pytest.mark.parametrize("mask", [{"a": True, "b": False}, lambda p: {k: k == "a" for k in p}])
def test_a_mask_spares_whole_subtrees_from_decay(mask):
    params = {"a": START, "b": [START, START]}
    expected = [by_adam(0.1, decay=decay).astype("float32") for decay in (0.3, 0, 0)]
    assert_same(train(optim.adamw(0.1, weight_decay=0.3, mask=mask), params), expected)


CLIPS = [
    (optim.clip(3.5), [3, -4], [3, -3.5]),
    (optim.clip_by_global_norm(1), [3, -4], [0.6, -0.8]),
    (optim.clip_by_global_norm(1), [3000, -4000], [0.6, -0.8]),
    (optim.clip_by_global_norm(6), [3, -4], [3, -4]),
    (optim.clip_by_global_norm(0), [0, 0], [0, 0]),
    (optim.chain(optim.clip(1), optim.sgd(2)), [3, -0.5], [-2, 1]),
]


@pytest.mark.parametrize(("clip", "given", "expected"), CLIPS)
def test_clipping(clip, given, expected):
    leaves = list(np.float16(given))
    assert_same(clip.update(leaves, clip.init(leaves))[0], list(np.float16(expected)))


SCHEDULES = [
    (optim.constant_schedule(2.0), [2, 2, 2, 2, 2]),
    (optim.linear_schedule(1, 0, 4, 2), [1, 1, 0.5, 0, 0]),
    (optim.linear_schedule(1.0, 0, 0), [1, 1, 1, 1, 1]),
    (optim.cosine_decay_schedule(2, 6, alpha=0.5), [2, 1.75, 1.25, 1, 1]),
    (optim.cosine_decay_schedule(1, 4, exponent=2), [1, 0.25, 0, 0, 0]),
    (optim.exponential_decay(1, 4, 0.25), [1, 0.5, 0.25, 0.125, 0.0625]),
    (optim.exponential_decay(1, 4, 0.25, 2, end_value=0.2), [1, 1, 0.5, 0.25, 0.2]),
    (optim.exponential_decay(1, 4, 2, staircase=True, end_value=3), [1, 1, 2, 2, 3]),
    (optim.warmup_constant_schedule(0, 1, 4), [0, 0.5, 1, 1, 1]),
    (optim.warmup_cosine_decay_schedule(0, 3, 2, 6, 1), [0, 3, 2, 1, 1]),
]


@pytest.mark.parametrize(("schedule", "expected"), SCHEDULES)
def test_schedules(schedule, expected):
    counts = range(0, 10, 2)
    np.testing.assert_allclose([float(schedule(count)) for count in counts], expected, atol=1e-6)
    np.testing.assert_allclose(plax.vmap(schedule)(np.int32(counts)), expected, atol=1e-6)


def test_bad_input():
    adamw = optim.adamw(0.1)
    with pytest.raises(ArgumentError, match=r"update\(gradients, state, params\)"):
        adamw.update(START, adamw.init(START))
    with pytest.raises(ArgumentError, match="another optimiser's state"):
        adamw.update(START, optim.sgd(0.1).init(START), START)
    with pytest.raises(ArgumentError, match="steps to decay in"):
        optim.warmup_cosine_decay_schedule(0, 1, 10, 10)
