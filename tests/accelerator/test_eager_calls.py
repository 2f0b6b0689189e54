"""Where an eager call runs, and in how many launches."""

import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import plax
import plax.numpy as xp
from plax import lax, nn, random
from plax._core import one_launch
from plax.errors import ArgumentError, DeletedArrayError, IndexingError, ShapeError
from plax.sharding import AxisType

X = np.random.default_rng(0).uniform(0.5, 2, (6, 6)).astype("f4")
ROWS = np.array([4, 0, 2], "i4")

# Each takes a key, a matrix, some rows and a Python number.
CALLS = {
    "split": lambda key, x, i, n: random.split(key),
    "fold_in": lambda key, x, i, n: random.fold_in(key, n),
    "randint": lambda key, x, i, n: random.randint(key, (9,), 0, 10 * n),
    "uniform": lambda key, x, i, n: random.uniform(key, (9,), maxval=n + 0.5),
    "normal": lambda key, x, i, n: random.normal(key, (9,)),
    "categorical": lambda key, x, i, n: random.categorical(key, x),
    "permutation": lambda key, x, i, n: random.permutation(key, x),
    "std": lambda key, x, i, n: xp.std(x, axis=0),
    "method": lambda key, x, i, n: x.mean(1, keepdims=True),
    "operator": lambda key, x, i, n: i / (n + 0.25),
    "broadcast": lambda key, x, i, n: x + X[0] * n,
    "numpy scalar": lambda key, x, i, n: x * np.sqrt(n),
    "literal": lambda key, x, i, n: xp.maximum(x, xp.full(6, n / 2, "f4")),
    "clip": lambda key, x, i, n: xp.clip(x, 1 / n, 1.5),
    "row": lambda key, x, i, n: x[n],
    "window": lambda key, x, i, n: x[n : n + 2, None, ::-1],
    "gather": lambda key, x, i, n: x[i, n],
    "numpy index": lambda key, x, i, n: x[np.array([n, 1])],
    "update": lambda key, x, i, n: x.at[n, 1:].set(1 / n),
    "scatter": lambda key, x, i, n: x.at[i].add(n),
    "stack": lambda key, x, i, n: xp.stack([x, x], axis=1),
    "several results": lambda key, x, i, n: xp.linalg.slogdet(x),
    "norm": lambda key, x, i, n: xp.linalg.norm(x),
    "median": lambda key, x, i, n: xp.median(x),
    "softmax": lambda key, x, i, n: nn.softmax(x),
    "gelu": lambda key, x, i, n: nn.gelu(x),
    "relu": lambda key, x, i, n: nn.relu(x),
    "one_hot": lambda key, x, i, n: nn.one_hot(i, 5),
    "logsumexp": lambda key, x, i, n: plax.scipy.special.logsumexp(x, 1),
    "distribution": lambda key, x, i, n: plax.scipy.stats.norm.logpdf(x, n, 2.0),
    "top_k": lambda key, x, i, n: lax.top_k(x, 2),
}


def numbers(tree):
    leaves = plax.tree.leaves(tree)
    return [random.key_data(x) if x.dtype == random.key(0).dtype else x for x in leaves]


