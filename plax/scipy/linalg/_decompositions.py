"""Factorisations, with SciPy's conventions."""

from typing import Any

from plax import numpy as xp
from plax._core.array import Array, ArrayLike
from plax._core.coercion import as_ints, check_choice
from plax._core.operation import operation
from plax._linalg import factorisations as strict
from plax._linalg import reflections
from plax._linalg.matrices import (
    adjoint,
    as_matrix,
    identity_like,
    product,
    symmetrized,
    widened,
)
from plax._linalg.polar import unitary_factor
from plax.errors import ArgumentError, ShapeError
from plax.numpy.linalg import _decompositions as numpy_like

__all__ = [
    "cho_factor", "cholesky", "eigh", "eigh_tridiagonal", "hessenberg", "lu", "lu_factor", "polar",
    "qr", "qr_multiply", "schur", "svd",
]  # fmt: skip


@operation
def cholesky(
    a: ArrayLike, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Array:
    """The upper triangle `u` with `u.H @ u = a`, or its adjoint. Reads that triangle of `a`."""
    return numpy_like.cholesky(a, upper=not lower, symmetrize_input=False)


@operation
def cho_factor(
    a: ArrayLike, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Array, bool]:
    """`cholesky`, in the form that `cho_solve` takes."""
    return cholesky(a, lower), lower


@operation
def lu_factor(
    a: ArrayLike, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Array, ...]:
    """Both triangles in one matrix, and the pivots: the form that `lu_solve` takes."""
    return strict.factor("lu", a)


@operation
def lu(
    a: ArrayLike, permute_l: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Array, ...]:
    """`(p, l, u)` with `p @ l @ u = a`; or with `permute_l`, `(p @ l, u)`."""
    factors, _, order = strict.lu(a)
    height, rank = factors.shape[-2], min(factors.shape[-2:])
    lower = xp.tril(factors[..., :rank], -1) + xp.eye(height, rank, dtype=factors.dtype)
    upper = xp.triu(factors[..., :rank, :])
    p = (order[..., None, :] == xp.arange(height)[:, None]).astype(factors.dtype)
    return (product(p, lower), upper) if permute_l else (p, lower, upper)


@operation
def qr(
    a: ArrayLike,
    overwrite_a: bool = False,
    lwork: Any = None,
    mode: str = "full",
    pivoting: bool = False,
    check_finite: bool = True,
) -> tuple[Array, ...]:
    """`(q, r)`, without `q` in mode "r", and with `pivoting` the order of the columns too."""
    check_choice("qr", "mode", mode, ("full", "economic", "r"))
    if mode == "r":  # whose square `q` could be huge
        a, rounded = as_matrix("qr", a)
        _, r, *order = strict.qr(a, pivoting=pivoting, full_matrices=False)
        below = xp.zeros_like(a[..., r.shape[-2] :, :])
        return rounded(xp.concatenate([r, below], -2)), *order
    return strict.qr(a, pivoting=pivoting, full_matrices=mode == "full")


@operation
def qr_multiply(
    a: ArrayLike,
    c: ArrayLike,
    mode: str = "right",
    pivoting: bool = False,
    conjugate: bool = False,
    overwrite_a: bool = False,
    overwrite_c: bool = False,
) -> tuple[Array, ...]:
    """The economic `qr(a)`, with `c @ q` in the place of `q`; or on the "left", `q @ c`."""
    check_choice("qr_multiply", "mode", mode, ("right", "left"))
    (a, c), rounded = widened("qr_multiply", a, c)
    q, r, *order = strict.qr(a, pivoting=pivoting, full_matrices=False)
    q = xp.conj(q) if conjugate else q
    return rounded(product(c, q) if mode == "right" else product(q, c)), rounded(r), *order


@operation
def svd(
    a: ArrayLike,
    full_matrices: bool = True,
    compute_uv: bool = True,
    overwrite_a: bool = False,
    check_finite: bool = True,
    lapack_driver: str = "gesdd",
) -> Any:
    """`(u, s, vh)` with `u * s @ vh = a` and `s` falling; or without `compute_uv`, `s` alone."""
    return strict.svd(a, full_matrices=full_matrices, compute_uv=compute_uv)


def _inclusive(name: str, edges: Any, count: int) -> slice:
    """SciPy names a subset by its first and its last index."""
    ends = (0, count - 1) if edges is None else as_ints(edges, name)
    if edges is not None and (len(ends) != 2 or not 0 <= ends[0] <= ends[1] < count):
        raise ArgumentError(
            f"{name}: expected a first and a last index below {count}, got {edges}."
        )
    return slice(ends[0], ends[1] + 1)


@operation
def eigh(
    a: ArrayLike,
    b: ArrayLike | None = None,
    lower: bool = True,
    eigvals_only: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    turbo: bool = True,
    eigvals: tuple[int, int] | None = None,
    type: int = 1,
    check_finite: bool = True,
) -> Any:
    """The rising `w` and the columns `v` with `a @ v = w * (b @ v)`, for a positive definite `b`.

    `eigvals` is the first and the last index to keep.
    """
    check_choice("eigh", "type", type, [1])
    (a, *metric), rounded = widened("eigh", a, *([] if b is None else [b]))
    roots = [strict.cholesky(x) for x in metric]
    for root in roots:
        half = strict.triangular_solve(root, a, left_side=True, lower=True)
        a = strict.triangular_solve(root, adjoint(half), left_side=True, lower=True)
    w, *vectors = strict.factor("eigh", a, True, lower=bool(lower), vectors=not eigvals_only)
    kept = _inclusive("eigh", eigvals, w.shape[-1])
    if eigvals_only:
        return rounded(w[..., kept])
    v = vectors[0][..., kept]
    for root in roots:
        v = strict.triangular_solve(adjoint(root), v, left_side=True)
    return rounded(w[..., kept]), rounded(v)


@operation
def eigh_tridiagonal(
    d: ArrayLike,
    e: ArrayLike,
    *,
    eigvals_only: bool = False,
    select: str = "a",
    select_range: tuple[int, int] | None = None,
    tol: float | None = None,
    key: Any = None,
) -> Any:
    """`eigh` of the matrix with the diagonal `d`, and `e` below it. It is formed in full."""
    check_choice("eigh_tridiagonal", "select", select, ("a", "i"))
    (d, e), rounded = widened("eigh_tridiagonal", d, e)
    if d.ndim != 1 or e.shape != (d.size - 1,):
        raise ShapeError(
            f"eigh_tridiagonal: expected vectors of n and n - 1 elements, got {d.type} and "
            f"{e.type}."
        )
    below = xp.diag(e, -1)
    subset = select_range if select == "i" else None
    result = eigh(xp.diag(d) + below + adjoint(below), eigvals_only=eigvals_only, eigvals=subset)
    return rounded(result) if eigvals_only else tuple(map(rounded, result))


@operation
def schur(a: ArrayLike, output: str = "real") -> tuple[Array, ...]:
    """`(t, z)` with `z @ t @ z.H = a`. Only on the CPU, and without a derivative.

    `t` is upper triangular, but a "real" one has a 2 x 2 block for each complex pair of values.
    """
    check_choice("schur", "output", output, ("real", "complex"))
    a, rounded = as_matrix("schur", a)
    return tuple(map(rounded, strict.factor("schur", a + 0j if output == "complex" else a)))


@operation
def hessenberg(
    a: ArrayLike, *, calc_q: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Any:
    """`h`, with one diagonal below the main one; with `calc_q`, also `q` with `q @ h @ q.H = a`."""
    packed, taus = reflections.hessenberg(a)
    h = xp.triu(packed, -1)
    if not calc_q:
        return h
    rest = reflections.householder_product(packed[..., 1:, :-1], taus)
    return h, identity_like(h).at[..., 1:, 1:].set(rest)


@operation
def polar(
    a: ArrayLike,
    side: str = "right",
    *,
    method: str = "qdwh",
    eps: float | None = None,
    max_iterations: int | None = None,
) -> tuple[Array, Array]:
    """A unitary `u` and a positive semidefinite `p` with `u @ p = a`, or on the left `p @ u = a`.

    Either `method` uses the SVD.
    """
    check_choice("polar", "side", side, ("right", "left"))
    check_choice("polar", "method", method, ("qdwh", "svd"))
    a, rounded = as_matrix("polar", a)
    unitary = unitary_factor(a)
    stretch = product(adjoint(unitary), a) if side == "right" else product(a, adjoint(unitary))
    return rounded(unitary), rounded(symmetrized(stretch))
