"""Iterative solvers of `A x = b`, differentiated through the equation and not through their steps.

The symbols are those of Barrett et al., "Templates for the Solution of Linear Systems" (1994),
except that `M` approximates the inverse of `A`, as in SciPy, and so is applied and not solved for.
"""

from __future__ import annotations

# ruff: noqa: N803, N806
import functools
from collections.abc import Callable
from typing import Any, TypeAlias

from plax import lax
from plax import numpy as xp
from plax._core.array import Array, ArrayLike
from plax._core.operation import operation
from plax._core.promotion import promote
from plax._staging.tree_errors import described
from plax._transforms.autodiff.grad import linear_transpose
from plax.errors import ArgumentError, ShapeError
from plax.flatten_util import ravel_pytree
from plax.numpy.linalg._norms import norm
from plax.tree_util import tree_flatten, tree_map

__all__ = ["bicgstab", "cg", "gmres"]

PyTree: TypeAlias = Any
_Operator: TypeAlias = Callable[[PyTree], PyTree]
_Matvec: TypeAlias = Callable[[Array], Array]
# (A, M, b, x0, the squared residual norm at which to stop, maxiter) -> (x, r)
_Method: TypeAlias = Callable[[_Matvec, _Matvec, Array, Array, Array, int], tuple[Array, Array]]


def _structure_and_shapes(tree: PyTree) -> tuple[object, ...]:
    """A key by which to compare two pytrees, whose own `==` may mean anything."""
    leaves, structure = tree_flatten(tree)
    return structure, *map(xp.shape, leaves)


def _vdot(x: Array, y: Array) -> Array:
    return xp.sum(xp.conj(x) * y)


def _squared_norm(x: Array) -> Array:
    return xp.real(_vdot(x, x))


def _safe_divide(x: Array, y: Array) -> Array:
    """`x / y`, or 0 where `y` is 0, so that a method that has converged or broken down stays."""
    return xp.where(y == 0, 0, x / y)


def _iterate(
    step: Callable[..., tuple[Array, ...]], state: tuple[Array, ...], threshold: Array, maxiter: int
) -> tuple[Array, Array]:
    """Apply `step` to the state `(x, r, ...)` until `|r|**2 <= threshold`, and return `(x, r)`."""

    def should_continue(carry: tuple[Array, tuple[Array, ...]]) -> Array:
        k, (_, r, *_) = carry
        return (_squared_norm(r) > threshold) & (k < maxiter)

    x, r, *_ = lax.while_loop(should_continue, lambda c: (c[0] + 1, step(*c[1])), (0, state))[1]
    return x, r


def _cg(
    A: _Matvec, M: _Matvec, b: Array, x0: Array, threshold: Array, maxiter: int
) -> tuple[Array, Array]:
    """Preconditioned conjugate gradients (Hestenes and Stiefel, 1952; Templates, section 2.3.1)."""

    def step(x: Array, r: Array, p: Array, rho: Array) -> tuple[Array, ...]:
        q = A(p)
        alpha = _safe_divide(rho, xp.real(_vdot(p, q)))
        x = x + alpha * p
        r = r - alpha * q
        z = M(r)
        rho_next = xp.real(_vdot(r, z))
        beta = _safe_divide(rho_next, rho)
        p = z + beta * p
        return x, r, p, rho_next

    r0 = b - A(x0)
    z0 = M(r0)
    return _iterate(step, (x0, r0, z0, xp.real(_vdot(r0, z0))), threshold, maxiter)


def _bicgstab(
    A: _Matvec, M: _Matvec, b: Array, x0: Array, threshold: Array, maxiter: int
) -> tuple[Array, Array]:
    """Preconditioned Bi-CGSTAB (van der Vorst, 1992; Templates, section 2.3.8)."""
    r0 = r_tilde = b - A(x0)

    def step(x: Array, r: Array, p: Array, rho: Array) -> tuple[Array, ...]:
        p_hat = M(p)
        v = A(p_hat)
        alpha = _safe_divide(rho, _vdot(r_tilde, v))
        s = r - alpha * v
        s_hat = M(s)
        t = A(s_hat)
        # (t, s) / (t, t), without the square, which could overflow or underflow.
        t_norm = norm(t)
        omega = _safe_divide(_vdot(_safe_divide(t, t_norm), s), t_norm)
        x = x + alpha * p_hat + omega * s_hat
        r = s - omega * t
        rho_next = _vdot(r_tilde, r)
        beta = _safe_divide(rho_next, rho) * _safe_divide(alpha, omega)
        p = r + beta * (p - omega * v)
        return x, r, p, rho_next

    return _iterate(step, (x0, r0, r0, _vdot(r_tilde, r0)), threshold, maxiter)


