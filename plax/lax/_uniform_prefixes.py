"""`associative_scan` for `jit(dynamic_axes=...)`: the same operations for all sizes of a bucket.

The usual form is quicker, but has a case for each half whose size is odd.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from plax._core.array import Array, with_weakness
from plax._core.dispatch import apply_composition
from plax.lax._in_dim import slice_in_dim
from plax.lax._scan import scan
from plax.lax._shapes import concatenate, expand_dims, squeeze, transpose
from txpr import compose
from txpr.padding import take
from txpr.primitive import Values
from txpr.types import I32
from txpr.values import Value

Combine = Callable[[list[Array], list[Array]], list[Array]]

# Up to two to this power, elements are combined one after another.
_SEQUENTIAL_BITS = 3


def uniform_prefixes(combine: Combine, xs: list[Array], axes: Sequence[int]) -> list[Array]:
    """The `associative_scan` of the arrays `xs`, which have two elements or more along `axes`."""
    levels = max((xs[0].shape[axes[0]] - 1).bit_length() - _SEQUENTIAL_BITS, 0)
    results = _by_halves(combine, xs, axes, levels)
    return [with_weakness(y, x.weak_type) for x, y in zip(xs, results, strict=True)]


def _by_halves(combine: Combine, xs: list[Array], axes: Sequence[int], levels: int) -> list[Array]:
    """Combine neighbours, find the prefixes of those, and fill in the elements between."""
    if not levels:
        return _in_turn(combine, xs, axes)
    size = xs[0].shape[axes[0]]

    def every_other(start: int, stop: int) -> list[Array]:
        return [slice_in_dim(x, start, stop, 2, axis) for x, axis in zip(xs, axes, strict=True)]

    def each(function: Callable[..., Values], *lists: list[Array]) -> list[Array]:
        return [
            apply_composition(functools.partial(function, axis), *arrays)[0]
            for axis, *arrays in zip(axes, *lists, strict=True)
        ]

    # These two go by indices, as a slice or a reshape would depend on whether the size is odd.
    def before_evens(axis: int, odds: Value) -> Values:
        return [take(odds, compose.iota(((size - 1) // 2,), 0, I32), axis)]

    def interleaved(axis: int, *parts: Value) -> Values:
        index = compose.iota((size,), 0, I32)
        half = index / 2
        sources = half + (index - 2 * half) * ((size + 1) // 2)
        return [take(compose.concatenate(parts, axis), sources, axis)]

    pairs = combine(every_other(0, size - 1), every_other(1, size))
    odds = _by_halves(combine, pairs, axes, levels - 1)
    evens = combine(each(before_evens, odds), every_other(2, size))
    return each(interleaved, every_other(0, 1), evens, odds)


def _in_turn(combine: Combine, xs: list[Array], axes: Sequence[int]) -> list[Array]:
    def step(before: list[Array], element: list[Array]) -> tuple[list[Array], list[Array]]:
        after = combine(before, element)
        return after, after

    pairs = list(zip(xs, axes, strict=True))
    firsts = [slice_in_dim(x, 0, 1, axis=axis) for x, axis in pairs]
    # The steps come first, and each element keeps an axis of size 1, which `combine` expects.
    rests = [
        _swapped(expand_dims(slice_in_dim(x, 1, None, axis=axis), 0), axis + 1) for x, axis in pairs
    ]
    return [
        concatenate([first, squeeze(_swapped(later, axis + 1), 0)], axis)
        for first, later, axis in zip(firsts, scan(step, firsts, rests)[1], axes, strict=True)
    ]


def _swapped(x: Array, axis: int) -> Array:
    """`x` with this `axis` and its first in each other's places."""
    return transpose(x, (axis, *range(1, axis), 0, *range(axis + 1, x.ndim)))
