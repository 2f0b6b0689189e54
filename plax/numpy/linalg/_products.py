"""Products, and the Array API's stricter forms of some functions of `plax.numpy`."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from plax import numpy as xp
from plax._base.precision import PrecisionLike
from plax._core.array import Array, ArrayLike
from plax._core.coercion import as_array, as_arrays
from plax._core.dtypes import DTypeLike
from plax._core.operation import operation
from plax._core.promotion import check_mixing, promote
from plax._core.static_arguments import as_axis, as_int
from plax._linalg.matrices import identity_like
from plax.errors import ShapeError
from plax.numpy._products import matmul, tensordot, vecdot
from plax.numpy._shapes import matrix_transpose
from plax.numpy.linalg._solving import inv
from txpr.primitives.linalg.factorisation import check_matrix

__all__ = [
    "cross", "diagonal", "matmul", "matrix_power", "matrix_transpose", "multi_dot", "outer",
    "tensordot", "trace", "vecdot",
]  # fmt: skip


@operation
def cross(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> Array:
    """The cross product of vectors of three elements.

    Args:
        x1, x2: Arrays with a size of 3 along `axis`. Their other axes broadcast.
        axis: The axis of the vectors, in both arrays and in the result.

    Returns:
        The vectors perpendicular to both, by the right-hand rule, in the common dtype.
    """
    x, y = as_arrays((x1, x2), "cross")
    if any(v.shape[as_axis(axis, v.ndim, "cross")] != 3 for v in (x, y)):
        raise ShapeError(f"cross: axis {axis} must have size 3, got {x.type} and {y.type}.")
    check_mixing("cross", (x, y))
    return xp.cross(x, y, axis=axis)


@operation
def outer(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The outer product of two vectors.

    Args:
        x1, x2: Vectors. Other shapes are refused, whereas `plax.numpy.outer` flattens them.

    Returns:
        The matrix whose element `[i, j]` is `x1[i] * x2[j]`, with nothing conjugated.
    """
    x, y = as_arrays((x1, x2), "outer")
    if (x.ndim, y.ndim) != (1, 1):
        raise ShapeError(
            f"outer: expected two vectors, got {x.type} and {y.type}.\n"
            "Use plax.numpy.outer, which flattens."
        )
    check_mixing("outer", (x, y))
    return xp.outer(x, y)


@operation
def diagonal(x: ArrayLike, /, *, offset: int = 0) -> Array:
    """Read a diagonal of the matrices in the last two axes.

    Args:
        x: A matrix, or a stack of them, of shape `(..., m, n)`.
        offset: Which diagonal: 0 is the main diagonal, a positive number one above it, and a
            negative number one below. Static under `jit`.

    Returns:
        An array with one axis fewer, which has the diagonals along its last.
    """
    return xp.diagonal(x, offset, -2, -1)


@operation
def trace(x: ArrayLike, /, *, offset: int = 0, dtype: DTypeLike = None) -> Array:
    """The sum along a diagonal of the matrices in the last two axes.

    Args:
        x: A matrix, or a stack of them, of shape `(..., m, n)`.
        offset: Which diagonal: 0 is the main diagonal, a positive number one above it, and a
            negative number one below.
        dtype: The dtype of the result. By default it is chosen as in `sum`, which widens bool and
            small integers.

    Returns:
        An array with a sum for each matrix.
    """
    return xp.trace(x, offset, -2, -1, dtype)


@operation
def matrix_power(a: ArrayLike, n: int) -> Array:
    """Raise a square matrix to an integer power, by repeated squaring.

    Args:
        a: A square matrix, or a stack of them, of shape `(..., n, n)`.
        n: The exponent. 0 gives the identity, and a negative one a power of the inverse. Static
            under `jit`.

    Returns:
        An array in the shape of `a`. Integers stay integers, unless `n` is negative.

    Examples:
        >>> import plax.numpy as np
        >>> np.linalg.matrix_power(np.array([[1, 1], [1, 0]]), 10)
        Array([[89, 55],
               [55, 34]], dtype=int32)
    """
    square, power = as_array(a, "matrix_power"), as_int(n, "matrix_power")
    check_matrix("matrix_power", square.type, square=True)
    if power == 0:
        return identity_like(square)
    result = square = inv(square) if power < 0 else square
    for bit in f"{abs(power):b}"[1:]:
        result = result @ result @ square if bit == "1" else result @ result
    return result


@operation
def multi_dot(arrays: Sequence[ArrayLike], *, precision: PrecisionLike = None) -> Array:
    """The product of a chain of matrices, grouped so that it takes the fewest operations.

    Args:
        arrays: Two or more matrices, which cannot be stacks. The first may be a vector that counts
            as a row, and the last one that counts as a column.
        precision: A `lax.Precision` or its name: how exactly an accelerator multiplies float32. It
            has no effect on the CPU.

    Returns:
        The product in their common dtype: a matrix, less an axis for each end that is a vector.
    """
    chain = promote("multi_dot", list(arrays)) if len(arrays) else []
    ranks = [x.ndim for x in chain]
    if len(chain) < 2 or {*ranks[1:-1]} - {2} or {ranks[0], ranks[-1]} - {1, 2}:
        raise ShapeError(
            "multi_dot: expected two matrices or more, of which the first and the last may be "
            f"vectors, got the shapes {[x.shape for x in chain]}."
        )
    # Matrix `i` has the shape `sizes[i : i + 2]`.
    sizes = [(1, *chain[0].shape)[-2], *(x.shape[0] for x in chain[1:]), (*chain[-1].shape, 1)[1]]

    @functools.cache
    def cheapest(start: int, stop: int) -> tuple[int, int]:
        """The least work for `chain[start:stop]`, and where to split it for that."""
        ends = sizes[start] * sizes[stop]
        ways = (
            (cheapest(start, split)[0] + cheapest(split, stop)[0] + ends * sizes[split], split)
            for split in range(start + 1, stop)
        )
        return min(ways, default=(0, start))

    def multiplied(start: int, stop: int) -> Array:
        if stop - start == 1:
            return chain[start]
        _, split = cheapest(start, stop)
        return matmul(multiplied(start, split), multiplied(split, stop), precision=precision)

    return multiplied(0, len(chain))
