"""The unitary factor of the polar decomposition, which is smooth at tied singular values."""

import math

from plax import lax
from plax import numpy as xp
from plax._core.array import Array, ArrayLike
from plax._core.operation import operation
from plax._linalg.factorisations import svd
from plax._linalg.matrices import adjoint, as_matrix, product, symmetrized
from plax._transforms.custom.jvp import custom_jvp
from plax.errors import ShapeError

__all__ = ["qdwh"]


@custom_jvp
def unitary_factor(a: Array) -> Array:
    """`u @ vh`, with a rule that does not go through `u` and `vh`, which are not smooth."""
    u, _, vh = svd(a, full_matrices=False)
    return product(u, vh)


@unitary_factor.defjvp
def _unitary_factor_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (a,), (da,) = primals, tangents
    q = result = unitary_factor(a)
    u, s, vh = svd(lax.stop_gradient(a), full_matrices=False)
    # A value that is only the rounding of the elements is a zero, which has no derivative.
    scale = xp.minimum(xp.sum(abs(u) * product(abs(a), abs(vh.mT)), -2), s[..., :1])
    s = xp.where(s <= 2 * xp.finfo(a.dtype).eps * scale, 0, s)
    is_wide = a.shape[-2] < a.shape[-1]
    if is_wide:
        a, da, q, vh = adjoint(a), adjoint(da), adjoint(q), adjoint(u)
    v, p = adjoint(vh), symmetrized(product(adjoint(q), a))

    # With a = q @ p, the skew-Hermitian `omega = q.H @ dq` solves the Sylvester equation
    # p @ omega + omega @ p = q.H @ da - da.H @ q.
    # `p` is diagonal in the basis `v`. Solving through equations keeps every order right.
    projected = product(adjoint(q), da)
    sums = s[..., None] + s[..., None, :]
    if a.type.kind != "c":  # a real `omega` has a zero diagonal, and one singular value may be zero
        sums = xp.where(xp.eye(s.shape[-1], dtype=bool), math.inf, sums)

    def solve_sylvester(_: object, y: Array) -> Array:
        return product(v, product(vh, y, v) / sums, vh)

    omega = lax.custom_linear_solve(
        lambda x: product(p, x) + product(x, p),
        projected - adjoint(projected),
        solve_sylvester,
        lambda _, y: solve_sylvester(_, y.mT).mT,
    )
    dq = product(q, omega)
    if a.shape[-2] > a.shape[-1]:
        dq += lax.custom_linear_solve(
            lambda x: product(x, p),
            da - product(q, projected),
            lambda _, y: product(product(y, v) / s[..., None, :], vh),
            lambda _, y: product(product(y, vh.mT) / s[..., None, :], v.mT),
        )
    return result, adjoint(dq) if is_wide else dq


@operation
def qdwh(
    x: ArrayLike,
    *,
    is_hermitian: bool = False,
    max_iterations: int | None = None,
    eps: float | None = None,
    dynamic_shape: tuple[ArrayLike, ArrayLike] | None = None,
) -> tuple[Array, Array, Array, Array]:
    """The polar decomposition `x = u @ h`. It has the name of an iteration, but uses the SVD.

    Args:
        x: A matrix with no more columns than rows.
        is_hermitian, max_iterations, eps: Ignored.
        dynamic_shape: The rows and columns that count, if `x` is padded. They may be traced.

    Returns:
        `u`, with orthonormal columns; the Hermitian `h`; 0 for the count of iterations; and whether
        the result is finite.
    """
    a, rounded = as_matrix("qdwh", x)
    if a.ndim != 2 or a.shape[0] < a.shape[1]:
        raise ShapeError(f"qdwh: needs one matrix with no more columns than rows, got {a.type}.")
    rows, columns = a.shape if dynamic_shape is None else dynamic_shape
    counts = (xp.arange(a.shape[0]) < rows)[:, None] & (xp.arange(a.shape[1]) < columns)[None]
    a = xp.where(counts, a, 0)
    u = xp.where(counts, unitary_factor(a), 0)
    h = symmetrized(product(adjoint(u), a))
    return rounded(u), rounded(h), xp.zeros((), int), xp.isfinite(u).all()
