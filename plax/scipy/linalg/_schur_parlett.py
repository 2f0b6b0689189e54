"""Complex Schur forms from real ones, and any function of a matrix by way of those."""

from __future__ import annotations

# ruff: noqa: N803, N806
import math
from collections.abc import Callable

from plax import lax
from plax import numpy as xp
from plax._core.array import Array, ArrayLike
from plax._core.operation import operation
from plax._core.promotion import broadcast, cast, common_shape
from plax._linalg.factorisations import factor
from plax._linalg.matrices import adjoint, as_matrix, conjugate, product, widened
from plax._transforms.jit.jit import jit
from plax.errors import ShapeError
from plax.numpy.linalg._decompositions import eigvals
from plax.numpy.linalg._norms import matrix_norm
from plax.scipy.linalg._functions import back_substitute
from txpr.primitives.linalg.factorisation import check_matrix

__all__ = ["funm", "rsf2csf"]


@jit
def _triangularized(T: Array, Z: Array) -> tuple[Array, Array]:
    """From the last to the first, each block of two rows is made triangular by a rotation."""
    size = T.shape[-1]
    positions, eps = xp.arange(size), xp.finfo(T.dtype).eps

    def rotate(form: tuple[Array, Array], k: Array) -> tuple[tuple[Array, Array], None]:
        T, Z = form
        pair = k + xp.arange(2)
        block = T[..., pair, :][..., pair]
        below, last = block[..., 1, 0], block[..., 1, 1]
        is_block = abs(below) > eps * (abs(block[..., 0, 0]) + abs(last))
        # An eigenvector of the block becomes its first basis vector.
        shifted = eigvals(block)[..., 0] - last
        length = xp.hypot(abs(shifted), abs(below))
        c, s = xp.where(is_block, shifted / length, 1), xp.where(is_block, below / length, 0)
        G = xp.stack([xp.stack([conjugate(c), s], -1), xp.stack([-s, c], -1)], -2)
        rows = T[..., pair, :]
        T = T.at[..., pair, :].set(xp.where(positions >= k, product(G, rows), rows))
        columns, is_above = T[..., pair], positions[:, None] <= k + 1
        T = T.at[..., pair].set(xp.where(is_above, product(columns, adjoint(G)), columns))
        Z = Z.at[..., pair].set(product(Z[..., pair], adjoint(G)))
        return (T.at[..., k + 1, k].set(0), Z), None

    result: tuple[Array, Array] = lax.scan(rotate, (T, Z), positions[:-1], reverse=True)[0]
    return result


@operation
def rsf2csf(T: ArrayLike, Z: ArrayLike, check_finite: bool = True) -> tuple[Array, Array]:
    """The complex Schur form that belongs to a real one. Only on the CPU.

    Args:
        T, Z: The results of `schur`, or stacks of them, which are broadcast.
        check_finite: Ignored.

    Returns:
        A complex upper triangular `T` and a unitary `Z`, with the same product `Z @ T @ Z.H`.
    """
    (t, z), _ = widened("rsf2csf", T, Z)
    for x in (t, z):
        check_matrix("rsf2csf", x.type, square=True)
    if t.shape[-1] != z.shape[-1]:
        raise ShapeError(f"rsf2csf: {t.type} and {z.type} must be of one size.")
    shape = common_shape("rsf2csf", [t.shape, z.shape])
    t, z = (broadcast(cast(x, xp.result_type(x, 1j)), shape) for x in (t, z))
    return _triangularized(t, z) if shape[-1] > 1 and t.size else (t, z)


@jit
def _parlett(T: Array, diagonal: Array) -> Array:
    """The triangular `F` with this `diagonal` for which `F T = T F`, a column at a time.

    That does not fix the element for two equal eigenvalues. It is zero, unless `T` couples them.
    """
    size = T.shape[-1]
    i, t_ii = xp.arange(size), xp.diagonal(T, 0, -2, -1)

    def solve_column(F: Array, j: Array) -> tuple[Array, None]:
        gaps, t = t_ii - t_ii[..., j, None], xp.where(i < j, T[..., j], 0)
        known = product(F, t[..., None])[..., 0] - t * diagonal[..., j, None]
        f = back_substitute(T, xp.where(gaps == 0, 1 + matrix_norm(T)[..., None], gaps), known)
        return F.at[..., j].set(xp.where(i == j, diagonal, f)), None

    F, _ = lax.scan(solve_column, xp.zeros_like(T), i)
    noise = matrix_norm(T, keepdims=True) * (size * xp.finfo(T.dtype).eps)
    is_coupled = abs(xp.triu(T, 1)) > noise
    for _ in range(size.bit_length()):  # also by way of other eigenvalues
        is_coupled |= is_coupled @ is_coupled
    is_tied = t_ii[..., :, None] == t_ii[..., None, :]
    return xp.where((is_coupled & is_tied).any((-2, -1), keepdims=True), math.nan, F)


@operation
def funm(
    A: ArrayLike, func: Callable[[Array], Array], disp: bool = True
) -> Array | tuple[Array, Array]:
    """A function of a matrix, from its values at the eigenvalues (Parlett, 1976). Only on the CPU.

    It loses digits as eigenvalues come close. Prefer `expm` and `sqrtm`, which do not.

    Args:
        A: A square matrix, or a stack of them in the last two axes.
        func: An elementwise function of complex numbers.
        disp: False also gives an estimate of the relative error.

    Returns:
        A complex matrix, even for a real `A`, or without `disp`, a pair of that and the estimate.
        It is NaN where the values do not determine it, as for a Jordan block.
    """
    a, _ = as_matrix("funm", A, square=True)
    T, Z = factor("schur", a)
    T, Z = rsf2csf(T, Z)
    t_ii, eps = xp.diagonal(T, 0, -2, -1), float(xp.finfo(T.dtype).eps)
    values = xp.broadcast_to(xp.asarray(func(t_ii), T.dtype), t_ii.shape)
    F = product(Z, _parlett(T, values), adjoint(Z)) if T.size else T
    if disp:
        return F
    gaps = abs(t_ii[..., :, None] - t_ii[..., None, :])
    nearest = gaps.min((-2, -1), initial=math.inf, where=~xp.eye(T.shape[-1], dtype=bool))
    coupling = abs(xp.triu(T, 1)).sum(-2).max(-1, initial=0)
    error = xp.clip(eps * coupling / xp.where(nearest == 0, eps, nearest), eps, 1)
    return F, xp.where(xp.isfinite(F).all((-2, -1)), error, math.inf)
