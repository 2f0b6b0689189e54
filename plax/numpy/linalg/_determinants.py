"""Determinants. The derivative of one is the adjugate, which a singular matrix has too."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from plax import lax
from plax import numpy as xp
from plax._base.options import options
from plax._core.array import Array, ArrayLike
from plax._core.operation import operation
from plax._core.static_arguments import check_choice
from plax._linalg.factorisations import factor, lu, svd, triangular_solve
from plax._linalg.matrices import adjoint, as_matrix, identity_like, product
from plax._transforms.autodiff.grad import jvp
from plax._transforms.custom.jvp import custom_jvp
from plax.numpy.linalg._solving import inv

__all__ = ["det", "slogdet"]

# Up to this size, arithmetic on the elements is quicker than an LU factorisation.
_SMALL = 3


class SlogdetResult(NamedTuple):
    sign: Array
    logabsdet: Array


@operation
def det(a: ArrayLike) -> Array:
    """The determinant of a square matrix.

    Its first two derivatives are right at a singular matrix too. Higher ones are NaN at a matrix
    above 3 x 3 that is nearly singular and has tied singular values.

    Args:
        a: A square matrix, or a stack of them, of shape `(..., n, n)`.

    Returns:
        The determinant of each matrix, as a float or a complex number. That of a large matrix
        easily overflows or underflows: use `slogdet` then.

    Examples:
        >>> import plax.numpy as np
        >>> print(np.linalg.det(np.array([[1, 2], [3, 4]])))
        -2.0
    """
    a, rounded = as_matrix("det", a, square=True)
    return rounded((_small_det if 0 < a.shape[-1] <= _SMALL else _det)(a))


@operation
def slogdet(a: ArrayLike, *, method: str | None = None) -> SlogdetResult:
    """The sign of a determinant and the logarithm of its magnitude, which does not overflow.

    Args:
        a: A square matrix, or a stack of them, of shape `(..., n, n)`.
        method: None, "lu" or "qr". It has no effect: an LU factorisation is always used.

    Returns:
        A named tuple `(sign, logabsdet)`, with which the determinant is `sign * exp(logabsdet)`.
        For a complex matrix the sign is a complex number of magnitude 1. A singular matrix gives 0
        and -inf.

    Examples:
        >>> import plax.numpy as np
        >>> sign, log = np.linalg.slogdet(1e30 * np.eye(4))
        >>> print(sign, log.round())
        1.0 276.0
    """
    check_choice("slogdet", "method", method, (None, "lu", "qr"))
    a, rounded = as_matrix("slogdet", a, square=True)
    return SlogdetResult(*map(rounded, _slogdet(a)))


def _elements(a: Array) -> list[Sequence[Array]]:
    """A stack of matrices as a list of rows, each of which has an array for each column."""
    return [xp.unstack(row, axis=-1) for row in xp.unstack(a, axis=-2)]


@custom_jvp
def _small_det(a: Array) -> Array:
    """The determinant by Bareiss's elimination with pivoting, which is exact for small integers.

    Laplace's expansion is as quick, but loses every digit where rows are close.
    """
    rows = _elements(a)
    mantissas: list[Array] = []
    scales: list[Array] = []
    while len(rows) > 1:
        top, *below = rows
        for i, row in enumerate(below):
            is_larger = abs(row[0]) > abs(top[0])
            pairs = list(zip(row, top, strict=True))
            top = [xp.where(is_larger, x, y) for x, y in pairs]
            below[i] = [xp.where(is_larger, -y, x) for x, y in pairs]
        # The pivot is split into a power of two and the rest, so that products stay in range.
        scale = _power_of_two(abs(top[0]))
        mantissa = top[0] / scale
        rows = [
            [mantissa * x - row[0] / scale * y for x, y in zip(row[1:], top[1:], strict=True)]
            for row in below
        ]
        mantissas, scales = [*mantissas, mantissa], [*scales, scale]
    ((result,),) = rows
    if len(scales) < 2:
        return result * scales[0] if scales else result
    result = result / xp.where(mantissas[0] == 0, 1, mantissas[0])
    low, high = xp.minimum(*scales), xp.maximum(*scales)
    return xp.where(abs(result) > 1, result * low * high, result * high * low)


def _power_of_two(x: Array) -> Array:
    """The greatest power of two that is at most `x`, or 1 if `x` is not a normal number."""
    info = xp.finfo(x.dtype)
    power = (x.view(f"int{info.bits}") & -(1 << info.nmant)).view(x.dtype)
    return xp.where((power > 0) & (power < math.inf), power, 1)


@_small_det.defjvp
def _small_det_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    # The cofactors are 2 x 2 at most, and cancel no more than the problem itself does.
    return _small_det(*primals), jvp(lambda a: _laplace_expansion(_elements(a)), primals, tangents)[
        1
    ]


def _laplace_expansion(rows: Sequence[Sequence[Array]]) -> Array:
    """The determinant, expanded by the minors of the first row."""
    top, *below = rows
    if not below:
        return top[0]
    first, *rest = (
        x * _laplace_expansion([[*row[:i], *row[i + 1 :]] for row in below])
        for i, x in enumerate(top)
    )
    return sum((term if i % 2 else -term for i, term in enumerate(rest)), first)


def _trace_of_product(a: Array, b: Array) -> Array:
    return xp.sum(a.mT * b, (-2, -1))


def _exchanges(pivots: Array) -> Array:
    """Which steps of an elimination exchanged two rows, and so changed the sign."""
    return pivots != xp.arange(pivots.shape[-1], dtype=pivots.dtype)


def _signed_diagonal(a: Array) -> Array:
    """The diagonal of the LU factorisation, signed so that its product is the determinant."""
    # `solve` stops the gradient here too, so a program that calls both factorises only once.
    factors, pivots = factor("lu", lax.stop_gradient(a))
    diagonal = xp.diagonal(factors, 0, -2, -1)
    return xp.where(_exchanges(pivots), -diagonal, diagonal)


def _sign_and_log(terms: Array) -> tuple[Array, Array]:
    """The sign of the product of `terms`, and the logarithm of its magnitude."""
    magnitudes = abs(terms)
    sign = xp.prod(xp.where(magnitudes == math.inf, xp.sign(terms.real), terms / magnitudes), -1)
    return xp.where(xp.any(magnitudes == 0, -1), 0, sign), xp.sum(lax.log(magnitudes), -1)


@custom_jvp
def _slogdet(a: Array) -> tuple[Array, Array]:
    return _sign_and_log(_signed_diagonal(a))


@_slogdet.defjvp
def _slogdet_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[tuple[Array, Array], ...]:
    sign, log = _slogdet(*primals)
    dlogdet = _trace_of_product(inv(*primals), *tangents)  # Jacobi's formula
    dsign = sign * 1j * dlogdet.imag if xp.iscomplexobj(sign) else xp.zeros_like(sign)
    return (sign, log), (dsign, dlogdet.real)


@custom_jvp
def _det(a: Array) -> Array:
    terms = _signed_diagonal(a)
    direct, (sign, log) = xp.prod(terms, -1), _sign_and_log(terms)
    # The direct product is the more exact, unless it left the normal range on the way.
    from_logs = sign * lax.exp(log)
    is_sound = abs(direct - from_logs) <= abs(from_logs) * xp.finfo(a.dtype).eps ** 0.5
    return xp.where(is_sound, direct, from_logs)


@_det.defjvp
def _det_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    return _det(*primals), _trace_of_product(_adjugate(*primals), *tangents)


@custom_jvp
def _adjugate(a: Array) -> Array:
    """`det(a) * inv(a)`, without dividing by a pivot."""
    if not a.size:
        return a
    factors, pivots, order = lu(lax.stop_gradient(a))
    permutation = (order[..., None] == xp.arange(a.shape[-1])).astype(a.dtype)
    l_inverse_p = triangular_solve(
        factors, permutation, left_side=True, lower=True, unit_diagonal=True
    )
    upper, size = xp.triu(factors), a.shape[-1]
    if options.has_varying_sizes:  # the halves of a power of two are even, whatever the size
        upper = _continued_by_identity(upper, 1 << (size - 1).bit_length())
    result = product(_triangular_adjugate(upper)[0][..., :size, :size], l_inverse_p)
    return xp.where(xp.sum(_exchanges(pivots), -1)[..., None, None] % 2 == 1, -result, result)


def _continued_by_identity(a: Array, size: int) -> Array:
    larger = xp.pad(a, [(0, 0)] * (a.ndim - 2) + [(0, size - a.shape[-1])] * 2)
    return xp.where(xp.eye(size, dtype=bool) & (xp.arange(size) >= a.shape[-1]), 1, larger)


def _triangular_adjugate(upper: Array) -> tuple[Array, Array]:
    """The adjugate and the determinant of a triangle, from those of its two halves as one stack."""
    size = upper.shape[-1]
    if size == 1:
        return xp.ones_like(upper), upper
    if size % 2:
        upper = _continued_by_identity(upper, size + 1)
    half = upper.shape[-1] // 2
    halves = xp.stack([upper[..., :half, :half], upper[..., half:, half:]])
    (first, last), (first_det, last_det) = _triangular_adjugate(halves)
    corner = -product(first, upper[..., :half, half:], last)
    whole = xp.block([[first * last_det, corner], [xp.zeros_like(corner), last * first_det]])
    return whole[..., :size, :size], first_det * last_det


@_adjugate.defjvp
def _adjugate_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (a,), (da,) = primals, tangents
    adjugate = _adjugate(a)
    s = svd(lax.stop_gradient(a), compute_uv=False)
    # The inverse cancels badly near a singular matrix, but has derivatives of every order.
    is_regular = s[..., None, -1:] > s[..., None, :1] * xp.finfo(a.dtype).eps ** 0.25
    inverse = inv(xp.where(is_regular, a, identity_like(a)))
    dlogdet = _trace_of_product(inverse, da)[..., None, None]
    regular = adjugate * dlogdet - product(adjugate, da, inverse)
    # Where it is not used, the SVD is kept from passing on the NaN that a tie gives its tangents.
    untied = xp.diag(xp.arange(1, a.shape[-1] + 1, dtype=a.dtype))
    u, s, vh = svd(xp.where(is_regular, untied, a))
    singular = _adjugate_tangent(u, s, vh, da)
    return adjugate, xp.where(is_regular, regular, singular)


def _adjugate_tangent(u: Array, s: Array, vh: Array, da: Array) -> Array:
    """The derivative of the adjugate of `u * s @ vh` along `da`, without dividing by `s`.

    In the bases of its singular vectors a matrix is diagonal, and its minors are products.
    """
    is_same = xp.eye(s.shape[-1], dtype=bool)
    # Element [i, j] of `minors` is the product of all the values but those two.
    others = xp.where(is_same, 1, s[..., None, :])
    one = xp.ones_like(others[..., :1])
    before = xp.cumprod(xp.concatenate([one, others[..., :-1]], -1), -1)
    after = xp.cumprod(xp.concatenate([one, others[..., :0:-1]], -1), -1)[..., ::-1]
    minors = xp.where(is_same, 0, before * after)
    change = product(adjoint(u), da, adjoint(vh))
    along = product(minors, xp.diagonal(change, 0, -2, -1)[..., None])
    inner = xp.where(is_same, along, -minors * change)
    phase: Array = _det(product(u, vh))
    return phase[..., None, None] * product(adjoint(vh), inner, adjoint(u))
