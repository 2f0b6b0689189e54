"""Computing in float32 for the narrow floats, so that a result is rounded only once.

A step on the way to a result may overflow float16, or cancel the few digits that bfloat16 has,
where the result itself fits.
"""

from collections.abc import Callable, Sequence
from typing import Any

from plax._core.array import Array
from plax._core.promotion import cast, converted, promote
from txpr.types import DType, accumulator


def is_narrow(dtype: DType) -> bool:
    """Whether `dtype` is a float of fewer than 32 bits, or an integer of fewer than 8."""
    return accumulator(dtype) != dtype


def widened(x: Array) -> Array:
    """`x`, in float32 if it is a narrow float, and in a whole byte if it has less."""
    return cast(x, accumulator(x.dtype), x.weak_type)


def promote_widened(
    name: str, operands: Sequence[Any], at_least: str = "f"
) -> tuple[list[Array], DType]:
    """The operands in the dtype to compute in, and the dtype to which they promote.

    Integers and Python's numbers do not pass through a narrow float, which may not hold them.
    """
    arrays = promote(name, operands, at_least)
    dtype = arrays[0].dtype
    if is_narrow(dtype):
        arrays = [converted(x, accumulator(dtype), name) for x in operands]
    return arrays, dtype


def rounded(x: Array, dtype: DType) -> Array:
    """A result that was computed from widened operands of `dtype`, in that dtype."""
    return cast(x, dtype) if is_narrow(dtype) else x


def rounding_once(function: Callable[..., Array], *operands: Array) -> Array:
    """`function` of operands of one dtype, with its steps taken in at least 32 bits."""
    dtype, weak = operands[0].dtype, operands[0].weak_type
    return cast(function(*(cast(x, accumulator(dtype)) for x in operands)), dtype, weak)
