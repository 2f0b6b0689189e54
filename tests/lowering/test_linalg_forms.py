"""Both forms of linear algebra, LAPACK's and the accelerators', against the NumPy rules."""

import numpy as np
import pytest

import plax
import plax.numpy as xp
from lowering.pipeline import lower
from lowering.runtime import buffers
from lowering.runtime.client import devices
from lowering.runtime.compile.executable import compile_text
from plax._core.array import from_buffer
from plax.errors import PlatformError
from plax.lax import linalg
from tests.support import assert_same, generator, sample

PLATFORMS = ["cpu", "cuda"]


def run_as(platform, function, a):
    """Lower for `platform`, and run the text on the CPU."""
    module = lower(plax.make_tape(function)(plax.from_numpy(a)), platform)
    assert ("lapack" in module.text) <= (platform == "cpu")
    device = devices("cpu")[0]
    executable = compile_text(module.text, (), module.output_types, device)
    results = zip(executable.run([buffers.put(a, device)]), module.output_types, strict=True)
    return [np.asarray(from_buffer(x, type, False, None)) for x, type in results]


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


@pytest.mark.parametrize("spec", ["f64[2,5,3]", "c128[1,2]", "f32[2,3,0]", "f32[0,2]"])
def test_the_accelerators_direct_forms_give_lapacks_results(spec):
    a = sample(spec, generator(spec))
    assert_same(run_as("cuda", direct, a), direct(plax.from_numpy(a)))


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


@pytest.mark.parametrize("spec", ["f32[1,1]", "c128[13,13]"])
def test_jacobis_eigenvectors_are_exact_to_rounding(spec):
    a = awkward_stack(spec)
    a = a + a.mT.conj()
    v, w = run_as("cuda", linalg.eigh, a)
    assert_unitary(v)
    assert_near(w, np.linalg.eigvalsh(a))
    assert_near(v * w[:, None] @ v.mT.conj(), a)


@pytest.mark.parametrize("spec", ["f32[15,12]", "c128[3,6]"])
def test_jacobis_singular_vectors_are_exact_to_rounding(spec):
    a = awkward_stack(spec)
    u, s, vh = run_as("cuda", linalg.svd, a)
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
        spectra += [xp.linalg.eigvals(a)] if platform == "cpu" else []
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


@pytest.mark.parametrize("name", ["eig", "schur"])
def test_what_only_the_cpu_has_is_refused_by_name(name):
    with pytest.raises(PlatformError, match=f"{name}: only the CPU has it, not cuda"):
        run_as("cuda", getattr(linalg, name), np.eye(2))
