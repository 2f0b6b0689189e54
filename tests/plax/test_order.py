"""Sorting, searching, sets, statistics and the like, against NumPy's values and JAX's types."""

import functools
import warnings

import jax
import numpy as np
import pytest

import plax
import plax.numpy as pnp
from tests.derivatives import check_derivatives
from tests.support import assert_same, generator, interpreted, sample

NAN, INF = np.nan, np.inf
SPECS = {
    "x": "f64[3,4]",
    "y": "f64[4] 0.5 2",
    "z": "f64[2,3,4]",
    "v": "f64[9]",
    "c": "c128[2,5]",
    "i": "i64[3,4] -3 4",
    "j": "i64[7] 0 5",
    "b": "bool[3,4]",
    "u": "u8[2,3] 0 256",
    "e": "f64[0,2]",
    "n": np.array([[1.5, NAN, -2, 0.25], [NAN] * 4, [NAN, 3, NAN, 0.5]]),
    "w": np.array([0.0, -NAN, INF, -0.0, NAN, -2, -INF, 7]),
}
ARRAYS = {name: sample(spec, generator(name)) for name, spec in SPECS.items()}
METHODS = """
    linear lower higher nearest midpoint inverted_cdf averaged_inverted_cdf closest_observation
    interpolated_inverted_cdf hazen weibull median_unbiased normal_unbiased
""".split()

# These have derivatives, and JAX has them too.
SMOOTH = """
np.sort(x, 0), np.sort(z, None), np.sort_complex(c[0]), np.partition(v, 3)[3]
np.cumsum(x), np.cumprod(z, 1), np.cumulative_sum(y, include_initial=True), np.cumulative_prod(c, axis=1)
np.median(x), np.median(z, (0, 2), keepdims=True), np.quantile(x, y / 2, 1), np.percentile(v, 30.0)
np.cov(x), np.cov(x, y, bias=True), np.cov(x.T, rowvar=False, aweights=y, fweights=j[:4] + 1), np.cov(y)
np.corrcoef(x), np.corrcoef(c), np.cov(c, ddof=2)
np.diff(z, 2), np.diff(x, axis=0, prepend=y[0], append=x), np.ediff1d(x, y[0], y), np.unwrap(5 * v)
np.gradient(x), np.gradient(x, np.cumsum(y), axis=1), np.gradient(z, y[0], 2.0, axis=(0, 2))
np.trapezoid(x), np.trapezoid(x, y), np.trapezoid(z, x, axis=-2), np.trapezoid(x, dx=y[0], axis=0)
np.interp(3 * x, np.cumsum(y), v[:4], left=v[5]), np.interp(v, y, c[0, :4], period=2.5)
np.pad(x, 1), np.pad(x, ((0, 2), (1, 0)), constant_values=y[0]), np.pad(x, (1, 5), "wrap"), np.pad(x, 2, "edge")
np.pad(y, (9, 2), "reflect"), np.pad(x, (4, 1), "symmetric", reflect_type="odd"), np.pad(y, 3, "linear_ramp", end_values=(1, 2))
np.pad(y, 1, "maximum"), np.pad(x, 1, "mean", stat_length=2), np.pad(v, (2, 0), "median", stat_length=(3, 1))
np.insert(x, 1, y, 0), np.insert(x, 2, y[:3], 1), np.insert(v, j[:4], y), np.insert(v, slice(1, 6, 2), 0.5)
np.delete(x, -1, 1), np.bincount(j, v[:7], **fixed(length=5)), np.histogram(j, 3, weights=v[:7])
np.polyval(v, x), np.polyval(z, y), np.polyadd(y, v), np.polysub(v, y), np.polymul(y, v), np.polyder(v, 2), np.polyint(y, 2, v[:2])
np.vander(y), np.vander(c[0], 3, True), np.poly(y), np.polydiv(v, y)[0], np.polyfit(y, x.T, 1, w=y), np.polyfit(v[:4], y, 1, cov=True)
""".strip().splitlines()

