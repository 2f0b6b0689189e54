"""plax.numpy.linalg, plax.scipy.linalg and the compositions of plax.lax.linalg."""

import itertools

import numpy as np
import pytest
import scipy.linalg

import plax
import plax.numpy as xp
import txpr
from plax import errors
from tests.derivatives import STEP, check_derivatives, random_like, smooth_part
from tests.support import WAYS, assert_same, generator, python, sample

OURS = {"np": xp, "la": xp.linalg, "sl": plax.scipy.linalg, "lax": plax.lax.linalg}
THEIRS = {"np": np, "la": np.linalg, "sl": scipy.linalg}


def function_of(text, names=OURS):
    """An expression in `a`, `b` and `c`. `H` is the adjoint and `P` makes positive definite."""
    helpers = {"H": lambda x: x.mT.conj(), "P": lambda x: x @ x.mT.conj() + np.eye(x.shape[-1])}
    return eval(f"lambda a=None, b=None, c=None: ({text})", {"inf": np.inf, **helpers, **names})


def arrays_for(text, specs):
    rng = generator(text)
    return [sample(spec, rng) for spec in specs.split()]


def table(*texts):
    rows = [line.split(" | ") for text in texts for line in text.strip().splitlines()]
    return pytest.mark.parametrize("row", rows, ids=lambda row: f"{row[1]} of {row[0]}")


