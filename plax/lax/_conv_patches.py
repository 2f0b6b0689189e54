"""The windows of a convolution as an array, and convolution whose kernel differs between them."""

from __future__ import annotations

import math
from collections.abc import Sequence

from plax._base.precision import PrecisionLike
from plax._core.array import Array, ArrayLike, with_weakness
from plax._core.coercion import as_array
from plax._core.dispatch import apply_composition
from plax._core.dtypes import DTypeLike, as_dtype
from plax._core.operation import operation
from plax._core.promotion import cast
from plax._core.static_arguments import as_ints
from plax.errors import ShapeError
from plax.lax._conv import Sizes
from plax.lax._conv_layout import ConvGeneralDilatedDimensionNumbers, conv_dimension_numbers
from plax.lax._dot import dot_general
from plax.lax._operands import of_one_dtype
from plax.lax._padding import Padding, as_edges, per_axis
from plax.lax._shapes import transpose
from txpr import compose
from txpr.builder import bind
from txpr.lists import at, inverse
from txpr.primitive import Values
from txpr.primitives.sliding import fold_windows
from txpr.values import Literal, Value

__all__ = ["conv_general_dilated_local", "conv_general_dilated_patches"]


@operation
def conv_general_dilated_patches(
    lhs: ArrayLike,
    filter_shape: Sequence[int],
    window_strides: Sequence[int],
    padding: Padding,
    lhs_dilation: Sizes = None,
    rhs_dilation: Sizes = None,
    dimension_numbers: ConvGeneralDilatedDimensionNumbers = None,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike = None,
) -> Array:
    """The windows that a convolution would multiply by its kernel, laid along the feature axis.

    This is often called im2col.

    Args:
        lhs: The input, with an axis for the batch, one for the features, and the spatial axes.
        filter_shape: The size of a window along each spatial axis.
        window_strides: The step between windows along each spatial axis.
        padding: "VALID", "SAME", "SAME_LOWER", or a pair `(before, after)` for each spatial axis.
        lhs_dilation, rhs_dilation: The spacing of the elements of the input and of a window, along
            each spatial axis. None means 1.
        dimension_numbers: The order of the axes, as `conv_general_dilated` takes it.
        precision: Ignored, since elements are only moved.
        preferred_element_type: A dtype to which the result is converted.

    Returns:
        An array shaped as the result of the convolution, with `features * prod(filter_shape)`
        features: the window of the first feature in row-major order, then that of the second, and
        so on.

    Examples:
        >>> from plax import lax, numpy as np
        >>> print(lax.conv_general_dilated_patches(np.array([[[1, 2, 3, 4]]]), (2,), (1,), "VALID"))
        [[[1 2 3]
          [2 3 4]]]
    """
    name = "conv_general_dilated_patches"
    x, window = as_array(lhs, name), as_ints(filter_shape, name)
    numbers = conv_dimension_numbers(x.shape, (1, 1, *window), dimension_numbers)
    space = at(x.shape, numbers.lhs_spec[2:])
    window, strides, base, dilation = per_axis(
        name,
        len(space),
        filter_shape=window,
        window_strides=window_strides,
        lhs_dilation=lhs_dilation,
        rhs_dilation=rhs_dilation,
    )
    edges = as_edges(name, padding, space, window, strides, dilation)
    spacing = [(*pair, apart - 1) for pair, apart in zip(edges, base, strict=True)]

    def joined(earlier: Values, later: Values) -> Values:
        return [compose.concatenate([*earlier, *later], 2)]

    def patches(x: Value) -> Values:
        # Each element starts as a list of one, along a new axis after the features.
        x = compose.transpose(x, numbers.lhs_spec)
        x = compose.reshape(x, (*x.shape[:2], 1, *space))
        zero = Literal(x.type.with_shape(()), 0)
        x = bind("pad", x, zero, padding=(*[(0, 0, 0)] * 3, *spacing))
        (x,) = fold_windows(joined, [x], *((1, 1, 1, *v) for v in (window, strides, dilation)))
        batch, features, _, *counts = x.shape
        x = compose.reshape(x, (batch, features * math.prod(window), *counts))
        return [compose.transpose(x, inverse(numbers.out_spec))]

    (out,) = apply_composition(patches, x)
    if preferred_element_type is None:
        return with_weakness(out, x.weak_type)
    return cast(out, as_dtype(preferred_element_type))


@operation
def conv_general_dilated_local(
    lhs: ArrayLike,
    rhs: ArrayLike,
    window_strides: Sequence[int],
    padding: Padding,
    filter_shape: Sequence[int],
    lhs_dilation: Sizes = None,
    rhs_dilation: Sizes = None,
    dimension_numbers: ConvGeneralDilatedDimensionNumbers = None,
    precision: PrecisionLike = None,
) -> Array:
    """A convolution with a separate kernel for each window: a locally connected layer.

    Args:
        lhs: The input, with an axis for the batch, one for the features, and the spatial axes.
        rhs: The kernels. Their spatial axes have the sizes of the result's, and their input
            features are the `features * prod(filter_shape)` of `conv_general_dilated_patches`.
        window_strides: The step between windows along each spatial axis.
        padding: "VALID", "SAME", "SAME_LOWER", or a pair `(before, after)` for each spatial axis.
        filter_shape: The size of a window along each spatial axis.
        lhs_dilation, rhs_dilation: The spacing of the elements of the input and of a window, along
            each spatial axis. None means 1.
        dimension_numbers: The order of the axes, as `conv_general_dilated` takes it.
        precision: How many bits of float32 an accelerator multiplies: a `Precision`, a name such as
            "highest", or a pair, of which the higher is used. None takes the option
            `default_matmul_precision`. The CPU always uses all bits.

    Returns:
        An array with the batch of `lhs`, and the output features and spatial sizes of `rhs`.
    """
    name = "conv_general_dilated_local"
    x, w = of_one_dtype(name, (lhs, rhs))
    _, kernel, out = numbers = conv_dimension_numbers(x.shape, w.shape, dimension_numbers)
    patches = conv_general_dilated_patches(
        x, filter_shape, window_strides, padding, lhs_dilation, rhs_dilation, numbers
    )
    if at(patches.shape, out[1:]) != at(w.shape, kernel[1:]):
        raise ShapeError(
            f"{name}: the input features and the space of the kernel {w.type} must be "
            f"{at(patches.shape, out[1:])}, got {at(w.shape, kernel[1:])}."
        )
    pairs = (out[1:2], kernel[1:2]), (out[2:], kernel[2:])
    product = dot_general(patches, w, pairs, precision)
    return transpose(product, inverse((*out[2:], *out[:2])))
