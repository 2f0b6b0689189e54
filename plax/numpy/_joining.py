"""The many spellings of joining arrays, and of cutting them."""

from collections.abc import Callable
from typing import Any

from plax import lax
from plax._core.array import Array, ArrayLike
from plax._core.coercion import as_array, as_axis, as_int
from plax._core.dtypes import DTypeLike
from plax._core.operation import named_operation, operation
from plax.errors import ArgumentError, ShapeError
from plax.numpy._shapes import as_parts, atleast_3d, concatenate, ndim, split, with_rank

__all__ = [
    "append", "array_split", "block", "column_stack", "dsplit", "dstack", "hsplit", "hstack",
    "unstack", "vsplit", "vstack",
]  # fmt: skip


@operation
def vstack(tup: Any, dtype: DTypeLike = None) -> Array:
    """Join along the first axis. A vector is a row."""
    return lax.concatenate([with_rank(x, 2) for x in as_parts(tup, dtype, "vstack")], 0)


@operation
def hstack(tup: Any, dtype: DTypeLike = None) -> Array:
    """Join along the second axis, or vectors end to end."""
    parts = [with_rank(x, 1) for x in as_parts(tup, dtype, "hstack")]
    return lax.concatenate(parts, min(parts[0].ndim - 1, 1))


@operation
def dstack(tup: Any, dtype: DTypeLike = None) -> Array:
    """Join along the third axis."""
    return lax.concatenate([atleast_3d(x) for x in as_parts(tup, dtype, "dstack")], 2)


@operation
def column_stack(tup: Any) -> Array:
    """Join along the second axis. A vector is a column."""
    parts = as_parts(tup, None, "column_stack")
    return lax.concatenate([x if x.ndim > 1 else lax.reshape(x, (x.size, 1)) for x in parts], 1)


@operation
def append(arr: ArrayLike, values: ArrayLike, axis: int | None = None) -> Array:
    """`arr` followed by `values`, along an axis or flattened."""
    return concatenate(as_parts((arr, values), None, "append"), axis)


def _depth(blocks: Any) -> int:
    if isinstance(blocks, tuple):
        raise ArgumentError("block: a tuple could be a block or a row of them.\nUse lists.")
    if not isinstance(blocks, list):
        return 0
    depths = set(map(_depth, blocks))
    if len(depths) != 1:
        raise ArgumentError("block: the lists must not be empty, and must be nested equally deep.")
    return depths.pop() + 1


@operation
def block(arrays: Any) -> Array:
    """Assemble nested lists of blocks: the innermost along the last axis, and so on outwards."""

    def assemble(blocks: Any, depth: int) -> Array:
        if depth == 0:
            return as_array(blocks, "block")
        parts = [assemble(inner, depth - 1) for inner in blocks] if depth > 1 else blocks
        parts = as_parts(parts, None, "block")
        rank = max(depth, *(x.ndim for x in parts))
        return concatenate([with_rank(x, rank) for x in parts], -depth)

    return assemble(arrays, _depth(arrays))


@operation
def unstack(x: ArrayLike, /, *, axis: int = 0) -> tuple[Array, ...]:
    """Undo `stack`."""
    return lax.unstack(x, axis)


@operation
def array_split(ary: ArrayLike, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    """As `split`, but the first parts are one longer if equal ones are not possible."""
    x = as_array(ary, "array_split")
    if ndim(indices_or_sections):
        return split(x, indices_or_sections, axis)
    axis, count = as_axis(axis, x.ndim, "array_split"), as_int(indices_or_sections, "array_split")
    if count <= 0:
        raise ShapeError(f"array_split: cannot cut {x.type} into {count} parts.")
    size, longer = divmod(x.shape[axis], count)
    return lax.split(x, [size + (i < longer) for i in range(count)], axis)


def _splitter(name: str, axis: int, summary: str) -> Callable[..., list[Array]]:
    def cut(ary: ArrayLike, indices_or_sections: Any) -> list[Array]:
        x = as_array(ary, name)
        along = 0 if (axis, x.ndim) == (1, 1) else as_axis(axis, x.ndim, name)
        return split(x, indices_or_sections, along)

    return named_operation(cut, name, summary)


vsplit = _splitter("vsplit", 0, "`split` along the first axis.")
hsplit = _splitter("hsplit", 1, "`split` along the second axis, or along a vector.")
dsplit = _splitter("dsplit", 2, "`split` along the third axis.")
