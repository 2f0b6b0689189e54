"""Special functions against SciPy: over their whole range, at their edges, and their slopes."""

import itertools
import math

import numpy as np
import pytest
import scipy.special
import scipy.stats

import plax
import plax.numpy as pnp
import txpr
from plax import lax
from plax.errors import ArgumentError, DerivativeError, DTypeError, ShapeError
from plax.scipy import special
from tests.derivatives import check_derivatives
from tests.support import WAYS, assert_same, generator
from txpr.primitives.special.rules import Special

INF, NAN = math.inf, math.nan

WIDE = [1e-20, 1e-3, 0.3, 0.75, 1.25, 3.5, 7.9, 8.1, 12.5, 19.5, 20.5, 33.3, 1e3, 1e20]
REALS = [*WIDE, *(-x for x in WIDE[:-2]), 0, -0.0, 1, 2, -1, -2, INF, NAN]
LINE = [*REALS, -1e3, -INF]
SHAPES = [1e-3, 0.1, 0.5, 1, 2.5, 9.5, 29, 33, 95, 110, 2000]
UNIT = [0, 1e-30, 1e-6, 0.01, 0.2, 0.499, 0.5, 0.51, 0.8, 0.99, 1, -0.5, 1.5, NAN]
SIGNED = [0, 0.5, 1, 3, -0.5, -1, NAN]
PLANE = [complex(x, y) for x in (-7.3, -0.6, 0, 0.4, 3, 15) for y in (-4, -1e-3, 0.7, 9)]

# Each function is tried on every combination of its arguments.
GRIDS = {
    "gammaln": [REALS],
    "gamma": [LINE],
    "gammasgn": [LINE],
    "loggamma": [REALS],
    "digamma": [LINE],
    "polygamma": [[0, 1, 2, 5], [*WIDE[1:-1], -0.3, -10.2, -500.7, 0, -2, INF]],
    "zeta": [[0.5, 1, 1.01, 2, 3, 4.5, 30], [*WIDE[2:], -0.3, -10.2, 0, -2, INF]],
    "betaln": [[*SHAPES[:8], -0.3, 0], [*SHAPES[:8], 1e12, 1e30]],
    "beta": [[0.1, 2.5, 9.5, -0.3, -3], [0.2, 1, 2, 12.25, -1.5]],
    "poch": [[0, 0.5, 3, 20, -3, -2.5], [0, 0.25, 1, 2, 5, -1, -3.25]],
    "comb": [[0, 1, 10, 30, 5.5, -1], [0, 1, 3, 11, -1]],
    "factorial": [[0, 1, 5, 12, 2.5, 30, 200, -1]],
    "gammainc": [[*SHAPES, 0, -1, INF], [*SHAPES, 1.4, 4, 80, 1900, 0, -1, INF, NAN]],
    "gammaincc": [[*SHAPES, 1e-8, 0], [*SHAPES, 1.4, 4, 80, 2100, 0, INF]],
    "betainc": [[*SHAPES[1:], -1], SHAPES[1:], UNIT],
    "betaincc": [[0.5, 33], [2.5, 110], UNIT],
    "hyp1f1": [[0.5, 2, -3], [1.5, 20, -2], [0, 0.3, 4, 50, -0.3, -9, -3e3]],
    **{name: [LINE] for name in "erf erfc erfcx ndtr log_ndtr expit i0e i1e dawsn entr".split()},
    **{name: [[*WIDE[:-2], 0, -3.5, 90, NAN]] for name in "i0 i1 exp1 expi spence".split()},
    **{name: [UNIT] for name in "ndtri logit".split()},
    **{name: [SIGNED, [*SIGNED, 1e-30]] for name in "xlogy xlog1py rel_entr kl_div".split()},
    **{name: [[0, 0.5, 1, 30], [0, 1e-9, 0.1, 2, -1]] for name in ("boxcox", "boxcox1p")},
    "hyp2f1": [[0.5, -2], [1.25, 3], [2.1, 6.5], [0, 0.3, 0.8, 1, 2, -0.5, -3]],
    "erfinv": [UNIT],
    "expn": [[0, 1, 2, 7, 60, -1], [0, 1e-3, 0.9, 1.1, 20, -1]],
    "sici": [[*WIDE[:-2], 4.1, 0, -3.5, -9, INF]],
    "fresnel": [[*WIDE[:8], 0.99, 0, -3.5, INF]],
    "owens_t": [[0, 0.1, 1.5, -4, 9], [0, 1e-3, 0.9, 1, -3, 200, INF]],
}
COMPLEX = "wofz loggamma gamma".split()
ROWS = [*GRIDS.items(), *((name, [PLANE]) for name in COMPLEX)]


