"""Distributions and sample statistics against SciPy's."""

import inspect
import itertools
import math

import jax.scipy.stats
import numpy as np
import pytest
import scipy.stats

import plax
from plax.errors import ArgumentError, ShapeError
from plax.scipy import stats
from tests.derivatives import check_derivatives
from tests.support import WAYS, assert_same, generator, python

INF, NAN = math.inf, math.nan

# Values of each shape parameter. The first is typical, and some of the rest are invalid.
CONTINUOUS = {
    **{name: [] for name in "norm uniform expon laplace logistic cauchy gumbel_l gumbel_r".split()},
    "truncnorm": [[-1.5, -INF, 2, 30], [2.5, INF, 31]],
    "gamma": [[2.5, 1, 0.5, -1]],
    "chi2": [[3, 2, 1]],
    "beta": [[2, 1, 0.5], [3.5, 1, 0]],
    "t": [[4, 0.5, 1e9, INF, -1]],
    "gennorm": [[3, 0.7, 0]],
    "pareto": [[2.5, -1]],
    "vonmises": [[2, 0, 900, -1]],
    "wrapcauchy": [[0.3, 0.999, 1.5]],
}
DISCRETE = {
    "bernoulli": [[0.3, 0, 1]],
    "binom": [[7, 0, 40], [0.3, 0, 1, -1]],
    "betabinom": [[7, 40], [2.5, 0], [0.5]],
    "nbinom": [[2.5, 1], [0.3, 1]],
    "geom": [[0.3, 2]],
    "poisson": [[2.5, 0, 11, 13, 70, 90, -1]],
}
FAMILIES = CONTINUOUS | DISCRETE
POINTS = [-1e3, -25, -2, 0.5, 0.75, 1.5, 2.5, 3, 5.5, 25, 61.5, NAN]
PROBABILITIES = [1e-12, 0.01, 0.3, 0.5, 0.8, 0.999, -0.1, 1.1]


def wide(*values):
    return [plax.from_numpy(np.array(x, "f8")) for x in values]


def arguments(name, key):
    if name in DISCRETE:
        values, placing = [-3, 1, 2, 3, 8, 30], [[1]]
    else:
        values, placing = POINTS, [[0.5], [2, -1]]
    if key in ("ppf", "isf"):
        values = PROBABILITIES if name in DISCRETE else [*PROBABILITIES, 0, 1]
    axes = [*([] if key == "entropy" else [values]), *FAMILIES[name], *placing]
    return np.array(list(itertools.product(*axes))).T


@pytest.mark.parametrize("name", FAMILIES)
def test_every_function_is_scipys(name):
    family = getattr(stats, name)
    for key in family.__all__:
        args = arguments(name, key)
        with np.errstate(all="ignore"):
            want = getattr(getattr(scipy.stats, name), key)(*args)
        got = np.asarray(getattr(family, key)(*wide(*args)))
        # SciPy takes some logarithms of a value that has underflowed.
        want = np.where((want == -INF) & (got < -400), got, want)
        np.testing.assert_allclose(got, want, 1e-9, 1e-14, err_msg=key)


@pytest.mark.parametrize("name", [*FAMILIES, "dirichlet", "multinomial", "multivariate_normal"])
def test_functions_take_jaxs_arguments(name):
    theirs, ours = getattr(jax.scipy.stats, name), getattr(stats, name)
    for key in (key for key in dir(theirs) if not key.startswith("_")):
        wanted, taken = (inspect.signature(getattr(x, key)).parameters for x in (theirs, ours))
        pairs = [[(x.name, x.default) for x in names.values()] for names in (wanted, taken)]
        assert pairs[1][: len(wanted)] == pairs[0]


@pytest.mark.parametrize("name", CONTINUOUS)
def test_density_has_derivatives_and_compiles(name):
    # At the location, where formulae often have a seam.
    x = 0.5 if name in "norm logistic cauchy t gennorm vonmises truncnorm".split() else 1.75
    point = wide(4 if name == "pareto" else x, *(v[0] for v in CONTINUOUS[name]), 0.5, 2)
    logpdf = getattr(stats, name).logpdf
    check_derivatives(lambda *args: [logpdf(*args)], point, generator(name), 1)
    args = arguments(name, "logpdf").astype("f4")
    assert_same(plax.jit(plax.vmap(logpdf))(*args), logpdf(*args))


