"""Between the coordinates of an element and its index in the flattened array."""

from __future__ import annotations

import math
from collections.abc import Sequence

from plax import lax
from plax._core.array import Array, ArrayLike
from plax._core.dtypes import DTypeLike, as_dtype, default
from plax._core.operation import operation
from plax._core.promotion import cast
from plax._core.static_arguments import as_ints
from plax.errors import IntegerOverflowError, ShapeError
from plax.lax._indexing import wrapped
from plax.numpy._creation import asarray
from plax.numpy._indexing import as_indices, in_range
from plax.numpy._shapes import (
    is_column_major,
)
from txpr.primitives.checks import check_kind
from txpr.types import I32, I64, INTEGER, ArrayType, bounds

__all__ = ["ravel_multi_index", "unravel_index"]


@operation
def unravel_index(
    indices: ArrayLike | Sequence[int], shape: int | Sequence[int]
) -> tuple[Array, ...]:
    """Convert indices of a flattened array into coordinates, in row-major order.

    Args:
        indices: Integers of any shape. A negative one counts from the end. One out of range goes to
            the nearest end, where NumPy would raise.
        shape: The shape of the array that they index. Static under `jit`.

    Returns:
        A tuple with an array of coordinates for each axis, each in the shape of `indices`.

    Examples:
        >>> import plax.numpy as np
        >>> x = np.array([[1, 2, 3], [9, 5, 6]])
        >>> print(*np.unravel_index(np.argmax(x), x.shape))
        1 0
    """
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
    dims: int | Sequence[int],
    mode: str | Sequence[str] = "raise",
    order: str = "C",
    *,
    dtype: DTypeLike = None,
) -> Array:
    """Convert coordinates into indices of the flattened array. This undoes `unravel_index`.

    Args:
        multi_index: An array of integer coordinates for each axis. They broadcast together.
        dims: The shape of the array that they index. Static under `jit`.
        mode: What becomes of a coordinate out of range, for all the axes or for each. "raise"
            refuses it, and cannot be used on traced coordinates. "clip" takes the nearest end, and
            "wrap" takes it modulo the size. "ignore" uses it as it is.
        order: How the array is flattened: "C" for row-major order, in which the last index changes
            fastest, or "F" for column-major. "A" and "K" mean "C".
        dtype: The dtype of the result. By default it has 64 bits if a coordinate does, or if 32
            cannot number the elements, and is otherwise the default integer.

    Returns:
        An array of indices, in the shape to which the coordinates broadcast.

    Examples:
        >>> import plax.numpy as np
        >>> np.ravel_multi_index((np.array([0, 1]), np.array([2, 0])), (2, 3))
        Array([2, 3], dtype=int32)
    """
    name = "ravel_multi_index"
    sizes, coordinates = as_ints(dims, name), [as_indices(x, name) for x in multi_index]
    modes = [mode] * len(sizes) if isinstance(mode, str) else mode
    if not len(coordinates) == len(modes) == len(sizes):
        raise ShapeError(f"{name}: needs a coordinate and a mode for each axis of shape {sizes}.")
    last = math.prod(sizes) - 1
    is_wide = any(x.itemsize == 8 for x in coordinates) or last >= bounds(I32)[1]
    dtype = as_dtype(dtype, I64 if is_wide else default("i"))
    check_kind(name, ArrayType((), dtype), INTEGER, "the dtype")
    if last > bounds(dtype)[1]:
        raise IntegerOverflowError(f"{name}: {dtype} cannot number the elements of shape {sizes}.")
    axes = list(zip(coordinates, sizes, modes, strict=True))
    flat = asarray(0, dtype)
    for index, size, own_mode in reversed(axes) if is_column_major(order, name) else axes:
        index = index if own_mode == "ignore" else in_range(index, size, own_mode, name)
        flat = flat * size + cast(index, dtype)
    return flat
