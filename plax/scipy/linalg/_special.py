"""Matrices with a pattern. Those made from vectors take stacks of them."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from plax import numpy as xp
from plax._core.array import Array, ArrayLike
from plax._core.coercion import as_int, check_choice
from plax._core.dtypes import DTypeLike, as_dtype, default
from plax._core.operation import operation
from plax._core.promotion import broadcast, common_shape, promote
from plax._linalg.matrices import conjugate
from plax.errors import ArgumentError, ShapeError
from txpr.types import DType

__all__ = [
    "block_diag", "circulant", "companion", "convolution_matrix", "dft", "fiedler", "hadamard",
    "hankel", "helmert", "hilbert", "invhilbert", "invpascal", "leslie", "pascal", "toeplitz",
]  # fmt: skip


def _vectors(name: str, *operands: ArrayLike, at_least: str = "b") -> list[Array]:
    """Stacks of vectors with one dtype, and one shape but for their lengths."""
    arrays = [xp.atleast_1d(x) for x in promote(name, operands, at_least)]
    batch = common_shape(name, [x.shape[:-1] for x in arrays])
    return [broadcast(x, (*batch, x.shape[-1])) for x in arrays]


def _windows(line: Array, height: int, width: int) -> Array:
    """The matrix whose element `[i, j]` is `line[i + j]`."""
    if not height or not width:
        return xp.zeros((*line.shape[:-1], height, width), line.dtype)
    return line[..., xp.arange(height)[:, None] + xp.arange(width)]


@operation
def block_diag(*arrs: ArrayLike) -> Array:
    """The matrices in turn along a diagonal, among zeros. A vector is a row."""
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
    """Constant along each anti-diagonal: the first column is `c`, and the last row `r` or zeros."""
    c, r = _vectors("hankel", c, xp.zeros_like(c) if r is None else r)
    return _windows(xp.concatenate([c, r[..., 1:]], -1), c.shape[-1], r.shape[-1])


@operation
def toeplitz(c: ArrayLike, r: ArrayLike | None = None) -> Array:
    """Constant along each diagonal: the first column is `c`, and the first row `r` or `conj(c)`."""
    c, row = _vectors("toeplitz", c, c if r is None else r)
    line = xp.concatenate([(conjugate(row) if r is None else row)[..., :0:-1], c], -1)
    return _windows(line, c.shape[-1], row.shape[-1])[..., ::-1]


@operation
def circulant(c: ArrayLike) -> Array:
    """The first column is `c`, and each other is the one before it rolled down by one."""
    (c,) = _vectors("circulant", c)
    return toeplitz(c, xp.roll(c[..., ::-1], 1, -1))


@operation
def convolution_matrix(a: ArrayLike, n: int, mode: str = "full") -> Array:
    """The matrix whose product with a vector `v` of `n` elements is `convolve(a, v, mode)`."""
    check_choice("convolution_matrix", "mode", mode, ("full", "same", "valid"))
    (a,), width = _vectors("convolution_matrix", a), _size("convolution_matrix", n)
    shorter = min(a.shape[-1], width)
    if not shorter:
        raise ShapeError(f"convolution_matrix: nothing may be empty, got {a.type} and n={n}.")
    column = xp.pad(a, [(0, 0)] * (a.ndim - 1) + [(0, width - 1)])
    cut = {"full": 0, "same": shorter - 1, "valid": 2 * (shorter - 1)}[mode]
    full = toeplitz(column, xp.zeros(width, a.dtype))
    return full[..., cut // 2 : full.shape[-2] - (cut + 1) // 2, :]


@operation
def leslie(f: ArrayLike, s: ArrayLike) -> Array:
    """The fecundities `f` in the first row, and the survival rates `s` below the diagonal."""
    f, s = _vectors("leslie", f, s)
    size = f.shape[-1]
    if s.shape[-1] != size - 1:
        raise ShapeError(f"leslie: {s.type} must be one element shorter than {f.type}.")
    below = xp.where(xp.eye(size - 1, size, dtype=bool), s[..., None], 0)
    return xp.concatenate([f[..., None, :], below], -2)


@operation
def companion(a: ArrayLike) -> Array:
    """The matrix whose eigenvalues are the roots of a polynomial, highest coefficient first."""
    (a,) = _vectors("companion", a, at_least="f")
    if a.shape[-1] < 2:
        raise ShapeError(f"companion: expected two coefficients or more, got {a.type}.")
    return leslie(-a[..., 1:] / a[..., :1], xp.ones(a.shape[-1] - 2, a.dtype))


@operation
def fiedler(a: ArrayLike) -> Array:
    """The distances `abs(a[i] - a[j])`."""
    (a,) = _vectors("fiedler", a)
    x, y = a[..., :, None], a[..., None, :]
    return xp.maximum(x, y) - xp.minimum(x, y) if a.type.kind == "u" else abs(x - y)


def _size(name: str, n: Any) -> int:
    size = as_int(n, name)
    if size < 0:
        raise ArgumentError(f"{name}: the size must not be negative, got {size}.")
    return size


def _tabulated(name: str, n: Any, element: Callable[..., Any], dtype: DType | None = None) -> Array:
    """The square matrix of `element(rows, columns)`, worked out in 64 bits and rounded once."""
    size = _size(name, n)
    table = element(*np.indices((size, size))) if size else np.zeros((0, 0))
    with np.errstate(over="ignore"):
        return xp.asarray(table, as_dtype(dtype))


def _choose(n: Any, k: Any) -> Any:
    from scipy.special import comb

    return np.rint(comb(n, k))


@operation
def hilbert(n: int) -> Array:
    """The matrix of `1 / (i + j + 1)`."""
    return _tabulated("hilbert", n, lambda i, j: 1 / (i + j + 1))


@operation
def invhilbert(n: int) -> Array:
    """The inverse of `hilbert(n)`, whose elements are integers."""

    def element(i: Any, j: Any) -> Any:
        choices = _choose(n + i, n - j - 1) * _choose(n + j, n - i - 1) * _choose(i + j, i) ** 2
        return (-1) ** (i + j) * (i + j + 1) * choices

    return _tabulated("invhilbert", n, element)


@operation
def pascal(n: int, kind: str | None = None) -> Array:
    """The binomial coefficients, as a "symmetric" matrix or a "lower" or "upper" triangle."""
    check_choice("pascal", "kind", kind, (None, "symmetric", "lower", "upper"))
    if kind in (None, "symmetric"):
        return _tabulated("pascal", n, lambda i, j: _choose(i + j, i))
    return _tabulated("pascal", n, _choose if kind == "lower" else lambda i, j: _choose(j, i))


@operation
def invpascal(n: int, kind: str | None = None) -> Array:
    """The inverse of `pascal(n, kind)`."""
    check_choice("invpascal", "kind", kind, (None, "symmetric", "lower", "upper"))

    def element(i: Any, j: Any) -> Any:
        lower = (-1) ** (i + j) * _choose(i, j)
        return lower if kind == "lower" else lower.T if kind == "upper" else lower.T @ lower

    return _tabulated("invpascal", n, element)


@operation
def hadamard(n: int, dtype: DTypeLike = int) -> Array:
    """Sylvester's matrix of ones and minus ones with orthogonal rows, for a power of two `n`."""
    if _size("hadamard", n).bit_count() != 1:
        raise ArgumentError(f"hadamard: the size must be a power of two, got {n}.")
    return _tabulated(
        "hadamard", n, lambda i, j: np.where(np.bitwise_count(i & j) % 2, -1, 1), dtype
    )


@operation
def helmert(n: int, full: bool = False) -> Array:
    """Orthonormal contrasts of each element with those before it; if `full`, after the mean."""

    def element(i: Any, j: Any) -> Any:
        rows = np.where(i == 0, 1, (j < i) - i * (j == i))
        return rows / np.linalg.norm(rows, axis=1, keepdims=True)

    return _tabulated("helmert", n, element)[0 if full else 1 :]


@operation
def dft(n: int, scale: str | None = None, *, dtype: DTypeLike = None) -> Array:
    """The matrix of the discrete Fourier transform, perhaps over "sqrtn" or "n"."""
    check_choice("dft", "scale", scale, (None, "sqrtn", "n"))
    power = {None: 0, "sqrtn": 0.5, "n": 1}[scale]
    wanted = np.result_type(as_dtype(dtype, default("c")), np.complex64)
    return _tabulated(
        "dft", n, lambda i, j: np.exp(-2j * math.pi / n * (i * j % n)) / n**power, wanted
    )