LIMITS = {
    "the far tail's slope": (stats.norm.logcdf, [-1e3], 1000.001),
    "outside the support": (lambda a: stats.gamma.logpdf(-1.0, a), [2.0], 0),
    "an open end": (lambda s: stats.truncnorm.logpdf(1.0, -INF, 0.5 * INF * s, 0, s), [1.0], 0),
    "the whole line": (lambda s: stats.norm.cdf(INF, 0, s), [1.0], 0),
    "a certain trial": (lambda p: stats.bernoulli.logpmf(0, p), [0.0], -1),
    "no events": (lambda mu: stats.poisson.logpmf(0, mu), [0.0], -1),
    "no concentration": (lambda kappa: stats.vonmises.logpdf(1.0, kappa), [0.0], math.cos(1)),
    "the median": (stats.gennorm.cdf, [0.0, 2.0], 1 / math.sqrt(math.pi)),
    "a huge square": (stats.cauchy.logpdf, [1e30], -2e-30),
}


@pytest.mark.parametrize("name", LIMITS)
def test_slope_at(name):
    function, args, expected = LIMITS[name]
    np.testing.assert_allclose(plax.grad(function)(*args), expected, 1e-5)


def test_tails_that_underflow_keep_their_logarithms():
    tails = stats.gumbel_r.logsf(500.0), stats.laplace.logcdf(-500.0), stats.expon.logcdf(50.0)
    np.testing.assert_allclose(tails, [-500, -500 - math.log(2), -math.exp(-50)], 1e-6)


def test_counts_and_python_numbers_are_not_rounded_to_half_precision():
    p = plax.numpy.bfloat16(0.5)
    masses = (
        stats.binom.logpmf(np.int32([1000, 1001]), 1001, p),
        stats.geom.logpmf(70_001, np.float16(2**-14)),
    )
    assert_same(masses[0], scipy.stats.binom.logpmf([1000, 1001], 1001, 0.5).astype(p.dtype), 0)
    assert_same(masses[1], scipy.stats.geom.logpmf(70_001, 2**-14).astype("f2"))
    assert_same(stats.sem(np.resize(np.float16([-300, 300]), 90_000)), np.float16(1))


def test_a_distribution_imports_as_a_module():
    code = "import plax.scipy.stats.norm; from plax.scipy.stats.norm import cdf; print(cdf(x=0))"
    assert python(code).stdout == "0.5\n"


RNG = generator("stats")
X, MEAN, ROOT = RNG.normal(size=(4, 3)), RNG.normal(size=3), RNG.normal(size=(4, 3, 3))
COV = ROOT @ ROOT.mT + np.eye(3)
SIMPLEX = RNG.dirichlet([1, 1, 1], 4)
COUNTS = np.array([[1, 2, 3], [6, 0, 0], [1, 1, 1]])
TIES = np.array([[3, 1, 1, 7, 3], [2, NAN, 2, NAN, NAN], [5, 4, 3, 2, 1]])

# Each is a function of `stats`, ours or SciPy's, and its arguments.
CALLS = [
    (lambda s, *args: s.multivariate_normal.logpdf(*args), X, MEAN, COV[0]),
    (lambda s, *args: s.multivariate_normal.pdf(*args), X, MEAN, 2.0),
    (lambda s, *args: s.dirichlet.logpdf(*args), SIMPLEX.T, [0.5, 1, 4]),
    (lambda s, *args: s.dirichlet.pdf(*args), SIMPLEX[0, :2], [0.5, 1, 4]),
    (lambda s, p: s.multinomial.logpmf(COUNTS, 6, p), SIMPLEX[:3]),
    (lambda s, x: s.sem(x), X),
    (lambda s, x: s.sem(x, 1, 0, "omit", keepdims=True), TIES),
    (lambda s, x: s.mode(x, 1)[0], TIES),
    (lambda s, x: s.mode(x, 1, "omit")[1].astype("f8"), TIES),
    (lambda s, x: s.mode(x, None, keepdims=True)[0], TIES),
    (lambda s, x: s.rankdata(x, axis=0), TIES),
    *(
        (lambda s, x, method=method: s.rankdata(x, method, nan_policy="omit"), TIES)
        for method in "average min max dense ordinal".split()
    ),
    (lambda s, x, y: s.gaussian_kde(x).logpdf(y), X.T, COV[0]),
    (lambda s, x, w: s.gaussian_kde(x, "silverman", w)(x), X[:, 0], SIMPLEX[:, 0]),
    (lambda s, x: s.gaussian_kde(x, 0.5).integrate_box_1d(-1, 0.25), X[:, 0]),
    (lambda s, x, *args: s.gaussian_kde(x).integrate_gaussian(*args), X.T, MEAN, COV[0]),
    (lambda s, x: s.gaussian_kde(x).integrate_kde(s.gaussian_kde(x * 2)), X.T),
    (lambda s, x: s.gaussian_kde(x, lambda kde: 1 / kde.n).inv_cov, X.T),
]


