"""Square systems and inverses. Their derivatives solve again with the same factors."""

import math
from typing import Any

from plax import numpy as xp
from plax._core.array import Array, ArrayLike
from plax._core.coercion import as_axes, as_int
from plax._core.dispatch import apply_composition
from plax._core.operation import operation
from plax._linalg.matrices import as_matrix, check_system, identity_like, solved, widened
from plax.errors import ShapeError
from txpr.primitives.linalg.solvers import factored

__all__ = ["inv", "solve", "tensorinv", "tensorsolve"]


def _solve(a: Array, b: Array) -> Array:
    return solved("lu_solve", apply_composition(factored, a), b)


@operation
def solve(a: ArrayLike, b: ArrayLike) -> Array:
    """The `x` with `a @ x = b`, where `b` is one vector or a stack of matrices.

    >>> import plax.numpy as np
    >>> print(np.linalg.solve(np.array([[0, 2], [4, 0]]), np.array([1, 1])))
    [0.25 0.5 ]
    """
    (a, b), rounded = widened("solve", a, b)
    check_system("solve", a, b, -1 if b.ndim == 1 else -2)
    return rounded(_solve(a, b[:, None])[..., 0] if b.ndim == 1 else _solve(a, b))


@operation
def inv(a: ArrayLike) -> Array:
    """The inverse of a square matrix."""
    a, rounded = as_matrix("inv", a, square=True)
    return rounded(_solve(a, identity_like(a)))


@operation
def tensorinv(a: ArrayLike, ind: int = 2) -> Array:
    """The inverse of `a` for `tensordot` over `ind` axes."""
    (a,), rounded = widened("tensorinv", a)
    count = as_int(ind, "tensorinv")
    first, last = a.shape[:count], a.shape[count:]
    if count <= 0 or math.prod(first) != math.prod(last):
        raise ShapeError(
            f"tensorinv: the first {ind} axes of {a.type} must have as many elements as the rest."
        )
    return rounded(inv(a.reshape(math.prod(first), math.prod(last))).reshape(last + first))


@operation
def tensorsolve(a: ArrayLike, b: ArrayLike, axes: Any = None) -> Array:
    """The `x` with `tensordot(a, x, x.ndim) = b`, once the `axes` of `a` are moved to the end."""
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
