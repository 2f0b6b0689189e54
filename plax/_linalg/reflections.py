"""Householder's reflections `I - tau * v @ v.H`, kept as LAPACK keeps them.

Each `v` starts with a 1, and the rest of it is stored in the place of the zeros that it made.
"""

from __future__ import annotations

from plax import lax
from plax import numpy as xp
from plax._core.array import Array, ArrayLike
from plax._core.operation import operation
from plax._linalg.factorisations import triangular_solve
from plax._linalg.matrices import adjoint, as_matrix, conjugate, identity_like, product, widened
from plax._transforms.jit.jit import jit
from plax.errors import ShapeError
from txpr.primitives.linalg.factorisation import check_matrix

__all__ = ["hessenberg", "householder_product", "ormqr", "tridiagonal"]


def _reflected(name: str, packed: Array, weights: Array, c: Array, is_adjoint: bool) -> Array:
    """`q @ c`, or if `is_adjoint`, `q.H @ c`, where `q` is the product of the reflections.

    Their vectors are below the diagonal of `packed`, and `weights` holds their `tau`.
    """
    check_matrix(name, packed.type)
    *batch, _, width = packed.shape
    if weights.shape[:-1] != tuple(batch) or not weights.ndim or weights.shape[-1] > width:
        raise ShapeError(f"{name}: {weights.type} are not weights for the columns {packed.type}.")
    vectors = packed[..., : weights.shape[-1]]
    vectors = xp.tril(vectors, -1) + identity_like(vectors)
    # q = I - vectors @ inv(overlaps) @ weighted, which takes no loop.
    weighted = weights[..., None] * adjoint(vectors)
    overlaps = product(weighted, vectors)
    shares = triangular_solve(overlaps, weighted, left_side=True, unit_diagonal=True)
    left, right = (adjoint(shares), adjoint(vectors)) if is_adjoint else (vectors, shares)
    return c - product(left, product(right, c))


@operation
def householder_product(a: ArrayLike, taus: ArrayLike) -> Array:
    """Multiply out the Householder reflections of a QR factorisation, to give its `q`.

    Args:
        a: Matrices of shape `(..., m, n)` with `m >= n`. Below the diagonal, column `i` holds the
            vector `v` of reflection `i`, without its leading 1.
        taus: The factor `tau` of each reflection `I - tau * v @ v.conj().T`, of shape `(..., k)`
            with `k <= n`.

    Returns:
        The first `n` columns of the product of the reflections, with the shape of `a`.
    """
    (a, taus), rounded = widened("householder_product", a, taus)
    if a.ndim < 2 or a.shape[-2] < a.shape[-1]:
        raise ShapeError(f"householder_product: expected a square or tall matrix, got {a.type}.")
    return rounded(_reflected("householder_product", a, taus, identity_like(a), False))


@operation
def ormqr(
    a: ArrayLike, taus: ArrayLike, c: ArrayLike, *, left: bool = True, transpose: bool = False
) -> Array:
    """Multiply a matrix by the `q` of a QR factorisation that is given as Householder reflections.

    Args:
        a: Matrices of shape `(..., m, n)`. Below the diagonal, column `i` holds the vector `v` of
            reflection `i`, without its leading 1.
        taus: The factor `tau` of each reflection `I - tau * v @ v.conj().T`, of shape `(..., k)`
            with `k <= n`.
        c: The matrices to multiply by the `m` by `m` matrix `q`.
        left: Whether to give `q @ c`, or `c @ q`.
        transpose: Whether to use the conjugate transpose of `q` instead.

    Returns:
        The product, with the shape of `c`.
    """
    (a, taus, c), rounded = widened("ormqr", a, taus, c)
    check_matrix("ormqr", c.type)
    if left:
        return rounded(_reflected("ormqr", a, taus, c, transpose))
    return rounded(adjoint(_reflected("ormqr", a, taus, adjoint(c), not transpose)))


