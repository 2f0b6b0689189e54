"""Identity and triangular matrices, made by comparing each element's row with its column."""

from __future__ import annotations

from lowering.runtime.client import Device
from lowering.runtime.sharding import Sharding
from plax import lax
from plax._core.array import Array, ArrayLike
from plax._core.dtypes import DTypeLike, as_dtype
from plax._core.operation import operation
from plax._core.promotion import broadcast, cast
from plax._core.static_arguments import as_int, as_ints
from plax._sharding.keywords import placed
from plax.numpy._filled import zeros_like
from plax.numpy._shapes import as_matrices
from txpr.types import INTEGER, counter_dtype

__all__ = ["eye", "tril", "triu"]


def diagonal_offsets(shape: tuple[int, ...]) -> Array:
    """For each element of the last two axes, how far it lies above the main diagonal."""
    dtype = counter_dtype(max(shape[-2:]))
    rows, columns = (lax.broadcasted_iota(dtype, shape[-2:], axis) for axis in (0, 1))
    return columns - rows


@operation
def eye(
    N: int,  # noqa: N803
    M: int | None = None,  # noqa: N803
    k: int | Array = 0,
    dtype: DTypeLike = None,
    *,
    device: Device | Sharding | None = None,
) -> Array:
    """A matrix with ones on one diagonal and zeros elsewhere: by default, the identity.

    Args:
        N: The number of rows, which must be static under `jit`.
        M: The number of columns, if not `N`.
        k: The diagonal: 0 is the main one, and positive ones lie above it. It may be traced.
        dtype: The dtype of the result. By default float32, or float64 under `enable_x64`.
        device: The device or sharding to put the result on. Inside a transform, a sharding is a
            constraint and a single device is ignored.

    Returns:
        A matrix of shape `(N, M)`.

    Examples:
        >>> import plax.numpy as np
        >>> np.eye(2)
        Array([[1., 0.],
               [0., 1.]], dtype=float32)
        >>> np.eye(2, 3, k=1, dtype=int)
        Array([[0, 1, 0],
               [0, 0, 1]], dtype=int32)
    """
    offsets = diagonal_offsets(as_ints((N, N if M is None else M), "eye"))
    return placed(cast(offsets == as_offset(k, "eye"), as_dtype(dtype)), "eye", device)


def as_offset(k: int | Array, name: str) -> int | Array:
    """The number of a diagonal, which may be traced."""
    is_integer_array = type(k) is Array and k.type.kind in INTEGER and k.ndim == 0
    return k if is_integer_array else as_int(k, name)


def _triangle(m: ArrayLike, name: str, k: int | Array) -> Array:
    x, k = as_matrices(m, name), as_offset(k, name)
    offsets = diagonal_offsets(x.shape)
    kept = broadcast(offsets <= k if name == "tril" else offsets >= k, x.shape)
    return lax.select(kept, x, zeros_like(x))


@operation
def tril(m: ArrayLike, k: int | Array = 0) -> Array:
    """The lower triangle of a matrix: it with zeros above a diagonal.

    Args:
        m: A matrix, or a stack of them in the last two axes.
        k: The highest diagonal to keep: 0 is the main one, and positive ones lie above it. It may
            be traced.

    Returns:
        An array with the shape and dtype of `m`.

    Examples:
        >>> import plax.numpy as np
        >>> np.tril(np.ones((3, 3), int))
        Array([[1, 0, 0],
               [1, 1, 0],
               [1, 1, 1]], dtype=int32)
    """
    return _triangle(m, "tril", k)


@operation
def triu(m: ArrayLike, k: int | Array = 0) -> Array:
    """The upper triangle of a matrix: it with zeros below a diagonal.

    Args:
        m: A matrix, or a stack of them in the last two axes.
        k: The lowest diagonal to keep: 0 is the main one, and positive ones lie above it. It may be
            traced.

    Returns:
        An array with the shape and dtype of `m`.
    """
    return _triangle(m, "triu", k)
