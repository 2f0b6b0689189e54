"""Reductions that ignore NaN. A NaN gets no gradient, and does not spoil that of the others."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from plax._core.array import Array, ArrayLike
from plax._core.coercion import as_array
from plax._core.dtypes import DTypeLike
from plax._core.operation import operation
from plax.numpy import _cumulative, _logic, _reductions
from plax.numpy._along import as_mask
from plax.numpy._shapes import broadcast_to
from txpr.types import bounds

__all__ = [
    "nanargmax", "nanargmin", "nancumprod", "nancumsum", "nanmax", "nanmean", "nanmin", "nanprod",
    "nanstd", "nansum", "nanvar",
]  # fmt: skip

_Reduction = Callable[..., Array]


def _counted(x: Array, where: ArrayLike | None, name: str) -> Array:
    """The mask of the elements that are not NaN, and that `where` selects."""
    is_number, mask = ~_logic.isnan(x), as_mask(where, name)
    return is_number if mask is None else is_number & broadcast_to(mask, x.shape)


def _replaced(a: ArrayLike, filler: float, name: str) -> Array:
    """`a` with `filler` in place of each NaN."""
    x = as_array(a, name)
    return _logic.where(_logic.isnan(x), filler, x) if x.type.is_inexact else x


@operation
def nansum(
    a: ArrayLike,
    axis: int | Sequence[int] | None = None,
    dtype: DTypeLike = None,
    out: None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
    promote_integers: bool = True,
) -> Array:
    """Add up the elements of an array, with each NaN taken as 0.

    Args:
        a: The terms.
        axis: The axis or axes to reduce. None reduces them all. It must be static under `jit`.
        dtype: The dtype to which the elements are converted, and that of the result, as for `sum`.
        out: Must be None. plax does not write results into existing arrays.
        keepdims: Whether the reduced axes stay with size 1, so that the result broadcasts against
            `a`.
        initial: A scalar to add to each sum.
        where: A bool mask that broadcasts to the shape of `a`. Only elements where it is true
            count.
        promote_integers: Whether, without `dtype`, narrow integers are widened to the default width
            to guard against overflow. Bools always are.

    Returns:
        The sums, in the shape of `a` without the reduced axes. That of only NaN is 0.

    Examples:
        >>> import plax.numpy as np
        >>> np.nansum(np.array([1.0, np.nan, 2.0]))
        Array(3., dtype=float32)
    """
    x = _replaced(a, 0, "nansum")
    return _reductions.sum(x, axis, dtype, out, keepdims, initial, where, promote_integers)


@operation
def nanprod(
    a: ArrayLike,
    axis: int | Sequence[int] | None = None,
    dtype: DTypeLike = None,
    out: None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
    promote_integers: bool = True,
) -> Array:
    """Multiply together the elements of an array, with each NaN taken as 1.

    Args:
        a: The factors.
        axis: The axis or axes to reduce. None reduces them all. It must be static under `jit`.
        dtype: The dtype to which the elements are converted, and that of the result, as for `prod`.
        out: Must be None. plax does not write results into existing arrays.
        keepdims: Whether the reduced axes stay with size 1, so that the result broadcasts against
            `a`.
        initial: A scalar by which to multiply each product.
        where: A bool mask that broadcasts to the shape of `a`. Only elements where it is true
            count.
        promote_integers: Whether, without `dtype`, narrow integers are widened to the default width
            to guard against overflow. Bools always are.

    Returns:
        The products, in the shape of `a` without the reduced axes. That of only NaN is 1.
    """
    x = _replaced(a, 1, "nanprod")
    return _reductions.prod(x, axis, dtype, out, keepdims, initial, where, promote_integers)


@operation
def nancumsum(
    a: ArrayLike, axis: int | None = None, dtype: DTypeLike = None, out: None = None
) -> Array:
    """The running sum along an axis, with each NaN taken as 0.

    Args:
        a: The terms.
        axis: The axis to run along. None runs over the flattened array.
        dtype: The dtype of the computation and the result. By default that of `a`, so narrow
            integers may wrap; bools become integers.
        out: Must be None. plax does not write results into existing arrays.

    Returns:
        An array with the shape of `a`, or a vector if `axis` is None.
    """
    return _cumulative.cumsum(_replaced(a, 0, "nancumsum"), axis, dtype, out)


@operation
def nancumprod(
    a: ArrayLike, axis: int | None = None, dtype: DTypeLike = None, out: None = None
) -> Array:
    """The running product along an axis, with each NaN taken as 1.

    Args:
        a: The factors.
        axis: The axis to run along. None runs over the flattened array.
        dtype: The dtype of the computation and the result. By default that of `a`, so narrow
            integers may wrap; bools become integers.
        out: Must be None. plax does not write results into existing arrays.

    Returns:
        An array with the shape of `a`, or a vector if `axis` is None.
    """
    return _cumulative.cumprod(_replaced(a, 1, "nancumprod"), axis, dtype, out)


def _extremum(
    extremum: _Reduction,
    x: Array,
    axis: int | Sequence[int] | None,
    out: None,
    keepdims: bool,
    initial: ArrayLike | None,
    where: ArrayLike | None,
) -> Array:
    """`max` or `min` of the elements of `x` that are not NaN."""
    if not x.type.is_inexact:
        return extremum(x, axis, out, keepdims, initial, where)
    least, greatest = bounds(x.dtype)
    numbers = _logic.where(_logic.isnan(x), least if extremum is _reductions.max else greatest, x)
    result = extremum(numbers, axis, out, keepdims, initial, where)
    if initial is not None:
        return result
    is_undefined = _reductions.all(_logic.isnan(x), axis, keepdims=keepdims)
    return _logic.where(is_undefined, math.nan, result)


@operation
def nanmax(
    a: ArrayLike,
    axis: int | Sequence[int] | None = None,
    out: None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> Array:
    """The greatest element that is not NaN, over all axes or some.

    Args:
        a: The values.
        axis: The axis or axes to reduce. None reduces them all. It must be static under `jit`.
        out: Must be None. plax does not write results into existing arrays.
        keepdims: Whether the reduced axes stay with size 1, so that the result broadcasts against
            `a`.
        initial: A scalar that competes with the elements, in their dtype. An empty axis needs one.
        where: A bool mask that broadcasts to the shape of `a`. Only elements where it is true
            count. It needs `initial`, as it may leave none.

    Returns:
        The greatest values, in the shape of `a` without the reduced axes. Where all are NaN it is
        `initial`, or else NaN, without a warning.
    """
    return _extremum(_reductions.max, as_array(a, "nanmax"), axis, out, keepdims, initial, where)


@operation
def nanmin(
    a: ArrayLike,
    axis: int | Sequence[int] | None = None,
    out: None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> Array:
    """The least element that is not NaN, over all axes or some.

    Args:
        a: The values.
        axis: The axis or axes to reduce. None reduces them all. It must be static under `jit`.
        out: Must be None. plax does not write results into existing arrays.
        keepdims: Whether the reduced axes stay with size 1, so that the result broadcasts against
            `a`.
        initial: A scalar that competes with the elements, in their dtype. An empty axis needs one.
        where: A bool mask that broadcasts to the shape of `a`. Only elements where it is true
            count. It needs `initial`, as it may leave none.

    Returns:
        The least values, in the shape of `a` without the reduced axes. Where all are NaN it is
        `initial`, or else NaN, without a warning.
    """
    return _extremum(_reductions.min, as_array(a, "nanmin"), axis, out, keepdims, initial, where)


def _first_true(mask: Array, axis: int | None, keepdims: bool) -> Array:
    """The index of the first true element along an axis, or -1 if there is none."""
    index = _reductions.argmax(mask, axis, keepdims=keepdims)
    return _logic.where(_reductions.any(mask, axis, keepdims=keepdims), index, -1)


@operation
def nanargmax(
    a: ArrayLike, axis: int | None = None, out: None = None, keepdims: bool | None = None
) -> Array:
    """The index of the greatest element that is not NaN, along an axis or in the flattened array.

    Args:
        a: The values. The axis must not be empty.
        axis: The axis to search along. None searches the flattened array. It must be static under
            `jit`.
        out: Must be None. plax does not write results into existing arrays.
        keepdims: Whether the searched axis stays with size 1, as `take_along_axis` needs.

    Returns:
        Indices of the default integer dtype, of which the first wins a tie. Where all elements are
        NaN it is -1, though NumPy raises an error.

    Examples:
        >>> import plax.numpy as np
        >>> np.nanargmax(np.array([[1.0, np.nan, 3.0], [np.nan, np.nan, np.nan]]), axis=1)
        Array([ 2, -1], dtype=int32)
    """
    x = as_array(a, "nanargmax")
    return _first_true(x == nanmax(x, axis, out, keepdims=True), axis, bool(keepdims))


@operation
def nanargmin(
    a: ArrayLike, axis: int | None = None, out: None = None, keepdims: bool | None = None
) -> Array:
    """The index of the least element that is not NaN, along an axis or in the flattened array.

    Args:
        a: The values. The axis must not be empty.
        axis: The axis to search along. None searches the flattened array. It must be static under
            `jit`.
        out: Must be None. plax does not write results into existing arrays.
        keepdims: Whether the searched axis stays with size 1, as `take_along_axis` needs.

    Returns:
        Indices of the default integer dtype, of which the first wins a tie. Where all elements are
        NaN it is -1, though NumPy raises an error.
    """
    x = as_array(a, "nanargmin")
    return _first_true(x == nanmin(x, axis, out, keepdims=True), axis, bool(keepdims))


@operation
def nanmean(
    a: ArrayLike,
    axis: int | Sequence[int] | None = None,
    dtype: DTypeLike = None,
    out: None = None,
    keepdims: bool = False,
    where: ArrayLike | None = None,
) -> Array:
    """The mean of the elements that are not NaN, over all axes or some.

    Args:
        a: The values.
        axis: The axis or axes to reduce. None reduces them all. It must be static under `jit`.
        dtype: The dtype to which the elements are converted, and that of the result, as for `mean`.
        out: Must be None. plax does not write results into existing arrays.
        keepdims: Whether the reduced axes stay with size 1, so that the result broadcasts against
            `a`.
        where: A bool mask that broadcasts to the shape of `a`. Only elements where it is true
            count.

    Returns:
        The means, in the shape of `a` without the reduced axes, or NaN where no element is left.

    Examples:
        >>> import plax.numpy as np
        >>> np.nanmean(np.array([1.0, np.nan, 2.0]))
        Array(1.5, dtype=float32)
    """
    mask = _counted(as_array(a, "nanmean"), where, "nanmean")
    return _reductions.mean(a, axis, dtype, out, keepdims, where=mask)


@operation
def nanvar(
    a: ArrayLike,
    axis: int | Sequence[int] | None = None,
    dtype: DTypeLike = None,
    out: None = None,
    ddof: int = 0,
    keepdims: bool = False,
    where: ArrayLike | None = None,
    mean: ArrayLike | None = None,
) -> Array:
    """The variance of the elements that are not NaN, over all axes or some.

    Args:
        a: Real or complex values. Integers and bools are converted to floats.
        axis: The axis or axes to reduce. None reduces them all. It must be static under `jit`.
        dtype: The dtype of the result. By default, the real floating dtype that suits `a`.
        out: Must be None. plax does not write results into existing arrays.
        ddof: What to subtract from the count before dividing by it. 1 gives the unbiased variance
            of a sample.
        keepdims: Whether the reduced axes stay with size 1, so that the result broadcasts against
            `a`.
        where: A bool mask that broadcasts to the shape of `a`. Only elements where it is true
            count.
        mean: The mean, if it is already known, in the shape that `keepdims=True` gives.

    Returns:
        The variances, in the shape of `a` without the reduced axes, or NaN where no more than
        `ddof` elements are left.
    """
    mask = _counted(as_array(a, "nanvar"), where, "nanvar")
    return _reductions.var(a, axis, dtype, out, ddof, keepdims, where=mask, mean=mean)


@operation
def nanstd(
    a: ArrayLike,
    axis: int | Sequence[int] | None = None,
    dtype: DTypeLike = None,
    out: None = None,
    ddof: int = 0,
    keepdims: bool = False,
    where: ArrayLike | None = None,
    mean: ArrayLike | None = None,
) -> Array:
    """The standard deviation of the elements that are not NaN, over all axes or some.

    Args:
        a: Real or complex values. Integers and bools are converted to floats.
        axis: The axis or axes to reduce. None reduces them all. It must be static under `jit`.
        dtype: The dtype of the result. By default, the real floating dtype that suits `a`.
        out: Must be None. plax does not write results into existing arrays.
        ddof: What to subtract from the count before dividing by it. 1 gives the unbiased variance
            of a sample.
        keepdims: Whether the reduced axes stay with size 1, so that the result broadcasts against
            `a`.
        where: A bool mask that broadcasts to the shape of `a`. Only elements where it is true
            count.
        mean: The mean, if it is already known, in the shape that `keepdims=True` gives.

    Returns:
        The deviations, in the shape of `a` without the reduced axes, or NaN where no more than
        `ddof` elements are left.
    """
    mask = _counted(as_array(a, "nanstd"), where, "nanstd")
    return _reductions.std(a, axis, dtype, out, ddof, keepdims, where=mask, mean=mean)
