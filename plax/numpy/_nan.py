"""Reductions that leave NaN out. It gets no gradient, and spoils no other element's."""

import inspect
import math
from collections.abc import Callable
from typing import Any

from plax._core.array import Array, ArrayLike
from plax._core.coercion import as_array
from plax._core.dtypes import DTypeLike
from plax._core.operation import named_operation, operation
from plax.numpy import _cumulative, _logic, _reductions
from plax.numpy._along import as_mask
from plax.numpy._shapes import broadcast_to
from txpr.types import bounds

__all__ = [
    "nanargmax",
    "nanargmin",
    "nancumprod",
    "nancumsum",
    "nanmax",
    "nanmean",
    "nanmin",
    "nanprod",
    "nanstd",
    "nansum",
    "nanvar",
]

_Reduction = Callable[..., Array]


def _counts(x: Array, where: ArrayLike | None, name: str) -> Array:
    """Which elements count."""
    is_number, mask = ~_logic.isnan(x), as_mask(where, name)
    return is_number if mask is None else is_number & broadcast_to(mask, x.shape)


def _replaced(a: ArrayLike, filler: float, name: str) -> Array:
    x = as_array(a, name)
    return _logic.where(_logic.isnan(x), filler, x) if x.type.is_inexact else x


def _with_identity(plain: _Reduction, identity: int) -> _Reduction:
    name = f"nan{plain.__name__}"

    def reduce(a: ArrayLike, *args: Any, **kwargs: Any) -> Array:
        return plain(_replaced(a, identity, name), *args, **kwargs)

    reduce.__signature__ = inspect.signature(plain)  # type: ignore[attr-defined]
    return named_operation(reduce, name, f"`{plain.__name__}`, with each NaN taken as {identity}.")


def _extremum(plain: _Reduction, worst: int) -> _Reduction:
    name = f"nan{plain.__name__}"

    def reduce(
        a: ArrayLike,
        axis: Any = None,
        out: None = None,
        keepdims: bool = False,
        initial: ArrayLike | None = None,
        where: ArrayLike | None = None,
    ) -> Array:
        x = as_array(a, name)
        if not x.type.is_inexact:
            return plain(x, axis, out, keepdims, initial, where)
        numbers = _replaced(x, bounds(x.dtype)[worst], name)
        result = plain(numbers, axis, out, keepdims, initial, where)
        if initial is not None:
            return result
        is_undefined = _reductions.all(_logic.isnan(x), axis, keepdims=keepdims)
        return _logic.where(is_undefined, math.nan, result)

    return named_operation(
        reduce, name, f"`{plain.__name__}` without NaN, or NaN if there is no other."
    )


def _place(extremum: _Reduction) -> _Reduction:
    name = extremum.__name__.replace("nan", "nanarg")

    def find(
        a: ArrayLike, axis: int | None = None, out: None = None, keepdims: bool | None = None
    ) -> Array:
        x = as_array(a, name)
        wins = x == extremum(x, axis, out, keepdims=True)
        place = _reductions.argmax(wins, axis, keepdims=bool(keepdims))
        return _logic.where(_reductions.any(wins, axis, keepdims=bool(keepdims)), place, -1)

    return named_operation(
        find, name, f"The first index of `{extremum.__name__}`, or -1 if that is NaN."
    )


nansum = _with_identity(_reductions.sum, 0)
nanprod = _with_identity(_reductions.prod, 1)
nancumsum = _with_identity(_cumulative.cumsum, 0)
nancumprod = _with_identity(_cumulative.cumprod, 1)
nanmax, nanmin = _extremum(_reductions.max, 0), _extremum(_reductions.min, 1)
nanargmax, nanargmin = _place(nanmax), _place(nanmin)


@operation
def nanmean(
    a: ArrayLike,
    axis: Any = None,
    dtype: DTypeLike = None,
    out: None = None,
    keepdims: bool = False,
    where: ArrayLike | None = None,
) -> Array:
    """`mean` without NaN, or NaN if there is no other element."""
    counts = _counts(as_array(a, "nanmean"), where, "nanmean")
    return _reductions.mean(a, axis, dtype, out, keepdims, where=counts)


def _spread(plain: _Reduction) -> _Reduction:
    name = f"nan{plain.__name__}"

    def spread(
        a: ArrayLike,
        axis: Any = None,
        dtype: DTypeLike = None,
        out: None = None,
        ddof: int = 0,
        keepdims: bool = False,
        where: ArrayLike | None = None,
        mean: ArrayLike | None = None,
    ) -> Array:
        counts = _counts(as_array(a, name), where, name)
        return plain(a, axis, dtype, out, ddof, keepdims, where=counts, mean=mean)

    summary = f"`{plain.__name__}` without NaN, or NaN if there are no more than `ddof` others."
    return named_operation(spread, name, summary)


nanvar, nanstd = _spread(_reductions.var), _spread(_reductions.std)
