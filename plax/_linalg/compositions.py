"""Products and solvers that are made of other operations."""

import functools
from typing import Any

from plax import lax
from plax import numpy as xp
from plax._core.array import Array, ArrayLike
from plax._core.operation import operation
from plax._linalg.factorisations import qr
from plax._linalg.matrices import product, widened
from plax._transforms.jit.jit import jit
from plax.errors import ShapeError
from txpr.primitives.linalg.factorisation import check_matrix

__all__ = ["cholesky_update", "symmetric_product", "tridiagonal_solve"]


@operation
def cholesky_update(r_matrix: ArrayLike, w_vector: ArrayLike) -> Array:
    """The upper Cholesky factor of `r.T @ r + outer(w, w)`."""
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
    """`alpha * a @ a.T + beta * c`; with `symmetrize_output`, its lower triangle mirrored."""
    (a, c), rounded = widened("symmetric_product", a_matrix, c_matrix)
    check_matrix("symmetric_product", a.type)
    result = alpha * product(a, a.mT) + beta * c
    return rounded(xp.tril(result) + xp.tril(result, -1).mT if symmetrize_output else result)


@operation
def tridiagonal_solve(
    dl: ArrayLike, d: ArrayLike, du: ArrayLike, b: ArrayLike, *, perturb_singular: bool = False
) -> Array:
    """Solve `a @ x = b`, where row `i` of `a` has `dl[i], d[i], du[i]` around the diagonal.

    With `perturb_singular`, a pivot that is lost in rounding is replaced by a tiny one.
    """
    (*bands, b), rounded = widened("tridiagonal_solve", dl, d, du, b)
    if b.ndim < 2 or any(band.shape != b.shape[:-1] for band in bands):
        raise ShapeError(
            f"tridiagonal_solve: the diagonals {', '.join(str(x.type) for x in bands)} must have "
            f"the shape of the right-hand side {b.type} without its last axis."
        )
    return rounded(_sweep(*bands, b, bool(perturb_singular)) if b.size else b)


@functools.partial(jit, static_argnums=4)
def _sweep(dl: Array, d: Array, du: Array, b: Array, perturb: bool) -> Array:
    """Gaussian elimination with pivoting. A row is three coefficients and a right-hand side."""
    bands = dl.at[..., 0].set(0), d, du.at[..., -1].set(0)
    rows = [xp.moveaxis(x, -2, 0) for x in (*(band[..., None] for band in bands), b)]
    zero = xp.zeros_like(rows[0][0])
    info, largest = xp.finfo(b.dtype), abs(xp.concatenate(rows[:3])).max(0)
    least = xp.maximum(info.eps * xp.where(largest == 0, 1, largest), info.tiny)

    def usable(pivot: Array) -> Array:
        return xp.where(abs(pivot) < least, least, pivot) if perturb else pivot

    def eliminate(current: Any, following: Any) -> Any:
        is_larger = abs(following[0]) > abs(current[0])
        pairs = list(zip(following, current, strict=True))
        pivot = [xp.where(is_larger, x, y) for x, y in pairs]
        other = [xp.where(is_larger, y, x) for x, y in pairs]
        multiple = other[0] / usable(pivot[0])
        first, second, side = (x - multiple * y for x, y in zip(other[1:], pivot[1:], strict=True))
        return [first, second, zero, side], pivot

    def substitute(known: Any, row: Any) -> Any:
        x = (row[3] - row[1] * known[0] - row[2] * known[1]) / usable(row[0])
        return (x, known[0]), x

    top = [rows[1][0], rows[2][0], zero, rows[3][0]]
    bottom, upper = lax.scan(eliminate, top, [x[1:] for x in rows])
    last = bottom[3] / usable(bottom[0])
    _, rest = lax.scan(substitute, (last, xp.zeros_like(last)), upper, reverse=True)
    return xp.moveaxis(xp.concatenate([rest, last[None]]), 0, -2)
