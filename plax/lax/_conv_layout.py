"""Which axis of a convolution is which, and the shapes that follow."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from plax._core.operation import operation
from plax._core.static_arguments import as_ints
from plax.errors import ArgumentError, ShapeError
from plax.lax._padding import Padding, as_edges, per_axis
from txpr.lists import at, inverse
from txpr.primitives.conv import Edges, padded_shape
from txpr.primitives.sliding import window_counts
from txpr.types import Shape, dilated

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
    """Which axis is which in the input, the kernel and the result of a convolution.

    Attributes:
        lhs_spec: The input's axis for the batch, that for the features, and then its spatial axes.
        rhs_spec: The kernel's axis for the output features, that for the input features, and then
            its spatial axes.
        out_spec: The result's axis for the batch, that for the features, and then its spatial axes.
    """

    lhs_spec: Sequence[int]
    rhs_spec: Sequence[int]
    out_spec: Sequence[int]


ConvGeneralDilatedDimensionNumbers: TypeAlias = tuple[str, str, str] | ConvDimensionNumbers | None


@operation
def conv_general_permutations(dimension_numbers: Sequence[str]) -> ConvDimensionNumbers:
    """The axes that strings such as `("NHWC", "HWIO", "NHWC")` stand for.

    Args:
        dimension_numbers: A string each for the input, the kernel and the result. N is the batch, C
            the features, and I and O the kernel's input and output features. Any other letter is a
            spatial axis, and must be in all three.

    Returns:
        A `ConvDimensionNumbers`, whose spatial axes are in the order that they have in the kernel.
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
    """Any form of a convolution's dimension numbers as a `ConvDimensionNumbers`, checked.

    Args:
        lhs_shape, rhs_shape: The shapes of the input and of the kernel. Only their ranks are used,
            which must be equal and at least 2.
        dimension_numbers: The order of the axes of the input, the kernel and the result: three
            strings such as `("NHWC", "HWIO", "NHWC")`, or a `ConvDimensionNumbers`. N is the batch,
            C the features, I and O the kernel's input and output features, and any other letter a
            spatial axis. None means `("NCHW", "OIHW", "NCHW")`, at any rank.

    Returns:
        The axes of the input, the kernel and the result.

    Examples:
        >>> from plax import lax
        >>> lax.conv_dimension_numbers((8, 32, 3), (5, 3, 16), ("NWC", "WIO", "NWC"))
        ConvDimensionNumbers(lhs_spec=(0, 2, 1), rhs_spec=(2, 1, 0), out_spec=(0, 2, 1))
    """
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
    """The padding before and after each axis of the spread-out input of a transposed convolution.

    With `of_forward`, pairs in `padding` are those of the convolution that is transposed.
    """
    # "SAME" pads alike all sizes that the stride divides, so the stride can stand for the size.
    given = as_edges("conv_transpose", padding, strides, window, strides, dilation)
    is_named = isinstance(padding, str)
    if not (is_named or of_forward):
        return given
    edges = []
    for span, stride, (before, after) in zip(
        map(dilated, window, dilation), strides, given, strict=True
    ):
        # Under a name, a kernel shorter than the stride still gives a whole stride of output.
        extra = max(stride - span, 0) if is_named else 0
        edges.append((span - 1 - before, span - 1 - after + extra))
    return tuple(edges)


@operation
def conv_shape_tuple(
    lhs_shape: Sequence[int],
    rhs_shape: Sequence[int],
    strides: Sequence[int],
    pads: Padding,
    batch_group_count: int = 1,
) -> Shape:
    """The shape of the result of `conv`, without computing it.

    Args:
        lhs_shape: The input's `(batch, features, *space)`.
        rhs_shape: The kernel's `(output features, features, *window)`.
        strides: The step between windows along each spatial axis.
        pads: "VALID", "SAME", "SAME_LOWER", or a pair `(before, after)` for each spatial axis.
        batch_group_count: The number of groups by which the batch is divided.

    Returns:
        `(batch, output features, *space)`, with the number of windows along each spatial axis.
    """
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
    """The shape of the result of `conv_general_dilated` without dilation or batch groups.

    Args:
        lhs_shape, rhs_shape: The shapes of the input and of the kernel.
        window_strides: The step between windows along each spatial axis.
        padding: "VALID", "SAME", "SAME_LOWER", or a pair `(before, after)` for each spatial axis.
        dimension_numbers: The order of the axes, as `conv_general_dilated` takes it.

    Returns:
        A shape in the order that `dimension_numbers` gives the result.
    """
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
    """The shape of the result of `conv_transpose` without dilation.

    Args:
        lhs_shape, rhs_shape: The shapes of the input and of the kernel.
        window_strides: By how much each spatial axis is enlarged.
        padding: A name or pairs, as `conv_transpose` takes them by default.
        dimension_numbers: The order of the axes, as `conv_general_dilated` takes it. So None puts
            the features before the spatial axes, unlike in `conv_transpose`.

    Returns:
        A shape in the order that `dimension_numbers` gives the result.
    """
    lhs, rhs, out = conv_dimension_numbers(lhs_shape, rhs_shape, dimension_numbers)
    x, w = at(lhs_shape, lhs), at(rhs_shape, rhs)
    window, strides, ones = per_axis(
        "conv_transpose", len(x) - 2, window=w[2:], window_strides=window_strides, dilation=None
    )
    edges = transposed_edges(padding, window, strides, ones, False)
    spread = (*x[:2], *map(dilated, x[2:], strides))
    return at(conv_shape_tuple(spread, w, ones, edges), inverse(out))
