"""Reshaping, transposing and broadcasting."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lowering.runtime.partition_spec import PartitionSpec
from lowering.runtime.sharding import NamedSharding
from plax import lax
from plax._core.array import Array, ArrayLike, alias
from plax._core.coercion import as_array, as_arrays
from plax._core.named_axes import cast_to
from plax._core.operation import operation
from plax._core.promotion import broadcast, common_shape
from plax._core.static_arguments import as_axes, as_axis, as_ints
from plax._sharding.keywords import placed, placed_with_same_marks
from plax.errors import ArgumentError, ShapeError
from txpr.lists import at, moving
from txpr.sharding import WHOLE, Sharding
from txpr.types import Shape

__all__ = [
    "atleast_1d", "atleast_2d", "atleast_3d", "broadcast_arrays", "broadcast_shapes",
    "broadcast_to", "expand_dims", "matrix_transpose", "moveaxis", "ndim", "permute_dims", "ravel",
    "reshape", "shape", "size", "squeeze", "swapaxes", "transpose",
]  # fmt: skip


def shape(a: Any) -> Shape:
    """The size of each axis of an array.

    Args:
        a: An array, a number, or nested lists of numbers.

    Returns:
        A tuple of Python ints, which is known under `jit` too. It is empty for a scalar.

    Examples:
        >>> import plax.numpy as np
        >>> np.shape(np.zeros((2, 3))), np.shape(1.0)
        ((2, 3), ())
    """
    return a.shape if type(a) is Array else np.shape(a)


def ndim(a: Any) -> int:
    """The number of axes of an array.

    Args:
        a: An array, a number, or nested lists of numbers.

    Returns:
        A Python int, which is known under `jit` too. It is 0 for a scalar.

    Examples:
        >>> import plax.numpy as np
        >>> np.ndim(np.zeros((2, 3))), np.ndim(1.0)
        (2, 0)
    """
    return len(shape(a))


@operation
def size(a: Any, axis: int | Sequence[int] | None = None) -> int:
    """The number of elements of an array, in all or along some axes.

    Args:
        a: An array, a number, or nested lists of numbers.
        axis: The axis or axes whose sizes are multiplied. None means all.

    Returns:
        A Python int, which is known under `jit` too.
    """
    return math.prod(at(shape(a), as_axes(axis, ndim(a), "size")))


def is_column_major(order: str | None, name: str) -> bool:
    """Whether `order` is "F". NumPy's orders that follow the layout in memory count as "C"."""
    if order not in (None, "C", "F", "A", "K"):
        raise ArgumentError(f"{name}: {order!r} is not an order.\nUse 'C' or 'F'.")
    return order == "F"


