"""Eigenvalues and singular values by Jacobi's rotations, half a matrix's worth at a time.

Column `i` of the first half is paired with column `i` of the second. Between rounds the columns
move on as the players of a round robin do, so a sweep pairs each with each and puts all back. This
is Brent and Luk's ordering.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lowering.emit.linalg.bases import from_triangle, in_order
from lowering.emit.linalg.loops import for_each, scaled
from txpr.builder import bind, bind_all, build
from txpr.compose import concatenate, convert, select, total
from txpr.primitives.linalg.matrices import (
    adjoint,
    columns,
    conjugate,
    diagonal,
    on_diagonal,
    per_column,
    per_matrix,
    real,
    resized,
    rows,
)
from txpr.types import BOOL, ArrayType
from txpr.values import Literal, Value

# Convergence is quadratic, and takes about ten.
_MAX_SWEEPS = 40


class _Rotations(NamedTuple):
    cos: Value
    sin: Value
    is_needed: Value

    def rotate(self, x: Value) -> Value:
        """Rotate each pair of columns, and move them on."""
        first, second = _halves(x)
        cos, sin = per_column(self.cos, first), per_column(self.sin, first)
        first, second = cos * first - conjugate(sin) * second, sin * first + cos * second
        half = first.shape[-1]
        if half == 1:
            return concatenate([first, second], x.ndim - 1)
        top = [columns(first, 0, 1), columns(second, 0, 1), columns(first, 1, half - 1)]
        return concatenate([*top, columns(second, 1), columns(first, half - 1)], x.ndim - 1)


def _halves(x: Value) -> tuple[Value, Value]:
    half = x.shape[-1] // 2
    return columns(x, 0, half), columns(x, half)


def _rotations(p: Value, q: Value, c: Value, roundings: float) -> _Rotations:
    """The Jacobi rotations that make each Hermitian matrix `[[p, c], [conj(c), q]]` diagonal."""
    eps = float(np.finfo(c.dtype).eps)
    size = bind("abs", c)
    mean = bind("sqrt", bind("abs", p)) * bind("sqrt", bind("abs", q))
    is_needed = size > mean * (roundings * eps) + eps**4
    ratio = (q - p) / (size * 2)
    tan = select(ratio < 0, -1, 1, like=p) / (bind("abs", ratio) + bind("sqrt", ratio * ratio + 1))
    cos = 1 / bind("sqrt", tan * tan + 1)
    sin = c * convert(tan * cos / size, c.dtype)
    return _Rotations(
        convert(select(is_needed, cos, 1), c.dtype), select(is_needed, sin, 0), is_needed
    )


def _sweeps(a: Value, step: Callable[[Value], tuple[Value, _Rotations]]) -> tuple[Value, Value]:
    """Step a square `a` until no rotation is needed. Gives it, and the product of the rotations."""
    size = a.shape[-1]
    even = size + size % 2  # an added row and column of zeros is never rotated

    def one_round(is_moving: Value, a: Value, v: Value, _: Value) -> list[Value]:
        a, rotations = step(a)
        return [is_moving | total(rotations.is_needed, range(a.ndim - 1)), a, rotations.rotate(v)]

    def sweep(_: Value, a: Value, v: Value) -> tuple[Value, ...]:
        return for_each(one_round, even - 1, [Literal(ArrayType((), BOOL), False), a, v])

    a = resized(a, even, even)
    start = [Literal(ArrayType((), BOOL), True), a, convert(on_diagonal(a), a.dtype)]
    body = build("sweep", [x.type for x in start], sweep)
    _, a, v = bind_all("while", start, (body,), shared=0, carried=3, max_steps=_MAX_SWEEPS)
    return resized(a, size, size), resized(v, size, size)


def _inner(x: Value, y: Value) -> Value:
    return total(conjugate(x) * y, [x.ndim - 2])


def eigh(a: Value) -> list[Value]:
    def step(a: Value) -> tuple[Value, _Rotations]:
        (first, second), half = _halves(a), a.shape[-1] // 2
        p, q, c = map(diagonal, (rows(first, 0, half), rows(second, half), rows(second, 0, half)))
        rotations = _rotations(real(p), real(q), c, 1)
        return rotations.rotate(adjoint(rotations.rotate(a))), rotations

    a, scale = scaled(a)
    a, v = _sweeps(a, step)
    # Thousands of rotations stretch a vector by as many roundings, and its value with it.
    stretch = real(_inner(v, v))
    w = real(diagonal(a)) / stretch
    v /= per_column(convert(bind("sqrt", stretch), v.dtype), v)
    return in_order(w * per_matrix(scale, w), v)


def svd(a: Value, full: bool) -> list[Value]:
    return from_triangle(_by_orthogonal_columns, a, full)


def _by_orthogonal_columns(a: Value) -> list[Value]:
    """Rotate the columns until they are orthogonal. Their lengths are then the singular values."""
    roundings = math.sqrt(a.shape[-1])

    def step(a: Value) -> tuple[Value, _Rotations]:
        x, y = _halves(a)
        rotations = _rotations(real(_inner(x, x)), real(_inner(y, y)), _inner(x, y), roundings)
        return rotations.rotate(a), rotations

    rotated, v = _sweeps(a, step)
    stretch = bind("sqrt", real(_inner(v, v)))
    v /= per_column(convert(stretch, v.dtype), v)
    return [bind("sqrt", real(_inner(rotated, rotated))) / stretch, rotated, v]
