"""Discrete cosine transforms of types 1 to 4, each found from a Fourier transform twice as long."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from plax import lax
from plax import numpy as xp
from plax._core.array import Array, ArrayLike, from_host
from plax._core.coercion import as_array
from plax._core.dtypes import is_wide, of_kind
from plax._core.operation import operation
from plax._core.promotion import cast
from plax.errors import ArgumentError, ShapeError
from plax.numpy import fft
from plax.numpy._fft_arguments import (
    as_lengths_and_axes,
    axes_and_lengths,
    cropped_or_padded,
    norm_exponent,
)
from txpr.types import NDArray

__all__ = ["dct", "dctn", "idct", "idctn"]

_Ints = Sequence[int] | None

_INVERSE_TYPES = {1: 1, 2: 3, 3: 2, 4: 4}
# For each type, the indices of the input and of the output that "ortho" weights by sqrt(2).
_ORTHO_ENDS = {1: ([0, -1], [0, -1]), 2: ([], [0]), 3: ([0], []), 4: ([], [])}


def _times(x: Array, factors: NDArray) -> Array:
    """`x` times constant factors, which are rounded to its precision."""
    kind = "c" if factors.dtype.kind == "c" else "f"
    return x * from_host(factors.astype(of_kind(kind, is_wide(x.dtype))))


def _unscaled_dct(x: Array, type: int) -> Array:
    """The sums that `dct` lists, along the last axis of a real array."""
    count = x.shape[-1]
    angles = np.arange(count) * (math.pi / (2 * count))
    if type == 1:
        return fft.hfft(x)[..., :count]
    if type == 2:
        return xp.real(_times(fft.rfft(x, 2 * count)[..., :count], 2 * np.exp(-1j * angles)))
    if type == 3:
        return fft.hfft(_times(x, np.exp(-1j * angles)), 2 * count)[..., :count]
    spectrum = fft.fft(_times(x, np.exp(-1j * angles)), 2 * count)[..., :count]
    return xp.real(_times(spectrum, 2 * np.exp(-1j * (angles + math.pi / (4 * count)))))


def _dct_last_axis(x: Array, type: int, power: float) -> Array:
    """The transform along the last axis, divided by a `power` of its period. 0.5 means "ortho"."""
    if x.type.kind == "c":
        return lax.complex(_dct_last_axis(x.real, type, power), _dct_last_axis(x.imag, type, power))
    count = x.shape[-1]
    period = 2 * (count - 1) if type == 1 else 2 * count
    scale: float = period**-power
    if power != 0.5:
        return _unscaled_dct(x, type) * scale
    before, after = np.ones(count), np.full(count, scale)
    before[_ORTHO_ENDS[type][0]] *= math.sqrt(2)
    after[_ORTHO_ENDS[type][1]] /= math.sqrt(2)
    return _times(_unscaled_dct(_times(x, before), type), after)


def _transform(
    name: str, a: ArrayLike, type: int, s: _Ints, axes: _Ints, norm: str | None
) -> Array:
    """The transform that `name` names. An inverse is a transform of another type and scale."""
    x, power = as_array(a, name), norm_exponent(name, norm)
    if type not in _INVERSE_TYPES:
        raise ArgumentError(f"{name}: type must be 1, 2, 3 or 4, got {type!r}.")
    if name.startswith("i"):
        type, power = _INVERSE_TYPES[type], 1 - power
    x = cast(x, of_kind("c" if x.type.kind == "c" else "f", is_wide(x.dtype)))
    axes, lengths = axes_and_lengths(name, x, s, axes)
    if type == 1 and 1 in lengths:
        raise ShapeError(f"{name}: type 1 needs at least two samples, got lengths {lengths}.")
    x = cropped_or_padded(x, axes, lengths)
    for axis in axes:
        x = xp.moveaxis(_dct_last_axis(xp.moveaxis(x, axis, -1), type, power), -1, axis)
    return x


@operation
def dct(
    x: ArrayLike, type: int = 2, n: int | None = None, axis: int = -1, norm: str | None = None
) -> Array:
    """The discrete cosine transform along one axis.

    For `n` samples, element `k` of the result is, by type and before scaling:

        1: x[0] + (-1)**k x[n - 1] + 2 sum(x[j] cos(pi k j / (n - 1)) for 0 < j < n - 1)
        2: 2 sum(x[j] cos(pi k (2 j + 1) / (2 n)) for 0 <= j < n)
        3: x[0] + 2 sum(x[j] cos(pi (2 k + 1) j / (2 n)) for 0 < j < n)
        4: 2 sum(x[j] cos(pi (2 k + 1) (2 j + 1) / (4 n)) for 0 <= j < n)

    Args:
        x: The samples. The real and imaginary parts of complex ones are transformed apart.
        type: 1, 2, 3 or 4. Type 1 needs at least two samples.
        n: The length to which `x` is first cropped, or padded with zeros. None keeps its own.
        axis: The axis to transform.
        norm: "backward" or None leaves the sums as they are. "forward" divides them by the period:
            `2 n`, or `2 (n - 1)` for type 1. "ortho" makes the transform orthogonal.

    Returns:
        The coefficients, `n` of them along `axis`. They have at least single precision.

    Examples:
        >>> import plax.numpy as np
        >>> from plax.scipy.fft import dct
        >>> print(abs(dct(np.ones(4), norm="ortho")).round(3))
        [2. 0. 0. 0.]
    """
    return _transform("dct", x, type, *as_lengths_and_axes("dct", n, axis), norm)


@operation
def idct(
    x: ArrayLike, type: int = 2, n: int | None = None, axis: int = -1, norm: str | None = None
) -> Array:
    """The inverse of `dct`, along one axis.

    Args:
        x: The coefficients. The real and imaginary parts of complex ones are transformed apart.
        type: The type of the transform to undo: 1, 2, 3 or 4.
        n: The length to which `x` is first cropped, or padded with zeros. None keeps its own.
        axis: The axis to transform.
        norm: That of the transform to undo: "backward" (also None), "ortho" or "forward".

    Returns:
        The samples, `n` of them along `axis`. They have at least single precision.
    """
    return _transform("idct", x, type, *as_lengths_and_axes("idct", n, axis), norm)


@operation
def dctn(
    x: ArrayLike, type: int = 2, s: _Ints = None, axes: _Ints = None, norm: str | None = None
) -> Array:
    """The discrete cosine transform along several axes: `dct` along each in turn.

    Args:
        x: The samples. The real and imaginary parts of complex ones are transformed apart.
        type: 1, 2, 3 or 4, whose formulae `dct` gives.
        s: For each of `axes`, the length to which `x` is first cropped, or padded with zeros. None
            or -1 keeps its own.
        axes: The axes to transform. None means the last `len(s)`, or without `s`, all.
        norm: "backward" or None does not scale, "forward" divides by the period of each axis, and
            "ortho" makes the transform orthogonal.

    Returns:
        The coefficients, with the lengths `s` along `axes`. They have at least single precision.
    """
    return _transform("dctn", x, type, s, axes, norm)


@operation
def idctn(
    x: ArrayLike, type: int = 2, s: _Ints = None, axes: _Ints = None, norm: str | None = None
) -> Array:
    """The inverse of `dctn`, along several axes.

    Args:
        x: The coefficients. The real and imaginary parts of complex ones are transformed apart.
        type: The type of the transform to undo: 1, 2, 3 or 4.
        s: For each of `axes`, the length to which `x` is first cropped, or padded with zeros. None
            or -1 keeps its own.
        axes: The axes to transform. None means the last `len(s)`, or without `s`, all.
        norm: That of the transform to undo: "backward" (also None), "ortho" or "forward".

    Returns:
        The samples, with the lengths `s` along `axes`. They have at least single precision.
    """
    return _transform("idctn", x, type, s, axes, norm)