def _gmres(
    restart: int, A: _Matvec, M: _Matvec, b: Array, x0: Array, threshold: Array, maxiter: int
) -> tuple[Array, Array]:
    """Restarted GMRES, preconditioned on the right, in the form that is called ORTHODIR.

    See Saad, "Iterative Methods for Sparse Linear Systems" (2003), section 6.9. The rows of `P` are
    search directions `p`, and those of `Q` their products `q = A p`, which are kept orthonormal. So
    each step minimises the residual over the Krylov subspace, with no least-squares solve.
    """
    m = min(restart, b.size)

    def step(j: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        x, r, P, Q, q_previous = state
        p = M(q_previous)
        q = A(p)
        norm_before = norm(q)
        for _ in range(2):  # one pass of Gram-Schmidt leaves Q far from orthogonal in float32
            beta = xp.matmul(xp.conj(Q), q, precision="highest")
            p = p - xp.matmul(beta, P, precision="highest")
            q = q - xp.matmul(beta, Q, precision="highest")
        q_norm = norm(q)
        # After convergence, or once the subspace stops growing, the rest of the cycle does nothing.
        is_independent = q_norm > 16 * float(xp.finfo(b.dtype).eps) * norm_before
        is_active = is_independent & (_squared_norm(r) > threshold)
        p, q = (xp.where(is_active, v / q_norm, 0) for v in (p, q))
        alpha = _vdot(q, r)
        return x + alpha * p, r - alpha * q, P.at[j].set(p), Q.at[j].set(q), q

    def cycle(x: Array, r: Array) -> tuple[Array, ...]:
        P = Q = xp.zeros((m, b.size), b.dtype)
        x = lax.fori_loop(0, m, step, (x, r, P, Q, r))[0]
        return x, b - A(x)

    return _iterate(cycle, (x0, b - A(x0)), threshold, maxiter)


def _as_operator(name: str, matrix: ArrayLike | _Operator) -> _Operator:
    """The function that multiplies by `matrix`, which may be that function already."""
    if callable(matrix):
        return matrix
    shape = getattr(matrix, "shape", None)
    if shape is None:
        raise ArgumentError(f"{name} must be a matrix or a function, got {matrix!r:.60}.")
    if len(shape) != 2 or shape[0] != shape[1]:
        raise ShapeError(f"{name} must be a square matrix, got shape {shape}.")
    return lambda x: xp.matmul(matrix, x, precision="highest")


def _solve(
    name: str,
    method: _Method,
    A: ArrayLike | _Operator,
    b: PyTree,
    x0: PyTree,
    tol: float,
    atol: float,
    maxiter: int | None,
    M: ArrayLike | _Operator | None,
) -> PyTree:
    """Run `method` on flattened pytrees, for `b` and for each tangent or cotangent of it."""
    leaves, structure = tree_flatten(b)
    b = structure.unflatten(promote(name, [leaf], "f")[0] for leaf in leaves)
    matvec = _as_operator(f"{name}: A", A)
    precondition = (lambda x: x) if M is None else _as_operator(f"{name}: M", M)
    if not callable(A):
        b = promote(name, (b, A), "f")[0]
    guess = tree_map(xp.zeros_like, b) if x0 is None else tree_map(xp.asarray, x0)
    if _structure_and_shapes(guess) != _structure_and_shapes(b):
        raise ShapeError(f"{name}: x0 must be like b, {described(b)}, got {described(guess)}.")

    def solve(matvec: _Operator, rhs: PyTree, precondition: _Operator = precondition) -> PyTree:
        vector, unravel = ravel_pytree(rhs)

        def ravel(tree: PyTree) -> Array:
            return ravel_pytree(tree)[0].astype(vector.dtype)

        def on_vectors(operator: _Operator) -> _Matvec:
            return lambda v: ravel(operator(unravel(v)))

        # Scaled to size 1, so that squares neither overflow nor vanish, as a cotangent's may.
        scale = xp.max(xp.abs(vector), initial=0)
        scale = xp.where(scale > 0, scale, 1)
        scaled = vector / scale
        squared_norm = _squared_norm(scaled)
        threshold = xp.maximum(tol**2 * squared_norm, (atol / scale) ** 2)
        start = ravel(guess)
        if x0 is not None:  # which is a guess for b, and not for a tangent or a cotangent
            start = xp.where(xp.all(vector == ravel(b)), start / scale, 0)
        steps = 10 * vector.size if maxiter is None else maxiter
        x, r = method(on_vectors(matvec), on_vectors(precondition), scaled, start, threshold, steps)
        # Rounding may stop a sound solution short of `tol`, but not of half of its digits.
        loose_threshold = xp.maximum(tol, xp.finfo(vector.dtype).eps) * squared_norm
        limit = xp.maximum(threshold, loose_threshold) if maxiter is None else xp.inf
        is_accepted = xp.isfinite(threshold) & (_squared_norm(r) <= limit)
        return unravel(xp.where(is_accepted, x * scale, xp.nan))

    def solve_transposed(matvec: _Operator, rhs: PyTree) -> PyTree:
        return solve(matvec, rhs, lambda y: linear_transpose(precondition, b)(y)[0])

    is_symmetric = name == "cg" and not any(map(xp.iscomplexobj, tree_flatten(b)[0]))
    transposed = solve if is_symmetric or M is None else solve_transposed
    return lax.custom_linear_solve(matvec, b, solve, transposed, is_symmetric)


@operation
def cg(
    A: ArrayLike | _Operator,
    b: PyTree,
    x0: PyTree = None,
    *,
    tol: float = 1e-5,
    atol: float = 0.0,
    maxiter: int | None = None,
    M: ArrayLike | _Operator | None = None,
) -> tuple[PyTree, None]:
    """Solve `A x = b` by conjugate gradients, for a Hermitian, positive definite `A`.

    A derivative costs one more solve, and is right only if both solves converge.

    Args:
        A: A square matrix, or a linear function from a pytree like `b` to another. That it is
            Hermitian and positive definite is not checked.
        b: The right-hand side: an array, or any pytree of arrays if `A` is a function.
        x0: A first guess, with the structure and shapes of `b`. None starts from zeros.
        tol, atol: It stops once `norm(b - A x) <= max(tol * norm(b), atol)`.
        maxiter: The most steps to take, each with one product by `A`. The solution is then as far
            as it has come. None allows ten for each unknown, and gives NaN if they fail to
            converge.
        M: A preconditioner: a positive definite approximation of the inverse of `A`, as a matrix or
            a function.

    Returns:
        `(x, None)`. The solution `x` has the structure of `b`, and None stands for SciPy's `info`.

    Examples:
        >>> import plax.numpy as np
        >>> from plax.scipy.sparse.linalg import cg
        >>> x, _ = cg(lambda x: 2 * x, np.array([1.0, 4.0]))
        >>> print(x)
        [0.5 2. ]
    """
    return _solve("cg", _cg, A, b, x0, tol, atol, maxiter, M), None


@operation
def bicgstab(
    A: ArrayLike | _Operator,
    b: PyTree,
    x0: PyTree = None,
    *,
    tol: float = 1e-5,
    atol: float = 0.0,
    maxiter: int | None = None,
    M: ArrayLike | _Operator | None = None,
) -> tuple[PyTree, None]:
    """Solve `A x = b` by stabilised biconjugate gradients (Bi-CGSTAB), for any invertible `A`.

    It keeps only a few vectors, but unlike `gmres` it can break down. A derivative costs one more
    solve, and is right only if both solves converge.

    Args:
        A: A square matrix, or a linear function from a pytree like `b` to another.
        b: The right-hand side: an array, or any pytree of arrays if `A` is a function.
        x0: A first guess, with the structure and shapes of `b`. None starts from zeros.
        tol, atol: It stops once `norm(b - A x) <= max(tol * norm(b), atol)`.
        maxiter: The most steps to take, each with two products by `A`. The solution is then as far
            as it has come. None allows ten for each unknown, and gives NaN if they fail to
            converge.
        M: A preconditioner: an approximation of the inverse of `A`, as a matrix or a function.

    Returns:
        `(x, None)`. The solution `x` has the structure of `b`, and None stands for SciPy's `info`.
    """
    return _solve("bicgstab", _bicgstab, A, b, x0, tol, atol, maxiter, M), None


@operation
def gmres(
    A: ArrayLike | _Operator,
    b: PyTree,
    x0: PyTree = None,
    *,
    tol: float = 1e-5,
    atol: float = 0.0,
    restart: int = 20,
    maxiter: int | None = None,
    M: ArrayLike | _Operator | None = None,
    solve_method: str = "batched",
) -> tuple[PyTree, Array]:
    """Solve `A x = b` by the restarted generalised minimal residual method, for any invertible `A`.

    A derivative costs one more solve, and is right only if both solves converge.

    Args:
        A: A square matrix, or a linear function from a pytree like `b` to another.
        b: The right-hand side: an array, or any pytree of arrays if `A` is a function.
        x0: A first guess, with the structure and shapes of `b`. None starts from zeros.
        tol, atol: It stops once `norm(b - A x) <= max(tol * norm(b), atol)`.
        restart: The number of steps in a cycle, a Python int. More converge better, but each keeps
            two vectors like `b` in memory.
        maxiter: The most cycles to run. The solution is then as far as it has come. None allows ten
            for each unknown, and gives NaN if they fail to converge.
        M: A preconditioner: an approximation of the inverse of `A`, as a matrix or a function. It
            is applied on the right, so the tolerances are for the true residual.
        solve_method: "batched" or "incremental". Both run the same algorithm.

    Returns:
        `(x, info)`. The solution `x` has the structure of `b`. `info` is -1 if `x` has a NaN, and
        otherwise 0, even if a given `maxiter` stopped it early.

    Examples:
        >>> import plax.numpy as np
        >>> from plax.scipy.sparse.linalg import gmres
        >>> x, info = gmres(np.array([[2.0, 1.0], [0.0, 1.0]]), np.array([4.0, 2.0]))
        >>> print(x.round(3), info)
        [1. 2.] 0
    """
    if solve_method not in ("batched", "incremental") or restart < 1:
        raise ArgumentError(
            f'gmres: needs a solve_method of "batched" or "incremental" and a positive restart, '
            f"got {solve_method!r} and {restart}."
        )
    x = _solve("gmres", functools.partial(_gmres, restart), A, b, x0, tol, atol, maxiter, M)
    return x, xp.where(xp.isnan(ravel_pytree(x)[0]).any(), -1, 0)
