"""Known pitfalls: linear algebra and its derivatives."""

import numpy as np

import plax
import plax.numpy as pnp
from plax import lax
from plax.experimental.ode import odeint
from tests.reported.support import assert_close, assert_close_or_nan, normal


def by_eigh(f, a):
    w, v = pnp.linalg.eigh(a)
    return (v * f(w)) @ v.T


def test_det_3x3_close_rows():
    """The determinant of a 3x3 covariance with a large common part has the right sign and size."""
    a = np.float32(41927 + 4 * np.eye(3))
    assert_close(pnp.linalg.det(a), 16 * (3 * 41927 + 4), rtol=2e-2)


def test_svd_rebuilt_at_repeated_values():
    """A matrix put together again from its SVD has the identity as derivative at equal singular
    values too, or else NaN.
    """
    w = normal(12, 4, 4)

    def f(a):
        u, s, vh = pnp.linalg.svd(a, full_matrices=False)
        return pnp.sum(w * ((u * s) @ vh))

    g = np.asarray(plax.grad(f)(np.diag(np.float32([1, 1, 2, 3]))))
    if np.isfinite(g).all():  # NaN at least says that there is no answer.
        assert_close(g, w, atol=1e-4)


def test_eigh_grad_small_distinct_values():
    """Distinct small eigenvalues keep their vectors' derivatives beside a much greater one."""
    e = np.float32([[0, 1, 0], [1, 0, 0], [0, 0, 0]])

    def f(t):
        v = pnp.linalg.eigh(np.diag(np.float32([1, 2, 2e6])) + t * e)[1][:, 0]
        return v[0] * v[1]

    assert_close(plax.grad(f)(0.0), -1, rtol=1e-3)


def test_expm_long_decay():
    """The exponential of a stable matrix over a very long time is zero."""
    assert_close(
        plax.scipy.linalg.expm(np.float32([[-2, 1], [1, -3]]) * 1e6), np.zeros((2, 2)), atol=1e-30
    )


def test_scan_weight_grad_bfloat16():
    """The gradient of a bfloat16 weight that 1,024 steps of a scan share is the whole sum."""

    def f(w, xs):
        return lax.scan(lambda c, x: (c, w * x), 0, xs)[1].astype(pnp.float32).sum()

    assert_close(
        plax.jit(plax.grad(f))(pnp.ones((), pnp.bfloat16), pnp.ones(1024, pnp.bfloat16)),
        1024,
        rtol=1e-2,
    )


def test_eigh_grad_distinct_small_values():
    """V diag(w) V^T is the matrix itself, so its gradient is exact at diag(1, 2, 2e6), whose
    eigenvalues are distinct.
    """
    g = plax.grad(lambda a: by_eigh(lambda w: w, a)[:2, :2].sum())(np.diag(np.float32([1, 2, 2e6])))
    assert_close(g, [[1, 1, 0], [1, 1, 0], [0, 0, 0]], atol=1e-4)


def test_eigh_matrix_root_grad_at_identity():
    """The gradient of sum(sqrtm(A)) by eigh at the identity is 0.5 everywhere, or NaN, never
    another finite number.
    """
    g = plax.grad(lambda a: by_eigh(pnp.sqrt, a).sum())(np.eye(3, dtype="f"))
    assert_close_or_nan(g, np.full((3, 3), 0.5), atol=1e-5)


def test_eigvalsh_logdet_curvature_at_identity():
    """logdet(I + tE) by eigvalsh is log(1 - t^2), whose second derivative at 0 is -2 (or NaN), not
    0.
    """
    e = np.float32([[0, 1], [1, 0]])

    def logdet(t):
        return pnp.log(pnp.linalg.eigvalsh(pnp.eye(2) + t * e)).sum()

    assert_close_or_nan(plax.grad(plax.grad(logdet))(0.0), -2)


def test_tridiagonal_solve_perturbs_zero_matrix():
    """With perturb_singular, even a matrix of zeros gives no NaN."""
    band = np.zeros(3, np.float32)
    x = lax.linalg.tridiagonal_solve(
        band, band, band, np.ones((3, 1), np.float32), perturb_singular=True
    )
    assert not np.isnan(x).any(), x


def test_odeint_second_derivative():
    """Reverse mode differentiates odeint twice: y(1) = exp(-k)."""

    def end(k):
        return odeint(lambda y, t, k: -k * y, 1.0, pnp.array([0.0, 1.0]), k, rtol=1e-6, atol=1e-6)[
            1
        ]

    assert_close(plax.grad(plax.grad(end))(0.5), np.exp(-0.5), rtol=1e-3)