# Operands, our expression, and NumPy's or SciPy's if that differs.
SMOOTH = """
c128[2,3,3] | la.cholesky(P(a)), la.cholesky(P(a), upper=True)
f64[2,1,3,3] f64[2,3,2] | la.solve(a, b), la.solve(a[0], b), la.solve(a, b[0, :, 0])
c128[3,3] c128[2,3,2] | la.solve(a, b), la.inv(a)
f64[2,5,5] | la.det(a), la.det(a[..., :3, :3]), la.det(a[..., :2, :2]), la.slogdet(a)
c128[4,4] | la.det(a), la.slogdet(a)
f64[4,3] | la.qr(a), la.qr(a, "complete"), la.qr(a.T, "r")
c128[3,3] | la.eigvalsh(P(a)), abs(la.eigh(P(a)).eigenvectors)
f64[3,3] | la.eigvalsh(a, "U", symmetrize_input=False) | la.eigvalsh(a, "U")
f64[3,3] | (la.eigvals(a) ** 3).sum().real, la.svdvals(a), abs(la.svd(a + a.T, hermitian=True).U)
c128[2,4,2] | la.pinv(a), la.pinv(a.mT), la.pinv(a @ H(a), rtol=1e-9)
f64[5,3] f64[5,2] | la.lstsq(a, b)[:2], la.lstsq(a, b[:, 0])[:2], la.lstsq(a.T, b[:3])[::3]
c128[3,4] | [la.norm(a, p) for p in (None, "nuc", 1, -1, 2, -2, inf, -inf)]
f64[2,3,4] | [la.norm(a, p, 1, True) for p in (None, 0, 1, 3, -2, 0.5, inf, -inf)], la.norm(a)
f64[2,3,4] | la.norm(a, 1, (2, 0), True), la.vector_norm(a, ord=3), la.matrix_norm(a, keepdims=True)
f64[2,3,3] | [la.cond(a, p) for p in (None, -2, 1, "fro")]
f64[3,3] | [la.matrix_power(a, n) for n in (0, 1, 6, -3)]
f64[4] f64[4,2] f64[2,4] | la.multi_dot([a, b, c, b, c]), la.multi_dot([a, b, c, a])
f64[4,2,2] f64[4] | la.tensorinv(a, 1), la.tensorsolve(a, b), la.tensorsolve(a.T, b, (1, 0))
f64[3,2] f64[3,1] | la.cross(a, b, axis=-2), la.outer(a[0], b[0]), la.trace(a), la.diagonal(a)
c128[3,3] c128[3] | [sl.cho_solve(sl.cho_factor(P(a), lower), b) for lower in (False, True)]
c128[3,3] c128[3,2] | [sl.lu_solve(sl.lu_factor(a), b, trans) for trans in (0, 1, 2)]
c128[3,3] c128[3] | [sl.solve_triangular(P(a), b, trans, True) for trans in "NTC"]
c128[3,3] c128[3] | sl.solve(P(a), b, assume_a="pos"), sl.solve(a, b), sl.inv(a), sl.det(a)
f64[4,3] | sl.lu(a), sl.lu(a.T, True), sl.qr(a, mode="r"), sl.qr(a, mode="economic")
c128[3,3] c128[3,3] | sl.eigh(P(a), P(b), eigvals_only=True), abs(sl.eigh(P(a), P(b))[1])
f64[4] f64[3] | sl.eigh_tridiagonal(a, b, eigvals_only=True, select="i", select_range=(1, 2))
c128[4,4] | sl.hessenberg(a, calc_q=True), sl.qr_multiply(a[:, :2], a)
c128[4,4] | lax.tridiagonal(P(a), lower=False) | sl.lapack.zhetrd(P(a))[:4]
c128[4,3] | sl.polar(a), sl.polar(a.T, "left")
c128[2,2] c128[2,2] | sl.expm_frechet(a, b)
f64[2,3,3] | sl.expm(a * np.asarray([0.5, 2])[:, None, None])
c128[3] c128[2] | sl.toeplitz(a), sl.toeplitz(a, b), sl.hankel(a), sl.hankel(b, a), sl.circulant(a)
f64[3] f64[2,2] | sl.block_diag(b, a, b[0, 0]), sl.companion(a), sl.fiedler(a)
f64[4] | [sl.convolution_matrix(a, n, m) for n in (3, 6) for m in ("full", "same", "valid")]
f64[3,3] f64[3] | lax.cholesky_update(sl.cholesky(P(a)), b) | sl.cholesky(P(a) + np.outer(b, b))
f64[3,2] f64[3,3] | lax.symmetric_product(a, b, alpha=2, beta=3) | 2 * a @ a.T + 3 * b
f64[3,5] f64[5,2] | lax.tridiagonal_solve(*a, b) | sl.lapack.dgtsv(a[0, 1:], a[1], a[2, :-1], b)[3]
c128[4,2] c128[2] | lax.householder_product(a, b) | sl.lapack.zungqr(a, b)[0]
c128[4,2] c128[2,4] | lax.ormqr(a, a[0], b, left=False) | sl.lapack.zunmqr(*"RN", a, a[0], b, 9)[0]
c128[3,3] | sl.sqrtm(a)
f64[3,3] f64[2,2] f64[3,2] | sl.solve_sylvester(a, b, c)
"""
OTHERS = """
f64[4,3] | la.qr(a, "raw"), sl.qr(a, pivoting=True), sl.schur(a[1:]), sl.schur(a[1:], "complex")
f64[0,0] f64[2,0,3] | la.det(a), la.slogdet(a), la.inv(a), la.eigh(a), la.svd(b), la.pinv(b)
f64[3,0] f64[0,5,5] | la.qr(a, "complete"), la.norm(a), la.det(b), la.cholesky(b), la.svd(b)
f64[3,0] f64[3] | la.lstsq(a, b)[::3], la.solve(np.diag(b), a), sl.toeplitz(a[0], b)
i32[3,3] | la.matrix_power(a, 3), la.matrix_power(a, 0), sl.circulant(a[0])
"""


@table(SMOOTH, OTHERS)
def test_values_are_numpys_and_scipys(row):
    specs, text, *other = row
    arrays = arrays_for(text, specs)
    want = function_of(*other or [text], THEIRS)(*arrays)
    for way in ["eager", "compiled"] if text in OTHERS else ["eager"]:
        assert_same(WAYS[way](function_of(text))(*map(plax.from_numpy, arrays)), want, 1e-10)


