"""Resampling, against JAX."""

import jax
import numpy as np
import pytest

import plax
from plax import errors, image
from tests.derivatives import check_derivatives
from tests.support import WAYS, assert_same, generator, sample

METHODS = "bilinear cubic cubic-pytorch lanczos3 lanczos5 area".split()
PICTURE = sample("f32[2,7,5]", generator("image"))


@pytest.mark.parametrize("method", ["nearest", *METHODS])
def test_resize_is_jaxs(method):
    def resized(px):
        shapes = [(2, 3, 12), (2, 14, 1)]
        return lambda x: [px.image.resize(x, s, method, aa) for s in shapes for aa in (True, False)]

    expected = jax.jit(resized(jax))(PICTURE)
    for way in WAYS.values():
        assert_same(way(resized(plax))(PICTURE), expected)


@pytest.mark.parametrize("antialias", [True, False])
@pytest.mark.parametrize("method", METHODS)
def test_scale_and_translate_is_jaxs(method, antialias):
    args = PICTURE, (2, 6, 9), (2, 1), np.float32([1.7, 0.6]), np.float32([-1.3, 1.2])
    expected = jax.jit(lambda: jax.image.scale_and_translate(*args, method, antialias))()
    assert_same(image.scale_and_translate(*args, method, antialias), expected)


def test_derivatives_by_the_image_the_scale_and_the_translation():
    def moved(x, scale, shift):
        return [image.scale_and_translate(x, (7,), [0], scale, shift, "lanczos3")]

    point = [plax.from_numpy(np.float64(x)) for x in (PICTURE[0, 0], [1.23], [0.31])]
    check_derivatives(moved, point, generator("moved"))


@pytest.mark.parametrize(
    ("dtype", "method", "result"),
    [
        ("uint8", "nearest", "uint8"),
        ("uint8", "linear", "float32"),
        ("float16", "cubic", "float16"),
    ],
)
def test_a_long_flat_image_stays_flat(dtype, method, result):
    resized = image.resize(np.full(3000, 7, dtype), [10], method)
    assert_same(resized, np.full(10, 7, result))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: image.resize(PICTURE, (3, 3), "linear"), errors.ShapeError, "for each axis"),
        (lambda: image.resize(PICTURE, (2, 3, 3), "spline"), errors.ArgumentError, "'lanczos3'"),
        (lambda: image.scale_and_translate(PICTURE, (2, 3, 3), [1], [1], [0], "area"), errors.ShapeError, "keep their sizes"),
    ],
)  # fmt: skip
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()
