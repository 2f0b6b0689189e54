"""Reading and writing at indices that may be traced: gather, scatter and dynamic slices."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from plax._core.array import Array, ArrayLike, with_weakness
from plax._core.checks import check_in_range, checks_indices
from plax._core.coercion import as_array, as_arrays, from_number
from plax._core.dispatch import apply, apply_composition
from plax._core.dtypes import of_kind
from plax._core.operation import operation
from plax._core.promotion import broadcast, cast, converted
from plax._core.static_arguments import as_axes, as_ints
from plax.errors import ArgumentError, ShapeError
from plax.lax._elementwise import select
from plax.lax._operands import check_index_dtypes, of_one_dtype
from plax.lax._shapes import stack, unstack
from txpr.lists import at, with_ones
from txpr.primitive import PRIMITIVES
from txpr.primitives.checks import check_indices
from txpr.primitives.windows import Windows, clamped, out_of_range
from txpr.types import I64, ArrayType, Shape, bounds, counter_dtype

__all__ = [
    "GatherDimensionNumbers",
    "GatherScatterMode",
    "ScatterDimensionNumbers",
    "dynamic_slice",
    "dynamic_update_slice",
    "gather",
    "index_take",
    "scatter",
    "scatter_add",
    "scatter_max",
    "scatter_min",
    "scatter_mul",
    "scatter_sub",
]


class GatherDimensionNumbers(NamedTuple):
    """How `gather` relates the axes of its operand, its indices and its result.

    The names are StableHLO's. All axes count from 0, and an index vector lies along the last axis
    of the indices.

    Attributes:
        offset_dims: The axes of the result that run within a window, in rising order: one for each
            axis of the operand that is neither collapsed nor a batching axis. The other axes of the
            result are those of the indices.
        collapsed_slice_dims: The axes of the operand, in rising order, along which a window has
            size 1 and which the result lacks.
        start_index_map: For each entry of an index vector, the axis of the operand along which it
            gives the start. Along other axes a window starts at 0.
        operand_batching_dims: Axes of the operand, in rising order, that run together with axes of
            the indices, as under `vmap`. A window has size 1 along them.
        start_indices_batching_dims: For each of those, its axis of the indices.
    """

    offset_dims: Sequence[int]
    collapsed_slice_dims: Sequence[int]
    start_index_map: Sequence[int]
    operand_batching_dims: Sequence[int] = ()
    start_indices_batching_dims: Sequence[int] = ()


class ScatterDimensionNumbers(NamedTuple):
    """How `scatter` relates the axes of its operand, its indices and its updates.

    The names are StableHLO's. All axes count from 0, and an index vector lies along the last axis
    of the indices. The fields match those of the `GatherDimensionNumbers` that read the same
    windows.

    Attributes:
        update_window_dims: The axes of the updates that run within a window, in rising order: one
            for each axis of the operand that is neither inserted nor a batching axis. The other
            axes of the updates are those of the indices.
        inserted_window_dims: The axes of the operand, in rising order, along which a window has
            size 1 and which the updates lack.
        scatter_dims_to_operand_dims: For each entry of an index vector, the axis of the operand
            along which it gives the start. Along other axes a window starts at 0.
        operand_batching_dims: Axes of the operand, in rising order, that run together with axes of
            the indices, as under `vmap`.
        scatter_indices_batching_dims: For each of those, its axis of the indices.
    """

    update_window_dims: Sequence[int]
    inserted_window_dims: Sequence[int]
    scatter_dims_to_operand_dims: Sequence[int]
    operand_batching_dims: Sequence[int] = ()
    scatter_indices_batching_dims: Sequence[int] = ()


class GatherScatterMode(enum.Enum):
    """What `gather` and `scatter` do with a window that is out of range.

    Attributes:
        CLIP: Move it until it lies inside. Also written "clip".
        FILL_OR_DROP: Read a fill value, and write nothing. Also written "fill" or "drop".
        PROMISE_IN_BOUNDS: The caller says that there is none, which `debug.checks` verifies. If
            there is one, a read is clipped and a write is dropped.
    """

    CLIP = enum.auto()
    FILL_OR_DROP = enum.auto()
    PROMISE_IN_BOUNDS = enum.auto()


_MODES: dict[str | GatherScatterMode | None, GatherScatterMode] = {
    **{mode: mode for mode in GatherScatterMode},
    "clip": GatherScatterMode.CLIP,
    "fill": GatherScatterMode.FILL_OR_DROP,
    "drop": GatherScatterMode.FILL_OR_DROP,
    "promise_in_bounds": GatherScatterMode.PROMISE_IN_BOUNDS,
    None: GatherScatterMode.PROMISE_IN_BOUNDS,
}


def as_mode(mode: str | GatherScatterMode | None) -> GatherScatterMode:
    if mode not in _MODES:
        raise ArgumentError(
            f"{mode!r} is not a mode.\nUse 'clip', 'fill', 'drop' or 'promise_in_bounds'."
        )
    return _MODES[mode]


def _windows(
    dimension_numbers: GatherDimensionNumbers | ScatterDimensionNumbers, name: str
) -> Windows:
    return Windows(*(as_ints(axes, name) for axes in dimension_numbers))


def _check_starts(starts: Sequence[Array], shape: Shape, sizes: Shape) -> None:
    """For `debug.checks`: raise unless a block of `sizes` at `starts` lies inside `shape`."""
    for start, whole, size in zip(starts, shape, sizes, strict=False):
        check_in_range(start, 0, whole - size, whole)


def _check_windows(x: Array, indices: Array, windows: Windows, sizes: Shape) -> None:
    """For `debug.checks`: raise unless every window lies inside `x`."""
    axes = windows.index_map
    _check_starts(unstack(indices, indices.ndim - 1), at(x.shape, axes), at(sizes, axes))


def _default_fill(type: ArrayType) -> Any:
    """What a read out of range gives unless the user says: NaN or an extreme, easy to notice."""
    if type.kind == "k":
        return np.frombuffer(b"\xff" * type.dtype.itemsize, type.dtype).reshape(())
    if type.is_inexact:
        return np.nan
    least, greatest = bounds(type.dtype)
    return least if type.kind == "i" else greatest


@operation
def gather(
    operand: ArrayLike,
    start_indices: ArrayLike,
    dimension_numbers: GatherDimensionNumbers,
    slice_sizes: Sequence[int],
    *,
    unique_indices: bool = False,
    indices_are_sorted: bool = False,
    mode: str | GatherScatterMode | None = None,
    fill_value: ArrayLike | None = None,
) -> Array:
    """Read a window of one shape at each of many positions. This underlies all indexing by arrays.

    `x[indices]`, `plax.numpy.take` and `vmap` of `dynamic_slice` are simpler ways to the common
    cases. The gradient adds each window back where it was read, even if it was clipped.

    Args:
        operand: The array to read from.
        start_indices: Integers whose last axis holds the index vectors, each of which says where a
            window starts. A negative index is out of range.
        dimension_numbers: Which axis is which: see `GatherDimensionNumbers`.
        slice_sizes: The size of a window along every axis of `operand`, static under `jit`. It is 1
            along collapsed and batching axes.
        unique_indices, indices_are_sorted: Ignored.
        mode: What a window gives that does not lie wholly in `operand`. With "fill" or "drop", all
            of it is `fill_value`. None, "clip" and "promise_in_bounds" move it inside, but with the
            first and the last `debug.checks` reports it. A `GatherScatterMode` serves too.
        fill_value: The scalar for "fill". None means NaN for floats, the least value for signed
            integers, the greatest for unsigned ones, and True for booleans.

    Returns:
        An array with the dtype of `operand`. It has the axes of `start_indices` but the last, with
        those of a window inserted at `offset_dims`.

    Examples:
        >>> from plax import lax, numpy as np
        >>> x = np.arange(12).reshape(3, 4)

        Rows 2 and 0, as `x[[2, 0]]` gives them:

        >>> rows = lax.GatherDimensionNumbers(
        ...     offset_dims=(1,), collapsed_slice_dims=(0,), start_index_map=(0,)
        ... )
        >>> print(lax.gather(x, np.array([[2], [0]]), rows, slice_sizes=(1, 4)))
        [[ 8  9 10 11]
         [ 0  1  2  3]]

        Two elements from each of the positions (1, 1) and (2, 3), of which the second does not fit:

        >>> runs = rows._replace(start_index_map=(0, 1))
        >>> starts = np.array([[1, 1], [2, 3]])
        >>> print(lax.gather(x, starts, runs, (1, 2), mode="fill", fill_value=-1))
        [[ 5  6]
         [-1 -1]]
    """
    x, indices = as_arrays((operand, start_indices), "gather")
    windows, sizes = _windows(dimension_numbers, "gather"), as_ints(slice_sizes, "gather")
    result = apply("gather", x, indices, sizes=sizes, **windows._asdict())
    if checks_indices(mode):
        _check_windows(x, indices, windows, sizes)
    if as_mode(mode) is not GatherScatterMode.FILL_OR_DROP:
        return result
    last_starts = windows.last_starts(x.shape, sizes)
    (outside,) = apply_composition(lambda i: [out_of_range(i, last_starts)], indices)
    outside = broadcast(outside, result.shape, windows.index_dims(result.ndim))
    filler = converted(
        _default_fill(x.type) if fill_value is None else fill_value, x.dtype, "gather"
    )
    return select(outside, with_weakness(filler, x.weak_type), result)


def _scatter(
    name: str,
    update: str,
    operand: ArrayLike,
    scatter_indices: ArrayLike,
    updates: ArrayLike,
    dimension_numbers: ScatterDimensionNumbers,
    unique_indices: bool,
    mode: str | GatherScatterMode | None,
) -> Array:
    """The scatter `name`, in which `update` says how a new value is combined with the old."""
    x, new = of_one_dtype(name, (operand, updates))
    indices, windows = as_array(scatter_indices, name), _windows(dimension_numbers, name)
    params = {"update": update, "unique": bool(unique_indices), **windows._asdict()}
    if as_mode(mode) is GatherScatterMode.CLIP:
        PRIMITIVES["scatter"].infer_types([y.type.plain for y in (x, indices, new)], (), **params)
        last_starts = windows.last_starts(x.shape, windows.sizes(x.shape, new.shape))
        (indices,) = apply_composition(lambda i: [clamped(i, last_starts)], indices)
        params["unique"] = False
    result = apply("scatter", x, indices, new, **params)
    if checks_indices(mode):
        _check_windows(x, indices, windows, windows.sizes(x.shape, new.shape))
    return result


@operation
def scatter(
    operand: ArrayLike,
    scatter_indices: ArrayLike,
    updates: ArrayLike,
    dimension_numbers: ScatterDimensionNumbers,
    *,
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    mode: str | GatherScatterMode | None = None,
) -> Array:
    """A copy of an array with a window replaced at each of many positions.

    `x.at[indices].set(values)` is a simpler way to the common cases. Where windows overlap, the
    last wins on the CPU; XLA does not promise that on an accelerator.

    Args:
        operand: The array to start from.
        scatter_indices: Integers whose last axis holds the index vectors, each of which says where
            a window starts. A negative index is out of range.
        updates: The windows, in the dtype of `operand`. Its axes are those of a window and those of
            `scatter_indices` but the last.
        dimension_numbers: Which axis is which: see `ScatterDimensionNumbers`.
        indices_are_sorted: Ignored.
        unique_indices: A promise that no windows overlap, which can save work. If it is broken, the
            result and its derivatives are undefined there.
        mode: What becomes of a window that does not lie wholly in `operand`. "clip" moves it
            inside. None, "drop", "fill" and "promise_in_bounds" drop all of it, but with the first
            and the last `debug.checks` reports it. A `GatherScatterMode` serves too.

    Returns:
        An array with the shape and dtype of `operand`.

    Examples:
        >>> from plax import lax, numpy as np
        >>> rows = lax.ScatterDimensionNumbers(
        ...     update_window_dims=(1,),
        ...     inserted_window_dims=(0,),
        ...     scatter_dims_to_operand_dims=(0,),
        ... )
        >>> indices, updates = np.array([[2], [0], [9]]), np.array([[1, 2], [3, 4], [5, 6]])
        >>> print(lax.scatter(np.zeros((3, 2), int), indices, updates, rows))  # there is no row 9
        [[3 4]
         [0 0]
         [1 2]]
    """
    return _scatter(
        "scatter", "set", operand, scatter_indices, updates, dimension_numbers, unique_indices, mode
    )


@operation
def scatter_add(
    operand: ArrayLike,
    scatter_indices: ArrayLike,
    updates: ArrayLike,
    dimension_numbers: ScatterDimensionNumbers,
    *,
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    mode: str | GatherScatterMode | None = None,
) -> Array:
    """A copy of an array with a window added at each of many positions. Overlapping ones all count.

    `x.at[indices].add(values)` is a simpler way to the common cases.

    Args:
        operand: The array to start from.
        scatter_indices: Integers whose last axis holds the index vectors, each of which says where
            a window starts. A negative index is out of range.
        updates: The windows, in the dtype of `operand`. Its axes are those of a window and those of
            `scatter_indices` but the last.
        dimension_numbers: Which axis is which: see `ScatterDimensionNumbers`.
        indices_are_sorted: Ignored.
        unique_indices: A promise that no windows overlap, which can save work. If it is broken, the
            result and its derivatives are undefined there.
        mode: What becomes of a window that does not lie wholly in `operand`. "clip" moves it
            inside. None, "drop", "fill" and "promise_in_bounds" drop all of it, but with the first
            and the last `debug.checks` reports it. A `GatherScatterMode` serves too.

    Returns:
        An array with the shape and dtype of `operand`.

    Examples:
        >>> from plax import lax, numpy as np
        >>> elements = lax.ScatterDimensionNumbers((), (0,), (0,))
        >>> indices = np.array([[2], [0], [2]])
        >>> print(lax.scatter_add(np.zeros(4, int), indices, np.array([1, 10, 100]), elements))
        [ 10   0 101   0]
    """
    return _scatter(
        "scatter_add",
        "add",
        operand,
        scatter_indices,
        updates,
        dimension_numbers,
        unique_indices,
        mode,
    )


@operation
def scatter_sub(
    operand: ArrayLike,
    scatter_indices: ArrayLike,
    updates: ArrayLike,
    dimension_numbers: ScatterDimensionNumbers,
    *,
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    mode: str | GatherScatterMode | None = None,
) -> Array:
    """A copy of an array with a window subtracted at each of many positions.

    Overlapping windows all count. `x.at[indices].subtract(values)` is a simpler way to the common
    cases.

    Args:
        operand: The array to start from.
        scatter_indices: Integers whose last axis holds the index vectors, each of which says where
            a window starts. A negative index is out of range.
        updates: The windows, in the dtype of `operand`. Its axes are those of a window and those of
            `scatter_indices` but the last.
        dimension_numbers: Which axis is which: see `ScatterDimensionNumbers`.
        indices_are_sorted: Ignored.
        unique_indices: A promise that no windows overlap, which can save work. If it is broken, the
            result and its derivatives are undefined there.
        mode: What becomes of a window that does not lie wholly in `operand`. "clip" moves it
            inside. None, "drop", "fill" and "promise_in_bounds" drop all of it, but with the first
            and the last `debug.checks` reports it. A `GatherScatterMode` serves too.

    Returns:
        An array with the shape and dtype of `operand`.
    """
    x, taken = of_one_dtype("scatter_sub", (operand, updates))
    negated = apply("neg", taken)
    return _scatter(
        "scatter_sub", "add", x, scatter_indices, negated, dimension_numbers, unique_indices, mode
    )


@operation
def scatter_mul(
    operand: ArrayLike,
    scatter_indices: ArrayLike,
    updates: ArrayLike,
    dimension_numbers: ScatterDimensionNumbers,
    *,
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    mode: str | GatherScatterMode | None = None,
) -> Array:
    """A copy of an array, multiplied by a window at each of many positions.

    Overlapping windows all count. `x.at[indices].multiply(values)` is a simpler way to the common
    cases.

    Args:
        operand: The array to start from.
        scatter_indices: Integers whose last axis holds the index vectors, each of which says where
            a window starts. A negative index is out of range.
        updates: The windows, in the dtype of `operand`. Its axes are those of a window and those of
            `scatter_indices` but the last.
        dimension_numbers: Which axis is which: see `ScatterDimensionNumbers`.
        indices_are_sorted: Ignored.
        unique_indices: A promise that no windows overlap, which can save work. If it is broken, the
            result and its derivatives are undefined there.
        mode: What becomes of a window that does not lie wholly in `operand`. "clip" moves it
            inside. None, "drop", "fill" and "promise_in_bounds" drop all of it, but with the first
            and the last `debug.checks` reports it. A `GatherScatterMode` serves too.

    Returns:
        An array with the shape and dtype of `operand`.
    """
    return _scatter(
        "scatter_mul",
        "mul",
        operand,
        scatter_indices,
        updates,
        dimension_numbers,
        unique_indices,
        mode,
    )


@operation
def scatter_min(
    operand: ArrayLike,
    scatter_indices: ArrayLike,
    updates: ArrayLike,
    dimension_numbers: ScatterDimensionNumbers,
    *,
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    mode: str | GatherScatterMode | None = None,
) -> Array:
    """A copy of an array, lowered to the values of a window at each of many positions.

    Each element is the least of its old value and all that are sent to it, and tied ones share the
    derivative evenly. `x.at[indices].min(values)` is a simpler way to the common cases.

    Args:
        operand: The array to start from.
        scatter_indices: Integers whose last axis holds the index vectors, each of which says where
            a window starts. A negative index is out of range.
        updates: The windows, in the dtype of `operand`. Its axes are those of a window and those of
            `scatter_indices` but the last.
        dimension_numbers: Which axis is which: see `ScatterDimensionNumbers`.
        indices_are_sorted: Ignored.
        unique_indices: A promise that no windows overlap, which can save work. If it is broken, the
            result and its derivatives are undefined there.
        mode: What becomes of a window that does not lie wholly in `operand`. "clip" moves it
            inside. None, "drop", "fill" and "promise_in_bounds" drop all of it, but with the first
            and the last `debug.checks` reports it. A `GatherScatterMode` serves too.

    Returns:
        An array with the shape and dtype of `operand`.
    """
    return _scatter(
        "scatter_min",
        "min",
        operand,
        scatter_indices,
        updates,
        dimension_numbers,
        unique_indices,
        mode,
    )


@operation
def scatter_max(
    operand: ArrayLike,
    scatter_indices: ArrayLike,
    updates: ArrayLike,
    dimension_numbers: ScatterDimensionNumbers,
    *,
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    mode: str | GatherScatterMode | None = None,
) -> Array:
    """A copy of an array, raised to the values of a window at each of many positions.

    Each element is the greatest of its old value and all that are sent to it, and tied ones share
    the derivative evenly. `x.at[indices].max(values)` is a simpler way to the common cases.

    Args:
        operand: The array to start from.
        scatter_indices: Integers whose last axis holds the index vectors, each of which says where
            a window starts. A negative index is out of range.
        updates: The windows, in the dtype of `operand`. Its axes are those of a window and those of
            `scatter_indices` but the last.
        dimension_numbers: Which axis is which: see `ScatterDimensionNumbers`.
        indices_are_sorted: Ignored.
        unique_indices: A promise that no windows overlap, which can save work. If it is broken, the
            result and its derivatives are undefined there.
        mode: What becomes of a window that does not lie wholly in `operand`. "clip" moves it
            inside. None, "drop", "fill" and "promise_in_bounds" drop all of it, but with the first
            and the last `debug.checks` reports it. A `GatherScatterMode` serves too.

    Returns:
        An array with the shape and dtype of `operand`.
    """
    return _scatter(
        "scatter_max",
        "max",
        operand,
        scatter_indices,
        updates,
        dimension_numbers,
        unique_indices,
        mode,
    )


@operation
def index_take(src: ArrayLike, idxs: Sequence[ArrayLike], axes: Sequence[int]) -> Array:
    """Pick elements or slices by one vector of indices for each of several axes.

    Args:
        src: The array to read from.
        idxs: Integer vectors of one length `n`, one for each of `axes`. An index is taken modulo
            the size of its axis.
        axes: The axes to index. A negative one counts from the end.

    Returns:
        An array with a first axis of size `n`, followed by the other axes of `src`.

    Examples:
        >>> from plax import lax, numpy as np
        >>> x = np.arange(6).reshape(2, 3)
        >>> print(lax.index_take(x, [np.array([0, 1]), np.array([2, 3])], [0, 1]))
        [2 3]
    """
    x = as_array(src, "index_take")
    axes = as_axes(axes, x.ndim, "index_take")
    if len(idxs) != len(axes):
        raise ShapeError(f"index_take: needs one vector of indices for each of the axes {axes}.")
    vectors = zip(as_arrays(idxs, "index_take"), at(x.shape, axes), strict=True)
    indices = stack([wrapped(vector, size, False) % size for vector, size in vectors], 1)
    numbers = GatherDimensionNumbers(range(1, x.ndim - len(axes) + 1), sorted(axes), axes)
    return gather(x, indices, numbers, with_ones(x.shape, axes))


def wrapped(index: Array, size: int, wraps: bool = True) -> Array:
    """`index` as signed integers of 32 bits or more, for an axis of `size`.

    If it `wraps`, a negative index counts from the end of the axis.
    """
    check_indices("indexing", index.type)
    dtype = I64 if index.itemsize == 8 else counter_dtype(size)
    if index.type.kind == "u":
        if index.itemsize >= dtype.itemsize:  # or a large one would turn negative
            index = select(index > size, size, index)
        return cast(index, dtype)
    index = cast(index, dtype)
    return select(index < 0, index + size, index) if wraps else index


def _starts(
    start_indices: Any, shape: Shape, sizes: Shape, may_wrap: bool | Sequence[bool], name: str
) -> list[Array]:
    """The user's starts for a block of `sizes` in an array of `shape`, as scalars of one dtype."""
    if getattr(start_indices, "ndim", None) == 1:
        start_indices = unstack(start_indices)
    if not isinstance(start_indices, Sequence) or len(start_indices) != len(shape):
        raise ShapeError(f"{name}: needs a sequence with one start for each axis of shape {shape}.")
    flags = may_wrap if isinstance(may_wrap, Sequence) else [may_wrap] * len(shape)
    if len(flags) != len(shape):
        raise ShapeError(f"{name}: allow_negative_indices needs a flag for each axis of {shape}.")
    check_index_dtypes(name, "the starts", start_indices)
    is_checked = checks_indices()
    starts = [
        from_number(
            min(max(start + size if wraps and start < 0 else start, 0), size),
            counter_dtype(size),
            False,
        )
        if type(start) is int and not is_checked
        else wrapped(as_array(start, name), size, wraps)
        for start, size, wraps in zip(start_indices, shape, flags, strict=True)
    ]
    if is_checked:
        _check_starts(starts, shape, sizes)
    dtype = of_kind("i", any(start.itemsize == 8 for start in starts))
    return [cast(start, dtype) for start in starts]


