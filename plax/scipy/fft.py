"""Discrete cosine transforms, of types 1 to 4. Each is part of a Fourier transform twice as long.

`n`, `s` and `norm` are as in `plax.numpy.fft`. With "ortho" the transform is orthogonal.
"""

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

_INVERSES = {1: 1, 2: 3, 3: 2, 4: 4}
# The places at which an orthogonal transform weights its input, and its output.
_ENDS = {1: ([0, -1], [0, -1]), 2: ([], [0]), 3: ([0], []), 4: ([], [])}


def _times(x: Array, factors: NDArray) -> Array:
    kind = "c" if factors.dtype.kind == "c" else "f"
    return x * from_host(factors.astype(of_kind(kind, is_wide(x.dtype))))


def _unscaled(x: Array, type: int) -> Array:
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


def _along_last(x: Array, type: int, power: float) -> Array:
    """The transform, divided by a `power` of its period."""
    if x.type.kind == "c":
        return lax.complex(_along_last(x.real, type, power), _along_last(x.imag, type, power))
    count = x.shape[-1]
    scale: float = (2 * (count - (type == 1))) ** -power
    if power != 0.5:
        return _unscaled(x, type) * scale
    before, after = np.ones(count), np.full(count, scale)
    before[_ENDS[type][0]] *= math.sqrt(2)
    after[_ENDS[type][1]] /= math.sqrt(2)
    return _times(_unscaled(_times(x, before), type), after)


def _transform(
    name: str, a: ArrayLike, type: int, s: _Ints, axes: _Ints, norm: str | None
) -> Array:
    x, power = as_array(a, name), norm_exponent(name, norm)
    if type not in _INVERSES:
        raise ArgumentError(f"{name}: type must be 1, 2, 3 or 4, got {type!r}.")
    if name.startswith("i"):
        type, power = _INVERSES[type], 1 - power
    x = cast(x, of_kind("c" if x.type.kind == "c" else "f", is_wide(x.dtype)))
    axes, lengths = axes_and_lengths(name, x, s, axes)
    if type == 1 and 1 in lengths:
        raise ShapeError(f"{name}: type 1 needs at least two samples, got lengths {lengths}.")
    x = cropped_or_padded(x, axes, lengths)
    for axis in axes:
        x = xp.moveaxis(_along_last(xp.moveaxis(x, axis, -1), type, power), -1, axis)
    return x


@operation
def dct(
    x: ArrayLike, type: int = 2, n: int | None = None, axis: int = -1, norm: str | None = None
) -> Array:
    """The cosine transform. Type 2 is the sum of `2 x[j] cos(pi k (2 j + 1) / (2 n))` over `j`."""
    return _transform("dct", x, type, *as_lengths_and_axes("dct", n, axis), norm)


@operation
def idct(
    x: ArrayLike, type: int = 2, n: int | None = None, axis: int = -1, norm: str | None = None
) -> Array:
    """The inverse of `dct`."""
    return _transform("idct", x, type, *as_lengths_and_axes("idct", n, axis), norm)


@operation
def dctn(
    x: ArrayLike, type: int = 2, s: _Ints = None, axes: _Ints = None, norm: str | None = None
) -> Array:
    """`dct` over several axes; by default, over all."""
    return _transform("dctn", x, type, s, axes, norm)


@operation
def idctn(
    x: ArrayLike, type: int = 2, s: _Ints = None, axes: _Ints = None, norm: str | None = None
) -> Array:
    """The inverse of `dctn`."""
    return _transform("idctn", x, type, s, axes, norm)
