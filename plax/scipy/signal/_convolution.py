"""Convolution and correlation along any number of axes. Integers give floats."""

from __future__ import annotations

from collections.abc import Sequence

from plax import lax
from plax import numpy as xp
from plax._base.precision import PrecisionLike
from plax._core.array import Array, ArrayLike
from plax._core.operation import operation
from plax._core.promotion import cast, common_shape, promote
from plax._core.static_arguments import as_axes
from plax.errors import ArgumentError, ShapeError
from plax.numpy import fft
from plax.numpy._convolve import check_mode, part_of_convolution
from txpr.lists import at, without
from txpr.types import Shape

__all__ = ["convolve", "convolve2d", "correlate", "correlate2d", "fftconvolve"]


def _operands(name: str, in1: ArrayLike, in2: ArrayLike, rank: int | None = None) -> list[Array]:
    x, y = promote(name, (in1, in2), "f")
    if x.ndim != y.ndim or rank not in (None, x.ndim) or 0 in (x.size, y.size):
        raise ShapeError(
            f"{name}: takes two arrays of {'one rank' if rank is None else f'rank {rank}'} "
            f"that are not empty, got {x.type} and {y.type}."
        )
    return [x, y]


def _spans(
    name: str, first: Shape, second: Shape, mode: str, rounds_up: bool = False
) -> list[range]:
    """For each axis, the indices of the full convolution of two shapes that `mode` keeps.

    Where "same" has two equally central choices, `rounds_up` takes the later.
    """
    check_mode(name, mode)
    pairs = list(zip(first, second, strict=True))
    if mode == "full":
        return [range(m + n - 1) for m, n in pairs]
    if mode == "same":
        starts = [n // 2 if rounds_up else (n - 1) // 2 for n in second]
        return [range(start, start + m) for start, m in zip(starts, first, strict=True)]
    if any(m < n for m, n in pairs) and any(m > n for m, n in pairs):
        raise ShapeError(
            f'{name}: in mode "valid" one input must be at least as large as the other on every '
            f"axis, got {first} and {second}."
        )
    return [range(min(m, n) - 1, max(m, n)) for m, n in pairs]


def _fast_fft_length(least: int) -> int:
    """A length not far above `least` that has only small factors."""
    return min(odd << ((least - 1) // odd).bit_length() for odd in (1, 3, 5, 9, 15))


@operation
def fftconvolve(
    in1: ArrayLike, in2: ArrayLike, mode: str = "full", axes: int | Sequence[int] | None = None
) -> Array:
    """The convolution of two arrays by fast Fourier transforms, which is quicker if both are large.

    Its rounding error is relative to the largest element, and one NaN spreads to the whole result.

    Args:
        in1, in2: Arrays of one rank that are not empty, of sizes `m` and `n` along an axis.
        mode: "full" keeps all `m + n - 1` overlaps, "same" the middle `m`, and "valid" the
            `abs(m - n) + 1` complete ones. For "valid", one input must be at least as large as the
            other along every axis.
        axes: The axes to convolve along. None means all. The other axes are broadcast.

    Returns:
        An array of the inputs' rank, in their promoted dtype. Integers give floats.
    """
    name = "fftconvolve"
    x, y = _operands(name, in1, in2)
    along = as_axes(axes, x.ndim, name)
    common_shape(name, [without(v.shape, along) for v in (x, y)])
    spans = dict(
        zip(along, _spans(name, at(x.shape, along), at(y.shape, along), mode), strict=True)
    )
    lengths = [_fast_fft_length(x.shape[axis] + y.shape[axis] - 1) for axis in along]
    is_real = x.type.kind != "c" and along
    forward, inverse = (fft.rfftn, fft.irfftn) if is_real else (fft.fftn, fft.ifftn)
    full = inverse(forward(x, lengths, along) * forward(y, lengths, along), lengths, along)
    kept = [spans.get(axis, range(size)) for axis, size in enumerate(full.shape)]
    return cast(lax.slice(full, [s.start for s in kept], [s.stop for s in kept]), x.dtype)


def _convolve(
    name: str, x: Array, y: Array, mode: str, method: str, precision: PrecisionLike
) -> Array:
    if method not in ("auto", "direct", "fft"):
        raise ArgumentError(f'{name}: method must be "auto", "direct" or "fft", got {method!r}.')
    spans = _spans(name, x.shape, y.shape, mode)
    if method == "fft":
        return fftconvolve(x, y, mode)
    return part_of_convolution(x, y, spans, precision)


@operation
def convolve(
    in1: ArrayLike,
    in2: ArrayLike,
    mode: str = "full",
    method: str = "auto",
    precision: PrecisionLike = None,
) -> Array:
    """The convolution of two arrays along all axes: the sum over `j` of `in1[j] * in2[k - j]`.

    Args:
        in1, in2: Arrays of one rank that are not empty, of sizes `m` and `n` along an axis.
        mode: "full" keeps all `m + n - 1` overlaps, "same" the middle `m`, and "valid" the
            `abs(m - n) + 1` complete ones. For "valid", one input must be at least as large as the
            other along every axis.
        method: "direct" and "auto" sum the products, and "fft" uses `fftconvolve`.
        precision: A `lax.Precision` for the direct products on an accelerator. None is the default
            one.

    Returns:
        An array of the inputs' rank, in their promoted dtype. Integers give floats.

    Examples:
        >>> import plax.numpy as np
        >>> from plax.scipy.signal import convolve
        >>> print(convolve(np.array([1, 2, 3]), np.array([1, 10])))
        [ 1. 12. 23. 30.]
    """
    x, y = _operands("convolve", in1, in2)
    return _convolve("convolve", x, y, mode, method, precision)


@operation
def correlate(
    in1: ArrayLike,
    in2: ArrayLike,
    mode: str = "full",
    method: str = "auto",
    precision: PrecisionLike = None,
) -> Array:
    """The cross-correlation of two arrays: `convolve` with the flipped conjugate of `in2`.

    Args:
        in1, in2: Arrays of one rank that are not empty, of sizes `m` and `n` along an axis.
        mode: "full" keeps all `m + n - 1` overlaps, "same" the middle `m`, and "valid" the
            `abs(m - n) + 1` complete ones. For "valid", one input must be at least as large as the
            other along every axis.
        method: "direct" and "auto" sum the products, and "fft" uses `fftconvolve`.
        precision: A `lax.Precision` for the direct products on an accelerator. None is the default
            one.

    Returns:
        An array of the inputs' rank, in their promoted dtype. Integers give floats. In mode "full",
        the lag 0 is at the index `n - 1`.
    """
    x, y = _operands("correlate", in1, in2)
    return _convolve("correlate", x, xp.conj(xp.flip(y)), mode, method, precision)


def _convolve2d(
    name: str,
    x: Array,
    y: Array,
    mode: str,
    boundary: str,
    fillvalue: ArrayLike,
    precision: PrecisionLike,
) -> Array:
    if boundary not in ("fill", "wrap", "symm"):
        raise ArgumentError(f'{name}: boundary must be "fill", "wrap" or "symm", got {boundary!r}.')
    spans = _spans(name, x.shape, y.shape, mode, rounds_up=name == "correlate2d")
    is_zero = boundary == "fill" and isinstance(fillvalue, int | float) and fillvalue == 0
    if mode != "valid" and not is_zero:
        margins = [size - 1 for size in y.shape]
        widths = [(margin, margin) for margin in margins]
        if boundary == "fill":
            x = xp.pad(x, widths, constant_values=fillvalue)
        else:
            x = xp.pad(x, widths, "wrap" if boundary == "wrap" else "symmetric")
        spans = [range(s.start + by, s.stop + by) for s, by in zip(spans, margins, strict=True)]
    return part_of_convolution(x, y, spans, precision)


@operation
def convolve2d(
    in1: ArrayLike,
    in2: ArrayLike,
    mode: str = "full",
    boundary: str = "fill",
    fillvalue: ArrayLike = 0,
    precision: PrecisionLike = None,
) -> Array:
    """The convolution of two matrices, with a choice of what lies beyond the edges of the first.

    Args:
        in1: The image, a matrix that is not empty, of size `m` along an axis.
        in2: The kernel, a matrix that is not empty, of size `n` along that axis.
        mode: "full" keeps all `m + n - 1` overlaps, "same" the middle `m`, and "valid" the
            `abs(m - n) + 1` complete ones. For "valid", one input must be at least as large as the
            other along every axis.
        boundary: How `in1` goes on beyond its edges: as `fillvalue` ("fill"), as itself again
            ("wrap"), or as its mirror image, which repeats the edge ("symm").
        fillvalue: The scalar beyond the edges, if `boundary` is "fill".
        precision: A `lax.Precision` for the direct products on an accelerator. None is the default
            one.

    Returns:
        An array of the inputs' rank, in their promoted dtype. Integers give floats.
    """
    x, y = _operands("convolve2d", in1, in2, 2)
    return _convolve2d("convolve2d", x, y, mode, boundary, fillvalue, precision)


@operation
def correlate2d(
    in1: ArrayLike,
    in2: ArrayLike,
    mode: str = "full",
    boundary: str = "fill",
    fillvalue: ArrayLike = 0,
    precision: PrecisionLike = None,
) -> Array:
    """The cross-correlation of two matrices, with a choice of what lies beyond the first.

    It slides the conjugate of `in2` over `in1` without flipping it. Along an axis where `in2` has
    an even size, mode "same" starts one element later than in `correlate`, as it does in SciPy.

    Args:
        in1: The image, a matrix that is not empty, of size `m` along an axis.
        in2: The kernel, a matrix that is not empty, of size `n` along that axis.
        mode: "full" keeps all `m + n - 1` overlaps, "same" the middle `m`, and "valid" the
            `abs(m - n) + 1` complete ones. For "valid", one input must be at least as large as the
            other along every axis.
        boundary: How `in1` goes on beyond its edges: as `fillvalue` ("fill"), as itself again
            ("wrap"), or as its mirror image, which repeats the edge ("symm").
        fillvalue: The scalar beyond the edges, if `boundary` is "fill".
        precision: A `lax.Precision` for the direct products on an accelerator. None is the default
            one.

    Returns:
        An array of the inputs' rank, in their promoted dtype. Integers give floats.
    """
    x, y = _operands("correlate2d", in1, in2, 2)
    return _convolve2d("correlate2d", x, xp.conj(xp.flip(y)), mode, boundary, fillvalue, precision)
