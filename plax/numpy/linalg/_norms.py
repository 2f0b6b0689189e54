"""Norms. None overflows or underflows before its result does, and each is flat at the origin."""

import math
from typing import Any

from plax import lax
from plax import numpy as xp
from plax._core.array import Array, ArrayLike
from plax._core.coercion import as_axes, check_choice
from plax._core.dispatch import apply, apply_all
from plax._core.operation import operation
from plax._core.promotion import broadcast
from plax._linalg.matrices import as_matrix, conjugate, widened
from plax._linalg.polar import unitary_factor
from plax._transforms.custom.jvp import custom_jvp
from plax.errors import ArgumentError, ShapeError
from txpr.lists import without
from txpr.types import Axes

__all__ = ["matrix_norm", "norm", "vector_norm"]

_MATRIX_ORDERS = (None, "fro", "f", "nuc", 1, -1, 2, -2, math.inf, -math.inf)


def _broadcast_back(reduced: Array, x: Array, axes: Axes) -> Array:
    return broadcast(reduced, x.shape, without(range(x.ndim), axes))


def _euclidean_norm(x: Array, axes: Axes) -> Array:
    if x.type.kind == "c":  # whose arithmetic would turn an infinite element into NaN
        x, axes = lax.stack([x.real, x.imag], x.ndim), (*axes, x.ndim)
    return apply("reduce_norm", x, axes=axes)


def _extreme(magnitudes: Array, order: float, axes: Any) -> Array:
    """The largest of `sizes` for a positive `order`, and otherwise the least."""
    return (
        xp.max(magnitudes, axes, initial=0)
        if order > 0
        else xp.min(magnitudes, axes, initial=math.inf)
    )


def _flat_at_zero(result: Array) -> Array:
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
    """Its rule gives it every derivative at tied singular values, where those have only one."""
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
def norm(x: ArrayLike, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Array:
    """A vector norm over one axis, or a matrix norm over two. By default, the length of all of `x`.

    >>> import plax, plax.numpy as np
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
    x: ArrayLike, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2
) -> Array:
    """`sum(abs(x) ** ord) ** (1 / ord)` over any axes. Order 0 counts what is not zero."""
    (x,), rounded = widened("vector_norm", x)
    axes = as_axes(axis, x.ndim, "vector_norm")
    result = _vector_norm("vector_norm", x, ord, axes)
    return rounded(xp.expand_dims(result, axes) if keepdims else result)


@operation
def matrix_norm(x: ArrayLike, /, *, keepdims: bool = False, ord: Any = "fro") -> Array:
    """The norm of each matrix: "fro", "nuc", or an operator norm 1, 2 or inf, or its negative."""
    x, rounded = as_matrix("matrix_norm", x)
    result = _matrix_norm("matrix_norm", x, ord, (x.ndim - 2, x.ndim - 1))
    return rounded(result[..., None, None] if keepdims else result)
