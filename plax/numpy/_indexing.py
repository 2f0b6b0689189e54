"""Reading by index, and updating through `x.at[...]`."""

import math
from collections.abc import Callable
from typing import Any

from plax import lax
from plax._array import Array, ArrayLike, from_literal
from plax._boundary import public, published
from plax._dtypes import PYTHON_KINDS
from plax._entry import as_array, as_arrays, as_axis
from plax._promotion import broadcast, cast, common_shape, converted, result_dtype
from plax._tracing import current_trace
from plax.errors import DTypeError, IndexingError, ShapeError
from plax.lax._indexing import wrapped
from plax.numpy import _arithmetic
from plax.numpy._creation import asarray
from plax.numpy._index import Index, read_index
from plax.numpy._shapes import broadcast_to, ravel
from txpr.lists import without
from txpr.types import ANY, BITS, BOOL, I32, INTEGER

__all__ = ["take", "take_along_axis"]


def _ascending(index: Index) -> tuple[list[range], list[int]]:
    """The spans with positive steps, and the axes that had to be reversed for that."""
    reversed_axes = [i for i, span in enumerate(index.spans) if span.step < 0 and len(span) > 1]
    spans = [span[::-1] if span.step < 0 else span for span in index.spans]
    plain = [range(s[0], s[-1] + 1, s.step if len(s) > 1 else 1) if s else range(0) for s in spans]
    return plain, reversed_axes


def _view(x: Array, index: Index) -> Array:
    spans, reversed_axes = _ascending(index)
    sizes = tuple(map(len, spans))
    if sizes != x.shape:
        starts, steps = [s.start for s in spans], [s.step for s in spans]
        if current_trace() is None and set(steps) == {1}:
            x = lax.dynamic_slice(x, starts, sizes)  # one program serves every offset
        else:
            x = lax.slice(x, starts, [s.stop for s in spans], steps)
    return lax.reshape(lax.rev(x, reversed_axes), index.view_shape)


def _with_view(x: Array, index: Index, view: Array) -> Array:
    """Undo `_view`."""
    spans, reversed_axes = _ascending(index)
    block = lax.rev(lax.reshape(view, [len(span) for span in spans]), reversed_axes)
    if block.shape == x.shape:
        return block
    if all(span.step == 1 for span in spans):
        return lax.dynamic_update_slice(x, block, [span.start for span in spans])
    padding = [(s.start, size - s.stop, s.step - 1) for s, size in zip(spans, x.shape, strict=True)]
    is_new = lax.pad(from_literal(block._type.with_dtype(BOOL), True), False, padding)
    return lax.select(is_new, lax.pad(block, False, padding), x)


def _check_not_empty(x: Array, axes: tuple[int, ...]) -> None:
    if any(x.shape[axis] == 0 for axis in axes):
        raise IndexingError(f"cannot read an element from an empty axis of {x._type}.")


def read(x: Array, key: Any, mode: Any = None, fill_value: Any = None) -> Array:
    index = read_index(key, x._type, mode)
    view = _view(x, index)
    if index.picks is None:
        return view
    indices, windows, sizes = index.picks
    if math.prod(index.result_shape) == 0:
        return from_literal(x._type.with_shape(index.result_shape), 0, x._weak)
    _check_not_empty(view, windows.index_map)
    numbers = lax.GatherDimensionNumbers(*windows)
    return lax.gather(view, indices, numbers, sizes, mode=mode, fill_value=fill_value)


def _updater(
    name: str, scatter: Callable[..., Array], combine: Callable[[Array, Array], Array], summary: str
) -> Callable[..., Array]:
    def update(
        self: "IndexedArray",
        values: ArrayLike,
        *,
        indices_are_sorted: bool = False,
        unique_indices: bool = False,
        mode: Any = None,
    ) -> Array:
        x, index = self._array, read_index(self._key, self._array._type, mode)
        new = _as_update(values, x, index, name)
        if new.size == 0 or x.size == 0:
            return x
        old = cast(_view(x, index), new.dtype) if name != "set" or index.picks else new
        if index.picks is None:
            view = combine(old, new)
        else:
            indices, windows, _ = index.picks
            numbers = lax.ScatterDimensionNumbers(*windows)
            is_unique = unique_indices or indices.ndim == 1
            write = _ON_BOOL.get(name, scatter) if new.dtype == BOOL else scatter
            view = write(old, indices, new, numbers, unique_indices=is_unique, mode=mode)
        return cast(_with_view(x, index, cast(view, x.dtype)), x.dtype, x._weak and new._weak)

    return published(update, name, summary)


_KIND_RANKS = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}
_ON_BOOL = {"add": lax.scatter_max, "multiply": lax.scatter_min}


