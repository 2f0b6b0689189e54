"""Choosing elements by the diagonal on which they lie."""

from typing import Any

from plax import lax
from plax._core.array import (
    Array,
    ArrayLike,
)
from plax._core.coercion import as_int, as_ints
from plax._core.dtypes import DTypeLike, as_dtype
from plax._core.operation import operation
from plax._core.promotion import broadcast, cast
from plax._sharding.keywords import placed
from plax.numpy._filled import zeros_like
from plax.numpy._shapes import (
    as_matrices,
)
from txpr.types import (
    INTEGER,
    counter_dtype,
)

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
    device: Any = None,
) -> Array:
    """A matrix with ones on the `k`th diagonal and zeros elsewhere."""
    offsets = diagonal_offsets(as_ints((N, N if M is None else M), "eye"))
    return placed(cast(offsets == as_offset(k, "eye"), as_dtype(dtype)), "eye", device)


def as_offset(k: Any, name: str) -> int | Array:
    """The number of a diagonal, which may be traced."""
    is_traced_integer = type(k) is Array and k.type.kind in INTEGER and k.ndim == 0
    return k if is_traced_integer else as_int(k, name)


def _triangle(m: ArrayLike, name: str, k: int | Array) -> Array:
    x, k = as_matrices(m, name), as_offset(k, name)
    offsets = diagonal_offsets(x.shape)
    kept = broadcast(offsets <= k if name == "tril" else offsets >= k, x.shape)
    return lax.select(kept, x, zeros_like(x))


@operation
def tril(m: ArrayLike, k: int | Array = 0) -> Array:
    """`m` with zeros above the `k`th diagonal."""
    return _triangle(m, "tril", k)


@operation
def triu(m: ArrayLike, k: int | Array = 0) -> Array:
    """`m` with zeros below the `k`th diagonal."""
    return _triangle(m, "triu", k)
