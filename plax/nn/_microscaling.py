"""Products in the microscaled formats MXFP8 and NVFP4, with their rounding on any platform."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

from plax import lax
from plax import numpy as xp
from plax._core.array import Array, ArrayLike
from plax._core.coercion import as_array
from plax._core.dtypes import DTypeLike, as_dtype
from plax._core.operation import operation
from plax._core.promotion import cast
from plax._core.static_arguments import check_choice
from plax._transforms.custom.vjp import custom_vjp
from plax.errors import ArgumentError, ShapeError
from plax.lax._dot import as_pairs
from txpr.lists import at
from txpr.primitives.dot import DotGeneral, free_axes
from txpr.types import F32

__all__ = ["get_scaled_dot_general_config", "scaled_dot_general", "scaled_matmul"]

# For stacks of matrices whose rows are multiplied with one another.
_BY_ROWS = ((2,), (2,)), ((0,), (0,))


@dataclasses.dataclass
class BlockScaleConfig:
    """A microscaled format: blocks of elements that share a scale, and perhaps one for all."""

    mode: str
    block_size: int
    data_type: Any
    scale_type: Any
    global_scale: Array | None = None


@operation
def get_scaled_dot_general_config(mode: str, global_scale: Array | None = None) -> BlockScaleConfig:
    """A format to which `scaled_dot_general` rounds a factor.

    Args:
        mode: "mxfp8" has blocks of 32 float8s, whose scale is a power of two. "nvfp4" has blocks of
            16 float4s, whose scale is a float8.
        global_scale: For "nvfp4", a float32 scale of the whole factor. The default is 1.

    Returns:
        An entry for that function's `configs`.
    """
    check_choice("get_scaled_dot_general_config", "mode", mode, ("mxfp8", "nvfp4"))
    if mode == "mxfp8":
        return BlockScaleConfig(mode, 32, xp.float8_e4m3fn, xp.float8_e8m0fnu)
    scale = xp.ones(1, F32) if global_scale is None else global_scale
    return BlockScaleConfig(mode, 16, xp.float4_e2m1fn, xp.float8_e4m3fn, scale)


@operation
def scaled_matmul(
    lhs: ArrayLike,
    rhs: ArrayLike,
    lhs_scales: ArrayLike,
    rhs_scales: ArrayLike,
    preferred_element_type: DTypeLike = "float32",
) -> Array:
    """Multiply stacks of microscaled matrices, each row of one with each row of the other.

    Args:
        lhs, rhs: Factors of the shapes `(b, m, k)` and `(b, n, k)`.
        lhs_scales, rhs_scales: Their scales, with one for each block along the last axis.
        preferred_element_type: The dtype of the result.

    Returns:
        An array of shape `(b, m, n)`.
    """
    x, y = (as_array(v, "scaled_matmul") for v in (lhs, rhs))
    if (x.ndim, y.ndim) != (3, 3):
        raise ShapeError(f"scaled_matmul: needs stacks of matrices, got {x.type} and {y.type}.")
    return lax.scaled_dot(
        x,
        y,
        lhs_scale=lhs_scales,
        rhs_scale=rhs_scales,
        dimension_numbers=_BY_ROWS,
        preferred_element_type=preferred_element_type,
    )


def _greatest(dtype: DTypeLike) -> float:
    return float(xp.finfo(dtype).max)


def _whole_scale(config: BlockScaleConfig) -> Array | float:
    return 1.0 if config.global_scale is None else xp.reshape(config.global_scale, ())


def _rounded(x: Array, config: BlockScaleConfig) -> Array:
    """The float32 values that `x` has in a format, with blocks along its last axis."""
    *outer, size = x.shape
    if size % config.block_size:
        raise ShapeError(
            f"scaled_dot_general: {config.mode} sums blocks of {config.block_size}, got {size} "
            "elements.\nPad the axes that the product, or its gradient, sums over."
        )
    greatest, whole = _greatest(config.data_type), _whole_scale(config)
    blocks = x.reshape(*outer, size // config.block_size, config.block_size) / whole
    scales = abs(blocks).max(-1, keepdims=True) / greatest
    if config.mode == "mxfp8":  # up to a power of two
        fractions, exponents = xp.frexp(scales)
        exponents = xp.where(fractions == 0.5, exponents - 1, exponents)
        scales = xp.ldexp(xp.ones_like(scales), xp.maximum(exponents, xp.finfo(F32).minexp))
    else:
        scales = _through(xp.minimum(scales, _greatest(config.scale_type)), config.scale_type)
    elements = xp.clip(blocks / xp.where(scales == 0, 1, scales), -greatest, greatest)
    return (_through(elements, config.data_type) * scales * whole).reshape(x.shape)


def _through(x: Array, dtype: DTypeLike) -> Array:
    """`x` rounded to `dtype` and back. XLA would drop the two conversions without the barrier."""
    return cast(lax.optimization_barrier(cast(x, as_dtype(dtype))), F32)


def _by_rows(x: Array, y: Array) -> Array:
    return lax.dot_general(x, y, _BY_ROWS)


def _rounded_product(x: Array, y: Array, configs: Sequence[BlockScaleConfig]) -> Array:
    """`_by_rows` of rounded factors, with a gradient that passes straight through the rounding."""
    for_x, for_y, for_cotangent = configs

    def gradient(cotangent: Array, own: Array, other: Array, *formats: BlockScaleConfig) -> Array:
        own_format, other_format = formats
        if for_cotangent.mode == "mxfp8":
            return _by_rows(_rounded(cotangent, for_cotangent), _rounded(other.mT, other_format))
        reach = _greatest(own_format.data_type) * _greatest(own_format.scale_type)
        is_clipped = abs(own) > reach * _whole_scale(own_format)
        return xp.where(is_clipped, 0, _by_rows(cotangent, other.mT))

    @custom_vjp
    def product(x: Array, y: Array) -> Array:
        return _by_rows(_rounded(x, for_x), _rounded(y, for_y))

    def backward(factors: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
        x, y = factors
        return gradient(cotangent, x, y, for_x, for_y), gradient(cotangent.mT, y, x, for_y, for_x)

    product.defvjp(lambda x, y: (product(x, y), (x, y)), backward)
    result: Array = product(x, y)
    return result


@operation
def scaled_dot_general(
    lhs: ArrayLike,
    rhs: ArrayLike,
    dimension_numbers: lax.DotDimensionNumbers,
    preferred_element_type: DTypeLike = "float32",
    configs: Sequence[BlockScaleConfig] | None = None,
    implementation: str | None = None,
) -> Array:
    """`lax.dot_general` of factors that are first rounded to microscaled formats.

    It gives the numbers of those formats and not their speed, as it multiplies in float32.

    Args:
        lhs, rhs, dimension_numbers: As for `lax.dot_general`. The summed elements must be a whole
            number of blocks.
        preferred_element_type: The dtype of the result.
        configs: Three formats from `get_scaled_dot_general_config`: those of `lhs`, `rhs` and the
            result's cotangent. The backward products are rounded too if the last is "mxfp8". None
            rounds nothing.
        implementation: Ignored.

    Returns:
        An array with the shape that `lax.dot_general` gives.
    """
    name = "scaled_dot_general"
    if configs is None:
        return lax.dot_general(lhs, rhs, dimension_numbers, None, preferred_element_type)
    if len(configs) != 3:
        raise ArgumentError(f"{name}: needs three configs, got {len(configs)}.")
    factors = [cast(as_array(v, name), F32) for v in (lhs, rhs)]
    summed, batch = as_pairs(dimension_numbers, name)
    result = DotGeneral(name).infer(*(x.type for x in factors), contracting=summed, batch=batch)

    def as_rows(side: int) -> Array:
        x = factors[side]
        parts = batch[side], free_axes(x.ndim, side, summed, batch), summed[side]
        return x.transpose(sum(parts, ())).reshape([math.prod(at(x.shape, p)) for p in parts])

    product = _rounded_product(as_rows(0), as_rows(1), configs)
    return cast(product.reshape(result.shape), as_dtype(preferred_element_type))
