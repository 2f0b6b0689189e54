"""Square linear systems, inverses and determinants."""

from __future__ import annotations

from collections.abc import Callable

from plax import lax
from plax import numpy as xp
from plax._core.array import Array, ArrayLike
from plax._core.operation import operation
from plax._core.promotion import broadcast, check_mixing
from plax._core.static_arguments import check_choice
from plax._linalg.factorisations import lu_pivots_to_permutation
from plax._linalg.matrices import adjoint, check_system, conjugate, solved, widened
from plax.errors import ShapeError
from plax.numpy.linalg import _determinants, _solving
from plax.scipy.linalg._decompositions import cholesky

__all__ = ["cho_solve", "det", "inv", "lu_solve", "solve", "solve_triangular"]

_STRUCTURES = ("gen", "general", "sym", "symmetric", "her", "hermitian", "pos", "positive definite")


def _as_columns(
    name: str, a: ArrayLike, b: ArrayLike
) -> tuple[Array, Array, Callable[[Array], Array]]:
    """`a`, `b` as a matrix, and a function that gives a solution the rank and dtype of `b`."""
    (a, b), rounded = widened(name, a, b)
    is_vector = b.ndim == 1 or (b.ndim == a.ndim - 1 and b.shape[-1:] == a.shape[-1:])
    check_system(name, a, b, -1 if is_vector else -2)
    return (a, b[..., None], lambda x: rounded(x[..., 0])) if is_vector else (a, b, rounded)


def _transposition(name: str, trans: int | str) -> dict[str, bool]:
    """SciPy's `trans` as the flags of `_substitute`."""
    check_choice(name, "trans", trans, (0, 1, 2, "N", "T", "C"))
    return {"transpose_a": trans not in (0, "N"), "conjugate_a": trans in (2, "C")}


@operation
def solve_triangular(
    a: ArrayLike,
    b: ArrayLike,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    debug: bool | None = None,
    check_finite: bool = True,
) -> Array:
    """Solve `a @ x = b` for a triangular `a`, by substitution.

    Args:
        a: A square matrix, or a stack of them in the last two axes. Only the triangle that `lower`
            names is read.
        b: One vector of shape `(n,)`, columns of shape `(..., n, k)`, or vectors of shape
            `(..., n)` with one axis fewer than the matrix. Stacks are broadcast.
        trans: 0 or "N" solves with `a`, 1 or "T" with its transpose, and 2 or "C" with its
            conjugate transpose.
        lower: Whether `a` is lower triangular, and not upper.
        unit_diagonal: Whether to take the diagonal to be ones, without reading it.
        overwrite_b, debug, check_finite: Ignored.

    Returns:
        `x`, with a vector or a column for each one of `b`. A zero on the diagonal gives infinities
        or NaNs.

    Examples:
        >>> import plax.numpy as np
        >>> from plax.scipy import linalg
        >>> a = np.array([[2.0, 0.0], [1.0, 1.0]])
        >>> print(linalg.solve_triangular(a, np.array([2.0, 4.0]), lower=True))
        [1. 3.]
    """
    a, b, restored = _as_columns("solve_triangular", a, b)
    transposition = _transposition("solve_triangular", trans)
    return restored(_substitute(a, b, lower, unit_diagonal, **transposition))


def _substitute(
    a: Array, b: Array, lower: bool, unit: bool, transpose_a: bool, conjugate_a: bool
) -> Array:
    """Solve a triangular system for the columns of `b`. `unit` takes the diagonal to be ones."""
    flags = {"lower": bool(lower), "unit": bool(unit), "transposed": transpose_a}
    return solved("triangular_solve", [conjugate(a) if conjugate_a else a], b, **flags)


