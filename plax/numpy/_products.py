"""Products of vectors, matrices and tensors. Most are `dot_general` underneath."""

from typing import Any

from plax import lax
from plax._core.array import Array, ArrayLike
from plax._core.coercion import as_axes, as_axis, as_int
from plax._core.dtypes import DTypeLike
from plax._core.half_precision import promote_widened, rounded
from plax._core.operation import operation
from plax._core.promotion import broadcast, common_shape, promote
from plax._core.replay import replayed
from plax._sharding.keywords import refuse_out
from plax.errors import ArgumentError, ShapeError
from plax.numpy._filled import zeros_like
from plax.numpy._joining import stack
from plax.numpy._shapes import as_matrices, moveaxis, ravel, with_rank

__all__ = [
    "cross",
    "dot",
    "inner",
    "kron",
    "matmul",
    "matvec",
    "outer",
    "tensordot",
    "vdot",
    "vecdot",
    "vecmat",
]


def _check_inner(name: str, x: Array, y: Array, y_axis: int) -> None:
    if x.shape[-1] != y.shape[y_axis]:
        raise ShapeError(
            f"{name}: cannot multiply {x.type} by {y.type}: the inner sizes "
            f"{x.shape[-1]} and {y.shape[y_axis]} differ.\n"
            "Transpose or reshape an operand so that they are equal."
        )


@operation
@replayed
def matmul(
    a: ArrayLike,
    b: ArrayLike,
    *,
    precision: Any = None,
    preferred_element_type: DTypeLike = None,
    out_sharding: None = None,
) -> Array:
    """`a @ b`: the product of matrices in the last two axes. The other axes broadcast."""
    x, y = promote("matmul", (a, b))
    if x.ndim == 0 or y.ndim == 0:
        raise ShapeError(f"matmul: an operand is a scalar, got {x.type} and {y.type}.\nUse *.")
    _check_inner("matmul", x, y, max(y.ndim - 2, 0))
    batch: tuple[int, ...] = ()
    if x.ndim > 1 and y.ndim > 2:
        shape = common_shape("matmul", (x.shape[:-2], y.shape[:-2]))
        x, y = (broadcast(operand, shape + operand.shape[-2:]) for operand in (x, y))
        batch = tuple(range(len(shape)))
    numbers = ((x.ndim - 1,), (max(y.ndim - 2, 0),)), (batch, batch)
    return lax.dot_general(
        x, y, numbers, precision, preferred_element_type, out_sharding=out_sharding
    )


@operation
def dot(
    a: ArrayLike,
    b: ArrayLike,
    *,
    precision: Any = None,
    preferred_element_type: DTypeLike = None,
    out_sharding: None = None,
) -> Array:
    """Contract the last axis of `a` with the last but one of `b`, or its only one."""
    x, y = promote("dot", (a, b))
    axes: Any = 0
    if x.ndim and y.ndim:
        axes = (-1, max(y.ndim - 2, 0))
        _check_inner("dot", x, y, axes[1])
    return tensordot(
        x,
        y,
        axes,
        precision=precision,
        preferred_element_type=preferred_element_type,
        out_sharding=out_sharding,
    )


@operation
def tensordot(
    a: ArrayLike,
    b: ArrayLike,
    axes: Any = 2,
    *,
    precision: Any = None,
    preferred_element_type: DTypeLike = None,
    out_sharding: None = None,
) -> Array:
    """Contract a pair of lists of axes, or the last `axes` of `a` with the first of `b`."""
    x, y = promote("tensordot", (a, b))
    if not isinstance(axes, tuple | list):
        count = as_int(axes, "tensordot")
        if not 0 <= count <= min(x.ndim, y.ndim):
            raise ShapeError(f"tensordot: cannot contract {count} axes of {x.type} and {y.type}.")
        axes = range(-count, 0), range(count)
    if len(axes) != 2:
        raise ArgumentError(f"tensordot: needs a count, or the axes of each operand, got {axes}.")
    contracting = as_axes(axes[0], x.ndim, "tensordot"), as_axes(axes[1], y.ndim, "tensordot")
    return lax.dot_general(
        x, y, (contracting, ((), ())), precision, preferred_element_type, out_sharding=out_sharding
    )


@operation
def outer(a: ArrayLike, b: ArrayLike, out: None = None) -> Array:
    """Each element of `a` times each element of `b`, as a matrix."""
    refuse_out("outer", out)
    x, y = promote("outer", (a, b))
    return ravel(x)[:, None] * ravel(y)


