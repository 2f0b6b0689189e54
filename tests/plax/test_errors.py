"""Bad input: an error names the cause, the way out and the user's line, without our frames."""

import threading
import traceback

import numpy as np
import pytest

import plax
import plax.numpy as pnp
from plax import errors, grad, jit, lax, vmap

X, V = pnp.ones((3, 4)), pnp.ones(4)


def escaped(transform):
    kept = []
    transform(lambda x: kept.append(x * 2) or x.sum())(V)
    return kept[0]


def donated():
    x = pnp.arange(4.0)
    jit(pnp.negative, donate_argnums=0)(x)
    return x


def donated_through_an_alias():
    x = plax.device_put(V)
    jit(pnp.negative, donate_argnums=0)(plax.device_put(x))
    return x


def with_rule(rule):
    function = plax.custom_jvp(pnp.sin)
    function.defjvp(rule)
    return function


# Each is one line, which the error must name.
# fmt: off
BAD = [
    (lambda: lax.add(X, V), errors.ShapeError, r"add: .*f32\[3,4\] and f32\[4\]", "broadcast_in_dim"),
    (lambda: lax.add(V, V.astype("i4")), errors.DTypeError, r"f32\[4\] and i32\[4\]", "convert_element"),
    (lambda: lax.mul(V.astype("i4"), 1.5), errors.DTypeError, "one dtype", "promotes"),
    (lambda: jit(lambda x: x + x.T)(X), errors.ShapeError, r"\(3, 4\) and \(4, 3\)", "equal or 1"),
    (lambda: grad(lambda x: (x @ x).sum())(X), errors.ShapeError, "4 and 3 differ", "Transpose"),
    (lambda: X.reshape(5), errors.ShapeError, "12 elements", "product"),
    (lambda: jit(lambda x: x if x > 0 else -x)(1.0), errors.TracerBoolConversionError, "`if`.*on x", "where.*static"),
    (lambda: jit(grad(lambda x: x if x > 0 else -x))(1.0), errors.TracerBoolConversionError, "jit", "static"),
    (lambda: vmap(lambda x: x if x > 0 else -x)(V), errors.TracerBoolConversionError, "vmap", "in_axes=None"),
    (lambda: jit(lambda n: pnp.zeros(n))(3), errors.TracerIntegerConversionError, "on n", "static_argnums"),
    (lambda: jit(lambda i: V[i:])(1), errors.TracerIntegerConversionError, "on i", "dynamic_slice"),
    (lambda: jit(lambda x: x[x > 0])(V), errors.ConcretizationTypeError, "mask", "where"),
    (lambda: jit(lambda x: np.sin(x))(V), errors.TracerArrayConversionError, "NumPy", "plax.numpy"),
    (lambda: grad(lambda x: x * float(x))(1.0), errors.ConcretizationTypeError, "cut", "stop_gradient"),
    (lambda: escaped(jit) + 1, errors.UnexpectedTracerError, r"made at test_errors.py:\d+.*jit", "Return it"),
    (lambda: jit(pnp.sin)(escaped(grad)), errors.UnexpectedTracerError, "grad", "Return it"),
    (lambda: jit(lambda x: x + escaped(vmap))(V), errors.UnexpectedTracerError, "vmap", "Return it"),
    (lambda: bool(escaped(grad)[0]), errors.UnexpectedTracerError, "has ended", "Return it"),
    (lambda: grad(lambda n: n * 2.0)(3), errors.DTypeError, "n, which is int32", "astype"),
    (lambda: grad(jit(lambda p: p["a"]))({"a": 1.0, "b": 2}), errors.DTypeError, r"p\.b", "argnums"),
    (lambda: grad(pnp.sin)(V), errors.ShapeError, r"scalar, got f32\[4\]", "sum"),
    (lambda: grad(lambda x: (x, x))(1.0), errors.ShapeError, "one scalar", "has_aux"),
    (lambda: grad(pnp.argmax)(V), errors.DTypeError, "real float", "astype"),
    (lambda: grad(pnp.add, 2)(1.0, 2.0), errors.ArgumentError, "out of range", "by position"),
    (lambda: grad(pnp.sin(1.0)), errors.ArgumentError, "expected a function", r"grad\(f\)\(x\)"),
    (lambda: plax.jvp(pnp.sin, (V,), (X,)), errors.ShapeError, r"must be f32\[4\]", "shape and dtype"),
    (lambda: plax.vjp(pnp.sin, V)[1](V.astype("f2")), errors.DTypeError, r"got f16\[4\]", "dtype"),
    (lambda: vmap(lambda a, b: a + b)(X, V), errors.ShapeError, "3 for a, 4 for b", "in_axes"),
    (lambda: vmap(pnp.add, (0, 0, 0))(V, V), errors.ArgumentError, "in_axes.*2 positional", "one axis"),
    (lambda: vmap(pnp.sin, 1)(V), errors.ShapeError, "in_axes has axis 1", "None"),
    (lambda: vmap(pnp.sin, None)(V), errors.ArgumentError, "maps no array", "axis_size"),
    (lambda: vmap(pnp.sin, 0, None)(V), errors.ShapeError, "differs across", "Give it an axis"),
    (lambda: jit(lambda x, to: x, static_argnums=1)(V, [2]), errors.ArgumentError, "to.*unhashable", "tuple"),
    (lambda: jit(lambda x, mode: x)(V, "fast"), errors.ArgumentError, "mode.*str", "static"),
    (lambda: jit(lambda x: (x, "done"))(V), errors.ArgumentError, r"result\.1", "Return arrays"),
    (lambda: donated() + 1, errors.DeletedArrayError, r"donated to negative at test_errors", "result"),
    (lambda: jit(pnp.sin)(donated()), errors.DeletedArrayError, "donated", "copy"),
    (lambda: np.asarray(donated()), errors.DeletedArrayError, "donated", "copy"),
    (lambda: jit(pnp.sin)(donated_through_an_alias()), errors.DeletedArrayError, "donated", "copy"),
    (lambda: jit(pnp.sin).lower(V).compile()(V.astype("i4")), errors.DTypeError, r"i32\[4\]", "jitted"),
    (lambda: jit(pnp.sin).lower(V).compile()(V.reshape(2, 2)), errors.ShapeError, r"\[2,2\]", "jitted"),
    (lambda: lax.scan(lambda c, x: (c + x, x), 0.0, X), errors.ShapeError, r"carry is f32\[\]", "Start it"),
    (lambda: pnp.asarray(np.array([2**40])), errors.IntegerOverflowError, "int32", "from_numpy"),
    (lambda: V.astype("u1") + 300, errors.IntegerOverflowError, "300.*uint8", "wider"),
    (lambda: pnp.sum([1, 2]), errors.ArgumentError, "list", "numpy.array"),
    (lambda: V[1.5], errors.IndexingError, "1.5", "integers"),
    (lambda: grad(with_rule(lambda x, dx: (x[0], dx[0] * dx[0])))(1.0), errors.DerivativeError, "mul", "linear"),
    (lambda: grad(with_rule(lambda x, dx: (x[0], V)))(1.0), errors.DerivativeError, r"f32\[4\]", "shape"),
    (lambda: grad(plax.custom_jvp(pnp.sin))(1.0), errors.DerivativeError, "no derivative", "defjvp"),
    (lambda: jit(lambda x: plax.debug.print("{:.2f}", x))(V), errors.ArgumentError, ".2f", "scalar"),
]
# fmt: on


