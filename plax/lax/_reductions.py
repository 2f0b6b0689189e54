"""Reductions over given axes."""

from __future__ import annotations

import math
from collections.abc import Sequence

from plax._base.options import options
from plax._core.array import Array, ArrayLike, with_weakness
from plax._core.coercion import as_array
from plax._core.dispatch import apply
from plax._core.dtypes import DTypeLike, as_dtype
from plax._core.operation import operation
from plax._core.static_arguments import as_int, as_ints
from plax._core.trace import current_trace
from plax._sharding.keywords import placed
from plax.errors import ArgumentError
from plax.lax._operands import OutSharding
from plax.lax._shapes import reshape, slice, transpose
from txpr.lists import at, with_ones, without
from txpr.types import Axes

__all__ = [
    "argmax",
    "argmin",
    "reduce_and",
    "reduce_max",
    "reduce_min",
    "reduce_or",
    "reduce_prod",
    "reduce_sum",
    "reduce_xor",
]


def _is_padded_and_differentiated(x: Array) -> bool:
    if not (options.has_varying_sizes and (trace := current_trace())):
        return False
    return trace.context.derivative_order > 0 and x.size > 0 and x.type.is_plain


def _by_running_product(x: Array, axes: Axes) -> Array:
    """The product over `axes`, whose derivative has the same operations for every size."""
    kept = without(range(x.ndim), axes)
    shape = at(x.shape, kept)
    rows = reshape(transpose(x, (*kept, *axes)), (*shape, math.prod(at(x.shape, axes))))
    running = apply("cumprod", rows, axis=len(kept), reverse=True)
    return reshape(slice(running, (0,) * rows.ndim, (*shape, 1)), shape)


def _reduce(
    primitive: str,
    operand: ArrayLike,
    axes: Sequence[int],
    keepdims: bool,
    out_sharding: OutSharding,
) -> Array:
    x, reduced = as_array(operand, primitive), tuple(sorted(as_ints(axes, primitive)))
    result = apply(primitive, x, axes=reduced) if reduced else x
    if primitive == "reduce_prod" and reduced and _is_padded_and_differentiated(x):
        result = _by_running_product(x, reduced)  # now that the axes have been checked
    if keepdims:
        result = reshape(result, with_ones(x.shape, reduced))
    return placed(result, primitive, None, out_sharding)


@operation
def reduce_sum(
    operand: ArrayLike,
    axes: Sequence[int],
    *,
    keepdims: bool = False,
    out_sharding: OutSharding = None,
) -> Array:
    """The sum of the elements over some axes.

    Floats of under 32 bits are summed in float32 and rounded once. Integers keep their dtype, and
    wrap.

    Args:
        operand: Numbers of any dtype but bool.
        axes: The axes to reduce, counted from 0.
        keepdims: Whether they stay, with size 1.
        out_sharding: A `NamedSharding` for the result, or a `PartitionSpec` on the current mesh.
            None asks for no particular sharding.

    Returns:
        An array with the dtype of `operand` and its other axes. The sum of no elements is 0.

    Examples:
        >>> from plax import lax, numpy as np
        >>> print(lax.reduce_sum(np.array([[1, 2, 3], [4, 5, 6]]), [1]))
        [ 6 15]
    """
    total = _reduce("reduce_sum", operand, axes, keepdims, out_sharding)
    if not options.allow_f16_reductions and total.type.kind == "f" and total.itemsize == 2:
        x = as_array(operand, "reduce_sum")
        if x.size > total.size:
            raise ArgumentError(
                f"reduce_sum: a sum of {x.type} is not allowed under allow_f16_reductions(False).\n"
                "Convert it to float32 first."
            )
    return total


@operation
def reduce_prod(
    operand: ArrayLike,
    axes: Sequence[int],
    *,
    keepdims: bool = False,
    out_sharding: OutSharding = None,
) -> Array:
    """The product of the elements over some axes.

    The derivative is right even where elements are 0.

    Args:
        operand: Numbers of any dtype but bool.
        axes: The axes to reduce, counted from 0.
        keepdims: Whether they stay, with size 1.
        out_sharding: A `NamedSharding` for the result, or a `PartitionSpec` on the current mesh.
            None asks for no particular sharding.

    Returns:
        An array with the dtype of `operand` and its other axes. The product of no elements is 1.
    """
    return _reduce("reduce_prod", operand, axes, keepdims, out_sharding)


