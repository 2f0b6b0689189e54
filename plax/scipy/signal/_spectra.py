"""Spectra of the overlapping segments of a signal, and their averages (Welch, 1967)."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from plax import lax
from plax import numpy as xp
from plax._core.array import Array, ArrayLike
from plax._core.buffers import to_host
from plax._core.concrete import is_readable
from plax._core.dtypes import is_wide, of_kind
from plax._core.operation import operation
from plax._core.promotion import cast, converted, promote
from plax._core.static_arguments import as_axes, as_axis, as_int
from plax.errors import ArgumentError, ShapeError
from plax.numpy import fft
from plax.scipy.signal import _detrend
from txpr.types import DType, NDArray, accumulator

__all__ = ["csd", "istft", "stft", "welch"]

_Window: TypeAlias = str | tuple[Any, ...] | Sequence[float] | ArrayLike
_Detrend: TypeAlias = str | bool | Callable[[Array], Array] | None

_DEFAULT_LENGTH = 256
# A sum of the window's squares, over the segments that hold a sample, that counts as zero.
_NOLA_TOLERANCE = 1e-10
_EXTENSIONS: dict[str, dict[str, Any]] = {
    "zeros": {},
    "constant": {"mode": "edge"},
    "even": {"mode": "reflect"},
    "odd": {"mode": "reflect", "reflect_type": "odd"},
}


class _Segmentation(NamedTuple):
    """How a signal is divided into windowed segments, `step` samples apart, and transformed."""

    window: Array
    step: int
    nfft: int
    is_onesided: bool

    def indices(self, count: int) -> Array:
        """Where each sample of each of `count` segments is in the signal."""
        return xp.arange(count)[:, None] * self.step + xp.arange(self.window.size)

    def spectra(self, x: Array, detrend: _Detrend) -> Array:
        """From `[..., time]` to `[..., segment, frequency]`."""
        segments = x[..., self.indices((x.shape[-1] - self.window.size) // self.step + 1)]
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


def _window(name: str, window: _Window, length: int | None, available: int, dtype: DType) -> Array:
    """The weights of a window of `length` samples, for a signal of `available` samples."""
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


def _segmentation(
    name: str, window: Array, noverlap: int | None, nfft: int | None, is_onesided: bool
) -> _Segmentation:
    length = window.size
    shared = length // 2 if noverlap is None else as_int(noverlap, name)
    padded = length if nfft is None else as_int(nfft, name)
    if not shared < length <= padded:
        raise ArgumentError(
            f"{name}: needs noverlap < nperseg <= nfft, got {shared}, {length} and {padded}."
        )
    return _Segmentation(window, length - shared, padded, is_onesided)


def _extended(x: Array, before: int, after: int, **options: Any) -> Array:
    return xp.pad(x, [*[(0, 0)] * (x.ndim - 1), (before, after)], **options)


@operation
def stft(
    x: ArrayLike,
    fs: ArrayLike = 1.0,
    window: _Window = "hann",
    nperseg: int | None = _DEFAULT_LENGTH,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: _Detrend = False,
    return_onesided: bool = True,
    boundary: str | None = "zeros",
    padded: bool = True,
    axis: int = -1,
) -> tuple[Array, Array, Array]:
    """The short-time Fourier transform: the spectra of a signal's overlapping segments.

    Args:
        x: The signal, real or complex.
        fs: The samples per unit of time.
        window: A vector of weights, or what `scipy.signal.get_window` takes: a name such as "hann",
            or a tuple of a name and its parameters.
        nperseg: The samples in a segment. A named window is shortened to fit the signal, with a
            warning. For a vector of weights, give its length or None.
        noverlap: The samples that a segment shares with the next. None means half of them.
        nfft: The length to which each segment is padded with zeros. None means `nperseg`.
        detrend: What to subtract from each segment: its mean ("constant"), its best line
            ("linear"), or nothing (False). A function is given the segments, with time last, and
            returns them detrended.
        return_onesided: Whether to give only the frequencies from 0 up. A complex signal always has
            both sides.
        boundary: Each end is extended by half a segment, so that segments are centred on the
            ends. It is by "zeros", by the end's value ("constant"), by its mirror image
            ("even"), or by that image upside down ("odd"). None does not extend.
        padded: Whether to append zeros to fill a last segment, and not drop the samples left over.
        axis: The axis of time in `x`.

    Returns:
        `(f, t, Zxx)`: the frequencies, the times of the segments' centres, and the complex spectra,
        divided by the sum of the window. In `Zxx`, frequency takes the place of `axis`, and the
        segments lie along a new last axis.

    Examples:
        >>> import plax.numpy as np
        >>> from plax.scipy.signal import stft
        >>> f, t, spectra = stft(np.ones(16), fs=8.0, nperseg=8)
        >>> print(f, t, spectra.shape)
        [0. 1. 2. 3. 4.] [0.  0.5 1.  1.5 2. ] (5, 5)
    """
    (signal,) = _signals("stft", axis, x)
    weights = _window("stft", window, nperseg, signal.shape[-1], signal.dtype)
    plan = _segmentation(
        "stft", weights, noverlap, nfft, return_onesided and signal.type.kind != "c"
    )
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
    window: _Window = "hann",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    input_onesided: bool = True,
    boundary: bool = True,
    time_axis: int = -1,
    freq_axis: int = -2,
) -> tuple[Array, Array]:
    """The inverse of `stft`: the signal whose transform is nearest to `Zxx` by least squares.

    It adds up the overlapping segments (Griffin and Lim, 1984). Give it the options that `stft`
    had. A window and an overlap that leave a sample without weight are refused, unless the window
    is traced.

    Args:
        Zxx: The spectra, with an axis of frequencies and one of segments.
        fs: The samples per unit of time.
        window: A vector of weights, or what `scipy.signal.get_window` takes: a name such as "hann",
            or a tuple of a name and its parameters.
        nperseg: The samples in a segment. None takes `2 * (bins - 1)` for one-sided spectra of
            `bins` frequencies, and `bins` for two-sided ones. So an odd length must be given.
        noverlap: The samples that a segment shares with the next. None means half of them.
        nfft: The length of each Fourier transform. None infers it from `Zxx` and `nperseg`.
        input_onesided: Whether `Zxx` has only the frequencies from 0 up, of a real signal.
        boundary: Whether `stft` extended the ends, so that half a segment is to be dropped from
            each.
        time_axis, freq_axis: The axes of `Zxx` that hold the segments and the frequencies.

    Returns:
        `(t, x)`: the times of the samples, and the signal. It has the axes of `Zxx` without
        `freq_axis`, and ends with any zeros that `stft` appended.
    """
    (spectra,) = promote("istft", [Zxx], "f")
    time, frequency = as_axes((time_axis, freq_axis), spectra.ndim, "istft")
    spectra = xp.moveaxis(spectra, (time, frequency), (-2, -1))
    *others, count, bins = spectra.shape
    implied = 2 * (bins - 1) if input_onesided else bins
    length = implied if nperseg is None else as_int(nperseg, "istft")
    if nfft is None:
        nfft = length if input_onesided and length == implied + 1 else implied
    weights = _window("istft", window, length, length, spectra.dtype)
    plan = _segmentation("istft", weights, noverlap, nfft, input_onesided)
    if is_readable(weights):
        _check_nola(to_host(weights), plan.step)

    segments = (fft.irfft if input_onesided else fft.ifft)(spectra, plan.nfft)[..., :length]
    indices, size = plan.indices(count), length + (count - 1) * plan.step
    total = xp.zeros((*others, size), segments.dtype).at[..., indices].add(segments * weights)
    squared_weights = xp.zeros(size, weights.dtype).at[indices].add(weights * weights)
    signal = (
        total * xp.sum(weights) / xp.where(squared_weights > _NOLA_TOLERANCE, squared_weights, 1)
    )
    if boundary:
        signal = signal[..., length // 2 : size - length // 2]
    times = xp.arange(signal.shape[-1], dtype=weights.dtype) / fs
    return times, xp.moveaxis(signal, -1, time - 1 if frequency < time else time)


def _check_nola(window: NDArray, step: int) -> None:
    """Require the nonzero overlap-add condition: each sample has a weight in some segment."""
    if np.bincount(np.arange(window.size) % step, window**2, step).min() <= _NOLA_TOLERANCE:
        raise ArgumentError(
            "istft: some samples have no weight in any segment, so they cannot be recovered.\n"
            "Use a larger noverlap, or another window."
        )


@operation
def csd(
    x: ArrayLike,
    y: ArrayLike | None,
    fs: ArrayLike = 1.0,
    window: _Window = "hann",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: _Detrend = "constant",
    return_onesided: bool = True,
    scaling: str = "density",
    axis: int = -1,
    average: str = "mean",
) -> tuple[Array, Array]:
    """The cross spectral density of two signals, by Welch's method.

    That is `conj(X) * Y`, averaged over the spectra `X` and `Y` of their overlapping segments.

    Args:
        x, y: The signals. The shorter is padded with zeros, and their other axes are broadcast.
            None for `y` means `x` again.
        fs: The samples per unit of time.
        window: A vector of weights, or what `scipy.signal.get_window` takes: a name such as "hann",
            or a tuple of a name and its parameters.
        nperseg: The samples in a segment. None means 256, or the length of a vector of weights. A
            named window is shortened to fit the signal, with a warning.
        noverlap: The samples that a segment shares with the next. None means half of them.
        nfft: The length to which each segment is padded with zeros. None means `nperseg`.
        detrend: What to subtract from each segment: its mean ("constant"), its best line
            ("linear"), or nothing (False). A function is given the segments, with time last, and
            returns them detrended.
        return_onesided: Whether to give only the frequencies from 0 up. A complex signal always has
            both sides.
        scaling: "density" gives power per unit of frequency, and "spectrum" the power of a sinusoid
            at each frequency.
        axis: The axis of time.
        average: "mean", or "median", which resists outliers and is corrected for its bias.

    Returns:
        `(f, Pxy)`: the frequencies, and the complex density, in which frequency takes the place of
        `axis`. A one-sided result includes the power of the negative frequencies.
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
    plan = _segmentation(name, weights, noverlap, nfft, return_onesided and first.type.kind != "c")
    spectra = [plan.spectra(_extended(s, 0, size - s.shape[-1]), detrend) for s in signals]
    products = xp.conj(spectra[0]) * spectra[-1]
    power = xp.mean(products, -2) if average == "mean" else _unbiased_median(products)
    power = power / (xp.sum(weights**2) * fs if scaling == "density" else xp.sum(weights) ** 2)
    if plan.is_onesided:  # each frequency stands for its mirror image too, unless it is its own
        power = xp.where(2 * xp.arange(power.shape[-1]) % plan.nfft == 0, power, 2 * power)
    return plan.frequencies(fs), xp.moveaxis(power, -1, axis)


