"""Functions of float16 and bfloat16, and their gradients, against the same in float64.

A result may be off by a few roundings, but not by what overflows, cancels or stops counting on the
way to it.
"""

import warnings

import ml_dtypes
import numpy as np
import pytest

import plax
import plax.numpy as pnp
from plax import image, nn, ops
from plax.scipy import fft, ndimage, signal
from tests.support import WAYS, generator

ROUNDINGS = 4
# float16 both overflows and stops counting, so it shows most.
in_every_way = pytest.mark.parametrize(
    ("dtype", "way"),
    [
        ("float16", "eager"),
        pytest.param("bfloat16", "eager", marks=pytest.mark.slow),
        pytest.param("float16", "compiled", marks=pytest.mark.slow),
        pytest.param("bfloat16", "compiled", marks=pytest.mark.slow),
    ],
)


def named(module, names, call=lambda function: function):
    return {name: call(getattr(module, name)) for name in names.split()}


def with_gradients(function, weights):
    """The results, then the gradients for the cotangents that `weights` makes of their shapes."""

    def run(*args):
        results, pullback = plax.vjp(lambda *x: plax.tree.leaves(function(*x)), *args)
        cotangents = [
            pnp.asarray(weights(y.shape), y.dtype)
            if pnp.issubdtype(y.dtype, np.inexact)
            else np.zeros(y.shape, plax.dtypes.float0)
            for y in results
        ]
        return [*results, *pullback(cotangents)]

    return run


def results_in_both(function, args, dtype, way):
    """Pairs of a result in `dtype` and the same in float64, as wide NumPy arrays."""
    narrow = [np.asarray(x).astype(dtype) for x in args]
    got = WAYS[way](function)(*map(pnp.asarray, narrow))
    want = function(*(pnp.asarray(x.astype(np.float64), "float64") for x in narrow))
    for pair in zip(got, want, strict=True):
        yield [np.asarray(x).astype(complex if pnp.iscomplexobj(x) else float) for x in pair]


def is_off(got, want, dtype, scale=0.0):
    """Where `got` is more than a few roundings of `want`, and of `scale`, away from it."""
    limits = ml_dtypes.finfo(dtype)
    # Towards the least bfloat16, steps underflow in float32 too.
    least = max(float(limits.smallest_subnormal), 1e-25)
    with np.errstate(all="ignore"):
        slack = ROUNDINGS * (float(limits.eps) / 2 * (abs(want) + scale) + least)
        return (abs(want) < float(limits.max) / 4) & ~(abs(got - want) <= slack)


UNARY = {
    **named(
        pnp,
        "abs angle arccos arccosh arcsin arcsinh arctan arctanh cbrt ceil cos cosh deg2rad exp "
        "exp2 expm1 fabs floor frexp i0 log log10 log1p log2 modf rad2deg reciprocal rint sign sin "
        "sinc sinh sqrt square tan tanh trunc",
    ),
    **named(
        nn,
        "celu elu gelu hard_sigmoid hard_silu hard_tanh leaky_relu log1mexp log_sigmoid mish relu "
        "relu6 selu sigmoid silu soft_sign softplus sparse_plus sparse_sigmoid squareplus",
    ),
    **named(plax.lax, "erf erfc erf_inv rsqrt"),
    "exact gelu": lambda x: nn.gelu(x, approximate=False),
    "wide celu": lambda x: nn.celu(x, 3.3),
    "round": lambda x: pnp.round(x, 1),
    "ldexp": lambda x: pnp.ldexp(x, 20),
    "power 41": lambda x: x**41,
    "power -3": lambda x: x**-3,
    "power 2.5": lambda x: x**2.5,
    "polyval": lambda x: pnp.polyval(pnp.asarray([1, -3, 3], x.dtype), x),
}
BINARY = {
    **named(
        pnp,
        "arctan2 copysign divide float_power fmax fmod heaviside hypot logaddexp logaddexp2 "
        "multiply power remainder",
    ),
    "isclose": lambda x, y: pnp.isclose(x, y, 1.3, 1e-8),
    "squareplus of two": lambda x, y: nn.squareplus(x, abs(y)),
    "glu": lambda x, y: nn.glu(pnp.concatenate([x, y])),
}


