"""Factorisations, with NumPy's conventions."""

from __future__ import annotations

from typing import Any, NamedTuple

from plax import numpy as xp
from plax._core.array import Array, ArrayLike
from plax._core.operation import operation
from plax._core.static_arguments import check_choice
from plax._linalg import factorisations as strict
from plax._linalg.matrices import adjoint, as_matrix
from plax.errors import ArgumentError

__all__ = ["cholesky", "eig", "eigh", "eigvals", "eigvalsh", "qr", "svd", "svdvals"]


class QRResult(NamedTuple):
    Q: Array
    R: Array


class EighResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


class EigResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


class SVDResult(NamedTuple):
    U: Array
    S: Array
    Vh: Array


@operation
def cholesky(a: ArrayLike, *, upper: bool = False, symmetrize_input: bool = True) -> Array:
    """The Cholesky factor of a positive definite matrix: the lower triangle `L` with
    `L @ L.T == a`.

    For a complex matrix, the transposes are conjugated.

    Args:
        a: Symmetric or Hermitian positive definite matrices, of shape `(..., n, n)`.
        upper: Whether to give the upper triangle `U` with `U.T @ U == a` instead.
        symmetrize_input: Whether to use the mean of `a` and its conjugate transpose, which also
            makes the gradient Hermitian. If False, only the triangle that `upper` names is read.

    Returns:
        Triangular matrices in the shape of `a`. For a matrix that is not positive definite the
        triangle is NaN, and no error is raised.

    Examples:
        >>> import plax.numpy as np
        >>> np.linalg.cholesky(np.array([[4.0, 2.0], [2.0, 10.0]]))
        Array([[2., 0.],
               [1., 3.]], dtype=float32)
    """
    a, rounded = as_matrix("cholesky", a, square=True)
    root = strict.cholesky(adjoint(a) if upper else a, symmetrize_input=symmetrize_input)
    return rounded(adjoint(root) if upper else root)


@operation
def qr(a: ArrayLike, mode: str = "reduced") -> Any:
    """Factorise a matrix as `Q @ R`, where `Q` has orthonormal columns and `R` is upper triangular.

    Args:
        a: A matrix, or a stack of them, of shape `(..., m, n)`. Below, `k` is `min(m, n)`.
        mode: "reduced" (or "full") gives a `Q` of `(m, k)` and an `R` of `(k, n)`. "complete" gives
            `(m, m)` and `(m, n)`. "r" gives only the reduced `R`. "raw" gives the Householder
            reflectors, of `(n, m)`, and their `k` scale factors, and has no derivative.

    Returns:
        A named tuple `(Q, R)`, or for "r" a single array. The diagonal of `R` may be negative.

    Examples:
        >>> import plax.numpy as np
        >>> q, r = np.linalg.qr(np.ones((5, 2)))
        >>> q.shape, r.shape
        ((5, 2), (2, 2))
    """
    check_choice("qr", "mode", mode, ("reduced", "complete", "r", "raw", "full"))
    if mode not in ("raw", "complete"):
        q, r = strict.factor("qr", a)
        return r if mode == "r" else QRResult(q, r)
    q, r = strict.factor("qr", a, mode=mode)
    return QRResult(q.mT if mode == "raw" else q, r)


def _is_lower(name: str, side: str | None) -> bool:
    check_choice(name, "UPLO", side, ("L", "U", "l", "u", None))
    return side not in ("U", "u")


@operation
def eigh(a: ArrayLike, UPLO: str | None = None, symmetrize_input: bool = True) -> EighResult:  # noqa: N803
    """The eigenvalues and eigenvectors of a symmetric or Hermitian matrix.

    Where eigenvalues are equal to within rounding, their eigenvectors have NaN derivatives.

    Args:
        a: A square matrix, or a stack of them, of shape `(..., n, n)`.
        UPLO: The triangle that is read if `symmetrize_input` is False: "L" or None for the lower,
            and "U" for the upper.
        symmetrize_input: Whether to use the mean of `a` and its conjugate transpose, which also
            makes the gradient Hermitian. NumPy reads one triangle instead.

    Returns:
        A named tuple of the real `eigenvalues`, in ascending order, and the orthonormal
        `eigenvectors`, as the columns of a matrix. The sign or phase of each is arbitrary.

    Examples:
        >>> import plax.numpy as np
        >>> np.linalg.eigh(np.array([[2.0, 1.0], [1.0, 2.0]])).eigenvalues.round(3)
        Array([1., 3.], dtype=float32)
    """
    return EighResult(*strict.factor("eigh", a, symmetrize_input, lower=_is_lower("eigh", UPLO)))