def _unbiased_median(products: Array) -> Array:
    """The median over the segments, scaled so that for noise it estimates the mean."""
    # The bias is the expected median of an odd number of exponential draws of mean 1.
    odd = (products.shape[-2] - 1) | 1
    bias = sum((-1) ** (k + 1) / k for k in range(1, odd + 1))
    return lax.complex(xp.median(products.real, -2), xp.median(products.imag, -2)) / bias


@operation
def welch(
    x: ArrayLike,
    fs: ArrayLike = 1.0,
    window: _Window = "hann",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: _Detrend = "constant",
    return_onesided: bool = True,
    scaling: str = "density",
    axis: int = -1,
    average: str = "mean",
) -> tuple[Array, Array]:
    """The power spectral density of a signal, by Welch's method.

    That is `abs(X) ** 2`, averaged over the spectra `X` of its overlapping segments.

    Args:
        x: The signal, real or complex.
        fs: The samples per unit of time.
        window: A vector of weights, or what `scipy.signal.get_window` takes: a name such as "hann",
            or a tuple of a name and its parameters.
        nperseg: The samples in a segment. None means 256, or the length of a vector of weights. A
            named window is shortened to fit the signal, with a warning.
        noverlap: The samples that a segment shares with the next. None means half of them.
        nfft: The length to which each segment is padded with zeros. None means `nperseg`.
        detrend: What to subtract from each segment: its mean ("constant"), its best line
            ("linear"), or nothing (False). A function is given the segments, with time last, and
            returns them detrended.
        return_onesided: Whether to give only the frequencies from 0 up. A complex signal always has
            both sides.
        scaling: "density" gives power per unit of frequency, and "spectrum" the power of a sinusoid
            at each frequency.
        axis: The axis of time.
        average: "mean", or "median", which resists outliers and is corrected for its bias.

    Returns:
        `(f, Pxx)`: the frequencies, and the real density, in which frequency takes the place of
        `axis`. A one-sided result includes the power of the negative frequencies.
    """
    options = fs, window, nperseg, noverlap, nfft, detrend, return_onesided, scaling, axis, average
    frequencies, power = csd(x, None, *options)
    return frequencies, power.real