@operation
def inner(
    a: ArrayLike, b: ArrayLike, *, precision: Any = None, preferred_element_type: DTypeLike = None
) -> Array:
    """Contract the last axes of `a` and `b`, without a conjugate."""
    x, y = promote("inner", (a, b))
    axes: Any = 0
    if x.ndim and y.ndim:
        axes = (-1, -1)
        _check_inner("inner", x, y, -1)
    return tensordot(x, y, axes, precision=precision, preferred_element_type=preferred_element_type)


@operation
def vdot(
    a: ArrayLike, b: ArrayLike, *, precision: Any = None, preferred_element_type: DTypeLike = None
) -> Array:
    """The sum of the products of the conjugates of `a` with `b`, both flattened."""
    x, y = map(ravel, promote("vdot", (a, b)))
    _check_inner("vdot", x, y, 0)
    return lax.dot(x.conj(), y, precision, preferred_element_type)


@operation
def vecdot(
    x1: ArrayLike,
    x2: ArrayLike,
    /,
    *,
    axis: int = -1,
    precision: Any = None,
    preferred_element_type: DTypeLike = None,
) -> Array:
    """`vdot` of the vectors along an axis. The other axes broadcast."""
    x, y = (moveaxis(v, as_axis(axis, v.ndim, "vecdot"), -1) for v in promote("vecdot", (x1, x2)))
    _check_inner("vecdot", x, y, -1)
    shape = common_shape("vecdot", (x.shape, y.shape))
    last, batch = [len(shape) - 1], range(len(shape) - 1)
    x, y = broadcast(x.conj(), shape), broadcast(y, shape)
    return lax.dot_general(x, y, ((last, last), (batch, batch)), precision, preferred_element_type)


def _check_vectors(name: str, x: Array) -> None:
    if x.ndim == 0:
        raise ShapeError(f"{name}: needs a vector or a stack of them, got {x.type}.")


@operation
def matvec(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Matrices in the last two axes times vectors in the last. The other axes broadcast."""
    matrices, vectors = promote("matvec", (x1, x2))
    _check_vectors("matvec", vectors)
    _check_inner("matvec", as_matrices(matrices, "matvec"), vectors, -1)
    if matrices.ndim == 2:
        return inner(vectors, matrices)
    return matmul(matrices, vectors[..., None])[..., 0]


@operation
def vecmat(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The conjugates of vectors in the last axis times matrices. The other axes broadcast."""
    vectors, matrices = promote("vecmat", (x1, x2))
    _check_vectors("vecmat", vectors)
    _check_inner("vecmat", vectors, as_matrices(matrices, "vecmat"), -2)
    return matmul(vectors.conj()[..., None, :], matrices)[..., 0, :]


@operation
def kron(a: ArrayLike, b: ArrayLike) -> Array:
    """The Kronecker product: a block of `b` times each element of `a`."""
    x, y = promote("kron", (a, b))
    x, y = with_rank(x, y.ndim), with_rank(y, x.ndim)
    axes = range(2 * x.ndim)
    blocks = lax.expand_dims(x, axes[1::2]) * lax.expand_dims(y, axes[::2])
    return lax.reshape(blocks, [m * n for m, n in zip(x.shape, y.shape, strict=True)])


@operation
def cross(
    a: ArrayLike,
    b: ArrayLike,
    axisa: int = -1,
    axisb: int = -1,
    axisc: int = -1,
    axis: int | None = None,
) -> Array:
    """The cross product of vectors of 3 elements, or 2 and a zero. Of two of 2, only its last."""
    if axis is not None:
        axisa = axisb = axisc = axis
    (x, y), dtype = promote_widened("cross", (a, b), "b")
    axisa, axisb = as_axis(axisa, x.ndim, "cross"), as_axis(axisb, y.ndim, "cross")
    if not {x.shape[axisa], y.shape[axisb]} <= {2, 3}:
        raise ShapeError(
            f"cross: the vectors must have 2 or 3 elements, got axis {axisa} of {x.type} "
            f"and axis {axisb} of {y.type}."
        )
    zero = zeros_like(x, shape=())
    u, v = ((*parts, zero) for parts in (lax.unstack(x, axisa), lax.unstack(y, axisb)))
    if x.shape[axisa] == y.shape[axisb] == 2:
        return rounded(u[0] * v[1] - u[1] * v[0], dtype)
    parts = [u[i] * v[j] - u[j] * v[i] for i, j in ((1, 2), (2, 0), (0, 1))]
    return rounded(stack(parts, axisc), dtype)
