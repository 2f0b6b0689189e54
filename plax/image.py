"""Resampling along any axes. Pixel `i` covers the interval from `i` to `i + 1`."""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Sequence

import numpy as np

from plax import lax
from plax import numpy as xp
from plax._base.options import options
from plax._base.precision import PrecisionLike
from plax._core.array import Array, ArrayLike
from plax._core.coercion import as_array
from plax._core.half_precision import rounded, widened
from plax._core.operation import operation
from plax._core.promotion import cast, converted, promote
from plax._core.static_arguments import as_axes, as_ints, check_choice
from plax.errors import ArgumentError, ShapeError
from txpr.types import DType, Shape, accumulator, real_dtype

__all__ = ["ResizeMethod", "resize", "scale_and_translate"]


class ResizeMethod(enum.Enum):
    """How a new pixel is made from the old ones around it.

    Attributes:
        NEAREST: The old pixel that holds the new one's centre.
        LINEAR: Linear interpolation, with a triangular kernel.
        LANCZOS3, LANCZOS5: A windowed sinc of radius 3 or 5, which is sharp but may overshoot.
        CUBIC: Keys's cubic kernel, with `a = -0.5`.
        CUBIC_PYTORCH: PyTorch's bicubic: `CUBIC` with antialiasing; without it, `a = -0.75` and the
            edges repeat.
        AREA: The mean of the old pixels, weighted by how much of each the new one covers.
    """

    NEAREST = 0
    LINEAR = 1
    LANCZOS3 = 2
    LANCZOS5 = 3
    CUBIC = 4
    CUBIC_PYTORCH = 5
    AREA = 6

    @staticmethod
    def from_string(s: str) -> ResizeMethod:
        """The method that has a given name.

        Args:
            s: "nearest", "linear" (also "bilinear", "trilinear" and "triangle"), "cubic" (also
                "bicubic" and "tricubic"), "cubic-pytorch" (also "bicubic-pytorch"), "lanczos3",
                "lanczos5" or "area".

        Returns:
            The member of `ResizeMethod`. Any other name raises `ArgumentError`.
        """
        check_choice("resize", "method", s, list(_NAMES))
        return _NAMES[s]


_NAMES = {
    **{method.name.lower().replace("_", "-"): method for method in ResizeMethod},
    **dict.fromkeys(["bilinear", "trilinear", "triangle"], ResizeMethod.LINEAR),
    **dict.fromkeys(["bicubic", "tricubic"], ResizeMethod.CUBIC),
    "bicubic-pytorch": ResizeMethod.CUBIC_PYTORCH,
}


def _cubic(a: float, t: Array) -> Array:
    """The cubic convolution kernel (Keys, 1981) at the distance `t`. `a` is its slope at 1."""
    near = (t - 1) * ((a + 2) * t * t - t - 1)
    return xp.where(t < 1, near, xp.where(t < 2, a * (t - 1) * (t - 2) ** 2, 0))


def _lanczos(a: int, t: Array) -> Array:
    """The Lanczos kernel of radius `a`, at the distance `t`."""
    return xp.where(t < a, xp.sinc(t) * xp.sinc(t / a), 0)


_KERNELS: dict[ResizeMethod, Callable[[Array], Array]] = {
    ResizeMethod.LINEAR: lambda t: xp.maximum(1 - t, 0),
    ResizeMethod.LANCZOS3: functools.partial(_lanczos, 3),
    ResizeMethod.LANCZOS5: functools.partial(_lanczos, 5),
    ResizeMethod.CUBIC: functools.partial(_cubic, -0.5),
    ResizeMethod.CUBIC_PYTORCH: functools.partial(_cubic, -0.5),
}


def _weights(
    centres: Array, width: Array, size: int, method: ResizeMethod, antialias: bool
) -> Array:
    """The weight of each of `size` old pixels (rows) in each new pixel (columns).

    The new pixels' `centres` and `width` are measured in old pixels.
    """

    def distances(margin: int) -> Array:
        return abs(xp.arange(-margin, size + margin, dtype=centres.dtype)[:, None] + 0.5 - centres)

    is_inside = (centres >= 0) & (centres <= size)
    if method is ResizeMethod.AREA:
        weights = xp.clip((width + 1) / 2 - distances(0), 0, xp.minimum(width, 1))
    elif method is ResizeMethod.CUBIC_PYTORCH and not antialias:  # which repeats the edges
        owners = xp.clip(xp.arange(-2, size + 2), 0, size - 1)
        spread = _cubic(-0.75, distances(2))
        weights = xp.zeros_like(spread, shape=(size, len(centres))).at[owners].add(spread)
        is_inside = xp.ones_like(is_inside)
    else:
        weights = _KERNELS[method](distances(0) / (xp.maximum(width, 1) if antialias else 1))
    total = weights.sum(0)
    return xp.where(is_inside & (total != 0), weights / total, 0)


def _coordinate_dtype(x: Array) -> DType:
    """The dtype of positions in `x`, which need at least 32 bits, whatever the pixels have."""
    return accumulator(real_dtype(x.dtype))


def _resample_axis(
    x: Array,
    axis: int,
    size: int,
    width: Array | float,
    shift: Array | float,
    method: ResizeMethod,
    antialias: bool,
    precision: PrecisionLike,
) -> Array:
    """`x` with `size` pixels along `axis`, each `width` old ones wide, moved by `shift` pixels."""
    centres = (xp.arange(size, dtype=_coordinate_dtype(x)) + 0.5 - shift) * width
    width = converted(width, centres.dtype, "resize")
    weights = _weights(centres, width, x.shape[axis], method, antialias)
    mixed = xp.tensordot(x, cast(weights, x.dtype), (axis, 0), precision=precision)
    return xp.moveaxis(mixed, -1, axis)


