"""Reading and writing at computed places."""

import enum
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from plax._core.array import Array, ArrayLike, with_weakness
from plax._core.checks import check_in_range, checks_indices
from plax._core.coercion import as_array, as_arrays, as_axes, as_ints, from_number
from plax._core.dispatch import apply, apply_composition
from plax._core.dtypes import of_kind
from plax._core.operation import named_operation, operation
from plax._core.promotion import broadcast, cast, converted
from plax.errors import ArgumentError, ShapeError
from plax.lax._elementwise import select
from plax.lax._operands import of_one_dtype
from plax.lax._shapes import stack, unstack
from txpr.lists import at, with_ones
from txpr.primitive import PRIMITIVES
from txpr.primitives.checks import check_indices
from txpr.primitives.windows import Windows, clamped, out_of_range
from txpr.types import I64, KEY, ArrayType, Shape, bounds, counter_dtype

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
    """StableHLO's dimension numbers for `gather`. An index vector lies along the last axis."""

    offset_dims: Sequence[int]
    collapsed_slice_dims: Sequence[int]
    start_index_map: Sequence[int]
    operand_batching_dims: Sequence[int] = ()
    start_indices_batching_dims: Sequence[int] = ()


class ScatterDimensionNumbers(NamedTuple):
    """StableHLO's dimension numbers for `scatter`. An index vector lies along the last axis."""

    update_window_dims: Sequence[int]
    inserted_window_dims: Sequence[int]
    scatter_dims_to_operand_dims: Sequence[int]
    operand_batching_dims: Sequence[int] = ()
    scatter_indices_batching_dims: Sequence[int] = ()


class GatherScatterMode(enum.Enum):
    """What becomes of a window that is out of range."""

    CLIP = enum.auto()
    FILL_OR_DROP = enum.auto()
    PROMISE_IN_BOUNDS = enum.auto()


_MODES: dict[Any, GatherScatterMode] = {
    **{mode: mode for mode in GatherScatterMode},
    "clip": GatherScatterMode.CLIP,
    "fill": GatherScatterMode.FILL_OR_DROP,
    "drop": GatherScatterMode.FILL_OR_DROP,
    "promise_in_bounds": GatherScatterMode.PROMISE_IN_BOUNDS,
    None: GatherScatterMode.PROMISE_IN_BOUNDS,
}


def as_mode(mode: Any) -> GatherScatterMode:
    if mode not in _MODES:
        raise ArgumentError(
            f"{mode!r} is not a mode.\nUse 'clip', 'fill', 'drop' or 'promise_in_bounds'."
        )
    return _MODES[mode]


def _windows(dimension_numbers: Any, name: str) -> Windows:
    return Windows(*(as_ints(axes, name) for axes in dimension_numbers))


def _check_starts(starts: Sequence[Array], shape: Shape, sizes: Shape) -> None:
    for start, whole, size in zip(starts, shape, sizes, strict=False):
        check_in_range(start, 0, whole - size, whole)


def _check_windows(x: Array, indices: Array, windows: Windows, sizes: Shape) -> None:
    axes = windows.index_map
    _check_starts(unstack(indices, indices.ndim - 1), at(x.shape, axes), at(sizes, axes))


def _default_fill(type: ArrayType) -> Any:
    """A value that is easy to notice: NaN, or an extreme."""
    if type.dtype == KEY:
        return np.array(-1, I64).view(KEY)
    return np.nan if type.is_inexact else bounds(type.dtype)[type.kind != "i"]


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
    fill_value: Any = None,
) -> Array:
    """Read a window at each index vector. Out of range it is clamped, or with "fill", filled."""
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


def _scatter_with(update: str, name: str, summary: str) -> Callable[..., Array]:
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
        x, new = of_one_dtype(name, (operand, updates))
        indices, windows = as_array(scatter_indices, name), _windows(dimension_numbers, name)
        params = {"update": update, "unique": bool(unique_indices), **windows._asdict()}
        if as_mode(mode) is GatherScatterMode.CLIP:
            PRIMITIVES["scatter"].infer_types([x.type, indices.type, new.type], (), **params)
            last_starts = windows.last_starts(x.shape, windows.sizes(x.shape, new.shape))
            (indices,) = apply_composition(lambda i: [clamped(i, last_starts)], indices)
            params["unique"] = False
        result = apply("scatter", x, indices, new, **params)
        if checks_indices(mode):
            _check_windows(x, indices, windows, windows.sizes(x.shape, new.shape))
        return result

    return named_operation(
        scatter, name, f"{summary} Out of range it is dropped, or with 'clip', clamped."
    )


