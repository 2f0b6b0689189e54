"""How the elementwise functions of `special` and `stats` take their arguments."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from plax._array import Array
from plax._boundary import public
from plax._dispatch import apply
from plax._promotion import align, broadcast, cast, common_shape, promote
from txpr.primitives.checks import check_kind
from txpr.types import FLOAT, accumulator


def evaluate(
    name: str, formula: Callable[..., Array], arguments: Sequence[Any], kinds: str = FLOAT
) -> Array:
    """Call `formula` on arrays of one inexact dtype, which is float32 at the least.

    They are not broadcast, so that what depends on a scalar alone is computed once.
    """
    arrays = promote(name, arguments, "f")
    dtype, weak = arrays[0].dtype, arrays[0]._weak
    check_kind(name, arrays[0]._type, kinds, "arguments")
    shape = common_shape(name, [x.shape for x in arrays])
    result = formula(*(cast(x, accumulator(dtype)) for x in arrays))
    return broadcast(cast(result, dtype, weak), shape)


def elementwise(formula: Callable[..., Array], kinds: str = FLOAT) -> Callable[..., Array]:
    """The public function for a formula, each of whose arguments is an array."""
    signature = inspect.signature(formula)

    @functools.wraps(formula)
    def function(*args: Any, **kwargs: Any) -> Array:
        if kwargs or len(args) != len(signature.parameters):
            try:
                bound = signature.bind(*args, **kwargs)
            except TypeError as error:
                raise TypeError(f"{formula.__name__}: {error}") from None
            bound.apply_defaults()
            args = bound.args
        return evaluate(formula.__name__, formula, args, kinds)

    return public(function)


def primitive(name: str, *operands: Any) -> Array:
    """Apply an elementwise primitive to operands that broadcast."""
    return apply(name, *align(name, operands))
