"""Iterative solvers of `A x = b`, differentiated through the equation and not through their steps.

`A` and the preconditioner `M` are matrices, or functions from a pytree like `b` to another. Each
stops once the residual is within `max(tol * |b|, atol)`, and returns `(x, None)`. With a `maxiter`,
`x` is as far as it has come by then. Without one, it is NaN if the method fails to converge.
"""

# ruff: noqa: N803

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

from plax import lax
from plax import numpy as xp
from plax._core.array import Array
from plax._core.operation import operation
from plax._core.promotion import promote
from plax._staging.tree_errors import described
from plax._transforms.autodiff.grad import linear_transpose
from plax.errors import ArgumentError, ShapeError
from plax.flatten_util import ravel_pytree
from plax.numpy.linalg._norms import norm
from plax.tree_util import tree_flatten, tree_map

__all__ = ["bicgstab", "cg", "gmres"]

_Map: TypeAlias = Callable[[Array], Array]
# (product, preconditioner, b, guess, squared residual that will do, most steps) -> x, residual
_Method: TypeAlias = Callable[[_Map, _Map, Array, Array, Array, int], tuple[Array, Array]]


def _layout(tree: Any) -> tuple[Any, ...]:
    """The structure and the shapes. A pytree's own `==` may mean anything."""
    leaves, structure = tree_flatten(tree)
    return structure, *map(xp.shape, leaves)


def _dot(x: Array, y: Array) -> Array:
    return xp.sum(xp.conj(x) * y)


def _squared(x: Array) -> Array:
    return xp.real(_dot(x, x))


def _ratio(x: Array, y: Array) -> Array:
    """Zero for a zero divisor, which here means that there is nothing left to do."""
    return xp.where(y == 0, 0, x / y)


def _iterate(
    step: Callable[..., tuple[Array, ...]], state: tuple[Array, ...], enough: Array, most: int
) -> tuple[Array, Array]:
    """Repeat `step` on `(x, residual, ...)`."""

    def goes_on(carry: tuple[Array, tuple[Array, ...]]) -> Array:
        count, (_, residual, *_) = carry
        return (_squared(residual) > enough) & (count < most)

    x, residual, *_ = lax.while_loop(goes_on, lambda c: (c[0] + 1, step(*c[1])), (0, state))[1]
    return x, residual


def _conjugate_gradients(
    product: _Map, improve: _Map, b: Array, x: Array, enough: Array, most: int
) -> tuple[Array, Array]:
    def step(x: Array, residual: Array, direction: Array, energy: Array) -> tuple[Array, ...]:
        image = product(direction)
        length = _ratio(energy, xp.real(_dot(direction, image)))
        x, residual = x + length * direction, residual - length * image
        improved = improve(residual)
        left = xp.real(_dot(residual, improved))
        return x, residual, improved + _ratio(left, energy) * direction, left

    residual = b - product(x)
    direction = improve(residual)
    return _iterate(
        step, (x, residual, direction, xp.real(_dot(residual, direction))), enough, most
    )


def _stabilised_biconjugate_gradients(
    product: _Map, improve: _Map, b: Array, x: Array, enough: Array, most: int
) -> tuple[Array, Array]:
    """Van der Vorst's stabilised biconjugate gradients."""
    shadow = b - product(x)

    def step(x: Array, residual: Array, direction: Array, overlap: Array) -> tuple[Array, ...]:
        first = improve(direction)
        image = product(first)
        length = _ratio(overlap, _dot(shadow, image))
        halfway = residual - length * image
        second = improve(halfway)
        turned = product(second)
        size = norm(turned)  # whose square could leave the range
        weight = _ratio(_dot(_ratio(turned, size), halfway), size)
        residual = halfway - weight * turned
        following = _dot(shadow, residual)
        kept = _ratio(following, overlap) * _ratio(length, weight)
        direction = residual + kept * (direction - weight * image)
        return x + length * first + weight * second, residual, direction, following

    return _iterate(step, (x, shadow, shadow, _dot(shadow, shadow)), enough, most)


