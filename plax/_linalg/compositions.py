"""Products and solvers that are made of other operations."""

from __future__ import annotations

from plax import numpy as xp
from plax._core.array import Array, ArrayLike
from plax._core.dispatch import apply, apply_composition
from plax._core.operation import operation
from plax._linalg.factorisations import qr
from plax._linalg.matrices import product, widened
from plax._transforms.jit.jit import jit
from plax.errors import ShapeError
from txpr.primitive import PRIMITIVES
from txpr.primitives.linalg.factorisation import check_matrix
from txpr.primitives.linalg.tridiagonal import by_elimination
from txpr.values import Value

__all__ = ["cholesky_update", "symmetric_product", "tridiagonal_solve"]


@operation
def cholesky_update(r_matrix: ArrayLike, w_vector: ArrayLike) -> Array:
    """The upper Cholesky factor of `r.T @ r + outer(w, w)`, from the factor `r`.

    It is found by a QR factorisation, so it costs about as much as factoring afresh, but never
    forms the product.

    Args:
        r_matrix: Upper triangles of shape `(..., n, n)`. What is below the diagonal is not read.
        w_vector: Vectors of shape `(..., n)`. For complex numbers, the matrix that is factored is
            `r.conj().T @ r + outer(w.conj(), w)`.

    Returns:
        An upper triangle with the shape of `r_matrix`, whose diagonal is not negative.
    """
    (r, w), rounded = widened("cholesky_update", r_matrix, w_vector)
    check_matrix("cholesky_update", r.type, square=True)
    if w.shape != r.shape[:-1]:
        raise ShapeError(f"cholesky_update: {w.type} is not a row for {r.type}.")
    _, root = qr(xp.concatenate([xp.triu(r), w[..., None, :]], -2), full_matrices=False)
    return rounded(xp.where(xp.diagonal(root, 0, -2, -1).real[..., None] < 0, -root, root))


@operation
def symmetric_product(
    a_matrix: ArrayLike,
    c_matrix: ArrayLike,
    *,
    alpha: float = 1.0,
    beta: float = 0.0,
    symmetrize_output: bool = False,
) -> Array:
    """The symmetric rank-k update `alpha * a @ a.T + beta * c`, in full precision.

    Args:
        a_matrix: Matrices of shape `(..., n, k)`. Complex ones are not conjugated.
        c_matrix: Matrices of shape `(..., n, n)`.
        alpha: The factor of the product.
        beta: The factor of `c_matrix`.
        symmetrize_output: Whether to mirror the lower triangle of the result into the upper.

    Returns:
        An array of shape `(..., n, n)`. Both triangles are always computed.
    """
    (a, c), rounded = widened("symmetric_product", a_matrix, c_matrix)
    check_matrix("symmetric_product", a.type)
    result = alpha * product(a, a.mT) + beta * c
    return rounded(xp.tril(result) + xp.tril(result, -1).mT if symmetrize_output else result)


@operation
def tridiagonal_solve(
    dl: ArrayLike, d: ArrayLike, du: ArrayLike, b: ArrayLike, *, perturb_singular: bool = False
) -> Array:
    """Solve `a @ x == b` for a tridiagonal matrix, by Gaussian elimination with partial pivoting.

    Row `i` of `a` has `dl[i], d[i], du[i]` around the diagonal.

    Args:
        dl: The diagonal below the main one, of shape `(..., n)`. Its first element is not read.
        d: The main diagonal, of the same shape.
        du: The diagonal above it, of the same shape. Its last element is not read.
        b: Right-hand sides of shape `(..., n, k)`.
        perturb_singular: Whether a pivot that is lost in rounding is replaced by a tiny one, as
            inverse iteration needs. Otherwise a singular matrix gives infinities or NaN.

    Returns:
        The solution `x`, with the shape of `b`.
    """
    (*bands, b), rounded = widened("tridiagonal_solve", dl, d, du, b)
    if not perturb_singular or not b.size:
        return rounded(apply("tridiagonal_solve", *bands, b))
    PRIMITIVES["tridiagonal_solve"].infer_types([x.type for x in (*bands, b)], ())
    return rounded(_solve_perturbed(*bands, b))


@jit
def _solve_perturbed(dl: Array, d: Array, du: Array, b: Array) -> Array:
    def solve(dl: Value, d: Value, du: Value, b: Value) -> list[Value]:
        return [by_elimination(dl, d, du, b, perturb=True)]

    return apply_composition(solve, dl, d, du, b)[0]
