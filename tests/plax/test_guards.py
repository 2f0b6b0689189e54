"""Options that make a program fail early, and options of the user's own."""

import threading
import types

import numpy as np
import pytest

import plax
import plax.numpy as pnp
from plax import errors, grad, jit, lax, vmap
from tests.support import assert_same

X = np.float32([1, 0, 100])
WAYS = {
    "eager": lambda f: lambda x: f(pnp.asarray(x)),
    "jit": jit,
    "vmap": vmap,
    "scan": lambda f: lambda x: lax.map(f, x),
    "grad": lambda f: grad(lambda x: f(x).sum()),
}


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: 1 / x, "divide: .* is infinite.*given 1 and 0.0"),
        (lambda x: pnp.exp(x), "exp: .* is infinite.*given 100.0"),
        (lambda x: pnp.log(x + 0j).real, "log: .* is infinite"),
    ],
)
def test_debug_infs_names_the_operation_that_makes_one(way, function, words):
    with plax.debug_infs(), pytest.raises(errors.InfinityError, match=words) as caught:
        way(function)(X)
    assert caught.value.source.line == function.__code__.co_firstlineno


@pytest.mark.parametrize("derivative", [grad, lambda f: lambda x: plax.jvp(f, (x,), (1.0,))])
def test_debug_infs_looks_at_derivatives(derivative):
    with plax.debug_infs(), pytest.raises(FloatingPointError, match=r"sqrt: .* is infinite"):
        derivative(pnp.sqrt)(0.0)


def test_debug_infs_lets_a_mask_and_a_nan_pass():
    def attend(x):
        return plax.nn.softmax(x + pnp.where(x > 0, 0, -pnp.inf)), pnp.sqrt(-x), 1 // x.astype("i4")

    with plax.debug_infs():
        checked = jit(attend)(X)
    assert_same(checked, attend(pnp.asarray(X)))


def test_no_tracing_says_what_has_changed():
    f = jit(lambda batch: batch + 1)
    f(X)
    with plax.no_tracing():
        assert_same(f(X), X + 1)
        with pytest.raises(errors.ForbiddenError, match=r"batch changed from f32\[3\] to f32\[2\]"):
            f(X[:2])


def test_no_execution_allows_only_tracing():
    f, x = jit(lambda x: x + 1), pnp.asarray(X)
    for _ in range(300):  # so that its quickest path is in use
        f(x)
    compiled = f.lower(x).compile()
    with plax.no_execution():
        assert plax.eval_shape(lambda: f(pnp.ones(5))).shape == (5,)
        for run in (f, compiled, pnp.sin, lambda x: x * x):
            with pytest.raises(errors.ForbiddenError, match="forbids running"):
                run(x)
    assert_same(f(x), X + 1)


TRANSFORMS = {
    **{name: way for name, way in WAYS.items() if name != "eager"},
    "inner jit": lambda f: jit(lambda x: jit(f)(x)),
    "pmap": plax.pmap,
    "cond": lambda f: lambda x: lax.cond(x[0] > 0, f, f, x),
    "checkpoint": lambda f: grad(lambda x: plax.checkpoint(f)(x).sum()),
}


@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
def test_a_leak_is_found_when_the_trace_ends(transform):
    model = types.SimpleNamespace(seen={"inputs": []})

    def leaky(x):
        model.seen["inputs"].append(x * 2)
        return x

    with plax.checking_leaks():
        transform(lambda x: plax.nn.relu(x) * pnp.sin(x))(X)
        with pytest.raises(
            errors.UnexpectedTracerError, match=r"kept as \S*\.seen\['inputs'\]\[0\]"
        ):
            transform(leaky)(X)


def test_a_leak_into_a_closure_is_found():
    hooks = []
    with (
        plax.checking_leaks(),
        pytest.raises(errors.UnexpectedTracerError, match=r"hooks\[0\] -> x"),
    ):
        jit(lambda x: hooks.append(lambda: x))(X)


def test_a_users_option_is_part_of_the_signature():
    scale, traces, elsewhere = plax.make_user_context(1), [], []
    f = jit(lambda x: traces.append(scale.value) or x * scale.value)
    try:
        with scale(2):
            scale.set_global(3)
            thread = threading.Thread(target=lambda: elsewhere.append(f(1).item()))
            thread.start()
            thread.join()
            assert (f(1), f(1), scale.get_global(), elsewhere) == (2, 2, 3, [3])
        assert f(1) == 3
    finally:
        scale.set_global(1)
    assert f(1) == 1 and traces == [3, 2, 1]
    with pytest.raises(errors.ArgumentError, match="hashable"), scale([]):
        pass


def test_an_options_context_can_read_it():
    with plax.enable_x64():
        assert (plax.enable_x64.value, plax.enable_x64.get_global()) == (True, False)
