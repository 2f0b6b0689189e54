"""What an accelerator's libraries and kernels give, beside the NumPy rules."""

import numpy as np
import pytest

import plax
import plax.numpy as xp
from lowering.target import target_for
from plax import lax
from tests.lowering import test_accelerator_forms as forms
from tests.lowering import test_cudnn_attention as attention
from tests.lowering import test_library_calls as calls
from tests.support import assert_same, interpreted


def on_the_device(function, *arrays):
    return plax.device_get(plax.jit(function)(*map(plax.from_numpy, arrays)))


@calls.rows(calls.ON_GPUS)
def test_linear_algebra(row):
    if plax.default_backend() == "tpu" and ("eig " in row or "eigvals" in row):
        pytest.skip("a TPU has no eig")
    function, _, arrays = calls.both_functions(row)
    results = on_the_device(function, *arrays), forms.by_numpy(function, *arrays)
    if "svd" in row or "eig" in row:  # whose order, signs and phases are the library's choice
        results = [[np.sort(abs(x), -1) for x in plax.tree.leaves(each)] for each in results]
    assert_same(*results, 1e-3)


def test_a_matrix_that_fails_gives_nan_and_spares_the_others():
    def factors(a):
        return xp.linalg.cholesky(a[:2]), xp.linalg.eigvalsh(a), xp.linalg.svdvals(a)

    a = np.float32([np.eye(3), -np.eye(3), np.full((3, 3), np.nan), 1e30 * np.eye(3)])
    assert_same(on_the_device(factors, a), forms.by_numpy(factors, a))


def test_a_batch_of_tridiagonal_systems_that_needs_pivots():
    below, above, b = forms.arrays_of("f32[3,6] 1 2", "f32[3,6] 1 2", "f32[3,6,1]")
    system = lax.linalg.tridiagonal_solve, below, 0 * below, above, b
    assert_same(on_the_device(*system), forms.by_numpy(*system), 1e-4)


def test_an_inverse_real_transform_of_any_spectrum():
    (x,) = forms.arrays_of("c64[6,10,9]")
    assert_same(on_the_device(xp.fft.irfftn, x), np.fft.irfftn(x).astype("f4"))


@pytest.mark.parametrize("spec", ["f32[2,99]", "f32[2,40000]", "f64[2,40000]"])
def test_rows_are_ordered_with_their_ties_and_nans(spec):
    def function(x):
        return xp.sort(x), xp.argsort(x), lax.top_k(x, 8), lax.top_k(x, 50, largest=False)

    x = forms.with_ties(spec)
    forms.assert_same_bits(
        plax.tree.leaves(on_the_device(function, x)), forms.by_numpy(function, x)
    )


def test_the_gradient_of_a_set_goes_to_the_update_that_won():
    def function(x, at, new):
        return forms.with_gradient(lambda x, new: x.at[at].set(new))(x, new)

    arrays = forms.arrays_of("f32[50,4]", "i32[9000] 0 50", "f32[9000,4]")
    assert_same(on_the_device(function, *arrays), forms.by_numpy(function, *arrays))


@pytest.mark.parametrize("count", [1, 2])
def test_a_ragged_product_and_its_gradients(count):
    def function(x, w, sizes):
        return forms.with_gradient(lambda x, w: lax.ragged_dot(x, w, sizes))(x, w)

    if plax.device_count() < count:
        pytest.skip(f"needs {count} devices")
    mesh = plax.make_mesh((count,), ("rows",), (plax.sharding.AxisType.Auto,))
    arrays = *forms.arrays_of("f32[70,3]", "f32[4,3,2]"), np.int32([35, 0, 1, 32])
    sharded = plax.device_put(arrays, plax.NamedSharding(mesh, plax.P("rows")))
    got = plax.device_get(plax.jit(function)(*sharded))
    assert_same(got, forms.by_numpy(function, *arrays), 1e-5)


@pytest.mark.parametrize("name", attention.FUSED)
def test_fused_attention(name):
    if not target_for(plax.devices()[0].backend).has_fused_attention:
        pytest.skip("needs an NVIDIA GPU from Ampere on, and cuDNN 9.11")
    attend, _, sizes = attention.FUSED[name]
    function, arrays = attention.with_gradient(attend), attention.operands(name, **sizes)
    assert "__cudnn$fmha" in plax.jit(function).lower(*arrays).as_text()
    expected = attention.exactly(interpreted(function), arrays)
    attention.assert_near(on_the_device(function, *arrays), expected)
