"""Discrete Fourier transforms.

`n` and `s` crop the input or pad it with zeros. `norm` says which direction divides by the length:
"backward" (the default), "forward", or "ortho", where each divides by its square root. Results have
32-bit parts, unless the input has 64.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from lowering.runtime.client import Device
from lowering.runtime.sharding import Sharding
from plax import lax
from plax._core.array import Array, ArrayLike
from plax._core.coercion import as_array
from plax._core.dtypes import DTypeLike, as_dtype, is_wide, of_kind
from plax._core.operation import operation
from plax._core.promotion import cast, converted
from plax._core.static_arguments import as_axes, as_int
from plax._sharding.keywords import placed
from plax.errors import DTypeError, ShapeError
from plax.numpy._arithmetic import conj
from plax.numpy._fft_arguments import (
    as_lengths_and_axes,
    axes_and_lengths,
    cropped_or_padded,
    norm_exponent,
)
from plax.numpy._ranges import arange
from plax.numpy._rearranging import roll
from plax.numpy._shapes import moveaxis
from txpr.primitives.fft import MAX_AXES
from txpr.types import INEXACT, KINDS, Axes, Shape

__all__ = [
    "fft", "fft2", "fftfreq", "fftn", "fftshift", "hfft", "ifft", "ifft2", "ifftn", "ifftshift",
    "ihfft", "irfft", "irfft2", "irfftn", "rfft", "rfft2", "rfftfreq", "rfftn",
]  # fmt: skip

_Ints = Sequence[int] | None


def _transform_axes(x: Array, kind: str, axes: Axes, lengths: Shape) -> Array:
    """One call of the primitive, which transforms the last few axes, applied to any `axes`."""
    sizes = (*lengths[:-1], lengths[-1] // 2 + 1) if kind == "irfft" else lengths
    x, last = cropped_or_padded(x, axes, sizes), range(-len(axes), 0)
    return moveaxis(lax.fft(moveaxis(x, axes, last), kind, lengths), last, axes)


def _transform(name: str, kind: str, a: ArrayLike, s: Any, axes: Any, norm: str | None) -> Array:
    """The public function `name`, by the primitive's `kind`: "fft", "ifft", "rfft" or "irfft"."""
    x, exponent = as_array(a, name), norm_exponent(name, norm)
    if kind == "rfft" and x.type.kind == "c":
        raise DTypeError(f"{name}: the input must be real, got {x.type}.\nUse fft or fftn.")
    x = cast(x, of_kind("f" if kind == "rfft" else "c", is_wide(x.dtype)))
    if s is None and kind in ("fft", "ifft") and not x.size:  # there is no frequency to give
        as_axes(axes, x.ndim, name)
        return x
    axes, lengths = axes_and_lengths(name, x, s, axes, kind == "irfft")
    if name.endswith("2") and len(axes) != 2:
        raise ShapeError(f"{name}: transforms two axes, got {axes}.\nUse {name[:-1]}n.")

    # The last axis is the halved one, so it goes first from a real signal, and last back to one.
    groups = [slice(max(stop - MAX_AXES, 0), stop) for stop in range(len(axes), 0, -MAX_AXES)]
    steps = [(kind.replace("r", "") if i else kind, group) for i, group in enumerate(groups)]
    for step, group in steps[::-1] if kind == "irfft" else steps:
        x = _transform_axes(x, step, axes[group], lengths[group])

    # The primitive's inverse kinds divide by the length themselves. The name and the kind can
    # differ in direction: hfft is a forward transform that is computed by an inverse one.
    wanted = 1 - exponent if name.startswith("i") else exponent
    applied = 1 if kind.startswith("i") else 0
    scale = math.prod(lengths) ** (applied - wanted)
    return x if scale == 1 else x * scale


@operation
def fft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    """The discrete Fourier transform along one axis.

    Entry `k` is the sum over `j` of `a[j] * exp(-2i * pi * j * k / n)`.

    Args:
        a: The signal, real or complex.
        n: The length to which the axis is cropped, or padded with zeros. By default it is left as
            it is.
        axis: The axis to transform.
        norm: Which direction divides by the length of the signal: "backward" or None (the inverse
            transform), "forward", or "ortho" (both, by its square root).

    Returns:
        The spectrum, with `n` entries along `axis` in the order of `fftfreq`. It is complex64, or
        complex128 for input in double precision.

    Examples:
        >>> import plax.numpy as np
        >>> np.fft.fft(np.array([1, 2, 1, 2])).real
        Array([ 6.,  0., -2.,  0.], dtype=float32)
    """
    return _transform("fft", "fft", a, *as_lengths_and_axes("fft", n, axis), norm)


