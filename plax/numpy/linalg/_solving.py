"""Square systems and inverses. Their derivatives solve again with the same factors."""

from __future__ import annotations

import math
from collections.abc import Sequence

from plax import numpy as xp
from plax._core.array import Array, ArrayLike
from plax._core.dispatch import apply_composition
from plax._core.operation import operation
from plax._core.static_arguments import as_axes, as_int
from plax._linalg.matrices import as_matrix, check_system, identity_like, solved, widened
from plax.errors import ShapeError
from txpr.primitives.linalg.solvers import factored

__all__ = ["inv", "solve", "tensorinv", "tensorsolve"]


def _solve(a: Array, b: Array) -> Array:
    return solved("lu_solve", apply_composition(factored, a), b)


@operation
def solve(a: ArrayLike, b: ArrayLike) -> Array:
    """Solve the linear system `a @ x = b`, by an LU factorisation with partial pivoting.

    A singular matrix gives infinities or NaN, and no error.

    Args:
        a: A square matrix, or a stack of them, of shape `(..., n, n)`.
        b: One vector of shape `(n,)`, or right-hand sides as columns, of shape `(..., n, k)`. For a
            stack of vectors, pass `b[..., None]`.

    Returns:
        The solution `x`, of shape `(..., n)` or `(..., n, k)`, where the leading axes of `a` and
        `b` broadcast.

    Examples:
        >>> import plax.numpy as np
        >>> np.linalg.solve(np.array([[0, 2], [4, 0]]), np.array([1, 1]))
        Array([0.25, 0.5 ], dtype=float32)
    """
    (a, b), rounded = widened("solve", a, b)
    check_system("solve", a, b, -1 if b.ndim == 1 else -2)
    return rounded(_solve(a, b[:, None])[..., 0] if b.ndim == 1 else _solve(a, b))


@operation
def inv(a: ArrayLike) -> Array:
    """The inverse of a square matrix.

    To compute `inv(a) @ b`, `solve(a, b)` is faster and more accurate.

    Args:
        a: A square matrix, or a stack of them, of shape `(..., n, n)`.

    Returns:
        An array in the shape of `a`. A singular matrix gives infinities or NaN, and no error.
    """
    a, rounded = as_matrix("inv", a, square=True)
    return rounded(_solve(a, identity_like(a)))


@operation
def tensorinv(a: ArrayLike, ind: int = 2) -> Array:
    """The inverse of an array that is taken as a square matrix with several axes on each side.

    Args:
        a: An array whose first `ind` axes have as many elements as the rest.
        ind: How many axes index the rows of that matrix; at least 1.

    Returns:
        An array of shape `a.shape[ind:] + a.shape[:ind]`, whose `tensordot` with `a` over `ind`
        axes is the identity.
    """
    (a,), rounded = widened("tensorinv", a)
    count = as_int(ind, "tensorinv")
    first, last = a.shape[:count], a.shape[count:]
    if count <= 0 or math.prod(first) != math.prod(last):
        raise ShapeError(
            f"tensorinv: the first {ind} axes of {a.type} must have as many elements as the rest."
        )
    return rounded(inv(a.reshape(math.prod(first), math.prod(last))).reshape(last + first))


@operation
def tensorsolve(a: ArrayLike, b: ArrayLike, axes: int | Sequence[int] | None = None) -> Array:
    """Solve `tensordot(a, x, x.ndim) = b` for `x`.

    Args:
        a: The coefficients. Its shape is that of `b` followed by that of `x`, and those two must
            have the same number of elements.
        b: The right-hand side, in any shape.
        axes: Axes of `a` to move to its end first, in this order.

    Returns:
        The solution `x`, in the shape of the axes of `a` that follow those of `b`.
    """
    (a, b), rounded = widened("tensorsolve", a, b)
    if axes is not None:
        moved = as_axes(axes, a.ndim, "tensorsolve")
        a = xp.moveaxis(a, moved, tuple(range(-len(moved), 0)))
    shape = a.shape[b.ndim :]
    if a.shape[: b.ndim] != b.shape or math.prod(shape) != b.size:
        raise ShapeError(
            f"tensorsolve: {a.type} must start with the axes of {b.type}, and its other axes "
            "must have as many elements."
        )
    return rounded(solve(a.reshape(b.size, b.size), b.ravel()).reshape(shape))
