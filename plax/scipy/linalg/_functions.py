"""Functions of a matrix, and Sylvester's equation, which gives the derivative of `sqrtm`."""

from __future__ import annotations

# ruff: noqa: N803, N806
import functools
import math
from typing import Any

from plax import lax
from plax import numpy as xp
from plax._core.array import Array, ArrayLike
from plax._core.operation import operation
from plax._core.promotion import broadcast, common_shape
from plax._core.static_arguments import as_int, check_choice
from plax._linalg.factorisations import factor, triangular_solve
from plax._linalg.matrices import adjoint, as_matrix, identity_like, product, widened
from plax._transforms.autodiff.grad import jvp
from plax._transforms.custom.jvp import custom_jvp
from plax._transforms.jit.jit import jit
from plax.errors import ShapeError
from plax.lax._while import sure_to_end
from plax.numpy.linalg._norms import matrix_norm
from plax.numpy.linalg._solving import solve
from txpr.primitives.linalg.factorisation import check_matrix

__all__ = ["expm", "expm_frechet", "solve_sylvester", "sqrtm"]

# For floats of 32 and 64 bits: the degree `m` of the Padé approximant, and the 1-norm `theta_m` up
# to which it is exact to rounding.
_PADE = {32: (7, 3.925724783138660), 64: (13, 5.371920351148152)}
_EXTRA_SQUARINGS_IF_TRIANGULAR = 16


@operation
def expm(A: ArrayLike, *, upper_triangular: bool = False, max_squarings: int = 16) -> Array:
    """The matrix exponential, the sum of `A**k / k!` over matrix powers, by scaling and squaring.

    Args:
        A: A square matrix, or a stack of them in the last two axes.
        upper_triangular: Ignored: a triangular matrix is recognised by its values.
        max_squarings: A Python int that limits the squarings, each of which may double the error.
            In float32 they serve a 1-norm up to about `2 ** (max_squarings + 3)`. Float64 has the
            digits for 29 more, and a real triangular matrix gets another 16.

    Returns:
        A matrix with the shape of `A`. Beyond that norm it is NaN, or zero if the exponential has
        decayed by the last squaring.

    Examples:
        >>> import plax.numpy as np
        >>> from plax.scipy import linalg
        >>> print(linalg.expm(np.array([[0.0, 2.0], [0.0, 0.0]])))
        [[1. 2.]
         [0. 1.]]
    """
    a, rounded = as_matrix("expm", A, square=True)
    return rounded(_expm(a, as_int(max_squarings, "expm")))


def _linear_combination(coefficients: list[float], terms: list[Array]) -> Array:
    return functools.reduce(xp.add, (c * x for c, x in zip(coefficients, terms, strict=True)))


def _pade_minus_identity(A: Array, m: int) -> Array:
    """`r_m(A) - I`, where `r_m` is the Padé approximant of `exp` whose two degrees are `m`.

    With `U` and `V` the odd and the even terms of its numerator, `(V - U) r_m = V + U`.
    """
    b = [math.comb(m, j) / math.perm(2 * m, j) for j in range(m + 1)]
    A2 = product(A, A)
    A4 = product(A2, A2)
    A6 = product(A4, A2)

    def polynomial_in_square(c: list[float]) -> Array:
        low = _linear_combination(c[:4], [identity_like(A), A2, A4, A6])
        return low + product(A6, _linear_combination(c[4:], [A2, A4, A6])) if c[4:] else low

    V = polynomial_in_square(b[::2])
    U = product(A, polynomial_in_square(b[1::2]))
    return solve(V - U, 2 * U)


@functools.partial(jit, static_argnums=1)
def _expm(A: Array, max_squarings: int) -> Array:
    """`r_m(A / 2**s)`, squared `s` times.

    See Higham, "The scaling and squaring method for the matrix exponential revisited" (2005). Here
    the degree `m` depends on the dtype alone.
    """
    info = xp.finfo(A.dtype)
    m, theta_m = _PADE[info.bits]
    s_needed = xp.ceil(xp.log2(matrix_norm(lax.stop_gradient(A) / theta_m, ord=1, keepdims=True)))
    s = xp.clip(s_needed, 0, info.maxexp - 2)
    A = A * xp.ldexp(xp.ones_like(s), -s.astype("int32"))

    limit = max_squarings + 1 + info.nmant - xp.finfo("float32").nmant
    # The diagonal of a triangular matrix is squared on its own, and soon reaches zero or infinity.
    extra = 0 if xp.iscomplexobj(A) else _EXTRA_SQUARINGS_IF_TRIANGULAR
    is_upper = xp.all(xp.tril(A, -1) == 0, (-2, -1), keepdims=True)
    is_lower = xp.all(xp.triu(A, 1) == 0, (-2, -1), keepdims=True)
    s_done = xp.minimum(s, xp.where(is_upper | is_lower, limit + extra, limit))

    F = _pade_minus_identity(A, m)
    start = F + identity_like(A), xp.diagonal(F, 0, -2, -1)[..., None], s_done
    X: Array = sure_to_end(lambda state: xp.any(state[2] > 0), _square, start, limit + extra)[0]
    has_decayed = xp.all(abs(X) < info.tiny**0.5, (-2, -1), keepdims=True)
    return X * xp.where(s_needed <= s_done, 1, xp.where(has_decayed, 0, math.nan))


