"""Products of vectors, matrices and tensors. Most are `dot_general` underneath."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from plax import lax
from plax._base.precision import PrecisionLike
from plax._core.array import Array, ArrayLike
from plax._core.dtypes import DTypeLike
from plax._core.half_precision import promote_widened, rounded
from plax._core.operation import operation
from plax._core.promotion import broadcast, common_shape, promote
from plax._core.replay import replayed
from plax._core.static_arguments import as_axes, as_axis, as_int, as_ints
from plax._sharding.keywords import refuse_out
from plax.errors import ArgumentError, ShapeError
from plax.lax._operands import OutSharding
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
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike = None,
    out_sharding: OutSharding = None,
) -> Array:
    """The matrix product, as `a @ b` gives, of two matrices or of two stacks of them.

    The matrices are in the last two axes, and the axes before those broadcast. A vector is taken as
    a row on the left and as a column on the right, and that axis is left out of the result.

    Args:
        a: The left operand, of shape `(..., m, k)` or `(k,)`.
        b: The right operand, of shape `(..., k, n)` or `(k,)`. The two are promoted to one dtype.
        precision: How many bits of float32 an accelerator multiplies: "default", "high", "highest"
            or a `lax.Precision`. None follows the option `default_matmul_precision`. The CPU uses
            all bits.
        preferred_element_type: The dtype of the result, if not that of the promoted operands. A
            wider one is also used to accumulate the sums.
        out_sharding: A `NamedSharding`, or a `PartitionSpec` on the current mesh, for the result.

    Returns:
        An array of shape `(..., m, n)`, without `m` or `n` where that operand is a vector.

    Examples:
        >>> import plax.numpy as np
        >>> a = np.array([[1, 2], [3, 4]])
        >>> np.matmul(a, np.array([10, 1]))
        Array([12, 34], dtype=int32)
        >>> np.matmul(np.ones((5, 2, 3)), np.ones((3, 4))).shape
        (5, 2, 4)
    """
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
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike = None,
    out_sharding: OutSharding = None,
) -> Array:
    """The inner product of vectors, or the product of matrices.

    In general it sums over the last axis of `a` and the second to last of `b`, or its only one. If
    either is a scalar, it multiplies. Unlike `matmul` it does not broadcast stacks of matrices, but
    pairs each of `a` with each of `b`. Unlike `vdot`, it does not conjugate.

    Args:
        a: The left operand, of shape `(..., k)`.
        b: The right operand, of shape `(..., k, n)` or `(k,)`. The two are promoted to one dtype.
        precision: How many bits of float32 an accelerator multiplies: "default", "high", "highest"
            or a `lax.Precision`. None follows the option `default_matmul_precision`. The CPU uses
            all bits.
        preferred_element_type: The dtype of the result, if not that of the promoted operands. A
            wider one is also used to accumulate the sums.
        out_sharding: A `NamedSharding`, or a `PartitionSpec` on the current mesh, for the result.

    Returns:
        An array with the other axes of `a`, and then the other axes of `b`.

    Examples:
        >>> import plax.numpy as np
        >>> np.dot(np.array([1, 2, 3]), np.array([4, 5, 6]))
        Array(32, dtype=int32)
        >>> np.dot(np.array([[1, 2], [3, 4]]), np.array([10, 1]))
        Array([12, 34], dtype=int32)
        >>> np.dot(np.ones((5, 2, 3)), np.ones((7, 3, 4))).shape
        (5, 2, 7, 4)
    """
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
    axes: int | Sequence[int | Sequence[int]] = 2,
    *,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike = None,
    out_sharding: OutSharding = None,
) -> Array:
    """Multiply two arrays and sum over chosen pairs of their axes.

    Args:
        a, b: The operands, which are promoted to one dtype.
        axes: A count `n`, for the last `n` axes of `a` with the first `n` of `b`; 0 gives the outer
            product. Or a pair `(axes of a, axes of b)`, each an axis or a sequence of them. Paired
            axes must have equal sizes.
        precision: How many bits of float32 an accelerator multiplies: "default", "high", "highest"
            or a `lax.Precision`. None follows the option `default_matmul_precision`. The CPU uses
            all bits.
        preferred_element_type: The dtype of the result, if not that of the promoted operands. A
            wider one is also used to accumulate the sums.
        out_sharding: A `NamedSharding`, or a `PartitionSpec` on the current mesh, for the result.

    Returns:
        An array with the other axes of `a`, and then the other axes of `b`.

    Examples:
        >>> import plax.numpy as np
        >>> a = np.array([[1, 2], [3, 4]])
        >>> np.tensordot(a, a)
        Array(30, dtype=int32)
        >>> np.tensordot(np.ones((2, 3, 4)), np.ones((5, 3)), axes=(1, 1)).shape
        (2, 4, 5)
    """
    x, y = promote("tensordot", (a, b))
    if not isinstance(axes, tuple | list):
        count = as_int(axes, "tensordot")
        if not 0 <= count <= min(x.ndim, y.ndim):
            raise ShapeError(f"tensordot: cannot contract {count} axes of {x.type} and {y.type}.")
        axes = range(-count, 0), range(count)
    if len(axes) != 2:
        raise ArgumentError(f"tensordot: needs a count, or the axes of each operand, got {axes}.")
    if len(as_ints(axes[0], "tensordot")) != len(as_ints(axes[1], "tensordot")):
        raise ShapeError(f"tensordot: needs as many axes of each operand, got {axes}.")
    contracting = as_axes(axes[0], x.ndim, "tensordot"), as_axes(axes[1], y.ndim, "tensordot")
    return lax.dot_general(
        x, y, (contracting, ((), ())), precision, preferred_element_type, out_sharding=out_sharding
    )


@operation
def outer(a: ArrayLike, b: ArrayLike, out: None = None) -> Array:
    """The outer product: every element of `a` times every element of `b`.

    Args:
        a, b: The operands, which are flattened and promoted to one dtype.
        out: Must be None. plax does not write results into existing arrays.

    Returns:
        A matrix of shape `(a.size, b.size)`.

    Examples:
        >>> import plax.numpy as np
        >>> np.outer(np.array([1, 10]), np.array([1, 2, 3]))
        Array([[ 1,  2,  3],
               [10, 20, 30]], dtype=int32)
    """
    refuse_out("outer", out)
    x, y = promote("outer", (a, b))
    return ravel(x)[:, None] * ravel(y)


@operation
def inner(
    a: ArrayLike,
    b: ArrayLike,
    *,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike = None,
) -> Array:
    """Multiply two arrays and sum over the last axis of each, without conjugating.

    Args:
        a, b: Operands whose last axes have one size. They are promoted to one dtype. If either is a
            scalar, they are just multiplied.
        precision: How many bits of float32 an accelerator multiplies: "default", "high", "highest"
            or a `lax.Precision`. None follows the option `default_matmul_precision`. The CPU uses
            all bits.
        preferred_element_type: The dtype of the result, if not that of the promoted operands. A
            wider one is also used to accumulate the sums.

    Returns:
        An array of shape `a.shape[:-1] + b.shape[:-1]`.
    """
    x, y = promote("inner", (a, b))
    axes: Any = 0
    if x.ndim and y.ndim:
        axes = (-1, -1)
        _check_inner("inner", x, y, -1)
    return tensordot(x, y, axes, precision=precision, preferred_element_type=preferred_element_type)


@operation
def vdot(
    a: ArrayLike,
    b: ArrayLike,
    *,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike = None,
) -> Array:
    """The inner product of two arrays as flat vectors, with the first conjugated.

    Args:
        a: The operand that is conjugated if it is complex.
        b: An operand with as many elements, in any shape. The two are promoted to one dtype.
        precision: How many bits of float32 an accelerator multiplies: "default", "high", "highest"
            or a `lax.Precision`. None follows the option `default_matmul_precision`. The CPU uses
            all bits.
        preferred_element_type: The dtype of the result, if not that of the promoted operands. A
            wider one is also used to accumulate the sums.

    Returns:
        The scalar `sum(conj(a) * b)`, so that `vdot(a, a)` is the squared norm of `a`.

    Examples:
        >>> import plax.numpy as np
        >>> a = np.array([[1, 2], [3, 4]])
        >>> np.vdot(a, a)
        Array(30, dtype=int32)
        >>> np.vdot(np.array([3 + 4j]), np.array([3 + 4j]))
        Array(25.+0.j, dtype=complex64)
    """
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
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike = None,
) -> Array:
    """The inner products of vectors that lie along an axis, with the first conjugated.

    Args:
        x1: The vectors that are conjugated if they are complex.
        x2: Vectors of the same length. The other axes of the two broadcast.
        axis: The axis of each operand that holds the vectors.
        precision: How many bits of float32 an accelerator multiplies: "default", "high", "highest"
            or a `lax.Precision`. None follows the option `default_matmul_precision`. The CPU uses
            all bits.
        preferred_element_type: The dtype of the result, if not that of the promoted operands. A
            wider one is also used to accumulate the sums.

    Returns:
        `sum(conj(x1) * x2, axis)`.
    """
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
    """Multiply matrices by vectors. Unlike `matmul`, it takes a stack of vectors as such.

    Args:
        x1: Matrices of shape `(..., m, n)`.
        x2: Vectors of shape `(..., n)`. The leading axes of the two broadcast.

    Returns:
        Vectors of shape `(..., m)`.
    """
    matrices, vectors = promote("matvec", (x1, x2))
    _check_vectors("matvec", vectors)
    _check_inner("matvec", as_matrices(matrices, "matvec"), vectors, -1)
    if matrices.ndim == 2:
        return inner(vectors, matrices)
    return matmul(matrices, vectors[..., None])[..., 0]


@operation
def vecmat(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Multiply vectors, conjugated if they are complex, by matrices.

    Args:
        x1: Vectors of shape `(..., m)`.
        x2: Matrices of shape `(..., m, n)`. The leading axes of the two broadcast.

    Returns:
        Vectors of shape `(..., n)`.
    """
    vectors, matrices = promote("vecmat", (x1, x2))
    _check_vectors("vecmat", vectors)
    _check_inner("vecmat", vectors, as_matrices(matrices, "vecmat"), -2)
    return matmul(vectors.conj()[..., None, :], matrices)[..., 0, :]


@operation
def kron(a: ArrayLike, b: ArrayLike) -> Array:
    """The Kronecker product: a block for each element of `a`, which is that element times `b`.

    Args:
        a, b: The operands, which are promoted to one dtype. The one with fewer axes gets leading
            axes of size 1.

    Returns:
        An array whose size along each axis is the product of the sizes of the two.

    Examples:
        >>> import plax.numpy as np
        >>> np.kron(np.array([1, 10]), np.array([1, 2, 3]))
        Array([ 1,  2,  3, 10, 20, 30], dtype=int32)
    """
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
    """The cross product of vectors in space, or of vectors in the plane.

    Args:
        a, b: Vectors of 3 elements, or of 2 with the third taken as zero. Their other axes
            broadcast.
        axisa: The axis of `a` that holds the vectors.
        axisb: The axis of `b` that holds the vectors.
        axisc: The axis of the result that holds the vectors.
        axis: One axis for all three, which overrides them.

    Returns:
        Vectors of 3 elements. If both operands have 2, only the third element, without an axis for
        it.

    Examples:
        >>> import plax.numpy as np
        >>> np.cross(np.array([1, 0, 0]), np.array([0, 1, 0]))
        Array([0, 0, 1], dtype=int32)
    """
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