def grid(axes, dtype):
    columns = np.array(list(itertools.product(*axes))).T
    return list(columns.astype(np.result_type(dtype, 1j) if columns.dtype.kind == "c" else dtype))


def assert_close(got, want, dtype):
    """Relatively, however small. An exponential multiplies a rounding error by its argument."""
    limits = np.finfo(dtype)
    for a, b in zip(plax.tree.leaves(got), plax.tree.leaves(want), strict=True):
        assert np.finfo(a.dtype).bits == limits.bits
        with np.errstate(all="ignore"):
            b = b.astype(a.dtype)
            slack = limits.eps * (
                200 + 20 * np.abs(np.nan_to_num(np.log(np.abs(b)), False, 0, 0, 0))
            )
        is_close = np.isclose(np.asarray(a), b, slack, 1e4 * limits.tiny, equal_nan=True)
        assert is_close.all(), (np.flatnonzero(~is_close), np.asarray(a)[~is_close], b[~is_close])


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("name", "axes"), ROWS, ids=[name for name, _ in ROWS])
def test_values_and_edges_are_scipys(name, axes, dtype, monkeypatch):
    function, arrays = getattr(special, name), grid(axes, dtype)
    with np.errstate(all="ignore"):
        want = getattr(scipy.special, name)(*(x.astype(np.result_type(x, "f8")) for x in arrays))
    arrays = [plax.from_numpy(x) for x in arrays]
    assert_close(function(*arrays), want, dtype)
    if dtype == "float32":
        assert_close(plax.jit(function)(*arrays), want, dtype)
    else:  # the same formulae, without the time that compiling takes
        for primitive in txpr.primitive.PRIMITIVES.complete().values():
            if isinstance(primitive, Special):
                monkeypatch.setattr(primitive, "shortcut", None)
        assert_close(function(*arrays), want, dtype)


def wide(*values):
    return [plax.from_numpy(np.array(x, np.result_type(np.array(x), "f8"))) for x in values]


# Points in each branch of a formula, and on the seams between branches.
SMOOTH = {
    "gammainc": [[0.05, 1, 3, 3, 20, 150, 150], [0.5, 2, 1, 9, 18, 150, 170]],
    "gammaincc": [[0.05, 2], [0.5, 9]],
    "betainc": [[0.5, 2, 3, 40], [1.5, 3, 1, 50], [0.2, 0.9, 0.5, 0.45]],
    "hyp1f1": [[0.5, -2, 1], [1.5, 3, 2], [2, 1, -5]],
    "zeta": [[1.5, 3], [0.7, 12]],
    "betaln": [[2, 9, 8, 0.5], [2, 30, 8, 1e6]],
    "beta": [[2, -0.5], [3, 1.25]],
    "poch": [[0, 3, 3, 20], [1.5, 0, 2, 0.5]],
    "comb": [[6, 7], [3, 2]],
    "gamma": [[1, 3, 8, -2.5]],
    "loggamma": [[2 + 1j, -3.5 - 2j]],
    "log_ndtr": [[-40, -6, 0, 3]],
    "logit": [[0.1, 0.25, 0.5]],
    "xlogy": [[0, 2], [3, 1]],
    "xlog1py": [[0, 2], [3, 0]],
    "rel_entr": [[1, 0.2], [1, 3]],
    "boxcox": [[2, 2, 1], [0, 1.5, 2]],
    "spence": [[0.2, 0.5, 1, 2, 7]],
    "owens_t": [[0, 1, 2, 1], [0.5, 1, 3, 0]],
    "fresnel": [[0, 1, -2.5]],
    "sici": [[0.5, 4, -9]],
    "wofz": [[0, 1 - 1j]],
    **{name: [[0, 0.5, -3]] for name in "i0 i1 dawsn".split()},
    **{name: [[0.5, -3, 20, 50]] for name in "i0e i1e".split()},
}


@pytest.mark.slow
@pytest.mark.parametrize("name", SMOOTH)
def test_derivatives_by_every_argument(name):
    def function(*args):
        return plax.tree.leaves(getattr(special, name)(*args))

    # The second order of the long loops is slow to interpret, and comes from the same rule.
    order = 1 if name in ("betainc", "hyp1f1", "gammaincc") else 2
    check_derivatives(function, wide(*SMOOTH[name]), generator(name), order)


