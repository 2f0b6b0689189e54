"""Ordering and completing the bases that a method for eigenvalues or singular values finds."""

from collections.abc import Callable, Sequence

from lowering.emit.linalg.loops import scaled
from txpr.builder import bind_all
from txpr.compose import concatenate, iota, select
from txpr.primitives.linalg.matrices import (
    adjoint,
    columns,
    diagonal,
    per_column,
    per_matrix,
    product,
    real,
    rows,
    take_columns,
)
from txpr.types import I32
from txpr.values import Value


def in_order(keys: Value, *matrices: Value) -> list[Value]:
    """Rising keys, and the matrices with their columns in that order."""
    axis = keys.ndim - 1
    keys, order = bind_all("sort", [keys, iota(keys.shape, axis, I32)], axis=axis, keys=1)
    return [keys, *(take_columns(x, order) for x in matrices)]


def from_triangle(
    of_square: Callable[[Value], Sequence[Value]], a: Value, full: bool
) -> list[Value]:
    """The results of `svd`, by a method for the square factor of the QR decomposition.

    That gives singular values in any order, left vectors of any length, and right vectors.
    """
    height, width = a.shape[-2:]
    if height < width:
        s, u, vh = from_triangle(of_square, adjoint(a), full)
        return [s, adjoint(vh), adjoint(u)]
    a, scale = scaled(a)
    q, r = bind_all("qr", [a], mode="complete" if full else "reduced")
    s, left, v = of_square(rows(r, 0, width))
    negated, left, v = in_order(-s, left, v)
    # QR gives the columns length 1, and finds directions for those that have none.
    u, lengths = bind_all("qr", [left])
    u = select(per_column(real(diagonal(lengths)) < 0, u), -u, u)
    u = concatenate([product(columns(q, 0, width), u), columns(q, width)], a.ndim - 1)
    return [-negated * per_matrix(scale, negated), u, adjoint(v)]