@operation
def dynamic_slice(
    operand: ArrayLike,
    start_indices: ArrayLike | Sequence[ArrayLike],
    slice_sizes: Sequence[int],
    *,
    allow_negative_indices: bool | Sequence[bool] = True,
) -> Array:
    """A block of a static shape, from a position that may be traced.

    Args:
        operand: The array to read from.
        start_indices: An integer scalar for each axis, or a vector of them. Each is clamped so that
            the whole block lies in the array.
        slice_sizes: The shape of the block, which must fit in `operand`. It is static under `jit`.
        allow_negative_indices: Whether a negative start counts from the end, for all axes or for
            each. If not, it is clamped to 0, which saves a little work.

    Returns:
        An array of shape `slice_sizes`, with the dtype of `operand`.

    Examples:
        >>> from plax import lax, numpy as np
        >>> x = np.arange(12).reshape(3, 4)
        >>> print(lax.dynamic_slice(x, (1, 3), (2, 2)))  # from column 2, the last at which it fits
        [[ 6  7]
         [10 11]]
    """
    name = "dynamic_slice"
    x, sizes = as_array(operand, name), as_ints(slice_sizes, name)
    starts = _starts(start_indices, x.shape, sizes, allow_negative_indices, name)
    return apply(name, x, *starts, sizes=sizes)


@operation
def dynamic_update_slice(
    operand: ArrayLike,
    update: ArrayLike,
    start_indices: ArrayLike | Sequence[ArrayLike],
    *,
    allow_negative_indices: bool | Sequence[bool] = True,
) -> Array:
    """A copy of an array with a block replaced, at a position that may be traced.

    Args:
        operand: The array to start from.
        update: The block, with the dtype and rank of `operand`. It must fit in `operand`.
        start_indices: An integer scalar for each axis, or a vector of them. Each is clamped so that
            the whole block lies in the array.
        allow_negative_indices: Whether a negative start counts from the end, for all axes or for
            each. If not, it is clamped to 0, which saves a little work.

    Returns:
        An array with the shape and dtype of `operand`.

    Examples:
        >>> from plax import lax, numpy as np
        >>> print(lax.dynamic_update_slice(np.zeros(5, int), np.array([7, 8]), (1,)))
        [0 7 8 0 0]
    """
    name = "dynamic_update_slice"
    x, new = of_one_dtype(name, (operand, update))
    return apply(
        name, x, new, *_starts(start_indices, x.shape, new.shape, allow_negative_indices, name)
    )
