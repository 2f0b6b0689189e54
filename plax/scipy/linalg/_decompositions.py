"""Factorisations, with SciPy's conventions."""

from __future__ import annotations

from typing import Any

from plax import numpy as xp
from plax._core.array import Array, ArrayLike
from plax._core.operation import operation
from plax._core.static_arguments import as_ints, check_choice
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
    """The Cholesky factor of a Hermitian, positive definite matrix: by default, the upper one.

    Args:
        a: A square matrix, or a stack of them in the last two axes. Only the triangle that `lower`
            names is read.
        lower: Whether to give the lower triangular `l` with `l @ l.H = a`, and not the upper
            triangular `u` with `u.H @ u = a`. `.H` is the conjugate transpose.
        overwrite_a, check_finite: Ignored: no operand is overwritten, or checked for NaN.

    Returns:
        The factor, with zeros in its other triangle. It has NaNs unless `a` is positive definite.

    Examples:
        >>> import plax.numpy as np
        >>> from plax.scipy import linalg
        >>> print(linalg.cholesky(np.array([[4.0, 2.0], [2.0, 10.0]])))
        [[2. 1.]
         [0. 3.]]
    """
    return numpy_like.cholesky(a, upper=not lower, symmetrize_input=False)


@operation
def cho_factor(
    a: ArrayLike, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Array, bool]:
    """The Cholesky factor of a positive definite matrix, in the form that `cho_solve` takes.

    Args:
        a: A square matrix, or a stack of them in the last two axes. Only the triangle that `lower`
            names is read.
        lower: Whether the factor is the lower triangular one, and not the upper.
        overwrite_a, check_finite: Ignored: no operand is overwritten, or checked for NaN.

    Returns:
        `(cholesky(a, lower), lower)`.
    """
    return cholesky(a, lower), lower


@operation
def lu_factor(
    a: ArrayLike, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Array, ...]:
    """The LU factorisation with partial pivoting, in the packed form that `lu_solve` takes.

    Args:
        a: A matrix of shape `(..., m, n)`.
        overwrite_a, check_finite: Ignored: no operand is overwritten, or checked for NaN.

    Returns:
        `(lu, piv)`. `lu` has `u` in its upper triangle, and below that `l` without its diagonal of
        ones. `piv` has `min(m, n)` int32 pivots: row `i`, in turn, changed places with row
        `piv[i]`.
    """
    return strict.factor("lu", a)


@operation
def lu(
    a: ArrayLike, permute_l: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Array, ...]:
    """The LU factorisation with partial pivoting, `a = p @ l @ u`.

    Args:
        a: A matrix of shape `(..., m, n)`.
        permute_l: Whether to multiply `p` into `l`.
        overwrite_a, check_finite: Ignored: no operand is overwritten, or checked for NaN.

    Returns:
        `(p, l, u)`, or with `permute_l`, `(p @ l, u)`. With `k = min(m, n)`, `p` is an `m` by `m`
        permutation matrix, `l` is `m` by `k` and lower triangular with ones on its diagonal, and
        `u` is `k` by `n` and upper triangular.
    """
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
    lwork: int | None = None,
    mode: str = "full",
    pivoting: bool = False,
    check_finite: bool = True,
) -> tuple[Array, ...]:
    """The factorisation `a = q @ r`, with orthonormal columns in `q` and an upper triangle `r`.

    Args:
        a: A matrix of shape `(..., m, n)`.
        overwrite_a, lwork, check_finite: Ignored.
        mode: "full" gives a square `q`, and `r` in the shape of `a`. "economic" keeps only
            `min(m, n)` columns of `q` and rows of `r`. "r" gives the full `r` without `q`.
        pivoting: Whether to reorder the columns so that the diagonal of `r` falls in magnitude.

    Returns:
        `(q, r)`, or `(r,)` in mode "r". With `pivoting`, the integers `p` follow, and
        `q @ r = a[:, p]`.
    """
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
    """The product of a matrix with the `q` of the economic factorisation `a = q @ r`.

    Args:
        a: A matrix of shape `(..., m, n)`.
        c: The matrix or vector to multiply with `q`, which is `m` by `min(m, n)`.
        mode: The side on which `q` stands: "right" for `c @ q`, or "left" for `q @ c`.
        pivoting: Whether to reorder the columns of `a`, as `qr` does.
        conjugate: Whether to multiply by the complex conjugate of `q`, which is not transposed.
        overwrite_a, overwrite_c: Ignored: no operand is overwritten.

    Returns:
        `(product, r)`, and with `pivoting` the order of the columns too.
    """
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
    """The singular value decomposition, `a = u @ diag(s) @ vh`.

    Args:
        a: A matrix of shape `(..., m, n)`.
        full_matrices: Whether `u` and `vh` are square. Otherwise they have only the `min(m, n)`
            columns and rows that meet `s`.
        compute_uv: Whether to find the singular vectors too.
        overwrite_a, check_finite, lapack_driver: Ignored.

    Returns:
        `(u, s, vh)`, or without `compute_uv`, `s` alone. `s` has the `min(m, n)` singular values,
        largest first. The columns of `u` and the rows of `vh` are orthonormal.
    """
    return strict.svd(a, full_matrices=full_matrices, compute_uv=compute_uv)