@table(SMOOTH)
def test_derivatives_match_finite_differences_under_vmap(row):
    specs, text, *_ = row
    rng = generator(text)
    function, point = smooth_part(function_of(text), arrays_for(text, specs))
    direction = random_like(point, rng)
    weights = random_like(plax.eval_shape(function, *point), rng)

    def along(t):
        results = function(*(x + t * d for x, d in zip(point, direction, strict=True)))
        return sum((y * w).real.sum() for y, w in zip(results, weights, strict=True))

    steps = np.array([-STEP, 0, STEP])
    for f in (along, plax.grad(along)):
        tape = plax.make_tape(plax.vmap(plax.value_and_grad(f)))(plax.from_numpy(steps))
        values, slopes = txpr.interpret(tape, steps)
        assert_same(slopes[1], (values[2] - values[0]) / (2 * STEP), 1e-5)


@pytest.mark.parametrize(
    "text",
    [
        "sl.hilbert(4), sl.invhilbert(4), sl.helmert(4), sl.helmert(3, True), sl.hadamard(8)",
        "[f(4, k) for f in (sl.pascal, sl.invpascal) for k in ('symmetric', 'lower', 'upper')]",
        "sl.dft(5), sl.dft(4, 'sqrtn'), sl.leslie(np.arange(3), np.arange(2) + 5)",
    ],
)
def test_patterns_are_scipys(text):
    pairs = zip(function_of(text)(), function_of(text, THEIRS)(), strict=True)
    for got, want in pairs:
        assert_same(got, want.astype(got.dtype))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "int32", "bool"])
def test_narrow_floats_stay_so_and_integers_become_floats(dtype):
    function = function_of(
        "la.cholesky(a), la.solve(a, a), la.det(a), la.svd(a), la.eigh(a), la.qr(a), la.pinv(a), "
        "la.norm(a), la.slogdet(a), sl.expm(a), sl.lu(a)"
    )
    result = dtype if "float" in dtype else "float32"
    want = plax.tree.map(lambda x: x.astype(result), function(xp.eye(4)))
    assert_same(function(xp.eye(4, dtype=dtype)), want)


def test_rank_counts_against_a_relative_or_an_absolute_tolerance():
    a = xp.diag(xp.array([100, -10, 0.5, 0]))
    rank = xp.linalg.matrix_rank
    assert (rank(a), rank(a, 0.05), rank(a, tol=0.05), rank(a, hermitian=True)) == (3, 2, 3, 3)
    assert rank(xp.stack([a, a]), xp.array([0.5, 0.001])).tolist() == [1, 3]
    assert (rank(xp.zeros(3)), rank(a[0]), rank(a[:0]), xp.linalg.lstsq(a, a)[2]) == (0, 1, 0, 3)
    assert xp.linalg.lstsq(a, a, numpy_resid=True)[1].shape == (0,)


def test_least_squares_leaves_a_small_residual_however_ill_conditioned():
    a = np.vander(np.linspace(0, 1, 40), 7).astype("f4")
    b = a.sum(1)
    assert abs(a @ xp.linalg.lstsq(a, b)[0] - b).max() < 5e-6


def test_singular_matrices_give_infinity_or_nan():
    function = function_of(
        "np.isfinite(la.inv(a)).all(), la.det(a), la.slogdet(a), la.cond(a, 1), la.cond(0 * a), "
        "sl.sqrtm(0 * a).real, sl.expm(a * 1e6)[0, 0], sl.solve_sylvester(a, -a, a)[0, 0]"
    )
    want = [False, *np.float32([0, 0, -np.inf, np.inf, np.inf]), np.zeros((4, 4), "f4")]
    assert_same(WAYS["interpreted"](function)(xp.ones((4, 4))), [*want, *np.float32([np.nan] * 2)])


