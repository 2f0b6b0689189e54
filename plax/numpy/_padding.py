"""Padding, one axis after another, so that a corner continues the borders made before it."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from plax import lax
from plax._core.array import Array, ArrayLike
from plax._core.coercion import as_array
from plax._core.dtypes import is_wide, of_kind
from plax._core.half_precision import widened
from plax._core.operation import operation
from plax._core.promotion import broadcast, cast
from plax._core.static_arguments import as_axis
from plax._transforms.vmap import vmap
from plax.errors import ArgumentError, ShapeError
from plax.numpy import _reductions
from plax.numpy._along import resized, sliced
from plax.numpy._arithmetic import floor, round
from plax.numpy._creation import asarray
from plax.numpy._quantiles import median
from plax.numpy._shapes import moveaxis
from txpr.types import BITS

__all__ = ["pad"]

# `border(x, axis, width, option)` gives the `width` slices that follow `x` along `axis`. Those that
# come before it are the border of the reversed array, reversed.
_Border = Callable[[Array, int, int, Any], Array]


def _constant(x: Array, axis: int, width: int, filler: Array) -> Array:
    return broadcast(filler, resized(x, axis, width))


def _edge(x: Array, axis: int, width: int, _: None) -> Array:
    return _constant(x, axis, width, sliced(x, axis, -1))


def _ramp(x: Array, axis: int, width: int, end: Array) -> Array:
    """A border that goes linearly from the edge of `x` to `end`. Integers are rounded down."""
    is_integer = x.type.kind in BITS
    dtype = of_kind("c" if x.type.kind == "c" else "f", is_wide(x.dtype))
    edge, end = cast(sliced(x, axis, -1), dtype), cast(end, dtype)
    steps_to_end = width - 1 - lax.broadcasted_iota(dtype, resized(x, axis, width), axis)
    if is_integer:
        return cast(floor(end + (edge - end) * steps_to_end // width), x.dtype)
    return cast(end + (edge - end) * steps_to_end / width, x.dtype)


def _statistic(reduce: Callable[..., Array]) -> _Border:
    """The border that repeats `reduce` of the last `length` slices, or of all."""

    def border(x: Array, axis: int, width: int, length: int | None) -> Array:
        if length == 0:
            raise ShapeError("pad: a stat_length of 0 leaves nothing to pad with.")
        value = reduce(x if length is None else sliced(x, axis, -length), axis, keepdims=True)
        is_fraction = value.dtype != x.dtype
        return _constant(x, axis, width, cast(round(value), x.dtype) if is_fraction else value)

    return border


def _wrap(x: Array, axis: int, width: int, _: None) -> Array:
    while x.shape[axis] < width:
        x = lax.concatenate([x, x], axis)
    return sliced(x, axis, 0, width)


def _mirror(skipped: int) -> _Border:
    """The border that reflects the array, leaving out `skipped` slices at its edge."""

    def border(x: Array, axis: int, width: int, reflect_type: str) -> Array:
        size = x.shape[axis]
        if size == 1:
            return _edge(x, axis, width, None)
        count = min(width, size - skipped)
        image = lax.rev(sliced(x, axis, size - skipped - count, size - skipped), [axis])
        if reflect_type == "odd":
            image = cast(2 * sliced(x, axis, -1) - image, x.dtype)
        if count == width:
            return image
        rest = border(lax.concatenate([x, image], axis), axis, width - count, reflect_type)
        return lax.concatenate([image, rest], axis)

    return border


# For each mode: its border, the one keyword that it takes, and that keyword's default.
_MODES: dict[str, tuple[_Border, str | None, Any]] = {
    "constant": (_constant, "constant_values", 0),
    "empty": (_constant, None, 0),
    "edge": (_edge, None, None),
    "wrap": (_wrap, None, None),
    "reflect": (_mirror(1), "reflect_type", "even"),
    "symmetric": (_mirror(0), "reflect_type", "even"),
    "linear_ramp": (_ramp, "end_values", 0),
    "maximum": (_statistic(_reductions.max), "stat_length", None),
    "minimum": (_statistic(_reductions.min), "stat_length", None),
    "mean": (_statistic(_reductions.mean), "stat_length", None),
    "median": (_statistic(median), "stat_length", None),
}


def _check_pairs(shape: tuple[int, ...], rank: int, keyword: str) -> None:
    if shape not in ((), (1,), (2,), (1, 1), (1, 2), (rank, 1), (rank, 2)):
        raise ShapeError(
            f"pad: {keyword} has shape {shape}, which does not suit an array with {rank} axes.\n"
            "Give one number, one pair (before, after), or a pair for each axis."
        )


def _as_widths(given: Any, rank: int, keyword: str) -> list[list[int]]:
    """A number, a pair, several pairs or a dict of them, as `[before, after]` for each axis."""
    if isinstance(given, Mapping):
        by_axis = {as_axis(axis, rank, "pad"): pair for axis, pair in given.items()}
        return [_as_widths(by_axis.get(axis, 0), 1, keyword)[0] for axis in range(rank)]
    try:
        counts = np.asarray(given)
    except ValueError:
        raise ShapeError(f"pad: {keyword} must not mix numbers and pairs, got {given}.") from None
    if counts.size and (counts.dtype.kind not in "iu" or counts.min() < 0):
        raise ArgumentError(
            f"pad: {keyword} must hold integers of 0 or more, got {given}.\nTo crop, use lax.pad."
        )
    _check_pairs(counts.shape, rank, keyword)
    pairs: list[list[int]] = np.broadcast_to(counts, (rank, 2)).tolist()
    return pairs


def _option_pairs(x: Array, keyword: str | None, given: Any) -> Any:
    """The value of a mode's keyword, as `[before, after]` for each axis."""
    if keyword == "reflect_type" and given not in ("even", "odd"):
        raise ArgumentError(f"pad: reflect_type must be 'even' or 'odd', got {given!r}.")
    if keyword == "stat_length" and given is not None:
        return _as_widths(given, x.ndim, keyword)
    if keyword not in ("constant_values", "end_values"):
        return [[given, given]] * x.ndim
    values = asarray(given, x.dtype)
    _check_pairs(values.shape, x.ndim, keyword)
    return broadcast(values, (x.ndim, 2))


