"""Which axis of a convolution is which, and the shapes that follow."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from plax._core.coercion import as_ints
from plax._core.operation import operation
from plax.errors import ArgumentError, ShapeError
from plax.lax._padding import Padding, as_edges, per_axis
from txpr.lists import at, inverse
from txpr.primitives.conv import Edges, padded_shape
from txpr.primitives.sliding import dilated, window_counts
from txpr.types import Shape

__all__ = [
    "ConvDimensionNumbers",
    "ConvGeneralDilatedDimensionNumbers",
    "conv_dimension_numbers",
    "conv_general_permutations",
    "conv_general_shape_tuple",
    "conv_shape_tuple",
    "conv_transpose_shape_tuple",
]


class ConvDimensionNumbers(NamedTuple):
    """The axes of the input, the kernel and the result of a convolution.

    They are (batch, feature, *space), and for the kernel (output feature, input feature, *space).
    """

    lhs_spec: Sequence[int]
    rhs_spec: Sequence[int]
    out_spec: Sequence[int]


ConvGeneralDilatedDimensionNumbers: TypeAlias = tuple[str, str, str] | ConvDimensionNumbers | None


@operation
def conv_general_permutations(dimension_numbers: Sequence[str]) -> ConvDimensionNumbers:
    """The axes that names such as `("NHWC", "HWIO", "NHWC")` stand for.

    N is the batch, C the features, and O and I the kernel's. Any other letter is an axis of space,
    and these are in the kernel's order.
    """
    names = dimension_numbers
    if isinstance(names, tuple | list) and [type(name) for name in names] == [str] * 3:
        space = "".join(letter for letter in names[1] if letter not in "OI")
        orders = [first + space for first in ("NC", "OI", "NC")]
        pairs = list(zip(names, orders, strict=True))
        if all(sorted(name) == sorted(set(order)) == sorted(order) for name, order in pairs):
            return ConvDimensionNumbers(*(tuple(map(name.index, order)) for name, order in pairs))
    raise ArgumentError(
        f"conv: {names!r} are not dimension numbers.\nGive a ConvDimensionNumbers, or three names "
        'such as ("NHWC", "HWIO", "NHWC") that have the same letters for the axes of space.'
    )


@operation
def conv_dimension_numbers(
    lhs_shape: Sequence[int],
    rhs_shape: Sequence[int],
    dimension_numbers: ConvGeneralDilatedDimensionNumbers,
) -> ConvDimensionNumbers:
    """Dimension numbers from names. None stands for `("NCHW", "OIHW", "NCHW")`, at any rank."""
    axes = tuple(range(len(lhs_shape)))
    if len(rhs_shape) != len(axes) or len(axes) < 2:
        raise ShapeError(
            "conv: the input and the kernel must have one rank, with two axes beside those of "
            f"space, got shapes {tuple(lhs_shape)} and {tuple(rhs_shape)}."
        )
    if dimension_numbers is None:
        return ConvDimensionNumbers(axes, axes, axes)
    if isinstance(dimension_numbers, ConvDimensionNumbers):
        numbers = ConvDimensionNumbers(*(as_ints(spec, "conv") for spec in dimension_numbers))
    else:
        numbers = conv_general_permutations(dimension_numbers)
    if any(tuple(sorted(spec)) != axes for spec in numbers):
        raise ShapeError(
            f"conv: each of the dimension numbers {dimension_numbers} must name every axis of an "
            f"array of shape {tuple(lhs_shape)} once."
        )
    return numbers


def transposed_edges(
    padding: Padding, window: Shape, strides: Shape, dilation: Shape, of_forward: bool
) -> Edges:
    """The padding of a transposed convolution. With `of_forward`, pairs are its adjoint's."""
    # "SAME" pads alike all sizes that the stride divides, so the stride can stand for the size.
    given = as_edges("conv_transpose", padding, strides, window, strides, dilation)
    is_named = isinstance(padding, str)
    if not (is_named or of_forward):
        return given
    spans = map(dilated, window, dilation)
    # Under a name, a kernel that is shorter than the stride still gives a whole stride of output.
    return tuple(
        (span - 1 - before, span - 1 - after + is_named * max(stride - span, 0))
        for span, stride, (before, after) in zip(spans, strides, given, strict=True)
    )


@operation
def conv_shape_tuple(
    lhs_shape: Sequence[int],
    rhs_shape: Sequence[int],
    strides: Sequence[int],
    pads: Padding,
    batch_group_count: int = 1,
) -> Shape:
    """The shape of the result of `conv`, whose layout is NCHW."""
    x, w = as_ints(lhs_shape, "conv"), as_ints(rhs_shape, "conv")
    window, steps, ones = per_axis("conv", len(x) - 2, window=w[2:], strides=strides, dilation=None)
    space = padded_shape("conv", x[2:], as_edges("conv", pads, x[2:], window, steps, ones), ones)
    return x[0] // batch_group_count, w[0], *window_counts(space, window, steps, ones)


@operation
def conv_general_shape_tuple(
    lhs_shape: Sequence[int],
    rhs_shape: Sequence[int],
    window_strides: Sequence[int],
    padding: Padding,
    dimension_numbers: ConvGeneralDilatedDimensionNumbers,
) -> Shape:
    """The shape of the result of `conv_general_dilated`, without dilation."""
    lhs, rhs, out = conv_dimension_numbers(lhs_shape, rhs_shape, dimension_numbers)
    shape = conv_shape_tuple(at(lhs_shape, lhs), at(rhs_shape, rhs), window_strides, padding)
    return at(shape, inverse(out))


@operation
def conv_transpose_shape_tuple(
    lhs_shape: Sequence[int],
    rhs_shape: Sequence[int],
    window_strides: Sequence[int],
    padding: Padding,
    dimension_numbers: ConvGeneralDilatedDimensionNumbers,
) -> Shape:
    """The shape of the result of `conv_transpose`, without dilation."""
    lhs, rhs, out = conv_dimension_numbers(lhs_shape, rhs_shape, dimension_numbers)
    x, w = at(lhs_shape, lhs), at(rhs_shape, rhs)
    window, strides, ones = per_axis(
        "conv_transpose", len(x) - 2, window=w[2:], window_strides=window_strides, dilation=None
    )
    edges = transposed_edges(padding, window, strides, ones, False)
    spread = (*x[:2], *map(dilated, x[2:], strides))
    return at(conv_shape_tuple(spread, w, ones, edges), inverse(out))
