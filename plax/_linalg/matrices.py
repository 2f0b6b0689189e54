"""What the three `linalg` modules share: how matrices enter, and how systems are broadcast."""

import math
from collections.abc import Callable, Sequence

from plax import lax
from plax import numpy as xp
from plax._core.array import Array, ArrayLike
from plax._core.dispatch import apply
from plax._core.promotion import broadcast, cast, common_shape, promote
from plax.errors import ShapeError
from txpr.primitives.linalg.factorisation import check_matrix
from txpr.types import accumulator

Rounding = Callable[[Array], Array]


def widened(name: str, *operands: ArrayLike) -> tuple[list[Array], Rounding]:
    """The operands in one inexact dtype of 32 bits or more, and a function for the results.

    That function rounds a result back to the dtype that the operands had, if it was narrower.
    """
    arrays = promote(name, operands, "f")
    given, wide = arrays[0].dtype, accumulator(arrays[0].dtype)
    return [cast(x, wide) for x in arrays], lambda y: cast(y, given) if y.dtype == wide else y


def as_matrix(name: str, a: ArrayLike, square: bool = False) -> tuple[Array, Rounding]:
    """`widened`, for one operand that must be a matrix or a stack of them."""
    (x,), rounded = widened(name, a)
    check_matrix(name, x.type, square)
    return x, rounded


def conjugate(x: Array) -> Array:
    return apply("conj", x) if x.type.kind == "c" else x


def adjoint(x: Array) -> Array:
    """The conjugate transpose of each matrix."""
    return conjugate(x.mT)


def symmetrized(x: Array) -> Array:
    """The Hermitian part of each matrix: the mean of it and its adjoint."""
    half = x * 0.5  # first, as the sum could overflow
    return half + adjoint(half)


def product(first: Array, *rest: Array) -> Array:
    """The matrix product, from the left and in full precision."""
    for factor in rest:
        first = xp.matmul(first, factor, precision=lax.Precision.HIGHEST)
    return first


def identity_like(a: Array) -> Array:
    return broadcast(xp.eye(a.shape[-2], a.shape[-1], dtype=a.dtype), a.shape)


def check_system(name: str, a: Array, b: Array, axis: int) -> None:
    """`a` must be square, and of the size of that `axis` of `b`, which counts from the end."""
    check_matrix(name, a.type, square=True)
    if b.ndim < -axis or b.shape[axis] != a.shape[-1]:
        raise ShapeError(
            f"{name}: the right-hand side {b.type} does not fit the matrix {a.type}.\n"
            f"Its axis {axis} must have size {a.shape[-1]}. For a stack of vectors, pass "
            "b[..., None]."
        )
    common_shape(name, [a.shape[:-2], b.shape[:-2] if axis == -2 else ()])


def solved(solver: str, system: Sequence[Array], b: Array, **params: bool) -> Array:
    """Apply the primitive `solver` to the columns of `b`, which is broadcast with the systems.

    `system` holds the primitive's other operands, such as a triangle, or factors and pivots.
    """
    own = system[0].shape[:-2]
    batch, (height, width) = common_shape(solver, [own, b.shape[:-2]]), b.shape[-2:]
    if batch and math.prod(own) == 1:  # one system serves the whole stack, as more columns
        stack = xp.moveaxis(broadcast(b, (*batch, height, width)), -2, 0)
        columns = stack.reshape(*own, height, math.prod(batch) * width)
        return xp.moveaxis(apply(solver, *system, columns, **params).reshape(stack.shape), 0, -2)
    system = [broadcast(x, batch + x.shape[len(own) :]) for x in system]
    return apply(solver, *system, broadcast(b, (*batch, height, width)), **params)