def _pad_with_function(
    x: Array, widths: list[list[int]], function: Callable[..., Array], options: dict[str, Any]
) -> Array:
    x = pad(x, widths)
    for axis, pair in enumerate(widths):
        rows = moveaxis(x, axis, -1)
        fill = vmap(lambda row: function(row, tuple(pair), axis, options))  # noqa: B023
        filled = fill(lax.reshape(rows, (math.prod(rows.shape[:-1]), rows.shape[-1])))
        if filled is None:
            raise ArgumentError("pad: the function must return the row, as arrays are immutable.")
        x = moveaxis(lax.reshape(filled, rows.shape), -1, axis)
    return x


class _UnknownModeError(ArgumentError, NotImplementedError):
    """NumPy raises `ValueError` for it, and JAX `NotImplementedError`."""


@operation
def pad(
    array: ArrayLike, pad_width: Any, mode: str | Callable[..., Array] = "constant", **kwargs: Any
) -> Array:
    """Add a border to the ends of each axis.

    Axes are padded one after another, so a corner continues the borders of the earlier axes. The
    modes, with what each makes of `1 2 3` for a width of 2:

        "constant"       0 0 | 1 2 3 | 0 0     or `constant_values`
        "empty"          0 0 | 1 2 3 | 0 0
        "edge"           1 1 | 1 2 3 | 3 3
        "wrap"           2 3 | 1 2 3 | 1 2
        "reflect"        3 2 | 1 2 3 | 2 1     takes `reflect_type`
        "symmetric"      2 1 | 1 2 3 | 3 2     takes `reflect_type`
        "linear_ramp"    from the edge to `end_values`, in equal steps
        "maximum", "minimum", "mean", "median"     of the nearest `stat_length` elements

    Args:
        array: The array to pad. A scalar is returned as it is.
        pad_width: How many elements to add: one number for every side, one pair `(before, after)`
            for every axis, a pair for each axis, or a dict from axis to number or pair. Widths must
            not be negative; `lax.pad` can crop. Static under `jit`.
        mode: One of the names above, or a function `mode(row, (before, after), axis, kwargs)`. That
            is given each row along each axis, padded with zeros, and must return the filled row.
        **kwargs: The one option of the mode, if it has one. `constant_values` and `end_values` (0
            by default) and `stat_length` (by default the whole axis) take a number, a pair, or a
            pair for each axis. `reflect_type="odd"` also reflects the values, about the value at
            the edge.

    Returns:
        An array with the dtype of `array`, in which each axis has grown by its two widths.

    Examples:
        >>> import plax.numpy as np
        >>> x = np.array([1, 2, 3])
        >>> np.pad(x, (2, 1), constant_values=9)
        Array([9, 9, 1, 2, 3, 9], dtype=int32)
        >>> np.pad(np.ones((2, 3)), ((0, 0), (1, 1))).shape
        (2, 5)
    """
    x = as_array(array, "pad")
    if x.ndim == 0:
        return x
    widths = _as_widths(pad_width, x.ndim, "pad_width")
    if callable(mode):
        return _pad_with_function(x, widths, mode, kwargs)
    if mode not in _MODES:
        raise _UnknownModeError(f"pad: {mode!r} is not a mode.\nUse one of {', '.join(_MODES)}.")
    border, keyword, option = _MODES[mode]
    if unknown := kwargs.keys() - {keyword}:
        raise ArgumentError(f"pad: mode {mode!r} does not take {', '.join(sorted(unknown))}.")
    option = kwargs.get(keyword or "", option)
    if border is _constant and (filler := asarray(option, x.dtype)).ndim == 0:
        return lax.pad(x, cast(filler, x.dtype, x.weak_type), [(a, b, 0) for a, b in widths])

    options, dtype, weak = _option_pairs(x, keyword, option), x.dtype, x.weak_type
    if keyword == "reflect_type" and option == "odd":  # each image is computed from the last
        x = widened(x)
    for axis, (before, after) in enumerate(widths):
        if not before and not after:
            continue
        if x.shape[axis] == 0 and border is not _constant:
            raise ShapeError(f"pad: mode {mode!r} cannot extend the empty axis {axis} of {x.type}.")
        parts = [x, border(x, axis, after, options[axis][1])] if after else [x]
        if before:
            mirrored = border(lax.rev(x, [axis]), axis, before, options[axis][0])
            parts.insert(0, lax.rev(mirrored, [axis]))
        x = lax.concatenate(parts, axis)
    return cast(x, dtype, weak)
