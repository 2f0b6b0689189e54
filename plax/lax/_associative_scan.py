"""Running combinations along an axis, by any associative function."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from lowering.runtime.pytrees import registry
from plax._base.options import options
from plax._base.tracebacks import public
from plax._core.array import Array
from plax._core.coercion import as_arrays
from plax._core.promotion import adopt
from plax._core.static_arguments import as_axis
from plax._staging.functions import check_callable
from plax._staging.tree_errors import described
from plax.errors import ArgumentError, ShapeError
from plax.lax import _shapes
from plax.lax._uniform_prefixes import uniform_prefixes

__all__ = ["associative_scan"]


def _every_other(x: Array, start: int, stop: int, axis: int) -> Array:
    """The elements `start:stop:2` along `axis`."""
    starts, stops, steps = [0] * x.ndim, list(x.shape), [1] * x.ndim
    starts[axis], stops[axis], steps[axis] = start, stop, 2
    return _shapes.slice(x, starts, stops, steps)


def _interleave(evens: Array, odds: Array, axis: int) -> Array:
    """The elements of `evens` and `odds` in turn along `axis`. `evens` may have one more.

    They are stacked and flattened: adding padded arrays would turn -0 into 0, and needs numbers.
    """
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
    """The running combinations `a, fn(a, b), fn(fn(a, b), c), ...` along an axis, in parallel.

    Where `scan` takes `n` steps in turn, this takes about `2 * log2(n)`, for twice the work.

    Args:
        fn: An associative function of two pytrees like `elems`, the earlier first, that returns a
            third of the same types. It need not be commutative. It is given many elements at once,
            along `axis`, and must combine them pair by pair.
        elems: An array, or a pytree of arrays that have one size along `axis`.
        reverse: Whether to run from the last element towards the first. `fn` then gets the later
            elements as its first argument.
        axis: The axis to run along. A negative one counts from the end.

    Returns:
        A pytree with the structure, shapes and dtypes of `elems`.

    Examples:
        >>> from plax import lax, numpy as np
        >>> print(lax.associative_scan(np.add, np.arange(5)))
        [ 0  1  3  6 10]

        The recurrence `h = a * h + b`, by composing its steps:

        >>> def compose(first, second):
        ...     (a1, b1), (a2, b2) = first, second
        ...     return a2 * a1, a2 * b1 + b2
        >>> print(lax.associative_scan(compose, (np.full(4, 2), np.ones(4, int)))[1])
        [ 1  3  7 15]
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
            if all(x.type.plain is y.type.plain for x, y in zip(left, leaves, strict=True)):
                return list(leaves)
        raise ArgumentError(
            f"{name}: the function must return the types that it is given, "
            f"{described(structure.unflatten(left))}, got {described(result)}."
        )

    def prefixes(xs: list[Array]) -> list[Array]:
        """Combine neighbours, find the prefixes of those, and fill in the elements between."""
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

    is_long = bool(arrays) and arrays[0].shape[axes[0]] > 1
    if options.has_varying_sizes and is_long and all(x.type.is_plain for x in arrays):
        return structure.unflatten(flipped(uniform_prefixes(combine, flipped(arrays), axes)))
    return structure.unflatten(flipped(prefixes(flipped(arrays))))