# These have integers for results, or NaN and infinity.
ROUGH = """
np.sort(w), np.argsort(w, stable=True), np.argsort(i, 0, stable=True), np.sort(b), np.sort(e, 0), np.lexsort((x, i, b)), np.lexsort(i)
np.cumsum(b, 1), np.cumprod(i, 0), np.cumsum(b, dtype=bool), np.cumulative_sum(u, axis=0), np.cumsum(e, 0), np.cumsum(x[0, 0])
np.searchsorted(np.sort(w), w), np.searchsorted(j, x, "right", np.argsort(j)), np.searchsorted(e[:, 0], 1), np.searchsorted(np.sort(y), 1)
np.digitize(i, np.sort(j)), np.digitize(i, -np.sort(j)), np.digitize(i, -np.sort(j), True), np.digitize(x, e[:, 0])
np.isin(i, j), np.isin(w, w[:4], invert=True), np.isin(j, np.arange(40) * 2), np.isin(x, e), np.isin(w, np.tile(w[3:], 8))
np.median(n, 1), np.median(w[5:]), np.median(i, 0), np.nanmedian(n, 0), np.nanpercentile(n, 40 * y, 1, keepdims=True)
np.quantile(x, y / 2, 1, method="inverted_cdf", weights=np.abs(x) * b + (x == x.max(1, keepdims=True)))
np.nansum(n, 1), np.nanprod(n), np.nancumsum(n, 0), np.nancumprod(n), np.nansum(i), np.nanmean(n, 1), np.nanmean(n, where=b)
np.nanmax(n, 1), np.nanmin(w), np.nanmax(i, 0), np.nanmin(n, 1, initial=1, where=b), np.nanargmax(n, 0), np.nanargmin(-np.abs(w[1:3]))
np.nanvar(n, 1), np.nanstd(n, 0, ddof=1, keepdims=True), np.nanvar(c), np.nanvar(n, mean=y[0])
np.histogram(v), np.histogram(i, 6, density=True), np.histogram(w, np.sort(v)), np.histogram_bin_edges(y[:1], 2)
np.histogram2d(x[0], y, (2, 3), ((-2, 2), (0, 1.5))), np.histogramdd(z.reshape(8, 3), 2, weights=v[:8] ** 2, density=True)
np.diff(b), np.diff(u, 5), np.interp(w, np.sort(j), v[:7]), np.interp(y, y[:1], y[1:2]), np.unwrap(9.0 * i, 5, 0, period=4)
np.pad(i, 3, "mean"), np.pad(i, 1, "minimum"), np.pad(b, 1), np.pad(e, 1, constant_values=((1, 2), (3, 4))), np.pad(y[:1], 2, "reflect")
np.packbits(i), np.packbits(b, 0, "little"), np.unpackbits(u), np.unpackbits(u, 1, -3, "little"), np.unpackbits(u, 0, 20)
np.bartlett(5), np.hanning(4), np.hamming(1), np.blackman(6), np.hanning(0), np.kaiser(5, 3 * y[0]), np.kaiser(1, 2.0), np.hanning(4.0)
np.polyval(j, i), np.polyval(np.tile(v, 8), y / 2), np.polyval(e[:, 0], y), np.polyder(j, 9), np.polyint(j), np.vander(j, 0), np.poly(e[:, 0])
np.polyfit(v, v**3, 2, full=True)[:4], np.polyfit(y, x.T, 1, cov=True), np.polyfit(y, y**2, 1, cov="unscaled"), np.poly(x[:, :3]).real
""".strip().splitlines()

# JAX lacks these, or refuses them.
BEYOND_JAX = """
[np.quantile(v, [k / 18 for k in range(19)], method=m) for m in METHODS]
np.percentile(np.arange(101.0), 57, method="lower"), np.median(e, 0), np.quantile(z, [[0.5], [0.7]], (2, 0))
np.gradient(x, edge_order=2), np.gradient(v, np.cumsum(v**2), edge_order=2), np.partition(v, (2, 5))[2:6:3], np.delete(v, j[0]), np.histogram(e, 2)
np.pad(x, ((0, 0), (1, 2)), "linear_ramp"), np.pad(i, (3, 7), "linear_ramp", end_values=-5), np.isin(y, [0.1, 1]), np.interp(y, [0.1, 3], [0.2, 1])
""".strip().splitlines()

# The size of these depends on the values.
UNSIZED = """
np.nonzero(b), np.flatnonzero(w), np.argwhere(i), np.argwhere(e), np.argwhere(x[0, 0]), np.trim_zeros(np.pad(j, 2))
np.compress(b[0, :2], x, 0), np.extract(b, x), np.delete(x, b[0], 1), np.delete(v, j), np.delete(v, slice(None, None, -2))
np.unique(i, True, True, True), np.unique(w), np.unique(w, equal_nan=False), np.unique(e, return_counts=True), np.unique(np.round(c))
np.unique(b, True, True, True, axis=1), np.unique(e, axis=1), np.unique(e, axis=0), np.unique(u[0, 0], return_inverse=True)
np.intersect1d(i, j, return_indices=True), np.intersect1d(w, w), np.intersect1d(x, e, return_indices=True), np.union1d(i, w)
np.setdiff1d(i, j[:2]), np.setdiff1d(v, v[2:4], True), np.setxor1d(i, j), np.setxor1d(e, j)
np.bincount(j), np.bincount(j, minlength=9), np.bincount(b[0]), np.bincount(j[:0]), np.histogram(v, "sturges")
np.sort(abs(np.roots(np.pad(y, 2)))), np.roots(y[:1]), np.roots(0 * y), np.roots(y[:2])
""".strip().splitlines()

