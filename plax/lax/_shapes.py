"""Making arrays, and moving their elements about."""

from collections.abc import Sequence

from plax._array import Array, ArrayLike
from plax._boundary import public
from plax._dispatch import apply, apply_all
from plax._dtypes import DTypeLike, as_dtype
from plax._entry import as_array, as_int, as_ints
from plax._promotion import broadcast
from plax.errors import ArgumentError
from plax.lax._operands import of_one_dtype

__all__ = [
    "broadcast_in_dim",
    "broadcasted_iota",
    "concatenate",
    "iota",
    "pad",
    "reshape",
    "rev",
    "slice",
    "split",
    "transpose",
]


@public
def broadcasted_iota(dtype: DTypeLike, shape: Sequence[int], dimension: int) -> Array:
    """An array in which each element is its own index along `dimension`."""
    axis = as_int(dimension, "iota")
    return apply("iota", shape=as_ints(shape, "iota"), axis=axis, dtype=as_dtype(dtype))


@public
def iota(dtype: DTypeLike, size: int) -> Array:
    """0 to `size - 1`."""
    return broadcasted_iota(dtype, (size,), 0)


@public
def broadcast_in_dim(
    operand: ArrayLike, shape: Sequence[int], broadcast_dimensions: Sequence[int]
) -> Array:
    """Broadcast to `shape`, with axis `i` becoming axis `broadcast_dimensions[i]`."""
    name = "broadcast_in_dim"
    return broadcast(
        as_array(operand, name), as_ints(shape, name), as_ints(broadcast_dimensions, name)
    )


@public
def reshape(operand: ArrayLike, new_sizes: Sequence[int]) -> Array:
    """The same elements, in the same order, in another shape."""
    x, shape = as_array(operand, "reshape"), as_ints(new_sizes, "reshape")
    return x if x.shape == shape else apply("reshape", x, shape=shape)


@public
def transpose(operand: ArrayLike, permutation: Sequence[int]) -> Array:
    """Axis `i` of the result is axis `permutation[i]` of the operand."""
    x, order = as_array(operand, "transpose"), as_ints(permutation, "transpose")
    return x if order == tuple(range(x.ndim)) else apply("transpose", x, permutation=order)


@public
def rev(operand: ArrayLike, dimensions: Sequence[int]) -> Array:
    """Reverse the order of the elements along some axes."""
    x, axes = as_array(operand, "rev"), as_ints(dimensions, "rev")
    return apply("rev", x, axes=axes) if axes else x


@public
def slice(
    operand: ArrayLike,
    start_indices: Sequence[int],
    limit_indices: Sequence[int],
    strides: Sequence[int] | None = None,
) -> Array:
    """A block at a fixed place, which must lie inside the operand."""
    x = as_array(operand, "slice")
    starts, stops = as_ints(start_indices, "slice"), as_ints(limit_indices, "slice")
    steps = (1,) * x.ndim if strides is None else as_ints(strides, "slice")
    return apply("slice", x, starts=starts, stops=stops, strides=steps)


@public
def pad(
    operand: ArrayLike, padding_value: ArrayLike, padding_config: Sequence[tuple[int, int, int]]
) -> Array:
    """Pad each axis by `(before, after, between)` elements. Negative padding at an edge crops."""
    padding = tuple(as_ints(entry, "pad") for entry in padding_config)
    if any(len(entry) != 3 for entry in padding):
        raise ArgumentError(f"pad: each axis takes (before, after, between), got {padding}.")
    return apply("pad", *of_one_dtype("pad", (operand, padding_value)), padding=padding)


@public
def concatenate(operands: Sequence[ArrayLike], dimension: int) -> Array:
    """Join arrays along an axis."""
    if len(operands) == 0:
        raise ArgumentError("concatenate: needs at least one array.")
    parts = of_one_dtype("concatenate", list(operands))
    return apply("concatenate", *parts, axis=as_int(dimension, "concatenate"))


@public
def split(operand: ArrayLike, sizes: Sequence[int], axis: int = 0) -> list[Array]:
    """Cut into consecutive parts of the given sizes."""
    x = as_array(operand, "split")
    parts = apply_all(
        "split", [x], (), {"sizes": as_ints(sizes, "split"), "axis": as_int(axis, "split")}
    )
    for part in parts:
        part._weak = x._weak
    return parts
