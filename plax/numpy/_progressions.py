"""Ranges in a shape, and values that are evenly spaced on a logarithmic scale."""

import math
from collections.abc import Sequence
from typing import Any

from plax import lax
from plax._core.array import Array, ArrayLike, placement_of
from plax._core.coercion import as_axis, as_ints
from plax._core.dtypes import DTypeLike, as_dtype, default
from plax._core.operation import operation
from plax._core.promotion import align, cast, promote
from plax._sharding.keywords import placed
from plax.lax._shapes import as_model
from plax.numpy._arithmetic import power, round
from plax.numpy._filled import zeros
from plax.numpy._logic import where
from plax.numpy._ranges import arange, linspace
from plax.numpy._shapes import moveaxis
from plax.numpy._transcendental import log10
from txpr.types import INEXACT, INTEGER, KINDS

__all__ = ["geomspace", "logspace", "ndarange", "ndarange_like"]


@operation
def ndarange(shape: Any, dtype: DTypeLike = None, *, device: Any = None) -> Array:
    """0 to `size - 1`, in a shape.

    >>> import plax.numpy as np
    >>> np.ndarange((2, 3)).tolist()
    [[0, 1, 2], [3, 4, 5]]
    """
    sizes = as_ints(shape, "ndarange")
    return lax.reshape(arange(math.prod(sizes), dtype=dtype, device=device), sizes)


@operation
def ndarange_like(a: Any, dtype: DTypeLike = None, *, device: Any = None) -> Array:
    """`ndarange`, with the shape, dtype and device of `a` unless others are given."""
    like = as_model(a, "ndarange_like")
    x = ndarange(like.shape, as_dtype(dtype, like.dtype))
    return placed(x, "ndarange_like", device or placement_of(like))


def _in_precision(name: str, operands: Sequence[Any], dtype: DTypeLike) -> list[Array]:
    """The operands in one inexact dtype, which is as precise as `dtype` and as float32."""
    is_whole = dtype is not None and KINDS[as_dtype(dtype)] not in INEXACT
    models = [zeros((), "float32"), zeros((), "float64" if is_whole else dtype)]
    return align(name, (*operands, *models))[: len(operands)]


def _result(
    values: Array, name: str, operands: Sequence[Any], dtype: DTypeLike, axis: int
) -> Array:
    wanted = promote(name, operands, "f")[0].dtype if dtype is None else as_dtype(dtype)
    if KINDS[wanted] in INTEGER:  # a whole number that came out just short is not to lose 1
        nearest = round(values)
        values = where(abs(values - nearest) <= 1e-13 * abs(nearest), nearest, values)
    return moveaxis(cast(values, wanted), 0, as_axis(axis, values.ndim, name))


@operation
def logspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    base: ArrayLike = 10.0,
    dtype: DTypeLike = None,
    axis: int = 0,
) -> Array:
    """`base` to the powers that `linspace` gives."""
    first, last, radix = _in_precision("logspace", (start, stop, base), dtype)
    values = power(radix, linspace(first, last, num, endpoint))
    return _result(values, "logspace", (start, stop, base), dtype, axis)


@operation
def geomspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    dtype: DTypeLike = None,
    axis: int = 0,
) -> Array:
    """`num` values from `start` to `stop`, each the same multiple of the one before."""
    first, last = _in_precision("geomspace", (start, stop), dtype)
    direction = first / abs(first)
    powers = linspace(log10(first / direction), log10(last / direction), num, endpoint)
    values = direction * power(10, powers)
    place = lax.broadcasted_iota(default("i"), values.shape, 0)
    values = where(place == 0, first, where(place == num - bool(endpoint), last, values))
    return _result(values, "geomspace", (start, stop), dtype, axis)
