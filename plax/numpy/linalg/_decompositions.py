"""Factorisations, with NumPy's conventions."""

from typing import Any, NamedTuple

from plax import numpy as xp
from plax._core.array import Array, ArrayLike
from plax._core.coercion import check_choice
from plax._core.operation import operation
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
    """The triangle `l` with `l @ l.H = a`, or its adjoint; NaN unless `a` is positive definite.

    Without `symmetrize_input`, only that triangle of `a` is read.
    """
    a, rounded = as_matrix("cholesky", a, square=True)
    root = strict.cholesky(adjoint(a) if upper else a, symmetrize_input=symmetrize_input)
    return rounded(adjoint(root) if upper else root)


@operation
def qr(a: ArrayLike, mode: str = "reduced") -> Any:
    """`Q` with orthonormal columns and an upper triangular `R`, whose product is `a`.

    A "complete" `Q` is square, "r" gives `R` alone, and "raw" gives Householder's reflections.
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
    """The rising eigenvalues of a Hermitian matrix, and its eigenvectors as columns.

    Without `symmetrize_input`, only the triangle `UPLO` is read.
    """
    return EighResult(*strict.factor("eigh", a, symmetrize_input, lower=_is_lower("eigh", UPLO)))


@operation
def eigvalsh(a: ArrayLike, UPLO: str | None = "L", *, symmetrize_input: bool = True) -> Array:  # noqa: N803
    """The rising eigenvalues of a Hermitian matrix."""
    lower = _is_lower("eigvalsh", UPLO)
    return strict.factor("eigh", a, symmetrize_input, lower=lower, vectors=False)[0]


@operation
def eig(a: ArrayLike) -> EigResult:
    """The complex eigenvalues of a square matrix, and its right eigenvectors. Only on the CPU."""
    return EigResult(*strict.factor("eig", a))


@operation
def eigvals(a: ArrayLike) -> Array:
    """The complex eigenvalues of a square matrix. Only on the CPU."""
    return strict.factor("eig", a, right=False)[0]


@operation
def svd(
    a: ArrayLike,
    full_matrices: bool = True,
    compute_uv: bool = True,
    hermitian: bool = False,
    subset_by_index: tuple[int, int] | None = None,
) -> Any:
    """`U, S, Vh` with `U * S @ Vh = a` and `S` falling; or without `compute_uv`, `S` alone."""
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
    """The falling singular values."""
    return strict.factor("svd", x, vectors=False)[0]
