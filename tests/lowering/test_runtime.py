"""What rests on jaxlib's private interface. CI runs it on the oldest and newest version."""

import os
import sys

import numpy as np
import pytest

import plax
import plax.numpy as pnp
from lowering.pipeline import lower
from lowering.runtime.compile.executable import compile_text
from plax import lax
from tests.support import assert_same, generator, python, sample
from txpr.types import DTYPES


@pytest.mark.parametrize("shape", ["[]", "[0,2]", "[3,2]"])
@pytest.mark.parametrize("name", DTYPES)
def test_every_dtype_goes_there_and_back(name, shape):
    x = sample(name + shape, generator(name)).T
    result = plax.jit(lambda x: x)(plax.device_put(plax.from_numpy(x)))
    assert result.dtype == x.dtype
    assert (result.shape, np.asarray(result, x.dtype).tobytes()) == (x.shape, x.tobytes())


@pytest.mark.cpu
def test_a_whole_run_never_imports_jax():
    done = python("""
        import sys, warnings, plax, plax.numpy as pnp
        warnings.filterwarnings("ignore", "Some donated")
        def loss(x):
            plax.debug.print("{}", x.sum())
            return (x.astype(pnp.bfloat16) ** 2).sum()
        x = plax.device_put(pnp.ones(4))
        print(plax.grad(plax.jit(loss))(x), plax.jit(loss, donate_argnums=0)(x))
        assert "jax" not in sys.modules
    """)
    assert (done.stdout, done.stderr) == ("4.0\n4.0\n[2. 2. 2. 2.] 4\n", "")


@pytest.mark.parametrize("order", [("plax", "jax"), ("jax", "plax")])
def test_jax_can_share_the_process(order):
    code = """
        import importlib, sys
        for name in sys.argv[1:] * 2:
            px = importlib.import_module(name)
            print(px.jit(px.grad(px.numpy.sin))(0.0))
    """
    assert python(code, *order).stdout == "1.0\n" * 4


@pytest.mark.cpu
def test_a_call_returns_before_its_result_is_ready():
    slow = plax.jit(lambda x: lax.scan(lambda c, _: (pnp.tanh(c @ c), None), x, length=200)[0])
    result = slow(np.eye(400))
    assert not result._buffer.is_ready()
    assert result.block_until_ready()._buffer.is_ready()


@pytest.mark.cpu
def test_donation_reuses_the_memory():
    step = plax.jit(lambda x, y: x + y, donate_argnums=0)
    x, y = plax.device_put((np.ones(1024), np.ones(1024)))
    assert step.lower(x, y).compile().memory_analysis().alias_size_in_bytes == x.nbytes
    buffer = x._buffer
    assert_same(step(x, y), np.full(1024, 2, "f4"))
    assert buffer.is_deleted() and x.is_deleted() and not y.is_deleted()


def test_donation_leaves_views_and_second_uses_intact():
    step = plax.jit(lambda a, b, c: (a + 1, b + c), donate_argnums=(0, 1))
    x = plax.jit(lambda: pnp.arange(4.0))()
    view, copy = np.asarray(x), x.copy()
    assert_same(step(x, x, x), (view + 1, 2 * view))
    assert view.tolist() == copy.tolist() == [0, 1, 2, 3]


def test_equal_programs_share_an_executable():
    plax.jit(lambda x: x * 1234.5)(1.0)
    before = compile_text.cache_info().misses
    plax.jit(lambda y: y * 1234.5)(2.0)
    assert compile_text.cache_info().misses == before


def test_eager_operations_compile_only_when_large_and_once_per_shape():
    before = compile_text.cache_info().misses
    plax.grad(lambda x: pnp.tanh(x[1:] * 3).sum())(plax.device_put(np.ones(777)))
    assert compile_text.cache_info().misses == before or plax.default_backend() != "cpu"
    large, before = plax.device_put(np.ones((777, 1001))), compile_text.cache_info().misses
    for rate in range(1, 6):
        assert np.asarray((large * float(rate))[rate : rate + 500]).max() == rate
    assert compile_text.cache_info().misses == before + 2


