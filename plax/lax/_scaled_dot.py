"""Products of microscaled factors, which have one scale for each block of the summed axes."""

from __future__ import annotations

from plax._core.array import Array, ArrayLike
from plax._core.coercion import as_array
from plax._core.dtypes import DTypeLike, as_dtype, of_kind
from plax._core.operation import operation
from plax._core.promotion import cast
from plax.errors import ShapeError
from plax.lax._dot import DotDimensionNumbers, as_pairs, dot_general
from txpr.primitives.checks import check_kind
from txpr.types import DTYPES, F64, REAL, Axes

__all__ = ["scaled_dot"]


def _times_scales(name: str, x: Array, scales: ArrayLike | None, summed: Axes) -> Array:
    """`x` in 32 bits or more, with each block along the `summed` axes multiplied by its scale."""
    check_kind(name, x.type, REAL, "a factor")
    x = cast(x, of_kind("f", x.dtype == F64))
    if scales is None:
        return x
    scales = cast(as_array(scales, name), x.dtype)
    fits = scales.ndim == x.ndim and all(
        count == size or (axis in summed and count and size % count == 0)
        for axis, (size, count) in enumerate(zip(x.shape, scales.shape, strict=True))
    )
    if not fits:
        raise ShapeError(
            f"{name}: the scales {scales.shape} do not fit a factor of shape {x.shape}.\n"
            f"They must divide it along the summed axes {summed}, and equal it along the others."
        )
    for axis in summed:
        scales = scales.repeat(x.shape[axis] // max(scales.shape[axis], 1), axis)
    return x * scales


@operation
def scaled_dot(
    lhs: ArrayLike,
    rhs: ArrayLike,
    *,
    lhs_scale: ArrayLike | None = None,
    rhs_scale: ArrayLike | None = None,
    dimension_numbers: DotDimensionNumbers | None = None,
    preferred_element_type: DTypeLike = None,
) -> Array:
    """The product of factors that are stored in few bits, with a scale for each block.

    The factors are scaled and multiplied in float32, on every platform.

    Args:
        lhs, rhs: Real factors, such as float8 or float4.
        lhs_scale, rhs_scale: The scales of each, or None. They have its shape, but along a summed
            axis have one element for each of some blocks of equal size.
        dimension_numbers: As for `dot_general`. None multiplies stacks of matrices.
        preferred_element_type: The dtype of the result, by default bfloat16.

    Returns:
        An array with the shape that `dot_general` gives.

    Examples:
        >>> from plax import lax, numpy as np
        >>> x, scales = np.ones((1, 4), np.float4_e2m1fn), np.array([[1, 8]], np.float8_e8m0fnu)
        >>> print(lax.scaled_dot(x, np.ones((4, 1)), lhs_scale=scales))
        [[18]]
    """
    name = "scaled_dot"
    x, y = as_array(lhs, name), as_array(rhs, name)
    if dimension_numbers is None:
        if x.ndim < 2:
            raise ShapeError(f"{name}: needs matrices or dimension_numbers, got {x.type}.")
        batch = range(x.ndim - 2)
        dimension_numbers = ([x.ndim - 1], [x.ndim - 2]), (batch, batch)
    summed, _ = as_pairs(dimension_numbers, name)
    x = _times_scales(name, x, lhs_scale, summed[0])
    y = _times_scales(name, y, rhs_scale, summed[1])
    product = dot_general(x, y, dimension_numbers)
    return cast(product, as_dtype(preferred_element_type, DTYPES["bf16"]))
