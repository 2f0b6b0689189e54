"""Reductions over given axes."""

from collections.abc import Callable, Sequence

from plax._core.array import Array, ArrayLike, with_weakness
from plax._core.coercion import as_array, as_int, as_ints
from plax._core.dispatch import apply
from plax._core.dtypes import DTypeLike, as_dtype
from plax._core.operation import named_operation, operation
from plax._sharding.keywords import placed
from plax.lax._shapes import reshape
from txpr.lists import with_ones

__all__ = [
    "argmax",
    "argmin",
    "reduce_and",
    "reduce_max",
    "reduce_min",
    "reduce_or",
    "reduce_prod",
    "reduce_sum",
    "reduce_xor",
]


def _reduction(primitive: str, summary: str) -> Callable[..., Array]:
    def reduce(
        operand: ArrayLike,
        axes: Sequence[int],
        *,
        keepdims: bool = False,
        out_sharding: None = None,
    ) -> Array:
        x, reduced = as_array(operand, primitive), tuple(sorted(as_ints(axes, primitive)))
        result = apply(primitive, x, axes=reduced) if reduced else x
        if keepdims:
            result = reshape(result, with_ones(x.shape, reduced))
        return placed(result, primitive, None, out_sharding)

    return named_operation(reduce, primitive, summary)


reduce_sum = _reduction("reduce_sum", "The sum over `axes`, in float32 for the narrow floats.")
reduce_prod = _reduction("reduce_prod", "The product over `axes`.")
reduce_max = _reduction("reduce_max", "The greatest element over `axes`, or NaN if any is.")
reduce_min = _reduction("reduce_min", "The least element over `axes`, or NaN if any is.")
reduce_and = _reduction("reduce_and", "The bits that are set in all elements over `axes`.")
reduce_or = _reduction("reduce_or", "The bits that are set in any element over `axes`.")
reduce_xor = _reduction("reduce_xor", "The bits that are set an odd number of times over `axes`.")


@operation
def argmax(operand: ArrayLike, axis: int, index_dtype: DTypeLike) -> Array:
    """The index along `axis` of the first NaN, or else of the first greatest element."""
    return _place("argmax", operand, axis, index_dtype)


@operation
def argmin(operand: ArrayLike, axis: int, index_dtype: DTypeLike) -> Array:
    """The index along `axis` of the first NaN, or else of the first least element."""
    return _place("argmin", operand, axis, index_dtype)


def _place(name: str, operand: ArrayLike, axis: int, dtype: DTypeLike) -> Array:
    result = apply(name, as_array(operand, name), axis=as_int(axis, name), dtype=as_dtype(dtype))
    return with_weakness(result, False)
