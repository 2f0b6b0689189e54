"""Discrete Fourier transforms.

`n` and `s` crop the input or pad it with zeros. `norm` says which direction divides by the length:
"backward" (the default), "forward", or "ortho", where each divides by its square root. Results have
32-bit parts, unless the input has 64.
"""

import math
from collections.abc import Sequence
from typing import Any

from plax import lax
from plax._core.array import Array, ArrayLike
from plax._core.coercion import as_array, as_axes, as_int
from plax._core.dtypes import DTypeLike, as_dtype, is_wide, of_kind
from plax._core.operation import operation
from plax._core.promotion import cast, converted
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
    sizes = (*lengths[:-1], lengths[-1] // 2 + 1) if kind == "irfft" else lengths
    x, last = cropped_or_padded(x, axes, sizes), range(-len(axes), 0)
    return moveaxis(lax.fft(moveaxis(x, axes, last), kind, lengths), last, axes)


def _transform(name: str, kind: str, a: ArrayLike, s: Any, axes: Any, norm: str | None) -> Array:
    x, exponent = as_array(a, name), norm_exponent(name, norm)
    if kind == "rfft" and x.type.kind == "c":
        raise DTypeError(f"{name}: the input must be real, got {x.type}.\nUse fft or fftn.")
    x = cast(x, of_kind("f" if kind == "rfft" else "c", is_wide(x.dtype)))
    axes, lengths = axes_and_lengths(name, x, s, axes, kind == "irfft")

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
    """."""
    return _transform("fft", "fft", a, *as_lengths_and_axes("fft", n, axis), norm)


@operation
def fft2(a: ArrayLike, s: _Ints = None, axes: _Ints = (-2, -1), norm: str | None = None) -> Array:
    """."""
    return _transform("fft2", "fft", a, s, axes, norm)


@operation
def fftn(a: ArrayLike, s: _Ints = None, axes: _Ints = None, norm: str | None = None) -> Array:
    """."""
    return _transform("fftn", "fft", a, s, axes, norm)


@operation
def ifft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    """."""
    return _transform("ifft", "ifft", a, *as_lengths_and_axes("ifft", n, axis), norm)


@operation
def ifft2(a: ArrayLike, s: _Ints = None, axes: _Ints = (-2, -1), norm: str | None = None) -> Array:
    """."""
    return _transform("ifft2", "ifft", a, s, axes, norm)


@operation
def ifftn(a: ArrayLike, s: _Ints = None, axes: _Ints = None, norm: str | None = None) -> Array:
    """."""
    return _transform("ifftn", "ifft", a, s, axes, norm)


@operation
def rfft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    """."""
    return _transform("rfft", "rfft", a, *as_lengths_and_axes("rfft", n, axis), norm)


@operation
def rfft2(a: ArrayLike, s: _Ints = None, axes: _Ints = (-2, -1), norm: str | None = None) -> Array:
    """."""
    return _transform("rfft2", "rfft", a, s, axes, norm)


@operation
def rfftn(a: ArrayLike, s: _Ints = None, axes: _Ints = None, norm: str | None = None) -> Array:
    """."""
    return _transform("rfftn", "rfft", a, s, axes, norm)


@operation
def irfft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    """."""
    return _transform("irfft", "irfft", a, *as_lengths_and_axes("irfft", n, axis), norm)


@operation
def irfft2(a: ArrayLike, s: _Ints = None, axes: _Ints = (-2, -1), norm: str | None = None) -> Array:
    """."""
    return _transform("irfft2", "irfft", a, s, axes, norm)


@operation
def irfftn(a: ArrayLike, s: _Ints = None, axes: _Ints = None, norm: str | None = None) -> Array:
    """."""
    return _transform("irfftn", "irfft", a, s, axes, norm)


@operation
def hfft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    """The real spectrum of a Hermitian signal, of which `a` is the first half."""
    return _transform(
        "hfft", "irfft", conj(as_array(a, "hfft")), *as_lengths_and_axes("hfft", n, axis), norm
    )


@operation
def ihfft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    """The inverse of `hfft`."""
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
def fftfreq(n: int, d: ArrayLike = 1.0, *, dtype: DTypeLike = None, device: Any = None) -> Array:
    """The frequency of each entry of `fft`, for `n` samples that are `d` apart.

    >>> import plax
    >>> print(plax.numpy.fft.fftfreq(4, 0.5))
    [ 0.   0.5 -1.  -0.5]
    """
    return _frequencies("fftfreq", n, d, dtype, device)


@operation
def rfftfreq(n: int, d: ArrayLike = 1.0, *, dtype: DTypeLike = None, device: Any = None) -> Array:
    """The frequency of each entry of `rfft`, for `n` samples that are `d` apart."""
    return _frequencies("rfftfreq", n, d, dtype, device)


def _shifted(name: str, a: ArrayLike, axes: Any, direction: int) -> Array:
    x = as_array(a, name)
    axes = as_axes(axes, x.ndim, name)
    return roll(x, [direction * (x.shape[axis] // 2) for axis in axes], axes) if axes else x


@operation
def fftshift(x: ArrayLike, axes: int | _Ints = None) -> Array:
    """Move the zero frequency to the middle."""
    return _shifted("fftshift", x, axes, 1)


@operation
def ifftshift(x: ArrayLike, axes: int | _Ints = None) -> Array:
    """The inverse of `fftshift`."""
    return _shifted("ifftshift", x, axes, -1)
