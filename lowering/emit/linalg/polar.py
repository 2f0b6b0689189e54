"""The SVD by the polar decomposition and one `eigh`, as Nakatsukasa and Higham describe (2013).

Their QDWH iteration takes a fixed handful of steps, each of them products and one factorisation.
"""

import math
from collections.abc import Iterator

import numpy as np

from lowering.emit.linalg.bases import from_triangle
from txpr.builder import bind, bind_all
from txpr.compose import concatenate, convert, select
from txpr.primitives.linalg.matrices import (
    adjoint,
    divide_left,
    on_diagonal,
    per_matrix,
    product,
    rows,
)
from txpr.values import Value

# Up to this weight, the matrix that a step inverts is well enough conditioned for Cholesky.
_MAX_FOR_CHOLESKY = 100


def svd(a: Value, full: bool) -> list[Value]:
    return from_triangle(_of_square, a, full)


def _of_square(a: Value) -> list[Value]:
    unitary = _unitary_factor(a)
    h = product(adjoint(unitary), a)
    s, v = bind_all("eigh", [(h + adjoint(h)) * 0.5])
    # Rounding may leave a zero just below 0, or the vector for it without a length.
    return [bind("abs", s), product(unitary, v), v]


def _unitary_factor(a: Value) -> Value:
    """`u @ vh`, but for the directions whose singular values are lost in rounding."""
    size = a.shape[-1]
    norm = bind("reduce_norm", bind("abs", a), axes=(a.ndim - 2, a.ndim - 1))
    x = a / per_matrix(convert(select(norm.equals(0), 1, norm), a.dtype), a)
    identity = convert(on_diagonal(a), a.dtype)
    eps = float(np.finfo(a.dtype).eps)
    # That norm is at most so many times the greatest singular value.
    for alpha, beta, gamma in _weights(eps / math.sqrt(size), eps):
        # Each step is x (alpha + beta x^H x) / (1 + gamma x^H x).
        if gamma > _MAX_FOR_CHOLESKY:
            q, _ = bind_all("qr", [concatenate([x * math.sqrt(gamma), identity], a.ndim - 2)])
            quotient = product(rows(q, 0, size), adjoint(rows(q, size))) / math.sqrt(gamma)
        else:
            root = bind("cholesky", identity + product(adjoint(x), x) * gamma)
            half = divide_left(root, adjoint(x), lower=True)
            quotient = adjoint(divide_left(adjoint(root), half, lower=False))
        x = x * (beta / gamma) + quotient * (alpha - beta / gamma)
    return x


def _weights(least: float, eps: float) -> Iterator[tuple[float, float, float]]:
    """Those of each step, until all singular values from `least` to 1 are within `eps` of 1."""
    while 1 - least > eps:
        square = least * least
        d = math.cbrt(4 * (1 - square) / square**2)
        root = math.sqrt(1 + d)
        alpha = root + math.sqrt(2 - d + 2 * (2 - square) / (square * root))
        beta = (alpha - 1) ** 2 / 4
        gamma = alpha + beta - 1
        yield alpha, beta, gamma
        least *= (alpha + beta * square) / (1 + gamma * square)