@pytest.mark.parametrize("name", CALLS)
def test_a_call_is_one_launch_and_another_number_compiles_nothing(name, events):
    on_host = random.key(1), xp.asarray(X), xp.asarray(ROWS)
    on_device = plax.device_put(on_host)
    CALLS[name](*on_device, 2)
    for n in (2, 3):
        events.clear()
        got = CALLS[name](*on_device, n)
        assert events == {"launch": 1}
        with plax.default_device(plax.devices("cpu")[0]):
            wanted = CALLS[name](*on_host, n)
        assert plax.tree.structure(got) == plax.tree.structure(wanted)
        for x, y in zip(numbers(got), numbers(wanted), strict=True):
            assert (x.type, x.weak_type) == (y.type, y.weak_type)
            assert_allclose(x, y, rtol=2e-5, atol=1e-6)


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
@pytest.mark.parametrize(
    "call", [lambda x: x.std(1), lambda x: x[:, 2:4], lambda x: x.at[:, 1].set(2), nn.softmax]
)
def test_a_call_on_a_mesh_is_one_launch_and_keeps_the_sharding(call, axis_type, events):
    if plax.device_count() < 2:
        pytest.skip("needs 2 devices")
    mesh = plax.make_mesh((2,), ("rows",), (axis_type,))
    x = plax.device_put(X, plax.NamedSharding(mesh, plax.P("rows")))
    events.clear()
    got = call(x)
    assert events["launch"] == 1 and got.sharding.spec[0] == "rows"
    assert_allclose(got, call(xp.asarray(X)), rtol=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int8"])
@pytest.mark.parametrize("call", [xp.multiply, xp.less, xp.maximum, lambda x, n: n / x])
def test_arithmetic_with_another_number_is_not_traced_again(call, dtype):
    x = xp.asarray(X + 1, dtype)
    on_device = plax.device_put(x)
    call(on_device, 1)
    planned = len(one_launch._plans)
    for n in (2, -3, *(() if dtype == "int8" else (0.1, -0.0, 1e39, np.nan))):
        got, wanted = call(on_device, n), call(x, n)
        assert (got.type, got.weak_type, len(one_launch._plans)) == (wanted.type, False, planned)
        assert_allclose(np.asarray(got, "f4"), np.asarray(wanted, "f4"), rtol=1e-6)


def test_a_large_draw_from_a_key_on_the_host_is_one_launch(events):
    x = random.normal(random.key(0), (600, 600))
    assert events["launch"] == 1
    assert_allclose(x[0, :4], random.normal(random.key(0), (4,)), rtol=1e-5)


def test_small_work_on_the_host_launches_nothing(events):
    data = xp.asarray(np.arange(2**19, dtype="f4"))
    plax.device_put(np.asarray(data))[7:13]  # whose program must not be taken for the host's
    events.clear()
    assert float(xp.std(xp.asarray(X) @ X + data[7:13])) > 0
    assert lax.stop_gradient(plax.device_put(X)).shape == X.shape
    assert not events


def test_a_call_on_concrete_arrays_under_grad_is_one_launch(events):
    x = plax.device_put(X)

    def scaled(scale):
        events.clear()
        spread = xp.std(x)
        assert events["launch"] == 1
        return scale * spread

    assert_allclose(plax.grad(scaled)(1.0), X.std(), rtol=1e-6)


def layers(w, x, rate=0.5):
    for _ in range(3):
        x = nn.gelu(x @ w * rate)
        x = (x - x.mean(-1, keepdims=True)) / xp.sqrt(x.var(-1, keepdims=True) + rate)
    return xp.sum(x**3)


TRANSFORMS = {
    "grad": plax.grad,
    "vmap": lambda f: plax.vmap(f, (None, 0)),
    "vmap of grad": lambda f: plax.vmap(plax.grad(f), (None, 0)),
    "jvp": lambda f: lambda *x: plax.jvp(f, x, x),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_transform_outside_jit_launches_lines_and_shares_their_programs(name, events):
    def transformed(*arrays, **options):
        return TRANSFORMS[name](functools.partial(layers, **options))(*arrays)

    arrays = plax.device_put((X - 1, X))
    transformed(*arrays)
    events.clear()
    got = transformed(*arrays, rate=0.3)
    # Seven lines run forwards and backwards, and the backward pass begins with what it recomputes.
    assert events.keys() == {"launch"} and events["launch"] <= 2 * 7 + 1
    with plax.default_device(plax.devices("cpu")[0]):
        assert_allclose(got, transformed(X - 1, X, rate=0.3), rtol=1e-3, atol=1e-4)


def test_a_transform_keeps_its_effects_in_order_and_its_operands_where_they_lie(events, capsys):
    def function(x, y):
        plax.debug.print("{}", (2 * x).sum()), plax.debug.print("{}", (y + y).sum())
        return xp.sin(x) * x, xp.sin(y) * y

    x, cpu = np.ones((1, 2), "f4"), plax.devices("cpu")[0]
    for y in (x, plax.device_put(x, cpu)):
        got = plax.vmap(function)(plax.device_put(x, plax.devices()[0]), 3 * y)
        assert capsys.readouterr().out == "4.0\n12.0\n"
        assert_allclose(got, [np.sin(x), 3 * np.sin(3 * x)], rtol=1e-6)
    assert [y.device for y in got] == [plax.devices()[0], cpu]
    events.clear()
    plax.grad(layers)(X, X)
    assert not events


def test_a_numpy_argument_is_read_at_each_call():
    x, offsets = plax.device_put(X), np.zeros(6)
    assert_array_equal(x + offsets, X)
    offsets += 1
    assert_array_equal(x + offsets, X + 1)


def test_an_argument_can_still_be_assigned_to():
    zeros = xp.zeros(6)
    total = plax.device_put(X) + zeros
    zeros[0] = 1
    assert_array_equal(total, X)
    assert_array_equal(total + zeros, X + np.eye(6, dtype="f4")[0])


def test_numbers_that_are_equal_and_yet_differ_share_no_result():
    x = plax.device_put(ROWS)
    assert [(x * n).dtype for n in (1, 1.0, True)] == ["i4", "f4", "i4"]
    assert [(x.astype("f2") * n).dtype for n in (1.0, np.float32(1))] == ["f2", "f4"]
    ones = plax.device_put(np.ones(2, "f4"))
    assert [float((ones / zero)[0]) for zero in (0.0, -0.0)] == [np.inf, -np.inf]


def test_a_weak_result_keeps_its_digits():
    tenths = plax.device_put(ROWS) * 0.1
    assert_array_equal(tenths * plax.from_numpy(np.ones(3)), ROWS * 0.1)
    assert_array_equal(plax.device_put(plax.from_numpy(np.ones(3))) * xp.sqrt(2.0), np.sqrt(2))


def test_a_function_that_needs_values_gets_them():
    x = plax.device_put(X)
    assert_array_equal(x[x > 1], X[X > 1])
    assert_array_equal(xp.repeat(x[0, :3], plax.device_put(ROWS)), np.repeat(X[0, :3], ROWS))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: x[6], IndexingError, "out of range"),
        (lambda x: x + x[0, :2], ShapeError, "cannot broadcast"),
        (lambda x: xp.cov(x, aweights=-x[0]), ArgumentError, "must not be negative"),
        (lambda x: xp.quantile(x, x[0] + 1), ArgumentError, "from 0 to 1"),
        (lambda x: xp.delete(x, plax.device_put(ROWS + 9), 0), IndexingError, "out of range"),
    ],
)
def test_errors_are_those_of_the_cpu(call, error, message):
    for _ in range(2):
        with pytest.raises(error, match=message):
            call(plax.device_put(X))


