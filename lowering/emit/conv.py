"""Convolution."""

from typing import Any

from lowering.emit.emitter import Emitter, Ssa, spelling, types_of
from lowering.emit.sharding import uncut
from lowering.emit.syntax import commas, ints, tensor
from txpr.builder import bind
from txpr.compose import convert, move_axis, reshape
from txpr.mesh import size_of
from txpr.primitives.conv import Edges
from txpr.tape import Op
from txpr.types import ArrayType, Shape, accumulator
from txpr.values import Value


@spelling("conv")
def _conv(emitter: Emitter, op: Op, x: Ssa, w: Ssa, **params: Any) -> Ssa:
    result = computed = op.results[0].type
    if 0 in (x.type.size, result.size):
        return emitter.filled(result, 0)
    if result.kind == "c":  # which XLA's libraries do not take
        x, w = emitter.convert(x, result.dtype), emitter.convert(w, result.dtype)
        return emitter.expand(lambda a, b: [_by_parts(a, b, params | {"dtype": None})], x, w)[0]
    if emitter.unit.platform == "cpu":
        # As for a matrix product, the CPU's kernels want one dtype, and one that they know.
        computed = result.with_dtype(accumulator(result.dtype))
        x, w = emitter.convert(x, computed.dtype), emitter.convert(w, computed.dtype)

    groups = x.type.shape[-2]
    x, w = emitter.expand(_without_groups, x, w)
    merged = computed.with_shape((*result.shape[:-2], w.type.shape[-1]))
    out = _convolution(emitter, x, w, merged, groups, **params)
    return emitter.expand(lambda y: [convert(reshape(y, result.shape), result.dtype)], out)[0]


def _by_parts(x: Value, w: Value, params: dict[str, Any]) -> Value:
    (a, b), (c, d) = ([bind(part, z) for part in ("real", "imag")] for z in (x, w))
    ac, bd, ad, bc = (bind("conv", *pair, **params) for pair in ((a, c), (b, d), (a, d), (b, c)))
    return bind("complex", ac - bd, ad + bc)


def _without_groups(x: Value, w: Value) -> list[Value]:
    """StableHLO has the groups within the input's features, and within the kernel's outputs."""
    *window, groups, inputs, outputs = w.shape
    kernel = reshape(move_axis(w, w.ndim - 3, w.ndim - 2), (*window, inputs, groups * outputs))
    return [reshape(x, (*x.shape[:-2], groups * inputs)), kernel]


def _convolution(
    emitter: Emitter,
    x: Ssa,
    w: Ssa,
    result: ArrayType,
    groups: int,
    *,
    strides: Shape,
    padding: Edges,
    x_dilation: Shape,
    w_dilation: Shape,
    precision: str,
    dtype: Any,
) -> Ssa:
    space = range(len(strides))
    image, kernel = f"[{commas(['b', *space, 'f'])}]", f"[{commas([*space, 'i', 'o'])}]"
    window = (
        f"stride = {ints(strides)}, pad = [{commas(map(ints, padding))}], "
        f"lhs_dilate = {ints(x_dilation)}, rhs_dilate = {ints(w_dilation)}"
    )
    attributes = f"batch_group_count = 1 : i64, feature_group_count = {groups} : i64"
    if precision != "default":
        each = f"#stablehlo<precision {precision.upper()}>"
        attributes += f", precision_config = [{each}, {each}]"
    # XLA gives wrong sums, or aborts, if it cuts the axes along which the window moves, or groups
    # that the devices do not share evenly. So only the batch and whole features may be cut.
    is_uneven = groups > 1 and groups % size_of(emitter.unit.mesh) != 0
    whole = range(1, x.type.ndim - (not is_uneven))
    x, w = uncut(emitter, x, whole), uncut(emitter, w, range(w.type.ndim) if is_uneven else space)
    out = emitter.define(
        f"stablehlo.convolution({x}, {w}) dim_numbers = {image}x{kernel}->{image}, "
        f"window = {{{window if strides else ''}}} {{{attributes}}} "
        f": ({types_of([x, w])}) -> {tensor(result)}",
        result,
    )
    return uncut(emitter, out, whole)
