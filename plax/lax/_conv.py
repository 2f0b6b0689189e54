"""Convolution in any layout. As in all neural-network libraries, the kernel is not flipped."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from plax._base.precision import PrecisionLike, as_precision
from plax._core.array import Array, ArrayLike
from plax._core.dtypes import DTypeLike
from plax._core.operation import operation
from plax._core.static_arguments import as_int, as_ints
from plax._sharding.keywords import placed
from plax.errors import ArgumentError, ShapeError
from plax.lax._conv_layout import (
    ConvDimensionNumbers,
    ConvGeneralDilatedDimensionNumbers,
    conv_dimension_numbers,
    transposed_edges,
)
from plax.lax._dot import apply_product
from plax.lax._operands import OutSharding, of_one_dtype
from plax.lax._padding import Padding, as_edges, per_axis
from plax.lax._shapes import reshape, rev, transpose
from txpr.lists import at, inverse, moving

__all__ = ["conv", "conv2d", "conv_general_dilated", "conv_transpose", "conv_with_general_padding"]

Sizes: TypeAlias = Sequence[int] | None


@operation
def conv_general_dilated(
    lhs: ArrayLike,
    rhs: ArrayLike,
    window_strides: Sequence[int],
    padding: Padding,
    lhs_dilation: Sizes = None,
    rhs_dilation: Sizes = None,
    dimension_numbers: ConvGeneralDilatedDimensionNumbers = None,
    feature_group_count: int = 1,
    batch_group_count: int = 1,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike = None,
    out_sharding: OutSharding = None,
) -> Array:
    """Slide a kernel over an input along any number of spatial axes, summing the products.

    As in other neural-network libraries the kernel is not flipped, so strictly this is a
    cross-correlation. Whatever is given for each spatial axis is in the order that those axes have
    in the kernel.

    Args:
        lhs: The input, with an axis for the batch, one for the features, and the spatial axes.
        rhs: The kernel, with the rank and dtype of `lhs`: an axis for the output features, one for
            the input features, and the axes of the window.
        window_strides: The step between windows along each spatial axis.
        padding: The zeros around the input: a pair `(before, after)` for each spatial axis, in
            which a negative number crops, or a name. "VALID" adds none. "SAME" adds enough for
            `ceil(size / stride)` windows, with an odd zero after the input; "SAME_LOWER" puts it
            before.
        lhs_dilation: The spacing of the input's elements along each spatial axis: `d` puts `d - 1`
            zeros between them, as a transposed convolution does. None means 1. Any other spacing
            needs `padding` in pairs.
        rhs_dilation: The spacing of the kernel's elements along each spatial axis, which widens the
            window without adding weights. None means 1.
        dimension_numbers: The order of the axes of the input, the kernel and the result: three
            strings such as `("NHWC", "HWIO", "NHWC")`, or a `ConvDimensionNumbers`. N is the batch,
            C the features, I and O the kernel's input and output features, and any other letter a
            spatial axis. None means `("NCHW", "OIHW", "NCHW")`, at any rank.
        feature_group_count: Into how many groups the input and output features are split, each
            convolved on its own. The kernel has the input features of one group. As many groups as
            input features make a depthwise convolution.
        batch_group_count: Into how many groups the batch and the output features are split, which
            divides the batch of the result. Only one of the two counts may be above 1.
        precision: How many bits of float32 an accelerator multiplies: a `Precision`, a name such as
            "highest", or a pair, of which the higher is used. None takes the option
            `default_matmul_precision`. The CPU always uses all bits.
        preferred_element_type: The dtype of the result. If it is wider than the operands, the
            products are summed in it.
        out_sharding: A `NamedSharding` for the result, or a `PartitionSpec` on the current mesh.
            None asks for no particular sharding.

    Returns:
        An array with the batch, the output features, and along each spatial axis
        `(size - window) // stride + 1` elements, where `size` and `window` are those after dilation
        and padding.

    Examples:
        >>> from plax import lax, numpy as np
        >>> signal, kernel = np.array([[[1, 2, 4, 8]]]), np.array([[[-1, 1]]])
        >>> print(lax.conv_general_dilated(signal, kernel, (1,), "VALID"))
        [[[1 2 4]]]

        Images with their 3 channels last, through a 5 x 5 kernel to 16 channels at half the size:

        >>> x, w = np.ones((8, 32, 32, 3)), np.ones((5, 5, 3, 16))
        >>> layout = "NHWC", "HWIO", "NHWC"
        >>> lax.conv_general_dilated(x, w, (2, 2), "SAME", dimension_numbers=layout).shape
        (8, 16, 16, 16)
    """
    name = "conv_general_dilated"
    x, w = of_one_dtype(name, (lhs, rhs))
    numbers = conv_dimension_numbers(x.shape, w.shape, dimension_numbers)
    space, window = at(x.shape, numbers.lhs_spec[2:]), at(w.shape, numbers.rhs_spec[2:])
    window, strides, x_dilation, w_dilation = per_axis(
        name,
        len(space),
        window=window,
        window_strides=window_strides,
        lhs_dilation=lhs_dilation,
        rhs_dilation=rhs_dilation,
    )
    if isinstance(padding, str) and any(apart != 1 for apart in x_dilation):
        raise ArgumentError(
            f"{name}: the padding {padding!r} has no meaning with lhs_dilation.\n"
            "Give pairs (before, after), or use conv_transpose."
        )
    counts = as_int(feature_group_count, name), as_int(batch_group_count, name)
    out = apply_product(
        "conv",
        *_grouped(x, w, numbers, *counts),
        as_precision(precision, name),
        preferred_element_type,
        strides=strides,
        padding=as_edges(name, padding, space, window, strides, w_dilation),
        x_dilation=x_dilation,
        w_dilation=w_dilation,
    )
    *leading, groups, outputs = out.shape
    out = reshape(out, (*leading, groups * outputs))
    out = transpose(out, inverse(_features_last(numbers.out_spec)))
    return placed(out, name, out_sharding=out_sharding)


def _features_last(spec: Sequence[int]) -> tuple[int, ...]:
    return spec[0], *spec[2:], spec[1]


def _grouped(
    x: Array, w: Array, numbers: ConvDimensionNumbers, feature_groups: int, batch_groups: int
) -> tuple[Array, Array]:
    """The input and the kernel as the primitive takes them, with an axis for the groups.

    That is `(batch, *space, groups, inputs)` and `(*window, groups, inputs, outputs)`.
    """
    batch, features, *space = at(x.shape, numbers.lhs_spec)
    outputs, inputs, *window = at(w.shape, numbers.rhs_spec)
    groups, rank = feature_groups * batch_groups, x.ndim + 1
    if min(feature_groups, batch_groups) != 1:
        raise ArgumentError(
            "conv_general_dilated: of feature_group_count and batch_group_count one must be 1, "
            f"and the other positive, got {feature_groups} and {batch_groups}."
        )
    if features != inputs * feature_groups:
        raise ShapeError(
            f"conv_general_dilated: the input {x.type} has {features} features, but the kernel "
            f"{w.type} takes {inputs}, and feature_group_count is {feature_groups}.\n"
            f"Check the layout, which is {numbers}."
        )
    if outputs % groups or batch % batch_groups:
        also = f" and the batch of {x.type}" if batch_groups > 1 else ""
        raise ShapeError(
            f"conv_general_dilated: cannot make {groups} equal groups of the {outputs} outputs of "
            f"the kernel {w.type}{also}."
        )
    x = transpose(x, _features_last(numbers.lhs_spec))
    if batch_groups > 1:
        x = reshape(x, (groups, batch // groups, *space, inputs))
        x = transpose(x, moving(rank, [0], [rank - 2]))
    w = transpose(w, (*numbers.rhs_spec[2:], *numbers.rhs_spec[1::-1]))
    if groups > 1:
        w = reshape(w, (*window, inputs, groups, outputs // groups))
        w = transpose(w, moving(rank, [rank - 2], [rank - 3]))
    return (
        reshape(x, (batch // batch_groups, *space, groups, inputs)),
        reshape(w, (*window, groups, inputs, outputs // groups)),
    )


@operation
def conv_with_general_padding(
    lhs: ArrayLike,
    rhs: ArrayLike,
    window_strides: Sequence[int],
    padding: Padding,
    lhs_dilation: Sizes,
    rhs_dilation: Sizes,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike = None,
) -> Array:
    """`conv_general_dilated` with the features before the spatial axes, and without groups.

    Args:
        lhs: The input, of shape `(batch, features, *space)`.
        rhs: The kernel, of shape `(output features, features, *window)`, in the dtype of `lhs`.
        window_strides: The step between windows along each spatial axis.
        padding: The zeros around the input: a pair `(before, after)` for each spatial axis, in
            which a negative number crops, or a name. "VALID" adds none. "SAME" adds enough for
            `ceil(size / stride)` windows, with an odd zero after the input; "SAME_LOWER" puts it
            before.
        lhs_dilation: The spacing of the input's elements along each spatial axis: `d` puts `d - 1`
            zeros between them, as a transposed convolution does. None means 1. Any other spacing
            needs `padding` in pairs.
        rhs_dilation: The spacing of the kernel's elements along each spatial axis, which widens the
            window without adding weights. None means 1.
        precision: How many bits of float32 an accelerator multiplies: a `Precision`, a name such as
            "highest", or a pair, of which the higher is used. None takes the option
            `default_matmul_precision`. The CPU always uses all bits.
        preferred_element_type: The dtype of the result. If it is wider than the operands, the
            products are summed in it.

    Returns:
        An array of shape `(batch, output features, *space)`, with an element for each window.
    """
    return conv_general_dilated(
        lhs,
        rhs,
        window_strides,
        padding,
        lhs_dilation,
        rhs_dilation,
        precision=precision,
        preferred_element_type=preferred_element_type,
    )


@operation
def conv(
    lhs: ArrayLike,
    rhs: ArrayLike,
    window_strides: Sequence[int],
    padding: Padding,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike = None,
) -> Array:
    """`conv_general_dilated` with the features before the spatial axes, and no dilation or groups.

    Args:
        lhs: The input, of shape `(batch, features, *space)`.
        rhs: The kernel, of shape `(output features, features, *window)`, in the dtype of `lhs`.
        window_strides: The step between windows along each spatial axis.
        padding: The zeros around the input: a pair `(before, after)` for each spatial axis, in
            which a negative number crops, or a name. "VALID" adds none. "SAME" adds enough for
            `ceil(size / stride)` windows, with an odd zero after the input; "SAME_LOWER" puts it
            before.
        precision: How many bits of float32 an accelerator multiplies: a `Precision`, a name such as
            "highest", or a pair, of which the higher is used. None takes the option
            `default_matmul_precision`. The CPU always uses all bits.
        preferred_element_type: The dtype of the result. If it is wider than the operands, the
            products are summed in it.

    Returns:
        An array of shape `(batch, output features, *space)`, with an element for each window.
    """
    return conv_general_dilated(
        lhs,
        rhs,
        window_strides,
        padding,
        precision=precision,
        preferred_element_type=preferred_element_type,
    )


@operation
def conv2d(
    x: ArrayLike,
    w: ArrayLike,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] | Padding = 0,
) -> Array:
    """Slide a kernel over a batch of images whose channels come first. The kernel is not flipped.

    Args:
        x: Images of shape `(batch, channels, height, width)`.
        w: A kernel of shape `(outputs, channels, kernel height, kernel width)`, in the dtype of
            `x`.
        stride: The step between windows: one number, or one for each of the two axes.
        padding: The zeros on each side: one number, one for each axis, a pair `(before, after)` for
            each axis, "VALID", "SAME" or "SAME_LOWER".

    Returns:
        An array of shape `(batch, outputs, rows of windows, columns of windows)`.

    Examples:
        >>> from plax import lax, numpy as np
        >>> lax.conv2d(np.ones((8, 3, 32, 32)), np.ones((16, 3, 3, 3)), stride=2, padding=1).shape
        (8, 16, 16, 16)
    """
    images, kernel = of_one_dtype("conv2d", (x, w))
    if images.ndim != 4 or kernel.ndim != 4:
        raise ShapeError(
            "conv2d: takes images [batch, channels, height, width] and a kernel "
            f"[outputs, channels, height, width], got {images.type} and {kernel.type}."
        )

    def pair(sizes: object) -> tuple[int, ...]:
        given = as_ints(sizes, "conv2d")
        return given * 2 if len(given) == 1 else given

    if not isinstance(padding, str):
        entries = padding if isinstance(padding, Sequence) else pair(padding)
        padding = [pair(entry) for entry in entries]
    return conv_general_dilated(images, kernel, pair(stride), padding)


@operation
def conv_transpose(
    lhs: ArrayLike,
    rhs: ArrayLike,
    strides: Sequence[int],
    padding: Padding,
    rhs_dilation: Sizes = None,
    dimension_numbers: ConvGeneralDilatedDimensionNumbers = None,
    transpose_kernel: bool = False,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike = None,
    use_consistent_padding: bool = False,
) -> Array:
    """A convolution that enlarges its input, by spreading its elements apart first.

    Unlike in the other convolutions, the features come last by default.

    Args:
        lhs: The input, by default of shape `(batch, *space, features)`.
        rhs: The kernel, by default of shape `(*window, features, output features)`, in the dtype of
            `lhs`.
        strides: By how much each spatial axis is enlarged.
        padding: "SAME" or "SAME_LOWER" gives `size * stride` elements along an axis, and "VALID"
            gives `size * stride + max(window - stride, 0)`. Pairs `(before, after)` pad the
            spread-out input.
        rhs_dilation: The spacing of the kernel's elements along each spatial axis, which widens the
            window without adding weights. None means 1.
        dimension_numbers: The order of the axes, as `conv_general_dilated` takes it. None means
            `("NHWC", "HWIO", "NHWC")`, at any rank.
        transpose_kernel: Whether to flip the window and exchange the kernel's input and output
            features. That makes this the gradient of a strided convolution by the same kernel.
        precision: How many bits of float32 an accelerator multiplies: a `Precision`, a name such as
            "highest", or a pair, of which the higher is used. None takes the option
            `default_matmul_precision`. The CPU always uses all bits.
        preferred_element_type: The dtype of the result. If it is wider than the operands, the
            products are summed in it.
        use_consistent_padding: Whether pairs in `padding` are instead those of the convolution that
            this transposes, so that more padding gives a smaller result.

    Returns:
        An array with the batch of `lhs`, the enlarged spatial axes and the output features.

    Examples:
        >>> from plax import lax, numpy as np
        >>> x, w = np.array([1, 2, 3]).reshape(1, 3, 1), np.ones((2, 1, 1), int)
        >>> print(lax.conv_transpose(x, w, (2,), "SAME").ravel())
        [1 1 2 2 3 3]
    """
    name = "conv_transpose"
    x, w = of_one_dtype(name, (lhs, rhs))
    if dimension_numbers is None:
        last, space = x.ndim - 1, range(x.ndim - 2)
        image = (0, last, *range(1, last))
        dimension_numbers = ConvDimensionNumbers(image, (last, last - 1, *space), image)
    numbers = conv_dimension_numbers(x.shape, w.shape, dimension_numbers)
    outputs, inputs, *axes = numbers.rhs_spec
    window, strides, dilation = per_axis(
        name, len(axes), window=at(w.shape, axes), strides=strides, rhs_dilation=rhs_dilation
    )
    if transpose_kernel:
        w, numbers = rev(w, axes), numbers._replace(rhs_spec=(inputs, outputs, *axes))
    edges = transposed_edges(padding, window, strides, dilation, use_consistent_padding)
    return conv_general_dilated(
        x,
        w,
        (1,) * len(axes),
        edges,
        strides,
        dilation,
        numbers,
        precision=precision,
        preferred_element_type=preferred_element_type,
    )
