"""Each platform's form of linear algebra against the NumPy rules."""

import numpy as np
import pytest

import plax
import plax.numpy as xp
from lowering.emit.emitter import ANY_PLATFORM
from lowering.emit.linalg import gpu
from lowering.runtime.bindings import gpu_libraries
from plax.errors import PlatformError
from plax.lax import linalg
from tests.emitted import lowered, run_as
from tests.support import assert_same, generator, sample

ACCELERATORS = [ANY_PLATFORM, "cuda", "tpu"]
PLATFORMS = ["cpu", *ACCELERATORS]


def direct(a):
    """Results that do not depend on the algorithm, signs and pivots included."""
    square = a @ a.mT.conj() + xp.eye(a.shape[-2])
    return [
        linalg.lu(a),
        linalg.qr(a),
        linalg.qr(a, pivoting=True, full_matrices=False),
        xp.linalg.qr(a, "raw"),
        linalg.cholesky(square),
        xp.linalg.solve(square, a),
        linalg.triangular_solve(square, a.mT, lower=True, conjugate_a=True),
    ]


@pytest.mark.parametrize(
    ("platform", "spec"),
    [
        *((ANY_PLATFORM, spec) for spec in ["f64[2,5,3]", "c128[1,2]", "f32[2,3,0]", "f32[0,2]"]),
        *(("cuda", spec) for spec in ["f64[2,5,3]", "c128[1,2]", "f32[2,3,0]"]),
        ("tpu", "f32[2,4,3]"),
    ],
)
def test_the_accelerators_direct_forms_give_lapacks_results(platform, spec):
    a = sample(spec, generator(spec))
    assert_same(run_as(platform, direct, a), direct(plax.from_numpy(a)))


def awkward_stack(spec):
    """A random matrix, then ones of rank 1 and 0, an identity, and a huge and a tiny one."""
    a = sample(spec, generator(spec))
    far = np.finfo(a.dtype).max ** 0.75
    return np.stack([a, a[:, :1] * a[:1], 0 * a, np.eye(*a.shape, dtype=a.dtype), a * far, a / far])


def assert_unitary(v):
    identity = np.broadcast_to(np.eye(v.shape[-1], dtype=v.dtype), v.shape)
    assert_same(v.mT.conj() @ v, identity, 30 * np.finfo(v.dtype).eps)


def assert_near(got, want):
    """Matrices or rows of values that agree to the rounding of their largest elements."""
    errors, sizes = (abs(x).reshape(len(x), -1).max(1) for x in (got - want, want))
    assert (errors <= 50 * np.finfo(want.dtype).eps * sizes).all()


@pytest.mark.parametrize(
    ("platform", "spec"),
    [
        (ANY_PLATFORM, "f32[1,1]"),
        (ANY_PLATFORM, "c128[13,13]"),
        ("cuda", "c64[5,5]"),
        ("tpu", "f32[6,6]"),
    ],
)
def test_eigenvectors_are_exact_to_rounding(platform, spec):
    a = awkward_stack(spec)
    a = a + a.mT.conj()
    v, w = run_as(platform, linalg.eigh, a)
    assert_unitary(v)
    assert_near(w, np.linalg.eigvalsh(a))
    assert_near(v * w[:, None] @ v.mT.conj(), a)


@pytest.mark.parametrize("spec", ["f32[15,12]", "c128[3,6]"])
@pytest.mark.parametrize(("platform", "reach"), [(ANY_PLATFORM, 0), ("cuda", 1024), ("cuda", 2)])
def test_singular_vectors_are_exact_to_rounding(platform, reach, spec, monkeypatch):
    monkeypatch.setattr(gpu, "_MAX_JACOBI", reach)
    a = awkward_stack(spec)
    u, s, vh = run_as(platform, linalg.svd, a)
    if platform == "cuda":
        reduced = run_as(platform, lambda a: linalg.svd(a, full_matrices=False), a)
        assert_same(reduced, [u[..., : s.shape[-1]], s, vh[:, : s.shape[-1]]])
    assert_unitary(u)
    assert_unitary(vh)
    assert_near(s, np.linalg.svdvals(a))
    assert_near(u[..., : s.shape[-1]] * s[:, None] @ vh[:, : s.shape[-1]], a)


@pytest.mark.parametrize("spec", ["f32[24,20]", "c64[3,6]"])
def test_a_tpus_svd_is_exact_to_rounding_and_has_no_loop_of_its_own(spec):
    a = awkward_stack(spec)
    u, s, vh = np.linalg.svd(a[0], full_matrices=False)
    a = np.concatenate([a, [u * np.geomspace(1, 1e-10, len(s), dtype=s.dtype) @ vh]])
    assert "while" not in lowered("tpu", linalg.svd, a).text
    u, s, vh = run_as("tpu", linalg.svd, a)
    assert_unitary(u)
    assert_unitary(vh)
    assert_near(s, np.linalg.svdvals(a))
    assert_near(u[..., : s.shape[-1]] * s[:, None] @ vh[:, : s.shape[-1]], a)


