"""Running reductions along an axis."""

from __future__ import annotations

from plax._core.array import Array, ArrayLike
from plax._core.coercion import as_array
from plax._core.dispatch import apply
from plax._core.operation import operation
from plax._core.static_arguments import as_axis

__all__ = ["cumlogsumexp", "cummax", "cummin", "cumprod", "cumsum"]


def _accumulate(primitive: str, operand: ArrayLike, axis: int, reverse: bool) -> Array:
    x = as_array(operand, primitive)
    return apply(primitive, x, axis=as_axis(axis, x.ndim, primitive), reverse=bool(reverse))


@operation
def cumsum(operand: ArrayLike, axis: int = 0, reverse: bool = False) -> Array:
    """The running sum along an axis, up to and including each element.

    Args:
        operand: Numbers of any dtype but bool.
        axis: The axis to run along. A negative one counts from the end.
        reverse: Whether to run from the last element towards the first.

    Returns:
        An array with the shape and dtype of `operand`.

    Examples:
        >>> from plax import lax, numpy as np
        >>> x = np.array([1, 2, 3])
        >>> print(lax.cumsum(x), lax.cumsum(x, reverse=True))
        [1 3 6] [6 5 3]
    """
    return _accumulate("cumsum", operand, axis, reverse)


@operation
def cumprod(operand: ArrayLike, axis: int = 0, reverse: bool = False) -> Array:
    """The running product along an axis, up to and including each element.

    Args:
        operand: Numbers of any dtype but bool.
        axis: The axis to run along. A negative one counts from the end.
        reverse: Whether to run from the last element towards the first.

    Returns:
        An array with the shape and dtype of `operand`.
    """
    return _accumulate("cumprod", operand, axis, reverse)


@operation
def cummax(operand: ArrayLike, axis: int = 0, reverse: bool = False) -> Array:
    """The running maximum along an axis, up to and including each element.

    Tied elements share the derivative evenly.

    Args:
        operand: Real numbers or booleans.
        axis: The axis to run along. A negative one counts from the end.
        reverse: Whether to run from the last element towards the first.

    Returns:
        An array with the shape and dtype of `operand`. From a NaN on, it is NaN.
    """
    return _accumulate("cummax", operand, axis, reverse)


@operation
def cummin(operand: ArrayLike, axis: int = 0, reverse: bool = False) -> Array:
    """The running minimum along an axis, up to and including each element.

    Tied elements share the derivative evenly.

    Args:
        operand: Real numbers or booleans.
        axis: The axis to run along. A negative one counts from the end.
        reverse: Whether to run from the last element towards the first.

    Returns:
        An array with the shape and dtype of `operand`. From a NaN on, it is NaN.
    """
    return _accumulate("cummin", operand, axis, reverse)


@operation
def cumlogsumexp(operand: ArrayLike, axis: int = 0, reverse: bool = False) -> Array:
    """`log(cumsum(exp(operand)))` along an axis, computed so that the exponentials cannot overflow.

    Args:
        operand: Real floats.
        axis: The axis to run along. A negative one counts from the end.
        reverse: Whether to run from the last element towards the first.

    Returns:
        An array with the shape and dtype of `operand`.
    """
    return _accumulate("cumlogsumexp", operand, axis, reverse)