@operation
def hessenberg(a: ArrayLike) -> tuple[Array, Array]:
    """Reduce a square matrix to a Hessenberg form `h`, which is zero below its subdiagonal.

    `a == q @ h @ q.conj().mT`, where `q` is a product of Householder reflections.

    Args:
        a: Matrices of shape `(..., n, n)`.

    Returns:
        `(packed, taus)`. `packed` has the shape of `a`, and holds `h` on and above the first
        subdiagonal, and below it the vectors of the reflections without their leading 1. `taus`
        holds their `n - 1` factors.
    """
    a, rounded = as_matrix("hessenberg", a, square=True)
    packed, taus = _hessenberg(a) if a.shape[-1] else (a, a.reshape(a.shape[:-1]))
    return rounded(packed), rounded(taus)


@jit
def _hessenberg(a: Array) -> tuple[Array, Array]:
    """Clear one column at each step, by a reflection that is chosen as in LAPACK's `larfg`."""
    numbers = xp.arange(a.shape[-1])

    def reflect(a: Array, k: Array) -> tuple[Array, tuple[Array, Array]]:
        head, tail = a[..., k + 1, k, None], xp.where(numbers > k + 1, a[..., k], 0)
        scale = lax.stop_gradient(xp.maximum(abs(head), abs(tail).max(-1, keepdims=True)))
        squares = abs(head / scale) ** 2 + xp.sum(abs(tail / scale) ** 2, -1, keepdims=True)
        beta = xp.where(head.real < 0, scale, -scale) * xp.sqrt(squares)
        is_done = xp.all(tail == 0, -1, keepdims=True) & (head.imag == 0)
        # A column that is done by chance makes the results jump. This root gives them a NaN slope.
        may_jump = (k < a.shape[-1] - 2) | xp.iscomplexobj(a)
        jump = xp.where(may_jump, xp.sqrt(xp.sum(abs(tail), -1, keepdims=True) + abs(head.imag)), 0)
        tau = xp.where(is_done, jump, 1 - head / beta)
        tail = xp.where(is_done, 0, tail / (head - beta))
        v = xp.where(numbers == k + 1, 1, tail)[..., None]
        a -= product(a, v) * (tau[..., None] * adjoint(v))
        a -= conjugate(tau[..., None]) * v * product(adjoint(v), a)
        return a, (tail, tau[..., 0])

    a, (tails, taus) = lax.scan(reflect, a, numbers[:-1])
    below = xp.concatenate([xp.moveaxis(tails, 0, -1), xp.zeros_like(a[..., :1])], -1)
    return xp.triu(a, -1) + below, xp.moveaxis(taus, 0, -1)


@operation
def tridiagonal(a: ArrayLike, *, lower: bool = True) -> tuple[Array, Array, Array, Array]:
    """Reduce a Hermitian matrix to a similar real tridiagonal one, by Householder reflections.

    Args:
        a: Matrices of shape `(..., n, n)`, of which only one triangle is read.
        lower: Whether that is the lower triangle, or the upper.

    Returns:
        `(packed, d, e, taus)`. `d` holds the `n` elements of the diagonal, and `e` the `n - 1`
        beside it. `packed` is `a` with those and the vectors of the reflections in place of the
        triangle that was read, and `taus` holds the `n - 1` factors of the reflections.
    """
    a, rounded = as_matrix("tridiagonal", a, square=True)
    if not lower:  # the same, from the other corner
        packed, *vectors = tridiagonal(xp.flip(a, (-2, -1)))
        d, e, taus = (rounded(xp.flip(x, -1)) for x in vectors)
        return rounded(xp.flip(packed, (-2, -1))), d, e, taus
    packed, taus = hessenberg(xp.tril(a) + adjoint(xp.tril(a, -1)))
    d, e = (rounded(xp.diagonal(packed, offset, -2, -1).real) for offset in (0, -1))
    return rounded(xp.tril(packed) + xp.triu(a, 1)), d, e, rounded(taus)