def test_a_singular_matrix_may_have_a_square_root_or_none():
    roots = plax.scipy.linalg.sqrtm(xp.stack([xp.ones((4, 4)), xp.eye(4, k=1)]))
    assert_same(roots, np.complex64([np.full((4, 4), 0.5), np.full((4, 4), np.nan)]), 1e-3)


def test_a_perturbed_tridiagonal_system_has_a_finite_solution():
    solve, ones = plax.lax.linalg.tridiagonal_solve, xp.ones(2)
    assert not xp.isfinite(solve(ones, ones, ones, xp.eye(2))).any()
    assert xp.isfinite(solve(ones, ones, ones, xp.eye(2), perturb_singular=True)).all()
    for band in (0 * ones, 1e-35 * ones):
        assert xp.isfinite(solve(band, band, band, xp.eye(2), perturb_singular=True)).all()


@pytest.mark.parametrize("way", ["eager", "compiled"])
@pytest.mark.parametrize(
    ("dtype", "scale"), [("f4", 1e36), ("f4", 1e-36), ("f8", 1e300), ("f2", 1e4)]
)
def test_norms_stay_in_range(way, dtype, scale):
    function = function_of("la.norm(a), la.norm(a, 3), la.norm(a * 1j, -2)")
    x = xp.array([3 * scale, 4 * scale], dtype)
    norms, slope = WAYS[way](lambda x: (function(x), plax.grad(xp.linalg.norm)(x)))(x)
    np.testing.assert_allclose([float(y) / scale for y in norms], [5, 91 ** (1 / 3), 2.4], 1e-3)
    assert_same(slope, np.array([0.6, 0.8], dtype))


def test_an_infinite_complex_vector_has_an_infinite_norm():
    assert xp.linalg.norm(xp.array([complex(np.inf, 1), 1])) == np.inf


def test_a_determinant_stays_in_range():
    assert_same(xp.linalg.det(xp.diag(xp.array([1e30, 1e30, -1e-30, 1e-30]))), np.float32(-1))


@pytest.mark.parametrize("order", [None, 1, 3, -1, np.inf])
def test_norms_are_flat_at_the_origin(order):
    for x in [xp.zeros(3)] if order == 3 else [xp.zeros(3), xp.zeros((2, 2), "complex64")]:
        assert_same(plax.grad(lambda x: xp.linalg.norm(x, order))(x), x)


@pytest.mark.parametrize(
    "a",
    [
        np.arange(16.0).reshape(4, 4),
        np.eye(5, k=1),
        np.diag([0, 1j, 2, 2]),
        np.diag([0.0, 0, 3, 3])[::-1],
        np.zeros((4, 4)),
        np.ones((3, 3)),
    ],
)
def test_determinant_has_derivatives_at_singular_matrices(a):
    check_derivatives(lambda a: [xp.linalg.det(a)], [plax.from_numpy(a)], generator("det"))


def test_determinant_has_a_third_derivative_at_the_identity():
    e = plax.from_numpy(sample("f64[4,4]", generator("det")))
    third = plax.grad(plax.grad(plax.grad(lambda t: xp.linalg.det(xp.eye(4) + t * e))))
    assert_same(third(xp.float64(0)), -6 * np.poly(e)[3], 1e-10)


@pytest.mark.parametrize("way", ["eager", "compiled"])
def test_small_determinants_keep_their_digits_and_their_range(way):
    det, rng = WAYS[way](xp.linalg.det), generator("det")
    close = (sample("f64[50,3,3]", rng) + 1e3).astype("f4")
    error = abs(det(close) / np.linalg.det(close.astype("f8")) - 1)
    assert (error < 4e-7 * np.linalg.cond(close.astype("f8"))).all()
    whole = sample("i32[50,3,3]", rng) // 3
    assert det(whole).tolist() == np.linalg.det(whole).round().tolist()
    for sizes in itertools.permutations([1e30, 1e-30, -1e25]):
        np.testing.assert_allclose(det(np.float32(np.diag(sizes))[::-1]), 1e25, 1e-6)
    np.testing.assert_allclose(det(np.float32(np.diag([1e-22, 1e-22, 1e30, 1]))), 1e-14, 1e-4)