def normal_numbers(dtype):
    """All of float16's, and those of bfloat16 whose cubes fit float32."""
    with np.errstate(invalid="ignore"):
        x = np.arange(2**16, dtype=np.uint16).view(dtype).astype(np.float64)
    return x[(abs(x) >= max(float(ml_dtypes.finfo(dtype).tiny), 1e-12)) & (abs(x) <= 1e12)]


@in_every_way
@pytest.mark.parametrize("name", UNARY | BINARY)
def test_elementwise_over_the_whole_range(name, dtype, way):
    x = normal_numbers(dtype)[:: 7 if way == "eager" else 1]
    args = [x] if name in UNARY else [x, generator(name).permutation(x)]
    function = with_gradients((UNARY | BINARY)[name], np.ones)
    pairs = list(results_in_both(function, args, dtype, way))
    is_defined = ~np.isnan(pairs[0][1])
    for number, (got, want) in enumerate(pairs):
        off = is_off(got, want, dtype) & is_defined
        assert not off.any(), f"result {number}: got {got[off][:3]}, want {want[off][:3]}"


# More than float16 can hold, and than either can count.
LENGTH = 70_000
PLACES = np.arange(LENGTH)
IS_KEPT = PLACES % 17 > 0


def rows(x, count=2):
    return x.reshape(count, -1)


def of_one(function):
    return lambda x, y: function(x)


def like(x, values):
    return pnp.asarray(values, x.dtype)


def near_one(x):
    """Factors that are exact in either dtype and have a moderate product, with a slope in `x`."""
    return pnp.where(x > 1, 1 + 2**-7, 1 - 2**-7) + (x - plax.lax.stop_gradient(x))


def one_hot_of_floats(labels, classes):
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        return nn.one_hot(labels, classes)


def attention(x, y):
    keys, values = (v.reshape(-1, 1, 1) for v in (x, y))
    return nn.dot_product_attention(keys[:2], keys, values, return_residual=True)


