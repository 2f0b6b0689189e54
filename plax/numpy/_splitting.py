"""Splitting an array into several along an axis."""

import itertools
from typing import Any

from plax import lax
from plax._core.array import Array, ArrayLike
from plax._core.coercion import as_array, as_axis, as_int, as_ints
from plax._core.operation import operation
from plax.errors import ShapeError
from plax.numpy._shapes import ndim

__all__ = ["array_split", "dsplit", "hsplit", "split", "unstack", "vsplit"]


@operation
def split(ary: ArrayLike, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    """Cut into a number of equal parts, or at the given indices."""
    x = as_array(ary, "split")
    axis = as_axis(axis, x.ndim, "split")
    size = x.shape[axis]
    if ndim(indices_or_sections) == 0:
        count = as_int(indices_or_sections, "split")
        if count <= 0 or size % count:
            raise ShapeError(
                f"split: cannot split axis {axis} of {x.type} into {count} equal parts.\n"
                "Use array_split, whose parts may differ in size."
            )
        return lax.split(x, [size // count] * count, axis)
    boundaries = [slice(i).indices(size)[1] for i in as_ints(indices_or_sections, "split")]
    if boundaries != sorted(boundaries):
        raise ShapeError(f"split: the indices must not decrease, got {indices_or_sections}.")
    return lax.split(x, [b - a for a, b in itertools.pairwise([0, *boundaries, size])], axis)


@operation
def array_split(ary: ArrayLike, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    """As `split`, but the first parts are one longer if equal ones are not possible."""
    x = as_array(ary, "array_split")
    if ndim(indices_or_sections):
        return split(x, indices_or_sections, axis)
    axis, count = as_axis(axis, x.ndim, "array_split"), as_int(indices_or_sections, "array_split")
    if count <= 0:
        raise ShapeError(f"array_split: cannot split {x.type} into {count} parts.")
    size, longer = divmod(x.shape[axis], count)
    return lax.split(x, [size + 1] * longer + [size] * (count - longer), axis)


@operation
def vsplit(ary: ArrayLike, indices_or_sections: Any) -> list[Array]:
    """`split` along the first axis."""
    x = as_array(ary, "vsplit")
    return split(x, indices_or_sections, as_axis(0, x.ndim, "vsplit"))


@operation
def hsplit(ary: ArrayLike, indices_or_sections: Any) -> list[Array]:
    """`split` along the second axis, or along a vector."""
    x = as_array(ary, "hsplit")
    return split(x, indices_or_sections, 0 if x.ndim == 1 else as_axis(1, x.ndim, "hsplit"))


@operation
def dsplit(ary: ArrayLike, indices_or_sections: Any) -> list[Array]:
    """`split` along the third axis."""
    x = as_array(ary, "dsplit")
    return split(x, indices_or_sections, as_axis(2, x.ndim, "dsplit"))


@operation
def unstack(x: ArrayLike, /, *, axis: int = 0) -> tuple[Array, ...]:
    """Undo `stack`."""
    return lax.unstack(x, axis)