@pytest.mark.parametrize(("action", "kind", "cause", "way_out"), BAD)
def test_bad_input(action, kind, cause, way_out):
    with pytest.raises(kind, match=f"{cause}.*\n.*{way_out}") as caught:
        action()
    assert f"\n  at test_errors.py:{action.__code__.co_firstlineno} in " in str(caught.value)
    frames = traceback.extract_tb(caught.value.__traceback__)
    assert {frame.filename for frame in frames} == {__file__}
    assert caught.value.__context__ is None or caught.value.__suppress_context__
    assert jit(grad(pnp.sin))(0.0) == 1  # nothing is left half open


def test_the_users_own_error_passes_through_with_only_the_users_frames():
    def broken(x):
        raise KeyError("mine")

    with pytest.raises(KeyError, match="mine") as caught:
        jit(vmap(grad(broken)))(V)
    assert len(traceback.extract_tb(caught.value.__traceback__)) == 2


def test_our_frames_can_be_had(monkeypatch):
    monkeypatch.setenv("PLAX_FULL_TRACEBACK", "1")
    with pytest.raises(errors.ShapeError) as caught:
        lax.add(X, V)
    assert traceback.extract_tb(caught.value.__traceback__)[-1].filename.endswith("checks.py")


def test_a_traced_array_cannot_cross_to_another_thread():
    failures = []

    def use(x):
        with pytest.raises(errors.UnexpectedTracerError, match="another thread") as caught:
            x + 1
        failures.append(caught.value)

    def function(x):
        thread = threading.Thread(target=use, args=[x])
        thread.start()
        thread.join()

    jit(function)(1.0)
    assert len(failures) == 1
