"""Reductions. `axis` is an axis, several, or None for all; `where` leaves elements out."""

import math
from collections.abc import Callable
from typing import Any

from plax import lax
from plax._base.options import options
from plax._core.array import Array, ArrayLike
from plax._core.coercion import as_array, as_axes, from_number
from plax._core.dtypes import DTypeLike, as_dtype, default, of_kind
from plax._core.operation import named_operation, operation
from plax._core.promotion import as_array_of, cast, converted, promote
from plax._core.replay import replayed
from plax._sharding.keywords import refuse_out
from plax.errors import ArgumentError, ShapeError
from plax.numpy import _arithmetic, _logic
from plax.numpy._along import along, as_mask
from plax.numpy._shapes import broadcast_to, ndim, shape
from txpr.lists import at, with_ones
from txpr.primitive import PRIMITIVES
from txpr.types import BITS, BOOL, Axes, accumulator, real_dtype

__all__ = [
    "all",
    "allclose",
    "amax",
    "amin",
    "any",
    "argmax",
    "argmin",
    "max",
    "mean",
    "min",
    "prod",
    "std",
    "sum",
    "var",
]

_COMBINERS: dict[str, Callable[..., Array]] = {
    "reduce_sum": _arithmetic.add,
    "reduce_prod": _arithmetic.multiply,
    "reduce_max": _arithmetic.maximum,
    "reduce_min": _arithmetic.minimum,
}


def _reduce(
    primitive: str, x: Array, axes: Axes, keepdims: bool, where: Any = None, initial: Any = None
) -> Array:
    result: Array
    if x.type.kind == "c" and primitive in ("reduce_max", "reduce_min"):
        # The real parts decide, and the imaginary parts break their ties.
        real = _reduce(primitive, x.real, axes, True, where)
        ties = _logic.logical_and((x.real == real) | (x.real != x.real), where is None or where)
        imag = _reduce(primitive, x.imag, axes, keepdims, ties)
        result = lax.complex(lax.reshape(real, imag.shape), imag)
    else:
        if where is not None:
            reduction: Any = PRIMITIVES[primitive]
            neutral = converted(reduction.identity(x.dtype), x.dtype, primitive)
            x = _logic.where(broadcast_to(where, x.shape), x, neutral)
        result = getattr(lax, primitive)(x, axes, keepdims=keepdims)
    if initial is None:
        return result
    if ndim(initial):
        raise ShapeError(f"{primitive}: initial must be a scalar, got shape {shape(initial)}.")
    return _COMBINERS[primitive](result, converted(initial, x.dtype, primitive))


def _accumulation(name: str, primitive: str, summary: str) -> Callable[..., Array]:
    def reduce(
        a: ArrayLike,
        axis: Any = None,
        dtype: DTypeLike = None,
        out: None = None,
        keepdims: bool = False,
        initial: ArrayLike | None = None,
        where: ArrayLike | None = None,
        promote_integers: bool = True,
    ) -> Array:
        refuse_out(name, out)
        x = as_array_of(a, dtype, name)
        wanted = x.dtype
        widens = x.type.kind in BITS and dtype is None and (promote_integers or wanted == BOOL)
        if widens or wanted == BOOL:
            wide = x.itemsize == 8 or options.enable_x64
            x = cast(x, of_kind(x.type.kind.replace("b", "i"), wide))
        x = cast(x, x.dtype if initial is None else accumulator(x.dtype))
        axes = as_axes(axis, x.ndim, name)
        result = _reduce(primitive, x, axes, keepdims, as_mask(where, name), initial)
        return result if widens else cast(result, wanted)

    return named_operation(reduce, name, f"{summary} Narrow integers and bool are widened first.")


def _extremum(name: str, summary: str) -> Callable[..., Array]:
    def reduce(
        a: ArrayLike,
        axis: Any = None,
        out: None = None,
        keepdims: bool = False,
        initial: ArrayLike | None = None,
        where: ArrayLike | None = None,
    ) -> Array:
        refuse_out(name, out)
        x = as_array(a, name)
        axes = as_axes(axis, x.ndim, name)
        if initial is None and (where is not None or 0 in at(x.shape, axes)):
            raise ShapeError(
                f"{name}: there may be no element of {x.type} to choose from.\n"
                "Say with initial= what the result is then."
            )
        mask = as_mask(where, name)
        return _reduce(f"reduce_{name}", cast(x, x.dtype), axes, keepdims, mask, initial)

    return named_operation(
        reduce, name, f"{summary}, or NaN if any is. Ties share the gradient evenly."
    )