def _minimal_residuals(
    restart: int, product: _Map, improve: _Map, b: Array, x: Array, enough: Array, most: int
) -> tuple[Array, Array]:
    """Restarted GMRES in its conjugate-residual form, which needs no least-squares solve."""
    size = min(restart, b.size)

    def extend(i: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        x, residual, directions, images, seed = state
        direction = improve(seed)
        image = product(direction)
        length = norm(image)
        for _ in range(2):  # once leaves the images far from orthogonal in float32
            overlaps = xp.matmul(xp.conj(images), image, precision="highest")
            direction = direction - xp.matmul(overlaps, directions, precision="highest")
            image = image - xp.matmul(overlaps, images, precision="highest")
        left = norm(image)
        is_new = (left > 16 * float(xp.finfo(b.dtype).eps) * length) & (_squared(residual) > enough)
        direction, image = (xp.where(is_new, v / left, 0) for v in (direction, image))
        along = _dot(image, residual)
        grown = directions.at[i].set(direction), images.at[i].set(image)
        return x + along * direction, residual - along * image, *grown, image

    def cycle(x: Array, residual: Array) -> tuple[Array, ...]:
        empty = xp.zeros((size, b.size), b.dtype)
        x = lax.fori_loop(0, size, extend, (x, residual, empty, empty, residual))[0]
        return x, b - product(x)

    return _iterate(cycle, (x, b - product(x)), enough, most)


def _as_function(name: str, matrix: Any) -> Callable[[Any], Any]:
    if callable(matrix):
        return matrix  # type: ignore[no-any-return]
    if not hasattr(matrix, "shape"):
        raise ArgumentError(f"{name} must be a matrix or a function, got {matrix!r:.60}.")
    if len(matrix.shape) != 2 or matrix.shape[0] != matrix.shape[1]:
        raise ShapeError(f"{name} must be a square matrix, got shape {matrix.shape}.")
    return lambda x: xp.matmul(matrix, x, precision="highest")


def _solve(
    name: str,
    method: _Method,
    matrix: Any,
    b: Any,
    x0: Any,
    tol: float,
    atol: float,
    maxiter: int | None,
    improver: Any,
) -> tuple[Any, None]:
    leaves, structure = tree_flatten(b)
    b = structure.unflatten(promote(name, [leaf], "f")[0] for leaf in leaves)
    product = _as_function(f"{name}: A", matrix)
    improve = (lambda x: x) if improver is None else _as_function(f"{name}: M", improver)
    if not callable(matrix):
        b = promote(name, (b, matrix), "f")[0]
    guess = tree_map(xp.zeros_like, b) if x0 is None else tree_map(xp.asarray, x0)
    if _layout(guess) != _layout(b):
        raise ShapeError(f"{name}: x0 must be like b, {described(b)}, got {described(guess)}.")

    def solve(
        function: Callable[[Any], Any], right: Any, improve: Callable[[Any], Any] = improve
    ) -> Any:
        vector, unravel = ravel_pytree(right)

        def flat(tree: Any) -> Array:
            return ravel_pytree(tree)[0].astype(vector.dtype)

        # Scaled to size 1, so that squares neither overflow nor vanish, as a cotangent's may.
        scale = xp.max(xp.abs(vector), initial=0)
        scale = xp.where(scale > 0, scale, 1)
        enough = xp.maximum(tol**2 * _squared(vector / scale), (atol / scale) ** 2)
        on_vectors = [lambda v, f=f: flat(f(unravel(v))) for f in (function, improve)]
        # The guess is for b, and not for a tangent or a cotangent.
        start = (
            flat(guess)
            if x0 is None
            else xp.where(xp.all(vector == flat(b)), flat(guess) / scale, 0)
        )
        most = 10 * vector.size if maxiter is None else maxiter
        x, residual = method(on_vectors[0], on_vectors[1], vector / scale, start, enough, most)
        # Rounding may stop a sound solution short of `tol`, but not of half of its digits.
        bearable = xp.maximum(tol, xp.finfo(vector.dtype).eps) * _squared(vector / scale)
        limit = xp.maximum(enough, bearable) if maxiter is None else xp.inf
        is_sound = xp.isfinite(enough) & (_squared(residual) <= limit)
        return unravel(xp.where(is_sound, x * scale, xp.nan))

    def solve_transposed(function: Callable[[Any], Any], right: Any) -> Any:
        return solve(function, right, lambda y: linear_transpose(improve, b)(y)[0])

    is_symmetric = name == "cg" and not any(map(xp.iscomplexobj, tree_flatten(b)[0]))
    transposed = solve if is_symmetric or improver is None else solve_transposed
    return lax.custom_linear_solve(product, b, solve, transposed, is_symmetric), None


@operation
def cg(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    tol: float = 1e-5,
    atol: float = 0.0,
    maxiter: int | None = None,
    M: Any = None,
) -> tuple[Any, None]:
    """Solve by conjugate gradients, for a Hermitian, positive definite `A`.

    >>> import plax, plax.numpy as np
    >>> print(plax.scipy.sparse.linalg.cg(lambda x: 2 * x, np.array([1.0, 4.0]))[0])
    [0.5 2. ]
    """
    return _solve("cg", _conjugate_gradients, A, b, x0, tol, atol, maxiter, M)


@operation
def bicgstab(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    tol: float = 1e-5,
    atol: float = 0.0,
    maxiter: int | None = None,
    M: Any = None,
) -> tuple[Any, None]:
    """Solve by stabilised biconjugate gradients, for a general `A`."""
    return _solve("bicgstab", _stabilised_biconjugate_gradients, A, b, x0, tol, atol, maxiter, M)


@operation
def gmres(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    tol: float = 1e-5,
    atol: float = 0.0,
    restart: int = 20,
    maxiter: int | None = None,
    M: Any = None,
    solve_method: str = "batched",
) -> tuple[Any, Array]:
    """Solve for a general `A` by minimal residuals over `restart` directions, `maxiter` times.

    The second result is 0, or -1 if `x` has a NaN. Both of JAX's `solve_method`s are one here.
    """
    if solve_method not in ("batched", "incremental") or restart < 1:
        raise ArgumentError(
            f'gmres: needs a solve_method of "batched" or "incremental" and a positive restart, '
            f"got {solve_method!r} and {restart}."
        )
    x, _ = _solve(
        "gmres", functools.partial(_minimal_residuals, restart), A, b, x0, tol, atol, maxiter, M
    )
    return x, xp.where(xp.isnan(ravel_pytree(x)[0]).any(), -1, 0)
