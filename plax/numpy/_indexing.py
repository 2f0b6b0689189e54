"""Reading by index: `x[key]`, `take` and `take_along_axis`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from plax import lax
from plax._base.options import options
from plax._core.array import Array, ArrayLike, from_literal, is_only_on_device
from plax._core.checks import check_in_range, checks_indices
from plax._core.coercion import as_array, as_arrays
from plax._core.concrete import value_of
from plax._core.dispatch import apply
from plax._core.eager import SMALL
from plax._core.operation import operation
from plax._core.promotion import broadcast, cast, common_shape
from plax._core.static_arguments import as_axis
from plax._core.trace import current_trace
from plax._sharding.keywords import refuse_out
from plax.errors import ArgumentError, DTypeError, IndexingError, ShapeError
from plax.lax._indexing import GatherScatterMode, wrapped
from plax.numpy._along import along
from plax.numpy._creation import asarray
from plax.numpy._filled import zeros_like
from plax.numpy._index_parsing import Index, parse_index, window_of
from txpr.lists import without
from txpr.types import BITS, BOOL, I32

__all__ = ["index_select", "take", "take_along_axis"]


def _ascending(index: Index) -> tuple[list[range], list[int]]:
    """The spans with positive steps, and the axes that had to be reversed for that."""
    reversed_axes = [i for i, span in enumerate(index.spans) if span.step < 0 and len(span) > 1]
    spans = [span[::-1] if span.step < 0 else span for span in index.spans]
    plain = [range(s[0], s[-1] + 1, s.step if len(s) > 1 else 1) if s else range(0) for s in spans]
    return plain, reversed_axes


def view_of(x: Array, index: Index, always_slices: bool = False) -> Array:
    """The part of `x` that the slices and integers of `index` select, before any index array."""
    spans, reversed_axes = _ascending(index)
    sizes = tuple(map(len, spans))
    if sizes != x.shape or always_slices:
        starts, stops, steps = zip(*[(s.start, s.stop, s.step) for s in spans], strict=True)
        may_compile = is_only_on_device(x) or x.size > SMALL
        if may_compile and current_trace() is None and set(steps) == {1}:
            x = lax.dynamic_slice(x, starts, sizes)  # one program serves every offset
        else:
            x = apply("slice", x, starts=starts, stops=stops, strides=steps)
    if reversed_axes:
        x = lax.rev(x, reversed_axes)
    return x if sizes == index.view_shape else apply("reshape", x, shape=index.view_shape)


def with_view(x: Array, index: Index, view: Array) -> Array:
    """`x`, with `view` in place of the part that `view_of(x, index)` reads."""
    spans, reversed_axes = _ascending(index)
    block = lax.rev(lax.reshape(view, [len(span) for span in spans]), reversed_axes)
    if block.shape == x.shape:
        return block
    if all(span.step == 1 for span in spans):
        return lax.dynamic_update_slice(x, block, [span.start for span in spans])
    padding = [(s.start, size - s.stop, s.step - 1) for s, size in zip(spans, x.shape, strict=True)]
    is_new = lax.pad(from_literal(block.type.with_dtype(BOOL), True), False, padding)
    return lax.select(is_new, lax.pad(block, zeros_like(block, shape=()), padding), x)


def _has_bounds(key: Any) -> bool:
    parts = key if isinstance(key, tuple) else (key,)
    return any(type(x) is slice and not (x.start is None and x.stop is None) for x in parts)


def _check_not_empty(x: Array, axes: tuple[int, ...]) -> None:
    if any(x.shape[axis] == 0 for axis in axes):
        raise IndexingError(f"cannot read an element from an empty axis of {x.type}.")


def read(x: Array, key: Any, mode: Any = None, fill_value: Any = None, wraps: bool = True) -> Array:
    """`x[key]`, with the options of `x.at[key].get`."""
    if window := window_of(x, key):
        x, key = window.read(), window.key
    index = parse_index(key, x.type, mode, wraps)
    # With `dynamic_axes`, a slice that takes all at this size may not at the next.
    view = view_of(x, index, options.has_varying_sizes and _has_bounds(key))
    if index.advanced is None:
        return view
    indices, windows, sizes = index.advanced
    if math.prod(index.result_shape) == 0:
        return zeros_like(x, shape=index.result_shape)
    _check_not_empty(view, windows.index_map)
    numbers = lax.GatherDimensionNumbers(*windows)
    return lax.gather(view, indices, numbers, sizes, mode=mode, fill_value=fill_value)


def _check_indices(positions: Array, size: int, mode: Any) -> None:
    """Under `debug.checks`, raise for a position out of range, unless `mode` gives it a meaning."""
    if checks_indices(mode):
        check_in_range(positions, -size, size - 1, size)


def check_same_rank(name: str, x: Array, positions: Array) -> None:
    if positions.ndim != x.ndim:
        raise ShapeError(
            f"{name}: the indices {positions.type} must have as many axes as {x.type}.\n"
            "Add one with indices[..., None]."
        )


def as_indices(values: Any, name: str, role: str = "indices") -> Array:
    """Integers or bools, or a list of them, as an integer array of 32 bits or more."""
    x = asarray(values, int if isinstance(values, list | tuple) and not values else None)
    if x.type.kind not in BITS:
        raise DTypeError(f"{name}: the {role} must be integers, got {x.type}.\nUse astype.")
    return cast(x, I32) if x.itemsize < 4 else x


@operation
def take(
    a: ArrayLike,
    indices: ArrayLike,
    axis: int | None = None,
    out: None = None,
    mode: str | GatherScatterMode | None = None,
    unique_indices: bool = False,
    indices_are_sorted: bool = False,
    fill_value: ArrayLike | None = None,
) -> Array:
    """The elements, or the slices along an axis, at given indices.

    Args:
        a: The array to read from.
        indices: Integers of any shape. A negative one counts from the end, except with "clip".
        axis: The axis to index. None reads from the flattened array.
        out: Must be None: a result cannot be written into an existing array.
        mode: What an index out of range gives. "fill", the default, gives `fill_value`. "clip"
            gives the nearest end, which is the first element for every negative index. "wrap" takes
            the index modulo the size. "promise_in_bounds" adds no check. NumPy's "raise" is
            refused; use `plax.debug.checks` to find such an index.
        unique_indices, indices_are_sorted: Accepted for compatibility with JAX, and ignored.
        fill_value: The value for "fill". By default it is NaN for floats, the least value for
            signed integers, the greatest for unsigned ones, and True for bool.

    Returns:
        An array with the dtype of `a`, in whose shape that of `indices` replaces `axis`.

    Examples:
        >>> import plax.numpy as np
        >>> x = np.array([10.0, 20.0, 30.0])
        >>> np.take(x, np.array([2, 0, -1, 7]))
        Array([30., 10., 30., nan], dtype=float32)
        >>> np.take(np.zeros((100, 16)), np.zeros((4, 5), int), axis=0).shape
        (4, 5, 16)
    """
    refuse_out("take", out)
    x, positions = as_array(a, "take"), as_indices(indices, "take")
    x, axis = along(x, axis, "take")
    _check_indices(positions, x.shape[axis], mode)
    if mode == "wrap":
        positions, mode = positions % max(x.shape[axis], 1), "clip"
    key = (*[slice(None)] * axis, positions)
    return read(x, key, mode or "fill", fill_value, wraps=mode != "clip")


@operation
def take_along_axis(
    arr: ArrayLike,
    indices: ArrayLike,
    axis: int | None = -1,
    mode: str | GatherScatterMode | None = None,
    fill_value: ArrayLike | None = None,
    *,
    wrap_negative_indices: bool | None = None,
) -> Array:
    """From each row along an axis, the elements at that row's own indices.

    It applies the result of `argsort`, or that of `argmax` with `keepdims=True`.

    Args:
        arr: The array to read from.
        indices: Integers, with as many axes as `arr`. On every axis but `axis` the two broadcast.
        axis: The axis to index. None reads from the flattened array, by a vector of indices.
        mode: What an index out of range gives: "fill", the default, gives `fill_value`, and "clip"
            the nearest end. "promise_in_bounds" adds no check. "one_hot" gives zero, as a product
            with one-hot vectors would.
        fill_value: The value for "fill". By default it is NaN for floats, the least value for
            signed integers, the greatest for unsigned ones, and True for bool.
        wrap_negative_indices: Whether a negative index counts from the end. If False it is out of
            range. None means True.

    Returns:
        An array with the dtype of `arr`, as long as `indices` along `axis`.

    Examples:
        >>> import plax.numpy as np
        >>> scores = np.array([[1, 2, 3], [4, 5, 6]])
        >>> labels = np.array([2, 0])
        >>> np.take_along_axis(scores, labels[:, None], axis=1)
        Array([[3],
               [4]], dtype=int32)
    """
    name = "take_along_axis"
    if mode == "one_hot":
        mode, fill_value = "fill", 0
    x, positions = as_arrays((arr, indices), name)
    x, axis = along(x, axis, name)
    check_same_rank(name, x, positions)
    rows = common_shape(name, [without(v.shape, [axis]) for v in (x, positions)])
    x, positions = (
        broadcast(v, (*rows[:axis], v.shape[axis], *rows[axis:])) for v in (x, positions)
    )
    _check_indices(positions, x.shape[axis], mode)
    starts = wrapped(positions, x.shape[axis], wraps=wrap_negative_indices is not False)
    starts = lax.reshape(starts, (*positions.shape, 1))
    if positions.size == 0:
        return zeros_like(x, shape=positions.shape)
    _check_not_empty(x, (axis,))
    batch = without(range(x.ndim), [axis])
    numbers = lax.GatherDimensionNumbers((), (axis,), (axis,), batch, batch)
    return lax.gather(x, starts, numbers, (1,) * x.ndim, mode=mode or "fill", fill_value=fill_value)


@operation
def index_select(x: ArrayLike, indices: ArrayLike | Sequence[int], axis: int = 0) -> Array:
    """The slices along an axis at given indices: `take`, with the first axis as its default.

    JAX has no such function.

    Args:
        x: The array to read from.
        indices: Integers, as an array or a list. A negative one counts from the end, and one out of
            range gives the default fill value of `take`.
        axis: The axis to index.

    Returns:
        An array with the dtype of `x`, in whose shape that of `indices` replaces `axis`.
    """
    array = as_array(x, "index_select")
    return take(
        array, as_indices(indices, "index_select"), as_axis(axis, array.ndim, "index_select")
    )


def in_range(index: Array, size: int, mode: Any, name: str) -> Array:
    """`index` brought into `range(size)` by NumPy's `mode`: "wrap", "clip" or "raise"."""
    if mode == "wrap":
        return index % max(size, 1)
    if mode == "clip":
        clipped: Array = wrapped(index, size, wraps=False).clip(0, size - 1)
        return clipped
    if mode != "raise":
        raise ArgumentError(f"{name}: {mode!r} is not a mode.\nUse 'raise', 'wrap' or 'clip'.")
    known = value_of(index, f"{name} with mode='raise'", remedy="Use mode='clip' or 'wrap'")
    if (outside := known[(known < 0) | (known >= size)]).size:
        raise ArgumentError(
            f"{name}: index {outside[0]} is out of range for size {size}.\n"
            "Use mode='clip' or 'wrap'."
        )
    return index
