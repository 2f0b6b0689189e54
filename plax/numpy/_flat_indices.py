"""Between the coordinates of an element and its index in the flattened array."""

import math
from collections.abc import Sequence
from typing import Any

from plax import lax
from plax._core.array import Array, ArrayLike
from plax._core.coercion import as_ints
from plax._core.dtypes import DTypeLike, as_dtype, default
from plax._core.operation import operation
from plax._core.promotion import cast
from plax.errors import IntegerOverflowError, ShapeError
from plax.lax._indexing import wrapped
from plax.numpy._creation import asarray
from plax.numpy._indexing import as_indices, in_range
from plax.numpy._shapes import (
    is_column_major,
)
from txpr.types import I32, I64, bounds

__all__ = ["ravel_multi_index", "unravel_index"]


@operation
def unravel_index(indices: Any, shape: Any) -> tuple[Array, ...]:
    """The coordinates of flat indices. A negative one counts from the end; then it is clamped."""
    sizes, index = as_ints(shape, "unravel_index"), as_indices(indices, "unravel_index")
    total = math.prod(sizes)
    if min(sizes, default=1) <= 0 and index.size:
        raise ShapeError(f"unravel_index: an array of shape {sizes} has no elements.")
    rest = wrapped(index, total).clip(0, total - 1)
    coordinates = []
    for size in reversed(sizes):
        coordinates.append(lax.rem(rest, size))
        rest = lax.div(rest, size)
    return tuple(reversed(coordinates))


@operation
def ravel_multi_index(
    multi_index: Sequence[ArrayLike],
    dims: Any,
    mode: Any = "raise",
    order: str = "C",
    *,
    dtype: DTypeLike = None,
) -> Array:
    """The flat indices of coordinates. They have 64 bits if 32 cannot number the elements."""
    name = "ravel_multi_index"
    sizes, coordinates = as_ints(dims, name), [as_indices(x, name) for x in multi_index]
    modes = [mode] * len(sizes) if isinstance(mode, str) else mode
    if not len(coordinates) == len(modes) == len(sizes):
        raise ShapeError(f"{name}: needs a coordinate and a mode for each axis of shape {sizes}.")
    last = math.prod(sizes) - 1
    is_wide = any(x.itemsize == 8 for x in coordinates) or last >= bounds(I32)[1]
    dtype = as_dtype(dtype, I64 if is_wide else default("i"))
    if last > bounds(dtype)[1]:
        raise IntegerOverflowError(f"{name}: {dtype} cannot number the elements of shape {sizes}.")
    axes = list(zip(coordinates, sizes, modes, strict=True))
    flat = asarray(0, dtype)
    for index, size, own_mode in reversed(axes) if is_column_major(order, name) else axes:
        flat = flat * size + cast(in_range(index, size, own_mode, name), dtype)
    return flat
