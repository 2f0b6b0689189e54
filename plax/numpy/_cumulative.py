"""Running sums and products."""

from __future__ import annotations

from plax import lax
from plax._core.array import Array, ArrayLike
from plax._core.dispatch import apply
from plax._core.dtypes import DTypeLike, default
from plax._core.operation import operation
from plax._core.promotion import as_array_of, cast, converted
from plax._sharding.keywords import refuse_out
from plax.errors import ShapeError
from plax.numpy._along import along
from plax.numpy._reductions import counting_dtype
from txpr.types import BITS, BOOL

__all__ = ["cumprod", "cumsum", "cumulative_prod", "cumulative_sum"]

# For bools, a running `or` and a running `and`.
_ON_BOOL = {"cumsum": "cummax", "cumprod": "cummin"}


def _running(name: str, a: ArrayLike, axis: int | None, dtype: DTypeLike) -> Array:
    """The work of `cumsum` or `cumprod`, whose primitives have the same names."""
    x = as_array_of(a, dtype, name)
    wanted = default("i") if dtype is None and x.dtype == BOOL else x.dtype
    x, axis = along(cast(x, wanted), axis, name)
    return apply(_ON_BOOL[name] if wanted == BOOL else name, x, axis=axis)


@operation
def cumsum(
    a: ArrayLike, axis: int | None = None, dtype: DTypeLike = None, out: None = None
) -> Array:
    """The running sum along an axis.

    Args:
        a: The terms.
        axis: The axis to run along. None runs over the flattened array.
        dtype: The dtype of the computation and the result. By default that of `a`, so narrow
            integers may wrap; bools become integers.
        out: Must be None. plax does not write results into existing arrays.

    Returns:
        An array with the shape of `a`, or a vector if `axis` is None. Element `i` along the axis is
        the sum of those up to and including `i`.

    Examples:
        >>> import plax.numpy as np
        >>> x = np.array([[1, 2, 3], [4, 5, 6]])
        >>> np.cumsum(x, axis=1)
        Array([[ 1,  3,  6],
               [ 4,  9, 15]], dtype=int32)
        >>> np.cumsum(x)
        Array([ 1,  3,  6, 10, 15, 21], dtype=int32)
    """
    refuse_out("cumsum", out)
    return _running("cumsum", a, axis, dtype)


@operation
def cumprod(
    a: ArrayLike, axis: int | None = None, dtype: DTypeLike = None, out: None = None
) -> Array:
    """The running product along an axis.

    Args:
        a: The factors.
        axis: The axis to run along. None runs over the flattened array.
        dtype: The dtype of the computation and the result. By default that of `a`, so narrow
            integers may wrap; bools become integers.
        out: Must be None. plax does not write results into existing arrays.

    Returns:
        An array with the shape of `a`, or a vector if `axis` is None. Element `i` along the axis is
        the product of those up to and including `i`.
    """
    refuse_out("cumprod", out)
    return _running("cumprod", a, axis, dtype)


def _standard_operand(
    name: str, x: ArrayLike, axis: int | None, dtype: DTypeLike
) -> tuple[Array, int]:
    """The array and the axis to run along, by the rules of the Array API standard."""
    array = as_array_of(x, dtype, name)
    if not array.ndim:
        raise ShapeError(f"{name}: {array.type} has no axis to run along.\nUse atleast_1d.")
    if axis is None and array.ndim > 1:
        raise ShapeError(f"{name}: {array.type} has several axes.\nChoose one with axis=.")
    if dtype is None and array.type.kind in BITS:
        array = cast(array, counting_dtype(array))
    return along(array, axis, name)


def _prepended(value: int, x: Array, axis: int, name: str) -> Array:
    padding = [(1 if i == axis else 0, 0, 0) for i in range(x.ndim)]
    return lax.pad(x, converted(value, x.dtype, name), padding)


@operation
def cumulative_sum(
    x: ArrayLike,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike = None,
    include_initial: bool = False,
) -> Array:
    """The running sum along an axis, in the form of the Array API standard.

    Args:
        x: The terms.
        axis: The axis to run along. It may be None only if `x` is a vector.
        dtype: The dtype of the computation and the result. By default that of `x`, with bools and
            narrow integers widened as by `sum`.
        include_initial: Whether to start with 0, the sum of no elements.

    Returns:
        An array with the shape of `x`, or one longer along the axis with `include_initial`.

    Examples:
        >>> import plax.numpy as np
        >>> np.cumulative_sum(np.array([1, 2, 3]), include_initial=True)
        Array([0, 1, 3, 6], dtype=int32)
    """
    array, axis = _standard_operand("cumulative_sum", x, axis, dtype)
    totals = cumsum(array, axis, array.dtype)
    return _prepended(0, totals, axis, "cumulative_sum") if include_initial else totals


@operation
def cumulative_prod(
    x: ArrayLike,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike = None,
    include_initial: bool = False,
) -> Array:
    """The running product along an axis, in the form of the Array API standard.

    Args:
        x: The factors.
        axis: The axis to run along. It may be None only if `x` is a vector.
        dtype: The dtype of the computation and the result. By default that of `x`, with bools and
            narrow integers widened as by `sum`.
        include_initial: Whether to start with 1, the product of no elements.

    Returns:
        An array with the shape of `x`, or one longer along the axis with `include_initial`.
    """
    array, axis = _standard_operand("cumulative_prod", x, axis, dtype)
    totals = cumprod(array, axis, array.dtype)
    return _prepended(1, totals, axis, "cumulative_prod") if include_initial else totals