@operation
def reduce_max(
    operand: ArrayLike,
    axes: Sequence[int],
    *,
    keepdims: bool = False,
    out_sharding: OutSharding = None,
) -> Array:
    """The greatest element over some axes, or NaN if any is.

    Tied elements share the derivative evenly.

    Args:
        operand: Real numbers or booleans.
        axes: The axes to reduce, counted from 0.
        keepdims: Whether they stay, with size 1.
        out_sharding: A `NamedSharding` for the result, or a `PartitionSpec` on the current mesh.
            None asks for no particular sharding.

    Returns:
        An array with the dtype of `operand` and its other axes. Of no elements it is -inf, or the
        least value of the dtype.
    """
    return _reduce("reduce_max", operand, axes, keepdims, out_sharding)


@operation
def reduce_min(
    operand: ArrayLike,
    axes: Sequence[int],
    *,
    keepdims: bool = False,
    out_sharding: OutSharding = None,
) -> Array:
    """The least element over some axes, or NaN if any is.

    Tied elements share the derivative evenly.

    Args:
        operand: Real numbers or booleans.
        axes: The axes to reduce, counted from 0.
        keepdims: Whether they stay, with size 1.
        out_sharding: A `NamedSharding` for the result, or a `PartitionSpec` on the current mesh.
            None asks for no particular sharding.

    Returns:
        An array with the dtype of `operand` and its other axes. Of no elements it is inf, or the
        greatest value of the dtype.
    """
    return _reduce("reduce_min", operand, axes, keepdims, out_sharding)


@operation
def reduce_and(
    operand: ArrayLike,
    axes: Sequence[int],
    *,
    keepdims: bool = False,
    out_sharding: OutSharding = None,
) -> Array:
    """The bits that are set in all elements over some axes. For booleans this is `all`.

    Args:
        operand: Integers or booleans.
        axes: The axes to reduce, counted from 0.
        keepdims: Whether they stay, with size 1.
        out_sharding: A `NamedSharding` for the result, or a `PartitionSpec` on the current mesh.
            None asks for no particular sharding.

    Returns:
        An array with the dtype of `operand` and its other axes. Of no elements it has every bit
        set.
    """
    return _reduce("reduce_and", operand, axes, keepdims, out_sharding)


@operation
def reduce_or(
    operand: ArrayLike,
    axes: Sequence[int],
    *,
    keepdims: bool = False,
    out_sharding: OutSharding = None,
) -> Array:
    """The bits that are set in any element over some axes. For booleans this is `any`.

    Args:
        operand: Integers or booleans.
        axes: The axes to reduce, counted from 0.
        keepdims: Whether they stay, with size 1.
        out_sharding: A `NamedSharding` for the result, or a `PartitionSpec` on the current mesh.
            None asks for no particular sharding.

    Returns:
        An array with the dtype of `operand` and its other axes. Of no elements it has no bit set.
    """
    return _reduce("reduce_or", operand, axes, keepdims, out_sharding)


@operation
def reduce_xor(
    operand: ArrayLike,
    axes: Sequence[int],
    *,
    keepdims: bool = False,
    out_sharding: OutSharding = None,
) -> Array:
    """The bits that are set in an odd number of the elements over some axes.

    Args:
        operand: Integers or booleans.
        axes: The axes to reduce, counted from 0.
        keepdims: Whether they stay, with size 1.
        out_sharding: A `NamedSharding` for the result, or a `PartitionSpec` on the current mesh.
            None asks for no particular sharding.

    Returns:
        An array with the dtype of `operand` and its other axes. Of no elements it has no bit set.
    """
    return _reduce("reduce_xor", operand, axes, keepdims, out_sharding)


@operation
def argmax(operand: ArrayLike, axis: int, index_dtype: DTypeLike) -> Array:
    """The index along an axis of the first NaN, or else of the first greatest element.

    Args:
        operand: Real numbers or booleans.
        axis: The axis to search, counted from 0. It must not be empty.
        index_dtype: An integer dtype that can number that axis.

    Returns:
        Indices of `index_dtype`, with the shape of `operand` without `axis`.
    """
    return _index_of_extreme("argmax", operand, axis, index_dtype)


@operation
def argmin(operand: ArrayLike, axis: int, index_dtype: DTypeLike) -> Array:
    """The index along an axis of the first NaN, or else of the first least element.

    Args:
        operand: Real numbers or booleans.
        axis: The axis to search, counted from 0. It must not be empty.
        index_dtype: An integer dtype that can number that axis.

    Returns:
        Indices of `index_dtype`, with the shape of `operand` without `axis`.
    """
    return _index_of_extreme("argmin", operand, axis, index_dtype)


def _index_of_extreme(name: str, operand: ArrayLike, axis: int, dtype: DTypeLike) -> Array:
    result = apply(name, as_array(operand, name), axis=as_int(axis, name), dtype=as_dtype(dtype))
    return with_weakness(result, False)
