"""Splitting an array into several along an axis."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from plax import lax
from plax._core.array import Array, ArrayLike
from plax._core.coercion import as_array
from plax._core.operation import operation
from plax._core.static_arguments import as_axis, as_count, as_ints
from plax.errors import ShapeError
from plax.numpy._shapes import ndim

__all__ = ["array_split", "dsplit", "hsplit", "split", "unstack", "vsplit"]


@operation
def split(
    ary: ArrayLike, indices_or_sections: ArrayLike | Sequence[int], axis: int = 0
) -> list[Array]:
    """Split an array along an axis, into equal parts or at given indices.

    Args:
        ary: The array to split.
        indices_or_sections: A number of equal parts, which must divide the axis. Or the indices at
            which to split; `[i, j]` gives `[:i]`, `[i:j]` and `[j:]`. As in a slice, they may be
            negative or beyond the end, but the positions must not decrease. Static under `jit`.
        axis: The axis to split along.

    Returns:
        A list of the parts, each with as many axes as `ary`.

    Examples:
        >>> import plax.numpy as np
        >>> np.split(np.arange(4), 2)
        [Array([0, 1], dtype=int32), Array([2, 3], dtype=int32)]
        >>> print(*np.split(np.arange(6), [1, 4]))
        [0] [1 2 3] [4 5]
    """
    x = as_array(ary, "split")
    axis = as_axis(axis, x.ndim, "split")
    size = x.shape[axis]
    if ndim(indices_or_sections) == 0:
        count = as_count(indices_or_sections, "split")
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
def array_split(
    ary: ArrayLike, indices_or_sections: ArrayLike | Sequence[int], axis: int = 0
) -> list[Array]:
    """Split an array along an axis, into parts that are as equal as possible.

    Args:
        ary: The array to split.
        indices_or_sections: A number of parts. If it does not divide the axis, the first parts are
            one longer. Or the indices at which to split, as in `split`. Static under `jit`.
        axis: The axis to split along.

    Returns:
        A list of the parts, each with as many axes as `ary`.

    Examples:
        >>> import plax.numpy as np
        >>> print(*np.array_split(np.arange(7), 3))
        [0 1 2] [3 4] [5 6]
    """
    x = as_array(ary, "array_split")
    if ndim(indices_or_sections):
        return split(x, indices_or_sections, axis)
    axis, count = as_axis(axis, x.ndim, "array_split"), as_count(indices_or_sections, "array_split")
    if count <= 0:
        raise ShapeError(f"array_split: cannot split {x.type} into {count} parts.")
    size, longer = divmod(x.shape[axis], count)
    return lax.split(x, [size + 1] * longer + [size] * (count - longer), axis)


@operation
def vsplit(ary: ArrayLike, indices_or_sections: ArrayLike | Sequence[int]) -> list[Array]:
    """Split an array along its first axis, into groups of rows.

    Args:
        ary: An array with at least one axis.
        indices_or_sections: A number of equal parts, which must divide the axis, or the indices at
            which to split, as in `split`. Static under `jit`.

    Returns:
        A list of the parts, which `vstack` joins again if they are matrices.
    """
    x = as_array(ary, "vsplit")
    return split(x, indices_or_sections, as_axis(0, x.ndim, "vsplit"))


@operation
def hsplit(ary: ArrayLike, indices_or_sections: ArrayLike | Sequence[int]) -> list[Array]:
    """Split an array along its second axis, into groups of columns, or a vector along its only one.

    Args:
        ary: An array with at least one axis.
        indices_or_sections: A number of equal parts, which must divide the axis, or the indices at
            which to split, as in `split`. Static under `jit`.

    Returns:
        A list of the parts, which `hstack` joins again.
    """
    x = as_array(ary, "hsplit")
    return split(x, indices_or_sections, 0 if x.ndim == 1 else as_axis(1, x.ndim, "hsplit"))


@operation
def dsplit(ary: ArrayLike, indices_or_sections: ArrayLike | Sequence[int]) -> list[Array]:
    """Split an array along its third axis.

    Args:
        ary: An array with at least three axes.
        indices_or_sections: A number of equal parts, which must divide the axis, or the indices at
            which to split, as in `split`. Static under `jit`.

    Returns:
        A list of the parts, which `dstack` joins again.
    """
    x = as_array(ary, "dsplit")
    return split(x, indices_or_sections, as_axis(2, x.ndim, "dsplit"))


@operation
def unstack(x: ArrayLike, /, *, axis: int = 0) -> tuple[Array, ...]:
    """Take an array apart into its slices along an axis. This undoes `stack`.

    Args:
        x: An array with at least one axis.
        axis: The axis to remove.

    Returns:
        A tuple of `x.shape[axis]` arrays, each without that axis.
    """
    return lax.unstack(x, axis)
