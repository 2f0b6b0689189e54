"""The fast paths, for repeated calls and for small eager operations, give what the long ones do."""

import concurrent.futures
import contextlib
import dataclasses
import gc
import itertools
import sys
import weakref

import numpy as np
import pytest

import plax
import plax.numpy as pnp
from lowering.kernels.exact import ExactProgram
from lowering.kernels.library import has_kernels
from plax import NamedSharding, P, jit, nn, random
from plax._core import promotion, replay
from plax._transforms.jit import jit as jit_module
from plax._transforms.jit.jit import Jitted
from plax.errors import ArgumentError, DeletedArrayError, DTypeError, IntegerOverflowError, NaNError
from plax.sharding import AxisType
from tests.support import assert_same
from txpr.types import DTYPES, GENERATORS, KEYS

X = np.arange(4, dtype=np.float32)


@plax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Setting:
    value: object


@pytest.fixture
def specializing(monkeypatch):
    """Specialize a function at its second call with a signature."""
    if not has_kernels():
        pytest.skip("needs the native library")
    monkeypatch.setattr(jit_module, "CALLS_BEFORE_SPECIALIZING", 1)


@pytest.fixture(params=["looked up", "specialized"])
def each_fast_path(request):
    if request.param == "specialized":
        request.getfixturevalue("specializing")


def specialized(f, *args, **kwargs):
    """`f`, after the calls that specialize it for these arguments."""
    for _ in range(2):
        plax.block_until_ready(f(*args, **kwargs))
    assert f._entry != f._look_up
    return f


def on(mesh, spec):
    return plax.device_put(X, NamedSharding(mesh, spec))


def calls():
    x, line = pnp.asarray(X), plax.make_mesh((2,), ("i",), (AxisType.Auto,))
    explicit = plax.make_mesh((2,), ("i",), (AxisType.Explicit,))
    firsts = [x, x[:2], X, X.astype(">f4"), X.astype("f8"), X[::-2], pnp.float32(1), 1.0, 2, True]
    firsts += [np.float32(1), [x], (x,), {"a": x}, {"b": x}, [x, None], None]
    firsts += [[x, Setting(value)] for value in ("a", 1, 1.0, True)]
    firsts += [plax.device_put(x, device) for device in plax.devices()[:2]]
    firsts += [on(line, P()), on(line, P("i")), on(explicit, P("i"))]
    yield from (((first,), {}) for first in firsts)
    yield from (((x, static), {}) for static in (1, 1.0, True, 0.0, -0.0, (1,), (True,), None))
    yield from (((x,), {name: 1}) for name in ("static", "a", "b"))
    yield (x, 1, plax.from_numpy(np.ones(())), 0.1), {}


@pytest.mark.filterwarnings("ignore::plax.errors.RecompilationWarning")
def test_a_repeated_call_runs_what_the_first_did(monkeypatch):
    def f(first, static="unset", *rest, **named):
        seen.append(repr((plax.tree.structure((first, named)), static)))
        return first, rest, named, len(seen)

    def observed(args, kwargs):
        leaves, structure = plax.tree.flatten(jitted(*args, **kwargs))
        placements = [(x.committed, x.sharding, getattr(x.sharding, "mesh", None)) for x in leaves]
        return repr(structure), repr(leaves), placements

    seen, jitted, table = [], jit(f, static_argnums=1), list(calls())
    first = [observed(*call) for call in table]
    assert [observed(*call) for call in table] == first
    assert [observed(*call) for call in table] == first
    monkeypatch.setattr(Jitted, "_slow_path", None)
    assert [observed(*call) for call in table] == first

    # A function that is specialized for one of these calls must tell all the others from it.
    taken = 0
    for call, expected in zip(table, first, strict=True):
        _, runner, arrays = jitted._fast_path.find(*call)
        vars(jitted).pop("_entry", None)
        jitted._specialize(runner, *call, arrays)
        if jitted._entry != jitted._look_up:
            with monkeypatch.context() as patch:
                patch.setattr(jitted._fast_path, "find", None)
                assert observed(*call) == expected
            assert [observed(*other) for other in table] == first
            taken += 1
    assert taken > 25 or not has_kernels()