scatter = _scatter_with("set", "scatter", "Write a window at each index vector; the last one wins.")
scatter_add = _scatter_with("add", "scatter_add", "Add a window at each index vector.")
scatter_mul = _scatter_with("mul", "scatter_mul", "Multiply by a window at each index vector.")
scatter_min = _scatter_with("min", "scatter_min", "Take the minimum with a window at each vector.")
scatter_max = _scatter_with("max", "scatter_max", "Take the maximum with a window at each vector.")


@operation
def scatter_sub(
    operand: ArrayLike,
    scatter_indices: ArrayLike,
    updates: ArrayLike,
    dimension_numbers: ScatterDimensionNumbers,
    **options: Any,
) -> Array:
    """Subtract a window at each index vector. The options are those of `scatter_add`."""
    x, taken = of_one_dtype("scatter_sub", (operand, updates))
    return scatter_add(x, scatter_indices, apply("neg", taken), dimension_numbers, **options)


@operation
def index_take(src: ArrayLike, idxs: Sequence[ArrayLike], axes: Sequence[int]) -> Array:
    """Pick by one vector of indices for each of `axes`, modulo its size. The picks come first."""
    x = as_array(src, "index_take")
    axes = as_axes(axes, x.ndim, "index_take")
    if len(idxs) != len(axes):
        raise ShapeError(f"index_take: needs one vector of indices for each of the axes {axes}.")
    vectors = zip(as_arrays(idxs, "index_take"), at(x.shape, axes), strict=True)
    indices = stack([wrapped(vector, size, False) % size for vector, size in vectors], 1)
    numbers = GatherDimensionNumbers(range(1, x.ndim - len(axes) + 1), sorted(axes), axes)
    return gather(x, indices, numbers, with_ones(x.shape, axes))


def wrapped(index: Array, size: int, wraps: bool = True) -> Array:
    """A signed index of 32 bits or more. If it `wraps`, a negative one counts from `size`."""
    check_indices("indexing", index.type)
    dtype = I64 if index.itemsize == 8 else counter_dtype(size)
    if index.type.kind == "u":
        if index.itemsize >= dtype.itemsize:  # or a large one would turn negative
            index = select(index > size, size, index)
        return cast(index, dtype)
    index = cast(index, dtype)
    return select(index < 0, index + size, index) if wraps else index


def _starts(
    start_indices: Any, shape: Shape, sizes: Shape, may_wrap: Any, name: str
) -> list[Array]:
    if getattr(start_indices, "ndim", None) == 1:
        start_indices = unstack(start_indices)
    if not isinstance(start_indices, Sequence) or len(start_indices) != len(shape):
        raise ShapeError(f"{name}: needs a sequence with one start for each axis of shape {shape}.")
    flags = may_wrap if isinstance(may_wrap, Sequence) else [may_wrap] * len(shape)
    if len(flags) != len(shape):
        raise ShapeError(f"{name}: allow_negative_indices needs a flag for each axis of {shape}.")
    is_checked = checks_indices()
    starts = [
        from_number(
            min(max(start + size * (wraps and start < 0), 0), size), counter_dtype(size), False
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
    start_indices: Any,
    slice_sizes: Sequence[int],
    *,
    allow_negative_indices: bool | Sequence[bool] = True,
) -> Array:
    """A block at a computed place. A negative start counts from the end; then it is clamped."""
    name = "dynamic_slice"
    x, sizes = as_array(operand, name), as_ints(slice_sizes, name)
    starts = _starts(start_indices, x.shape, sizes, allow_negative_indices, name)
    return apply(name, x, *starts, sizes=sizes)


@operation
def dynamic_update_slice(
    operand: ArrayLike,
    update: ArrayLike,
    start_indices: Any,
    *,
    allow_negative_indices: bool | Sequence[bool] = True,
) -> Array:
    """`operand` with `update` written at a computed place, which is found as in `dynamic_slice`."""
    name = "dynamic_update_slice"
    x, new = of_one_dtype(name, (operand, update))
    return apply(
        name, x, new, *_starts(start_indices, x.shape, new.shape, allow_negative_indices, name)
    )
