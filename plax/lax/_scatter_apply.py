"""A scatter that applies a function to the elements that it reaches."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from plax._core.array import Array, ArrayLike
from plax._core.coercion import as_array
from plax._core.concrete import known_value
from plax._core.operation import operation
from plax._core.promotion import adopt
from plax._core.static_arguments import as_ints
from plax._transforms.vmap import vmap
from plax.errors import ShapeError
from plax.lax._elementwise import select
from plax.lax._indexing import (
    GatherDimensionNumbers,
    GatherScatterMode,
    ScatterDimensionNumbers,
    gather,
    scatter,
    scatter_add,
)
from plax.lax._shapes import full, reshape
from plax.lax._while import fori_loop
from txpr.primitives.windows import Windows
from txpr.types import I32

__all__ = ["scatter_apply"]


def to_each(function: Callable[[Array], Array], x: Array) -> Array:
    """Apply `function`, which takes a scalar and must keep its type, to each element of `x`."""

    def checked(element: Array) -> Array:
        result = adopt(function(element), x.dtype, "apply")
        if result.type.plain is not element.type.plain:
            raise ShapeError(
                f"apply: the function must keep the type {element.type}, but gives {result.type}."
            )
        return result

    return reshape(vmap(checked)(reshape(x, (x.size,))), x.shape)


@operation
def scatter_apply(
    operand: ArrayLike,
    scatter_indices: ArrayLike,
    func: Callable[[Array], Array],
    dimension_numbers: ScatterDimensionNumbers,
    *,
    update_shape: Sequence[int] = (),
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    mode: str | GatherScatterMode | None = None,
) -> Array:
    """A copy of an array with a function applied in a window at each of many positions.

    An element that `n` windows cover has the function applied `n` times. Under `jit`, reverse mode
    therefore needs `unique_indices`, or indices that are not traced. `x.at[indices].apply(func)` is
    a simpler way to the common cases.

    Args:
        operand: The array to start from.
        scatter_indices: Integers whose last axis holds the index vectors, each of which says where
            a window starts. A negative index is out of range.
        func: A function of a scalar that returns a scalar of the same dtype.
        dimension_numbers: Which axis is which: see `ScatterDimensionNumbers`.
        update_shape: The shape that the updates of a `scatter` into the same windows would have.
        indices_are_sorted: Ignored.
        unique_indices: A promise that no windows overlap, which can save work. If it is broken, the
            result and its derivatives are undefined there.
        mode: What becomes of a window that does not lie wholly in `operand`. "clip" moves it
            inside. None, "drop", "fill" and "promise_in_bounds" drop all of it, but with the first
            and the last `debug.checks` reports it. A `GatherScatterMode` serves too.

    Returns:
        An array with the shape and dtype of `operand`.
    """
    x, shape = as_array(operand, "scatter_apply"), as_ints(update_shape, "scatter_apply")
    if x.size == 0 or 0 in shape:
        return x
    options: dict[str, Any] = {"unique_indices": unique_indices, "mode": mode}
    hits = scatter_add(
        full(x.shape, 0, I32), scatter_indices, full(shape, 1, I32), dimension_numbers, **options
    )
    numbers = GatherDimensionNumbers(*dimension_numbers)
    sizes = Windows(*map(tuple, dimension_numbers)).sizes(x.shape, shape)
    values, turns = (gather(v, scatter_indices, numbers, sizes) for v in (x, hits))

    # Every window that covers an element takes all of its turns, so any of them may be written.
    def step(turn: ArrayLike, values: Array) -> Array:
        return select(turn < turns, to_each(func, values), values)

    if unique_indices and mode not in ("clip", GatherScatterMode.CLIP):
        values = step(0, values)
    else:  # a loop of a known length can be differentiated in reverse
        known = known_value(most := turns.max())
        values = fori_loop(0, most if known is None else int(known), step, values)
    return scatter(x, scatter_indices, values, dimension_numbers, **options)