@pytest.mark.parametrize("is_for_process", [False, True])
def test_options_count_after_the_first_call(is_for_process, option, each_fast_path):
    def changed(name, value, function):
        if not is_for_process:
            with getattr(plax, name)(value):
                return function()
        before = plax.config.read(name)
        option(name, value)
        try:
            return function()
        finally:
            option(name, before)

    calls, x, second = [], -pnp.ones(2), plax.devices()[1]
    f = jit(lambda x: (calls.append(1), pnp.log(x), pnp.zeros(1))[1:])
    f(x), f(x)
    assert changed("enable_x64", True, lambda: f(x)[1].dtype) == "float64"
    assert changed("default_device", second, lambda: f(x)[0].device) is second
    changed("disable_jit", True, lambda: (calls.clear(), f(x), f(x)))
    assert len(calls) == 2
    with pytest.raises(NaNError):
        changed("debug_nans", True, lambda: f(x))
    assert (f(x)[1].dtype, f(x)[1].committed) == ("float32", False)


@pytest.mark.parametrize("size", [4, 2**21])
@pytest.mark.parametrize("donated", [(), 0])
def test_a_numpy_argument_is_neither_aliased_nor_overwritten(size, donated, each_fast_path):
    f = jit(lambda x: (x + 1, x), donate_argnums=donated)
    for _ in range(3):
        host = np.ones(size, np.float32)
        more, same = f(host)
        assert host[-1] == 1
        host[:] = 7
        assert (float(more.max()), float(same.max())) == (2, 1)


@pytest.mark.parametrize("size", [4, 2**21])
@pytest.mark.parametrize("step", [1, -2])
def test_a_numpy_array_may_be_changed_once_it_has_been_put(size, step):
    for device in (None, plax.devices()[1]):
        host = np.ones(size, np.float32)
        x = plax.device_put(host[::step], device)
        host[:] = 7
        assert_same(x, np.ones_like(host[::step]))


@pytest.mark.parametrize("donated", [(), 0])
def test_a_number_is_itself_at_every_call(donated, each_fast_path):
    f = jit(lambda x: x, donate_argnums=donated)
    for number in [1.5, 1, 1.0, True, 0.0, -0.0, 0, False, 1j] * 3:
        assert repr(f(number).item()) == repr(number)
        with plax.enable_x64():
            assert f(0.1).item() == 0.1
        assert f(0.1).item() == float(np.float32(0.1))


def test_a_repeated_call_is_checked_as_the_first_is(each_fast_path):
    f = jit(lambda x, n, static=0: x + n, static_argnums=2)
    x = pnp.zeros(2, "int8")
    f(x, 1), f(x, 1)
    for error, match, args in [
        (IntegerOverflowError, "int8", (x, 300)),
        (IntegerOverflowError, "argument n", (x, 2**40)),
        (ArgumentError, "argument n", (x, "one")),
        (ArgumentError, "must be hashable", (x, 1, [])),
    ]:
        with pytest.raises(error, match=match):
            f(*args)


def test_clearing_lets_go_of_what_a_function_has_captured(each_fast_path):
    for clear in (Jitted.clear_cache, lambda _: plax.clear_caches()):
        scale = [np.full(1000, 2.0)]
        f = jit(lambda x, scale=scale: x * scale[0])
        f(1.0), f(1.0)
        program = weakref.ref(next(iter(f._fast_path._known.values())).program)
        scale[0] = np.full(1000, 3.0)
        clear(f)
        assert (f(1.0)[0], program()) == (3, None)


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: [pnp.ones(2), "text", jit(abs)(1), x]])
def test_waiting_for_a_donated_array_says_so(wrap):
    x = jit(lambda: pnp.ones(4))()
    sharing = plax.device_put(x)
    jit(lambda x: x + 1, donate_argnums=0)(x)
    for gone in (x, sharing):
        with pytest.raises(DeletedArrayError, match="donated"):
            plax.block_until_ready(wrap(gone))