@pytest.mark.parametrize("spec", ["f32[40,40]", "c64[2,30,30]"])
def test_lapack_makes_the_same_choices_eagerly_and_compiled(spec):
    def iterative(a):
        return linalg.eigh(a), linalg.svd(a[..., :9]), linalg.svd(a), linalg.eig(a), linalg.schur(a)

    a = sample(spec, generator(spec))
    assert_same(run_as("cpu", iterative, a), iterative(a))


@pytest.mark.parametrize("platform", PLATFORMS)
def test_a_failure_is_nan_and_spares_the_other_matrices(platform, capfd):
    def factors(a):
        spectra = [xp.linalg.eigvalsh(a), xp.linalg.svdvals(a)]
        spectra += [xp.linalg.eigvals(a)] if platform in ("cpu", "cuda") else []
        return linalg.cholesky(a[:2]), spectra, xp.isfinite(xp.linalg.inv(a[:3])).all((1, 2))

    a = np.float32([np.eye(3), -np.eye(3), np.ones((3, 3)), np.eye(3), np.eye(3)])
    a[3, 2, 0], a[4, 1, 1] = np.nan, np.inf
    roots, *spectra, is_regular = results = run_as(platform, factors, a)
    assert_same(results, factors(a))
    assert_same(roots, np.float32([np.eye(3), np.tril(np.full((3, 3), np.nan))]))
    assert all(np.isnan(w[3:]).all() and np.isfinite(w[:3]).all() for w in spectra)
    assert is_regular.tolist() == [True, True, False]
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("platform", PLATFORMS)
def test_the_other_triangle_is_not_read(platform):
    def factors(a):
        options = {"symmetrize_input": False}
        solution = linalg.triangular_solve(a, xp.ones(2), lower=True)
        return linalg.cholesky(a, **options), linalg.eigh(a, **options)[1], solution

    a = np.float32([[2, np.nan], [1, 2]])
    for results in (run_as(platform, factors, a), factors(a)):
        assert_same(results, factors(np.tril(a)))


@pytest.mark.parametrize("spec", ["f64[3,5,5]", "c64[4,4]"])
@pytest.mark.parametrize("cusolver", [11600, 11701])
def test_a_gpu_gives_lapacks_eigenvectors(spec, cusolver, monkeypatch):
    def all_forms(a):
        return linalg.eig(a), xp.linalg.eig(a), xp.linalg.eigvals(a)

    monkeypatch.setattr(gpu_libraries, "version_of", lambda library: cusolver)
    a = sample(spec, generator(spec))
    assert_same(run_as("cuda", all_forms, a), all_forms(plax.from_numpy(a)))


@pytest.mark.parametrize("platform", ["cpu", "cuda", ANY_PLATFORM])
@pytest.mark.parametrize("shape", [(2, 5, 1), (5, 2), (2, 2, 1), (1, 2)], ids=str)
def test_tridiagonal_systems_are_solved_with_pivots(platform, shape):
    rng, size = generator(platform), shape[-2]
    below, above, b = (rng.uniform(1, 2, s) for s in (shape[:-1], shape[:-1], shape))
    below[..., 0] = above[..., -1] = np.nan  # which are outside the matrix
    for diagonal in (1e-30, 5):
        on = np.full(shape[:-1], diagonal, "f8")
        a = np.eye(size) * on[..., None]
        a[..., range(1, size), range(size - 1)] = below[..., 1:]
        a[..., range(size - 1), range(1, size)] = above[..., :-1]
        if size > 2:
            a[..., -1, -1] = on[..., -1] = 5
        x = run_as(platform, linalg.tridiagonal_solve, below, on, above, b)
        assert_same(x, np.linalg.solve(a, b))


@pytest.mark.parametrize(
    ("name", "platform", "message"),
    [
        ("schur", "cuda", "schur: only the CPU has it, not cuda"),
        ("eig", "tpu", "eig: only a CPU or a GPU runs it, not tpu"),
    ],
)
def test_what_a_platform_lacks_is_refused_by_name(name, platform, message):
    with pytest.raises(PlatformError, match=message):
        run_as(platform, getattr(linalg, name), np.eye(2))


def test_an_export_for_a_gpu_needs_none_of_jaxlibs_kernels():
    a = np.eye(3, dtype="f4")
    exported = plax.stablehlo.export(direct, a, platform="cuda")
    assert b"cusolver" not in exported and b"cu_lu" not in exported
    with pytest.raises(PlatformError, match="not an export for cuda"):
        plax.stablehlo.export(linalg.eig, a, platform="cuda")