def test_derivatives_of_the_gamma_distribution_by_its_shape():
    a, quantile = grid([[0.05, 1, 7, 150], [1e-9, 0.3, 0.6, 0.999]], "f8")
    x, step = scipy.special.gammaincinv(a, quantile), 1e-6 * a
    slope = scipy.special.gammaincinv(a + step, quantile) - scipy.special.gammaincinv(
        a - step, quantile
    )
    slope /= 2 * step
    np.testing.assert_allclose(lax.random_gamma_grad(*wide(a, x)), slope, 1e-6)
    density = scipy.stats.gamma.pdf(x, a)
    np.testing.assert_allclose(lax.igamma_grad_a(*wide(a, x)), -slope * density, 1e-6)
    check_derivatives(
        lambda *x: [lax.random_gamma_grad(*x)], wide(a[5:], x[5:] + 1), generator(""), 1
    )


def slope(function, position=0):
    return plax.grad(function, position)


# Where the obvious formula gives NaN, zero or noise.
LIMITS = {
    "log_ndtr's slope": (slope(special.log_ndtr), [-1e4], 1e4),
    "log_ndtr's curvature": (slope(slope(special.log_ndtr)), [-1e4], -1),
    "erfcx's slope": (slope(special.erfcx), [1e4], -1e-8 / math.sqrt(math.pi)),
    "betaln by the huge argument": (slope(special.betaln, 1), [2.0, 1e12], -2e-12),
    "poch at a pole": (slope(special.poch), [-2.0, 3.5], math.sqrt(math.pi)),
    "xlogy at two zeros": (slope(special.xlogy, 1), [0.0, 0.0], 0),
    "i0's slope": (slope(special.i0), [1e-10], 5e-11),
    "i0e's slope": (slope(special.i0e), [1e6], -0.5e-9 / math.sqrt(2 * math.pi)),
    "i0 at infinity": (special.i0, [-INF], INF),
    "lgamma at minus infinity": (lax.lgamma, [-INF], INF),
    "gammainc's slope at 0": (slope(special.gammainc, 1), [1.0, 0.0], 1),
    "betainc's slope at 1": (slope(special.betainc, 2), [3.0, 1.0, 1.0], 3),
    "a sample whose density underflows": (lax.random_gamma_grad, [1.0, 1e4], 9.787656),
    "a sample of 0": (lax.random_gamma_grad, [0.01, 0.0], 0),
    "gammainc for a huge shape": (special.gammainc, [2.0**40, 2.0**40 - 5 * 2.0**20], 2.866404e-7),
    "betainc for huge shapes": (special.betainc, [2.0**50, 2.0**50, 0.5], 0.5),
    "trigamma far below 0": (lambda x: special.polygamma(1, x), [-1e6 - 0.5], math.pi**2 - 1e-6),
    "Riemann's zeta": (special.zeta, [2.0], math.pi**2 / 6),
    "hyp1f1 past an overflow": (special.hyp1f1, [1.0, 2.0, -100.0], 0.01),
    "hyp1f1 where its series cancels": (special.hyp1f1, [-60.5, 1.0, 60.0], -3.101777e11),
    "entr's slope at 0": (slope(special.entr), [0.0], INF),
    "the cosine integral at minus infinity": (lambda x: special.sici(x)[1], [-INF], NAN),
}


@pytest.mark.parametrize("name", LIMITS)
def test_limit(name):
    function, args, expected = LIMITS[name]
    np.testing.assert_allclose(function(*map(np.float32, args)), expected, 2e-5)


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_whole_numbers_are_exact(way):
    def counts(n):
        return (
            special.factorial(n),
            special.comb(12, n),
            special.poch(2, n),
            special.gammaln(n[1:3]),
        )

    expected = [[1, 1, 2, 720], [1, 12, 66, 924], [1, 2, 6, 5040], [0, 0]]
    assert [x.tolist() for x in way(counts)(np.array([0, 1, 2, 6]))] == expected


def test_arguments_that_are_not_arrays():
    a = np.float32([2.5, 9])
    assert_same(special.multigammaln(a, 3), scipy.special.multigammaln(a, 3).astype("f4"))
    assert_same(special.comb(np.array([0, 5]), 3, repetition=True), np.float32([0, 35]))
    assert_same(special.bernoulli(12), scipy.special.bernoulli(12).astype("f4"))
    assert_same(special.softmax(np.zeros((2, 2))), np.full((2, 2), 0.25, "f4"))


def test_recurrences():
    z = np.array([0, 1e-9, -2.5, 2.404825557695773, 17, 45, -1e4])
    expected = scipy.special.jv(np.arange(4)[:, None], z)
    assert_same(special.bessel_jn(*wide(z), v=3), expected)

    n, m, theta = grid([[0, 1, 4], [-3, -1, 0, 2, 4], [0.7, 3, -2, 4]], "f8")
    n, m, point = n.astype(int), m.astype(int), wide(theta, 0.4)
    check_derivatives(lambda *x: [special.sph_harm_y(n, m, *x)], point, generator("sphere"), 1)
    expected = scipy.special.sph_harm_y(n, m, theta, 0.4)
    assert_same(plax.jit(lambda *x: special.sph_harm_y(*x, n_max=4))(n, m, *point), expected)