@pytest.mark.parametrize("way", ["eager", "compiled"])
@pytest.mark.parametrize("spec", ["f32[3,3]", "c128[3,3]"])
def test_results_scale_with_a_huge_or_a_tiny_matrix(way, spec):
    function = WAYS[way](
        function_of(
            "np.sort(abs(la.eigvals(a))), la.eigvalsh(a), la.svdvals(a), la.qr(a).R, "
            "(lambda t, z: z @ t @ H(z))(*sl.schur(a)), sl.solve_sylvester(a, a, a) @ a"
        )
    )
    a = sample(spec, generator(spec))
    want = function(plax.from_numpy(a))
    for power in (-0.8, -0.5, 0.35, 0.5, 0.96):
        scale = 2.0 ** int(np.finfo(a.dtype).maxexp * power)
        assert_same([np.asarray(x) / scale for x in function(plax.from_numpy(a * scale))], want)


@pytest.mark.parametrize("scale", [2.0**-80, 2.0**80])
def test_least_squares_has_its_gradient_at_any_scale(scale):
    gradient = plax.grad(function_of("la.lstsq(a[:, 1:], a[:, 0])[0].sum()"))
    a = sample("f32[4,3]", generator("lstsq"))
    assert_same(gradient(a * scale) * scale, gradient(a))


@pytest.mark.parametrize("name", ["cg", "bicgstab", "gmres"])
def test_an_iterative_solution_is_right_or_nan(name):
    solve = plax.jit(lambda a: getattr(plax.scipy.sparse.linalg, name)(a, xp.ones(3))[0])
    a = np.float32([[4, 1, 0], [1, 3, 1], [0, 1, 2]])
    for scale in (1e-30, 1e30):
        assert_same(solve(a * scale) * scale, np.linalg.solve(a, np.ones(3, "f4")), 1e-4)
    assert np.isnan([solve(0 * a), solve(np.where(a == 3, np.nan, a))]).all()


@pytest.mark.parametrize(
    ("a", "dtype", "want"),
    [
        (np.array([[-2, 1], [1, -3]]) * 1e6, "f4", np.zeros((2, 2))),
        (np.array([[-2, 9], [-9, -3]]) * 1e30, "c8", np.zeros((2, 2))),
        (np.array([[-1, 1], [3, -3]]) * 1e7, "f8", [[0.75, 0.25]] * 2),
        ([[-1e8, 0], [1e8, -1]], "f4", [[0, 0], [1 / np.e, 1 / np.e]]),
        ([[1, 1e8], [0, -1]], "f4", [[np.e, 1e8 * np.sinh(1)], [0, 1 / np.e]]),
        ([[0, 1e9], [-1e9, 0]], "f4", np.full((2, 2), np.nan)),
    ],
)
def test_the_exponential_of_a_large_matrix_is_right_or_nan(a, dtype, want):
    np.testing.assert_allclose(plax.scipy.linalg.expm(xp.array(a, dtype)), want, 1e-5)


def test_the_root_of_a_negative_eigenvalue_is_the_principal_one():
    stack = sample("f32[20,3,3]", generator("sqrtm"))
    want = [scipy.linalg.sqrtm(a.astype("f8")) for a in stack]
    np.testing.assert_allclose(plax.scipy.linalg.sqrtm(stack), want, atol=1e-3)


def test_a_derivative_that_does_not_exist_is_nan():
    squares = plax.grad(plax.grad(lambda t: xp.linalg.norm(t * xp.ones(2)) ** 2))
    assert np.isnan(squares(0.0))
    for text in ("sl.hessenberg(np.triu(a))", "sl.polar(a[:2] / 7)[1]"):
        assert np.isnan(plax.jvp(function_of(text), [xp.ones((3, 3))], [xp.eye(3)])[1]).any()


