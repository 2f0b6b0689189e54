"""Gathers, and slices at computed indices."""

import math
from collections.abc import Sequence

from lowering.emit.emitter import Emitter, Ssa, lowering_rule, types_of
from lowering.emit.sharding import replicated_along
from lowering.emit.syntax import array_attribute, commas, ints, tensor
from txpr.builder import bind
from txpr.compose import convert
from txpr.mesh import size_of
from txpr.primitives.windows import Windows, clamped
from txpr.tape import Op
from txpr.types import I32, I64, Axes, Shape, bounds
from txpr.values import Literal, Value

# StableHLO's names for the fields of `Windows`.
_GATHER_FIELDS = (
    "offset_dims",
    "collapsed_slice_dims",
    "start_index_map",
    "operand_batching_dims",
    "start_indices_batching_dims",
)


def dimension_numbers(fields: tuple[str, ...], windows: Windows, indices: Ssa) -> str:
    given = [f"{name} = {ints(axes)}" for name, axes in zip(fields, windows, strict=True) if axes]
    return commas([*given, f"index_vector_dim = {indices.type.ndim - 1}"])


def signed(emitter: Emitter, indices: Ssa) -> Ssa:
    """`indices` as int32 or int64.

    XLA keeps an axis's size in the indices' dtype, and reads a huge unsigned index as negative.
    """

    def widen(x: Value) -> list[Value]:
        if x.dtype.itemsize == I64.itemsize:
            x = bind("min", x, Literal(x.type, bounds(I64)[1]))
        return [convert(x, I32 if x.dtype.itemsize < I32.itemsize else I64)]

    return indices if indices.type.dtype in (I32, I64) else emitter.expand(widen, indices)[0]


@lowering_rule("gather")
def _gather(emitter: Emitter, op: Op, x: Ssa, indices: Ssa, *, sizes: Shape, **axes: Axes) -> Ssa:
    result = op.results[0].type
    if result.size == 0:
        return emitter.filled(result, 0)
    windows, indices = Windows(**axes), signed(emitter, indices)
    if window_count(indices) <= size_of(emitter.unit.mesh) and windows.index_map:
        # XLA makes one window on a device a dynamic slice, which needs a clamp as those below do.
        last_starts = windows.last_starts(x.type.shape, sizes)
        (indices,) = emitter.expand(lambda starts: [clamped(starts, last_starts)], indices)
    indices = replicated_along(emitter, indices, [indices.type.ndim - 1])
    numbers = dimension_numbers(_GATHER_FIELDS, windows, indices)
    return emitter.define(
        f'"stablehlo.gather"({x}, {indices}) <{{dimension_numbers = #stablehlo.gather<{numbers}>, '
        f"{array_attribute('slice_sizes', sizes)}}}> "
        f": ({types_of([x, indices])}) -> {tensor(result)}",
        result,
    ).with_origin("dynamic_slice" if window_count(indices) == 1 else "")


def window_count(indices: Ssa) -> int:
    return math.prod(indices.type.shape[:-1])


@lowering_rule("dynamic_slice")
def _dynamic_slice(emitter: Emitter, op: Op, x: Ssa, *starts: Ssa, sizes: Shape) -> Ssa:
    if not starts:
        return x
    # XLA merges a slice of a slice into one, and then clamps only the sum of their starts.
    operands = [x, *_clamped(emitter, starts, x.type.shape, sizes)]
    result = emitter.op("dynamic_slice", operands, op.results[0].type, f", sizes = {ints(sizes)}")
    return result.with_origin("dynamic_slice")


@lowering_rule("dynamic_update_slice")
def _dynamic_update_slice(emitter: Emitter, op: Op, x: Ssa, update: Ssa, *starts: Ssa) -> Ssa:
    if not starts:
        return update
    if emitter.unit.is_partitioned:  # where XLA drops an update that it should have moved in range
        inside = _clamped(emitter, starts, x.type.shape, update.type.shape)
    else:
        inside = [signed(emitter, start) for start in starts]
    return emitter.op("dynamic_update_slice", [x, update, *inside], x.type)


def _clamped(emitter: Emitter, starts: Sequence[Ssa], shape: Shape, sizes: Shape) -> list[Ssa]:
    inside = []
    for start, whole, size in zip(starts, shape, sizes, strict=True):
        start = signed(emitter, start)
        first, last = (emitter.filled(start.type, limit) for limit in (0, whole - size))
        inside.append(emitter.same("clamp", first, start, last))
    return inside
