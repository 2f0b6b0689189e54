"""Faults around a program. benchmarks/endurance.py has the long forms of the last few."""

import gc
import os
import signal
import threading
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import plax
import plax.numpy as pnp
from lowering.runtime.compile.executable import compile_text
from lowering.runtime.failures import explain
from plax import lax
from plax.errors import JaxRuntimeError, OutOfMemoryError
from tests.support import assert_same, python

needs_posix = pytest.mark.skipif(os.name != "posix", reason="needs signals, limits and fork")

INTERRUPTED = """
    import atexit, os, signal, sys, threading, time, traceback
    import numpy as np, plax, plax.numpy as pnp

    def press_once_in(*functions):
        def watch(main=threading.get_ident()):
            stack = lambda: traceback.walk_stack(sys._current_frames()[main])
            while not any(frame.f_code.co_name in functions for frame, _ in stack()):
                time.sleep(0.01)
            time.sleep(0.2)
            os.kill(os.getpid(), signal.SIGINT)
        threading.Thread(target=watch, daemon=True).start()

    def endless(step, size):
        run = lambda x: plax.lax.while_loop(lambda x: x[0, 0] < 2, lambda x: pnp.sin(step(x)), x)
        x = np.ones((size, size), "f4")
        compiled = plax.jit(run).lower(x).compile()
        press_once_in("endless")
        compiled(x).block_until_ready()

    def compiling():
        def stencil(u):
            for _ in range(100):
                u = pnp.roll(u, 1) + pnp.roll(u, -1) - u
            return u
        press_once_in("_compiled")
        plax.jit(stencil)(np.ones(64, "f4"))

    def calling_back(x):
        plax.debug.callback(lambda x: None, x)
        return x @ x

    WORK = {
        "compiling": compiling,
        "running": lambda: endless(lambda x: x @ x, 64),
        "running a small loop": lambda: endless(lambda x: x, 1),
        "calling back": lambda: endless(calling_back, 64),
        "calling back from a small loop": lambda: endless(calling_back, 1),
    }
    class SlowToGo:  # so that XLA's threads meet an interpreter that is ending
        def __del__(self, sleep=time.sleep, compiles=sys.argv[1:] == ["compiling", "goes on"]):
            sleep(3 if compiles else 0.3)

    np.slow = SlowToGo()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    atexit.register(print, "cleaned up")
    try:
        WORK[sys.argv[1]]()
    except KeyboardInterrupt:
        if sys.argv[2] == "uncaught":
            raise
        if sys.argv[2] == "goes on":
            print(plax.jit(lambda x: x + 1)(1))
        sys.exit(3)
"""


@needs_posix
@pytest.mark.parametrize(
    ("work", "then"),
    [
        ("compiling", "goes on"),
        ("compiling", "uncaught"),
        ("running", "exits"),
        ("running a small loop", "exits"),
        ("calling back", "goes on"),
        ("calling back from a small loop", "goes on"),
    ],
)
def test_ctrl_c_is_heard_and_the_exit_is_clean(work, then):
    done = python(INTERRUPTED, work, then, PLAX_PLATFORM="cpu")
    assert done.returncode == (-signal.SIGINT if then == "uncaught" else 3), done.stderr
    assert done.stdout == ("2\ncleaned up\n" if then == "goes on" else "cleaned up\n")
    assert then == "uncaught" or not done.stderr


def as_rule(f):
    g = plax.custom_jvp(pnp.sin)
    g.defjvp(lambda xs, ts: (f(*xs), ts[0]))
    return lambda x: plax.grad(g)(x) * 0 + f(x)


TRANSFORMS = {
    "jit": plax.jit,
    "grad": lambda f: lambda x: plax.value_and_grad(f)(x)[0],
    "jvp": lambda f: lambda x: plax.jvp(f, (x,), (x,))[0],
    "vmap": lambda f: lambda x: plax.vmap(f)(x[None])[0],
    "checkpoint": plax.checkpoint,
    "scan": lambda f: lambda x: lax.scan(lambda c, _: (c, f(c)), x, length=2)[1][0],
    "cond": lambda f: lambda x: lax.cond(x > 0, f, f, x),
    "custom rule": as_rule,
    "callback": lambda f: plax.jit(lambda x: plax.pure_callback(f, x, x)),
}


@pytest.mark.parametrize("kind", [ZeroDivisionError, KeyboardInterrupt])
@pytest.mark.parametrize("outer", [plax.jit, lambda f: f], ids=["under jit", "alone"])
@pytest.mark.parametrize("name", TRANSFORMS)
def test_the_call_after_an_exception_works(name, outer, kind, capfd):
    faults = [kind("once")]

    def double(x):
        y = x * 2
        if faults:
            raise faults.pop()
        return y

    function, x = outer(TRANSFORMS[name](double)), pnp.float32(1.5)
    with pytest.raises(kind, match="once"):
        function(x)
    assert float(function(x)) == 3 == float(x * 2)
    assert gc.isenabled()


