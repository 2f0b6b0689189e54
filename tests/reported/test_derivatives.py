"""Known pitfalls: derivatives at kinks, ties, zeros and infinities."""

import math

import numpy as np
import pytest

import plax
import plax.numpy as pnp
from tests.reported.support import assert_close


def test_pow_zero_base_integer_exponents():
    """A polynomial written with an array of integer powers has its usual derivatives at zero."""
    coeffs, powers = np.float32([5, 3, 2, 7]), np.int32([0, 1, 2, 3])

    def poly(x):
        return pnp.sum(coeffs * x**powers)

    assert_close(plax.grad(poly)(pnp.float32(0)), 3)
    assert_close(plax.grad(plax.grad(poly))(pnp.float32(0)), 4)


def test_max_min_ties_grad():
    """Tied extrema share the gradient evenly, so identities built from max and min keep slope 1."""
    assert_close(plax.grad(lambda x: pnp.maximum(x, x))(2.0), 1)
    assert_close(plax.grad(lambda x: pnp.maximum(x, 0) + pnp.minimum(x, 0))(0.0), 1)
    x = np.float32([[4, 1, 4, 4], [0, 2, 0, 1]])
    assert_close(
        plax.grad(lambda x: pnp.max(x, axis=1).sum())(x), [[1 / 3, 0, 1 / 3, 1 / 3], [0, 1, 0, 0]]
    )
    assert_close(plax.grad(pnp.min)(x), [[0, 0, 0, 0], [0.5, 0, 0.5, 0]])


def test_max_many_ties_half():
    """The float16 gradient of max still sums to 1 when there are more ties than float16
    can count.
    """
    for n in (5000, 2**17):
        g = plax.grad(pnp.max)(pnp.full((n,), 3, pnp.float16))
        assert g.dtype == np.float16
        assert_close(np.asarray(g).sum(dtype=float), 1, rtol=1e-2)


def test_softplus_derivatives_at_zero():
    """Smooth functions built from max and abs have their true derivatives at the hidden kink."""
    for f in (plax.nn.softplus, lambda x: pnp.logaddexp(x, 0.0)):
        for want in (0.5, 0.25, 0.0, -0.125):
            f = plax.grad(f)
            assert_close(f(0.0), want, atol=1e-6)
    assert_close(plax.grad(plax.nn.log_sigmoid)(0.0), 0.5)


def test_squared_norm_grad_at_zero():
    """The square of the Euclidean norm has gradient zero at the origin."""
    g = plax.grad(lambda x: pnp.linalg.norm(x) ** 2)
    assert_close(g(np.float32([3, -4])), [6, -8])
    assert_close(g(np.float32([0, 0])), [0, 0])


def test_prod_with_zeros_grad():
    """Each first or second derivative of prod is the product of the remaining entries, zeros
    included.
    """
    x = np.float32([[2, 5, 7], [4, 0, 3], [0, 6, 0]])
    assert_close(
        plax.grad(lambda x: pnp.prod(x, axis=1).sum())(x), [[35, 14, 10], [0, 12, 0], [0, 0, 0]]
    )
    assert_close(plax.hessian(pnp.prod)(x[2]), [[0, 0, 6], [0, 0, 0], [6, 0, 0]])


def test_expm1_tail_grad():
    """The slope of expm1 keeps its relative accuracy where the value has rounded to -1."""
    x = np.float32([-1, -12, -25, -70])
    assert_close(plax.grad(lambda x: pnp.expm1(x).sum())(x), np.exp(x.astype(float)))


def test_divide_denominator_grad_range():
    """The slope of a/b in b is right whenever it is representable, even if b*b is not."""
    a, b = np.float32([6e24, 6e-24]), np.float32([2e24, 2e-24])
    g = plax.grad(lambda b, a: pnp.sum(a / b))
    for f in (g, plax.jit(g)):
        assert_close(f(b, a), [-1.5e-24, -1.5e24])


@pytest.mark.parametrize("hidden, kw", [(-np.inf, {}), (500.0, {"where": np.bool([1, 0, 1])})])
def test_masked_softmax_grad(hidden, kw):
    """Entries masked by -inf or by where= get zero gradient and leave the others finite."""
    x = np.float32([0, hidden, np.log(3)])
    assert_close(plax.grad(lambda x: plax.nn.logsumexp(x, **kw))(x), [0.25, 0, 0.75])
    assert_close(plax.grad(lambda x: plax.nn.softmax(x, **kw)[0])(x), [0.1875, 0, -0.1875])
    assert_close(plax.grad(lambda x: plax.nn.log_softmax(x, **kw)[0])(x), [0.75, 0, -0.75])


def test_logsumexp_fully_masked_row_grad():
    """A row that is entirely -inf adds nothing to the gradient of a nested logsumexp."""
    table = np.float32([[0, 1], [-np.inf, -np.inf]])

    def f(t):
        return plax.nn.logsumexp(plax.nn.logsumexp(table + t, axis=1))

    assert_close(f(2.0), 2 + np.log(1 + np.e))
    assert_close(plax.grad(f)(2.0), 1)


def test_where_unselected_branch_grad():
    """A branch that where does not select cannot put NaN into the gradient."""

    def f(x):
        return pnp.where(x > 1, pnp.sqrt(x), 3 * x).sum()

    x = np.float32([-4, 0, 16])
    assert_close(plax.jacfwd(f)(x), [3, 3, 0.125])
    assert_close(plax.grad(f)(x), [3, 3, 0.125])


def test_softplus_curvature_far_out():
    """The curvature of softplus is the same at 20 and at -20."""
    assert_close(
        plax.vmap(plax.grad(plax.grad(plax.nn.softplus)))(np.float32([-20, 20])),
        [math.exp(-20)] * 2,
        rtol=1e-3,
    )


def test_complex_abs_grad_at_infinity():
    """The slope of abs at a complex infinity is its direction."""
    assert_close(plax.grad(pnp.abs)(np.complex64(np.inf)), 1)


def test_squareplus_far_from_zero():
    """Squareplus is 0 at minus infinity, so its slope is too. (JAX has NaN for both.)"""
    assert_close(plax.jvp(plax.nn.squareplus, (-np.inf,), (1.0,))[1], 0)
