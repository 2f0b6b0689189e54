"""Functions that read or write at given places."""

import math
from typing import Any

from plax import lax
from plax._core.array import Array, ArrayLike
from plax._core.coercion import as_array, as_axis
from plax._core.concrete import value_of
from plax._core.operation import operation
from plax._core.promotion import common_shape
from plax._sharding.keywords import refuse_out
from plax.errors import ArgumentError, ShapeError
from plax.lax._indexing import wrapped
from plax.numpy._along import along, laid_along
from plax.numpy._creation import asarray, copy
from plax.numpy._indexing import as_indices, check_same_rank, take, take_along_axis
from plax.numpy._rearranging import resize
from plax.numpy._shapes import (
    as_matrices,
    as_parts,
    broadcast_to,
    ravel,
    stack,
)
from txpr.types import counter_dtype

__all__ = ["choose", "fill_diagonal", "index_add", "index_select", "put", "put_along_axis"]

_UPDATES = ("set", "add", "multiply", "mul", "min", "max")


def refuse_inplace(name: str, inplace: bool) -> None:
    if inplace:
        raise ArgumentError(f"{name}: gives a new array.\nPass inplace=False, and use the result.")


@operation
def index_select(x: ArrayLike, indices: Any, axis: int = 0) -> Array:
    """The slices at `indices` along an axis, as `take` gives them."""
    array = as_array(x, "index_select")
    return take(
        array, as_indices(indices, "index_select"), as_axis(axis, array.ndim, "index_select")
    )


@operation
def index_add(x: ArrayLike, indices: Any, src: ArrayLike, axis: int = 0) -> Array:
    """`x` with the slices of `src` along an axis added at `indices`, which may repeat.

    >>> import plax.numpy as np
    >>> np.index_add(np.zeros(3), [2, 0, 2], np.array([1.0, 2, 3])).tolist()
    [2.0, 0.0, 4.0]
    """
    array = as_array(x, "index_add")
    before = [slice(None)] * as_axis(axis, array.ndim, "index_add")
    added: Array = array.at[*before, as_indices(indices, "index_add")].add(src)
    return added


@operation
def put_along_axis(
    arr: ArrayLike,
    indices: ArrayLike,
    values: ArrayLike,
    axis: int | None,
    update: str = "set",
    *,
    inplace: bool = False,
    mode: Any = None,
) -> Array:
    """A new array in which each row along `axis` is updated at that row's `indices`.

    `update` is "set", "add", "multiply", "min" or "max".
    """
    name = "put_along_axis"
    refuse_inplace(name, inplace)
    if update not in _UPDATES:
        raise ArgumentError(
            f"{name}: {update!r} is not an update.\nUse one of {', '.join(_UPDATES)}."
        )
    whole, picked = as_array(arr, name), as_indices(indices, name)
    x, axis = along(whole, axis, name)
    check_same_rank(name, x, picked)
    key = [
        picked if i == axis else laid_along(lax.iota(counter_dtype(n), n), i, x.ndim)
        for i, n in enumerate(x.shape)
    ]
    common_shape(name, [part.shape for part in key])
    return lax.reshape(getattr(x.at[*key], update)(values, mode=mode), whole.shape)


def in_range(index: Array, size: int, mode: Any, name: str) -> Array:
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


@operation
def put(
    a: ArrayLike, ind: Any, v: ArrayLike, mode: str | None = None, *, inplace: bool = True
) -> Array:
    """A new array with the values `v`, repeated as needed, at the flat indices `ind`.

    Without a `mode`, a negative index counts from the end; then it is clamped.
    """
    refuse_inplace("put", inplace)
    x, places = as_array(a, "put"), ravel(as_indices(ind, "put"))
    values = asarray(v, x.dtype)
    if x.size == 0 or values.size == 0:
        return copy(x)
    places = places if mode is None else in_range(places, x.size, mode, "put")
    return lax.reshape(ravel(x).at[places].set(resize(values, places.shape), mode="clip"), x.shape)


@operation
def fill_diagonal(
    a: ArrayLike, val: ArrayLike, wrap: bool = False, *, inplace: bool = True
) -> Array:
    """A new array with the values `val`, repeated as needed, on its main diagonal.

    With `wrap`, the diagonal of a tall matrix starts again after a row's gap.
    """
    refuse_inplace("fill_diagonal", inplace)
    x = as_matrices(a, "fill_diagonal")
    if x.ndim > 2 and len(set(x.shape)) > 1:
        raise ShapeError(f"fill_diagonal: the axes must have one size, got {x.type}.")
    step = sum(math.prod(x.shape[axis + 1 :]) for axis in range(x.ndim))
    places = range(x.size)[: None if wrap else min(x.shape) * step : step]
    values = asarray(val, x.dtype)
    if values.size == 0:
        return copy(x)
    return lax.reshape(ravel(x).at[: places.stop : step].set(resize(values, len(places))), x.shape)


@operation
def choose(a: ArrayLike, choices: Any, out: None = None, mode: str = "raise") -> Array:
    """At each place, the element of the choice that `a` numbers. All of them broadcast."""
    refuse_out("choose", out)
    index, options = as_indices(a, "choose"), as_parts(choices, None, "choose")
    shape = common_shape("choose", [x.shape for x in (index, *options)])
    index = broadcast_to(in_range(index, len(options), mode, "choose"), (1, *shape))
    stacked = stack([broadcast_to(x, shape) for x in options])
    return lax.reshape(take_along_axis(stacked, index, 0, "promise_in_bounds"), shape)
