"""Reductions that are made of others: weighted means, ranges, counts and equality."""

from typing import Any

from plax._core.array import Array, ArrayLike
from plax._core.coercion import as_axes
from plax._core.half_precision import promote_widened
from plax._core.operation import operation
from plax._core.promotion import broadcast, cast, common_shape, converted
from plax._sharding.keywords import refuse_out
from plax.errors import ShapeError
from plax.numpy import _logic
from plax.numpy._creation import asarray
from plax.numpy._reductions import all, max, min, sum
from plax.numpy._shapes import shape
from txpr.lists import at
from txpr.types import BOOL

__all__ = ["array_equal", "array_equiv", "average", "count_nonzero", "ptp"]


@operation
def average(
    a: ArrayLike,
    axis: Any = None,
    weights: ArrayLike | None = None,
    returned: bool = False,
    keepdims: bool = False,
) -> Any:
    """The weighted mean and, if `returned`, the sum of the weights.

    The weights have the shape of `a`, or of the axes that are reduced.
    """
    (x, weight), wanted = promote_widened("average", (a, True if weights is None else weights))
    axes = as_axes(axis, x.ndim, "average")
    if weights is not None and weight.shape not in (x.shape, at(x.shape, axes)):
        raise ShapeError(
            f"average: the weights {weight.type} do not suit {x.type} with axis={axis}.\n"
            "Give them the shape of the array, or of the axes that are reduced."
        )
    weight = broadcast(weight, x.shape, None if weight.shape in (x.shape, ()) else axes)
    total = sum(weight, axes, keepdims=keepdims)
    result = cast(sum(x * weight, axes, keepdims=keepdims) / total, wanted)
    return (result, cast(total, wanted)) if returned else result


@operation
def ptp(a: ArrayLike, axis: Any = None, out: None = None, keepdims: bool = False) -> Array:
    """The greatest element less the least."""
    refuse_out("ptp", out)
    return max(a, axis, keepdims=keepdims) - min(a, axis, keepdims=keepdims)


@operation
def count_nonzero(a: ArrayLike, axis: Any = None, keepdims: bool = False) -> Array:
    """The number of elements that are not zero."""
    return sum(converted(a, BOOL, "count_nonzero"), axis, keepdims=keepdims)


@operation
def array_equal(a1: ArrayLike, a2: ArrayLike, equal_nan: bool = False) -> Array:
    """Whether two arrays have the same shape and elements."""
    x, y = _compared(a1, a2)
    if shape(x) != shape(y):
        return asarray(False)
    same = _logic.equal(x, y)
    return all(same | (_logic.not_equal(x, x) & _logic.not_equal(y, y)) if equal_nan else same)


@operation
def array_equiv(a1: ArrayLike, a2: ArrayLike) -> Array:
    """Whether two arrays broadcast to the same shape and elements."""
    x, y = _compared(a1, a2)
    try:
        common_shape("array_equiv", (shape(x), shape(y)))
    except ShapeError:
        return asarray(False)
    return all(_logic.equal(x, y))


def _compared(*operands: Any) -> list[Any]:
    return [asarray(x) if isinstance(x, list | tuple) else x for x in operands]