def _square(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
    """Square each matrix of the stack `X` that has a count `s` of squarings still to do.

    `d` is the diagonal of `X - I`. It is carried apart, since a slow rate in a matrix that was
    scaled for a fast one would be lost in the rounding of `1 + d`.
    """
    X, d, s = state
    is_diagonal = xp.eye(X.shape[-1], dtype=bool)
    off_diagonal_terms = xp.sum(xp.where(is_diagonal, 0, X * X.mT), -1, keepdims=True)
    d_next = d * (2 + d) + off_diagonal_terms
    X_next = xp.where(is_diagonal & (abs(d_next) < 0.5), 1 + d_next, product(X, X))
    return xp.where(s > 0, X_next, X), xp.where(s > 0, d_next, d), s - 1


@operation
def expm_frechet(
    A: ArrayLike, E: ArrayLike, *, method: str | None = None, compute_expm: bool = True
) -> Any:
    """The matrix exponential, and its Fréchet derivative in one direction.

    Args:
        A: A square matrix, or a stack of them in the last two axes.
        E: The direction: matrices of the same size. The two stacks are broadcast.
        method: Ignored: the derivative is always `plax.jvp` of `expm`.
        compute_expm: Whether to return the exponential too.

    Returns:
        `(expm(A), derivative)`, or without `compute_expm` the derivative alone. It is that of
        `expm(A + t * E)` by `t`, at 0.
    """
    (a, e), rounded = widened("expm_frechet", A, E)
    check_matrix("expm_frechet", a.type, square=True)
    if a.shape[-2:] != e.shape[-2:]:
        raise ShapeError(f"expm_frechet: {a.type} and {e.type} must be matrices of one size.")
    shape = common_shape("expm_frechet", [a.shape, e.shape])
    result, derivative = map(rounded, jvp(expm, [broadcast(a, shape)], [broadcast(e, shape)]))
    return (result, derivative) if compute_expm else derivative


def back_substitute(U: Array, diagonal: Array, b: Array) -> Array:
    """Solve `U x = b` for the upper triangle of `U`, with `diagonal` in place of its own."""
    is_diagonal = xp.eye(U.shape[-1], dtype=bool)
    return triangular_solve(xp.where(is_diagonal, diagonal[..., None], U), b, left_side=True)


def _bartels_stewart(schur_a: tuple[Array, ...], schur_b: tuple[Array, ...], C: Array) -> Array:
    """Solve `A X + X B = C`, given the complex Schur forms `A = U R U.H` and `B = V S V.H`.

    Then `Y = U.H X V` solves `R Y + Y S = F` with `F = U.H C V`, and each column of `Y` follows
    from those before it by back substitution (Bartels and Stewart, 1972).
    """
    (R, U), (S, V) = schur_a, schur_b
    F = product(adjoint(U), C, V)

    def solve_column(Y: Array, j: Array) -> tuple[Array, None]:
        rhs = F[..., j] - product(Y, S[..., j, None])[..., 0]
        diagonal = xp.diagonal(R, 0, -2, -1) + S[..., j, j, None]
        return Y.at[..., j].set(back_substitute(R, diagonal, rhs)), None

    Y, _ = lax.scan(solve_column, xp.zeros_like(C), xp.arange(C.shape[-1]))
    return product(U, Y, adjoint(V))


def _sylvester(A: Array, B: Array, C: Array) -> tuple[Array, Array]:
    """The `X` with `A X + X B = C`, differentiated through that equation; and the gap.

    The gap is the least `abs(lambda + mu)` for eigenvalues of `A` and `B`. At 0, `X` is not unique.
    """
    schur_a, schur_b = (factor("schur", lax.stop_gradient(x)) for x in (A, B))
    X = lax.custom_linear_solve(
        lambda X: product(A, X) + product(X, B),
        C,
        lambda _, rhs: _bartels_stewart(schur_a, schur_b, rhs),
        lambda _, rhs: _bartels_stewart(schur_b, schur_a, rhs.mT).mT,
    )
    lambdas, mus = (xp.diagonal(triangle, 0, -2, -1) for triangle, _ in (schur_a, schur_b))
    return X, abs(lambdas[..., None] + mus[..., None, :]).min((-2, -1), keepdims=True)


@operation
def solve_sylvester(
    A: ArrayLike, B: ArrayLike, C: ArrayLike, *, method: str = "schur", tol: float = 1e-8
) -> Array:
    """Solve Sylvester's equation, `A @ X + X @ B = C`. Only on the CPU.

    Args:
        A: A matrix of shape `(..., m, m)`.
        B: A matrix of shape `(..., n, n)`.
        C: The right-hand side, of shape `(..., m, n)`. The three stacks are broadcast.
        method: "schur" or "eigen". Both use Schur forms.
        tol: The equation counts as singular if the sum of an eigenvalue of `A` and one of `B` has a
            magnitude under this. If their norms add up to less than 1, it is relative to that sum.

    Returns:
        `X`, of shape `(..., m, n)`, and real if all three are. It is NaN for a singular equation.
    """
    check_choice("solve_sylvester", "method", method, ("schur", "eigen"))
    (a, b, c), rounded = widened("solve_sylvester", A, B, C)
    for x in (a, b):
        check_matrix("solve_sylvester", x.type, square=True)
    if c.shape[-2:] != (a.shape[-1], b.shape[-1]):
        raise ShapeError(
            f"solve_sylvester: {c.type} must have the rows of {a.type} and the columns of {b.type}."
        )
    batch = common_shape("solve_sylvester", [x.shape[:-2] for x in (a, b, c)])
    if not c.size:
        return rounded(broadcast(c, batch + c.shape[-2:]))
    x, gap = _sylvester(*(broadcast(x + 0j, batch + x.shape[-2:]) for x in (a, b, c)))
    size = matrix_norm(a, keepdims=True) + matrix_norm(b, keepdims=True)
    x = xp.where(gap < tol * xp.minimum(size, 1), math.nan, x)
    return rounded(x if xp.iscomplexobj(c) else x.real)


@custom_jvp
def _sqrtm(A: Array) -> Array:
    """The Schur method (Björck and Hammarling, 1983): if `A = Q T Q.H`, the root is `Q U Q.H`.

    `U` is the triangular root of `T`. Its diagonal is the roots of the eigenvalues, and above that
    its column `j` solves `(U + u_jj I) u = t`, for column `j` of `T` and the columns of `U` so far.
    """
    T, Q = factor("schur", A)
    i = xp.arange(A.shape[-1])
    t_ii = xp.diagonal(T, 0, -2, -1)
    # A negative eigenvalue lies on the root's branch cut, where rounding must not choose the side.
    noise = matrix_norm(T)[..., None] * (4 * xp.finfo(A.dtype).eps)
    is_on_cut = (t_ii.real < 0) & (abs(t_ii.imag) <= xp.minimum(noise, -t_ii.real / 64))
    u_ii = xp.where(is_on_cut, 1j * xp.sqrt(-t_ii), xp.sqrt(t_ii))

    def solve_column(U: Array, j: Array) -> tuple[Array, None]:
        diagonal, t = u_ii + u_ii[..., j, None], xp.where(i < j, T[..., j], 0)
        u = back_substitute(U, xp.where(diagonal == 0, 1, diagonal), t)
        return U.at[..., j].set(xp.where(i == j, u_ii, u)), None

    U, _ = lax.scan(solve_column, xp.zeros_like(T), i)
    # A zero on that diagonal is harmless only where there was nothing to divide.
    error, size = (matrix_norm(x, keepdims=True) for x in (product(U, U) - T, T))
    is_root = error <= size * xp.finfo(A.dtype).eps ** 0.5
    return xp.where(is_root, product(Q, U, adjoint(Q)), math.nan)


@_sqrtm.defjvp
def _sqrtm_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    # From X X = A follows X dX + dX X = dA.
    (A,), (dA,) = primals, tangents
    X = _sqrtm(A)
    return X, _sylvester(X, X, dA)[0]


@operation
def sqrtm(A: ArrayLike, blocksize: int = 1) -> Array:
    """The principal square root of a matrix. Only on the CPU.

    That is the `X` with `X @ X = A` whose eigenvalues have no negative real part.

    Args:
        A: A square matrix, or a stack of them in the last two axes.
        blocksize: Ignored.

    Returns:
        A complex matrix, even for a real `A`; NaN if `A` has no root. The root of a negative
        eigenvalue is on the positive imaginary axis.
    """
    a = as_matrix("sqrtm", A, square=True)[0] + 0j
    root: Array = _sqrtm(a) if a.size else a
    return root
