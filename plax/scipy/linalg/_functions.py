"""Functions of a matrix, and the equation that gives their derivatives."""

import functools
import math
from typing import Any

from plax import lax
from plax import numpy as xp
from plax._core.array import Array, ArrayLike
from plax._core.coercion import as_int, check_choice
from plax._core.operation import operation
from plax._core.promotion import broadcast, common_shape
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

# For each width, the degree of a Padé approximant and the norm up to which it is exact to rounding.
# The values are Higham's (2005).
_PADE = {32: (7, 3.925724783138660), 64: (13, 5.371920351148152)}
_FOR_TRIANGLES = 16


@operation
def expm(A: ArrayLike, *, upper_triangular: bool = False, max_squarings: int = 16) -> Array:  # noqa: N803
    """The matrix exponential, by scaling and squaring; NaN where rounding would take over.

    Each squaring may double the error. In float32 they serve a norm up to about
    `2 ** (max_squarings + 3)`. Float64 has the digits for 29 more, and a real triangle gets another
    16. A matrix of any norm whose exponential has decayed by then gives zeros.
    """
    a, rounded = as_matrix("expm", A, square=True)
    return rounded(_expm(a, as_int(max_squarings, "expm")))


def _combination(weights: list[float], terms: list[Array]) -> Array:
    return functools.reduce(xp.add, (w * x for w, x in zip(weights, terms, strict=True)))


@functools.partial(jit, static_argnums=1)
def _expm(a: Array, max_squarings: int) -> Array:
    info, fixed = xp.finfo(a.dtype), lax.stop_gradient(a)
    degree, reach = _PADE[info.bits]
    needed = xp.ceil(xp.log2(matrix_norm(fixed / reach, ord=1, keepdims=True)))
    squarings = xp.clip(needed, 0, info.maxexp - 2)
    a = a * xp.ldexp(xp.ones_like(squarings), -squarings.astype("int32"))

    most = max_squarings + 1 + info.nmant - xp.finfo("float32").nmant
    # The diagonal of a triangle is squared on its own, and soon reaches zero or infinity.
    extra = 0 if xp.iscomplexobj(a) else _FOR_TRIANGLES
    sides = (xp.all(side == 0, (-2, -1), keepdims=True) for side in (xp.tril(a, -1), xp.triu(a, 1)))
    made = xp.minimum(squarings, xp.where(xp.logical_or(*sides), most + extra, most))

    powers = [identity_like(a), product(a, a)]
    while len(powers) < 4:
        powers.append(product(powers[-1], powers[1]))

    def even_polynomial(weights: list[float]) -> Array:
        low, high = _combination(weights[:4], powers), weights[4:]
        return low + product(powers[3], _combination(high, powers[1:])) if high else low

    weights = [math.comb(degree, k) / math.perm(2 * degree, k) for k in range(degree + 1)]
    even, odd = even_polynomial(weights[::2]), product(a, even_polynomial(weights[1::2]))

    growth = solve(even - odd, 2 * odd)
    start = growth + identity_like(a), _diagonal(growth), made
    result: Array = sure_to_end(lambda s: xp.any(s[2] > 0), _square, start, most + extra)[0]
    has_decayed = xp.all(abs(result) < info.tiny**0.5, (-2, -1), keepdims=True)
    return result * xp.where(needed <= made, 1, xp.where(has_decayed, 0, math.nan))


def _diagonal(x: Array) -> Array:
    return xp.diagonal(x, 0, -2, -1)[..., None]