HUGE = 2**23
TOO_LARGE = {
    "a result": lambda x: plax.jit(pnp.outer)(x, x).block_until_ready(),
    "scratch": lambda x: float(plax.jit(lambda x: pnp.cumsum(pnp.outer(x, x), 0)[-1, 0])(x)),
    "an eager operation": lambda x: plax.block_until_ready([pnp.outer(x, x), x]),
    "an operand of the next": lambda x: float(pnp.outer(x, x)[0, 0] + 1),
    "NumPy's copy": lambda x: np.array(pnp.ones((HUGE, HUGE))),
}


@pytest.mark.cpu
@pytest.mark.parametrize("name", TOO_LARGE)
def test_a_lack_of_memory_says_how_much_and_the_next_call_works(name):
    # More than a process can address, so that no system grants it.
    with pytest.raises(MemoryError, match=r"\d\.? TiB") as caught:
        TOO_LARGE[name](pnp.arange(HUGE, dtype="f4"))
    if "NumPy" not in name:
        assert type(caught.value) is OutOfMemoryError and isinstance(caught.value, JaxRuntimeError)
        assert "RESOURCE_EXHAUSTED" in str(caught.value) and "test_faults.py" in str(caught.value)
    assert plax.jit(lambda x: x + 1)(1) == 2


def test_a_lack_of_memory_keeps_its_status_when_xla_passes_it_on():
    passed_on = "INTERNAL: Error dispatching computation: Out of memory allocating 2048 bytes."
    with pytest.raises(OutOfMemoryError, match=r"(?s)2 KiB.*RESOURCE_EXHAUSTED"):
        explain(JaxRuntimeError(passed_on))


@pytest.mark.skipif(not os.path.exists("/proc/self/statm"), reason="needs Linux")
def test_no_room_for_an_argument():
    code = """
        import resource, numpy as np, plax
        from lowering.runtime import buffers
        first, x = plax.jit(lambda x: x[0]), np.zeros(2**28, "f4")
        compiled = first.lower(plax.ShapeDtypeStruct(x.shape, x.dtype)).compile()
        print(first(x[:2]))
        taken = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (taken + 2**29, -1))
        for put in (compiled, plax.device_put, lambda x: buffers.put(x, plax.devices()[0])):
            try:
                put(x)
            except MemoryError as error:
                print("GiB" in str(error))
        print(first(x[:2]))
    """
    done = python(code, PLAX_PLATFORM="cpu")
    assert done.stdout.split() == ["0.0", "True", "True", "True", "0.0"], done.stderr


def test_eight_threads_share_functions_from_their_first_call():
    @plax.jit
    def power(x, rates):
        return lax.scan(lambda c, rate: (c * x * rate, None), pnp.ones_like(x), rates)[0].sum()

    step = plax.jit(lambda x: x + 1, donate_argnums=0)
    rates, together = pnp.ones(3), threading.Barrier(8)

    def work(i):
        together.wait()
        x = pnp.full(1 + i % 2, float(i))
        for _ in range(20):
            x = step(x)
            results = plax.grad(power)(x, rates), plax.vmap(power, (0, None))(x, rates)
        return results

    with ThreadPoolExecutor(8) as pool:
        for i, results in enumerate(pool.map(work, range(8))):
            x = np.full(1 + i % 2, i + 20, "f4")
            assert_same(results, (3 * x**2, x**3))


@needs_posix
def test_workers(tmp_path):
    (script := tmp_path / "script.py").write_text("""
import multiprocessing, os, sys, plax
def work(x):
    try:
        return float(plax.jit(plax.grad(lambda x: x * x))(x))
    except plax.errors.PlatformError as error:
        return "spawn" in str(error)
def in_worker(method):
    with multiprocessing.get_context(method).Pool(1) as pool:
        return pool.apply(work, [1.0])
if __name__ == "__main__":
    print(in_worker("fork"), work(2.0), in_worker("fork"), in_worker("spawn"), flush=True)
    if os.fork() == 0:
        sys.exit(5)
    print(os.waitstatus_to_exitcode(os.wait()[1]), work(3.0))
""")
    code = "import runpy, sys; runpy.run_path(sys.argv[1], run_name='__main__')"
    done = python(code, str(script), PLAX_PLATFORM="cpu")
    assert done.stdout.split() == ["2.0", "4.0", "True", "2.0", "5", "6.0"], done.stderr


def growth(work, count):
    """Python's bytes for each of `count` calls, after as many have filled what is kept."""
    tracemalloc.start()
    try:
        sizes = []
        for start in (0, count):
            for i in range(start, start + count):
                work(i)
            gc.collect()
            sizes.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    return (sizes[1] - sizes[0]) / count


def test_steps_leave_nothing_behind():
    step = plax.jit(lambda w, rate: w - rate * plax.grad(pnp.sum)(w * w), donate_argnums=0)
    state = [pnp.ones(4)]
    assert growth(lambda i: state.append(step(state.pop(), 1 / (i + 1))), 2000) < 8


def test_closures_leave_nothing_behind():
    tables = weakref.WeakValueDictionary()

    def work(i):
        table = tables[i] = pnp.full(1000, float(i)) + pnp.arange(1000)
        assert plax.grad(plax.jit(lambda x: (x * table)[0]))(1.0) == i

    before = compile_text.cache_info().misses
    assert growth(work, 200) < 200
    assert not tables and compile_text.cache_info().misses <= before + 1
