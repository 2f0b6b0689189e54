"""Matrix products and convolutions."""

import functools
import string
from collections.abc import Callable
from typing import Any

import numpy as np
from jaxlib.mlir.dialects import chlo, stablehlo

from lowering.importer.attributes import as_tuples
from lowering.importer.reader import Operation, import_rule, known
from txpr.builder import bind
from txpr.compose import (
    convert,
    move_axis,
    reshape,
    total,
    transpose,
)
from txpr.errors import ArgumentError
from txpr.lists import inverse
from txpr.primitives.ragged import ragged_product
from txpr.types import I32, KINDS, DType, bit_width
from txpr.values import Literal, Value

_PRECISIONS = ["DEFAULT", "HIGH", "HIGHEST"]


def _product(op: Operation, x: Value, y: Value, multiply: Callable[..., Value]) -> Value:
    """`multiply(x, y, **options)` on operands of one dtype, for a result of any other."""
    wanted = op.type.dtype
    dtype: DType = x.dtype
    if x.dtype != y.dtype or KINDS[wanted] != x.type.kind:
        is_exact = all(np.can_cast(v.dtype, wanted) or not v.type.is_inexact for v in (x, y))
        dtype = wanted if is_exact else max(wanted, x.dtype, y.dtype, key=_generality)
    dtype = I32 if KINDS[dtype] == "b" else dtype
    asked = [x for x in op.get("precision_config", ()) if x in _PRECISIONS]
    precision = max(asked, key=_PRECISIONS.index, default="DEFAULT").lower()
    is_wider = KINDS[wanted] == KINDS[dtype] and bit_width(wanted) > bit_width(dtype)
    result = multiply(
        convert(x, dtype),
        convert(y, dtype),
        precision="highest" if "algorithm" in op.attributes else precision,
        dtype=wanted if is_wider else None,
    )
    return convert(result, wanted)


def _generality(dtype: DType) -> tuple[int, int]:
    return "buifc".index(KINDS[dtype]), bit_width(dtype)


def _dot_general(op: Operation, x: Value, y: Value, **axes: Any) -> Value:
    return _product(op, x, y, lambda x, y, **options: bind("dot_general", x, y, **axes, **options))


def _pairs(axes: Any) -> dict[str, Any]:
    """The parameters `contracting` and `batch`, from an attribute with dimension numbers."""
    contracting = tuple(axes.lhs_contracting_dimensions), tuple(axes.rhs_contracting_dimensions)
    batch = tuple(axes.lhs_batching_dimensions), tuple(axes.rhs_batching_dimensions)
    return {"contracting": contracting, "batch": batch}


@import_rule("dot_general")
def _general(op: Operation, x: Value, y: Value) -> Value:
    axes = stablehlo.DotDimensionNumbers(op.attributes["dot_dimension_numbers"])
    return _dot_general(op, x, y, **_pairs(axes))


@import_rule("ragged_dot", dialect="chlo")
def _ragged(op: Operation, x: Value, y: Value, sizes: Value) -> Value:
    axes = chlo.RaggedDotDimensionNumbers(op.attributes["ragged_dot_dimension_numbers"])
    (ragged,), group_axes = axes.lhs_ragged_dimensions, tuple(axes.rhs_group_dimensions)
    multiply = functools.partial(
        ragged_product, sizes=sizes, ragged=ragged, group_axes=group_axes, **_pairs(axes)
    )
    return _product(op, x, y, multiply)


@import_rule("dot")
def _dot(op: Operation, x: Value, y: Value) -> Value:
    return _dot_general(op, x, y, contracting=((x.ndim - 1,), (0,)))


@import_rule("einsum", "unary_einsum")
def _einsum(op: Operation, *operands: Value) -> Value:
    inputs, _, out = op["einsum_config"].replace(" ", "").partition("->")
    if len(operands) == 1:
        inputs, operands = f",{inputs}", (Literal(operands[0].type.with_shape(()), 1), *operands)
    terms = inputs.split(",")
    is_plain = all(len(set(x) & set(string.ascii_letters)) == len(x) for x in (*terms, out))
    if not is_plain or [*map(len, terms)] != [x.ndim for x in operands] or set(out) - set(inputs):
        raise ArgumentError(f"{op['einsum_config']!r} must give each axis a letter of its own.")

    def without_own(x: Value, term: str, other: str) -> tuple[Value, str]:
        kept = "".join(letter for letter in term if letter in other + out)
        return total(x, [i for i, letter in enumerate(term) if letter not in kept]), kept

    (x, left), (y, right) = map(without_own, operands, terms, terms[::-1])

    def pairs(letters: list[str]) -> tuple[tuple[int, ...], ...]:
        return tuple(tuple(map(term.index, letters)) for term in (left, right))

    shared = [letter for letter in left if letter in right]
    batch, summed = [c for c in shared if c in out], [c for c in shared if c not in out]
    order = [*batch, *(letter for letter in left + right if letter not in shared)]
    product = _dot_general(op, x, y, contracting=pairs(summed), batch=pairs(batch))
    return transpose(product, map(order.index, out))


@import_rule("convolution", "dynamic_conv")
def _convolution(op: Operation, x: Value, w: Value, *padding: Value) -> Value:
    if 0 in (x.type.size, w.type.size, op.type.size):
        return Literal(op.type, 0)
    axes = stablehlo.ConvDimensionNumbers(op.attributes["dimension_numbers"])
    batch, feature = axes.input_batch_dimension, axes.input_feature_dimension
    x = transpose(x, (batch, *axes.input_spatial_dimensions, feature))
    features = axes.kernel_input_feature_dimension, axes.kernel_output_feature_dimension
    w = transpose(w, (*axes.kernel_spatial_dimensions, *features))
    rank = x.ndim - 2
    if flipped := tuple(i for i, flips in enumerate(op.get("window_reversal", ())) if flips):
        w = bind("rev", w, axes=flipped)

    # Either count of groups divides the kernel's outputs, but each another axis of `x`.
    by_batch, by_feature = op["batch_group_count"], op["feature_group_count"]
    groups = by_batch * by_feature
    if by_batch > 1:
        x = move_axis(reshape(x, (groups, x.shape[0] // groups, *x.shape[1:])), 0, rank + 1)
    else:
        x = reshape(x, (*x.shape[:-1], groups, x.shape[-1] // groups))
    w = move_axis(reshape(w, (*w.shape[:-1], groups, w.shape[-1] // groups)), rank + 1, rank)

    edges = as_tuples(known(padding[0], "the padding")) if padding else op.get("padding")
    geometry = {
        "strides": op.get("window_strides") or (1,) * rank,
        "padding": edges or ((0, 0),) * rank,
        "x_dilation": op.get("lhs_dilation") or (1,) * rank,
        "w_dilation": op.get("rhs_dilation") or (1,) * rank,
    }
    y = _product(op, x, w, lambda x, w, **options: bind("conv", x, w, **geometry, **options))
    y = reshape(y, (*y.shape[:-2], groups * y.shape[-1]))
    positions = (
        axes.output_batch_dimension,
        *axes.output_spatial_dimensions,
        axes.output_feature_dimension,
    )
    return transpose(y, inverse(positions))
