"""The slab, in which the arrays between kernels outlast one run."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import plax
import plax.numpy as pnp
from lowering.kernels import slab
from tests.kernels import WHERE_FASTER, checked, needs_kernels
from tests.lowering.kernels.test_tiles import SEEDS, Program, momentum_step, normal
from tests.support import python

pytestmark = [needs_kernels, pytest.mark.cpu]


@pytest.fixture
def always(monkeypatch):
    monkeypatch.setattr(slab, "MIN_SLAB_BYTES", 0)
    monkeypatch.setattr(slab, "MIN_ARRAY_BYTES", 0)


def layers(x, w):
    for _ in range(6):
        x = plax.nn.standardize(pnp.tanh(x @ w)) + pnp.sort(x)[:, :1]
    return x.sum(0) @ w[0]


@pytest.mark.parametrize("seed", range(0, SEEDS, 4))
def test_a_random_program(always, seed):
    program = Program(seed)
    checked(program, *program.arrays)


def test_a_gradient_with_operations_of_xla_between_its_kernels(always):
    arrays = normal(200, 64), normal(64, 64) / 8
    checked(plax.grad(layers, 1), *arrays, target=WHERE_FASTER, tolerance=1e-4)
    lowered = plax.jit(plax.grad(layers, 1)).lower(*arrays)
    assert "plax_take_slab" in lowered.as_text()
    assert lowered.compile().memory_analysis().temp_size_in_bytes > 6 * arrays[0].nbytes


def test_a_donated_weight_is_updated_after_its_last_use_and_never_copied(always):
    state, x = (normal(128, 128) / 11, normal(128, 128)), normal(64, 128)
    step = plax.jit(lambda *args: momentum_step(*args), donate_argnums=0)
    text = step.lower(state, x).compile().as_text()
    assert "plax_take_slab" in text and "f32[128,128]{1,0} copy(" not in text
    wanted = momentum_step(state, x)
    np.testing.assert_allclose(step(plax.device_put(state), x), wanted, atol=1e-4)


def test_runs_on_several_devices_at_once_have_a_slab_each(always):
    function, w = plax.jit(lambda x, w: layers(x, w)), normal(64, 64) / 8
    xs = [plax.device_put(normal(300, 64) + i, x) for i, x in enumerate(plax.devices())]
    wanted = [float(function(x, w)) for x in xs]
    with ThreadPoolExecutor(len(xs)) as pool:
        assert list(pool.map(lambda x: float(function(x, w)), xs * 20)) == wanted * 20


def test_a_program_that_may_fail_half_way_has_none(always):
    def function(x, w):
        plax.debug.check(x[0, 0] > 0, "negative")
        return layers(x, w)

    assert (
        "plax_take_slab" not in plax.jit(function).lower(normal(200, 64), normal(64, 64)).as_text()
    )


def test_the_memory_is_kept_in_a_loop_and_else_given_back():
    done = python("""
        import time, plax, plax.numpy as np

        def megabytes():
            with open("/proc/self/statm") as file:
                return int(file.read().split()[1]) / 256

        x = np.ones((5000, 300))
        step = plax.jit(lambda x: (np.tanh(x @ x.T) @ x).sum()).lower(x).compile()
        before = megabytes()
        step(x).block_until_ready()
        assert megabytes() < before + 50
        for _ in range(2):
            step(x).block_until_ready()
        assert megabytes() > before + 90
        for _ in range(200):
            if megabytes() < before + 50:
                break
            time.sleep(0.05)
        else:
            raise AssertionError("still held")
    """)
    assert done.returncode == 0, done.stderr


def test_a_long_program_of_kernels_has_its_cost_and_is_too_long_for_the_callers_thread():
    compiled = plax.jit(lambda x: x @ x).lower(normal(300, 300)).compile()
    assert compiled.cost_analysis()["flops"] == pytest.approx(2 * 300**3, rel=1e-3)
    assert 1000 < compiled._program.executable.cost()["flops"] < 10_000