def test_waiting_for_one_result_does_not_stand_for_another_that_was_donated():
    first, second = jit(lambda: (pnp.ones(4), pnp.zeros(4)))()
    jit(lambda x: x + 1, donate_argnums=0)(plax.device_put(second))
    with pytest.raises(DeletedArrayError, match="donated"):
        plax.block_until_ready([first, second])


def test_a_specialized_result_has_every_attribute_of_another(specializing):
    f, x = jit(lambda x, n: (x + 1, n)), plax.device_put(X, plax.devices()[1])
    for first, later in zip(f(x, 2), specialized(f, x, 2)(x, 2), strict=True):
        for name in set(plax.Array.__slots__) - {"__weakref__"}:
            if name in ("_buffer", "_run", "_version", "_first_version"):
                assert getattr(later, name) is not getattr(first, name)
            else:
                assert getattr(later, name) is getattr(first, name)


@pytest.mark.parametrize(
    "values",
    [
        [0.5, -0.0, 0.1, 1e300, -1e-300, float("nan")],
        [1, -(2**31), 2**31 - 1],
        [True, False],
        [np.float64(0.1), np.float64(1e300)],
        [np.int8(3), np.int8(-128)],
        [X, X[::-1], np.broadcast_to(np.float32(7), 4)],
        [X.astype("f8"), np.array([0.1, 1e300, 1e-300, -0.0])],
        [X.astype(pnp.bfloat16), -X.astype(pnp.bfloat16)],
        [X.reshape(2, 2), X.reshape(2, 2).T],
    ],
)
def test_numbers_and_numpy_arrays_reach_a_specialized_function_intact(values, specializing):
    f = specialized(jit(lambda x: pnp.stack([x]).astype(x.dtype)), values[0])
    f._fast_path.find = None
    for value, result in zip(values, list(map(f, values)), strict=True):
        assert result.tobytes() == pnp.asarray(value).tobytes()


@pytest.mark.parametrize("dtype", [x for x in DTYPES.values() if x not in KEYS.values()], ids=str)
def test_numpy_arrays_of_every_dtype_reach_a_function_that_is_called_often(dtype, specializing):
    f = jit(lambda x: x[::-1])
    for shift in range(4):
        host = np.roll([1, 1, 0, 1, 0, 0, 0], shift).astype(dtype)
        assert f(host).tobytes() == pnp.asarray(host[::-1]).tobytes()


def test_a_specialized_function_reports_errors_as_the_first_call_does(specializing):
    x = pnp.zeros(2, "int32")
    f = specialized(jit(lambda x, n: x + n), x, 1)
    with pytest.raises(IntegerOverflowError, match="argument n"):
        f(x, 2**31)
    f = specialized(jit(lambda x: x + 1), x)
    jit(lambda x: x + 1, donate_argnums=0)(plax.device_put(x))
    with pytest.raises(DeletedArrayError, match="donated") as caught:
        f(x)
    assert {str(entry.path) for entry in caught.traceback} == {__file__}
    x = pnp.ones(2)
    x.delete()
    with pytest.raises(DeletedArrayError, match="delete"):
        specialized(jit(lambda x: -x), pnp.ones(2))(x)


def test_a_specialized_function_is_still_traced(specializing):
    x = pnp.asarray(X)
    f = specialized(jit(lambda x: x * x), x)
    assert_same(plax.grad(lambda x: f(x).sum())(x), 2 * X)
    assert plax.make_tape(lambda: f(x))().ops


