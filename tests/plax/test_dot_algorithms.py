"""What each dot algorithm rounds."""

import ml_dtypes
import numpy as np
import pytest

import plax
from plax import lax
from plax.errors import ArgumentError

# Each of its three bits after the first needs another part in bfloat16.
X = 1 + 2**-9 + 2**-12 + 2**-21
# What each preset keeps of it.
KEPT = {
    "BF16_BF16_F32": 1,
    "BF16_BF16_BF16": 1,
    "F16_F16_F32": 1 + 2**-9,
    "TF32_TF32_F32": 1 + 2**-9,
    "BF16_BF16_F32_X3": 1 + 2**-9 + 2**-12,
    **dict.fromkeys(["BF16_BF16_F32_X6", "BF16_BF16_F32_X9", "TF32_TF32_F32_X3"], X),
    **dict.fromkeys(["DEFAULT", "F32_F32_F32", "F64_F64_F64"], X),
}


@pytest.mark.parametrize("way", [lambda f: f, plax.jit], ids=["eager", "jit"])
def test_products_and_their_gradients_round_as_the_preset_says(way):
    def results(x):
        products = {p: lambda w, x=x, p=p: lax.dot(x, w, p) for p in KEPT}
        both = {p: plax.value_and_grad(f)(np.ones(1)) for p, f in products.items()}
        return both, [lax.dot(x * np.inf, x, p) for p in KEPT]

    both, infinite = way(results)(np.float32([X]))
    assert {p: (y.item(), slope.item()) for p, (y, slope) in both.items()} == {
        p: (kept, kept) for p, kept in KEPT.items()
    }
    assert all(y == np.inf and y.dtype == np.float32 for y in infinite)


def test_the_sums_have_the_algorithms_dtype_and_the_result_that_of_the_factors():
    x = np.float32([2**24, 1, -(2**24)])
    assert lax.dot(x, np.ones(3), "F64_F64_F64") == 1
    assert lax.dot(np.float32([256, 1]), np.ones(2), "BF16_BF16_BF16") == 256
    half = np.float16([2048, 1])
    assert lax.dot(half, half, "F32_F32_F32").dtype == np.float16
    algorithm = lax.DotAlgorithm(np.float16, np.float16, np.float32)
    assert lax.dot(half, np.ones(2, "f2"), algorithm, np.float32) == 2049


def test_the_option_reaches_numpy_and_leaves_integers_exact():
    with plax.default_matmul_precision("BF16_BF16_F32"):
        assert plax.numpy.einsum("i,i", np.float32([X]), np.ones(1)) == 1
        assert plax.numpy.array([257]) @ plax.numpy.array([1]) == 257


def test_float8_algorithms_take_only_float8():
    x, y = np.array([3], ml_dtypes.float8_e4m3fn), np.array([7], ml_dtypes.float8_e5m2)
    assert lax.dot(x, y, "ANY_F8_ANY_F8_F32", np.float32) == 21
    with pytest.raises(ArgumentError, match="multiplies float8"):
        lax.dot(x, np.ones(1), "ANY_F8_ANY_F8_F32")
    with pytest.raises(ArgumentError, match="is not supported"):
        lax.dot(x, x, lax.DotAlgorithm(np.float16, np.float32, np.float32))
