"""Reductions: sums, extrema, means and variances, and tests of whole arrays."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from plax import lax
from plax._base.options import options
from plax._core.array import Array, ArrayLike
from plax._core.coercion import as_array, from_number
from plax._core.dtypes import DTypeLike, as_dtype, default, of_kind
from plax._core.operation import operation
from plax._core.promotion import as_array_of, cast, check_mixing, common_shape, converted, promote
from plax._core.replay import replayed
from plax._core.static_arguments import as_axes
from plax._sharding.keywords import refuse_out
from plax.errors import ArgumentError, ShapeError
from plax.numpy import _arithmetic, _logic
from plax.numpy._along import along, as_mask
from plax.numpy._creation import asarray
from plax.numpy._shapes import broadcast_to, ndim, shape
from txpr.lists import at, with_ones
from txpr.primitive import PRIMITIVES
from txpr.types import BOOL, INTEGER, Axes, DType, accumulator, real_dtype

__all__ = [
    "all", "allclose", "amax", "amin", "any", "argmax", "argmin", "array_equal", "array_equiv",
    "count_nonzero", "max", "mean", "min", "prod", "std", "sum", "var",
]  # fmt: skip

_COMBINERS: dict[str, Callable[..., Array]] = {
    "reduce_sum": _arithmetic.add,
    "reduce_prod": _arithmetic.multiply,
    "reduce_max": _arithmetic.maximum,
    "reduce_min": _arithmetic.minimum,
}


def _reduce(
    primitive: str, x: Array, axes: Axes, keepdims: bool, where: Any = None, initial: Any = None
) -> Array:
    """Apply a reduction primitive to the elements that `where` selects, and to `initial`."""
    result: Array
    if x.type.kind == "c" and primitive in ("reduce_max", "reduce_min"):
        # The real parts decide, and the imaginary parts break their ties.
        real = _reduce(primitive, x.real, axes, True, where)
        ties = _logic.logical_and((x.real == real) | (x.real != x.real), where is None or where)
        imag = _reduce(primitive, x.imag, axes, keepdims, ties)
        result = lax.complex(lax.reshape(real, imag.shape), imag)
    else:
        if where is not None:
            reduction: Any = PRIMITIVES[primitive]
            neutral = converted(reduction.identity(x.dtype), x.dtype, primitive)
            x = _logic.where(broadcast_to(where, x.shape), x, neutral)
        result = getattr(lax, primitive)(x, axes, keepdims=keepdims)
    if initial is None:
        return result
    if ndim(initial):
        raise ShapeError(f"{primitive}: initial must be a scalar, got shape {shape(initial)}.")
    return _COMBINERS[primitive](result, converted(initial, x.dtype, primitive))


def _sum_or_prod(
    name: str,
    a: ArrayLike,
    axis: int | Sequence[int] | None,
    dtype: DTypeLike,
    out: None,
    keepdims: bool,
    initial: ArrayLike | None,
    where: ArrayLike | None,
    promote_integers: bool,
) -> Array:
    refuse_out(name, out)
    x = as_array_of(a, dtype, name)
    wanted = working = x.dtype
    if wanted == BOOL or (x.type.kind in INTEGER and dtype is None and promote_integers):
        working = counting_dtype(x)
        wanted = working if dtype is None else wanted
    elif initial is not None:
        working = accumulator(wanted)
    axes, mask = as_axes(axis, x.ndim, name), as_mask(where, name)
    result = _reduce(f"reduce_{name}", cast(x, working), axes, keepdims, mask, initial)
    return result if working == wanted else cast(result, wanted)


def counting_dtype(x: Array) -> DType:
    """The dtype in which to sum integers or bools: the default width, unless `x` is wider."""
    return of_kind("u" if x.type.kind == "u" else "i", x.itemsize == 8 or options.enable_x64)


@operation
def sum(
    a: ArrayLike,
    axis: int | Sequence[int] | None = None,
    dtype: DTypeLike = None,
    out: None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
    promote_integers: bool = True,
) -> Array:
    """Add up the elements of an array, over all its axes or some.

    Floats of fewer than 32 bits are added in float32 and rounded once. The order of the additions
    is not fixed, so the last bits may differ between eager and compiled runs.

    Args:
        a: The terms. Bools count as 0 and 1.
        axis: The axis or axes to reduce. None reduces them all. It must be static under `jit`.
        dtype: The dtype to which the elements are converted first, and that of the result. By
            default that of `a`, but see `promote_integers`.
        out: Must be None. plax does not write results into existing arrays.
        keepdims: Whether the reduced axes stay with size 1, so that the result broadcasts against
            `a`.
        initial: A scalar to add to each sum.
        where: A bool mask that broadcasts to the shape of `a`. Only elements where it is true
            count.
        promote_integers: Whether, without `dtype`, narrow integers are widened to the default width
            to guard against overflow. Bools always are.

    Returns:
        The sums, in the shape of `a` without the reduced axes. The sum of no elements is 0.

    Examples:
        >>> import plax.numpy as np
        >>> x = np.array([[1, 2, 3], [4, 5, 6]])
        >>> np.sum(x)
        Array(21, dtype=int32)
        >>> np.sum(x, axis=0)
        Array([5, 7, 9], dtype=int32)
        >>> np.sum(x, axis=-1, keepdims=True)
        Array([[ 6],
               [15]], dtype=int32)
        >>> np.sum(x, where=x % 2 == 0)
        Array(12, dtype=int32)
    """
    return _sum_or_prod("sum", a, axis, dtype, out, keepdims, initial, where, promote_integers)


@operation
def prod(
    a: ArrayLike,
    axis: int | Sequence[int] | None = None,
    dtype: DTypeLike = None,
    out: None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
    promote_integers: bool = True,
) -> Array:
    """Multiply together the elements of an array, over all its axes or some.

    Args:
        a: The factors. The gradient is right even where some are zero.
        axis: The axis or axes to reduce. None reduces them all. It must be static under `jit`.
        dtype: The dtype to which the elements are converted first, and that of the result. By
            default that of `a`, but see `promote_integers`.
        out: Must be None. plax does not write results into existing arrays.
        keepdims: Whether the reduced axes stay with size 1, so that the result broadcasts against
            `a`.
        initial: A scalar by which to multiply each product.
        where: A bool mask that broadcasts to the shape of `a`. Only elements where it is true
            count.
        promote_integers: Whether, without `dtype`, narrow integers are widened to the default width
            to guard against overflow. Bools always are.

    Returns:
        The products, in the shape of `a` without the reduced axes. That of no elements is 1, and
        integers wrap on overflow.

    Examples:
        >>> import plax.numpy as np
        >>> np.prod(np.array([[1, 2], [3, 4]]), axis=1)
        Array([ 2, 12], dtype=int32)
    """
    return _sum_or_prod("prod", a, axis, dtype, out, keepdims, initial, where, promote_integers)


def _max_or_min(
    name: str,
    a: ArrayLike,
    axis: int | Sequence[int] | None,
    out: None,
    keepdims: bool,
    initial: ArrayLike | None,
    where: ArrayLike | None,
) -> Array:
    refuse_out(name, out)
    x = as_array(a, name)
    axes = as_axes(axis, x.ndim, name)
    if initial is None and (where is not None or 0 in at(x.shape, axes)):
        raise ShapeError(
            f"{name}: there may be no element of {x.type} to choose from.\n"
            "Say with initial= what the result is then."
        )
    if x.weak_type:  # the result of a reduction is never weak
        x = cast(x, x.dtype)
    return _reduce(f"reduce_{name}", x, axes, keepdims, as_mask(where, name), initial)


@operation
def max(
    a: ArrayLike,
    axis: int | Sequence[int] | None = None,
    out: None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> Array:
    """The greatest element of an array, over all its axes or some.

    Elements that tie share the gradient evenly. To compare two arrays, use `maximum`.

    Args:
        a: The values. Complex ones are ordered by their real parts first.
        axis: The axis or axes to reduce. None reduces them all. It must be static under `jit`.
        out: Must be None. plax does not write results into existing arrays.
        keepdims: Whether the reduced axes stay with size 1, so that the result broadcasts against
            `a`.
        initial: A scalar that competes with the elements, in their dtype. An empty axis needs one.
        where: A bool mask that broadcasts to the shape of `a`. Only elements where it is true
            count. It needs `initial`, as it may leave none.

    Returns:
        The greatest values, in the shape of `a` without the reduced axes. One NaN makes its result
        NaN; `nanmax` ignores it.

    Examples:
        >>> import plax, plax.numpy as np
        >>> x = np.array([[1, 7], [5, 3]])
        >>> np.max(x), np.max(x, axis=0)
        (Array(7, dtype=int32), Array([5, 7], dtype=int32))
        >>> plax.grad(np.max)(np.array([2.0, 1.0, 2.0]))
        Array([0.5, 0. , 0.5], dtype=float32)
    """
    return _max_or_min("max", a, axis, out, keepdims, initial, where)


@operation
def min(
    a: ArrayLike,
    axis: int | Sequence[int] | None = None,
    out: None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> Array:
    """The least element of an array, over all its axes or some.

    Elements that tie share the gradient evenly. To compare two arrays, use `minimum`.

    Args:
        a: The values. Complex ones are ordered by their real parts first.
        axis: The axis or axes to reduce. None reduces them all. It must be static under `jit`.
        out: Must be None. plax does not write results into existing arrays.
        keepdims: Whether the reduced axes stay with size 1, so that the result broadcasts against
            `a`.
        initial: A scalar that competes with the elements, in their dtype. An empty axis needs one.
        where: A bool mask that broadcasts to the shape of `a`. Only elements where it is true
            count. It needs `initial`, as it may leave none.

    Returns:
        The least values, in the shape of `a` without the reduced axes. One NaN makes its result
        NaN; `nanmin` ignores it.

    Examples:
        >>> import plax.numpy as np
        >>> x = np.array([[1, 7], [5, 3]])
        >>> np.min(x, axis=1)
        Array([1, 3], dtype=int32)
        >>> np.min(x, where=x > 1, initial=100)
        Array(3, dtype=int32)
    """
    return _max_or_min("min", a, axis, out, keepdims, initial, where)


amax, amin = max, min


@operation
def all(
    a: ArrayLike,
    axis: int | Sequence[int] | None = None,
    out: None = None,
    keepdims: bool = False,
    *,
    where: ArrayLike | None = None,
) -> Array:
    """Whether every element is true, over all axes or some.

    Args:
        a: An array of any dtype. Whatever is not zero is true, NaN included.
        axis: The axis or axes to reduce. None reduces them all. It must be static under `jit`.
        out: Must be None. plax does not write results into existing arrays.
        keepdims: Whether the reduced axes stay with size 1, so that the result broadcasts against
            `a`.
        where: A bool mask that broadcasts to the shape of `a`. Only elements where it is true
            count.

    Returns:
        Bools, in the shape of `a` without the reduced axes. With no elements, it is true.

    Examples:
        >>> import plax.numpy as np
        >>> np.all(np.array([[1, 0], [2, 3]]), axis=1)
        Array([False,  True], dtype=bool)
    """
    refuse_out("all", out)
    x = converted(a, BOOL, "all")
    return _reduce("reduce_and", x, as_axes(axis, x.ndim, "all"), keepdims, as_mask(where, "all"))


@operation
def any(
    a: ArrayLike,
    axis: int | Sequence[int] | None = None,
    out: None = None,
    keepdims: bool = False,
    *,
    where: ArrayLike | None = None,
) -> Array:
    """Whether at least one element is true, over all axes or some.

    Args:
        a: An array of any dtype. Whatever is not zero is true, NaN included.
        axis: The axis or axes to reduce. None reduces them all. It must be static under `jit`.
        out: Must be None. plax does not write results into existing arrays.
        keepdims: Whether the reduced axes stay with size 1, so that the result broadcasts against
            `a`.
        where: A bool mask that broadcasts to the shape of `a`. Only elements where it is true
            count.

    Returns:
        Bools, in the shape of `a` without the reduced axes. With no elements, it is false.

    Examples:
        >>> import plax.numpy as np
        >>> np.any(np.array([[1, 0], [0, 0]]), axis=1)
        Array([ True, False], dtype=bool)
    """
    refuse_out("any", out)
    x = converted(a, BOOL, "any")
    return _reduce("reduce_or", x, as_axes(axis, x.ndim, "any"), keepdims, as_mask(where, "any"))


def _with_kept_axes(index: Array, x: Array, axis: int | None, name: str) -> Array:
    """`index`, which was found along `axis` of `x`, in the shape that `keepdims` asks for."""
    return lax.reshape(index, with_ones(x.shape, as_axes(axis, x.ndim, name)))


def _index_of_extremum(name: str, x: Array, axis: int | None, keepdims: bool) -> Array:
    values, position = along(x, axis, name)
    search, extremum = (lax.argmax, max) if name == "argmax" else (lax.argmin, min)
    if x.type.kind == "c":  # no primitive searches those, so look for where the extremum is
        is_best = values == extremum(values, position, keepdims=True)
        is_nan = _logic.isnan(values)
        values = _logic.where(any(is_nan, position, keepdims=True), is_nan, is_best)
        search = lax.argmax
    index = search(values, position, default("i"))
    return _with_kept_axes(index, x, axis, name) if keepdims else index


@operation
def argmax(
    a: ArrayLike, axis: int | None = None, out: None = None, keepdims: bool = False
) -> Array:
    """The index of the greatest element along an axis, or in the flattened array.

    Args:
        a: The values, of which complex ones compare by their real parts first. The axis must not be
            empty.
        axis: The axis to search along. None searches the flattened array. It must be static under
            `jit`.
        out: Must be None. plax does not write results into existing arrays.
        keepdims: Whether the searched axis stays with size 1, as `take_along_axis` needs.

    Returns:
        Indices of the default integer dtype. The first of tied elements wins, and NaN beats every
        number; `nanargmax` ignores it.

    Examples:
        >>> import plax.numpy as np
        >>> x = np.array([[1, 9, 9], [7, 2, 3]])
        >>> np.argmax(x, axis=1)
        Array([1, 0], dtype=int32)
        >>> np.argmax(x)
        Array(1, dtype=int32)
    """
    refuse_out("argmax", out)
    return _index_of_extremum("argmax", as_array(a, "argmax"), axis, keepdims)


@operation
def argmin(
    a: ArrayLike, axis: int | None = None, out: None = None, keepdims: bool = False
) -> Array:
    """The index of the least element along an axis, or in the flattened array.

    Args:
        a: The values, of which complex ones compare by their real parts first. The axis must not be
            empty.
        axis: The axis to search along. None searches the flattened array. It must be static under
            `jit`.
        out: Must be None. plax does not write results into existing arrays.
        keepdims: Whether the searched axis stays with size 1, as `take_along_axis` needs.

    Returns:
        Indices of the default integer dtype. The first of tied elements wins, and NaN beats every
        number; `nanargmin` ignores it.

    Examples:
        >>> import plax.numpy as np
        >>> np.argmin(np.array([[4, 1, 1], [0, 2, 3]]), axis=1)
        Array([1, 0], dtype=int32)
    """
    refuse_out("argmin", out)
    return _index_of_extremum("argmin", as_array(a, "argmin"), axis, keepdims)


def _widened(a: ArrayLike, dtype: DTypeLike, name: str) -> tuple[Array, DType]:
    """`a` in a dtype in which its sum is safe, and the dtype that the result is to have."""
    x = promote(name, (a,), "f")[0] if dtype is None else converted(a, as_dtype(dtype), name)
    return cast(x, accumulator(x.dtype)), x.dtype


def _count(x: Array, axes: Axes, keepdims: bool, where: ArrayLike | None) -> Array | int:
    """How many elements go into each result of a reduction."""
    if where is None:
        return math.prod(at(x.shape, axes))
    return sum(broadcast_to(where, x.shape), axes, keepdims=keepdims)


@operation
@replayed
def mean(
    a: ArrayLike,
    axis: int | Sequence[int] | None = None,
    dtype: DTypeLike = None,
    out: None = None,
    keepdims: bool = False,
    *,
    where: ArrayLike | None = None,
) -> Array:
    """The arithmetic mean of the elements, over all axes or some.

    Args:
        a: The values. Floats of fewer than 32 bits are added in float32, so their sum cannot
            overflow early.
        axis: The axis or axes to reduce. None reduces them all. It must be static under `jit`.
        dtype: The dtype to which the elements are converted first, and that of the result. By
            default that of `a`, or a floating one for integers and bools.
        out: Must be None. plax does not write results into existing arrays.
        keepdims: Whether the reduced axes stay with size 1, so that the result broadcasts against
            `a`.
        where: A bool mask that broadcasts to the shape of `a`. Only elements where it is true
            count.

    Returns:
        The means, in the shape of `a` without the reduced axes. The mean of no elements is NaN.

    Examples:
        >>> import plax.numpy as np
        >>> x = np.array([[1, 2], [3, 6]])
        >>> np.mean(x)
        Array(3., dtype=float32)
        >>> x - np.mean(x, axis=1, keepdims=True)
        Array([[-0.5,  0.5],
               [-1.5,  1.5]], dtype=float32)
    """
    refuse_out("mean", out)
    x, wanted = _widened(a, dtype, "mean")
    axes, where = as_axes(axis, x.ndim, "mean"), as_mask(where, "mean")
    return cast(
        sum(x, axes, keepdims=keepdims, where=where) / _count(x, axes, keepdims, where), wanted
    )


def _var_or_std(
    name: str,
    a: ArrayLike,
    axis: int | Sequence[int] | None,
    dtype: DTypeLike,
    out: None,
    ddof: ArrayLike,
    keepdims: bool,
    where: ArrayLike | None,
    centre: ArrayLike | None,
    correction: ArrayLike | None,
) -> Array:
    refuse_out(name, out)
    if correction is not None and not (type(ddof) is int and ddof == 0):
        raise ArgumentError(f"{name}: ddof and correction mean the same.\nGive one of them.")
    # A narrower `dtype` is for the result alone: the elements keep all they have.
    models = () if dtype is None else (from_number(0, accumulator(as_dtype(dtype)), False),)
    x, wanted = _widened(promote(name, (a, *models), "f")[0], None, name)
    if dtype is not None and x.type.kind == "c" and as_dtype(dtype).kind != "c":
        raise ArgumentError(
            f"{name}: NumPy would drop the imaginary parts of {x.type} for a real dtype.\n"
            "Leave dtype out, and convert the result."
        )
    axes, where = as_axes(axis, x.ndim, name), as_mask(where, name)
    centre = mean(x, axes, keepdims=True, where=where) if centre is None else centre
    distance = x - broadcast_to(converted(centre, x.dtype, name), x.shape)
    squared = distance.real**2 + distance.imag**2 if x.type.kind == "c" else distance**2
    lost: Any = ddof if correction is None else correction
    freedom = _count(x, axes, keepdims, where) - lost
    freedom = converted(freedom, squared.dtype, name)
    total = sum(squared, axes, keepdims=keepdims, where=where)
    result = total / _logic.where(freedom > 0, freedom, math.nan)
    return cast(lax.sqrt(result) if name == "std" else result, as_dtype(dtype, real_dtype(wanted)))


@operation
def var(
    a: ArrayLike,
    axis: int | Sequence[int] | None = None,
    dtype: DTypeLike = None,
    out: None = None,
    ddof: ArrayLike = 0,
    keepdims: bool = False,
    *,
    where: ArrayLike | None = None,
    mean: ArrayLike | None = None,
    correction: ArrayLike | None = None,
) -> Array:
    """The variance: the mean squared distance of the elements from their mean.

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
        correction: The Array API's name for `ddof`. Give only one of them.

    Returns:
        The variances, in the shape of `a` without the reduced axes, or NaN where the count is no
        more than `ddof`.

    Examples:
        >>> import plax.numpy as np
        >>> x = np.array([1, 3])
        >>> print(np.var(x), np.var(x, ddof=1))
        1.0 2.0
    """
    return _var_or_std("var", a, axis, dtype, out, ddof, keepdims, where, mean, correction)


@operation
def std(
    a: ArrayLike,
    axis: int | Sequence[int] | None = None,
    dtype: DTypeLike = None,
    out: None = None,
    ddof: ArrayLike = 0,
    keepdims: bool = False,
    *,
    where: ArrayLike | None = None,
    mean: ArrayLike | None = None,
    correction: ArrayLike | None = None,
) -> Array:
    """The standard deviation: the square root of the variance.

    Where all elements are equal its derivative is NaN. To normalise, divide by
    `sqrt(var(a) + eps)`.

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
        correction: The Array API's name for `ddof`. Give only one of them.

    Returns:
        The deviations, in the shape of `a` without the reduced axes, or NaN where the count is no
        more than `ddof`.

    Examples:
        >>> import plax.numpy as np
        >>> np.std(np.array([[1, 5], [3, 3]]), axis=1)
        Array([2., 0.], dtype=float32)
    """
    return _var_or_std("std", a, axis, dtype, out, ddof, keepdims, where, mean, correction)


@operation
def count_nonzero(
    a: ArrayLike, axis: int | Sequence[int] | None = None, keepdims: bool = False
) -> Array:
    """Count the elements that are not zero, over all axes or some.

    Args:
        a: An array of any dtype. True and NaN count.
        axis: The axis or axes to reduce. None reduces them all. It must be static under `jit`.
        keepdims: Whether the reduced axes stay with size 1, so that the result broadcasts against
            `a`.

    Returns:
        Counts of the default integer dtype, in the shape of `a` without the reduced axes.
    """
    return sum(converted(a, BOOL, "count_nonzero"), axis, keepdims=keepdims)


@operation
def allclose(
    a: ArrayLike, b: ArrayLike, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Array:
    """Whether two arrays are equal within a tolerance: `|a - b| <= atol + rtol * |b|` throughout.

    Args:
        a: The values to check.
        b: The values to check against. The two are broadcast together.
        rtol: The tolerance as a fraction of `|b|`.
        atol: The absolute tolerance, which decides near zero.
        equal_nan: Whether NaN is close to NaN.

    Returns:
        A bool array without axes. `isclose` gives the answer for each element.

    Examples:
        >>> import plax.numpy as np
        >>> x = np.array([1.0, 2.0])
        >>> print(np.allclose(x, x + 1e-6), np.allclose(x, x + 1e-3))
        True False
    """
    check_mixing("allclose", (a, b))
    return all(_logic.isclose(a, b, rtol, atol, equal_nan))


@operation
def array_equal(a1: ArrayLike, a2: ArrayLike, equal_nan: bool = False) -> Array:
    """Whether two arrays have the same shape and the same elements.

    Args:
        a1, a2: Arrays, numbers or nested lists. Their dtypes may differ.
        equal_nan: Whether NaN equals NaN.

    Returns:
        A bool array without axes.
    """
    x, y = _compared(a1, a2)
    if shape(x) != shape(y):
        return asarray(False)
    check_mixing("array_equal", (x, y))
    same = _logic.equal(x, y)
    return all(same | (_logic.not_equal(x, x) & _logic.not_equal(y, y)) if equal_nan else same)


@operation
def array_equiv(a1: ArrayLike, a2: ArrayLike) -> Array:
    """Whether two arrays have the same elements once they are broadcast together.

    Args:
        a1, a2: Arrays, numbers or nested lists. Their dtypes may differ.

    Returns:
        A bool array without axes, which is false if the shapes do not broadcast.
    """
    x, y = _compared(a1, a2)
    try:
        common_shape("array_equiv", (shape(x), shape(y)))
    except ShapeError:
        return asarray(False)
    return all(_logic.equal(x, y))


def _compared(*operands: Any) -> list[Any]:
    """The operands, with lists and tuples made into arrays."""
    return [asarray(x) if isinstance(x, list | tuple) else x for x in operands]