def test_a_deleted_operand_is_an_error_also_for_a_known_call():
    x, y = plax.device_put(X), plax.device_put(X)
    xp.hypot(x, y)
    y.delete()
    with pytest.raises(DeletedArrayError):
        xp.hypot(x, y)


ON_DEVICE = {
    "sent": lambda: plax.device_put(X),
    "computed": lambda: plax.jit(xp.abs)(X),
    "committed": lambda: plax.device_put(X, plax.devices()[-1]),
    "device=": lambda: xp.asarray(X, device=plax.devices()[-1]),
}


@pytest.mark.parametrize("way", ON_DEVICE)
@pytest.mark.parametrize("work", [xp.sin, nn.softmax, lambda x: x @ x, lambda x: x.T])
def test_printing_an_array_does_not_move_later_work(way, work, events):
    x = ON_DEVICE[way]()
    before = work(x)
    str(x)
    events.clear()
    after = work(x)
    assert events == {"launch": 1} and after.device is x.device
    assert_array_equal(before, after)


def test_passing_an_array_to_a_program_does_not_move_later_work(events):
    x = xp.asarray(X)
    plax.jit(xp.sin)(x)
    events.clear()
    assert_array_equal(xp.sin(x), np.sin(X))
    assert not events


@pytest.mark.skipif(plax.default_backend() == "tpu", reason="a TPU cannot call back")
@pytest.mark.parametrize("callback", [plax.pure_callback, plax.experimental.io_callback])
def test_a_callback_computes_on_the_cpu(callback, events):
    platforms = []

    def on_host(x):
        results = plax.jit(xp.cumsum)(x), xp.sin(xp.zeros(2**19)).sum(), plax.device_put(x) * 0
        platforms.extend(y.device.platform for y in results)
        return results[0] + results[1] + results[2]

    got = plax.jit(lambda x: callback(on_host, x, x))(X[0])
    assert platforms == ["cpu"] * 3 and events["launch"] == 1
    assert_allclose(got, X[0].cumsum(), rtol=1e-6)
    assert got.device.platform != "cpu"
