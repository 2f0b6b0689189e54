"""Arrays that are one value throughout."""

from collections.abc import Callable
from typing import Any

import numpy as np

from plax._core.array import (
    Array,
    ArrayLike,
    alias,
    from_literal,
    with_weakness,
)
from plax._core.coercion import as_ints
from plax._core.dtypes import DTypeLike, as_dtype, float0, names_float0
from plax._core.operation import named_operation, operation
from plax._sharding.keywords import placed, placed_like
from plax.lax._shapes import as_model
from plax.numpy._creation import asarray
from plax.numpy._shapes import (
    broadcast_to,
)
from txpr.types import (
    ArrayType,
)

__all__ = ["empty", "empty_like", "full", "full_like", "ones", "ones_like", "zeros", "zeros_like"]


@operation
def full(
    shape: Any,
    fill_value: ArrayLike,
    dtype: DTypeLike = None,
    *,
    device: Any = None,
    out_sharding: None = None,
) -> Array:
    """An array that is `fill_value` throughout."""
    x = broadcast_to(asarray(fill_value, dtype), shape)
    return placed(alias(x), "full", device, out_sharding)


@operation
def full_like(
    a: Any,
    fill_value: ArrayLike,
    dtype: DTypeLike = None,
    shape: Any = None,
    *,
    device: Any = None,
    out_sharding: None = None,
) -> Array:
    """`full`, with the shape, dtype and device of `a` unless others are given."""
    like = as_model(a, "full_like")
    x = full(like.shape if shape is None else shape, fill_value, as_dtype(dtype, like.dtype))
    x = with_weakness(x, dtype is None and getattr(like, "weak_type", False))
    return placed_like(x, "full_like", like, device, out_sharding)


def _fillers(name: str, value: int, what: str) -> tuple[Callable[..., Array], Callable[..., Array]]:
    def fill(
        shape: Any, dtype: DTypeLike = None, *, device: Any = None, out_sharding: None = None
    ) -> Array:
        if names_float0(dtype):  # the tangent of an integer, which is NumPy's in JAX too
            return np.zeros(as_ints(shape, name), float0)  # type: ignore[return-value]
        x = from_literal(ArrayType(as_ints(shape, name), as_dtype(dtype)), value)
        return placed(x, name, device, out_sharding)

    def fill_like(
        a: Any,
        dtype: DTypeLike = None,
        shape: Any = None,
        *,
        device: Any = None,
        out_sharding: None = None,
    ) -> Array:
        if names_float0(dtype) or names_float0(getattr(a, "dtype", None)):
            dtype = float0 if dtype is None else dtype
            return fill(np.shape(a) if shape is None else shape, dtype, device=device)
        like = as_model(a, f"{name}_like")
        x = fill(like.shape if shape is None else shape, as_dtype(dtype, like.dtype))
        x = with_weakness(x, dtype is None and getattr(like, "weak_type", False))
        return placed_like(x, f"{name}_like", like, device, out_sharding)

    return (
        named_operation(
            fill, name, f"An array of {what}. It takes no memory until something needs it."
        ),
        named_operation(
            fill_like, f"{name}_like", f"`{name}`, with the shape, dtype and device of `a`."
        ),
    )


zeros, zeros_like = _fillers("zeros", 0, "zeros")
ones, ones_like = _fillers("ones", 1, "ones")
empty, empty_like = _fillers("empty", 0, "values that do not matter, which are zeros")
