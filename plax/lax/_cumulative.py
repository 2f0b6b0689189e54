"""Running reductions along an axis: by a primitive, or by any associative function."""

from collections.abc import Callable, Sequence
from typing import Any

from lowering.runtime.pytrees import registry
from plax._base.tracebacks import public
from plax._core.array import Array, ArrayLike
from plax._core.coercion import as_array, as_arrays, as_axis
from plax._core.dispatch import apply
from plax._core.operation import operation
from plax._core.promotion import adopt
from plax._staging.functions import check_callable
from plax._staging.tree_errors import described
from plax.errors import ArgumentError, ShapeError
from plax.lax import _shapes

__all__ = ["associative_scan", "cumlogsumexp", "cummax", "cummin", "cumprod", "cumsum"]


def _accumulate(primitive: str, operand: ArrayLike, axis: int, reverse: bool) -> Array:
    x = as_array(operand, primitive)
    return apply(primitive, x, axis=as_axis(axis, x.ndim, primitive), reverse=bool(reverse))


@operation
def cumsum(operand: ArrayLike, axis: int = 0, reverse: bool = False) -> Array:
    """The running sum along an axis."""
    return _accumulate("cumsum", operand, axis, reverse)


@operation
def cumprod(operand: ArrayLike, axis: int = 0, reverse: bool = False) -> Array:
    """The running product along an axis."""
    return _accumulate("cumprod", operand, axis, reverse)


@operation
def cummax(operand: ArrayLike, axis: int = 0, reverse: bool = False) -> Array:
    """The running maximum along an axis."""
    return _accumulate("cummax", operand, axis, reverse)


@operation
def cummin(operand: ArrayLike, axis: int = 0, reverse: bool = False) -> Array:
    """The running minimum along an axis."""
    return _accumulate("cummin", operand, axis, reverse)


@operation
def cumlogsumexp(operand: ArrayLike, axis: int = 0, reverse: bool = False) -> Array:
    """The running `logsumexp` along an axis."""
    return _accumulate("cumlogsumexp", operand, axis, reverse)


def _every_other(x: Array, start: int, stop: int, axis: int) -> Array:
    starts, stops, steps = [0] * x.ndim, list(x.shape), [1] * x.ndim
    starts[axis], stops[axis], steps[axis] = start, stop, 2
    return _shapes.slice(x, starts, stops, steps)


def _interleave(evens: Array, odds: Array, axis: int) -> Array:
    """Stacked and flattened: adding padded arrays would turn -0 into 0, and needs numbers."""
    count, shape = odds.shape[axis], odds.shape
    first, rest = _shapes.split(evens, (count, evens.shape[axis] - count), axis)
    paired = (*shape[:axis], count, 1, *shape[axis + 1 :])
    pairs = _shapes.concatenate([_shapes.reshape(x, paired) for x in (first, odds)], axis + 1)
    flat = _shapes.reshape(pairs, (*shape[:axis], 2 * count, *shape[axis + 1 :]))
    return _shapes.concatenate([flat, rest], axis) if rest.shape[axis] else flat


@public
def associative_scan(
    fn: Callable[[Any, Any], Any], elems: Any, reverse: bool = False, axis: int = 0
) -> Any:
    """The running combinations of `elems` by the associative `fn`, in logarithmic depth.

    `fn` is given whole pytrees of slices along `axis`, so it must work on many at once.

    >>> import plax, plax.numpy as np
    >>> print(plax.lax.associative_scan(np.add, np.arange(5)))
    [ 0  1  3  6 10]
    """
    name = "associative_scan"
    check_callable(fn, name)
    leaves, structure = registry.flatten(elems)
    arrays = as_arrays(leaves, name)
    axes = [as_axis(axis, x.ndim, name) for x in arrays]
    if len({x.shape[i] for x, i in zip(arrays, axes, strict=True)}) > 1:
        raise ShapeError(
            f"{name}: axis {axis} must have one size in {described(structure.unflatten(arrays))}."
        )

    def each(function: Callable[..., Array], *lists: Sequence[Array]) -> list[Array]:
        return [function(*row) for row in zip(*lists, axes, strict=True)]

    def combine(left: list[Array], right: list[Array]) -> list[Array]:
        result = fn(structure.unflatten(left), structure.unflatten(right))
        leaves, returned = registry.flatten(result)
        if returned == structure:
            leaves = [adopt(y, x.dtype, name) for x, y in zip(left, leaves, strict=True)]
            if all(x.type is y.type for x, y in zip(left, leaves, strict=True)):
                return list(leaves)
        raise ArgumentError(
            f"{name}: the function must return the types that it is given, "
            f"{described(structure.unflatten(left))}, got {described(result)}."
        )

    def prefixes(xs: list[Array]) -> list[Array]:
        """Combine neighbours, find the prefixes of those, and fill in the places between."""
        size = xs[0].shape[axes[0]] if xs else 0
        if size < 2:
            return xs

        def taken(start: int, stop: int) -> list[Array]:
            return each(lambda x, i: _every_other(x, start, stop, i), xs)

        odds = prefixes(combine(taken(0, size - 1), taken(1, size)))
        evens, count = taken(0, 1), (size - 1) // 2
        if count:
            before = each(lambda x, i: _shapes.split(x, (count, size // 2 - count), i)[0], odds)
            later = combine(before, taken(2, size))
            evens = each(lambda a, b, i: _shapes.concatenate([a, b], i), evens, later)
        return each(_interleave, evens, odds)

    def flipped(xs: list[Array]) -> list[Array]:
        return each(lambda x, i: _shapes.rev(x, [i]), xs) if reverse else xs

    return structure.unflatten(flipped(prefixes(flipped(arrays))))