@operation
def fft2(a: ArrayLike, s: _Ints = None, axes: _Ints = (-2, -1), norm: str | None = None) -> Array:
    """The discrete Fourier transform over two axes; by default, the last two.

    Args:
        a: The signal, real or complex: an image, say, or a stack of them.
        s: For each of `axes`, the length to which it is cropped, or padded with zeros. None, or an
            entry of -1, leaves a length as it is.
        axes: The axes to transform.
        norm: Which direction divides by the length of the signal: "backward" or None (the inverse
            transform), "forward", or "ortho" (both, by its square root).

    Returns:
        The spectrum, with the zero frequency first along each of `axes`. It is complex64, or
        complex128 for input in double precision.
    """
    return _transform("fft2", "fft", a, s, axes, norm)


@operation
def fftn(a: ArrayLike, s: _Ints = None, axes: _Ints = None, norm: str | None = None) -> Array:
    """The discrete Fourier transform over any number of axes.

    Args:
        a: The signal, real or complex.
        s: For each of `axes`, the length to which it is cropped, or padded with zeros. None, or an
            entry of -1, leaves a length as it is.
        axes: The axes to transform. By default the last `len(s)`, or all if there is no `s`.
        norm: Which direction divides by the length of the signal: "backward" or None (the inverse
            transform), "forward", or "ortho" (both, by its square root).

    Returns:
        The spectrum, with the zero frequency first along each of `axes`. It is complex64, or
        complex128 for input in double precision.
    """
    return _transform("fftn", "fft", a, s, axes, norm)


@operation
def ifft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    """The inverse discrete Fourier transform along one axis. This undoes `fft`.

    Args:
        a: The spectrum, in the order of `fftfreq`.
        n: The length to which the axis is cropped, or padded with zeros. By default it is left as
            it is.
        axis: The axis to transform.
        norm: Which direction divides by the length of the signal: "backward" or None (the inverse
            transform), "forward", or "ortho" (both, by its square root).

    Returns:
        The signal, with `n` entries along `axis`. It is complex64, or complex128 for input in
        double precision.
    """
    return _transform("ifft", "ifft", a, *as_lengths_and_axes("ifft", n, axis), norm)


@operation
def ifft2(a: ArrayLike, s: _Ints = None, axes: _Ints = (-2, -1), norm: str | None = None) -> Array:
    """The inverse discrete Fourier transform over two axes. This undoes `fft2`.

    Args:
        a: The spectrum, with the zero frequency first along each of `axes`.
        s: For each of `axes`, the length to which it is cropped, or padded with zeros. None, or an
            entry of -1, leaves a length as it is.
        axes: The axes to transform; by default, the last two.
        norm: Which direction divides by the length of the signal: "backward" or None (the inverse
            transform), "forward", or "ortho" (both, by its square root).

    Returns:
        The signal, with the lengths `s` along `axes`. It is complex64, or complex128 for input in
        double precision.
    """
    return _transform("ifft2", "ifft", a, s, axes, norm)


@operation
def ifftn(a: ArrayLike, s: _Ints = None, axes: _Ints = None, norm: str | None = None) -> Array:
    """The inverse discrete Fourier transform over any number of axes. This undoes `fftn`.

    Args:
        a: The spectrum, with the zero frequency first along each of `axes`.
        s: For each of `axes`, the length to which it is cropped, or padded with zeros. None, or an
            entry of -1, leaves a length as it is.
        axes: The axes to transform. By default the last `len(s)`, or all if there is no `s`.
        norm: Which direction divides by the length of the signal: "backward" or None (the inverse
            transform), "forward", or "ortho" (both, by its square root).

    Returns:
        The signal, with the lengths `s` along `axes`. It is complex64, or complex128 for input in
        double precision.
    """
    return _transform("ifftn", "ifft", a, s, axes, norm)


@operation
def rfft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    """The Fourier transform of a real signal along one axis, without the negative frequencies.

    Those are the complex conjugates of the positive ones.

    Args:
        a: The signal. A complex one is refused.
        n: The length to which the axis is cropped, or padded with zeros. By default it is left as
            it is.
        axis: The axis to transform.
        norm: Which direction divides by the length of the signal: "backward" or None (the inverse
            transform), "forward", or "ortho" (both, by its square root).

    Returns:
        The first `n // 2 + 1` entries of `fft` along `axis`, at the frequencies of `rfftfreq`. They
        are complex64, or complex128 for input in double precision.

    Examples:
        >>> import plax.numpy as np
        >>> np.fft.rfft(np.array([1, 2, 1, 2])).real
        Array([ 6.,  0., -2.], dtype=float32)
    """
    return _transform("rfft", "rfft", a, *as_lengths_and_axes("rfft", n, axis), norm)