@operation
def reshape(
    a: ArrayLike,
    shape: int | Sequence[int],
    order: str = "C",
    *,
    copy: bool | None = None,
    out_sharding: NamedSharding | PartitionSpec | None = None,
) -> Array:
    """The same elements in another shape.

    Args:
        a: The array whose elements are rearranged.
        shape: The new sizes, whose product must be `a.size`. One may be -1, and is then inferred
            from the others. Static under `jit`.
        order: How elements are read and written: "C" for row-major order, in which the last index
            changes fastest, or "F" for column-major. "A" and "K" mean "C".
        copy: Makes no difference to the caller, as assigning to the result never changes `a`.
        out_sharding: A `NamedSharding` for the result, or a `PartitionSpec` on the current mesh.

    Returns:
        An array of that shape, with the dtype of `a`.

    Examples:
        >>> import plax.numpy as np
        >>> np.reshape(np.arange(6), (2, -1))
        Array([[0, 1, 2],
               [3, 4, 5]], dtype=int32)
    """
    x, sizes = as_array(a, "reshape"), as_ints(shape, "reshape")
    if -1 in sizes:
        known = math.prod(size for size in sizes if size != -1)
        if sizes.count(-1) > 1 or known <= 0 or x.size % known:
            raise ShapeError(
                f"reshape: cannot reshape {x.type}, which has {x.size} elements, to {sizes}.\n"
                "One size may be -1, if the product of the others divides the number of elements."
            )
        sizes = tuple(x.size // known if size == -1 else size for size in sizes)
    if is_column_major(order, "reshape"):
        x = transpose(lax.reshape(transpose(x), sizes[::-1]))
    x = lax.reshape(x, sizes)
    return placed_with_same_marks(alias(x) if copy else x, "reshape", out_sharding)


@operation
def ravel(
    a: ArrayLike, order: str = "C", *, out_sharding: NamedSharding | PartitionSpec | None = None
) -> Array:
    """Flatten an array to one axis.

    Args:
        a: An array of any shape.
        order: How elements are read: "C" for row-major order, in which the last index changes
            fastest, or "F" for column-major. "A" and "K" mean "C".
        out_sharding: A `NamedSharding` for the result, or a `PartitionSpec` on the current mesh.

    Returns:
        A vector of `a.size` elements. Unlike NumPy's, it is never a view of `a`.
    """
    x = as_array(a, "ravel")
    x = transpose(x) if is_column_major(order, "ravel") else x
    return placed(lax.reshape(x, (x.size,)), "ravel", None, out_sharding)


@operation
def transpose(a: ArrayLike, axes: Sequence[int] | None = None) -> Array:
    """Permute the axes of an array.

    Args:
        a: An array with any number of axes.
        axes: A permutation of all the axes: axis `i` of the result is axis `axes[i]` of `a`. None
            reverses them.

    Returns:
        The elements of `a`, with the axes in that order.

    Examples:
        >>> import plax.numpy as np
        >>> images = np.zeros((8, 32, 64, 3))
        >>> np.transpose(images, (0, 3, 1, 2)).shape, np.transpose(images).shape
        ((8, 3, 32, 64), (3, 64, 32, 8))
    """
    x = as_array(a, "transpose")
    order = as_axes(axes, x.ndim, "transpose")
    return lax.transpose(x, order[::-1] if axes is None else order)


@operation
def permute_dims(a: ArrayLike, /, axes: Sequence[int]) -> Array:
    """Permute the axes of an array. This is the Array API's name for `transpose`.

    Args:
        a: An array with any number of axes.
        axes: A permutation of all the axes of `a`.

    Returns:
        An array whose axis `i` is axis `axes[i]` of `a`.
    """
    return transpose(a, axes)


def as_matrices(a: ArrayLike, name: str) -> Array:
    """`a` as an array, which must have at least two axes."""
    x = as_array(a, name)
    if x.ndim < 2:
        raise ShapeError(f"{name}: needs a matrix or a stack of them, got {x.type}.")
    return x


@operation
def matrix_transpose(x: ArrayLike, /) -> Array:
    """Transpose each matrix of a stack, as `x.mT` does. Complex numbers are not conjugated.

    Args:
        x: An array of shape `(..., m, n)`.

    Returns:
        An array of shape `(..., n, m)`.
    """
    return swapaxes(as_matrices(x, "matrix_transpose"), -1, -2)


@operation
def swapaxes(a: ArrayLike, axis1: int, axis2: int) -> Array:
    """Exchange two axes of an array.

    Args:
        a: The array to transpose.
        axis1, axis2: The axes to exchange. A negative one counts from the end.

    Returns:
        The elements of `a`, with all other axes where they were.
    """
    x = as_array(a, "swapaxes")
    i, j = (as_axis(axis, x.ndim, "swapaxes") for axis in (axis1, axis2))
    return lax.transpose(x, [{i: j, j: i}.get(axis, axis) for axis in range(x.ndim)])


@operation
def moveaxis(a: ArrayLike, source: int | Sequence[int], destination: int | Sequence[int]) -> Array:
    """Move axes to new positions, and keep the others in order.

    Args:
        a: The array to transpose.
        source: The axis or axes to move.
        destination: The position that each of them has in the result.

    Returns:
        The elements of `a`, with the axes in the new order.

    Examples:
        >>> import plax.numpy as np
        >>> np.moveaxis(np.zeros((2, 3, 4)), 0, -1).shape
        (3, 4, 2)
    """
    x = as_array(a, "moveaxis")
    sources, destinations = (as_axes(axes, x.ndim, "moveaxis") for axes in (source, destination))
    if len(sources) != len(destinations):
        raise ArgumentError(f"moveaxis: cannot move the axes {source} to {destination}.")
    return lax.transpose(x, moving(x.ndim, sources, destinations))


@operation
def expand_dims(a: ArrayLike, axis: int | Sequence[int]) -> Array:
    """Insert axes of size 1.

    Args:
        a: An array of any shape.
        axis: The position or positions of the new axes in the result. A negative one counts from
            the end of the result.

    Returns:
        The elements of `a`, with one more axis for each position.

    Examples:
        >>> import plax.numpy as np
        >>> np.expand_dims(np.zeros((2, 3)), (0, -1)).shape
        (1, 2, 3, 1)
    """
    return lax.expand_dims(a, axis)


@operation
def squeeze(a: ArrayLike, axis: int | Sequence[int] | None = None) -> Array:
    """Remove axes of size 1.

    Args:
        a: An array of any shape.
        axis: The axis or axes to remove, each of which must have size 1. None removes all that do.

    Returns:
        The elements of `a`, without those axes.

    Examples:
        >>> import plax.numpy as np
        >>> x = np.zeros((1, 3, 1))
        >>> np.squeeze(x).shape, np.squeeze(x, -1).shape
        ((3,), (1, 3))
    """
    x = as_array(a, "squeeze")
    return lax.squeeze(
        x, [i for i, size in enumerate(x.shape) if size == 1] if axis is None else axis
    )


@operation
def broadcast_to(
    array: ArrayLike,
    shape: int | Sequence[int],
    *,
    out_sharding: NamedSharding | PartitionSpec | None = None,
) -> Array:
    """Repeat an array along new leading axes, and along its axes of size 1.

    Args:
        array: The array to repeat. Counting from the last axis, each of its sizes must be 1 or
            equal to that in `shape`.
        shape: The shape of the result. Static under `jit`.
        out_sharding: A `NamedSharding` for the result, or a `PartitionSpec` on the current mesh.

    Returns:
        An array of that shape, with the dtype of `array`.

    Examples:
        >>> import plax.numpy as np
        >>> np.broadcast_to(np.array([1, 2, 3]), (2, 3))
        Array([[1, 2, 3],
               [1, 2, 3]], dtype=int32)
    """
    x, sizes = as_array(array, "broadcast_to"), as_ints(shape, "broadcast_to")
    if common_shape("broadcast_to", (x.shape, sizes)) != sizes:
        raise ShapeError(f"broadcast_to: cannot broadcast {x.type} to the smaller shape {sizes}.")
    return placed(broadcast(x, sizes), "broadcast_to", None, out_sharding)


broadcast_shapes = lax.broadcast_shapes


@operation
def broadcast_arrays(*args: ArrayLike) -> tuple[Array, ...]:
    """Broadcast arrays against one another.

    Args:
        *args: Arrays or numbers whose shapes are compatible.

    Returns:
        A tuple of the arrays, all in their common shape. Each keeps its own dtype.
    """
    arrays = as_arrays(args, "broadcast_arrays")
    sizes = common_shape("broadcast_arrays", [x.shape for x in arrays])
    results = [broadcast(x, sizes) for x in arrays]
    shardings = [Sharding(x.type.sharding.dims) for x in results]
    common = functools.reduce(Sharding.joined, shardings, WHOLE)
    return tuple(cast_to(x, x.type.sharding.joined(common)) for x in results)


def with_rank(x: Array, rank: int) -> Array:
    """`x` with at least `rank` axes, of which any new ones come first."""
    return lax.reshape(x, (1,) * (rank - x.ndim) + x.shape)


@operation
def atleast_1d(*arys: ArrayLike) -> Any:
    """Make a vector of each scalar, and leave other arrays as they are.

    Args:
        *arys: Arrays or numbers.

    Returns:
        An array with at least one axis, or a list of them unless there is exactly one argument.
    """
    arrays = [with_rank(x, 1) for x in as_arrays(arys, "atleast_1d")]
    return arrays[0] if len(arrays) == 1 else arrays


@operation
def atleast_2d(*arys: ArrayLike) -> Any:
    """Make a matrix of one row of each scalar or vector, and leave other arrays as they are.

    Args:
        *arys: Arrays or numbers.

    Returns:
        An array with at least two axes, or a list of them unless there is exactly one argument.
    """
    arrays = [with_rank(x, 2) for x in as_arrays(arys, "atleast_2d")]
    return arrays[0] if len(arrays) == 1 else arrays


@operation
def atleast_3d(*arys: ArrayLike) -> Any:
    """Add axes of size 1 to each array that has fewer than three.

    The shape `(n,)` becomes `(1, n, 1)`, and `(m, n)` becomes `(m, n, 1)`, like an image with one
    channel.

    Args:
        *arys: Arrays or numbers.

    Returns:
        An array with at least three axes, or a list of them unless there is exactly one argument.
    """
    arrays = [
        x if x.ndim >= 3 else expand_dims(with_rank(x, 2), -1)
        for x in as_arrays(arys, "atleast_3d")
    ]
    return arrays[0] if len(arrays) == 1 else arrays