def _quantifier(name: str, primitive: str) -> Callable[..., Array]:
    def reduce(
        a: ArrayLike,
        axis: Any = None,
        out: None = None,
        keepdims: bool = False,
        *,
        where: ArrayLike | None = None,
    ) -> Array:
        refuse_out(name, out)
        x = converted(a, BOOL, name)
        return _reduce(primitive, x, as_axes(axis, x.ndim, name), keepdims, as_mask(where, name))

    return named_operation(reduce, name, f"Whether {name} of the elements are true.")


def _place(name: str, summary: str) -> Callable[..., Array]:
    def find(
        a: ArrayLike, axis: int | None = None, out: None = None, keepdims: bool = False
    ) -> Array:
        refuse_out(name, out)
        x = as_array(a, name)
        place: Array = getattr(lax, name)(*along(x, axis, name), default("i"))
        axes = as_axes(axis, x.ndim, name)
        kept = with_ones(x.shape, axes)
        return lax.reshape(place, kept) if keepdims else place

    return named_operation(
        find, name, f"The index of the first NaN, or else of the first {summary} element."
    )


sum = _accumulation("sum", "reduce_sum", "The sum of the elements.")
prod = _accumulation("prod", "reduce_prod", "The product of the elements.")
max = _extremum("max", "The greatest element")
min = _extremum("min", "The least element")
amax, amin = max, min
all = _quantifier("all", "reduce_and")
any = _quantifier("any", "reduce_or")
argmax = _place("argmax", "greatest")
argmin = _place("argmin", "least")


def _widened(a: ArrayLike, dtype: DTypeLike, name: str) -> tuple[Array, Any]:
    """`a` in a dtype in which its sum is safe, and the dtype that the result is to have."""
    x = promote(name, (a,), "f")[0] if dtype is None else converted(a, as_dtype(dtype), name)
    return cast(x, accumulator(x.dtype)), x.dtype


def _count(x: Array, axes: Axes, keepdims: bool, where: ArrayLike | None) -> Any:
    if where is None:
        return math.prod(at(x.shape, axes))
    return sum(broadcast_to(where, x.shape), axes, keepdims=keepdims)


@operation
@replayed
def mean(
    a: ArrayLike,
    axis: Any = None,
    dtype: DTypeLike = None,
    out: None = None,
    keepdims: bool = False,
    *,
    where: ArrayLike | None = None,
) -> Array:
    """The average of the elements."""
    refuse_out("mean", out)
    x, wanted = _widened(a, dtype, "mean")
    axes, where = as_axes(axis, x.ndim, "mean"), as_mask(where, "mean")
    return cast(
        sum(x, axes, keepdims=keepdims, where=where) / _count(x, axes, keepdims, where), wanted
    )


_mean = mean


def _spread(name: str, summary: str) -> Callable[..., Array]:
    def spread(
        a: ArrayLike,
        axis: Any = None,
        dtype: DTypeLike = None,
        out: None = None,
        ddof: ArrayLike = 0,
        keepdims: bool = False,
        *,
        where: ArrayLike | None = None,
        mean: ArrayLike | None = None,
        correction: ArrayLike | None = None,
    ) -> Array:
        refuse_out(name, out)
        if correction is not None and not (type(ddof) is int and ddof == 0):
            raise ArgumentError(f"{name}: ddof and correction mean the same.\nGive one of them.")
        # A narrower or a real `dtype` is for the result alone: the elements keep all they have.
        models = () if dtype is None else (from_number(0, accumulator(as_dtype(dtype)), False),)
        x, wanted = _widened(promote(name, (a, *models), "f")[0], None, name)
        axes, where = as_axes(axis, x.ndim, name), as_mask(where, name)
        centre = _mean(x, axes, keepdims=True, where=where) if mean is None else mean
        distance = x - broadcast_to(converted(centre, x.dtype, name), x.shape)
        squared = distance.real**2 + distance.imag**2 if x.type.kind == "c" else distance**2
        freedom = _count(x, axes, keepdims, where) - (ddof if correction is None else correction)
        freedom = converted(freedom, squared.dtype, name)
        total = sum(squared, axes, keepdims=keepdims, where=where)
        result = total / _logic.where(freedom > 0, freedom, math.nan)
        return cast(
            lax.sqrt(result) if name == "std" else result, as_dtype(dtype, real_dtype(wanted))
        )

    return named_operation(spread, name, summary)


var = _spread("var", "The sum of the squared distances from the mean, over the count less `ddof`.")
std = _spread("std", "The square root of `var`.")


@operation
def allclose(
    a: ArrayLike, b: ArrayLike, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Array:
    """Whether `isclose` holds for every element."""
    return all(_logic.isclose(a, b, rtol, atol, equal_nan))