@operation
def eigvalsh(a: ArrayLike, UPLO: str | None = "L", *, symmetrize_input: bool = True) -> Array:  # noqa: N803
    """The eigenvalues of a symmetric or Hermitian matrix, without its eigenvectors.

    Args:
        a: A square matrix, or a stack of them, of shape `(..., n, n)`.
        UPLO: The triangle that is read if `symmetrize_input` is False: "L" or None for the lower,
            and "U" for the upper.
        symmetrize_input: Whether to use the mean of `a` and its conjugate transpose, which also
            makes the gradient Hermitian. NumPy reads one triangle instead.

    Returns:
        The real eigenvalues in ascending order, of shape `(..., n)`.
    """
    lower = _is_lower("eigvalsh", UPLO)
    return strict.factor("eigh", a, symmetrize_input, lower=lower, vectors=False)[0]


@operation
def eig(a: ArrayLike) -> EigResult:
    """The eigenvalues and right eigenvectors of a general square matrix. Only on the CPU.

    Where eigenvalues are equal to within rounding, their eigenvectors have NaN derivatives. For a
    symmetric or Hermitian matrix, `eigh` is faster and works on every platform.

    Args:
        a: A square matrix, or a stack of them, of shape `(..., n, n)`.

    Returns:
        A named tuple of the `eigenvalues`, in no particular order, and the `eigenvectors`, as
        columns of length 1. Both are always complex, even where NumPy would give real ones.
    """
    return EigResult(*strict.factor("eig", a))


@operation
def eigvals(a: ArrayLike) -> Array:
    """The eigenvalues of a general square matrix, without its eigenvectors. Only on the CPU.

    Args:
        a: A square matrix, or a stack of them, of shape `(..., n, n)`.

    Returns:
        The eigenvalues, of shape `(..., n)` and in no particular order. They are always complex.
    """
    return strict.factor("eig", a, right=False)[0]


@operation
def svd(
    a: ArrayLike,
    full_matrices: bool = True,
    compute_uv: bool = True,
    hermitian: bool = False,
    subset_by_index: tuple[int, int] | None = None,
) -> Any:
    """The singular value decomposition: `a == U * S @ Vh`, with orthonormal `U` and `Vh`.

    That product needs `full_matrices=False` unless `a` is square. Where singular values are equal
    to within rounding, their vectors have NaN derivatives.

    Args:
        a: A matrix, or a stack of them, of shape `(..., m, n)`. Below, `k` is `min(m, n)`.
        full_matrices: Whether `U` is `(m, m)` and `Vh` is `(n, n)`. If False they are `(m, k)` and
            `(k, n)`.
        compute_uv: If False, only the singular values are computed.
        hermitian: A promise that `a` is symmetric or Hermitian, so that `eigh` can be used.
        subset_by_index: A pair `(start, stop)`: keep only those singular values and their vectors.
            All are still computed. It cannot be used with `hermitian`.

    Returns:
        A named tuple `(U, S, Vh)`, or without `compute_uv` only `S`. The `k` singular values `S`
        are real and descending. The singular vectors are the columns of `U` and the rows of `Vh`.

    Examples:
        >>> import plax.numpy as np
        >>> a = np.array([[0.0, 2.0], [3.0, 0.0], [0.0, 0.0]])
        >>> u, s, vh = np.linalg.svd(a, full_matrices=False)
        >>> s.round(3)
        Array([3., 2.], dtype=float32)
        >>> print(np.allclose(u * s @ vh, a, atol=1e-5))
        True
    """
    if not hermitian:
        result = strict.svd(
            a, full_matrices=full_matrices, compute_uv=compute_uv, subset_by_index=subset_by_index
        )
        return SVDResult(*result) if compute_uv else result
    if subset_by_index is not None:
        raise ArgumentError("svd: hermitian does not go with subset_by_index.\nLeave one out.")
    if not compute_uv:
        return xp.flip(xp.sort(abs(eigvalsh(a))), -1)
    w, v = eigh(a)
    order = xp.flip(xp.argsort(abs(w)), -1)
    w, u = xp.take_along_axis(w, order, -1), xp.take_along_axis(v, order[..., None, :], -1)
    return SVDResult(u, abs(w), adjoint(xp.where(w[..., None, :] < 0, -u, u)))


@operation
def svdvals(x: ArrayLike, /) -> Array:
    """The singular values of a matrix, without its singular vectors.

    Args:
        x: A matrix, or a stack of them, of shape `(..., m, n)`.

    Returns:
        The `min(m, n)` singular values of each matrix, which are real and in descending order.
    """
    return strict.factor("svd", x, vectors=False)[0]
