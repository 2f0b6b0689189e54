"""Products of factors with a scale for each block."""

import ml_dtypes
import numpy as np
import pytest

import plax
from plax import lax, nn
from plax.errors import ShapeError
from tests.support import assert_same

RNG = np.random.default_rng(0)
X, Y = (np.float32(RNG.normal(size=(2, n, 64)) * RNG.lognormal(0, 2, (2, n, 1))) for n in (32, 64))
BY_ROWS = ((2,), (2,)), ((0,), (0,))


def test_scaled_products():
    x, y = X.astype(ml_dtypes.float4_e2m1fn), Y.clip(-9, 9).astype(ml_dtypes.float8_e4m3fn)
    a, b = (abs(v[..., :2]).astype(ml_dtypes.float8_e8m0fnu) for v in (X, Y))
    scaled = [np.float64(v) * np.float64(s).repeat(32, -1) for v, s in ((x, a), (y, b))]
    expected = np.float32(scaled[0] @ scaled[1].mT)
    for way in (lambda f: f, plax.jit):
        assert_same(way(nn.scaled_matmul)(x, y, a, b), expected)
    assert lax.scaled_dot(x, y.mT, lhs_scale=a).dtype == ml_dtypes.bfloat16
    with pytest.raises(ShapeError, match="do not fit"):
        lax.scaled_dot(x, y.mT, lhs_scale=X[..., :3])


def in_format(x, mode):
    size, element, greatest = (
        (32, "float8_e4m3fn", 448) if mode == "mxfp8" else (16, "float4_e2m1fn", 6)
    )
    blocks = x.reshape(*x.shape[:-1], -1, size)
    scales = abs(blocks).max(-1, keepdims=True) / np.float32(greatest)
    if mode == "mxfp8":
        scales = np.float32(2 ** np.ceil(np.log2(np.float64(scales))))
    else:
        scales = np.float32(scales.astype("float8_e4m3fn"))
    return (np.float32((blocks / scales).astype(element)) * scales).reshape(x.shape)


@pytest.mark.parametrize("mode", ["mxfp8", "nvfp4"])
def test_factors_and_cotangents_are_rounded_to_their_formats(mode):
    configs, cotangent = [nn.get_scaled_dot_general_config(mode)] * 3, X.mT.reshape(2, 32, 64)

    def both(x, y):
        out, pull = plax.vjp(lambda x: nn.scaled_dot_general(x, y, BY_ROWS, configs=configs), x)
        return out, *pull(cotangent)

    x, y = X / abs(X).max(-1, keepdims=True), Y / abs(Y).max(-1, keepdims=True)
    backward = [in_format(v, mode) if mode == "mxfp8" else v for v in (cotangent, y.mT)]
    expected = in_format(x, mode) @ in_format(y, mode).mT, backward[0] @ backward[1].mT
    assert_same(plax.jit(both)(x, y), expected, 1e-4)
    assert not both(0 * x, y)[0].any()