# With a size, they are cut or padded as in JAX.
SIZED = """
np.nonzero(b, size=12, fill_value=(-1, -2)), np.flatnonzero(i, size=2), np.argwhere(e, size=1), np.extract(b, x, size=11, fill_value=9)
np.unique(j, True, True, True, size=7), np.unique_counts(j, size=2), np.unique(b, axis=1, size=5, fill_value=True), np.unique_all(w, size=8)
np.intersect1d(i, j, return_indices=True, size=6), np.union1d(j, j, size=7), np.setdiff1d(i, j, size=6), np.setxor1d(i, j, size=9, fill_value=9)
np.sort(w, descending=True), np.argsort(i, descending=True), np.bincount(i[0], length=3), np.nanargmax(n, 1)
np.delete(v, np.argsort(y), assume_unique_indices=True), np.place(x, b, y[:2], inplace=False), np.interp(v, np.sort(y), y**2, "extrapolate", "extrapolate")
np.pad(x, (1, 2), lambda row, widths, axis, options: row.at[: widths[0]].set(options["k"] + axis), k=5)
[f(x.T, i[0], 3) for f in (ops.segment_sum, ops.segment_prod, ops.segment_max, ops.segment_min)]
ops.segment_sum(j, j, 3, mode="clip"), ops.segment_sum(v[:7], j, 5, bucket_size=3), ops.segment_max(u, j[:2], 6)
np.polydiv(v[:6], y), np.polydiv(y[:2], y), np.sort(abs(np.roots(np.pad(y, (2, 1)), strip_zeros=False))), np.roots(0 * y, strip_zeros=False)
""".strip().splitlines()


def evaluated(expression, library):
    def fixed(length):
        return {"minlength" if library is np else "length": length}

    names = {"np": getattr(library, "numpy", np), "ops": getattr(library, "ops", None)}
    names |= {"fixed": fixed, "METHODS": METHODS}
    return lambda arrays: eval(expression, names | arrays)


def ours(arrays=ARRAYS):
    return plax.tree.map(plax.from_numpy, arrays)


def assert_like_numpy(got, expression):
    with warnings.catch_warnings(action="ignore"):
        want = plax.tree.leaves(evaluated(expression, np)(ARRAYS))
    got = plax.tree.leaves(got)
    assert_same(got, [np.asarray(a).astype(b.dtype) for a, b in zip(want, got, strict=True)])
    for a, b in zip(got, want, strict=True):
        np.testing.assert_allclose(a, b, 1e-6, 1e-6)


@pytest.mark.parametrize("expression", SMOOTH + ROUGH + BEYOND_JAX + UNSIZED)
def test_values_are_numpys(expression):
    function = evaluated(expression, plax)
    assert_like_numpy(function(ours()), expression)
    if expression in ROUGH + BEYOND_JAX:
        assert_like_numpy(plax.jit(function)(ours()), expression)


@pytest.mark.parametrize("expression", SMOOTH + ROUGH)
def test_types_are_jaxs(expression):
    got, want = (px.eval_shape(evaluated(expression, px), ARRAYS) for px in (plax, jax))
    assert [(x.shape, x.dtype) for x in plax.tree.leaves(got)] == [
        (x.shape, x.dtype) for x in jax.tree.leaves(want)
    ]


@pytest.mark.parametrize("expression", SIZED)
def test_fixed_sizes_are_filled_as_in_jax(expression):
    quickly = {"xla_backend_optimization_level": 0}
    oracle = jax.jit(evaluated(expression, jax), compiler_options=quickly)
    expected = jax.tree.leaves(oracle(ARRAYS))
    assert_same(evaluated(expression, plax)(plax.tree.map(pnp.asarray, ARRAYS)), expected)
    assert_same(interpreted(evaluated(expression, plax))(ARRAYS), expected)


@pytest.mark.parametrize("expression", SMOOTH + ROUGH + SIZED)
def test_vmap_matches_a_loop(expression):
    function = evaluated(expression, plax)
    other = {name: np.flip(x) for name, x in ARRAYS.items()}
    stack = functools.partial(plax.tree.map, lambda *x: np.stack(x))
    mapped = plax.vmap(function)(ours(stack(ARRAYS, other)))
    assert_same(mapped, stack(function(ours()), function(ours(other))))


@pytest.mark.parametrize("expression", SMOOTH)
def test_derivatives_match_finite_differences_to_second_order(expression):
    names = [name for name in "xyzvc" if name in compile(expression, "", "eval").co_names]

    def function(*values):
        results = evaluated(expression, plax)(ours() | dict(zip(names, values, strict=True)))
        return plax.tree.leaves(results)

    check_derivatives(function, [ours()[name] for name in names], generator(expression))
