"""The primitives of linear algebra. The choice of an algorithm is accepted, and left to plax."""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any

from plax._core.array import Array, ArrayLike
from plax._core.coercion import as_array
from plax._core.dispatch import apply, apply_all
from plax._core.operation import operation
from plax._core.promotion import cast
from plax._core.static_arguments import as_int, as_ints
from plax._linalg.matrices import as_matrix, check_system, conjugate, solved, symmetrized, widened
from plax.errors import ArgumentError
from txpr.primitives.checks import check_indices
from txpr.types import I32

__all__ = [
    "EigImplementation", "EighImplementation", "SvdAlgorithm", "cholesky", "eig", "eigh", "lu",
    "lu_pivots_to_permutation", "qr", "schur", "svd", "triangular_solve",
]  # fmt: skip

EigImplementation = enum.Enum(
    "EigImplementation", {"CUSOLVER": "cusolver", "MAGMA": "magma", "LAPACK": "lapack"}
)
EighImplementation = enum.Enum(
    "EighImplementation", {"QR": "qr", "JACOBI": "jacobi", "QDWH": "qdwh"}
)
SvdAlgorithm = enum.Enum(
    "SvdAlgorithm",
    {
        "DEFAULT": "default",
        "QR": "QR",
        "JACOBI": "Jacobi",
        "POLAR": "polar",
        "DIVIDE_AND_CONQUER": "divide_and_conquer",
    },
)


def factor(
    name: str, a: ArrayLike, symmetrize: bool = False, **params: bool | str
) -> tuple[Array, ...]:
    """Apply the factorisation primitive `name` to `a`, or if `symmetrize` to its Hermitian part."""
    x, rounded = as_matrix(name, a, square=symmetrize)
    return tuple(map(rounded, apply_all(name, [symmetrized(x) if symmetrize else x], (), params)))


def _subset(name: str, subset: tuple[int, int] | None, values: Array) -> slice:
    """The slice of the last axis of `values` that the user's `subset_by_index` asks for."""
    count = values.shape[-1]
    edges = (0, count) if subset is None else as_ints(subset, name)
    if len(edges) != 2 or not 0 <= edges[0] <= edges[1] <= count:
        raise ArgumentError(
            f"{name}: subset_by_index must be a start and a stop from 0 to {count}, got {subset}."
        )
    return slice(*edges)


@operation
def cholesky(x: ArrayLike, *, symmetrize_input: bool = True) -> Array:
    """The Cholesky factor of `x`: the lower triangle `l` with `l @ l.conj().mT == x`.

    Args:
        x: Hermitian positive definite matrices, of shape `(..., n, n)`.
        symmetrize_input: Whether to factor the mean of `x` and its conjugate transpose. If False,
            only the lower triangle is read.

    Returns:
        An array with the shape of `x`, and zeros above the diagonal. For a matrix that is not
        positive definite, the lower triangle is NaN.

    Examples:
        >>> from plax import lax, numpy as np
        >>> print(lax.linalg.cholesky(np.array([[4.0, 2.0], [2.0, 10.0]])))
        [[2. 0.]
         [1. 3.]]
    """
    return factor("cholesky", x, symmetrize_input)[0]


@operation
def lu(x: ArrayLike) -> tuple[Array, Array, Array]:
    """The LU factorisation with partial pivoting: `x[permutation] == l @ u`.

    Args:
        x: Matrices of shape `(..., m, n)`. They may be singular.

    Returns:
        `(lu, pivots, permutation)`. `lu` has the shape of `x`, and holds `u` on and above the
        diagonal, and below it `l` without its diagonal of ones. `pivots` says, for each of the
        `min(m, n)` steps, with which row that step's row was swapped. `permutation` is the order of
        all `m` rows after the swaps. Both are int32, and count from 0.

    Examples:
        >>> from plax import lax, numpy as np
        >>> lu, pivots, permutation = lax.linalg.lu(np.array([[1.0, 3.0], [2.0, 4.0]]))
        >>> print(lu, pivots, permutation)
        [[2.  4. ]
         [0.5 1. ]] [1 1] [1 0]
    """
    factors, pivots = factor("lu", x)
    return factors, pivots, lu_pivots_to_permutation(pivots, factors.shape[-2])