# Functions of two vectors of that length, with elements from 0.5 to 1.5.
LONG = {
    **named(
        pnp,
        "argmax argsort average cumsum cumulative_sum count_nonzero diff ediff1d gradient "
        "histogram_bin_edges max mean median min nanargmin nancumsum nanmax nanmean nanmedian "
        "nanstd nanvar ptp sort std var",
        of_one,
    ),
    **named(nn, "log_softmax logmeanexp logsumexp softmax standardize", of_one),
    **named(pnp, "cov corrcoef", lambda f: lambda x, y: f(x, pnp.maximum(x, y))),
    **named(pnp, "sum nansum trapezoid", lambda f: lambda x, y: f(x / 8)),
    **named(pnp, "dot inner matmul vdot vecdot", lambda f: lambda x, y: f(x / 8, y)),
    **named(pnp, "prod nanprod cumprod nancumprod", lambda f: lambda x, y: f(near_one(x))),
    **named(pnp, "quantile nanquantile", lambda f: lambda x, y: f(x, 0.999)),
    **named(pnp, "percentile nanpercentile", lambda f: lambda x, y: f(x, 12.3)),
    **named(pnp.fft, "fft ifft rfft irfft hfft ihfft", of_one),
    **named(fft, "dct idct dctn idctn", of_one),
    **named(signal, "detrend stft welch", of_one),
    "masked mean": lambda x, y: pnp.mean(x, where=IS_KEPT),
    "masked var": lambda x, y: pnp.var(x, where=IS_KEPT, ddof=1),
    "large std": lambda x, y: (pnp.std(x[:9] * 2**12), pnp.nanstd(y[:9] * 2**12)),
    "sum from far below": lambda x, y: pnp.sum(x, initial=-(2.0**15)),
    "weighted average": lambda x, y: pnp.average(x, weights=y),
    "average by counts": lambda x, y: pnp.average(x, weights=PLACES),
    "weighted cov": lambda x, y: pnp.cov(x, fweights=PLACES, aweights=y),
    "weighted quantile": lambda x, y: pnp.quantile(x, 0.3, method="inverted_cdf", weights=y),
    "tied max": lambda x, y: pnp.max(x - plax.lax.stop_gradient(x)),
    "masked softmax": lambda x, y: nn.softmax(x, where=IS_KEPT),
    "weighted logsumexp": lambda x, y: nn.logsumexp(x, b=y * 8, return_sign=True),
    "logsumexp by counts": lambda x, y: nn.logsumexp(x, b=PLACES),
    "special": lambda x, y: (plax.scipy.special.logsumexp(x), plax.scipy.special.softmax(x)),
    "large standardize": lambda x, y: nn.standardize(x * 2**12, mean=x[0] * 2**12),
    "one_hot": lambda x, y: one_hot_of_floats(x[:2] * 2**12, 2**13),
    "attention": attention,
    "trace": lambda x, y: pnp.trace(pnp.diag(x[:400])),
    "einsum of three": lambda x, y: pnp.einsum("i,i,j->j", x, y, x[:3] / 8),
    "einsum of a sum": lambda x, y: pnp.einsum("i,j->j", x, y[:3] / 8),
    "tensordot": lambda x, y: pnp.tensordot(rows(x / 8), rows(y)),
    "matvec": lambda x, y: pnp.matvec(rows(x), y[::2]),
    "outer": lambda x, y: pnp.outer(x / 8, y[:2] / 8),
    "kron": lambda x, y: pnp.kron(x / 8, y[:2] / 8),
    "cross": lambda x, y: pnp.cross(x[:300].reshape(-1, 3), y[:300].reshape(-1, 3)),
    "convolve": lambda x, y: pnp.convolve(x[:3000], y[:2500]),
    "signal.convolve": lambda x, y: signal.convolve(x[:3000], y[:2500], "valid"),
    "correlate": lambda x, y: pnp.correlate(x[:3000], y[:2500]),
    "signal.correlate": lambda x, y: signal.correlate(x / 8, y[:-3], "valid", "fft"),
    "fftconvolve": lambda x, y: signal.fftconvolve(x / 8, y / 8),
    "convolve2d": lambda x, y: signal.convolve2d(rows(x[:2500], 50), rows(y[:2400], 50), "valid"),
    "correlate2d": lambda x, y: signal.correlate2d(rows(x[:2500], 50), rows(y[:2400], 50), "valid"),
    "csd": signal.csd,
    "istft": lambda x, y: signal.istft(rows(x, 125)),
    "detrend by the mean": lambda x, y: signal.detrend(x, type="constant"),
    "map_coordinates": lambda x, y: ndimage.map_coordinates(x, [y * 2**15], 1),
    "map_coordinates of few": lambda x, y: ndimage.map_coordinates(x[:3], [y], 1),
    "resize down": lambda x, y: image.resize(x, (3,), "linear"),
    "resize up": lambda x, y: image.resize(x[:3], (LENGTH // 2,), "cubic"),
    "resize nearest": lambda x, y: image.resize(x[:3], (LENGTH // 2,), "nearest"),
    "histogram": lambda x, y: pnp.histogram(x, 4, (0, 2))[0],
    "density": lambda x, y: pnp.histogram(x, 2, (0, 4), y, density=True),
    "histogram2d": lambda x, y: pnp.histogram2d(x, y, 4, [(0, 2)] * 2, density=True)[0],
    "bincount": lambda x, y: pnp.bincount(PLACES % 3, x, length=3),
    "digitize": lambda x, y: pnp.digitize(x, pnp.sort(y)),
    "searchsorted": lambda x, y: pnp.searchsorted(pnp.sort(x), y),
    "unique": lambda x, y: pnp.unique(x, return_counts=True, size=9)[1],
    "segment_sum": lambda x, y: ops.segment_sum(x, PLACES % 3, 3),
    "segment_sum in buckets": lambda x, y: ops.segment_sum(x, PLACES % 3, 3, bucket_size=9),
    "segment_prod": lambda x, y: ops.segment_prod(near_one(x), PLACES % 3, 3),
    "segment_max": lambda x, y: ops.segment_max(x, PLACES % 3, 3),
    "at.add": lambda x, y: x[:3].at[PLACES % 3].add(y),
    "at.divide": lambda x, y: x[:3].at[PLACES % 3].divide(near_one(y)),
    "take": lambda x, y: pnp.take(x[:3], PLACES % 3),
    "take_along_axis": lambda x, y: pnp.take_along_axis(x[:3], PLACES % 3),
    "repeat": lambda x, y: pnp.repeat(x[:2], np.array([9000, 20_000])),
    "tile": lambda x, y: pnp.tile(x[:2], 20_000),
    "resize": lambda x, y: pnp.resize(x[:2], 20_000),
    **{
        f"pad {mode}": lambda x, y, mode=mode: pnp.pad(x[:50], 20_000, mode)
        for mode in ("edge", "wrap", "reflect", "linear_ramp", "mean", "median")
    },
    "pad odd": lambda x, y: pnp.pad(x[:5], 3000, "reflect", reflect_type="odd"),
    "add.reduce": lambda x, y: pnp.add.reduce(x / 8),
    "add.reduceat": lambda x, y: pnp.add.reduceat(x[:3000], np.array([0, 9])),
    "subtract.reduce": lambda x, y: pnp.subtract.reduce(x[:3000]),
    "subtract.accumulate": lambda x, y: pnp.subtract.accumulate(x[:3000]),
    "logaddexp.reduce": lambda x, y: pnp.logaddexp.reduce(x[:3000]),
    "logaddexp.accumulate": lambda x, y: pnp.logaddexp.accumulate(x),
    "third diff": lambda x, y: pnp.diff(x, 3),
    "gradient at points": lambda x, y: pnp.gradient(x, PLACES, edge_order=2),
    "trapezoid at points": lambda x, y: pnp.trapezoid(x / 8, PLACES),
    "trapezoid in small steps": lambda x, y: pnp.trapezoid(x, dx=1e-8),
    "interp": lambda x, y: pnp.interp(x * 2**15, PLACES, y),
    "unwrap": lambda x, y: pnp.unwrap(x, period=0.75),
    "polyval": lambda x, y: pnp.polyval(x[:3000], like(x, [1, 1 - 2**-8])),
    "polyder": lambda x, y: pnp.polyder(x),
    "polyint": lambda x, y: pnp.polyint(x * 2**12),
    "polymul": lambda x, y: pnp.polymul(x[:3000], y[:3000]),
    "polydiv": lambda x, y: pnp.polydiv(x[:6], y[:2]),
    "poly": lambda x, y: pnp.poly(x[:5]),
    "polyfit": lambda x, y: pnp.polyfit(x, y, 2),
    "vander": lambda x, y: pnp.vander(near_one(x[:4]), 700),
    "linspace": lambda x, y: pnp.linspace(x[0], y[0] * 8, LENGTH // 2, retstep=True),
    "logspace": lambda x, y: pnp.logspace(-x[0], y[0], 3000),
    "geomspace": lambda x, y: pnp.geomspace(x[0], y[0] * 8, 3000),
    "arange": lambda x, y: (pnp.arange(60_000, dtype=x.dtype), pnp.arange(1, 600, 0.01, x.dtype)),
    "kaiser": lambda x, y: pnp.kaiser(3000, x[0] * 8),
    "fftfreq": lambda x, y: pnp.fft.fftfreq(LENGTH, x[0], dtype=x.dtype),
}  # fmt: skip


def positive_weights(shape):
    """Positive, so that their sums grow, and exact in either dtype."""
    return generator("weights").integers(4, 9, shape) / 8


@in_every_way
@pytest.mark.parametrize("name", LONG)
def test_along_a_long_axis(name, dtype, way):
    args = generator("long").uniform(0.5, 1.5, (2, LENGTH))
    function = with_gradients(LONG[name], positive_weights)
    for number, (got, want) in enumerate(results_in_both(function, args, dtype, way)):
        off = is_off(got, want, dtype, np.median(abs(want)))
        assert not off.any(), f"result {number}: got {got[off][:3]}, want {want[off][:3]}"
