"""A weak float keeps the digits of float64 until it meets a typed array."""

import cmath
import gc
import math
import weakref

import numpy as np
import pytest

import plax
import plax.numpy as pnp
from plax import grad, jit, lax, vmap

ONE = pnp.ones((), "float64")
ROOT = pnp.sqrt(2.0)


def ticks(count):
    time = pnp.asarray(0.0)
    for _ in range(count):
        time = time + 0.1
    return time


def assigned():
    numbers = pnp.full(2, 0.1) * 3
    before = numbers * 1
    numbers[0] = 0.7
    return ONE * (numbers[0] + before[0])


# Each is given 0.1 and gives a float64. Beside it is the same in Python.
CASES = {
    "argument": (lambda s: ONE * s, 0.1),
    "root": (lambda s: ONE * pnp.sqrt(2.0), math.sqrt(2)),
    "closed over": (lambda s: ONE * (ROOT * s), math.sqrt(2) * 0.1),
    "arithmetic": (lambda s: ONE + pnp.sin(s) / 3 - s**2, 1 + math.sin(0.1) / 3 - 0.01),
    "array": (lambda s: ONE * pnp.asarray(s), 0.1),
    "astype": (lambda s: pnp.exp(s).astype("float64"), math.exp(0.1)),
    "dtype": (lambda s: pnp.array([pnp.log(s), s], "float64")[0], math.log(0.1)),
    "full": (lambda s: pnp.full(3, pnp.cos(s), "float64")[0], math.cos(0.1)),
    "update": (lambda s: ONE[None].at[0].set(pnp.tanh(s))[0], math.tanh(0.1)),
    "assignment": (lambda s: assigned(), 1.0),
    "where": (lambda s: ONE * pnp.where(ONE > 0, s, 0.2), 0.1),
    "grid": (lambda s: (ONE * (pnp.arange(4) * s))[3], 3 * 0.1),
    "large grid": (lambda s: (ONE * (pnp.arange(2**19) * s + s))[-1], 2**19 * 0.1),
    "large integer": (lambda s: ONE * (pnp.int32(2**24 + 1) * s), (2**24 + 1) * 0.1),
    "beyond float32": (lambda s: ONE * (pnp.asarray(1e200) * s), 1e199),
    "complex": (lambda s: (ONE * pnp.exp(1j * s)).imag, cmath.exp(0.1j).imag),
    "magnitude": (lambda s: ONE * abs(pnp.asarray(s) + 1j), abs(0.1 + 1j)),
    "composite": (lambda s: ONE * pnp.logaddexp(s, 0.3), np.logaddexp(0.1, 0.3)),
    "custom rule": (lambda s: ONE * plax.nn.relu(s), 0.1),
    "long chain": (lambda s: ONE * ticks(250), sum([0.1] * 250)),
    "into jit": (lambda s: jit(lambda t: ONE * t)(pnp.sqrt(s)), math.sqrt(0.1)),
    "out of jit": (lambda s: ONE * jit(pnp.sqrt)(s), math.sqrt(0.1)),
    "beside float32": (lambda s: ONE * jit(lambda x, t: (x, t / 3))(pnp.ones(2), s)[1], 0.1 / 3),
    "value of grad": (lambda s: plax.value_and_grad(lambda t: ONE * t * t)(s)[0], 0.1 * 0.1),
    "gradient": (lambda s: ONE * grad(pnp.sin)(s), math.cos(0.1)),
    "factor of a gradient": (lambda s: grad(lambda x: x * pnp.sqrt(s))(ONE), math.sqrt(0.1)),
    "into vmap": (lambda s: vmap(lambda t: ONE * t)(pnp.arange(2) * s)[1], 0.1),
    "into checkpoint": (lambda s: grad(lambda x: plax.checkpoint(lambda t: x * t)(s))(ONE), 0.1),
    "into cond": (lambda s: lax.cond(ONE > 0, lambda t: ONE * t, lambda t: ONE, s), 0.1),
    "out of cond": (lambda s: ONE * lax.cond(ONE > 0, lambda t: t / 3, lambda t: 0.2, s), 0.1 / 3),
    "counter": (lambda s: lax.fori_loop(0, 4, lambda i, x: ONE * (i * s), ONE), 3 * 0.1),
    "rows": (lambda s: lax.scan(lambda c, t: (c, ONE * t), None, pnp.arange(2) * s)[1][1], 0.1),
    "carry": (lambda s: lax.scan(lambda t, _: (t + s, ONE * t), 0.3, length=2)[1][1], 0.4),
    "out of scan": (lambda s: ONE * lax.fori_loop(0, 3, lambda i, t: t + s, 0.3), 0.6),
    "out of while": (lambda s: ONE * lax.while_loop(lambda t: t < 0.25, lambda t: t + s, s), 0.3),
    "compiled": (lambda s: jit(lambda t: ONE * t).lower(0.5).compile()(0.1), 0.1),
}


@pytest.mark.parametrize("name", CASES)
def test_a_float64_result_has_all_its_digits(name):
    function, want = CASES[name]
    for run in [function] * 5 + ([] if name == "compiled" else [jit(function)] * 2):
        got = run(0.1)
        assert got.dtype == "float64"
        assert float(got) == pytest.approx(want, rel=1e-13)


def test_a_weak_float_stays_float32_and_one_program_serves_every_number():
    scale = jit(lambda s: (ONE * s, 2 * s))
    for number in (0.1, 0.1 + 1e-12, 1e-60):
        wide, narrow = scale(number)
        assert (wide.item(), narrow.dtype, narrow.weak_type) == (number, "float32", True)
    assert scale._cache_size() == 1


def test_a_float32_has_only_its_own_digits():
    for narrow in (pnp.float32(0.1), pnp.asarray(0.1).astype("float32"), pnp.ones(()) * 0.1):
        assert (ONE * narrow).item() == jit(lambda s: ONE * s)(narrow).item() == np.float32(0.1)


@pytest.mark.parametrize("around", [lambda f: f, jit], ids=["eager", "jit"])
def test_derivatives_pass_through(around):
    curve = around(lambda s: ONE * plax.nn.relu(pnp.sin(s)))
    assert grad(curve)(0.1) == pytest.approx(math.cos(0.1), rel=1e-6)
    assert grad(grad(curve))(0.1) == pytest.approx(-math.sin(0.1), rel=1e-6)


def test_a_large_operand_is_not_kept_alive_for_a_scalar():
    mask = pnp.asarray(np.ones(10**5, bool))
    contents = weakref.ref(mask._host)
    share = pnp.where(mask, 0.1, 0.0)[0]
    del mask
    gc.collect()
    assert contents() is None
    assert (ONE * share).item() == pytest.approx(0.1, rel=1e-13)


def test_an_operand_may_be_deleted():
    steps = pnp.arange(4) + 1
    times = steps * 0.5
    jit(lambda x: x + 1, donate_argnums=0)(steps)
    assert (ONE * times).tolist() == [0.5, 1, 1.5, 2]
