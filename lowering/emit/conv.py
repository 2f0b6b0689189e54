"""Convolution.

Both derivatives of a convolution are convolutions. On a GPU, XLA gives one to cuDNN's backward
kernels only if it is written in a certain form, so the rule writes those that look like a
derivative in that form. Every form gives the same result.
"""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

from lowering.emit.emitter import Emitter, Ssa, lowering_rule, types_of
from lowering.emit.shape import reverse
from lowering.emit.sharding import replicated_along
from lowering.emit.syntax import commas, ints, tensor
from txpr.builder import bind
from txpr.compose import convert, move_axis, reshape, transpose
from txpr.primitives.conv import Edges, padded_shape
from txpr.tape import Op
from txpr.types import ArrayType, Shape, accumulator
from txpr.values import Literal, Value


class _Form(NamedTuple):
    """How StableHLO is to read the operands and the result, whose groups have no axis."""

    # Each names the axes, with a star for the spatial ones.
    axes: tuple[str, str, str]
    feature_groups: int = 1
    batch_groups: int = 1


@lowering_rule("conv")
def _conv(emitter: Emitter, op: Op, x: Ssa, w: Ssa, **params: Any) -> Ssa:
    result = computed = op.results[0].type
    if 0 in (x.type.size, result.size):
        return emitter.filled(result, 0)
    is_by_kernel = emitter.unit.is_accelerator and _is_by_kernel(op)
    # cuDNN's backward kernel skips the end of an input that no window reaches, with no copy.
    cropped = (edges[0] if is_by_kernel else min(edges) for edges in params["padding"])
    if any(edge < 0 for edge in cropped):
        return emitter.expand(lambda a, b: [_cropped_first(a, b, params)], x, w)[0]
    if result.kind == "c":  # which XLA's libraries do not take
        x, w = emitter.convert(x, result.dtype), emitter.convert(w, result.dtype)
        return emitter.expand(lambda a, b: [_by_parts(a, b, params | {"dtype": None})], x, w)[0]
    if emitter.unit.platform == "cpu":
        # As for a matrix product, the CPU's kernels want one dtype, and one that they know.
        computed = result.with_dtype(accumulator(result.dtype))
        x, w = emitter.convert(x, computed.dtype), emitter.convert(w, computed.dtype)

    write = _with_batch_groups if is_by_kernel else _with_feature_groups
    out = write(emitter, x, w, computed, params)
    return emitter.expand(lambda y: [convert(reshape(y, result.shape), result.dtype)], out)[0]


def _is_by_kernel(op: Op) -> bool:
    """Whether `op` looks like the gradient by a kernel, whose window is the whole cotangent."""
    window, space = op.operands[1].shape[:-3], op.results[0].shape[1:-2]
    is_plain = all(step == 1 for step in (*op.params["strides"], *op.params["x_dilation"]))
    return is_plain and math.prod(window) > math.prod(space)


def _with_feature_groups(
    emitter: Emitter, x: Ssa, w: Ssa, result: ArrayType, params: dict[str, Any]
) -> Ssa:
    """The usual form, which gives `[batch, *space, group * out]`."""
    groups, window = x.type.shape[-2], tuple(range(w.type.ndim - 3))
    # XLA knows the gradient by an input by a reversal as its very operand. Only that kernel skips
    # the zeros of a dilated input, which a transposed convolution has too.
    is_by_input = w.origin == "rev" or math.prod(params["x_dilation"]) > 1
    flipped = window if emitter.unit.is_gpu and is_by_input and groups == 1 else ()
    x, w = emitter.expand(_without_groups, x, reverse(emitter, w, flipped))

    # XLA gives wrong sums, or aborts, if it shards groups or the window's axes.
    is_whole = groups > 1 and not _may_shard_groups(emitter, groups, w.type.shape[-2])
    whole = range(1, x.type.ndim if is_whole else x.type.ndim - 1)
    x = replicated_along(emitter, x, whole)
    w = replicated_along(emitter, w, range(w.type.ndim) if is_whole else window)
    merged = result.with_shape((*result.shape[:-2], w.type.shape[-1]))
    form = _Form(("b*f", "*io", "b*f"), feature_groups=groups)
    out = _convolution(emitter, x, reverse(emitter, w, flipped), merged, form, **params)
    return replicated_along(emitter, out, whole)