def _square(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
    """Square `x` where that is still `due`.

    Its diagonal less 1 is kept beside it. A slow rate in a matrix that was scaled for a fast one
    would otherwise be lost in the rounding of that 1.
    """
    x, growth, due = state
    is_diagonal = xp.eye(x.shape[-1], dtype=bool)
    across = xp.sum(xp.where(is_diagonal, 0, x * x.mT), -1, keepdims=True)
    grown = growth * (2 + growth) + across
    squared = xp.where(is_diagonal & (abs(grown) < 0.5), 1 + grown, product(x, x))
    return xp.where(due > 0, squared, x), xp.where(due > 0, grown, growth), due - 1


@operation
def expm_frechet(
    A: ArrayLike,  # noqa: N803
    E: ArrayLike,  # noqa: N803
    *,
    method: str | None = None,
    compute_expm: bool = True,
) -> Any:
    """`expm(A)` and its derivative in the direction `E`; or without `compute_expm`, the latter."""
    (a, e), rounded = widened("expm_frechet", A, E)
    check_matrix("expm_frechet", a.type, square=True)
    if a.shape[-2:] != e.shape[-2:]:
        raise ShapeError(f"expm_frechet: {a.type} and {e.type} must be matrices of one size.")
    shape = common_shape("expm_frechet", [a.shape, e.shape])
    result, derivative = map(rounded, jvp(expm, [broadcast(a, shape)], [broadcast(e, shape)]))
    return (result, derivative) if compute_expm else derivative


def _substituted(upper: Array, diagonal: Array, b: Array) -> Array:
    """Solve for a triangle with another diagonal."""
    is_diagonal = xp.eye(upper.shape[-1], dtype=bool)
    return triangular_solve(xp.where(is_diagonal, diagonal[..., None], upper), b, left_side=True)


def _between_triangles(left: tuple[Array, ...], right: tuple[Array, ...], c: Array) -> Array:
    """Bartels and Stewart's method: with Schur forms, each column follows from those before."""
    (s, u), (t, v) = left, right
    sides = product(adjoint(u), c, v)

    def solve_column(x: Array, j: Array) -> tuple[Array, None]:
        side = sides[..., j] - product(x, t[..., j, None])[..., 0]
        pivots = xp.diagonal(s, 0, -2, -1) + t[..., j, j, None]
        return x.at[..., j].set(_substituted(s, pivots, side)), None

    x, _ = lax.scan(solve_column, xp.zeros_like(c), xp.arange(c.shape[-1]))
    return product(u, x, adjoint(v))


def _sylvester(a: Array, b: Array, c: Array) -> tuple[Array, Array]:
    """The solution, and the least magnitude of a sum of eigenvalues by which it was divided."""
    left, right = (factor("schur", lax.stop_gradient(x)) for x in (a, b))
    solution = lax.custom_linear_solve(
        lambda x: product(a, x) + product(x, b),
        c,
        lambda _, y: _between_triangles(left, right, y),
        lambda _, y: _between_triangles(right, left, y.mT).mT,
    )
    v, w = (xp.diagonal(triangle, 0, -2, -1) for triangle, _ in (left, right))
    return solution, abs(v[..., None] + w[..., None, :]).min((-2, -1), keepdims=True)


@operation
def solve_sylvester(
    A: ArrayLike,  # noqa: N803
    B: ArrayLike,  # noqa: N803
    C: ArrayLike,  # noqa: N803
    *,
    method: str = "schur",
    tol: float = 1e-8,
) -> Array:
    """The `X` with `A @ X + X @ B = C`; NaN if eigenvalues of the two add up to less than `tol`.

    For matrices with norms below 1, `tol` is relative. Either `method` uses Schur forms, and so
    only the CPU.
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
def _sqrtm(a: Array) -> Array:
    """Björck and Hammarling's method: the root of a triangle, a column at a time."""
    t, z = factor("schur", a)
    numbers = xp.arange(a.shape[-1])
    values = xp.diagonal(t, 0, -2, -1)
    # A negative value lies on the cut of the root, where rounding may not choose the side.
    noise = matrix_norm(t)[..., None] * (4 * xp.finfo(a.dtype).eps)
    is_on_cut = (values.real < 0) & (abs(values.imag) <= xp.minimum(noise, -values.real / 64))
    roots = xp.where(is_on_cut, 1j * xp.sqrt(-values), xp.sqrt(values))

    def root_column(root: Array, j: Array) -> tuple[Array, None]:
        pivots, side = roots + roots[..., j, None], xp.where(numbers < j, t[..., j], 0)
        above = _substituted(root, xp.where(pivots == 0, 1, pivots), side)
        return root.at[..., j].set(xp.where(numbers == j, roots, above)), None

    root, _ = lax.scan(root_column, xp.zeros_like(t), numbers)
    # A pivot of zero is harmless only where there was nothing to divide.
    error, size = (matrix_norm(x, keepdims=True) for x in (product(root, root) - t, t))
    is_root = error <= size * xp.finfo(a.dtype).eps ** 0.5
    return xp.where(is_root, product(z, root, adjoint(z)), math.nan)


@_sqrtm.defjvp
def _sqrtm_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    root = _sqrtm(*primals)
    return root, _sylvester(root, root, *tangents)[0]


@operation
def sqrtm(A: ArrayLike, blocksize: int = 1) -> Array:  # noqa: N803
    """The principal square root, which is complex; NaN if there is none. Only on the CPU."""
    a = as_matrix("sqrtm", A, square=True)[0] + 0j
    root: Array = _sqrtm(a) if a.size else a
    return root