def _as_update(values: Any, x: Array, index: Index, name: str) -> Array:
    """`values` in the shape of the selection, and the dtype in which they meet `x`."""
    if isinstance(values, list | tuple):
        values = asarray(values)
    is_number = type(values) in PYTHON_KINDS
    if is_number and x._type.kind in BITS and values in (0, 1):
        values = bool(values)  # which suits every dtype
    given = PYTHON_KINDS[type(values)] if is_number else as_array(values, name, ANY)._type.kind
    if _KIND_RANKS[given] > _KIND_RANKS[x._type.kind]:
        if not (type(values) is float and values.is_integer() and x._type.kind in INTEGER):
            raise DTypeError(
                f"{name}: cannot put {values!r:.40} into {x._type} without losing part of it.\n"
                "Convert the array or the values with astype."
            )
        values = int(values)
    if name == "set" or type(values) is not Array or values._weak:
        new = converted(values, x.dtype, name)
        new = cast(new, x.dtype, x._weak and (is_number or getattr(values, "weak_type", False)))
    else:
        new = cast(values, result_dtype(name, (cast(x, x.dtype), values))[0])
    extra = max(new.ndim - len(index.result_shape), 0)
    if set(new.shape[:extra]) == {1}:
        new = lax.reshape(new, new.shape[extra:])
    return broadcast_to(new, index.result_shape)


class IndexedArray:
    """`x.at[key]`. Each update gives a new array, and drops what is out of range by default."""

    def __init__(self, array: Array, key: Any) -> None:
        self._array = array
        self._key = key

    @public
    def get(
        self,
        *,
        indices_are_sorted: bool = False,
        unique_indices: bool = False,
        mode: Any = None,
        fill_value: Any = None,
    ) -> Array:
        """`x[key]`, which clamps what is out of range unless `mode` is "fill"."""
        return read(self._array, self._key, mode, fill_value)

    set = _updater("set", lax.scatter, lambda old, new: new, "Replace. The last of several wins.")
    add = _updater("add", lax.scatter_add, _arithmetic.add, "Add, once for each occurrence.")
    multiply = _updater("multiply", lax.scatter_mul, _arithmetic.multiply, "Multiply likewise.")
    min = _updater("min", lax.scatter_min, _arithmetic.minimum, "Keep the least.")
    max = _updater("max", lax.scatter_max, _arithmetic.maximum, "Keep the greatest.")


class At:
    """`x.at`."""

    def __init__(self, array: Array) -> None:
        self._array = array

    def __getitem__(self, key: Any) -> IndexedArray:
        return IndexedArray(self._array, key)


@public
def take(
    a: ArrayLike,
    indices: ArrayLike,
    axis: int | None = None,
    *,
    mode: Any = None,
    fill_value: Any = None,
) -> Array:
    """The slices at `indices` along an axis, or of the flattened array; filled if out of range."""
    x, picked = as_arrays((a, indices), "take")
    x, axis = (ravel(x), 0) if axis is None else (x, as_axis(axis, x.ndim, "take"))
    picked = cast(picked, I32) if picked._type.kind in BITS and picked.itemsize < 4 else picked
    if mode == "wrap":
        picked, mode = picked % max(x.shape[axis], 1), "clip"
    elif mode == "clip":
        picked = _arithmetic.maximum(picked, 0)
    return read(x, (*[slice(None)] * axis, picked), mode or "fill", fill_value)


@public
def take_along_axis(
    arr: ArrayLike,
    indices: ArrayLike,
    axis: int | None = -1,
    mode: Any = None,
    fill_value: Any = None,
) -> Array:
    """From each row along `axis`, the elements at that row's `indices`; filled if out of range."""
    name = "take_along_axis"
    x, picked = as_arrays((arr, indices), name)
    x, axis = (ravel(x), 0) if axis is None else (x, as_axis(axis, x.ndim, name))
    if picked.ndim != x.ndim:
        raise ShapeError(
            f"{name}: the indices {picked._type} must have as many axes as {x._type}.\n"
            "Add one with indices[..., None]."
        )
    rows = common_shape(name, [without(v.shape, [axis]) for v in (x, picked)])
    x, picked = (broadcast(v, (*rows[:axis], v.shape[axis], *rows[axis:])) for v in (x, picked))
    starts = lax.reshape(wrapped(picked, x.shape[axis]), (*picked.shape, 1))
    if picked.size == 0:
        return from_literal(x._type.with_shape(picked.shape), 0, x._weak)
    _check_not_empty(x, (axis,))
    batch = without(range(x.ndim), [axis])
    numbers = lax.GatherDimensionNumbers((), (axis,), (axis,), batch, batch)
    return lax.gather(x, starts, numbers, (1,) * x.ndim, mode=mode or "fill", fill_value=fill_value)
