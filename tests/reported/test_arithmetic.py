"""Known pitfalls: arithmetic, dtypes and ranges."""

import math

import numpy as np

import plax
import plax.numpy as pnp
from plax import lax
from tests.reported.support import assert_close, normal


def test_compare_uint32_with_int32():
    """Unsigned and signed 32-bit integers compare by their mathematical values."""
    u, s = pnp.asarray(np.uint32([2**32 - 1, 3 * 2**30, 0])), pnp.asarray(np.int32([-1, 5, -7]))
    assert_close(u > s, [True, True, True])
    assert_close(u == s, [False, False, False])


def test_floor_divide_remainder_signs():
    """The // and % operators round down, without overflow at the ends of the range, while lax.div
    and lax.rem truncate.
    """
    for dtype in (np.int8, np.float32):
        a, b = (
            np.array([-9, 9, -9, 8, 127, -128, 0], dtype),
            np.array([4, -4, -4, -4, -50, 3, -5], dtype),
        )
        assert_close(pnp.asarray(a) // b, a // b)
        assert_close(pnp.asarray(a) % b, a % b)
    assert_close(
        pnp.asarray(np.int32([2**31 - 1, -(2**31) + 1])) // 3, [715827882, -715827883], rtol=0
    )
    a, b = np.int32([-9, 9]), np.int32([4, -4])
    assert_close([lax.div(a, b), lax.rem(a, b)], [[-2, -2], [-1, 1]])


def test_sort_nan_and_signed_zero():
    """Sorting puts NaN of either sign last and keeps 0.0 and -0.0 in input order."""
    x = np.float32([0.0, np.copysign(np.nan, -1), np.inf, -0.0, np.nan, -2])
    assert_close(pnp.argsort(x), [5, 0, 3, 2, 1, 4])
    assert_close(pnp.sort(x), [-2, 0, 0, np.inf, np.nan, np.nan])


def test_softmax_cold_temperature():
    """Softmax of finite logits over a tiny temperature is one-hot under jit too."""
    x = 10 * normal(6, 4, 5)
    assert_close(plax.jit(lambda x: plax.nn.softmax(x / 3e-10))(x), np.eye(5)[x.argmax(1)])


def test_epsilon_after_one_minus():
    """The epsilon in log(1 - p + epsilon) keeps a cross-entropy finite at p = 1 under jit."""
    assert_close(
        plax.jit(lambda p: -pnp.log(1 - p + 1e-9))(np.float32([0.5, 1])),
        [math.log(2), -math.log(1e-9)],
    )


def test_logsumexp_float16_wide():
    """The logsumexp of 65,536 float16 zeros is 11.09."""
    assert_close(plax.nn.logsumexp(pnp.zeros(2**16, pnp.float16)), 16 * math.log(2), rtol=2e-3)


def test_linspace_integer_ends():
    """An integer linspace with a whole step gives those integers, with a traced end too."""
    for n in (41, 100, 255):
        assert_close(pnp.linspace(0, n, n + 1, dtype=pnp.int32), np.arange(n + 1))
        assert_close(
            plax.jit(lambda stop, n=n: pnp.linspace(0, stop, n + 1, dtype=pnp.int32))(n),
            np.arange(n + 1),
        )


def test_outer_product_square_keeps_other_rows():
    """One large finite factor overflows its own row of a squared outer product, and no other."""
    a, b = np.ones(128, "f"), np.ones(128, "f")
    a[0] = 1e25
    assert_close(
        plax.jit(lambda a, b: pnp.einsum("i,j->ij", a, b) ** 2)(a, b)[1:], np.ones((127, 128))
    )


def test_float64_result_has_float64_digits():
    """A result typed float64 from a float64 array and Python floats is right to float64's
    precision.
    """
    x = pnp.ones(1, "float64")
    for got, want in [
        (plax.jit(lambda s: x * s)(0.1), 0.1),
        (x * pnp.sqrt(2.0), 2**0.5),
        (lax.fori_loop(0, 2, lambda i, c: x * (i * 0.1), x), 0.1),
    ]:
        assert got.dtype != np.float64 or abs(float(got[0]) - want) < 1e-14, (
            f"got {float(got[0])!r}, want {want}"
        )


def test_linspace_step_same_under_jit():
    """The undefined step of a linspace of one point has one shape, eager or compiled."""

    def step(a, b):
        return pnp.linspace(a, b, 1, retstep=True)[1]

    a, b = pnp.zeros(2), pnp.ones(2)
    assert plax.jit(step)(a, b).shape == step(a, b).shape


def test_unwrap_keeps_integers():
    """Integers with an integer period stay integers, as in NumPy."""
    out = pnp.unwrap(np.int32([2**24 + 1, 2**24 + 4]), period=4)
    assert out.dtype == np.int32 and out.tolist() == [2**24 + 1, 2**24], out


def test_operator_with_jax_array_protocol():
    """Operators take what functions take: an object with __jax_array__."""
    three = type("Three", (), {"__jax_array__": lambda self: pnp.array(3.0)})()
    assert_close(three * pnp.arange(2.0), [0, 3])


def test_empty_mgrid():
    """mgrid without slices is empty, as in NumPy."""
    assert pnp.mgrid[()].shape == np.mgrid[()].shape


def test_lax_broadcasts_axes_of_size_one():
    """lax's elementwise operations broadcast operands of one rank."""
    assert_close(lax.add(pnp.ones((2, 3)), pnp.ones((2, 1))), np.full((2, 3), 2))


def test_lax_dot_of_two_dtypes():
    """lax.dot takes operands of two dtypes, as mixed precision needs."""
    assert_close(
        lax.dot(
            pnp.ones(3, pnp.bfloat16), pnp.ones(3, pnp.float32), preferred_element_type=pnp.float32
        ),
        3,
    )


def test_where_of_reduction_must_be_boolean():
    """Integers as the `where` of a reduction are an error, as in NumPy, not taken as a mask."""
    try:
        pnp.sum(pnp.ones(3), where=pnp.array([0, 2, 5]))
    except (TypeError, ValueError):
        return
    raise AssertionError("no error")