def _with_batch_groups(
    emitter: Emitter, x: Ssa, w: Ssa, result: ArrayType, params: dict[str, Any]
) -> Ssa:
    """The form of a gradient by a kernel, which gives `[batch, *space, group * out]` too.

    The summed axis comes first in both operands, as it does in the input and the cotangent.
    """
    batch, *space, groups, outputs = result.shape
    last = len(space) + 1

    def summed_axis_first(x: Value, w: Value) -> list[Value]:
        x, w = transpose(x, (last + 1, *range(1, last + 1), 0)), move_axis(w, last, 0)
        return [reshape(y, (*y.shape[:-2], groups * y.shape[-1])) for y in (x, w)]

    whole = range(1, last + 1 if groups > 1 else last)
    x, w = (replicated_along(emitter, y, whole) for y in emitter.expand(summed_axis_first, x, w))
    merged = result.with_shape((*space, batch, groups * outputs))
    form = _Form(("f*b", "i*o", "*bf"), batch_groups=groups)
    out = _convolution(emitter, x, w, merged, form, **params)
    out = replicated_along(emitter, out, range(merged.ndim if groups > 1 else len(space)))
    return emitter.expand(lambda y: [move_axis(y, len(space), 0)], out)[0]


def _by_parts(x: Value, w: Value, params: dict[str, Any]) -> Value:
    """A complex convolution as four real ones."""
    (a, b), (c, d) = ([bind(part, z) for part in ("real", "imag")] for z in (x, w))
    ac, bd, ad, bc = (bind("conv", *pair, **params) for pair in ((a, c), (b, d), (a, d), (b, c)))
    return bind("complex", ac - bd, ad + bc)


def _cropped_first(x: Value, w: Value, params: dict[str, Any]) -> Value:
    """The convolution without negative padding, with which the CPU reads outside the array."""
    starts, stops, padding = [0] * x.ndim, list(x.shape), []
    for axis, (edges, apart) in enumerate(
        zip(params["padding"], params["x_dilation"], strict=True), 1
    ):
        # Whole elements are dropped, each with its gap. What is left of a gap becomes padding.
        first, last = (max(-(edge // apart), 0) for edge in edges)
        starts[axis], stops[axis] = first, x.shape[axis] - last
        padding.append((edges[0] + first * apart, edges[1] + last * apart))
    if all(start < stop for start, stop in zip(starts, stops, strict=True)):
        x = bind("slice", x, starts=tuple(starts), stops=tuple(stops), strides=(1,) * x.ndim)
        return bind("conv", x, w, **params | {"padding": tuple(padding)})
    space = padded_shape("conv", x.shape[1:-2], params["padding"], params["x_dilation"])
    zeros = Literal(x.type.with_shape((x.shape[0], *space, *x.shape[-2:])), 0)
    plain = {"padding": ((0, 0),) * len(space), "x_dilation": (1,) * len(space)}
    return bind("conv", zeros, w, **params | plain)


def _without_groups(x: Value, w: Value) -> list[Value]:
    """Merge the axis of groups into the input's features, and into the kernel's outputs."""
    *window, groups, inputs, outputs = w.shape
    kernel = reshape(move_axis(w, w.ndim - 3, w.ndim - 2), (*window, inputs, groups * outputs))
    return [reshape(x, (*x.shape[:-2], groups * inputs)), kernel]


def _may_shard_groups(emitter: Emitter, groups: int, inputs: int) -> bool:
    """Whether XLA shards the groups rightly: only depthwise ones, evenly along one mesh axis."""
    sizes = emitter.automatic_sizes
    return inputs == 1 and len(sizes) == 1 and groups % sizes[0] == 0


def _convolution(
    emitter: Emitter,
    x: Ssa,
    w: Ssa,
    result: ArrayType,
    form: _Form,
    *,
    strides: Shape,
    padding: Edges,
    x_dilation: Shape,
    w_dilation: Shape,
    precision: str,
    dtype: Any,
) -> Ssa:
    def names_of(axis: str) -> Iterable[object]:
        return range(len(strides)) if axis == "*" else [axis]

    image, kernel, out = (
        f"[{commas(name for axis in axes for name in names_of(axis))}]" for axes in form.axes
    )
    window = (
        f"stride = {ints(strides)}, pad = [{commas(map(ints, padding))}], "
        f"lhs_dilate = {ints(x_dilation)}, rhs_dilate = {ints(w_dilation)}"
    )
    attributes = (
        f"batch_group_count = {form.batch_groups} : i64, "
        f"feature_group_count = {form.feature_groups} : i64"
    )
    if precision != "default":
        each = f"#stablehlo<precision {precision.upper()}>"
        attributes += f", precision_config = [{each}, {each}]"
    return emitter.define(
        f"stablehlo.convolution({x}, {w}) dim_numbers = {image}x{kernel}->{out}, "
        f"window = {{{window if strides else ''}}} {{{attributes}}} "
        f": ({types_of([x, w])}) -> {tensor(result)}",
        result,
    )
