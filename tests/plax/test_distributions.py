"""Samplers against their distributions: far from the usual parameters, and in their derivatives."""

import numpy as np
import pytest
from scipy import special, stats

import plax
import plax.numpy as pnp
from plax import random
from tests.support import WAYS, assert_same

KEY = random.key(0)
MANY = (20_000,)
INF, NAN = np.inf, np.nan

DISTRIBUTIONS = {
    "gamma": (lambda: random.gamma(KEY, 0.3, MANY, "float64"), stats.gamma(0.3)),
    "tiny loggamma": (lambda: random.loggamma(KEY, 1e-3, MANY), stats.loggamma(1e-3)),
    "beta": (lambda: random.beta(KEY, 0.5, 40, MANY), stats.beta(0.5, 40)),
    "steep normal": (lambda: random.generalized_normal(KEY, 60, MANY), stats.gennorm(60)),
    "wide wald": (lambda: random.wald(KEY, 1e5, MANY), stats.invgauss(1e5)),
    "upper tail": (lambda: random.truncated_normal(KEY, 30, INF, MANY), stats.truncnorm(30, INF)),
    "lower tail": (lambda: random.truncated_normal(KEY, -7, -6, MANY), stats.truncnorm(-7, -6)),
    "large poisson": (lambda: random.poisson(KEY, 1e7, MANY), stats.poisson(1e7)),
    "sliver": (
        lambda: random.truncated_normal(KEY, 2, 2 + 2**-11, MANY),
        stats.truncnorm(2, 2 + 2**-11),
    ),
    "huge gamma": (lambda: random.gamma(KEY, 1e8, MANY), stats.gamma(1e8)),
    "huge poisson": (lambda: random.poisson(KEY, 2.0**30, MANY), stats.poisson(2**30)),
    "large binomial": (lambda: random.binomial(KEY, 1e7, 0.7, MANY), stats.binom(10**7, 0.7)),
}


@pytest.mark.parametrize(("draw", "distribution"), DISTRIBUTIONS.values(), ids=DISTRIBUTIONS)
def test_samples_follow_the_distribution(draw, distribution):
    assert stats.kstest(np.asarray(draw(), np.float64), distribution.cdf).pvalue > 0.01


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_truncated_normal_is_the_quantile_of_a_uniform(dtype, way):
    lower, upper = np.array([[3, 3, -1, -INF, 9], [3.5, INF, 2, -3, 9.5]])
    drawn = way(lambda *limits: random.truncated_normal(KEY, *limits, (20, 5)))(
        pnp.asarray(lower, dtype), pnp.asarray(upper, dtype)
    )
    levels = np.asarray(random.uniform(KEY, (20, 5), dtype), np.float64)
    assert_same(drawn, stats.truncnorm(lower, upper).ppf(levels).astype(dtype))


# Each sampler of floats, with its parameters. Most of these are not exact in a narrow float.
OF_FLOATS = {
    **dict.fromkeys("cauchy exponential gumbel laplace logistic maxwell normal".split(), ()),
    **dict.fromkeys("chisquare gamma generalized_normal loggamma lognormal".split(), (1.7,)),
    **dict.fromkeys("pareto rayleigh t wald".split(), (3.3,)),
    **dict.fromkeys("beta double_sided_maxwell f weibull_min".split(), (0.7, 5.1)),
    "ball": (3,),
    "binomial": (3001, 0.3),
    "dirichlet": (np.float32([0.3, 4.1]),),
    "multinomial": (3001, np.float32([0.3, 0.7])),
    "multivariate_normal": (np.float32([0.1, 9]), np.float32([[2, 0.3], [0.3, 1]])),
    "orthogonal": (2,),
    "triangular": (0.1, 0.2, 3.3),
}


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("name", OF_FLOATS)
def test_narrow_samples_are_those_of_float32_rounded(name, dtype):
    def draw(dtype):
        return getattr(random, name)(KEY, *OF_FLOATS[name], shape=(100, 2), dtype=dtype)

    assert_same(draw(dtype), draw("float32").astype(dtype), 0)


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_narrow_samples_are_not_rounded_onto_an_open_limit(dtype, way):
    def draw(key):
        return random.uniform(key, MANY, dtype), random.truncated_normal(key, 1, 2, MANY, dtype)

    uniform, truncated = (np.asarray(x).astype(float) for x in way(draw)(KEY))
    assert 0 < uniform.min() < 2**-11 and uniform.max() < 1
    assert truncated.min() > 1 and truncated.max() < 2
    assert uniform.mean() == pytest.approx(random.uniform(KEY, MANY).mean().item(), abs=1e-4)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_narrow_parameters_draw_what_float32_would(dtype):
    def draw(p):
        return [
            random.bernoulli(KEY, p[0], MANY),
            random.geometric(KEY, p[0], (99,)),
            random.poisson(KEY, p[0] * 2**10, (99,)),
            *(random.categorical(KEY, p, shape=(99,), replace=r) for r in (True, False)),
            *(random.choice(KEY, p.size, (99,), r, p) for r in (True, False)),
        ]

    p = pnp.full(3000, 1 / 3000, dtype)
    assert_same(draw(p), draw(p.astype("float32")))


