"""Spectra of the overlapping segments of a signal, and their averages (Welch, 1967).

A `window` is an array, or a name that SciPy's `get_window` knows. Segments have `nperseg` samples,
share `noverlap` with the next, and are padded with zeros to `nfft`.
"""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from plax import lax
from plax import numpy as xp
from plax._core.array import Array, ArrayLike, is_traced
from plax._core.buffers import to_host
from plax._core.coercion import as_axes, as_axis, as_int
from plax._core.dtypes import is_wide, of_kind
from plax._core.operation import operation
from plax._core.promotion import cast, converted, promote
from plax.errors import ArgumentError, ShapeError
from plax.numpy import fft
from plax.scipy.signal import _detrend
from txpr.types import DType, NDArray, accumulator

__all__ = ["csd", "istft", "stft", "welch"]

_Detrend: TypeAlias = str | bool | Callable[[Array], Array] | None

_DEFAULT_LENGTH = 256
# A sum of squared weights that counts as zero.
_NO_COVER = 1e-10
_EXTENSIONS: dict[str, dict[str, Any]] = {
    "zeros": {},
    "constant": {"mode": "edge"},
    "even": {"mode": "reflect"},
    "odd": {"mode": "reflect", "reflect_type": "odd"},
}


class _Segments(NamedTuple):
    window: Array
    step: int
    nfft: int
    is_onesided: bool

    def places(self, count: int) -> Array:
        """Where each sample of each of `count` segments is in the signal."""
        return xp.arange(count)[:, None] * self.step + xp.arange(self.window.size)

    def spectra(self, x: Array, detrend: _Detrend) -> Array:
        """From `[..., time]` to `[..., segment, frequency]`."""
        segments = x[..., self.places((x.shape[-1] - self.window.size) // self.step + 1)]
        if callable(detrend):
            segments = detrend(segments)
        elif detrend:
            segments = _detrend.detrend(segments, type=str(detrend))
        return (fft.rfft if self.is_onesided else fft.fft)(segments * self.window, self.nfft)

    def frequencies(self, fs: ArrayLike) -> Array:
        cycles = fft.rfftfreq if self.is_onesided else fft.fftfreq
        return cycles(self.nfft, dtype=self.window.dtype) * fs


def _signals(name: str, axis: int, *signals: ArrayLike) -> list[Array]:
    """Arrays of one dtype, of at least 32 bits, with `axis` last."""
    arrays = [cast(x, accumulator(x.dtype)) for x in promote(name, signals, "f")]
    return [xp.moveaxis(x, as_axis(axis, x.ndim, name), -1) for x in arrays]


def _window(name: str, window: Any, length: int | None, available: int, dtype: DType) -> Array:
    real = of_kind("f", is_wide(dtype))
    if isinstance(window, str | tuple):
        from scipy.signal import get_window

        length = _DEFAULT_LENGTH if length is None else as_int(length, name)
        if length > available > 0:
            warnings.warn(f"{name}: nperseg is cut to the {available} samples given", stacklevel=4)
            length = available
        if length < 1:
            raise ArgumentError(f"{name}: nperseg must be positive, got {length}.")
        window = get_window(window, length).astype(real)
    weights = converted(np.array(window) if isinstance(window, list) else window, real, name)
    if weights.ndim != 1 or length not in (None, weights.size) or weights.size > available:
        raise ShapeError(
            f"{name}: the window must be a vector of nperseg={length} weights, and no longer than "
            f"the {available} samples of the signal, got {weights.type}."
        )
    return weights


def _plan(name: str, window: Array, noverlap: Any, nfft: Any, is_onesided: bool) -> _Segments:
    length = window.size
    shared = length // 2 if noverlap is None else as_int(noverlap, name)
    padded = length if nfft is None else as_int(nfft, name)
    if not shared < length <= padded:
        raise ArgumentError(
            f"{name}: needs noverlap < nperseg <= nfft, got {shared}, {length} and {padded}."
        )
    return _Segments(window, length - shared, padded, is_onesided)


def _extended(x: Array, before: int, after: int, **options: Any) -> Array:
    return xp.pad(x, [*[(0, 0)] * (x.ndim - 1), (before, after)], **options)


@operation
def stft(
    x: ArrayLike,
    fs: ArrayLike = 1.0,
    window: Any = "hann",
    nperseg: int | None = _DEFAULT_LENGTH,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: _Detrend = False,
    return_onesided: bool = True,
    boundary: str | None = "zeros",
    padded: bool = True,
    axis: int = -1,
) -> tuple[Array, Array, Array]:
    """The frequencies, the times, and the short-time Fourier transform, whose last axis is time.

    `boundary` ("zeros", "constant", "even", "odd" or None) extends each end by half a segment, and
    `padded` adds zeros to fill the last one. A complex signal always has both sides.
    """
    (signal,) = _signals("stft", axis, x)
    weights = _window("stft", window, nperseg, signal.shape[-1], signal.dtype)
    plan = _plan("stft", weights, noverlap, nfft, return_onesided and signal.type.kind != "c")
    length = weights.size
    if boundary is not None:
        if boundary not in _EXTENSIONS:
            raise ArgumentError(
                f"stft: boundary must be None or one of {list(_EXTENSIONS)}, got {boundary!r}."
            )
        signal = _extended(signal, length // 2, length // 2, **_EXTENSIONS[boundary])
    if padded:
        signal = _extended(signal, 0, (length - signal.shape[-1]) % plan.step % length)
    spectra = plan.spectra(signal, detrend) / xp.sum(weights)
    starts = xp.arange(spectra.shape[-2], dtype=weights.dtype) * plan.step
    times = (starts + length / 2 if boundary is None else starts) / fs
    return plan.frequencies(fs), times, xp.moveaxis(spectra, -1, axis % signal.ndim)


@operation
def istft(
    Zxx: ArrayLike,  # noqa: N803
    fs: ArrayLike = 1.0,
    window: Any = "hann",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    input_onesided: bool = True,
    boundary: bool = True,
    time_axis: int = -1,
    freq_axis: int = -2,
) -> tuple[Array, Array]:
    """The times, and the signal whose `stft` is nearest to `Zxx` (Griffin and Lim, 1984)."""
    (spectra,) = promote("istft", [Zxx], "f")
    time, frequency = as_axes((time_axis, freq_axis), spectra.ndim, "istft")
    spectra = xp.moveaxis(spectra, (time, frequency), (-2, -1))
    *others, count, bins = spectra.shape
    implied = 2 * (bins - 1) if input_onesided else bins
    length = implied if nperseg is None else as_int(nperseg, "istft")
    if nfft is None:
        nfft = length if input_onesided and length == implied + 1 else implied
    weights = _window("istft", window, length, length, spectra.dtype)
    plan = _plan("istft", weights, noverlap, nfft, input_onesided)
    if not is_traced(weights):
        _check_covers(to_host(weights), plan.step)

    segments = (fft.irfft if input_onesided else fft.ifft)(spectra, plan.nfft)[..., :length]
    places, size = plan.places(count), length + (count - 1) * plan.step
    total = xp.zeros((*others, size), segments.dtype).at[..., places].add(segments * weights)
    cover = xp.zeros(size, weights.dtype).at[places].add(weights * weights)
    signal = total * xp.sum(weights) / xp.where(cover > _NO_COVER, cover, 1)
    if boundary:
        signal = signal[..., length // 2 : size - length // 2]
    times = xp.arange(signal.shape[-1], dtype=weights.dtype) / fs
    return times, xp.moveaxis(signal, -1, time - (frequency < time))


def _check_covers(window: NDArray, step: int) -> None:
    if np.bincount(np.arange(window.size) % step, window**2, step).min() <= _NO_COVER:
        raise ArgumentError(
            "istft: some samples have no weight in any segment, so they cannot be recovered.\n"
            "Use a larger noverlap, or another window."
        )


@operation
def csd(
    x: ArrayLike,
    y: ArrayLike | None,
    fs: ArrayLike = 1.0,
    window: Any = "hann",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: _Detrend = "constant",
    return_onesided: bool = True,
    scaling: str = "density",
    axis: int = -1,
    average: str = "mean",
) -> tuple[Array, Array]:
    """The frequencies, and the "mean" or "median" of `conj(X) * Y` over the segments' spectra.

    `scaling` is "density", for power per unit of frequency, or "spectrum". The shorter signal is
    padded with zeros.
    """
    name = "welch" if y is None else "csd"
    if scaling not in ("density", "spectrum") or average not in ("mean", "median"):
        raise ArgumentError(
            f'{name}: scaling must be "density" or "spectrum", and average "mean" or "median", '
            f"got {scaling!r} and {average!r}."
        )
    signals = _signals(name, axis, *([x] if y is None else [x, y]))
    size, first = max(s.shape[-1] for s in signals), signals[0]
    weights = _window(name, window, nperseg, size, first.dtype)
    plan = _plan(name, weights, noverlap, nfft, return_onesided and first.type.kind != "c")
    spectra = [plan.spectra(_extended(s, 0, size - s.shape[-1]), detrend) for s in signals]
    products = xp.conj(spectra[0]) * spectra[-1]
    power = xp.mean(products, -2) if average == "mean" else _unbiased_median(products)
    power = power / (xp.sum(weights**2) * fs if scaling == "density" else xp.sum(weights) ** 2)
    if plan.is_onesided:  # each frequency stands for its mirror image too, unless it is its own
        power = xp.where(2 * xp.arange(power.shape[-1]) % plan.nfft == 0, power, 2 * power)
    return plan.frequencies(fs), xp.moveaxis(power, -1, axis)


def _unbiased_median(products: Array) -> Array:
    # The expected median of an odd number of exponential draws.
    odd = (products.shape[-2] - 1) | 1
    bias = sum((-1) ** (k + 1) / k for k in range(1, odd + 1))
    return lax.complex(xp.median(products.real, -2), xp.median(products.imag, -2)) / bias


@operation
def welch(
    x: ArrayLike,
    fs: ArrayLike = 1.0,
    window: Any = "hann",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: _Detrend = "constant",
    return_onesided: bool = True,
    scaling: str = "density",
    axis: int = -1,
    average: str = "mean",
) -> tuple[Array, Array]:
    """The frequencies and the power at each: `csd` of a signal with itself."""
    options = fs, window, nperseg, noverlap, nfft, detrend, return_onesided, scaling, axis, average
    frequencies, power = csd(x, None, *options)
    return frequencies, power.real