def test_a_program_that_has_not_run_yet_keeps_its_numpy_argument(specializing):
    slow = jit(lambda a: (a @ a @ a)[0, :4])
    a = pnp.zeros((500, 500))
    f = specialized(jit(lambda x, y: x + y), slow(a).block_until_ready(), X)
    for _ in range(3):  # in which it stops, and is specialized again
        pending = slow(a)
        results = [f(pending, X + i) for i in range(6)]
        assert_same(pnp.stack(results), X + np.arange(6, dtype=np.float32)[:, None])


def test_threads_do_not_share_the_buffer_of_a_number(specializing):
    x = pnp.zeros(2, "int32")
    f = specialized(jit(lambda x, n: x + n), x, 1)
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda n: int(f(x, n)[0]), range(500))) == list(range(500))


def test_a_specialized_function_donates_as_the_first_call_does(specializing):
    f = jit(lambda state, y: {"a": state["a"] + y, "b": state["b"] * 2}, donate_argnums=0)
    state, y = {"a": pnp.zeros(4), "b": pnp.ones(4)}, pnp.asarray(X)
    for step in range(6):
        if step == 4:
            assert float(state["b"][0]) == 16  # which leaves the host a view of its memory
        before, state = state, f(state, y)
        with pytest.raises(DeletedArrayError, match=r"donated to .*lambda.* at test_fast_paths"):
            before["a"] + 1
    assert f._entry != f._look_up
    twice = f({"a": state["a"], "b": plax.device_put(state["a"])}, y)
    assert_same(twice["a"], 7 * X)
    assert_same(twice["b"], 12 * X)


def test_a_specialized_function_keeps_and_drops_no_references(specializing):
    x, name, gone = pnp.asarray(X), "a static " + "string", pnp.asarray(X)
    f = jit(lambda x, tree, name, *, by: (x * by, tree), static_argnums=2)
    specialized(f, x, [x, X], name, by=0.5)
    plax.block_until_ready(f(gone, [x, X], name, by=0.5))
    jit(lambda x: x + 1, donate_argnums=0)(plax.device_put(gone))

    def calls():
        result = weakref.ref(plax.block_until_ready(f(x, [x, X], name, by=0.5))[0])
        assert result() is None
        plax.block_until_ready(f(x, (x, X), name, by=0.5))  # which it refuses halfway
        with contextlib.suppress(DeletedArrayError):
            f(gone, [x, X], name, by=0.5)

    def counts():
        gc.collect()
        return [sys.getrefcount(y) for y in (x, x._buffer, x.type, X, name, gone, f._entry, None)]

    calls()
    before = counts()
    for _ in range(200):
        calls()
    # A fault would show in every call. jaxlib lets go of its last few arguments only later.
    assert np.abs(np.subtract(counts(), before)).max() < 100


def test_a_static_argument_that_is_changed_in_place_is_seen(specializing):
    @dataclasses.dataclass(unsafe_hash=True)
    class Scale:
        by: int

    scale, x = Scale(2), pnp.asarray(X)
    f = specialized(jit(lambda x, *, scale: x * scale.by, static_argnames="scale"), x, scale=scale)
    scale.by = 3
    assert_same(f(x, scale=scale), 3 * X)


def test_an_evident_type_is_the_one_that_promotion_gives():
    arrays = [pnp.zeros(2, dtype) for dtype in DTYPES.values() if dtype not in GENERATORS]
    count = 0
    for x, other, at_least in itertools.product(arrays, (None, True, 1, 1.0, 1j), "bif"):
        operands = (x, x if other is None else other)
        if common := promotion._evident_type(operands, at_least):
            count += 1
            assert promotion._result(operands, at_least) == (common.dtype, False)
    assert count > 100


def test_eager_operations_are_silent_and_leave_numpys_settings_alone():
    with np.errstate(all="raise"):
        assert_same(pnp.log(pnp.zeros(2)) * 0, np.float32([np.nan, np.nan]))
        assert set(np.geterr().values()) == {"raise"}


