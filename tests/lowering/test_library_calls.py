"""Each call of an accelerator's library, beside the one that JAX emits for the same function."""

import re
import types

import jax
import numpy as np
import pytest

import plax
from lowering.runtime.bindings import gpu_libraries
from tests.calls_of_jax import custom_calls, text_of_jax
from tests.emitted import lowered, run_as, run_with_models
from tests.support import assert_same, generator, sample


@pytest.fixture
def cusolver(monkeypatch):
    """Set the version that both believe cuSOLVER to have."""

    def install(version):
        monkeypatch.setattr(gpu_libraries, "version_of", lambda library: version)
        versions = types.SimpleNamespace(cusolver_get_version=lambda: version)
        monkeypatch.setattr("jax._src.lax.linalg.cuda_versions", versions)
        jax.clear_caches()

    return install


def positive(a):
    return a @ a.mT.conj() + np.eye(a.shape[-1], dtype=a.dtype)


def tridiagonal(px, a, b):
    return px.lax.linalg.tridiagonal_solve(a.at[..., 0].set(0), a + 9, a.at[..., -1].set(0), b)


FUNCTIONS = {
    "cholesky": lambda px, a: px.numpy.linalg.cholesky(positive(a)),
    "lu": lambda px, a: px.lax.linalg.lu(a),
    "solve": lambda px, a: px.numpy.linalg.solve(a, a.mT),
    "qr": lambda px, a: px.numpy.linalg.qr(a),
    "complete qr": lambda px, a: px.numpy.linalg.qr(a, "complete"),
    "pivoted qr": lambda px, a: px.lax.linalg.qr(a, pivoting=True),
    "eigh": lambda px, a: px.numpy.linalg.eigh(a),
    "upper eigh": lambda px, a: px.lax.linalg.eigh(a, lower=False),
    "svd": lambda px, a: px.numpy.linalg.svd(a),
    "reduced svd": lambda px, a: px.numpy.linalg.svd(a, full_matrices=False),
    "svdvals": lambda px, a: px.lax.linalg.svd(a, full_matrices=False, compute_uv=False),
    "eig": lambda px, a: px.numpy.linalg.eig(a),
    "eigvals": lambda px, a: px.numpy.linalg.eigvals(a),
    "left eig": lambda px, a: px.lax.linalg.eig(a),
    "tridiagonal": tridiagonal,
    "approx_max_k": lambda px, a: px.lax.approx_max_k(a, 3),
    "approx_min_k": lambda px, a: px.lax.approx_min_k(a, 2, recall_target=0.8),
}
ON_GPUS = """
    cholesky f32[3,3]; cholesky c128[2,3,3]; lu f64[2,4,3]; lu c64[2,4]; solve f32[2,3,3]
    qr f32[2,5,3]; qr c64[2,4]; complete qr f64[5,3]; pivoted qr f32[2,4,3]
    eigh f32[2,3,3]; upper eigh c128[3,3]
    svd f32[2,4,3]; reduced svd c64[3,5]; reduced svd f64[40,33]; svdvals f32[2,40,50]
    reduced svd f64[1025,2]; reduced svd c128[2,2,1025]; svdvals f32[2,1025]
    eig f64[2,4,4]; eig c64[3,3]; eigvals f32[3,3]; left eig f64[3,3]; left eig c64[2,3,3]
    tridiagonal f32[5] f32[5,1]; tridiagonal c128[2,4] c128[2,4,3]
"""
ON_TPUS = """
    lu f32[2,4,3]; solve c64[3,3]; qr f32[2,5,3]; eigh f32[2,3,3]; eigh c64[3,3]
    approx_max_k f32[2,300]; approx_min_k bf16[300]
"""


def rows(table):
    return pytest.mark.parametrize("row", [x.strip() for x in re.split("[;\n]", table.strip())])


def both_functions(row):
    specs = re.findall(r"\w+\[.*?\]", row)
    function, rng = FUNCTIONS[row.partition(specs[0])[0].strip()], generator(row)
    arrays = [sample(spec, rng) for spec in specs]
    return (lambda *x: function(plax, *x)), (lambda *x: function(jax, *x)), arrays


def assert_same_calls(platform, row):
    ours, theirs, arrays = both_functions(row)
    expected = custom_calls(text_of_jax(platform, theirs, *arrays))
    assert expected and custom_calls(lowered(platform, ours, *arrays).text) == expected


@rows(ON_GPUS)
def test_the_calls_on_a_gpu_are_jaxs(row, cusolver):
    cusolver(11701)
    for platform in ("cuda", "rocm"):
        assert_same_calls(platform, row)


@rows("eig f64[2,4,4]; eigvals c64[3,3]")
def test_an_older_cusolver_leaves_eig_to_the_host(row, cusolver):
    cusolver(11600)
    assert_same_calls("cuda", row)


@rows(ON_TPUS)
def test_the_calls_on_a_tpu_are_jaxs(row):
    assert_same_calls("tpu", row)


@rows(ON_GPUS)
def test_both_give_the_cpus_results_on_the_models_of_the_calls(row, cusolver):
    cusolver(11701)
    ours, theirs, arrays = both_functions(row)
    expected = ours(*map(plax.from_numpy, arrays))
    by_jax = run_with_models(text_of_jax("cuda", theirs, *arrays), *arrays)
    assert_same(run_as("cuda", ours, *arrays), by_jax)
    # The libraries may choose other signs and phases.
    assert_same(plax.tree.map(abs, by_jax), plax.tree.map(abs, expected))


@rows(
    "cholesky f32[4,3,3]; lu f32[4,2,4,3]; svdvals f32[4,2,1025]; tridiagonal f32[4,5] f32[4,5,2]"
)
def test_a_batch_may_be_sharded_as_in_jax(row):
    ours, theirs, arrays = both_functions(row)
    text = lowered("cuda", ours, *arrays, count=4).text
    expected = custom_calls(text_of_jax("cuda", theirs, *arrays), ())
    assert custom_calls(text, ()) == expected