@operation
def lu_pivots_to_permutation(pivots: ArrayLike, permutation_size: int) -> Array:
    """The order of the rows after the swaps of an LU factorisation.

    Args:
        pivots: Integers of shape `(..., k)`. For each `i` in turn, row `i` is swapped with row
            `pivots[..., i]`.
        permutation_size: The number of rows, at least `k`. It is static under `jit`.

    Returns:
        An int32 array of shape `(..., permutation_size)`, with the original index of each row.
    """
    name = "lu_pivots_to_permutation"
    pivots = as_array(pivots, name)
    check_indices(name, pivots.type)
    return apply("pivots_to_permutation", cast(pivots, I32), size=as_int(permutation_size, name))


@operation
def qr(
    x: ArrayLike,
    *,
    pivoting: bool = False,
    full_matrices: bool = True,
    use_magma: bool | None = None,
) -> tuple[Array, ...]:
    """The QR factorisation `x == q @ r`, into orthonormal columns and an upper triangle.

    Args:
        x: Matrices of shape `(..., m, n)`.
        pivoting: Whether to reorder the columns so that the diagonal of `r` falls in magnitude,
            which reveals the rank.
        full_matrices: If True, `q` is `m` by `m` and `r` is `m` by `n`. If False, they are `m` by
            `k` and `k` by `n`, where `k = min(m, n)`.
        use_magma: Ignored.

    Returns:
        `(q, r)`, or with `pivoting`, `(q, r, p)`, where `p` is an int32 order of the columns with
        `x[:, p] == q @ r`. The diagonal of `r` may be negative.
    """
    mode = "complete" if full_matrices else "reduced"
    return factor("qr", x, mode=mode, pivoting=bool(pivoting))


@operation
def eigh(
    x: ArrayLike,
    *,
    lower: bool = True,
    symmetrize_input: bool = True,
    sort_eigenvalues: bool = True,
    subset_by_index: tuple[int, int] | None = None,
    implementation: EighImplementation | None = None,
) -> tuple[Array, Array]:
    """The eigenvectors and eigenvalues of a Hermitian or real symmetric matrix, in that order.

    `plax.numpy.linalg.eigh` gives them the other way round. The vectors of tied eigenvalues have
    NaN derivatives.

    Args:
        x: Matrices of shape `(..., n, n)`.
        lower: Whether the lower triangle is read, or the upper. It matters only without
            `symmetrize_input`.
        symmetrize_input: Whether to use the mean of `x` and its conjugate transpose.
        sort_eigenvalues: Ignored, since they are always sorted.
        subset_by_index: A range `(start, stop)` of the eigenvalues to keep, counted from the least.
            All are computed.
        implementation: Ignored.

    Returns:
        `(v, w)`: orthonormal eigenvectors as the columns of `v`, and the real eigenvalues `w` in
        rising order, with `x @ v == v * w`.
    """
    w, v = factor("eigh", x, symmetrize_input, lower=bool(lower))
    if subset_by_index is None:
        return v, w
    kept = _subset("eigh", subset_by_index, w)
    return v[..., kept], w[..., kept]


@operation
def svd(
    x: ArrayLike,
    *,
    full_matrices: bool = True,
    compute_uv: bool = True,
    subset_by_index: tuple[int, int] | None = None,
    algorithm: SvdAlgorithm | None = None,
) -> Any:
    """The singular value decomposition `x == u @ diag(s) @ vh`.

    The vectors of tied singular values have NaN derivatives.

    Args:
        x: Matrices of shape `(..., m, n)`.
        full_matrices: If True, `u` is `m` by `m` and `vh` is `n` by `n`. If False, they are `m` by
            `k` and `k` by `n`, where `k = min(m, n)`.
        compute_uv: Whether to compute the vectors, or only the values.
        subset_by_index: A range `(start, stop)` of the singular values to keep, with their vectors,
            counted from the greatest. All are computed.
        algorithm: Ignored.

    Returns:
        `(u, s, vh)`, or without `compute_uv`, `s` alone. `s` holds the `k` real singular values in
        falling order. The columns of `u` and the rows of `vh` are orthonormal.
    """
    s, *bases = factor("svd", x, vectors=bool(compute_uv), full=bool(full_matrices and compute_uv))
    kept = _subset("svd", subset_by_index, s)
    if kept != slice(0, s.shape[-1]):
        s, bases = s[..., kept], bases and [bases[0][..., kept], bases[1][..., kept, :]]
    return (bases[0], s, bases[1]) if compute_uv else s


