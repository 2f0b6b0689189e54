"""Pooling."""

from collections.abc import Callable, Sequence
from typing import Any

from plax._array import from_literal
from plax._dispatch import apply
from plax._entry import as_ints
from plax._operation import operation
from plax.lax._padding import Padding, as_edges, per_axis
from plax.lax._reducer import Reducer
from txpr.builder import bind
from txpr.compose import broadcast, select
from txpr.primitive import Values
from txpr.primitives import slicing
from txpr.primitives.conv import padded_shape
from txpr.primitives.reduce_window import reduction_of
from txpr.primitives.sliding import Combine, fold_windows, window_counts
from txpr.types import BOOL, ArrayType, Shape
from txpr.values import Literal

__all__ = ["reduce_window", "reduce_window_shape_tuple"]

_Sizes = Sequence[int] | None


@operation
def reduce_window(
    operand: Any,
    init_value: Any,
    computation: Callable[[Any, Any], Any],
    window_dimensions: Sequence[int],
    window_strides: _Sizes = None,
    padding: Padding = "VALID",
    base_dilation: _Sizes = None,
    window_dilation: _Sizes = None,
) -> Any:
    """Reduce each window by an associative function of two scalars, or of two pytrees of them.

    `init_value` is used once for each window; padding and the holes of `base_dilation` add nothing.
    Of tied elements in a `max` or a `min`, the first gets the whole derivative.

    >>> from plax import lax, numpy as np
    >>> print(lax.reduce_window(np.array([1, 5, 2, 4, 3]), 0, lax.add, (2,), (2,), "SAME"))
    [6 6 3]
    """
    reducer = Reducer("reduce_window", operand, init_value, computation)
    sizes = window_dimensions, window_strides, padding, base_dilation, window_dilation
    _, spacing, geometry = _geometry(reducer.shape, *sizes)
    is_padded = any(map(any, spacing))

    if combiner := reducer.combiner:
        (x,) = reducer.arrays
        if is_padded:
            identity = reduction_of(combiner).identity(x.dtype)
            x = apply("pad", x, from_literal(x._type.with_shape(()), identity), padding=spacing)
        return reducer.finish(apply("reduce_window", x, combiner=combiner, **geometry), combiner)

    def windows(combine: Combine, arrays: Values, starts: Values) -> Values:
        count = len(arrays)
        if is_padded:  # and no identity is known, so each element says whether it is there
            there = Literal(ArrayType(reducer.shape, BOOL), True)
            fillers = [*starts, Literal(ArrayType((), BOOL), False)]
            pairs = zip([*arrays, there], fillers, strict=True)
            arrays = [bind("pad", x, filler, padding=spacing) for x, filler in pairs]
            combine, starts = _skipping(combine), [*starts, Literal(ArrayType((), BOOL), True)]
        folded = fold_windows(combine, arrays, **geometry)
        return combine([broadcast(start, folded[0].shape, ()) for start in starts], folded)[:count]

    return reducer.compose(windows)


def _skipping(combine: Combine) -> Combine:
    """`combine` for elements with one more part, which is False for those to pass over."""

    def skipping(earlier: Values, later: Values) -> Values:
        (*a, has_a), (*b, has_b) = earlier, later
        parts = zip(combine(a, b), a, b, strict=True)
        return [*(select(has_a, select(has_b, both, x), y) for both, x, y in parts), has_a | has_b]

    return skipping


def _geometry(
    shape: Shape, window: _Sizes, strides: _Sizes, padding: Padding, base: _Sizes, dilation: _Sizes
) -> tuple[Shape, slicing.Padding, dict[str, Shape]]:
    """The padded shape, the `pad` that gives it, and the parameters of the primitive."""
    name = "reduce_window"
    window, strides, base, dilation = per_axis(
        name,
        len(shape),
        window_dimensions=as_ints(window, f"{name}: window_dimensions"),
        window_strides=strides,
        base_dilation=base,
        window_dilation=dilation,
    )
    edges = as_edges(name, padding, shape, window, strides, dilation)
    spacing = tuple((*pair, apart - 1) for pair, apart in zip(edges, base, strict=True))
    padded = padded_shape(name, shape, edges, base)
    # A window that spans an axis is a tile whatever its stride, and tiles have quick derivatives.
    strides = tuple(
        size if size == whole else stride
        for size, whole, stride in zip(window, padded, strides, strict=True)
    )
    return padded, spacing, {"window": window, "strides": strides, "dilation": dilation}


@operation
def reduce_window_shape_tuple(
    operand_shape: Sequence[int],
    window_dimensions: Sequence[int],
    window_strides: _Sizes,
    padding: Padding,
    base_dilation: _Sizes = None,
    window_dilation: _Sizes = None,
) -> Shape:
    """The shape of the result of `reduce_window`. A size of -1, for "any", counts as 0."""
    shape = tuple(max(size, 0) for size in as_ints(operand_shape, "reduce_window"))
    sizes = window_dimensions, window_strides, padding, base_dilation, window_dilation
    padded, _, geometry = _geometry(shape, *sizes)
    return window_counts(padded, **geometry)
