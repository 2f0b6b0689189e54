import jax
import numpy as np
import pytest

import plax
import plax.numpy as pnp
from plax import errors
from tests.support import WAYS, assert_same

ARGS = (
    {"x": np.float32([1, 2, 3]), "z": np.float32([[0.5], [2]]), "none": np.float32([])},
    np.float32(2),
)


def model(xp):
    def f(p, y):
        return {"a": xp.sin(p["x"]) * y**2, "b": p["x"].prod() * p["z"]}, y + 1

    return f


@pytest.mark.parametrize("name", ["jacfwd", "jacrev", "hessian"])
@pytest.mark.parametrize("argnums", [0, (1, 0)])
def test_jacobians_are_jaxs(name, argnums):
    expected = jax.jit(getattr(jax, name)(model(jax.numpy), argnums, has_aux=True))(*ARGS)
    for way, chunk_size in zip(WAYS.values(), (None, 4, 3), strict=True):
        got = way(getattr(plax, name)(model(pnp), argnums, True, chunk_size=chunk_size))(*ARGS)
        assert str(plax.tree.structure(got)) == str(jax.tree.structure(expected))
        assert_same(got, expected)


def test_complex_jacobians():
    z = np.complex64([1 + 2j, 3j])
    for transform in (plax.jacfwd, plax.jacrev):
        assert_same(transform(lambda z: z * z, holomorphic=True)(z), np.diag(2 * z))
        with pytest.raises(errors.DTypeError, match="holomorphic"):
            transform(lambda z: z * z)(z)
    assert_same(plax.jacrev(pnp.abs)(z), jax.jacrev(jax.numpy.abs)(z))


def test_python_may_branch_and_print_under_a_jacobian(capsys):
    def f(x):
        plax.debug.print("once")
        return (x**3 if x[0] > 0 else x), "aux"

    for transform in (plax.jacfwd, plax.jacrev):
        assert transform(f, has_aux=True)(np.float32([1, 2]))[0].tolist() == [[3, 0], [0, 12]]
    assert capsys.readouterr().out.split() == ["once"] * 2


def test_linearize_and_its_transpose():
    x = np.float32([1, 2])
    y, linear = plax.linearize(lambda a, b: pnp.sin(a) * b, x, 3.0)
    assert_same(y, np.sin(x) * 3)
    assert_same(plax.jit(lambda f: f(x, 0.0))(linear), 3 * np.cos(x) * x)
    transposed = plax.linear_transpose(linear, plax.ShapeDtypeStruct((2,), "float32"), 0.0)
    assert_same(transposed(x), (3 * np.cos(x) * x, np.sin(x) @ x))


@pytest.mark.parametrize("function", [lambda x: x + 1, pnp.sin, lambda x: x * x, lambda x: 1.0])
def test_only_a_linear_function_is_transposed(function):
    with pytest.raises(errors.DerivativeError, match="not linear"):
        plax.linear_transpose(function, 1.0)(1.0)


def test_check_grads_accepts_right_derivatives_and_finds_wrong_ones():
    plax.test_util.check_grads(lambda p, n: {"y": pnp.sin(p["x"]) * n}, (ARGS[0], 2), order=2)
    f = plax.custom_jvp(pnp.sin)
    f.defjvp(lambda x, dx: (f(*x), plax.lax.stop_gradient(pnp.cos(*x)) * dx[0]))
    plax.test_util.check_grads(f, (1.0,), order=1)
    for mode in ("fwd", "rev"):
        with pytest.raises(AssertionError, match="finite differences"):
            plax.test_util.check_grads(f, (1.0,), order=2, modes=[mode])
