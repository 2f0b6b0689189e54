"""Resampling along any axes. Pixel `i` covers the interval from `i` to `i + 1`."""

import enum
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from plax import lax
from plax import numpy as xp
from plax._core.array import Array, ArrayLike
from plax._core.coercion import as_array, as_axes, as_ints, check_choice
from plax._core.half_precision import rounded, widened
from plax._core.operation import operation
from plax._core.promotion import cast, converted, promote
from plax.errors import ArgumentError, ShapeError
from txpr.types import DType, Shape, accumulator, real_dtype

__all__ = ["ResizeMethod", "resize", "scale_and_translate"]


class ResizeMethod(enum.Enum):
    """How a new pixel is made from the old ones around it."""

    NEAREST = 0
    LINEAR = 1
    LANCZOS3 = 2
    LANCZOS5 = 3
    CUBIC = 4
    CUBIC_PYTORCH = 5
    AREA = 6

    @staticmethod
    def from_string(s: str) -> "ResizeMethod":
        """The method with a name such as "bilinear"."""
        check_choice("resize", "method", s, list(_NAMES))
        return _NAMES[s]


_NAMES = {
    **{method.name.lower().replace("_", "-"): method for method in ResizeMethod},
    **dict.fromkeys(["bilinear", "trilinear", "triangle"], ResizeMethod.LINEAR),
    **dict.fromkeys(["bicubic", "tricubic"], ResizeMethod.CUBIC),
    "bicubic-pytorch": ResizeMethod.CUBIC_PYTORCH,
}


def _cubic(slope: float, t: Array) -> Array:
    """Keys's cubic kernel, which has `slope` at distance 1."""
    near = (t - 1) * ((slope + 2) * t * t - t - 1)
    return xp.where(t < 1, near, xp.where(t < 2, slope * (t - 1) * (t - 2) ** 2, 0))


def _lanczos(lobes: int, t: Array) -> Array:
    return xp.where(t < lobes, xp.sinc(t) * xp.sinc(t / lobes), 0)


_KERNELS: dict[ResizeMethod, Callable[[Array], Array]] = {
    ResizeMethod.LINEAR: lambda t: xp.maximum(1 - t, 0),
    ResizeMethod.LANCZOS3: functools.partial(_lanczos, 3),
    ResizeMethod.LANCZOS5: functools.partial(_lanczos, 5),
    ResizeMethod.CUBIC: functools.partial(_cubic, -0.5),
    ResizeMethod.CUBIC_PYTORCH: functools.partial(_cubic, -0.5),
}


def _weights(centres: Array, width: Any, size: int, method: ResizeMethod, antialias: bool) -> Array:
    """`[size, new]`: the share of each old pixel in new ones with these `centres` and `width`."""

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


def _working_dtype(x: Array) -> DType:
    """Places need at least 32 bits, whatever the pixels have."""
    return accumulator(real_dtype(x.dtype))


def _resampled(
    x: Array, axis: int, size: int, width: Any, shift: Any, precision: Any, **how: Any
) -> Array:
    centres = (xp.arange(size, dtype=_working_dtype(x)) + 0.5 - shift) * width
    weights = _weights(centres, converted(width, centres.dtype, "resize"), x.shape[axis], **how)
    mixed = xp.tensordot(x, cast(weights, x.dtype), (axis, 0), precision=precision)
    return xp.moveaxis(mixed, -1, axis)


def _entered(name: str, image: Any, shape: Any, method: Any) -> tuple[Array, Shape, ResizeMethod]:
    x, sizes = as_array(image, name), as_ints(shape, name)
    if len(sizes) != x.ndim or min(sizes, default=0) < 0:
        raise ShapeError(
            f"{name}: needs a size of 0 or more for each axis of {x.type}, got {sizes}.\n"
            "Repeat the sizes of the batch and the channels."
        )
    return x, sizes, method if type(method) is ResizeMethod else ResizeMethod.from_string(method)


@operation
def resize(
    image: ArrayLike,
    shape: Sequence[int],
    method: str | ResizeMethod,
    antialias: bool = True,
    precision: Any = lax.Precision.HIGHEST,
) -> Array:
    """Resample each axis whose size differs from that in `shape`.

    `method` is "nearest", which keeps the dtype, or "linear", "cubic", "cubic-pytorch", "lanczos3",
    "lanczos5" or "area". With `antialias`, a kernel widens as the image shrinks.

    >>> import plax, plax.numpy as np
    >>> print(plax.image.resize(np.array([0, 4]), (4,), "linear"))
    [0. 1. 3. 4.]
    """
    x, sizes, method = _entered("resize", image, shape, method)
    if method is not ResizeMethod.NEAREST:
        (x,) = promote("resize", (x,), "f")
    if 0 in sizes or not x.size:
        return xp.zeros_like(x, shape=sizes)
    dtype, x = x.dtype, x if method is ResizeMethod.NEAREST else widened(x)
    for axis, (old, new) in enumerate(zip(x.shape, sizes, strict=True)):
        if old != new and method is ResizeMethod.NEAREST:
            x = xp.take(x, (2 * np.arange(new) + 1) * old // (2 * new), axis, mode="clip")
        elif old != new:
            x = _resampled(
                x, axis, new, old / new, 0, precision, method=method, antialias=antialias
            )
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
    precision: Any = lax.Precision.HIGHEST,
) -> Array:
    """Move what is at `p` along `spatial_dims` to `p * scale + translation`.

    Outside the image it is zero, but "cubic-pytorch" without `antialias` first repeats the edges.
    """
    name = "scale_and_translate"
    x, sizes, method = _entered(name, image, shape, method)
    if method is ResizeMethod.NEAREST:
        raise ArgumentError(f'{name}: "nearest" has no kernel.\nUse "linear", or resize.')
    (x,), axes = promote(name, (x,), "f"), as_axes(spatial_dims, x.ndim, name)
    scales, shifts = (xp.asarray(v, _working_dtype(x)) for v in (scale, translation))
    is_kept = all(x.shape[i] == sizes[i] for i in range(x.ndim) if i not in axes)
    if not is_kept or not scales.shape == shifts.shape == (len(axes),):
        raise ShapeError(
            f"{name}: from {x.type} to {sizes} along the axes {axes} takes a scale and a "
            f"translation for each, got {scales.type} and {shifts.type}.\n"
            "The other axes keep their sizes."
        )
    dtype, x = x.dtype, widened(x)
    for axis, by, shift in zip(axes, scales, shifts, strict=True):
        how = {"method": method, "antialias": antialias}
        x = _resampled(x, axis, sizes[axis], 1 / by, shift, precision, **how)
    return rounded(x, dtype)