@pytest.mark.parametrize("level", [0, 1e8])
def test_equal_logits_are_drawn_evenly(level):
    drawn = random.categorical(KEY, pnp.full(100, level, "bfloat16"), shape=(2000,))
    assert stats.chisquare(np.bincount(drawn, minlength=100)).pvalue > 0.01


def test_chances_finer_than_a_float32_fraction():
    key, shape = random.key(2468), (2**12,)
    assert random.uniform(key, shape).min() == 0
    assert not random.bernoulli(key, 1e-12, shape).any()
    # In float32, the running total would not notice any of the small weights.
    weights = pnp.full(2**17, 2.0**-25).at[0].set(1)
    drawn = np.asarray(random.choice(KEY, weights.size, (10**5,), p=weights))
    assert stats.chisquare(np.bincount(drawn[drawn > 0] % 8)).pvalue > 0.01


@pytest.mark.parametrize("way", ["eager", "compiled"])
@pytest.mark.parametrize(
    ("low", "high", "dtype"),
    [
        (0, 1_700_000_000, "int32"),
        (-(2**31), 10**9, "int32"),
        (5, 4 * 10**9, "uint32"),
        (-(2**62), 2**63 - 1, "int64"),
    ],
)
def test_randint_is_even_over_a_wide_range(low, high, dtype, way):
    draw = WAYS[way](lambda *limits: random.randint(KEY, MANY, *limits, dtype))
    drawn = np.asarray(draw(pnp.asarray(low, dtype), pnp.asarray(high, dtype)))
    assert low <= drawn.min() and drawn.max() < high
    assert (
        stats.kstest(drawn.astype(float), stats.uniform(low, float(high - low)).cdf).pvalue > 0.01
    )
    assert stats.chisquare(np.bincount((drawn % 12).astype(int))).pvalue > 0.001


def test_a_singular_covariance_has_a_root():
    direction = np.float32([1, 2, 3])
    cov = np.outer(direction, direction)
    drawn = random.multivariate_normal(KEY, np.zeros(3), cov, (4,), method="eigh")
    assert_same(drawn, np.outer(drawn[:, 0], direction), 1e-2)


EDGES = [
    (random.gamma, [[0, -0.5, -3, INF, NAN]], [0, NAN, NAN, INF, NAN]),
    (random.poisson, [[0, -1, INF, NAN, 1e30]], [0, -1, 2**31 - 1, -1, 2**31 - 1]),
    (random.binomial, [[5], [0, -0.0, 1, -1, 2, NAN]], [0, 0, 5, NAN, NAN, NAN]),
    (random.binomial, [[0, -1, INF, INF, NAN], [0.5, 0.5, 0.5, 0, 1]], [0, NAN, INF, 0, NAN]),
    (random.multinomial, [[4], [[0, 1, 0]]], [[0, 4, 0]]),
    (random.geometric, [[1, 0]], [1, 2**31 - 1]),
]


