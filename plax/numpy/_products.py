"""Products of vectors, matrices and tensors. All are `dot_general` underneath."""

from typing import Any

from plax import lax
from plax._array import Array, ArrayLike
from plax._boundary import public
from plax._dtypes import DTypeLike
from plax._entry import as_axes, as_int
from plax._promotion import broadcast, common_shape, promote
from plax.errors import ShapeError
from plax.numpy._shapes import ravel

__all__ = ["dot", "matmul", "outer", "tensordot"]


def _check_inner(name: str, x: Array, y: Array, y_axis: int) -> None:
    if x.shape[-1] != y.shape[y_axis]:
        raise ShapeError(
            f"{name}: cannot multiply {x._type} by {y._type}: the inner sizes "
            f"{x.shape[-1]} and {y.shape[y_axis]} differ.\n"
            "Transpose or reshape an operand so that they are equal."
        )


@public
def matmul(
    a: ArrayLike, b: ArrayLike, *, precision: Any = None, preferred_element_type: DTypeLike = None
) -> Array:
    """`a @ b`: the product of matrices in the last two axes. The other axes broadcast."""
    x, y = promote("matmul", (a, b))
    if x.ndim == 0 or y.ndim == 0:
        raise ShapeError(f"matmul: an operand is a scalar, got {x._type} and {y._type}.\nUse *.")
    _check_inner("matmul", x, y, max(y.ndim - 2, 0))
    batch: tuple[int, ...] = ()
    if x.ndim > 1 and y.ndim > 2:
        shape = common_shape("matmul", (x.shape[:-2], y.shape[:-2]))
        x, y = (broadcast(operand, shape + operand.shape[-2:]) for operand in (x, y))
        batch = tuple(range(len(shape)))
    numbers = ((x.ndim - 1,), (max(y.ndim - 2, 0),)), (batch, batch)
    return lax.dot_general(x, y, numbers, precision, preferred_element_type)


@public
def dot(
    a: ArrayLike, b: ArrayLike, *, precision: Any = None, preferred_element_type: DTypeLike = None
) -> Array:
    """Contract the last axis of `a` with the last but one of `b`, or its only one."""
    x, y = promote("dot", (a, b))
    axes: Any = 0
    if x.ndim and y.ndim:
        axes = (-1, max(y.ndim - 2, 0))
        _check_inner("dot", x, y, axes[1])
    return tensordot(x, y, axes, precision=precision, preferred_element_type=preferred_element_type)


@public
def tensordot(
    a: ArrayLike,
    b: ArrayLike,
    axes: Any = 2,
    *,
    precision: Any = None,
    preferred_element_type: DTypeLike = None,
) -> Array:
    """Contract a pair of lists of axes, or the last `axes` of `a` with the first of `b`."""
    x, y = promote("tensordot", (a, b))
    if not isinstance(axes, tuple | list):
        count = as_int(axes, "tensordot")
        axes = range(-count, 0), range(count)
    contracting = as_axes(axes[0], x.ndim, "tensordot"), as_axes(axes[1], y.ndim, "tensordot")
    return lax.dot_general(x, y, (contracting, ((), ())), precision, preferred_element_type)


@public
def outer(a: ArrayLike, b: ArrayLike) -> Array:
    """Each element of `a` times each element of `b`, as a matrix."""
    x, y = promote("outer", (a, b))
    return ravel(x)[:, None] * ravel(y)
