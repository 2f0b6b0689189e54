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


def test_check_grads_finds_a_wrong_gradient_however_large_the_array():
    f = plax.custom_vjp(pnp.sin)
    f.defvjp(lambda x: (f(x), None), lambda _, g: (0 * g,))
    with pytest.raises(AssertionError, match="finite differences"):
        plax.test_util.check_grads(f, (np.ones((300, 300)),), 1, modes=["rev"])
    plax.test_util.check_grads(lambda x: pnp.sin(x).sum(), (np.ones((300, 300)),), 2)


def test_zeros_of_any_making_leave_a_function_linear():
    def shift(x):
        padded = pnp.concatenate([pnp.zeros((2, 1)).T[0, :1] * 3, x[:-1]])
        return plax.lax.scan(lambda total, y: (total + y,) * 2, 0.0, padded)[1]

    x = np.float32([1, 2, 4])
    assert plax.linear_transpose(shift, x)(x)[0].tolist() == [6, 4, 0]


def test_effects_under_a_chunked_jacobian_happen_once():
    calls = []

    def f(x):
        return plax.lax.scan(
            lambda c, _: (c * plax.io_callback(lambda: calls.append(1) or 2.0, x[0]), None),
            x,
            length=1,
        )[0]

    assert_same(plax.jacfwd(plax.jit(f), chunk_size=2)(np.ones(5, "f4")), 2 * np.eye(5, dtype="f4"))
    assert calls == [1]
