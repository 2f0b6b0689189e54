"""Convolution in any layout. As in all neural-network libraries, the kernel is not flipped."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from plax._core.array import Array, ArrayLike
from plax._core.coercion import as_int, as_ints
from plax._core.dtypes import DTypeLike
from plax._core.operation import operation
from plax._sharding.keywords import placed
from plax.errors import ArgumentError, ShapeError
from plax.lax._conv_layout import (
    ConvDimensionNumbers,
    ConvGeneralDilatedDimensionNumbers,
    conv_dimension_numbers,
    transposed_edges,
)
from plax.lax._dot import apply_product
from plax.lax._operands import of_one_dtype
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
    precision: Any = None,
    preferred_element_type: DTypeLike = None,
    out_sharding: None = None,
) -> Array:
    """Slide the kernel `rhs` over `lhs`, along any number of axes.

    `padding` is "SAME", "SAME_LOWER", "VALID" or a pair for each axis of space. With groups, the
    features or the batch of `lhs` are cut into parts, each with its own share of the outputs.

    >>> from plax import lax, numpy as np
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
        precision,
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
    """The operands as the primitive takes them, with an axis for the groups."""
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
        raise ShapeError(
            f"conv_general_dilated: cannot make {groups} equal groups of the {outputs} outputs of "
            f"the kernel {w.type}" + f" and the batch of {x.type}" * (batch_groups > 1) + "."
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
    precision: Any = None,
    preferred_element_type: DTypeLike = None,
) -> Array:
    """`conv_general_dilated` of an NCHW input and an OIHW kernel."""
    options = {"precision": precision, "preferred_element_type": preferred_element_type}
    dilations = lhs_dilation, rhs_dilation
    return conv_general_dilated(lhs, rhs, window_strides, padding, *dilations, **options)


@operation
def conv(
    lhs: ArrayLike,
    rhs: ArrayLike,
    window_strides: Sequence[int],
    padding: Padding,
    precision: Any = None,
    preferred_element_type: DTypeLike = None,
) -> Array:
    """`conv_general_dilated` of an NCHW input and an OIHW kernel, without dilation."""
    options = {"precision": precision, "preferred_element_type": preferred_element_type}
    return conv_general_dilated(lhs, rhs, window_strides, padding, **options)


@operation
def conv2d(
    x: ArrayLike,
    w: ArrayLike,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] | Padding = 0,
) -> Array:
    """Convolve NCHW images with an OIHW kernel.

    `stride` and `padding` are one number, or one for each axis. `padding` may also be "SAME",
    "VALID", or a pair (before, after) for each axis.
    """
    images, kernel = of_one_dtype("conv2d", (x, w))
    if images.ndim != 4 or kernel.ndim != 4:
        raise ShapeError(
            "conv2d: takes images [batch, channels, height, width] and a kernel "
            f"[outputs, channels, height, width], got {images.type} and {kernel.type}."
        )

    def pair(sizes: Any) -> tuple[int, ...]:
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
    precision: Any = None,
    preferred_element_type: DTypeLike = None,
    use_consistent_padding: bool = False,
) -> Array:
    """A convolution that enlarges its input by `strides`. The default layout is NHWC and HWIO.

    With `transpose_kernel` it is the gradient of the convolution by the same kernel. Pairs in
    `padding` pad the spread-out input or, with `use_consistent_padding`, are that convolution's.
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
    options = {"precision": precision, "preferred_element_type": preferred_element_type}
    return conv_general_dilated(
        x, w, (1,) * len(axes), edges, strides, dilation, numbers, **options
    )