def test_spherical_harmonics_at_the_pole_and_at_high_degrees():
    at_pole = plax.grad(lambda theta: special.sph_harm_y(1, 1, theta, 0.0).real)(0.0)
    assert_same(at_pole, np.float32(-math.sqrt(3 / (8 * math.pi))))
    n, m, theta = np.array([0, 20, 400, 400]), np.array([0, -3, 140, 0]), np.float32(0.375)
    assert_same(
        special.sph_harm_y(n, m, theta, 2.0),
        scipy.special.sph_harm_y(n, m, 0.375, 2.0).astype("c8"),
    )
    # The squares over all orders have a known sum. Some start from under 1e-308.
    orders = special.sph_harm_y(2500, np.arange(-2500, 2501), theta, 0.0)
    assert_same(pnp.sum(abs(orders) ** 2), np.float32(5001 / (4 * math.pi)))


@pytest.mark.parametrize("name", ["gammainc", "betaln", "xlogy", "owens_t"])
def test_promotion_and_broadcasting(name):
    function, column = getattr(special, name), np.float32([[0.5], [3]])
    expected = function(column, np.float32([1, 2]))
    assert_same(function(column, np.array([1, 2])), expected)
    assert_same(
        function(column.astype(pnp.bfloat16), np.array([1, 2])), expected.astype(pnp.bfloat16)
    )
    assert function(column, np.zeros(0)).shape == (2, 0)
    assert function(1, 2.0).weak_type


SCORES = np.float32([[0, 1, 900], [-INF, -INF, -INF], [INF, 0, 1], [2, 2, -1]])
WEIGHTS = np.float32([[1, 2, 0], [1, 1, 1], [-1, 1, 1], [1, -3, 0.5]])


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_logsumexp_with_weights_signs_and_complex_scores(way):
    size = np.float32([math.log(1 + 2 * math.e), -INF, INF, math.log(2 * math.e**2 - 0.5 / math.e)])
    signed = way(lambda a, b: special.logsumexp(a, 1, b, False, True))(SCORES, WEIGHTS)
    assert_same(signed, (size, np.float32([1, 0, -1, -1])))
    plain = way(lambda a, b: special.logsumexp(a, 1, b, where=b > 0))(SCORES, WEIGHTS)
    assert_same(plain, np.float32([size[0], -INF, math.log(1 + math.e), 2.0245886]))
    assert np.isnan(way(special.logsumexp)(SCORES[3], None, WEIGHTS[3]))
    z = np.complex64([100 + 1j, 99 - 2j])
    assert_same(way(special.logsumexp)(z), scipy.special.logsumexp(z))


def test_logsumexp_has_a_slope_by_a_zero_weight_and_none_in_an_empty_row():
    def total(a, b):
        return special.logsumexp(special.logsumexp(a, 1, b))

    by_a, by_b = plax.grad(total, (0, 1))(np.float32([[0, 1], [-INF, -INF]]), np.float32([1, 0]))
    assert_same((by_a, by_b), (np.float32([[1, 0], [0, 0]]), np.float32([1, math.e])))
    assert special.logsumexp is plax.nn.logsumexp


ERRORS = [
    (DerivativeError, "polygamma: .* by `m`", lambda: plax.grad(lax.polygamma)(1.0, 2.0)),
    (DerivativeError, "expn: .* by `n`", lambda: plax.grad(special.expn)(1.0, 2.0)),
    (DTypeError, "gammaln: arguments must be floating", lambda: special.gammaln(1j)),
    (DTypeError, "lgamma: the operand must be floating", lambda: lax.lgamma(1)),
    (DTypeError, "i0: the operand must be floating", lambda: pnp.i0(1j)),
    (ShapeError, "betaln: cannot broadcast", lambda: special.betaln(np.ones(2), np.ones(3))),
    (ShapeError, "igamma: cannot broadcast", lambda: lax.igamma(np.ones(2), np.ones(3))),
    (ArgumentError, "factorial: exact=True", lambda: special.factorial(3, exact=True)),
    (ArgumentError, "xlogy: missing", lambda: special.xlogy(1.0)),
]


@pytest.mark.parametrize(("error", "message", "call"), ERRORS)
def test_error(error, message, call):
    with pytest.raises(error, match=message):
        call()