def _checked_arguments(
    name: str, image: ArrayLike, shape: Sequence[int], method: str | ResizeMethod
) -> tuple[Array, Shape, ResizeMethod]:
    x, sizes = as_array(image, name), as_ints(shape, name)
    if len(sizes) != x.ndim or min(sizes, default=0) < 0:
        raise ShapeError(
            f"{name}: needs a size of 0 or more for each axis of {x.type}, got {sizes}.\n"
            "Repeat the sizes of the batch and the channels."
        )
    return (
        x,
        sizes,
        method if isinstance(method, ResizeMethod) else ResizeMethod.from_string(method),
    )


@operation
def resize(
    image: ArrayLike,
    shape: Sequence[int],
    method: str | ResizeMethod,
    antialias: bool = True,
    precision: PrecisionLike = lax.Precision.HIGHEST,
) -> Array:
    """Resample an image to another shape, with its outer edges aligned and not its corner pixels.

    Args:
        image: An array of any rank. Each axis whose size changes is resampled.
        shape: The new size of every axis, as Python ints. Repeat the sizes of the batch and the
            channels.
        method: A `ResizeMethod` or its name: "nearest", "linear", "cubic", "cubic-pytorch",
            "lanczos3", "lanczos5" or "area".
        antialias: Whether the kernel widens along an axis that shrinks, so that every old pixel
            counts. It makes no difference to "nearest" and "area".
        precision: The `lax.Precision` of the products with the weights, on an accelerator.

    Returns:
        An array of that shape. "nearest" keeps the dtype. With the other methods integers give
        floats, and the cubic and Lanczos kernels may overshoot the range of the pixels.

    Examples:
        >>> import plax
        >>> import plax.numpy as np
        >>> print(plax.image.resize(np.array([0, 4]), (4,), "linear"))
        [0. 1. 3. 4.]
    """
    x, sizes, method = _checked_arguments("resize", image, shape, method)
    if method is not ResizeMethod.NEAREST:
        (x,) = promote("resize", (x,), "f")
    if 0 in sizes or not x.size:
        return xp.zeros_like(x, shape=sizes)
    dtype, x = x.dtype, x if method is ResizeMethod.NEAREST else widened(x)
    for axis, (old, new) in enumerate(zip(x.shape, sizes, strict=True)):
        is_multiple = new % old == 0 and not options.has_varying_sizes  # or just at this size
        if old != new and method is ResizeMethod.NEAREST and is_multiple:
            x = xp.repeat(x, new // old, axis)  # whose derivative is a sum, and not a scatter
        elif old != new and method is ResizeMethod.NEAREST:
            x = xp.take(x, (2 * np.arange(new) + 1) * old // (2 * new), axis, mode="clip")
        elif old != new:
            x = _resample_axis(x, axis, new, old / new, 0, method, antialias, precision)
    return rounded(x, dtype)


@operation
def scale_and_translate(
    image: ArrayLike,
    shape: Sequence[int],
    spatial_dims: Sequence[int],
    scale: ArrayLike,
    translation: ArrayLike,
    method: str | ResizeMethod,
    antialias: bool = True,
    precision: PrecisionLike = lax.Precision.HIGHEST,
) -> Array:
    """Resample an image so that what is at the position `p` moves to `p * scale + translation`.

    Pixel `i` has its centre at `i + 0.5`. The result has derivatives by `scale` and `translation`
    too.

    Args:
        image: An array of any rank.
        shape: The size of every axis of the result, as Python ints. Only `spatial_dims` may change.
        spatial_dims: The axes to resample.
        scale: A vector with the magnification along each of `spatial_dims`.
        translation: A vector with the shift along each, in pixels of the result.
        method: A `ResizeMethod` or its name, as for `resize`, but not "nearest".
        antialias: Whether the kernel widens along an axis that shrinks, so that every old pixel
            counts. It makes no difference to "nearest" and "area".
        precision: The `lax.Precision` of the products with the weights, on an accelerator.

    Returns:
        An array of that shape, in which integers have become floats. A pixel whose centre comes
        from outside the image is zero, but "cubic-pytorch" without `antialias` first repeats the
        edges.

    Examples:
        >>> import plax
        >>> import plax.numpy as np
        >>> image, scale, shift = np.array([1.0, 2.0, 3.0]), np.ones(1), np.ones(1)
        >>> print(plax.image.scale_and_translate(image, (3,), [0], scale, shift, "linear"))
        [0. 1. 2.]
    """
    name = "scale_and_translate"
    x, sizes, method = _checked_arguments(name, image, shape, method)
    if method is ResizeMethod.NEAREST:
        raise ArgumentError(f'{name}: "nearest" has no kernel.\nUse "linear", or resize.')
    (x,), axes = promote(name, (x,), "f"), as_axes(spatial_dims, x.ndim, name)
    scales, shifts = (xp.asarray(v, _coordinate_dtype(x)) for v in (scale, translation))
    is_kept = all(x.shape[i] == sizes[i] for i in range(x.ndim) if i not in axes)
    if not is_kept or not scales.shape == shifts.shape == (len(axes),):
        raise ShapeError(
            f"{name}: from {x.type} to {sizes} along the axes {axes} takes a scale and a "
            f"translation for each, got {scales.type} and {shifts.type}.\n"
            "The other axes keep their sizes."
        )
    dtype, x = x.dtype, widened(x)
    for axis, by, shift in zip(axes, scales, shifts, strict=True):
        x = _resample_axis(x, axis, sizes[axis], 1 / by, shift, method, antialias, precision)
    return rounded(x, dtype)
