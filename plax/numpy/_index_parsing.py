"""Parsing the key of `x[key]` by NumPy's rules.

An index is applied in two steps. Slices, and integers where there is no index array, select a view
with static bounds: NumPy's basic indexing. Index arrays then address that view, with a gather or a
scatter: its advanced indexing.
"""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from plax._core.array import Array, from_host
from plax._core.checks import check_in_range, checks_indices
from plax._core.coercion import as_array, narrowed
from plax._core.concrete import value_of
from plax._core.promotion import broadcast, common_shape
from plax.errors import (
    ConcretizationTypeError,
    IndexingError,
    NonConcreteBooleanIndexError,
    ShapeError,
    TracerIntegerConversionError,
)
from plax.lax._indexing import GatherScatterMode, as_mode, wrapped
from plax.numpy._creation import asarray
from plax.numpy._dynamic_slices import DynamicSlice, Window
from plax.numpy._joining import stack
from txpr.lists import without
from txpr.primitives.windows import Windows
from txpr.types import BITS, BOOL, ArrayType, Shape


class AdvancedIndex(NamedTuple):
    """The index arrays of a key, as the indices, dimension numbers and slice sizes of a gather."""

    indices: Array
    windows: Windows
    sizes: Shape


class Index(NamedTuple):
    """A parsed index."""

    # For each axis of the array, the positions that the view keeps.
    spans: list[range]
    # The shape of the view: an axis is added for each None and, without index arrays, one is
    # dropped for each integer.
    view_shape: Shape
    # None if there is no index array, and the view is the result.
    advanced: AdvancedIndex | None
    result_shape: Shape


def _as_entry(item: Any) -> Any:
    """One entry of an index: None, Ellipsis, a slice or `ds`, an int, or an array of them."""
    if item is None or item is Ellipsis or isinstance(item, slice | DynamicSlice):
        return item
    if isinstance(item, int | np.integer) and not isinstance(item, bool):
        return item
    if isinstance(item, list | tuple | range):
        array = asarray(item)
        array = array if array.size else asarray(array, int)
    elif isinstance(item, bool) or hasattr(item, "__array__"):
        array = as_array(item, "indexing")
    else:
        array = None
    if array is None or array.type.kind not in BITS:
        got = f"{item!r:.40}" if array is None else array.type
        raise IndexingError(
            f"cannot index with {got}.\n"
            "Use integers, slices, None, ..., or arrays of integers or bool."
        )
    return array


def _is_integer(entry: Any) -> bool:
    return isinstance(entry, int | np.integer)


def _is_mask(entry: Any) -> bool:
    return type(entry) is Array and entry.dtype == BOOL


def _axes_used(entry: Any) -> int:
    """How many axes of the array an entry indexes. Those of an ellipsis are counted apart."""
    return 0 if entry is None or entry is Ellipsis else entry.ndim if _is_mask(entry) else 1


class _TracedSliceError(TracerIntegerConversionError, IndexError):
    """A bound of a slice is traced. JAX raises `IndexError` for it."""


def _span(entry: slice, size: int) -> range:
    """The positions that a slice selects from an axis of `size`."""
    try:
        return range(size)[entry]
    except ConcretizationTypeError as error:
        cause = error.message.partition("\n")[0]
        raise _TracedSliceError(
            f"{cause}\nThe bounds of a slice must be static: use lax.dynamic_slice."
        ) from None
    except (TypeError, ValueError) as error:
        raise IndexingError(f"cannot index with {entry}: {error}.") from None


def _true_indices(mask: Array, shape: Shape) -> list[Array]:
    """For each axis of a mask, which must not be traced, the indices at which it is true."""
    if any(n not in (0, size) for n, size in zip(mask.shape, shape, strict=True)):
        raise IndexingError(
            f"a mask {mask.type} cannot index axes of shape {shape}.\nGive it that shape."
        )
    remedy = (
        "The size of the result would depend on it: use plax.numpy.where, or nonzero with size="
    )
    contents = value_of(mask, "indexing with a mask", NonConcreteBooleanIndexError, remedy)
    return [from_host(narrowed(indices, "")) for indices in np.nonzero(np.atleast_1d(contents))]


def entries_of(key: Any) -> tuple[Any, ...]:
    """The entries of a key, each checked, and with lists converted to arrays."""
    return tuple([_as_entry(item) for item in (key if isinstance(key, tuple) else (key,))])


def window_of(x: Array, key: Any) -> Window | None:
    """The block of `x` that the dynamic slices in `key` select, if it has any."""
    if DynamicSlice not in map(type, key if isinstance(key, tuple) else (key,)):
        return None
    entries = entries_of(key)
    ellipsis_rank = _ellipsis_rank(entries, x.type)
    ranks = [ellipsis_rank if entry is ... else _axes_used(entry) for entry in entries]
    return Window.of(x, entries, [0, *itertools.accumulate(ranks[:-1])])


def _ellipsis_rank(entries: Sequence[Any], type_: ArrayType) -> int:
    """How many axes of an array the `entries` leave to an ellipsis."""
    used, ellipses = sum(map(_axes_used, entries)), sum(entry is Ellipsis for entry in entries)
    if used > type_.ndim or ellipses > 1:
        fault = "more than one ellipsis" if ellipses > 1 else f"{used} indices"
        raise IndexingError(f"too many indices: {type_} has {type_.ndim} axes, but got {fault}.")
    return type_.ndim - used