@operation
def rfft2(a: ArrayLike, s: _Ints = None, axes: _Ints = (-2, -1), norm: str | None = None) -> Array:
    """The Fourier transform of a real signal over two axes; by default, the last two.

    Args:
        a: The signal. A complex one is refused.
        s: For each of `axes`, the length to which it is cropped, or padded with zeros. None, or an
            entry of -1, leaves a length as it is.
        axes: The axes to transform. The last of them loses its negative frequencies.
        norm: Which direction divides by the length of the signal: "backward" or None (the inverse
            transform), "forward", or "ortho" (both, by its square root).

    Returns:
        The result of `fft2`, but with only the first `n // 2 + 1` of its `n` entries along the last
        of `axes`.
    """
    return _transform("rfft2", "rfft", a, s, axes, norm)


@operation
def rfftn(a: ArrayLike, s: _Ints = None, axes: _Ints = None, norm: str | None = None) -> Array:
    """The Fourier transform of a real signal over any number of axes.

    Args:
        a: The signal. A complex one is refused.
        s: For each of `axes`, the length to which it is cropped, or padded with zeros. None, or an
            entry of -1, leaves a length as it is.
        axes: The axes to transform, of which the last loses its negative frequencies. By default
            the last `len(s)`, or all if there is no `s`.
        norm: Which direction divides by the length of the signal: "backward" or None (the inverse
            transform), "forward", or "ortho" (both, by its square root).

    Returns:
        The result of `fftn`, but with only the first `n // 2 + 1` of its `n` entries along the last
        of `axes`.
    """
    return _transform("rfftn", "rfft", a, s, axes, norm)


@operation
def irfft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    """The real signal with a given half spectrum, along one axis. This undoes `rfft`.

    Args:
        a: The entries of the spectrum at the frequencies of `rfftfreq`. They are cropped, or padded
            with zeros, to `n // 2 + 1`.
        n: The length of the signal. By default it is `2 * (a.shape[axis] - 1)`, so an odd length
            must be given.
        axis: The axis to transform.
        norm: Which direction divides by the length of the signal: "backward" or None (the inverse
            transform), "forward", or "ortho" (both, by its square root).

    Returns:
        The signal, with `n` entries along `axis`. It is float32, or float64 for input in double
        precision.

    Examples:
        >>> import plax.numpy as np
        >>> spectrum = np.fft.rfft(np.ones(5))
        >>> np.fft.irfft(spectrum).shape, np.fft.irfft(spectrum, n=5).shape
        ((4,), (5,))
    """
    return _transform("irfft", "irfft", a, *as_lengths_and_axes("irfft", n, axis), norm)


@operation
def irfft2(a: ArrayLike, s: _Ints = None, axes: _Ints = (-2, -1), norm: str | None = None) -> Array:
    """The real signal with a given half spectrum, over two axes. This undoes `rfft2`.

    Args:
        a: The spectrum, without the negative frequencies along the last of `axes`.
        s: The length of the signal along each of `axes`. By default it is that of `a`, but
            `2 * (m - 1)` along the last, where `a` has `m` entries: so an odd length there must be
            given.
        axes: The axes to transform; by default, the last two.
        norm: Which direction divides by the length of the signal: "backward" or None (the inverse
            transform), "forward", or "ortho" (both, by its square root).

    Returns:
        The signal, with the lengths `s` along `axes`. It is float32, or float64 for input in double
        precision.
    """
    return _transform("irfft2", "irfft", a, s, axes, norm)


@operation
def irfftn(a: ArrayLike, s: _Ints = None, axes: _Ints = None, norm: str | None = None) -> Array:
    """The real signal with a given half spectrum, over any number of axes. This undoes `rfftn`.

    Args:
        a: The spectrum, without the negative frequencies along the last of `axes`.
        s: The length of the signal along each of `axes`. By default it is that of `a`, but
            `2 * (m - 1)` along the last, where `a` has `m` entries: so an odd length there must be
            given.
        axes: The axes to transform. By default the last `len(s)`, or all if there is no `s`.
        norm: Which direction divides by the length of the signal: "backward" or None (the inverse
            transform), "forward", or "ortho" (both, by its square root).

    Returns:
        The signal, with the lengths `s` along `axes`. It is float32, or float64 for input in double
        precision.
    """
    return _transform("irfftn", "irfft", a, s, axes, norm)


@operation
def hfft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    """The Fourier transform of a signal with Hermitian symmetry, whose spectrum is real.

    Args:
        a: The first half of the signal, whose entry `-j` is the conjugate of entry `j`. It is
            cropped, or padded with zeros, to `n // 2 + 1`.
        n: The length of the whole signal. By default it is `2 * (a.shape[axis] - 1)`, so an odd
            length must be given.
        axis: The axis to transform.
        norm: Which direction divides by the length of the signal: "backward" or None (the inverse
            transform), "forward", or "ortho" (both, by its square root).

    Returns:
        The spectrum, with `n` entries along `axis`. It is float32, or float64 for input in double
        precision.
    """
    return _transform(
        "hfft", "irfft", conj(as_array(a, "hfft")), *as_lengths_and_axes("hfft", n, axis), norm
    )


