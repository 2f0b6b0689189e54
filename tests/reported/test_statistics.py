"""Known pitfalls: special functions, densities and samplers."""

import math

import numpy as np
import scipy.linalg
import scipy.special
import scipy.stats

import plax
import plax.numpy as pnp
from plax.scipy import special
from tests.reported.support import assert_close, assert_close_or_nan


def test_poisson_logpmf_large_count():
    """The Poisson log mass near a mean of millions is right to a few digits."""
    k, mu = np.float32([1e6, 5001000, 1e7]), np.float32([1e6, 5e6, 1e7])
    assert_close(
        plax.scipy.stats.poisson.logpmf(k, mu),
        scipy.stats.poisson.logpmf(k.astype(float), mu.astype(float)),
        rtol=1e-3,
    )


def test_gamma_logsf_far_tail():
    """The log survival of a gamma variable is finite where the survival underflows, and so is its
    slope.
    """

    def f(x):
        return plax.scipy.stats.gamma.logsf(x, 2.0)

    assert_close(f(120.0), math.log(121) - 120, rtol=1e-4)
    assert_close(plax.grad(f)(120.0), 1 / 121 - 1, rtol=1e-3)


def test_truncnorm_narrow_interval():
    """A normal cut to a very narrow interval is nearly uniform there."""
    a, w = 3.0, 2.0**-20
    assert_close(plax.scipy.stats.truncnorm.pdf(a + w / 2, a, a + w), 1 / w, rtol=1e-3)


def test_gammaln_beside_roots():
    """gammaln keeps its relative accuracy beside its zeros at 1 and 2."""
    x = np.float32([1.00001, 2.00001, 1.9999])
    for f in (plax.scipy.special.gammaln, plax.jit(plax.scipy.special.gammaln)):
        assert_close(f(x), scipy.special.gammaln(x.astype(float)), rtol=1e-3)


def test_bessel_jn_wide_range():
    """bessel_jn is right for small and large arguments without a choice of n_iter."""
    z = np.float32([0.01, 1, 30, 90])
    assert_close(
        plax.scipy.special.bessel_jn(z, v=1)[1], scipy.special.j1(z.astype(float)), atol=1e-5
    )


def test_categorical_bfloat16_logits():
    """Equal bfloat16 logits over 1,000 classes are drawn evenly."""
    draws = plax.random.categorical(
        plax.random.key(0), pnp.zeros(1000, pnp.bfloat16), shape=(2000,)
    )
    assert_close(np.mean(np.asarray(draws) >= 500), 0.5, atol=0.06)


def test_normal_bfloat16_tails():
    """bfloat16 normal draws have mean 0 and reach beyond 3."""
    draws = np.asarray(plax.random.normal(plax.random.key(0), (400000,), pnp.bfloat16)).astype(
        float
    )
    assert_close(np.mean(draws > 3), scipy.stats.norm.sf(3), rtol=0.25)
    assert_close(draws.mean(), 0, atol=0.007)


def test_randint_even_wide_range():
    """randint is even over a range of more than a billion."""
    draws = plax.random.randint(plax.random.key(0), (100000,), 0, 1_700_000_000)
    assert_close(np.mean(np.asarray(draws) < 850_000_000), 0.5, atol=0.01)


def test_hyp1f1_polynomial_like_region():
    """hyp1f1 is right to 1%, or NaN, where its series cancels. (SciPy in float64.)"""
    got = plax.jit(special.hyp1f1)(
        *np.float32([-16.2330322265625, 18.8891658782959, 21.34834098815918])
    )
    assert_close_or_nan(got, 8.612245955e-06, rtol=1e-2)


def test_cosine_integral_at_minus_infinity():
    """Ci(-inf) is NaN, as in SciPy."""
    assert np.isnan(special.sici(np.float32(-np.inf))[1])


def test_erfcx_of_complex():
    """erfcx takes complex arguments."""
    assert_close(pnp.real(special.erfcx(np.complex64(1j))), np.exp(-1), rtol=1e-4)