@operation
def eig(
    x: ArrayLike,
    *,
    compute_left_eigenvectors: bool = True,
    compute_right_eigenvectors: bool = True,
    enable_eigvec_derivs: bool = False,
    implementation: EigImplementation | None = None,
    use_magma: bool | None = None,
) -> list[Array]:
    """The eigenvalues and eigenvectors of any square matrix. It does not run on a TPU.

    Each vector has length 1 and a real largest element, and its derivative keeps it so.

    Args:
        x: Matrices of shape `(..., n, n)`.
        compute_left_eigenvectors: Whether to give the columns `u` with
            `u.conj() @ x == w * u.conj()`.
        compute_right_eigenvectors: Whether to give the columns `v` with `x @ v == w * v`.
        enable_eigvec_derivs: Ignored, since the vectors always have derivatives.
        implementation, use_magma: Ignored.

    Returns:
        A list of the eigenvalues, in no particular order, and then the left and the right
        eigenvectors that were asked for. All are complex, even for a real `x`.
    """
    left, right = bool(compute_left_eigenvectors), bool(compute_right_eigenvectors)
    return list(factor("eig", x, left=left, right=right))


@operation
def schur(
    x: ArrayLike,
    *,
    compute_schur_vectors: bool = True,
    sort_eig_vals: bool = False,
    select_callable: Callable[..., object] | None = None,
) -> list[Array]:
    """The Schur decomposition `x == z @ t @ z.conj().mT`, with a unitary `z` and a triangular `t`.

    It runs only on the CPU, and has no derivative.

    Args:
        x: Matrices of shape `(..., n, n)`.
        compute_schur_vectors: Whether to give `z` too.
        sort_eig_vals, select_callable: Must keep their defaults: the eigenvalues cannot be sorted.

    Returns:
        The list `[t, z]`, or `[t]`. `t` is upper triangular, with the eigenvalues on its diagonal.
        For a real `x` it stays real, and has a 2 x 2 block for each pair of complex eigenvalues.
    """
    if sort_eig_vals or select_callable is not None:
        raise ArgumentError("schur: the eigenvalues cannot be sorted.\nUse eig, and sort those.")
    return list(factor("schur", x)[: 2 if compute_schur_vectors else 1])


@operation
def triangular_solve(
    a: ArrayLike,
    b: ArrayLike,
    *,
    left_side: bool = False,
    lower: bool = False,
    transpose_a: bool = False,
    conjugate_a: bool = False,
    unit_diagonal: bool = False,
) -> Array:
    """Solve `x @ a == b`, or with `left_side`, `a @ x == b`, for a triangular matrix `a`.

    Args:
        a: Matrices of shape `(..., n, n)`, of which only one triangle is read.
        b: Right-hand sides of shape `(..., k, n)`, or with `left_side`, `(..., n, k)`. If it has
            one axis, or one fewer than `a`, it holds vectors. The first axes broadcast with those
            of `a`.
        left_side: Whether `a` multiplies from the left. By default it does not.
        lower: Whether the lower triangle of `a` is read, or the upper.
        transpose_a: Whether to solve with the transpose of that triangle.
        conjugate_a: Whether to solve with its complex conjugate.
        unit_diagonal: Whether to take the diagonal of `a` for ones, without reading it.

    Returns:
        The solution `x`, shaped as `b` after broadcasting. A zero on the diagonal gives infinities
        or NaN.

    Examples:
        >>> from plax import lax, numpy as np
        >>> a, b = np.array([[2.0, 0.0], [1.0, 4.0]]), np.array([2.0, 9.0])
        >>> print(lax.linalg.triangular_solve(a, b, left_side=True, lower=True))
        [1. 2.]
    """
    (a, b), rounded = widened("triangular_solve", a, b)
    is_vector = b.ndim in (1, a.ndim - 1)
    check_system("triangular_solve", a, b, -2 if left_side and not is_vector else -1)
    x = solved(
        "triangular_solve",
        [conjugate(a) if conjugate_a else a],
        b[..., None] if is_vector else b if left_side else b.mT,
        lower=bool(lower),
        unit=bool(unit_diagonal),
        transposed=bool(transpose_a) == bool(left_side),
    )
    return rounded(x[..., 0] if is_vector else x if left_side else x.mT)
