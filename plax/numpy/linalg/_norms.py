"""Norms. None overflows or underflows before its result does, and each has a gradient of 0 at 0."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from plax import lax
from plax import numpy as xp
from plax._core.array import Array, ArrayLike
from plax._core.dispatch import apply, apply_all
from plax._core.operation import operation
from plax._core.promotion import broadcast
from plax._core.static_arguments import as_axes, check_choice
from plax._linalg.matrices import as_matrix, conjugate, widened
from plax._linalg.polar import unitary_factor
from plax._transforms.custom.jvp import custom_jvp
from plax.errors import ArgumentError, ShapeError
from txpr.lists import without
from txpr.types import Axes

__all__ = ["matrix_norm", "norm", "vector_norm"]

_MATRIX_ORDERS = (None, "fro", "f", "nuc", 1, -1, 2, -2, math.inf, -math.inf)


def _broadcast_back(reduced: Array, x: Array, axes: Axes) -> Array:
    """The result of reducing `x` over `axes`, broadcast to the shape of `x`."""
    return broadcast(reduced, x.shape, without(range(x.ndim), axes))


def _euclidean_norm(x: Array, axes: Axes) -> Array:
    if x.type.kind == "c":  # whose arithmetic would turn an infinite element into NaN
        x, axes = lax.stack([x.real, x.imag], x.ndim), (*axes, x.ndim)
    return apply("reduce_norm", x, axes=axes)


def _extreme(magnitudes: Array, order: float, axes: Any) -> Array:
    """The largest of `magnitudes` for a positive `order`, and otherwise the least."""
    return (
        xp.max(magnitudes, axes, initial=0)
        if order > 0
        else xp.min(magnitudes, axes, initial=math.inf)
    )


def _flat_at_zero(result: Array) -> Array:
    """The same values, but with a derivative of 0 where they are 0."""
    return xp.where(result == 0, 0, result)


def _vector_norm(name: str, x: Array, order: Any, axes: Axes) -> Array:
    if isinstance(order, str):
        raise ArgumentError(
            f"{name}: the order of a vector norm is a number, got {order!r}.\n"
            "Use a number or inf, or give two axes for a matrix norm."
        )
    if order is None or order == 2:
        return _euclidean_norm(x, axes)
    magnitudes = abs(x)
    if order == 0:
        return xp.sum(x != 0, axes, magnitudes.dtype)
    if order == 1:
        return _flat_at_zero(xp.sum(magnitudes, axes))
    extreme = _extreme(magnitudes, order, axes)
    if math.isinf(order):
        return _flat_at_zero(extreme)
    scale = lax.stop_gradient(xp.where((extreme > 0) & (extreme < math.inf), extreme, 1))
    powers = (magnitudes / _broadcast_back(scale, x, axes)) ** float(order)
    return _flat_at_zero(xp.sum(powers, axes) ** (1 / float(order)) * scale)


@custom_jvp
def _nuclear_norm(x: Array) -> Array:
    """The sum of the singular values.

    It has a rule of its own because, where they tie, they have only a first derivative, but their
    sum has all.
    """
    return xp.sum(apply_all("svd", [x], (), {"vectors": False})[0], -1)


@_nuclear_norm.defjvp
def _nuclear_norm_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    slopes = conjugate(unitary_factor(*primals))
    norm, tangent = (xp.sum(slopes * x, (-2, -1)).real for x in (*primals, *tangents))
    return norm, tangent


def _matrix_norm(name: str, x: Array, order: Any, axes: Axes) -> Array:
    check_choice(name, "the order of a matrix norm", order, _MATRIX_ORDERS)
    if order in (None, "fro", "f"):
        return _vector_norm(name, x, 2, axes)
    x = xp.moveaxis(x, axes, (-2, -1))
    if order == "nuc":
        return _flat_at_zero(_nuclear_norm(x))
    if order in (2, -2):
        (magnitudes,) = apply_all("svd", [x], (), {"vectors": False})
    else:
        magnitudes = xp.sum(abs(x), -1 if math.isinf(order) else -2)
    return _flat_at_zero(_extreme(magnitudes, order, -1))


@operation
def norm(
    x: ArrayLike,
    ord: float | str | None = None,
    axis: int | Sequence[int] | None = None,
    keepdims: bool = False,
) -> Array:
    """The norm of vectors along one axis, or of matrices in two.

    It does not overflow unless the result does, and its gradient at zero is 0, where JAX gives NaN.

    Args:
        x: A real or complex array.
        ord: Which norm; None means 2 for vectors, and "fro" for matrices. For vectors, 2 is the
            Euclidean length, `inf` the greatest magnitude, `-inf` the least, 0 the number of
            elements that are not zero, and any other `p` gives `sum(abs(x) ** p) ** (1 / p)`. For
            matrices, "fro" is the root of the sum of squares, "nuc" the sum of the singular values,
            2 the greatest singular value, 1 the greatest sum of magnitudes in a column, and `inf`
            that in a row. -2, -1 and `-inf` take the least instead. Static under `jit`.
        axis: One axis for a vector norm, or the axes of the rows and the columns for a matrix norm.
            None means all, of which there may be more than two only if `ord` is None as well.
        keepdims: Whether the reduced axes stay, with size 1.

    Returns:
        An array of real floats, in the shape of `x` without those axes.

    Examples:
        >>> import plax, plax.numpy as np
        >>> x = np.array([[3.0, 4.0], [0.0, -1.0]])
        >>> np.linalg.norm(x, axis=1)
        Array([5., 1.], dtype=float32)
        >>> np.linalg.norm(x, ord=1, axis=1)
        Array([7., 1.], dtype=float32)
        >>> print(np.linalg.norm(np.array([3e30, 4e30])), plax.grad(np.linalg.norm)(np.zeros(2)))
        5e+30 [0. 0.]
    """
    (x,), rounded = widened("norm", x)
    axes = as_axes(axis, x.ndim, "norm")
    if len(axes) not in (1, 2) and (axis is not None or ord is not None):
        raise ShapeError(
            f"norm: needs one axis or two, got {list(axes)} of {x.type}.\n"
            "Give an axis, or use vector_norm, which takes any number."
        )
    result = (_matrix_norm if len(axes) == 2 else _vector_norm)("norm", x, ord, axes)
    return rounded(xp.expand_dims(result, axes) if keepdims else result)


@operation
def vector_norm(
    x: ArrayLike,
    /,
    *,
    axis: int | Sequence[int] | None = None,
    keepdims: bool = False,
    ord: float = 2,
) -> Array:
    """The norm of an array, taken as vectors along any number of axes.

    It does not overflow unless the result does, and its gradient at zero is 0.

    Args:
        x: A real or complex array.
        axis: The axis or axes whose elements form a vector. None means all.
        keepdims: Whether the reduced axes stay, with size 1.
        ord: Which norm: 2 is the Euclidean length, `inf` the greatest magnitude, `-inf` the least,
            0 the number of elements that are not zero, and any other `p` gives
            `sum(abs(x) ** p) ** (1 / p)`. Static under `jit`.

    Returns:
        An array of real floats, in the shape of `x` without those axes.
    """
    (x,), rounded = widened("vector_norm", x)
    axes = as_axes(axis, x.ndim, "vector_norm")
    result = _vector_norm("vector_norm", x, ord, axes)
    return rounded(xp.expand_dims(result, axes) if keepdims else result)


@operation
def matrix_norm(
    x: ArrayLike, /, *, keepdims: bool = False, ord: float | str | None = "fro"
) -> Array:
    """The norm of a matrix, or of each matrix of a stack.

    Args:
        x: A real or complex array of shape `(..., m, n)`.
        keepdims: Whether the reduced axes stay, with size 1.
        ord: Which norm: "fro" is the root of the sum of squares, "nuc" the sum of the singular
            values, 2 the greatest singular value, 1 the greatest sum of magnitudes in a column, and
            `inf` that in a row. -2, -1 and `-inf` take the least instead. Static under `jit`.

    Returns:
        An array of real floats, with a norm for each matrix.

    Examples:
        >>> import plax.numpy as np
        >>> x = np.array([[1.0, -2.0], [2.0, 4.0]])
        >>> print(np.linalg.matrix_norm(x), np.linalg.matrix_norm(x, ord=1))
        5.0 6.0
    """
    x, rounded = as_matrix("matrix_norm", x)
    result = _matrix_norm("matrix_norm", x, ord, (x.ndim - 2, x.ndim - 1))
    return rounded(result[..., None, None] if keepdims else result)
