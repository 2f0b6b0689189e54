"""Convolution."""

from typing import Any

from lowering.emit.emitter import Emitter, Ssa, lowering_rule, types_of
from lowering.emit.sharding import replicated_along
from lowering.emit.syntax import commas, ints, tensor
from txpr.builder import bind
from txpr.compose import convert, move_axis, reshape
from txpr.primitives.conv import Edges, padded_shape
from txpr.tape import Op
from txpr.types import ArrayType, Shape, accumulator
from txpr.values import Literal, Value


@lowering_rule("conv")
def _conv(emitter: Emitter, op: Op, x: Ssa, w: Ssa, **params: Any) -> Ssa:
    result = computed = op.results[0].type
    if 0 in (x.type.size, result.size):
        return emitter.filled(result, 0)
    if any(edge < 0 for edges in params["padding"] for edge in edges):
        return emitter.expand(lambda a, b: [_cropped_first(a, b, params)], x, w)[0]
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
    # XLA gives wrong sums, or aborts, if it shards groups or the window's axes.
    is_whole = groups > 1 and not _may_shard_groups(emitter, groups, w.type.shape[-2])
    whole = range(1, x.type.ndim if is_whole else x.type.ndim - 1)
    x, w = (
        replicated_along(emitter, x, whole),
        replicated_along(emitter, w, range(w.type.ndim) if is_whole else space),
    )
    out = emitter.define(
        f"stablehlo.convolution({x}, {w}) dim_numbers = {image}x{kernel}->{image}, "
        f"window = {{{window if strides else ''}}} {{{attributes}}} "
        f": ({types_of([x, w])}) -> {tensor(result)}",
        result,
    )
    return replicated_along(emitter, out, whole)