def test_complete_qr_of_a_triangle_has_the_reduced_ones_gradient():
    gradients = [
        plax.grad(lambda a, mode=mode: xp.linalg.qr(a, mode).Q[:, :2].sum())(xp.eye(4, 2))
        for mode in ("reduced", "complete")
    ]
    assert_same(*gradients)


@pytest.mark.parametrize("text", ["la.solve(a, b)", "sl.solve(a, b, assume_a='pos')"])
def test_the_gradient_of_a_solution_costs_one_more_substitution(text):
    gradient = plax.grad(lambda a, b: function_of(text)(a, b).sum())
    lowered = plax.jit(gradient).lower(xp.eye(5), xp.ones(5)).as_text()
    assert (lowered.count("trf_ffi"), lowered.count("trsm_ffi")) == (1, 4)


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        ("la.inv(a)", errors.ShapeError, r"inv: expected a square matrix.*f32\[2,3\]"),
        ("la.svd(b)", errors.ShapeError, r"svd: expected a matrix.*f32\[3\]"),
        ("la.eig(a)", errors.ShapeError, "eig: expected a square"),
        ("la.solve(a @ a.T, b)", errors.ShapeError, r"solve: the right-hand side f32\[3\]"),
        ("la.solve(np.ones((2, 1, 1)), np.ones((3, 1, 1)))", errors.ShapeError, "solve: cannot"),
        ("la.lstsq(a, b)", errors.ShapeError, "lstsq: .* as many rows"),
        ("la.qr(a, 'thin')", errors.ArgumentError, "qr: mode cannot be 'thin'"),
        ("la.svd(a, subset_by_index=(1, 3))", errors.ArgumentError, "svd: subset_by_index"),
        ("la.norm(b, 'fro')", errors.ArgumentError, "norm: the order of a vector norm"),
        ("la.norm(a, 3)", errors.ArgumentError, "norm: the order of a matrix norm"),
        ("la.norm(a[None], 2)", errors.ShapeError, "norm: needs one axis or two"),
        ("la.norm(a, axis=2)", errors.AxisError, "norm: axis 2"),
        ("la.cond(a[:0])", errors.ShapeError, "cond: an empty matrix"),
        ("la.cross(a.T, a.T)", errors.ShapeError, "cross: axis -1 must have size 3"),
        ("la.multi_dot([a, b, a])", errors.ShapeError, "multi_dot: expected"),
        ("la.tensorinv(a, 1)", errors.ShapeError, "tensorinv: the first 1"),
        ("sl.solve_triangular(a.T @ a, b, 3)", errors.ArgumentError, "solve_triangular: trans"),
        ("sl.hadamard(3)", errors.ArgumentError, "hadamard: the size must be a power of two"),
        ("lax.lu_pivots_to_permutation(b, 3)", errors.DTypeError, "indices must be"),
        ("lax.tridiagonal_solve(b, b, b, a)", errors.ShapeError, "tridiagonal_solve: the diag"),
        ("la.qr(a, 'raw')", errors.DerivativeError, 'qr: mode="raw" has no derivative'),
        ("sl.schur(a @ a.T)", errors.DerivativeError, "schur: it has no derivative"),
    ],
)
def test_bad_input_is_explained(text, error, message):
    with pytest.raises(error, match=message):
        plax.vjp(function_of(text), xp.ones((2, 3)), xp.ones(3))


def test_lapack_loads_only_when_needed_and_without_jax():
    code = """
        import sys, plax, plax.numpy as np
        plax.jit(plax.grad(np.linalg.norm))(np.ones(3))
        print("scipy" in sys.modules, "plax.numpy.linalg._solving" in sys.modules)
        print(plax.jit(np.linalg.inv)(np.eye(1) * 2), "jax" in sys.modules)
        import jax
        print(jax.numpy.linalg.inv(jax.numpy.eye(1) * 4))
    """
    assert python(code).stdout == "False False\n[[0.5]] False\n[[0.25]]\n"
