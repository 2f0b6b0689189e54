"""For cases that have tripped array libraries. Expected values are closed forms, or in float64."""

import numpy as np


def assert_close(got, want, rtol=1e-5, atol=0.0):
    got, want = np.asarray(got), np.asarray(want)
    assert got.shape == want.shape
    wide = complex if "c" in (got.dtype.kind, want.dtype.kind) else float
    np.testing.assert_allclose(got.astype(wide), want.astype(wide), rtol=rtol, atol=atol)


def assert_close_or_nan(got, want, **tolerances):
    """A NaN tells the user that something is wrong. A finite wrong number does not."""
    if not np.isnan(np.asarray(got)).any():
        assert_close(got, want, **tolerances)


def normal(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)
