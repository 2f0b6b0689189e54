import threading
import warnings

import numpy as np
import pytest

import plax
import plax.numpy as pnp
from plax import config, errors, jit
from tests.support import python

X = np.ones(2, "f4")


def step(params, rate, *, mode="sum"):
    return plax.tree.map(lambda x: x * rate, params)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda f: f({"w": [X, np.ones(3, "f4")]}, 1.0, mode="a"),
            "params.w.1 changed from f32[2] to f32[3]",
        ),
        (
            lambda f: f({"w": [X, X]}, np.float32(1), mode="a"),
            "rate changed from weak f32[] to f32[]",
        ),
        (
            lambda f: f({"w": (X, X)}, 1.0, mode="a"),
            "params.w changed from [f32[2], f32[2]] to (f32[2], f32[2])",
        ),
        (
            lambda f: f({"w": [X, X]}, 1.0, mode="b"),
            "mode changed from 'a' to 'b'",
        ),
        (lambda f: f({"w": [X, X]}, 1.0), "mode changed from 'a' to not given"),
        (
            lambda f: plax.default_matmul_precision("highest")(f)({"w": [X, X]}, 1.0, mode="a"),
            "the option default_matmul_precision changed from None to highest",
        ),
    ],
)
def test_the_log_says_which_argument_changed(change, message, option, caplog):
    f = jit(step, static_argnames="mode")
    f.clear_cache()
    option("log_compiles", True)
    for _ in range(2):
        f({"w": [X, X]}, 1.0, mode="a")
    f(None, 1, mode="far from the next call")
    change(f)
    first, _, last = caplog.messages
    assert first.startswith(
        "Compiling step(params.w.0: f32[2], params.w.1: f32[2], rate: weak f32[])."
    )
    assert last == f"Compiling step again: {message}."


def test_the_log_tells_a_function_that_is_made_anew(caplog):
    with plax.log_compiles():
        for _ in range(2):
            jit(lambda x: x)(X)
    assert ["jit it once" in line for line in caplog.messages] == [False, True]


def test_a_function_that_keeps_recompiling_warns_once():
    f = jit(lambda tokens: 0)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for size in range(40):
            f(np.ones(size, "f4"))
    (warning,) = caught
    assert (warning.category, warning.filename) == (errors.RecompilationWarning, __file__)
    assert "tokens changed from f32[14] to f32[15]" in str(warning.message)


def test_a_context_holds_for_its_block_and_its_thread():
    elsewhere = []
    with plax.enable_x64():
        thread = threading.Thread(target=lambda: elsewhere.append(pnp.ones(1).dtype))
        thread.start()
        thread.join()
        assert config.jax_enable_x64 and pnp.ones(1).dtype == np.float64
        with plax.enable_x64(False):
            assert pnp.ones(1).dtype == np.float32
        assert config.read("enable_x64")
    assert elsewhere == [np.float32] and not config.enable_x64


def test_rank_promotion_can_be_refused():
    x = pnp.ones((2, 2))
    with plax.numpy_rank_promotion("raise"):
        assert plax.nn.softmax(x + 1).shape == (x @ X[None].T + x).shape
        with pytest.raises(ValueError, match="differ in rank"):
            x + X
    with plax.numpy_rank_promotion("warn"), pytest.warns(UserWarning, match="multiply"):
        pnp.multiply(x, X)


def test_the_default_precision_reaches_the_program():
    with plax.default_matmul_precision("float32"):
        assert "HIGHEST" in jit(lambda x: x @ x).lower(X).as_text()


def test_the_default_device():
    first, second = plax.devices("cpu")[:2]
    pinned = plax.device_put(X, first)
    with plax.default_device(second):
        made = [pnp.zeros(2), pnp.asarray(X) + 1, jit(lambda: pnp.ones(2))(), plax.device_put(X)]
        assert (pinned + 1).device is first
    assert {x.device for x in made} == {second}


def test_options_of_the_runtime_are_set_before_it_starts():
    done = python(
        """
        import plax
        plax.config.update("jax_num_cpu_devices", 3)
        plax.config.update("jax_platform_name", "cpu")
        plax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        print(plax.local_device_count())
        plax.config.update("jax_num_cpu_devices", 3)
        plax.config.update("jax_num_cpu_devices", 4)
        """,
        XLA_FLAGS=None,
    )
    assert done.stdout == "3\n" and "has started already" in done.stderr


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("nonsense", 1),
        ("enable_x64", "yes"),
        ("jax_default_prng_impl", "dice"),
        ("num_cpu_devices", 0),
        ("platforms", "abacus"),
    ],
)
def test_bad_options_are_refused(name, value):
    with pytest.raises(errors.Error):
        config.update(name, value)


def test_looking_at_a_traced_function():
    @jit
    def f(x):
        with plax.ensure_compile_time_eval():
            fixed = pnp.sin(3.0)
        assert isinstance(x, plax.core.Tracer) and not isinstance(fixed, plax.core.Tracer)
        assert str(plax.typeof(x)) == "float32[2]" and plax.typeof(1.0).weak_type
        return plax.named_call(pnp.multiply, name="scaling")(x, fixed)

    text = str(plax.make_tape(f)(X))
    assert "in scaling" in text and "sin" not in text
    assert f.eval_shape(X).shape == (2,)


def test_clearing_caches_traces_again():
    traces = []
    f = jit(lambda x: traces.append(x.shape))
    for _ in range(2):
        f(X), f(X), plax.clear_caches()
    assert len(traces) == 2
