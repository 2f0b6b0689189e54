"""The primitives of linear algebra. The choice of an algorithm is accepted, and left to plax."""

import enum
from typing import Any

from plax._core.array import Array, ArrayLike
from plax._core.coercion import as_array, as_int, as_ints
from plax._core.dispatch import apply, apply_all
from plax._core.operation import operation
from plax._core.promotion import cast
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
    "SvdAlgorithm", {"DEFAULT": "default", "QR": "QR", "JACOBI": "Jacobi", "POLAR": "polar"}
)


def factor(
    name: str, a: ArrayLike, symmetrize: bool = False, **params: bool | str
) -> tuple[Array, ...]:
    """Apply a factorisation, perhaps to the Hermitian part of `a`."""
    x, rounded = as_matrix(name, a, square=symmetrize)
    return tuple(map(rounded, apply_all(name, [symmetrized(x) if symmetrize else x], (), params)))


def _subset(name: str, subset: Any, values: Array) -> slice:
    count = values.shape[-1]
    edges = (0, count) if subset is None else as_ints(subset, name)
    if len(edges) != 2 or not 0 <= edges[0] <= edges[1] <= count:
        raise ArgumentError(
            f"{name}: subset_by_index must be a start and a stop from 0 to {count}, got {subset}."
        )
    return slice(*edges)


@operation
def cholesky(x: ArrayLike, *, symmetrize_input: bool = True) -> Array:
    """The lower triangle `l` with `l @ l.H = x`; NaN unless `x` is positive definite.

    Without `symmetrize_input`, only the lower triangle of `x` is read.
    """
    return factor("cholesky", x, symmetrize_input)[0]


@operation
def lu(x: ArrayLike) -> tuple[Array, Array, Array]:
    """`(lu, pivots, permutation)`, where `x[permutation] = l @ u`.

    `lu` holds `u`, and below it `l` without its diagonal of ones.
    """
    factors, pivots = factor("lu", x)
    return factors, pivots, lu_pivots_to_permutation(pivots, factors.shape[-2])


@operation
def lu_pivots_to_permutation(pivots: ArrayLike, permutation_size: int) -> Array:
    """The order of the rows after each row `i` in turn has changed places with row `pivots[i]`."""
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
    """`(q, r)` with `q @ r = x`; or with `pivoting`, `(q, r, p)` with `q @ r = x[:, p]`."""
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
    """The eigenvectors of a Hermitian matrix, as columns, and then its rising eigenvalues."""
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
    """`(u, s, vh)` with `u * s @ vh = x` and `s` falling; or without `compute_uv`, `s` alone."""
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
    """The complex eigenvalues, then the left and the right eigenvectors. Only on the CPU.

    The vectors always have derivatives, which keep them of length 1 with a real largest element.
    """
    left, right = bool(compute_left_eigenvectors), bool(compute_right_eigenvectors)
    return list(factor("eig", x, left=left, right=right))


@operation
def schur(
    x: ArrayLike,
    *,
    compute_schur_vectors: bool = True,
    sort_eig_vals: bool = False,
    select_callable: Any = None,
) -> list[Array]:
    """`t` and a unitary `z` with `z @ t @ z.H = x`. Only on the CPU, and without a derivative.

    `t` is upper triangular, but for a real 2 x 2 block for each pair of complex eigenvalues.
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
    """Solve `x @ a = b`, or with `left_side`, `a @ x = b`. Reads one triangle of `a`."""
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