@pytest.mark.parametrize("way", ["eager", "interpreted"])
@pytest.mark.parametrize(("draw", "parameters", "expected"), EDGES)
def test_parameters_at_the_edges_and_out_of_range(draw, parameters, expected, way):
    drawn = WAYS[way](lambda *x: draw(KEY, *x))(*map(np.float32, parameters))
    np.testing.assert_array_equal(drawn, expected)


@pytest.mark.parametrize("name", ["gamma", "t", "poisson", "geometric", "bernoulli", "choice"])
def test_empty_draws(name):
    assert getattr(random, name)(KEY, 1, (2, 0)).shape == (2, 0)


def test_randint_reaches_both_ends_of_its_dtype():
    assert set(random.randint(KEY, (99,), 2**32 - 2, 2**32, "uint32").tolist()) == {
        2**32 - 2,
        2**32 - 1,
    }
    assert abs(random.randint(KEY, MANY, -(2**31), 2**31).mean()) < 2**26


def test_a_wide_dtype_keeps_the_digits_of_the_parameters():
    assert random.binomial(KEY, 2**40 + 1, 1.0, dtype="float64").item() == 2**40 + 1
    assert (random.poisson(KEY, 1e12, (20,), "int64") % 2).any()
    assert random.multivariate_normal(
        KEY, np.array([0.1]), 1e-30 * np.eye(1), dtype="float64"
    ).item() == pytest.approx(0.1, 1e-12)


def test_a_gamma_sample_moves_with_its_quantile():
    def draw(a):
        return random.gamma(KEY, a, (6,))

    def slope(a):
        return plax.jacfwd(draw)(a)

    a, step = pnp.float64(1.7), 1e-4
    levels = special.gammainc(1.7, np.asarray(draw(a)))
    below, at, above = (special.gammaincinv(1.7 + h, levels) for h in (-step, 0, step))
    assert_same(slope(a), (above - below) / (2 * step), 1e-6)
    assert_same(plax.jacrev(slope)(a), (above - 2 * at + below) / step**2, 1e-4)
    assert_same(plax.jacrev(lambda a: random.loggamma(KEY, a, (6,)))(a), slope(a) / at)


def test_loggamma_has_a_slope_where_gamma_underflows():
    logs, slopes = plax.jvp(lambda a: random.loggamma(KEY, a, (6,)), (1e-3,), (1.0,))
    assert logs.min() < -200
    np.testing.assert_allclose(slopes, (special.digamma(1.001) - logs) / 1e-3, rtol=1e-4)


SMOOTH = {
    "uniform": lambda x: random.uniform(KEY, (4,), minval=-x, maxval=x * x),
    "truncated": lambda x: random.truncated_normal(
        KEY, x * np.array([-1, 5, -9]), x + np.array([1, INF, -5])
    ),
    "wald": lambda x: random.wald(KEY, x, (4,)),
    "triangular": lambda x: random.triangular(KEY, -x, x * x, 2, (4,)),
    "weibull": lambda x: random.weibull_min(KEY, x, x, (4,)),
    "multivariate": lambda x: random.multivariate_normal(KEY, x * np.ones(2), x + np.eye(2)),
}


@pytest.mark.parametrize("draw", SMOOTH.values(), ids=SMOOTH)
def test_samples_have_derivatives_in_their_parameters(draw):
    x, step = pnp.float64(0.8), 1e-4
    below, at, above = draw(x - step), draw(x), draw(x + step)
    assert_same(plax.jacrev(draw)(x), (above - below) / (2 * step), 1e-6)
    assert_same(plax.jacfwd(plax.jacrev(draw))(x), (above - 2 * at + below) / step**2, 1e-4)


def test_counts_and_choices_are_constants_to_a_derivative():
    def weighted(p):
        return p * random.binomial(KEY, 9, p) + random.categorical(KEY, p * np.ones(2))

    assert plax.grad(weighted)(0.5) == random.binomial(KEY, 9, 0.5)