def _inclusive_slice(name: str, edges: tuple[int, int] | None, count: int) -> slice:
    """The slice from the first index in `edges` to the last, which it includes. None takes all."""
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
    """The eigenvalues and eigenvectors of a Hermitian matrix: `a @ v = w * (b @ v)`.

    Args:
        a: A square matrix, or a stack of them in the last two axes. Its Hermitian part is used, so
            both triangles count, where SciPy reads only one.
        b: A Hermitian, positive definite matrix of the same size. None means the identity.
        lower: Which triangle of that Hermitian part the solver is given. It can change only the
            rounding, and the choice among equally valid eigenvectors.
        eigvals_only: Whether to leave out the eigenvectors.
        overwrite_a, overwrite_b, turbo, check_finite: Ignored.
        eigvals: The first and the last index of the eigenvalues to keep, as Python ints. None keeps
            all.
        type: Must be 1. SciPy's problems 2 and 3 are not supported.

    Returns:
        `(w, v)`, or with `eigvals_only`, `w` alone. `w` is real and rises. Column `i` of `v`
        belongs to `w[i]`, and `v.H @ b @ v` is the identity.

    Examples:
        >>> import plax.numpy as np
        >>> from plax.scipy import linalg
        >>> print(linalg.eigh(np.array([[2.0, 1.0], [1.0, 2.0]]), eigvals_only=True).round(3))
        [1. 3.]
    """
    check_choice("eigh", "type", type, [1])
    factor_b = None
    if b is None:
        (a,), rounded = widened("eigh", a)
    else:
        # With b = L @ L.H, this is the standard problem for inv(L) @ a @ inv(L.H), in L.H @ v.
        (a, b), rounded = widened("eigh", a, b)
        factor_b = strict.cholesky(b)
        half = strict.triangular_solve(factor_b, a, left_side=True, lower=True)
        a = strict.triangular_solve(factor_b, adjoint(half), left_side=True, lower=True)
    w, *vectors = strict.factor("eigh", a, True, lower=bool(lower), vectors=not eigvals_only)
    kept = _inclusive_slice("eigh", eigvals, w.shape[-1])
    if eigvals_only:
        return rounded(w[..., kept])
    v = vectors[0][..., kept]
    if factor_b is not None:
        v = strict.triangular_solve(adjoint(factor_b), v, left_side=True)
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
    key: Array | None = None,
) -> Any:
    """The eigenvalues and eigenvectors of a Hermitian tridiagonal matrix.

    The matrix is formed in full, so this costs as much as `eigh`.

    Args:
        d: The diagonal, a vector of `n` elements.
        e: The `n - 1` elements below the diagonal. Their conjugates are above it.
        eigvals_only: Whether to leave out the eigenvectors.
        select: "a" for all eigenvalues, or "i" for those in `select_range`. SciPy's "v" is refused,
            as the shape of its result would depend on the values.
        select_range: With "i", the first and the last index to keep, as Python ints.
        tol, key: Ignored: the method has no tolerance, and draws no random numbers.

    Returns:
        `(w, v)`, with the rising eigenvalues in `w` and the eigenvectors as the columns of `v`; or
        with `eigvals_only`, `w` alone.
    """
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
    """The Schur decomposition `a = z @ t @ z.H`. Only on the CPU, and without a derivative.

    Args:
        a: A square matrix, or a stack of them in the last two axes.
        output: "real" keeps the factors of a real matrix real, and "complex" makes them complex.

    Returns:
        `(t, z)`, where `z` is unitary and `t` is upper triangular, with the eigenvalues on its
        diagonal. A real `t` has a 2 by 2 block there for each pair of complex eigenvalues.
    """
    check_choice("schur", "output", output, ("real", "complex"))
    a, rounded = as_matrix("schur", a)
    return tuple(map(rounded, strict.factor("schur", a + 0j if output == "complex" else a)))


@operation
def hessenberg(
    a: ArrayLike, *, calc_q: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Any:
    """The Hessenberg form `h` with `a = q @ h @ q.H`, which is zero below its subdiagonal.

    Args:
        a: A square matrix, or a stack of them in the last two axes.
        calc_q: Whether to return the unitary `q` too.
        overwrite_a, check_finite: Ignored: no operand is overwritten, or checked for NaN.

    Returns:
        `h`, or with `calc_q`, `(h, q)`. Both have the shape of `a`.
    """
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
    """The polar decomposition of a matrix, into a unitary factor and a positive semidefinite one.

    Args:
        a: A matrix of shape `(..., m, n)`.
        side: Where the positive factor stands: "right" for `a = u @ p`, or "left" for `a = p @ u`.
        method: "qdwh" or "svd". Both use the singular value decomposition.
        eps, max_iterations: Ignored.

    Returns:
        `(u, p)`. `u` has the shape of `a`, and orthonormal columns, or rows if it is wide. `p` is
        Hermitian: `n` by `n` on the right, and `m` by `m` on the left.
    """
    check_choice("polar", "side", side, ("right", "left"))
    check_choice("polar", "method", method, ("qdwh", "svd"))
    a, rounded = as_matrix("polar", a)
    unitary = unitary_factor(a)
    positive = product(adjoint(unitary), a) if side == "right" else product(a, adjoint(unitary))
    return rounded(unitary), rounded(symmetrized(positive))
