"""Linear algebra."""

import numpy as np

import plax
from plax._core.dispatch import apply
from tests.txpr.cases.table import case


def calls(name, *specs, before=lambda a: a, after=lambda y: y, like_jax=True, **options):
    def function(lax, a, *rest):
        return after(getattr(lax.linalg, name)(before(a), *rest, **options))

    case(name, function, *specs, like_jax=like_jax)


def dominant(a):
    """Far from singular in either triangle, and positive definite if symmetrized."""
    return a + 9 * np.eye(a.shape[-1], dtype="f4")


def projectors(vectors):
    """What is left of complex vectors without their phases, which are arbitrary."""
    return vectors[..., :, None, :] * vectors[..., None, :, :].conj()


def without_phases(results):
    u, s, vh = results
    return s, u[..., :, :, None] * vh[..., None, :, :]


calls("cholesky", "f32[2,3,3]", before=dominant)
calls("cholesky", "c64[3,3]", before=dominant, symmetrize_input=False)
calls("triangular_solve", "f32[2,3,3]", "f32[2,4,3]", before=dominant, unit_diagonal=True)
calls("triangular_solve", "f64[4,2,2]", "f64[4,2]", before=dominant, left_side=True, lower=True)
ADJOINT = {"left_side": True, "transpose_a": True, "conjugate_a": True}
calls("triangular_solve", "c64[3,3]", "c64[3,2]", before=dominant, **ADJOINT)
case(
    "lu_solve",
    lambda _, a, b: plax.numpy.linalg.solve(a, b),
    "c128[3,3]",
    "c128[3,2]",
    like_jax=False,
)
calls("tridiagonal_solve", "f64[2,4]", "f64[2,4] 4 6", "f64[2,4]", "f64[2,4,1]")
calls("tridiagonal_solve", "c64[3] 3 4", "c64[3] 1 2", "c64[3] -4 -3", "c64[3,2]")
calls("tridiagonal_solve", "f32[1]", "f32[1] 1 2", "f32[1]", "f32[1,2]", like_jax=False)
for spec in ("f32[2,3,3]", "f64[4,2]", "c64[2,4]"):
    calls("lu", spec)
calls("qr", "f32[2,4,3]", full_matrices=False)
calls("qr", "c64[4,2]")
calls("qr", "f64[2,4]", pivoting=True)
calls("eigh", "f64[2,3,3]", lower=False, symmetrize_input=False)
calls("eigh", "c64[3,3]", after=lambda y: (projectors(y[0]), y[1]))
calls("svd", "f64[2,4,3]")
calls("svd", "c64[2,3]", after=without_phases, full_matrices=False)
calls("svd", "f32[3,2]", compute_uv=False)
calls("eig", "f64[2,3,3]", after=lambda y: (y[0], y[1] ** 2, y[2] ** 2))
calls("eig", "c128[3,3]", compute_left_eigenvectors=False)
case("schur", lambda lax, a: lax.linalg.schur(lax.stop_gradient(a)), "f64[2,3,3]", is_smooth=False)
case(
    "bilinear_forms",
    lambda _, *operands: apply("bilinear_forms", *operands),
    *("c64[2,3,2]", "c64[2,3,4]", "c64[2,4,2]"),
    like_jax=False,
)
case("times_unknown", lambda _, x: apply("times_unknown", x > 2, x), "f32[3]", like_jax=False)
