"""Reductions over sliding windows, as in pooling."""

from collections.abc import Callable, Sequence
from typing import Any

from plax._base.options import options
from plax._core.array import from_literal
from plax._core.dispatch import apply
from plax._core.operation import operation
from plax._core.static_arguments import as_ints
from plax.lax._padding import Padding, as_edges, per_axis
from plax.lax._reducer import Reducer
from txpr.primitives import slicing
from txpr.primitives.conv import padded_shape
from txpr.primitives.reduce_window import reduction_of
from txpr.primitives.sliding import fold_padded_windows, uniform_window, window_counts
from txpr.types import Shape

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
    """Reduce each position of a sliding window to one element, as max and average pooling do.

    Padding and the holes of `base_dilation` add nothing to a window. Of tied elements in a `max` or
    a `min`, the first gets the whole derivative.

    Args:
        operand: An array, or a pytree of arrays of one shape.
        init_value: A scalar for each array, with which every window starts: usually 0 for a sum,
            and -inf for a maximum.
        computation: An associative function of two scalars, or of two pytrees of them, that returns
            the same types. `lax.add`, `lax.max` and `lax.min` are recognised, and become one
            primitive.
        window_dimensions: The size of the window along every axis, with 1 for a batch or a feature
            axis.
        window_strides: The step between windows along every axis. None means 1.
        padding: A pair `(before, after)` for every axis, or a name. "VALID" adds none. "SAME" adds
            enough for `ceil(size / stride)` windows, with an odd element after the array;
            "SAME_LOWER" puts it before.
        base_dilation: The spacing of the operand's elements along every axis: `d` puts `d - 1`
            holes between them. None means 1.
        window_dilation: The spacing of the window's elements along every axis. None means 1.

    Returns:
        A pytree like `operand`. Along each axis it has `(size - window) // stride + 1` elements,
        where `size` and `window` are those after dilation and padding.

    Examples:
        >>> from plax import lax, numpy as np
        >>> print(lax.reduce_window(np.array([1, 5, 2, 4, 3]), 0, lax.add, (2,), (2,), "SAME"))
        [6 6 3]

        Max pooling over blocks of 2 x 2:

        >>> image = np.arange(16.0).reshape(4, 4)
        >>> print(lax.reduce_window(image, -np.inf, lax.max, (2, 2), (2, 2)))
        [[ 5.  7.]
         [13. 15.]]
    """
    reducer = Reducer("reduce_window", operand, init_value, computation)
    sizes = window_dimensions, window_strides, padding, base_dilation, window_dilation
    padded, spacing, geometry = _geometry(reducer.shape, *sizes)
    if options.has_varying_sizes:
        spacing, geometry = _with_uniform_windows(padded, spacing, **geometry)

    if combiner := reducer.combiner:
        (x,) = reducer.arrays
        if any(map(any, spacing)) or _may_need_padding(padding, geometry["strides"]):
            identity = reduction_of(combiner).identity(x.dtype)
            x = apply("pad", x, from_literal(x.type.with_shape(()), identity), padding=spacing)
        return reducer.finish(apply("reduce_window", x, combiner=combiner, **geometry), combiner)

    return reducer.compose(
        lambda combine, arrays, starts: fold_padded_windows(
            combine, arrays, starts, spacing, **geometry
        )
    )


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


def _may_need_padding(padding: Padding, strides: Shape) -> bool:
    """For `dynamic_axes`: whether another size may need the padding that this one does not."""
    is_valid = isinstance(padding, str) and padding.upper() == "VALID"
    return options.has_varying_sizes and not is_valid and any(stride > 1 for stride in strides)


def _with_uniform_windows(
    padded: Shape, spacing: slicing.Padding, window: Shape, strides: Shape, dilation: Shape
) -> tuple[slicing.Padding, dict[str, Shape]]:
    """For `dynamic_axes`: the same pooling, in which no window has the size of its axis."""
    widths, sizes, steps = list(spacing), list(window), list(strides)
    for axis, (before, after, interior) in enumerate(spacing):
        if window[axis] == padded[axis] > 1 and dilation[axis] == 1:
            sizes[axis] = steps[axis] = uniform_window(window[axis])
            widths[axis] = before, after + sizes[axis] - window[axis], interior
    return tuple(widths), {"window": tuple(sizes), "strides": tuple(steps), "dilation": dilation}


@operation
def reduce_window_shape_tuple(
    operand_shape: Sequence[int],
    window_dimensions: Sequence[int],
    window_strides: _Sizes,
    padding: Padding,
    base_dilation: _Sizes = None,
    window_dilation: _Sizes = None,
) -> Shape:
    """The shape of the result of `reduce_window`, without computing it.

    Args:
        operand_shape: The shape of the operand. A size of -1, for "any", counts as 0.
        window_dimensions: The size of the window along every axis, with 1 for a batch or a feature
            axis.
        window_strides: The step between windows along every axis. None means 1.
        padding: A pair `(before, after)` for every axis, or a name. "VALID" adds none. "SAME" adds
            enough for `ceil(size / stride)` windows, with an odd element after the array;
            "SAME_LOWER" puts it before.
        base_dilation: The spacing of the operand's elements along every axis: `d` puts `d - 1`
            holes between them. None means 1.
        window_dilation: The spacing of the window's elements along every axis. None means 1.

    Returns:
        The number of windows along each axis.
    """
    shape = tuple(max(size, 0) for size in as_ints(operand_shape, "reduce_window"))
    sizes = window_dimensions, window_strides, padding, base_dilation, window_dilation
    padded, _, geometry = _geometry(shape, *sizes)
    return window_counts(padded, **geometry)
