"""Matrices with a pattern. Those made from vectors take stacks of them."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from plax import numpy as xp
from plax._core.array import Array, ArrayLike
from plax._core.dtypes import DTypeLike, as_dtype, default
from plax._core.operation import operation
from plax._core.promotion import broadcast, common_shape, promote
from plax._core.static_arguments import as_int, check_choice
from plax._linalg.matrices import conjugate
from plax.errors import ArgumentError, ShapeError
from txpr.primitives.checks import check_kind
from txpr.types import ArrayType, DType, NDArray

__all__ = [
    "block_diag", "circulant", "companion", "convolution_matrix", "dft", "fiedler",
    "fiedler_companion", "hadamard", "hankel", "helmert", "hilbert", "invhilbert", "invpascal",
    "leslie", "pascal", "toeplitz",
]  # fmt: skip


def _vectors(name: str, *operands: ArrayLike, at_least: str = "b") -> list[Array]:
    """The operands as stacks of vectors, with one dtype, and one shape but for their lengths."""
    arrays = [xp.atleast_1d(x) for x in promote(name, operands, at_least)]
    batch = common_shape(name, [x.shape[:-1] for x in arrays])
    return [broadcast(x, (*batch, x.shape[-1])) for x in arrays]


def _hankel_from(line: Array, height: int, width: int) -> Array:
    """The matrix whose element `[i, j]` is `line[i + j]`."""
    if not height or not width:
        return xp.zeros((*line.shape[:-1], height, width), line.dtype)
    return line[..., xp.arange(height)[:, None] + xp.arange(width)]


@operation
def block_diag(*arrs: ArrayLike) -> Array:
    """A block diagonal matrix: the given matrices in turn along the diagonal, and zeros elsewhere.

    Args:
        *arrs: The blocks, which need not be square. A vector is one row, and a scalar one element.
            Axes before the last two are broadcast.

    Returns:
        A matrix with as many rows and columns as the blocks have together, in their promoted dtype.
        With no blocks its shape is `(1, 0)`.

    Examples:
        >>> import plax.numpy as np
        >>> from plax.scipy import linalg
        >>> print(linalg.block_diag(np.array([1, 2]), 3))
        [[1 2 0]
         [0 0 3]]
    """
    blocks = [xp.atleast_2d(x) for x in promote("block_diag", arrs or [xp.zeros(0)])]
    batch = common_shape("block_diag", [x.shape[:-2] for x in blocks])
    width, start, rows = sum(x.shape[-1] for x in blocks), 0, []
    for x in blocks:
        margins = [(0, 0)] * (len(batch) + 1) + [(start, width - start - x.shape[-1])]
        rows.append(xp.pad(broadcast(x, batch + x.shape[-2:]), margins))
        start += x.shape[-1]
    return xp.concatenate(rows, -2)


@operation
def hankel(c: ArrayLike, r: ArrayLike | None = None) -> Array:
    """A Hankel matrix, which is constant along each anti-diagonal.

    Args:
        c: The first column, of shape `(..., m)`.
        r: The last row, of shape `(..., n)`. Its first element is ignored, as `c` gives that
            corner. None means `m` zeros.

    Returns:
        A matrix of shape `(..., m, n)`.
    """
    c, r = _vectors("hankel", c, xp.zeros_like(c) if r is None else r)
    return _hankel_from(xp.concatenate([c, r[..., 1:]], -1), c.shape[-1], r.shape[-1])


@operation
def toeplitz(c: ArrayLike, r: ArrayLike | None = None) -> Array:
    """A Toeplitz matrix, which is constant along each diagonal.

    Args:
        c: The first column, of shape `(..., m)`.
        r: The first row, of shape `(..., n)`. Its first element is ignored, as `c` gives that
            corner. None means the conjugate of `c`.

    Returns:
        A matrix of shape `(..., m, n)`.

    Examples:
        >>> import plax.numpy as np
        >>> from plax.scipy import linalg
        >>> print(linalg.toeplitz(np.array([1, 2]), np.array([1, 8, 9])))
        [[1 8 9]
         [2 1 8]]
    """
    c, row = _vectors("toeplitz", c, c if r is None else r)
    line = xp.concatenate([(conjugate(row) if r is None else row)[..., :0:-1], c], -1)
    return _hankel_from(line, c.shape[-1], row.shape[-1])[..., ::-1]


@operation
def circulant(c: ArrayLike) -> Array:
    """A circulant matrix, each of whose columns is the one before it rolled down by one.

    Args:
        c: The first column, of shape `(..., n)`.

    Returns:
        A matrix of shape `(..., n, n)`, whose element `[i, j]` is `c[(i - j) % n]`.
    """
    (c,) = _vectors("circulant", c)
    return toeplitz(c, xp.roll(c[..., ::-1], 1, -1))


@operation
def convolution_matrix(a: ArrayLike, n: int, mode: str = "full") -> Array:
    """The matrix whose product with a vector `v` is `plax.numpy.convolve(a, v, mode)`.

    Args:
        a: The filter, of shape `(..., m)`. It must not be empty.
        n: The length of `v`, a positive Python int.
        mode: "full" gives `m + n - 1` rows, "same" the middle `max(m, n)` of them, and "valid" the
            `abs(m - n) + 1` for which the two overlap completely.

    Returns:
        A Toeplitz matrix with `n` columns, in the dtype of `a`.
    """
    check_choice("convolution_matrix", "mode", mode, ("full", "same", "valid"))
    if not xp.ndim(a):
        raise ShapeError("convolution_matrix: the filter must be a vector, got a scalar.")
    (a,), width = _vectors("convolution_matrix", a), _size("convolution_matrix", n)
    shorter = min(a.shape[-1], width)
    if not shorter:
        raise ShapeError(f"convolution_matrix: nothing may be empty, got {a.type} and n={n}.")
    column = xp.pad(a, [(0, 0)] * (a.ndim - 1) + [(0, width - 1)])
    dropped = {"full": 0, "same": shorter - 1, "valid": 2 * (shorter - 1)}[mode]
    full = toeplitz(column, xp.zeros(width, a.dtype))
    return full[..., dropped // 2 : full.shape[-2] - (dropped + 1) // 2, :]


@operation
def leslie(f: ArrayLike, s: ArrayLike) -> Array:
    """A Leslie matrix, which advances the counts of a population's `n` age classes by one step.

    Args:
        f: The offspring of one member of each class, of shape `(..., n)`, where `n >= 2`.
        s: The share of each class that survives into the next, of shape `(..., n - 1)`.

    Returns:
        A matrix of shape `(..., n, n)`, with `f` in its first row, `s` below its diagonal, and
        zeros elsewhere.
    """
    f, s = _vectors("leslie", f, s)
    if s.shape[-1] != f.shape[-1] - 1 or not s.shape[-1]:
        raise ShapeError(f"leslie: {s.type} must be one element shorter than {f.type}, not empty.")
    return _row_and_subdiagonal(f, s)


@operation
def companion(a: ArrayLike) -> Array:
    """The companion matrix of a polynomial, whose eigenvalues are the polynomial's roots.

    Args:
        a: Two or more coefficients along the last axis, that of the highest power first. If that
            one is zero, the result has infinities or NaNs.

    Returns:
        A square matrix as wide as the degree, with `-a[1:] / a[0]` in its first row and ones below
        its diagonal.
    """
    (a,) = _vectors("companion", a, at_least="f")
    if a.shape[-1] < 2:
        raise ShapeError(f"companion: expected two coefficients or more, got {a.type}.")
    return _row_and_subdiagonal(-a[..., 1:] / a[..., :1], xp.ones_like(a[..., 2:]))


@operation
def fiedler_companion(a: ArrayLike) -> Array:
    """Fiedler's pentadiagonal companion matrix, whose eigenvalues are a polynomial's roots.

    Args:
        a: One or more coefficients along the last axis, as for `companion`.

    Returns:
        A square matrix as wide as the degree.
    """
    (a,) = _vectors("fiedler_companion", a, at_least="f")
    if not a.shape[-1]:
        raise ShapeError(f"fiedler_companion: expected a coefficient or more, got {a.type}.")
    i, j = np.indices((a.shape[-1] - 1,) * 2)
    is_even = i % 2 == 0
    # An even row has two coefficients and a one to their right, and an odd row has only a one.
    is_coefficient = is_even & ((abs(j - i) == 1) | (i + j == 0))
    is_one = np.where(is_even, j == i + 2, j == np.maximum(i - 2, 0))
    coefficients = -a[..., np.maximum(i, j) + 1] / a[..., :1, None]
    return xp.where(is_coefficient, coefficients, is_one.astype(a.dtype))


def _row_and_subdiagonal(row: Array, below: Array) -> Array:
    size = row.shape[-1]
    rest = xp.where(xp.eye(size - 1, size, dtype=bool), below[..., None], 0)
    return xp.concatenate([row[..., None, :], rest], -2)


@operation
def fiedler(a: ArrayLike) -> Array:
    """The Fiedler matrix of a vector: the distances between its elements.

    Args:
        a: A vector of shape `(..., n)`. Unsigned integers do not wrap round.

    Returns:
        A symmetric matrix of shape `(..., n, n)`, whose element `[i, j]` is `abs(a[i] - a[j])`.
    """
    (a,) = _vectors("fiedler", a)
    x, y = a[..., :, None], a[..., None, :]
    return xp.maximum(x, y) - xp.minimum(x, y) if a.type.kind == "u" else abs(x - y)


def _size(name: str, n: int) -> int:
    size = as_int(n, name)
    if size < 0:
        raise ArgumentError(f"{name}: the size must not be negative, got {size}.")
    return size


def _tabulated(
    name: str, n: int, element: Callable[..., NDArray], dtype: DType | None = None
) -> Array:
    """The square matrix of `element(rows, columns)`, worked out in 64 bits and rounded once."""
    size = _size(name, n)
    table = element(*np.indices((size, size))) if size else np.zeros((0, 0))
    with np.errstate(over="ignore"):
        return xp.asarray(table, as_dtype(dtype))


def _choose(n: NDArray, k: NDArray) -> NDArray:
    from scipy.special import comb

    counts: NDArray = np.rint(comb(n, k))
    return counts


@operation
def hilbert(n: int) -> Array:
    """The Hilbert matrix, whose element `[i, j]` is `1 / (i + j + 1)`.

    Args:
        n: The number of rows and columns, a Python int.

    Returns:
        A square matrix in the default floating dtype.
    """
    return _tabulated("hilbert", n, lambda i, j: 1 / (i + j + 1))


@operation
def invhilbert(n: int) -> Array:
    """The inverse of `hilbert(n)`, from its closed form, since inverting that loses digits.

    Args:
        n: The number of rows and columns, a Python int.

    Returns:
        A square matrix in the default floating dtype. Its elements are whole numbers, which round
        or overflow when `n` is large.
    """

    def element(i: Any, j: Any) -> Any:
        choices = _choose(n + i, n - j - 1) * _choose(n + j, n - i - 1) * _choose(i + j, i) ** 2
        return (-1) ** (i + j) * (i + j + 1) * choices

    return _tabulated("invhilbert", n, element)


@operation
def pascal(n: int, kind: str | None = None) -> Array:
    """The Pascal matrix of binomial coefficients.

    Args:
        n: The number of rows and columns, a Python int.
        kind: What element `[i, j]` is: `comb(i + j, i)` for "symmetric" or None, `comb(i, j)` for
            "lower", and `comb(j, i)` for "upper".

    Returns:
        A square matrix in the default floating dtype. Its elements are whole numbers, which round
        or overflow when `n` is large.
    """
    check_choice("pascal", "kind", kind, (None, "symmetric", "lower", "upper"))
    if kind in (None, "symmetric"):
        return _tabulated("pascal", n, lambda i, j: _choose(i + j, i))
    return _tabulated("pascal", n, _choose if kind == "lower" else lambda i, j: _choose(j, i))


@operation
def invpascal(n: int, kind: str | None = None) -> Array:
    """The inverse of `pascal(n, kind)`, from its closed form.

    Args:
        n: The number of rows and columns, a Python int.
        kind: Which Pascal matrix to invert: "symmetric" (also None), "lower" or "upper".

    Returns:
        A square matrix in the default floating dtype. Its elements are whole numbers, which round
        or overflow when `n` is large.
    """
    check_choice("invpascal", "kind", kind, (None, "symmetric", "lower", "upper"))

    def element(i: Any, j: Any) -> Any:
        lower = (-1) ** (i + j) * _choose(i, j)
        return lower if kind == "lower" else lower.T if kind == "upper" else lower.T @ lower

    return _tabulated("invpascal", n, element)


@operation
def hadamard(n: int, dtype: DTypeLike = int) -> Array:
    """A Hadamard matrix, of ones and minus ones with orthogonal rows, by Sylvester's construction.

    Args:
        n: The number of rows and columns, a Python int that is a power of two.
        dtype: The dtype of the result, by default the default integer.

    Returns:
        A symmetric matrix `h` with `h @ h = n * eye(n)`.
    """
    if _size("hadamard", n).bit_count() != 1:
        raise ArgumentError(f"hadamard: the size must be a power of two, got {n}.")
    return _tabulated(
        "hadamard", n, lambda i, j: np.where(np.bitwise_count(i & j) % 2, -1, 1), dtype
    )


@operation
def helmert(n: int, full: bool = False) -> Array:
    """The Helmert matrix, whose orthonormal rows contrast each element with those before it.

    Args:
        n: The number of columns, a Python int.
        full: Whether to start with a row of `1 / sqrt(n)`, which makes the matrix square and
            orthogonal.

    Returns:
        A matrix of `n - 1` rows, or with `full` of `n`, in the default floating dtype.
    """

    def element(i: Any, j: Any) -> Any:
        rows = np.where(i == 0, 1, np.select([j < i, j == i], [1, -i]))
        return rows / np.linalg.norm(rows, axis=1, keepdims=True)

    if as_int(n, "helmert") < 1:
        raise ArgumentError(f"helmert: the size must be positive, got {n}.")
    return _tabulated("helmert", n, element)[0 if full else 1 :]


@operation
def dft(n: int, scale: str | None = None, *, dtype: DTypeLike = None) -> Array:
    """The matrix whose product with a vector is that vector's discrete Fourier transform.

    Args:
        n: The number of rows and columns, a Python int.
        scale: "sqrtn" divides by `sqrt(n)`, which makes the matrix unitary, and "n" divides by `n`.
            None does not divide.
        dtype: The dtype of the result, which must be complex. By default it is the default one.

    Returns:
        The matrix whose element `[j, k]` is `exp(-2j * pi * j * k / n)` before scaling.
    """
    check_choice("dft", "scale", scale, (None, "sqrtn", "n"))
    power = {None: 0, "sqrtn": 0.5, "n": 1}[scale]
    wanted = as_dtype(dtype, default("c"))
    check_kind("dft", ArrayType((), wanted), "c", "the dtype")
    return _tabulated(
        "dft", n, lambda i, j: np.exp(-2j * math.pi / n * (i * j % n)) / n**power, wanted
    )
