"""Derivatives of spectra at tied and at widely spread values: right, or else NaN."""

import numpy as np
import pytest

import plax
import plax.numpy as xp
from tests.derivatives import check_derivatives, smooth_part
from tests.plax.test_linalg import OURS, function_of
from tests.support import WAYS, assert_same, generator, sample


def by_eigh(f, a):
    w, v = xp.linalg.eigh(a)
    return v * f(w) @ v.T.conj()


def by_eig(f, a):
    w, v = xp.linalg.eig(a)
    return (v * f(w) @ xp.linalg.inv(v)).real


def by_svd(f, a):
    u, s, vh = xp.linalg.svd(a, full_matrices=False)
    return u * f(s) @ vh


def largest(a):
    w, v = xp.linalg.eigh(a)
    return v[:, xp.argsort(-w)][:, 0] ** 2


NAMES = {**OURS, "plax": plax, **{f.__name__: f for f in (by_eigh, by_eig, by_svd, largest)}}


def with_values(values, dtype="f8"):
    """A diagonal matrix, whose ties are exact, and a full one, whose ties are within rounding."""
    turn = np.linalg.qr(sample(f"f64[{len(values)},{len(values)}]", generator("turn")))[0]
    return [np.diag(values).astype(dtype), (turn * values @ turn.T).astype(dtype)]


@pytest.mark.parametrize(
    ("text", "values", "order"),
    [
        ("la.eigh(a)[1][:, -1] ** 2, (la.eigh(a)[0] ** 2).sum()", [1, 1, 3], 1),
        ("plax.jit(la.eigh)(a)[1].T[::-1][0] ** 2, (la.eigvals(a) ** 2).sum()", [1, 1, 3], 1),
        ("(lambda u, s, vh: (u * s)[:, :1] @ vh[:1])(*la.svd(a))", [0, 0, 3], 1),
        ("la.svd(a[:, 1:]).U[:, 0] ** 2, la.lstsq(a + np.eye(3), np.ones(3))[0]", [0, 0, 3], 1),
        ("(lambda u: u @ u.T)(la.svd(np.vstack([a, a])).U[:, 3:])", [2, 2, 2], 1),
        ("la.eigvalsh(a)[-1], la.eigh(a)[0].max(), la.norm(a, 2)", [1, 1, 3], 2),
        ("la.cond(a)", [1, 2, 2, 3], 2),
        ("sl.polar(a), la.pinv(a), la.norm(a, 'nuc')", [2, 2, 2], 2),
        ("sl.polar(a[:2] * 1j)[0], la.norm(a[:, :2], 'nuc')", [2, 2, 2], 2),
    ],
)
def test_derivatives_that_avoid_tied_vectors_are_right(text, values, order):
    for a in with_values(values):
        check_derivatives(*smooth_part(function_of(text, NAMES), [a]), generator(text), order)


def test_unused_vectors_of_a_matrix_of_low_rank_may_be_left_out_by_any_means():
    x = sample("f64[5,2]", generator("rank"))
    check_derivatives(*smooth_part(largest, [x @ x.T]), generator("rank"), 1)


@pytest.mark.parametrize(
    ("text", "same", "values"),
    [
        ("by_eigh(np.sqrt, a)", "sl.sqrtm(a).real", [1, 1, 1]),
        ("by_eigh(lambda w: w - 1, a)", "a", [1, 1, 3]),
        ("by_eigh(np.exp, a)", "sl.expm(a)", [0, 0, 1]),
        ("by_eigh(np.exp, a)", "sl.expm(a)", [1e-3, 1e-3, 1]),
        ("by_eig(np.square, a)", "a @ a", [1, 1, 3]),
        ("by_svd(abs, a)", "a", [1, 1, 2]),
        ("by_svd(lambda s: s, np.vstack([a, 0 * a]) + a[0, 1])", "np.vstack([a, 0 * a]) + a[0, 1]", [0, 1, 2]),
        ("by_svd(lambda s: s, a + a[0, 1] * 1j).imag", "0 * a + a[0, 1]", [0, 1, 2]),
        ("la.eigh(a)[1] * la.eigvalsh(a) @ la.eigh(a)[1].T", "a", [1, 1, 3]),
        ("plax.grad(lambda a: np.log(la.eigvalsh(a)).sum())(a)", "la.inv(a)", [1, 1, 1]),
        ("plax.grad(lambda a: (la.svdvals(a) ** 2).sum())(a)", "2 * a", [1, 1, 3]),
        ("(la.eigvals(a + np.eye(3, k=1)) ** 2).sum().real", "(a * a).sum() + 2 * np.trace(a, 1)", [1, 1, 3]),
    ],
)  # fmt: skip
def test_derivatives_through_tied_vectors_are_right_or_nan(text, same, values):
    ours, exact = (lambda a, t=t: function_of(t, NAMES)((a + a.T) / 2) for t in (text, same))
    for a in with_values(values, "f4"):
        want = plax.jacfwd(exact)(a)
        for jacobian in (plax.jacfwd, plax.jacrev):
            got = np.asarray(jacobian(ours)(a))
            assert_same(np.where(np.isnan(got), want, got), want, 1e-3)


@pytest.mark.parametrize("way", ["eager", "compiled"])
def test_a_tie_spares_the_other_matrices_of_a_stack(way):
    stack = np.float32([np.diag([1, 1, 3]), np.diag([1, 2, 3])])
    both = lambda f: plax.grad(lambda a: plax.vmap(f)(a).sum())  # noqa: E731
    gradient = WAYS[way](both(lambda a: by_eigh(lambda w: w, a)))(stack)
    assert_same(gradient, np.float32([np.full((3, 3), np.nan), np.ones((3, 3))]))


@pytest.mark.parametrize("through", [by_eigh, by_svd, by_eig])
@pytest.mark.parametrize(
    ("values", "dtype"), [([1, 2, 2e6], "f4"), ([1e-20, 3e-20, 1], "f4"), ([1, 2, 1e30], "f8")]
)
def test_small_values_beside_a_large_one_are_not_tied(through, values, dtype):
    a = plax.from_numpy(np.diag(values).astype(dtype))
    rebuilt = lambda a: through(lambda w: w, a)[:2, :2].sum()  # noqa: E731
    for jacobian in (plax.jacfwd, plax.jacrev):
        assert_same(jacobian(rebuilt)(a), np.pad(np.ones((2, 2), dtype), (0, 1)))


@pytest.mark.parametrize("method", ["eigh", "svd"])
def test_normal_vectors_have_the_gradient_of_their_covariance(method):
    def draw(cov, count):
        return plax.random.multivariate_normal(
            plax.random.key(0), xp.zeros(3), cov, (count,), method=method
        )

    weights = np.float32([[1, 2, 0], [2, -1, 1], [0, 1, 3]])
    for cov in [np.eye(3), *with_values([1, 1, 3])]:
        slopes = plax.grad(lambda c: ((x := draw(c, 40_000)) @ weights * x).sum(1).mean())(cov)
        np.testing.assert_allclose(slopes, weights, atol=0.1)
    untied = with_values([1, 2, 4])[1]
    function = smooth_part(lambda c: draw(c + c.T, 2), [untied])
    check_derivatives(*function, generator(method))