def test_large_constants_are_inputs():
    table = np.arange(100_000, dtype="f4")
    function = plax.jit(lambda x: lax.scan(lambda c, _: (c + table, None), x + table, length=2)[0])
    text = function.lower(table).as_text()
    assert len(text) < 3000 and text.splitlines()[1].count("100000xf32") == 3
    assert_same(function(table), 4 * table)


def test_a_long_chain_is_cut_into_functions(capsys, monkeypatch):
    monkeypatch.setattr("lowering.legalize.outline._LONGEST_CHAIN", 2000)
    offsets = np.zeros(1000, "f4")

    def chain(x):
        for i in range(3000):
            x = pnp.abs(x + 1) if i % 1000 else x + offsets
            if i % 1000 == 999:
                plax.debug.print("{}", x[0])
        return x

    assert "inlineable" in plax.jit(chain).lower(offsets).as_text()
    assert_same(plax.jit(chain)(offsets), offsets + 2997)
    assert capsys.readouterr().out == "999.0\n1998.0\n2997.0\n"


def test_loops_nested_too_deep_for_xla_are_refused():
    def nested(depth, x):
        return (
            lax.scan(lambda c, _: (nested(depth - 1, c), None), x, length=2)[0] if depth else x + 1
        )

    with pytest.raises(plax.errors.PlatformError, match="nested more than 64"):
        plax.jit(nested, static_argnums=0).lower(70, 0.0)


@pytest.mark.cpu
def test_results_stay_on_the_device_of_their_operands():
    first, second = plax.devices()[0], plax.devices("cpu")[1]
    x = plax.device_put(np.ones(3), second)
    for result in (x + 1, plax.jit(pnp.add)(x, pnp.ones(3)), plax.grad(lambda x: (x * x).sum())(x)):
        assert result.device is second and result.tolist() == [2, 2, 2]
    assert plax.device_put(x, first).device is first
    with pytest.raises(ValueError, match="different devices"):
        plax.device_put(x, first) + x
    with pytest.raises(ValueError, match="compiled for"):
        plax.jit(pnp.sin).lower(np.ones(3)).compile()(x)


@pytest.mark.cpu
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_is_refused_instead_of_hanging():
    done = python("""
        import os, plax
        f = plax.jit(lambda x: x + 1)
        f(1.0).block_until_ready()
        if os.fork() == 0:
            try:
                f(1.0)
            except plax.errors.PlatformError as error:
                print(error, flush=True)
            os._exit(0)
        os.wait()
    """)
    assert "spawn" in done.stdout


def test_callbacks_are_lowered_for_their_platform():
    tape = plax.make_tape(lambda x: plax.debug.print("{}", x))(1.0)
    assert "python_gpu_callback" in lower(tape, "cuda").text
    with pytest.raises(plax.errors.PlatformError, match="tpu"):
        lower(tape, "tpu")


@pytest.mark.skipif(sys.platform != "linux", reason="reads the resident size from /proc")
def test_the_users_freed_memory_goes_back_after_a_program_with_much_scratch():
    done = python("""
        import pathlib, numpy, plax
        resident = lambda: int(pathlib.Path("/proc/self/statm").read_text().split()[1]) * 4096
        x, barrier = plax.numpy.ones((36, 2**17)), plax.lax.optimization_barrier
        step = plax.jit(lambda x: (barrier(x + 1) * barrier(x + 2)).sum())
        for _ in range(3):
            step(x).block_until_ready()
        before, large, small = resident(), [], []
        for _ in range(10):
            large.append(numpy.ones(5_000_000))
            small.append(large[-1][:100_000].copy())
        del large
        print((resident() - before) >> 20)
    """)
    assert int(done.stdout) < 40, done.stderr
