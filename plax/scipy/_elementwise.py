"""How the functions of `special` and `stats` promote their arguments, and their helpers."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from plax import lax
from plax import numpy as xp
from plax._core.array import Array
from plax._core.dispatch import apply
from plax._core.operation import operation
from plax._core.promotion import align, broadcast, cast, common_shape, promote
from plax.errors import ArgumentError
from txpr.primitives.checks import check_kind
from txpr.types import F32, F64, FLOAT, INEXACT, accumulator

T = TypeVar("T", Array, tuple[Array, Array])


def inexact_arrays(name: str, *arguments: Any, kinds: str = FLOAT) -> list[Array]:
    """The arguments in one dtype, which is real unless `kinds` allows more."""
    arrays = promote(name, arguments, "f")
    check_kind(name, arrays[0].type, kinds, "arguments")
    return arrays


def widened(
    name: str, *arguments: Any, kinds: str = FLOAT
) -> tuple[list[Array], Callable[[Array], Array]]:
    """The arguments in one dtype of 32 bits or more, and a function that casts a result back.

    A count or a Python number is never rounded to the half precision of another argument.
    """
    arrays = inexact_arrays(name, *arguments, kinds=kinds)
    narrowed = functools.partial(cast, dtype=arrays[0].dtype, weak=arrays[0].weak_type)
    if arrays[0].dtype.itemsize < F32.itemsize:
        arguments = tuple(
            cast(x, F32) if getattr(given, "dtype", None) == x.dtype else given
            for given, x in zip(arguments, arrays, strict=True)
        )
        arrays = inexact_arrays(name, *arguments)
    return [cast(x, arrays[0].dtype) for x in arrays], narrowed


def evaluate(
    name: str,
    formula: Callable[..., T],
    arguments: Sequence[Any],
    kinds: str = FLOAT,
    needs_double: bool = False,
) -> T:
    """Call `formula` on the arguments as arrays of one inexact dtype, of at least single precision.

    They are not broadcast, so that what depends on a scalar alone is computed once. `needs_double`
    is for the rarer functions whose formulae lose digits, as beside a root. The result has the
    arguments' common shape and dtype.
    """
    arrays, narrowed = widened(name, *arguments, kinds=kinds)
    shape = common_shape(name, [x.shape for x in arrays])

    def finished(x: Array) -> Array:
        return broadcast(narrowed(x), shape)

    if needs_double:
        arrays = [cast(x, np.promote_types(x.dtype, F64)) for x in arrays]
    result = formula(*arrays)
    if isinstance(result, tuple):
        return finished(result[0]), finished(result[1])
    return finished(result)


def elementwise(
    formula: Callable[..., T], kinds: str = FLOAT, needs_double: bool = False
) -> Callable[..., T]:
    """The public function for a formula, each of whose arguments is an array. See `evaluate`."""
    signature = inspect.signature(formula)

    @functools.wraps(formula)
    def function(*args: Any, **kwargs: Any) -> T:
        if kwargs or len(args) != len(signature.parameters):
            try:
                bound = signature.bind(*args, **kwargs)
            except TypeError as error:
                raise ArgumentError(f"{formula.__name__}: {error}.") from None
            bound.apply_defaults()
            args = bound.args
        return evaluate(formula.__name__, formula, args, kinds, needs_double)

    return operation(function)


def elementwise_in_double(formula: Callable[..., T]) -> Callable[..., T]:
    """`elementwise`, for a formula that needs double precision whatever its arguments have."""
    return elementwise(formula, needs_double=True)


def elementwise_or_complex(formula: Callable[..., T]) -> Callable[..., T]:
    """`elementwise`, for a formula that takes complex arguments too."""
    return elementwise(formula, INEXACT)


def in_double(formula: Callable[[Array], Array], x: Array) -> Array:
    """`formula(x)`, worked out in double precision."""
    return cast(formula(cast(x, np.promote_types(accumulator(x.dtype), F64))), x.dtype)


def polynomial(coefficients: Sequence[float], x: Array) -> Array:
    """A polynomial at `x`, by Horner's rule. The coefficients start with the constant term."""
    return functools.reduce(lambda total, c: total * x + c, coefficients[::-1], xp.zeros_like(x))


def with_slope_of(value: Array, other: Array) -> Array:
    """`value`, with the derivatives of `other` added to its own. `other` must be finite."""
    fixed: Array = lax.stop_gradient(other)
    return value + (other - fixed)


def primitive(name: str, *operands: Any) -> Array:
    """Apply an elementwise primitive to operands that broadcast."""
    return apply(name, *align(name, operands))