REPLAYED = {
    "split": lambda key, x: random.key_data(random.split(key, (2, 3))),
    "raw keys": lambda key, x: random.split(random.key_data(key)),
    "fold_in": lambda key, x: random.key_data(random.fold_in(key, x.argmax())),
    "normal": lambda key, x: random.normal(key, (5,)),
    "narrow normal": lambda key, x: random.normal(key, dtype=pnp.bfloat16),
    "uniform": lambda key, x: random.uniform(key, x.shape, maxval=x.max(), minval=-9.0),
    "randint": lambda key, x: random.randint(key, (7,), 3, 1000),
    "signed zeros": lambda key, x: random.uniform(key, (3, 50), minval=-0.0, maxval=1e-40),
    "wide bits": lambda key, x: random.bits(key, (2, 9), pnp.uint64),
    "bernoulli": lambda key, x: random.bernoulli(key, shape=(20,), p=0.3),
    "permutation": lambda key, x: random.permutation(key, x),
    "categorical": lambda key, x: random.categorical(key, x),
    "softmax": lambda key, x: nn.softmax(x, where=x > -1),
    "log_softmax": lambda key, x: nn.log_softmax(x),
    "gelu": lambda key, x: nn.gelu(x),
    "one_hot": lambda key, x: nn.one_hot(x.argsort(), 3),
    "clip": lambda key, x: pnp.clip(x, -0.0, 0.5),
    "weak mean": lambda key, x: pnp.mean(pnp.asarray(float(x[0]))),
    "matmul": lambda key, x: jit(pnp.outer)(x, x) @ x,
}
# These look at values, or need a loop.
NOT_REPLAYED = {
    "gamma": lambda key, x: random.gamma(key, abs(x)),
    "truncated_normal": lambda key, x: random.truncated_normal(key, 4 * x, 4 * x + 1),
    "permutation of a count": lambda key, x: random.permutation(key, x.argmax() + 1),
    "large": lambda key, x: random.uniform(key, (5000,)),
}


@pytest.mark.parametrize("name", {**REPLAYED, **NOT_REPLAYED})
def test_a_function_gives_the_same_bits_however_often_it_is_called(name, monkeypatch):
    function, rng = {**REPLAYED, **NOT_REPLAYED}[name], np.random.default_rng(0)
    inputs = [(random.key(i), pnp.asarray(rng.normal(size=4))) for i in range(8)]

    def results(calls_before_planning):
        for attribute in ("_plans", "_counts"):
            monkeypatch.setattr(replay, attribute, {})
        monkeypatch.setattr(replay, "_CALLS_BEFORE_PLANNING", calls_before_planning)
        return [(y.type, y.weak_type, y.tobytes()) for y in itertools.starmap(function, inputs)]

    assert results(100) == results(1)
    assert any(replay._plans.values()) or name in NOT_REPLAYED


def test_a_draw_that_the_native_library_refuses_is_made_by_numpy(monkeypatch):
    draws = [random.normal(random.key(0), (9,)) for _ in range(5)]
    monkeypatch.setattr(ExactProgram, "run", lambda self, inputs: None)
    assert_same(random.normal(random.key(0), (9,)), np.asarray(draws[0]))


def test_a_replayed_function_still_answers_to_its_arguments_and_the_options():
    key, x = random.key(0), -pnp.arange(2.0)
    for _ in range(5):
        random.normal(key), pnp.clip(x, 0.0), nn.one_hot(pnp.arange(2), 2)
    with plax.enable_x64():
        assert random.normal(key).dtype == "float64"
    assert_same(pnp.signbit(pnp.clip(x, -0.0)), np.array([True, True]))
    assert random.normal(plax.device_put(key, plax.devices()[1])).device is plax.devices()[1]
    with pytest.raises(DTypeError, match="expected a key"):
        random.normal(x)
    first = nn.one_hot(pnp.arange(2), 2)
    first[0] = 5
    assert_same(nn.one_hot(pnp.arange(2), 2), np.eye(2, dtype=np.float32))
    key.delete()
    with pytest.raises(DeletedArrayError):
        random.normal(key)
