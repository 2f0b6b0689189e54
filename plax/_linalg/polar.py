"""The unitary factor of the polar decomposition, which is smooth at tied singular values."""

import math

from plax import lax
from plax import numpy as xp
from plax._core.array import Array
from plax._linalg.factorisations import svd
from plax._linalg.matrices import adjoint, product, symmetrized
from plax._transforms.custom.jvp import custom_jvp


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