@pytest.mark.parametrize("row", range(len(CALLS)))
def test_call_is_scipys(row):
    function, *args = CALLS[row]
    want = np.asarray(function(scipy.stats, *args), "f8")
    for way in (WAYS["eager"], WAYS["interpreted"]):
        assert_same(way(lambda *args: function(stats, *args))(*wide(*args)), want, 1e-10)


def test_multivariate_normal_takes_a_batch_of_covariances_and_has_derivatives():
    logpdf, point = stats.multivariate_normal.logpdf, wide(X, MEAN, COV)
    want = [scipy.stats.multivariate_normal.logpdf(x, MEAN, c) for x, c in zip(X, COV, strict=True)]
    assert_same(plax.jit(logpdf)(*point), np.array(want))
    check_derivatives(lambda *args: [logpdf(*args)], point, generator("normal"))


def test_shares_that_sum_to_one_only_roughly():
    """Their rounding must not be multiplied by the total, and they keep their own slopes."""
    shares, counts = np.array([0.1, 0.3, 0.6]), np.array([1_000_500, 2_999_000, 6_000_500])
    calls = [
        (lambda s, p: s.multinomial.logpmf(counts, 10**7, p), counts / shares),
        (lambda s, x: s.dirichlet.logpdf(x, counts), (counts - 1) / shares),
    ]
    for function, slopes in calls:
        got = plax.value_and_grad(lambda p, function=function: function(stats, p))(shares)
        assert_same(got, (np.float32(function(scipy.stats, shares)), slopes.astype("f4")), 1e-4)


def test_a_kernel_estimate_far_from_zero_and_in_its_upper_tail():
    data = (X[:, 0] + 1e5).astype("f4")
    ours, theirs = stats.gaussian_kde(data), scipy.stats.gaussian_kde(data.astype("f8") - 1e5)
    assert_same(ours.logpdf(1e5 + 1), theirs.logpdf(1).astype("f4"))
    tail = scipy.stats.norm.sf(8, theirs.dataset, theirs.covariance**0.5).mean()
    np.testing.assert_allclose(ours.integrate_box_1d(1e5 + 8, INF), tail, 1e-3)


def test_a_kernel_estimate_is_a_pytree_and_can_be_sampled():
    kde = stats.gaussian_kde(X.T[:2], weights=SIMPLEX[:, 0])
    samples = plax.jit(lambda kde, key: kde.resample(key, (20_000,)))(kde, plax.random.key(0))
    spread = np.cov(X.T[:2], aweights=SIMPLEX[:, 0], ddof=0) + np.asarray(kde.covariance)
    np.testing.assert_allclose(np.cov(samples), spread, atol=0.05 * spread.max())


ERRORS = [
    (ShapeError, "norm.logpdf: cannot broadcast", lambda: stats.norm.logpdf(X, X.T)),
    (ArgumentError, "gamma.pdf: missing .* 'a'", lambda: stats.gamma.pdf(X)),
    (ShapeError, "use plax.numpy.diag", lambda: stats.multivariate_normal.pdf(X, MEAN, MEAN)),
    (ShapeError, "dirichlet.logpdf: alpha", lambda: stats.dirichlet.logpdf(X, MEAN)),
    (ShapeError, "multinomial.logpmf: x and p", lambda: stats.multinomial.logpmf(COUNTS, 6, X.T)),
    (ArgumentError, "mode: nan_policy", lambda: stats.mode(X, nan_policy="raise")),
    (ArgumentError, "rankdata: method", lambda: stats.rankdata(X, "first")),
    (ArgumentError, "gaussian_kde: bw_method", lambda: stats.gaussian_kde(X.T, "wide")),
    (ShapeError, "columns of length 3", lambda: stats.gaussian_kde(X.T).logpdf(X)),
]


@pytest.mark.parametrize(("error", "message", "call"), ERRORS)
def test_error(error, message, call):
    with pytest.raises(error, match=message):
        call()


def test_a_check_for_nan_gives_the_public_name():
    with plax.debug.checks(), pytest.raises(plax.errors.NaNError, match=r"^dirichlet\.pdf: "):
        stats.dirichlet.pdf(np.array([0.5, 0.5]), np.array([-1.0, 1.0]))
