"""Square systems. A right-hand side is a stack of vectors if it has one axis fewer than `a`."""

from collections.abc import Callable
from typing import Any

from plax import lax
from plax import numpy as xp
from plax._core.array import Array, ArrayLike
from plax._core.coercion import check_choice
from plax._core.operation import operation
from plax._core.promotion import broadcast
from plax._linalg.factorisations import lu_pivots_to_permutation
from plax._linalg.matrices import adjoint, check_system, conjugate, solved, widened
from plax.errors import ShapeError
from plax.numpy.linalg import _determinants, _solving
from plax.scipy.linalg._decompositions import cholesky

__all__ = ["cho_solve", "det", "inv", "lu_solve", "solve", "solve_triangular"]

_STRUCTURES = ("gen", "general", "sym", "symmetric", "her", "hermitian", "pos", "positive definite")


def _as_columns(
    name: str, a: ArrayLike, b: ArrayLike
) -> tuple[Array, Array, Callable[[Array], Array]]:
    """`a`, the columns of `b`, and the way back from the columns of a solution."""
    (a, b), rounded = widened(name, a, b)
    is_vector = b.ndim == 1 or (b.ndim == a.ndim - 1 and b.shape[-1:] == a.shape[-1:])
    check_system(name, a, b, -1 if is_vector else -2)
    return (a, b[..., None], lambda x: rounded(x[..., 0])) if is_vector else (a, b, rounded)


def _form(name: str, trans: int | str) -> dict[str, bool]:
    check_choice(name, "trans", trans, (0, 1, 2, "N", "T", "C"))
    return {"transpose_a": trans not in (0, "N"), "conjugate_a": trans in (2, "C")}


@operation
def solve_triangular(
    a: ArrayLike,
    b: ArrayLike,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    debug: Any = None,
    check_finite: bool = True,
) -> Array:
    """Solve `a @ x = b` for one triangle of `a`. `trans` 1 transposes it, and 2 conjugates too."""
    a, b, restored = _as_columns("solve_triangular", a, b)
    form = _form("solve_triangular", trans)
    return restored(_substituted(a, b, lower, unit_diagonal, **form))


def _substituted(
    a: Array, b: Array, lower: bool, unit: bool, transpose_a: bool, conjugate_a: bool
) -> Array:
    flags = {"lower": bool(lower), "unit": bool(unit), "transposed": transpose_a}
    return solved("triangular_solve", [conjugate(a) if conjugate_a else a], b, **flags)


@operation
def cho_solve(
    c_and_lower: tuple[ArrayLike, bool],
    b: ArrayLike,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Array:
    """Solve `a @ x = b`, given `cho_factor(a)`."""
    root, lower = c_and_lower
    root, x, restored = _as_columns("cho_solve", root, b)
    for is_adjoint in (not lower, bool(lower)):
        x = _substituted(root, x, lower, False, is_adjoint, is_adjoint)
    return restored(x)


@operation
def lu_solve(
    lu_and_piv: tuple[ArrayLike, ArrayLike],
    b: ArrayLike,
    trans: int = 0,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Array:
    """Solve `a @ x = b`, given `lu_factor(a)`. `trans` 1 transposes `a`, and 2 conjugates too."""
    factors, x, restored = _as_columns("lu_solve", lu_and_piv[0], b)
    form = _form("lu_solve", trans)
    order = lu_pivots_to_permutation(lu_and_piv[1], factors.shape[-1])
    if order.shape != factors.shape[:-1]:
        raise ShapeError(f"lu_solve: the pivots are not those of the factors {factors.type}.")

    def reordered(x: Array, order: Array) -> Array:
        x, order = xp.broadcast_arrays(x, order[..., None])
        return xp.take_along_axis(x, order[..., :1], -2)

    is_transposed = form["transpose_a"]
    x = x if is_transposed else reordered(x, order)
    for lower in (not is_transposed, is_transposed):
        x = _substituted(factors, x, lower, lower, **form)
    return restored(reordered(x, xp.argsort(order)) if is_transposed else x)


@operation
def solve(
    a: ArrayLike,
    b: ArrayLike,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    debug: bool = False,
    check_finite: bool = True,
    assume_a: str = "gen",
) -> Array:
    """Solve `a @ x = b`. With `assume_a="pos"`, by the Cholesky factor of one triangle of `a`."""
    check_choice("solve", "assume_a", assume_a, _STRUCTURES)
    if not assume_a.startswith("pos"):
        return _solving.solve(a, b)
    a, b, restored = _as_columns("solve", a, b)
    # Rescaled, the two roots are an LU factorisation, and the derivative need not go through them.
    root = cholesky(lax.stop_gradient(a), lower)
    root = root if lower else adjoint(root)
    pivots = xp.diagonal(root, 0, -2, -1)[..., None, :]
    factors = xp.tril(root / pivots, -1) + adjoint(root * pivots)
    order = broadcast(xp.arange(a.shape[-1], dtype="int32"), a.shape[:-1])
    return restored(solved("lu_solve", [a, factors, order], b))


@operation
def inv(a: ArrayLike, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    """The inverse of a square matrix."""
    return _solving.inv(a)


@operation
def det(a: ArrayLike, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    """The determinant of a square matrix."""
    return _determinants.det(a)
