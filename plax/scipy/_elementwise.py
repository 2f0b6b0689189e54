"""How the functions of `special` and `stats` take their arguments."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from plax._array import Array
from plax._dispatch import apply
from plax._operation import operation
from plax._promotion import align, broadcast, cast, common_shape, promote
from plax.errors import ArgumentError
from txpr.primitives.checks import check_kind
from txpr.types import FLOAT, accumulator

T = TypeVar("T", Array, tuple[Array, Array])


def inexact_arrays(name: str, *arguments: Any, kinds: str = FLOAT) -> list[Array]:
    """The arguments in one dtype, which is real unless `kinds` allows more."""
    arrays = promote(name, arguments, "f")
    check_kind(name, arrays[0]._type, kinds, "arguments")
    return arrays


def evaluate(
    name: str, formula: Callable[..., T], arguments: Sequence[Any], kinds: str = FLOAT
) -> T:
    """Call `formula` on arrays of one inexact dtype, which is float32 at the least.

    They are not broadcast, so that what depends on a scalar alone is computed once.
    """
    arrays = inexact_arrays(name, *arguments, kinds=kinds)
    dtype, weak = arrays[0].dtype, arrays[0]._weak
    shape = common_shape(name, [x.shape for x in arrays])

    def finished(x: Array) -> Array:
        return broadcast(cast(x, dtype, weak), shape)

    result = formula(*(cast(x, accumulator(dtype)) for x in arrays))
    if isinstance(result, tuple):
        return finished(result[0]), finished(result[1])
    return finished(result)


def elementwise(formula: Callable[..., T]) -> Callable[..., T]:
    """The public function for a formula, each of whose arguments is a real array."""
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
        return evaluate(formula.__name__, formula, args)

    return operation(function)


def primitive(name: str, *operands: Any) -> Array:
    """Apply an elementwise primitive to operands that broadcast."""
    return apply(name, *align(name, operands))