def parse_index(
    key: Any, type_: ArrayType, mode: str | GatherScatterMode | None, wraps: bool = True
) -> Index:
    """What `key` selects from an array of the type `type_`.

    A negative integer counts from the end if `wraps`, and is otherwise out of range. A Python int
    out of range is an error, unless there is a `mode`, `wraps` is false, or `checkify` may want it
    as a value. Any other integer out of range is treated as an index array, so that the gather or
    the scatter deals with it.
    """
    as_mode(mode)
    entries = list(entries_of(key))
    ellipsis_rank = _ellipsis_rank(entries, type_)
    has_arrays = any(type(entry) is Array for entry in entries)

    spans: list[range] = []
    view_shape: list[int] = []
    arrays: dict[int, Array] = {}  # by axis of the view
    array_positions: list[int] = []  # of the entries that count as index arrays
    for position, entry in enumerate(entries):
        sizes = type_.shape[len(spans) :]
        if entry is None:
            view_shape.append(1)
        elif entry is Ellipsis or isinstance(entry, slice):
            new = (
                [range(n) for n in sizes[:ellipsis_rank]]
                if entry is Ellipsis
                else [_span(entry, sizes[0])]
            )
            spans += new
            view_shape += map(len, new)
        else:
            if type(entry) is not Array:
                least = -sizes[0] if wraps else 0
                if least <= int(entry) < sizes[0]:
                    entry = int(entry) % sizes[0]
                elif isinstance(entry, int) and mode is None and wraps and not checks_indices():
                    raise IndexingError(
                        f"index {entry} is out of range for axis {len(spans)} of {type_}."
                    )
                else:
                    entries[position] = as_array(entry, "indexing")
                    return parse_index(tuple(entries), type_, mode, wraps)
            if not has_arrays:
                spans.append(range(entry, entry + 1))
                continue
            sizes = sizes[: _axes_used(entry)]
            if isinstance(entry, int):
                indices = [as_array(entry, "indexing")]
            elif _is_mask(entry):
                indices = _true_indices(entry, sizes)
            else:
                if checks_indices(mode):
                    check_in_range(entry, -sizes[0] if wraps else 0, sizes[0] - 1, sizes[0])
                indices = [wrapped(entry, sizes[0], wraps)]
            arrays.update(enumerate(indices, len(view_shape)))
            array_positions.append(position)
            spans += map(range, sizes)
            view_shape += sizes or [1]  # a scalar mask picks from a new axis
    unindexed = type_.shape[len(spans) :]
    spans += map(range, unindexed)
    view_shape += unindexed
    if not has_arrays:
        return Index(spans, tuple(view_shape), None, tuple(view_shape))
    are_adjacent = array_positions[-1] - array_positions[0] == len(array_positions) - 1
    advanced = _advanced_index(arrays, tuple(view_shape), min(arrays) if are_adjacent else 0)
    result_shape = advanced.windows.shape(advanced.indices.shape, advanced.sizes)
    return Index(spans, tuple(view_shape), advanced, result_shape)


def _advanced_index(arrays: dict[int, Array], view_shape: Shape, first_axis: int) -> AdvancedIndex:
    """The gather for index arrays, given by the axis of the view that each indexes.

    The axes to which they broadcast begin at `first_axis` of the result.
    """
    try:
        shape = common_shape("indexing", [x.shape for x in arrays.values()])
    except ShapeError as error:
        raise IndexingError(error.message) from None
    indices = stack([broadcast(x, shape) for x in arrays.values()], -1)
    axes, index_rank = tuple(arrays), indices.ndim - 1
    rank = len(view_shape) - len(axes) + index_rank
    window_dims = without(range(rank), range(first_axis, first_axis + index_rank))
    sizes = tuple(1 if axis in arrays else size for axis, size in enumerate(view_shape))
    return AdvancedIndex(indices, Windows(window_dims, axes, axes), sizes)


class MaskedIndex(NamedTuple):
    """An index whose only array is a mask, split into that mask and the index of the view."""

    slices: Index
    # Broadcast to the shape of the view.
    mask: Array
    # The shape of the axes of the view that follow those of the mask.
    inner_shape: Shape


def as_masked(
    entries: tuple[Any, ...], type_: ArrayType, mode: str | GatherScatterMode | None, wraps: bool
) -> MaskedIndex | None:
    """The entries as a `MaskedIndex`, or None if they are not of that form.

    An update at such an index can be a `select`, which works with a traced mask.
    """
    array_positions = [i for i, entry in enumerate(entries) if type(entry) is Array]
    if len(array_positions) != 1 or not _is_mask(mask := entries[array_positions[0]]):
        return None
    before, after = entries[: array_positions[0]], entries[array_positions[0] + 1 :]
    index = parse_index((*before, *[slice(None)] * mask.ndim, *after), type_, mode, wraps)
    ellipsis_rank = _ellipsis_rank(entries, type_)
    # An integer drops its axis from the view, and every other entry has one or more there.
    first = sum(ellipsis_rank if x is ... else 1 for x in before if not _is_integer(x))
    end, shape = first + mask.ndim, index.view_shape
    if index.advanced or shape[first:end] != mask.shape:
        return None
    return MaskedIndex(index, broadcast(mask, shape, range(first, end)), shape[end:])