@operation
def cho_solve(
    c_and_lower: tuple[ArrayLike, bool],
    b: ArrayLike,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Array:
    """Solve `a @ x = b`, given the Cholesky factor of `a`.

    Args:
        c_and_lower: What `cho_factor(a)` returns: the factor, and a Python bool that says whether
            it is the lower one.
        b: One vector of shape `(n,)`, columns of shape `(..., n, k)`, or vectors of shape
            `(..., n)` with one axis fewer than the matrix. Stacks are broadcast.
        overwrite_b, check_finite: Ignored: no operand is overwritten, or checked for NaN.

    Returns:
        `x`, with a vector or a column for each one of `b`.

    Examples:
        >>> import plax.numpy as np
        >>> from plax.scipy import linalg
        >>> factor = linalg.cho_factor(np.array([[4.0, 2.0], [2.0, 5.0]]))
        >>> print(linalg.cho_solve(factor, np.array([8.0, 12.0])))
        [1. 2.]
    """
    factor, lower = c_and_lower
    factor, x, restored = _as_columns("cho_solve", factor, b)
    for is_adjoint in (not lower, bool(lower)):
        x = _substitute(factor, x, lower, False, is_adjoint, is_adjoint)
    return restored(x)


@operation
def lu_solve(
    lu_and_piv: tuple[ArrayLike, ArrayLike],
    b: ArrayLike,
    trans: int = 0,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Array:
    """Solve `a @ x = b`, given the LU factorisation of a square `a`.

    Args:
        lu_and_piv: What `lu_factor(a)` returns: the packed factors and the pivots.
        b: One vector of shape `(n,)`, columns of shape `(..., n, k)`, or vectors of shape
            `(..., n)` with one axis fewer than the matrix. Stacks are broadcast.
        trans: 0 or "N" solves with `a`, 1 or "T" with its transpose, and 2 or "C" with its
            conjugate transpose.
        overwrite_b, check_finite: Ignored: no operand is overwritten, or checked for NaN.

    Returns:
        `x`, with a vector or a column for each one of `b`. A singular `a` gives infinities or NaNs.
    """
    factors, x, restored = _as_columns("lu_solve", lu_and_piv[0], b)
    transposition = _transposition("lu_solve", trans)
    order = lu_pivots_to_permutation(lu_and_piv[1], factors.shape[-1])
    if order.shape != factors.shape[:-1]:
        raise ShapeError(f"lu_solve: the pivots are not those of the factors {factors.type}.")

    def reordered(x: Array, order: Array) -> Array:
        x, order = xp.broadcast_arrays(x, order[..., None])
        return xp.take_along_axis(x, order[..., :1], -2)

    is_transposed = transposition["transpose_a"]
    x = x if is_transposed else reordered(x, order)
    for lower in (not is_transposed, is_transposed):
        x = _substitute(factors, x, lower, lower, **transposition)
    return restored(reordered(x, xp.argsort(order)) if is_transposed else x)


@operation
def solve(
    a: ArrayLike,
    b: ArrayLike,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    debug: bool = False,
    check_finite: bool = True,
    assume_a: str = "gen",
) -> Array:
    """Solve `a @ x = b` for a square `a`.

    Args:
        a: A square matrix, or a stack of them in the last two axes.
        b: One vector of shape `(n,)`, or columns of shape `(..., n, k)`. Stacks are broadcast. For
            a stack of vectors, pass `b[..., None]`.
        lower: For a positive definite `a`, whether its lower triangle is factorised, and not the
            upper.
        overwrite_a, overwrite_b, debug, check_finite: Ignored.
        assume_a: "pos" or "positive definite" uses the Cholesky factor, which is cheaper. "gen",
            "sym", "her" and their long forms "general", "symmetric" and "hermitian" all use the LU
            factorisation of the whole matrix.

    Returns:
        `x`, with a vector or a column for each one of `b`. It has infinities or NaNs if `a` is
        singular, or is wrongly said to be positive definite.

    Examples:
        >>> import plax.numpy as np
        >>> from plax.scipy import linalg
        >>> print(linalg.solve(np.array([[2.0, 1.0], [0.0, 4.0]]), np.array([4.0, 8.0])))
        [1. 2.]
    """
    check_choice("solve", "assume_a", assume_a, _STRUCTURES)
    if not assume_a.startswith("pos"):
        check_mixing("solve", (a, b))
        return _solving.solve(a, b)
    a, b, restored = _as_columns("solve", a, b)
    # Rescaled, the Cholesky factors are LU factors, and the derivative need not go through them.
    factor = cholesky(lax.stop_gradient(a), lower)
    factor = factor if lower else adjoint(factor)
    pivots = xp.diagonal(factor, 0, -2, -1)[..., None, :]
    factors = xp.tril(factor / pivots, -1) + adjoint(factor * pivots)
    order = broadcast(xp.arange(a.shape[-1], dtype="int32"), a.shape[:-1])
    return restored(solved("lu_solve", [a, factors, order], b))


@operation
def inv(a: ArrayLike, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    """The inverse of a square matrix. To multiply by it, `solve` is faster and more accurate.

    Args:
        a: A square matrix, or a stack of them in the last two axes.
        overwrite_a, check_finite: Ignored: no operand is overwritten, or checked for NaN.

    Returns:
        A matrix with the shape of `a`. A singular `a` gives infinities or NaNs.
    """
    return _solving.inv(a)


@operation
def det(a: ArrayLike, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    """The determinant of a square matrix.

    Args:
        a: A square matrix, or a stack of them in the last two axes.
        overwrite_a, check_finite: Ignored: no operand is overwritten, or checked for NaN.

    Returns:
        A number for each matrix. If it may overflow, use `plax.numpy.linalg.slogdet`.
    """
    return _determinants.det(a)
