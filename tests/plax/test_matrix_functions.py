"""`funm` and its relatives, against SciPy."""

import numpy as np
import pytest
import scipy.linalg

import plax
import plax.numpy as pnp
from plax.scipy import linalg
from tests.support import assert_same

A = np.random.default_rng(0).normal(size=(2, 5, 5))


def test_complex_schur_forms_from_real_ones():
    forms = [scipy.linalg.schur(a) for a in A]
    got = linalg.rsf2csf(*(plax.from_numpy(np.stack(x)) for x in zip(*forms, strict=True)))
    expected = zip(*(scipy.linalg.rsf2csf(*form) for form in forms), strict=True)
    assert_same(got, list(map(np.stack, expected)), 1e-12)


def test_a_function_of_a_matrix_is_right_or_nan():
    repeated = scipy.linalg.block_diag(*[[[1, 5], [0, 2]]] * 2, 3)
    jordan = np.eye(5) + np.eye(5, k=1)
    stack = np.stack([A[0], A[1] @ A[1].T, repeated, np.ones((5, 5)), jordan])
    result, error = linalg.funm(plax.from_numpy(stack), pnp.exp, disp=False)
    assert_same(result[:4], scipy.linalg.expm(stack[:4]) + 0j, 1e-9)
    assert pnp.isnan(result[4]).all()
    assert error[0] < 1e-13 and error[4] == np.inf


@pytest.mark.parametrize("count", range(2, 8))
def test_fiedlers_companion(count):
    coefficients = A.reshape(2, -1)[:, :count]
    expected = np.stack(list(map(scipy.linalg.fiedler_companion, coefficients)))
    assert_same(linalg.fiedler_companion(plax.from_numpy(coefficients)), expected)


def test_the_polar_factors_of_a_padded_matrix():
    u, h, _, is_done = plax.lax.linalg.qdwh(plax.from_numpy(A[0]), dynamic_shape=(4, 2))
    assert_same([u[:4, :2], h[:2, :2]], scipy.linalg.polar(A[0, :4, :2]))
    assert is_done and not u[4:].any() and not u[:, 2:].any()
