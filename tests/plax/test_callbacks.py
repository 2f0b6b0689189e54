import numpy as np
import pytest

import plax
import plax.numpy as pnp
import txpr
from plax import errors, grad, io_callback, jit, lax, pure_callback, vmap
from tests.support import WAYS, assert_same

X = np.float32([1, 2, 3])
each_way = pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)


@each_way
def test_effects_come_in_order_and_once_each(way, capsys):
    def step(carry, x):
        plax.debug.callback(lambda tag, x: print(tag, x["at"]), "callback", {"at": x})
        plax.debug.print("print {}", x)
        io_callback(lambda: print("io"), None)
        return carry * x, None

    way(grad(lambda xs: lax.scan(step, 1.0, xs)[0]))(X[:2])
    assert (
        capsys.readouterr().out.split()
        == "callback 1.0 print 1.0 io callback 2.0 print 2.0 io".split()
    )


@each_way
@pytest.mark.parametrize(
    ("method", "shapes"),
    [
        (None, [((), (2,))] * 3),
        ("expand_dims", [((3,), (1, 2))]),
        ("broadcast_all", [((3,), (3, 2))]),
    ],
)
def test_a_pure_callback_under_vmap(way, method, shapes):
    seen = []

    def host(x, *, y):
        seen.append((x.shape, y.shape))
        return {"sum": x + y.sum(-1), "flag": x > 1}

    def f(x, y):
        return pure_callback(host, {"sum": x, "flag": x > 0}, x, y=y, vmap_method=method)

    assert_same(way(vmap(f, (0, None)))(X, X[:2]), {"sum": X + 3, "flag": X > 1})
    assert seen == shapes


@pytest.mark.parametrize("dtype", ["bfloat16", "float64", "int64", "complex64", "bool"])
def test_dtypes_and_layouts_cross_unchanged(dtype):
    x = pnp.arange(6).reshape(2, 3).astype(dtype)
    assert_same(jit(lambda x: pure_callback(lambda y: y.T.T[::-1], x.T, x.T))(x), x.T[::-1])


def test_keys_cross():
    key = plax.random.key(3)
    assert jit(lambda k: pure_callback(lambda k: plax.random.fold_in(k, 1), k, k))(
        key
    ) == plax.random.fold_in(key, 1)


def test_unused_pure_calls_are_dropped_and_others_kept():
    calls = []
    jit(
        lambda x: (pure_callback(calls.append, None, x), io_callback(calls.append, None, -x), x)[2]
    )(1.0)
    assert calls == [-1]


@each_way
@pytest.mark.parametrize("callback", [pure_callback, io_callback])
@pytest.mark.parametrize(
    ("host", "message"),
    [
        (lambda x: x[:2], r"result is f32\[2\], but was declared as f32\[3\]"),
        (lambda x: x.astype("i4"), r"result is i32\[3\], but was declared as f32\[3\]"),
        (lambda x: (x, x), "declared to return f32"),
        (lambda x: None, "returned None"),
    ],
)
def test_returned_types_are_checked(way, callback, host, message):
    with pytest.raises(errors.Error, match=message) as caught:
        way(lambda x: callback(host, x, x) + 1)(X)
    assert "test_callbacks.py" in str(caught.value)


def test_the_exception_of_a_callback_comes_back_and_the_next_call_works(capfd):
    def host(x):
        if x < 0:
            raise KeyError("mine")
        return np.float64(x)

    f = jit(lambda x: pure_callback(host, x, x))
    with pytest.raises(KeyError, match="mine"):
        f(-1.0)
    assert f(2.0) == 2
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("callback", [pure_callback, io_callback])
def test_a_callback_has_no_derivative_of_its_own(callback):
    with pytest.raises(errors.DerivativeError, match="sinh has no derivative"):
        grad(lambda x: callback(np.sinh, x, x))(1.0)
    assert grad(lambda x: x * callback(np.negative, x, lax.stop_gradient(x)))(2.0) == -2


def test_text_cannot_call_a_function_that_is_gone():
    text = str(plax.make_tape(lambda x: pure_callback(np.sin, x, x))(X)).replace("sin#", "sin#0")
    with pytest.raises(errors.Error, match="its text does not hold"):
        txpr.interpret(txpr.parse(text), X)


@pytest.mark.parametrize("call", [plax.pure_callback, plax.experimental.io_callback])
def test_python_numbers_reach_a_callback_as_arrays(call):
    def total(n, x, mode):
        assert (n.dtype, x.dtype, mode) == ("int32", "float32", "sum")
        return np.float32(n + x)

    assert call(total, plax.ShapeDtypeStruct((), "float32"), 2, 0.5, "sum") == 2.5
