"""Interpolating an array between its elements."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from plax import lax
from plax import numpy as xp
from plax._core.array import Array, ArrayLike
from plax._core.coercion import as_array, as_arrays
from plax._core.operation import operation
from plax._core.promotion import cast
from plax._core.static_arguments import as_int
from plax.errors import ArgumentError, ShapeError
from txpr.types import ANY, FLOAT, INTEGER, KINDS, DType, accumulator, counter_dtype

__all__ = ["map_coordinates"]


def _folded(index: Array, period: int, mirror: int) -> Array:
    """`index` modulo `period`, reflected about `mirror / 2` where it is beyond that."""
    index = index % max(period, 1)
    return xp.minimum(index, mirror - index)


# For each mode: from any index and the size of the axis, to the index in range that is read.
_MODES: dict[str, Callable[[Array, int], Array]] = {
    "constant": lambda index, size: xp.clip(index, 0, size - 1),
    "nearest": lambda index, size: xp.clip(index, 0, size - 1),
    "wrap": lambda index, size: index % size,
    "mirror": lambda index, size: _folded(index, 2 * size - 2, 2 * size - 2),
    "reflect": lambda index, size: _folded(index, 2 * size, 2 * size - 1),
}
_ALIASES = {"grid-constant": "constant", "grid-wrap": "wrap", "grid-mirror": "reflect"}


def _neighbours(coordinate: Array, order: int, size: int) -> list[tuple[Array, Any]]:
    """The indices along one axis that a coordinate reads, with their weights."""
    dtype = counter_dtype(2 * size)
    if not coordinate.type.is_inexact:
        return [(cast(coordinate, xp.promote_types(coordinate.dtype, dtype)), 1)]
    coordinate = cast(coordinate, accumulator(coordinate.dtype))
    if order == 0:
        return [(cast(lax.round(coordinate), dtype), 1)]
    below = xp.floor(coordinate)
    fraction = coordinate - below
    return [(cast(below, dtype), 1 - fraction), (cast(below + 1, dtype), fraction)]


def _round_to(x: Array, dtype: DType) -> Array:
    """`x` in `dtype`. A float is rounded to the nearest integer, and not truncated."""
    is_rounded = x.type.kind == FLOAT and KINDS[dtype] in INTEGER
    return cast(lax.round(x) if is_rounded else x, dtype)


@operation
def map_coordinates(
    input: ArrayLike,
    coordinates: Sequence[ArrayLike] | Array,
    order: int,
    mode: str = "constant",
    cval: ArrayLike = 0.0,
) -> Array:
    """Interpolate an array at fractional indices.

    Args:
        input: The array to read, which must not be empty. Its element `i` is at the coordinate `i`.
        coordinates: An array of coordinates for each axis of `input`. They broadcast together.
        order: 0 takes the nearest element, and rounds a half away from zero. 1 interpolates
            linearly along each axis, and has a derivative by the coordinates. There are no higher
            orders.
        mode: How `input` goes on beyond its edges: as `cval` ("constant"), as its "nearest"
            element, as itself again ("wrap"), or reflected about its last element ("mirror") or
            about its edge ("reflect"). "constant" and "wrap" interpolate across the edge, as
            SciPy's "grid-constant" and "grid-wrap" do. Those names work too, as does "grid-mirror"
            for "reflect".
        cval: The value outside `input` in mode "constant".

    Returns:
        An array with the shape of the coordinates and the dtype of `input`. Integers are rounded to
        the nearest.

    Examples:
        >>> import plax.numpy as np
        >>> from plax.scipy.ndimage import map_coordinates
        >>> print(map_coordinates(np.array([10.0, 20.0]), [[0.5, 1.5]], order=1))
        [15. 10.]
    """
    name, mode = "map_coordinates", _ALIASES.get(mode, mode)
    given: Iterable[Any] = coordinates if np.iterable(coordinates) else []
    x, *positions = as_arrays(
        [input, *(np.array(c) if type(c) is list else c for c in given)], name
    )
    if len(positions) != x.ndim or x.size == 0:
        raise ShapeError(
            f"{name}: needs an array that is not empty, and coordinates for each of its axes, "
            f"got {x.type} and {len(positions)}."
        )
    if as_int(order, name) not in (0, 1) or mode not in _MODES:
        raise ArgumentError(
            f"{name}: order must be 0 or 1, and mode one of {list(_MODES)}, "
            f"got {order} and {mode!r}."
        )

    if order == 0:  # nothing is computed, so nothing need pass through a floating dtype
        cval = _round_to(as_array(cval, name, ANY), x.dtype)
    terms = []
    for corner in itertools.product(*map(_neighbours, positions, [order] * x.ndim, x.shape)):
        indices = [index for index, _ in corner]
        inside = tuple(map(_MODES[mode], indices, x.shape))
        value = x[inside]
        if mode == "constant":
            for index, clipped in zip(indices, inside, strict=True):
                value = xp.where(index == clipped, value, cval)
        if order == 1:  # a point on the grid is not spoilt by a neighbour that is NaN or infinite
            weight = math.prod(weight for _, weight in corner)
            value = weight * xp.where(xp.equal(weight, 0) & ~xp.isfinite(value), 0, value)
        terms.append(value)
    return _round_to(functools.reduce(operator.add, terms), x.dtype)