@operation
def ihfft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    """The first half of the Hermitian signal that has a given real spectrum. This undoes `hfft`.

    Args:
        a: The spectrum. A complex one is refused.
        n: The length to which the axis is cropped, or padded with zeros. By default it is left as
            it is.
        axis: The axis to transform.
        norm: Which direction divides by the length of the signal: "backward" or None (the inverse
            transform), "forward", or "ortho" (both, by its square root).

    Returns:
        The first `n // 2 + 1` entries of the signal along `axis`. They are complex64, or complex128
        for input in double precision.
    """
    return conj(_transform("ihfft", "rfft", a, *as_lengths_and_axes("ihfft", n, axis), norm))


def _frequencies(name: str, n: int, d: ArrayLike, dtype: DTypeLike, device: Any) -> Array:
    count = as_int(n, name)
    if count < 1:
        raise ShapeError(f"{name}: the length must be positive, got {n}.")
    is_precise = type(d) is Array and is_wide(d.dtype)
    wanted = as_dtype(dtype, of_kind("f", True) if is_precise else None)
    if KINDS[wanted] not in INEXACT:
        raise DTypeError(f"{name}: the dtype must be floating, got {wanted}.")
    working = of_kind("f", is_wide(wanted))
    spacing = converted(d, working, name)
    if name == "rfftfreq":
        cycles = arange(count // 2 + 1)
    else:
        cycles = (arange(count) + count // 2) % count - count // 2
    return placed(cast(cast(cycles, working) / (spacing * count), wanted), name, device)


@operation
def fftfreq(
    n: int, d: ArrayLike = 1.0, *, dtype: DTypeLike = None, device: Device | Sharding | None = None
) -> Array:
    """The frequency of each entry of the result of `fft`.

    Args:
        n: The number of samples in the signal. Static under `jit`.
        d: The distance between samples. The frequencies are in cycles per unit of it.
        dtype: The dtype of the result, which must not be an integer. By default it is float32, or
            float64 with `enable_x64` or if `d` is an array of 64 bits.
        device: The device or the sharding of the result.

    Returns:
        A vector of `n` multiples of `1 / (n * d)`: zero, the positive ones, and then the negative
        ones, each in increasing order.

    Examples:
        >>> import plax.numpy as np
        >>> np.fft.fftfreq(4, d=0.5)
        Array([ 0. ,  0.5, -1. , -0.5], dtype=float32)
    """
    return _frequencies("fftfreq", n, d, dtype, device)


@operation
def rfftfreq(
    n: int, d: ArrayLike = 1.0, *, dtype: DTypeLike = None, device: Device | Sharding | None = None
) -> Array:
    """The frequency of each entry of the result of `rfft`.

    Args:
        n: The number of samples in the signal. Static under `jit`.
        d: The distance between samples. The frequencies are in cycles per unit of it.
        dtype: The dtype of the result, which must not be an integer. By default it is float32, or
            float64 with `enable_x64` or if `d` is an array of 64 bits.
        device: The device or the sharding of the result.

    Returns:
        The vector `arange(n // 2 + 1) / (n * d)`.
    """
    return _frequencies("rfftfreq", n, d, dtype, device)


def _shifted(name: str, a: ArrayLike, axes: Any, direction: int) -> Array:
    x = as_array(a, name)
    axes = as_axes(axes, x.ndim, name)
    return roll(x, [direction * (x.shape[axis] // 2) for axis in axes], axes) if axes else x


@operation
def fftshift(x: ArrayLike, axes: int | _Ints = None) -> Array:
    """Roll a spectrum so that its frequencies increase, with zero in the middle.

    Args:
        x: A spectrum in the order that `fft` gives, or its frequencies.
        axes: The axis or axes to roll. None means all, including any axis of a batch.

    Returns:
        `x` with its first entry moved to index `n // 2`, along each such axis of size `n`.

    Examples:
        >>> import plax.numpy as np
        >>> np.fft.fftshift(np.array([0, 1, 2, -2, -1]))
        Array([-2, -1,  0,  1,  2], dtype=int32)
    """
    return _shifted("fftshift", x, axes, 1)


@operation
def ifftshift(x: ArrayLike, axes: int | _Ints = None) -> Array:
    """Roll a centred spectrum back into the order that `ifft` takes. This undoes `fftshift`.

    Args:
        x: A spectrum with the zero frequency in the middle.
        axes: The axis or axes to roll. None means all, including any axis of a batch.

    Returns:
        `x` with its entry `n // 2` moved to the front, along each such axis of size `n`. For an
        even `n`, `fftshift` does the same.
    """
    return _shifted("ifftshift", x, axes, -1)
