"""Recording one operation on a device's blocks of its operands."""

from collections.abc import Sequence

from lowering.partitioning.blocks import Devices
from lowering.partitioning.choice import Choice
from txpr.builder import bind, bind_all
from txpr.compose import broadcast, concatenate, convert, reshape, select
from txpr.lists import without
from txpr.primitive import Values
from txpr.primitives.windows import Windows, clamped, out_of_range
from txpr.tape import Op
from txpr.types import Shape, accumulator
from txpr.values import Value


def on_blocks(op: Op, operands: Values, choice: Choice, devices: Devices) -> Values:
    """The blocks of the results of `op`. Terms of a sum over devices stay in a wide dtype."""
    params, result = dict(op.params), op.results[0]
    shape, wide = (
        devices.block_type(result.type, choice.results[0]).shape,
        accumulator(result.dtype),
    )
    match op.name:
        case "sharding_constraint" | "shard_like":
            return operands[:1]
        case "iota":
            return [_iota(op, shape, choice.results[0][params["axis"]], devices)]
        case "gather":
            return [_gather(op, operands, choice, devices)]
        case "scatter":
            x, indices, updates = operands
            if choice.partial:
                x, updates = (
                    devices.as_term(convert(x, wide), choice.partial),
                    convert(updates, wide),
                )
            operands = [x, _from_own_rows(op, x, indices, choice, devices), updates]
        case "broadcast_in_dim" | "reshape" | "window_scatter":
            params["shape"] = shape
        case "dynamic_slice":
            params["sizes"] = shape
        case "slice":
            params["stops"] = _within(params["stops"], operands[0].shape)
        case "dot_general" | "conv" if choice.partial and wide != result.dtype:
            params["dtype"] = wide
        case "reduce_sum" if choice.partial:
            operands = [convert(operands[0], wide)]
    return bind_all(op.name, operands, **params)


def _within(sizes: Sequence[int], shape: Shape) -> Shape:
    return tuple(map(min, sizes, shape))


def _iota(op: Op, shape: Shape, names: tuple[str, ...], devices: Devices) -> Value:
    if not names:
        return bind("iota", **{**op.params, "shape": shape})
    first = devices.offset(names, shape[op.params["axis"]])
    own = bind("iota", shape=shape, axis=op.params["axis"], dtype=first.dtype)
    return convert(own + broadcast(first, shape, ()), op.params["dtype"])


def _from_own_rows(op: Op, x: Value, indices: Value, choice: Choice, devices: Devices) -> Value:
    """`indices`, counted from the start of this device's block `x` of the array that they index."""
    dims, axes = choice.operands[0], op.params["index_map"]
    if not any(dims[axis] for axis in axes):
        return indices
    starts = concatenate([reshape(devices.offset(dims[i], x.shape[i]), (1,)) for i in axes], 0)
    return indices - broadcast(starts, indices.shape, (indices.ndim - 1,))


def _gather(op: Op, operands: Values, choice: Choice, devices: Devices) -> Value:
    """If the indexed axis is sharded, a device gives zeros for the rows that it lacks."""
    (x, indices), windows = operands, Windows.of(op)
    params = {**op.params, "sizes": _within(op.params["sizes"], x.shape)}
    if not choice.partial:
        return bind("gather", x, indices, **params)
    indices = clamped(indices, windows.last_starts(op.operands[0].shape, op.params["sizes"]))
    indices = _from_own_rows(op, x, indices, choice, devices)
    rows = bind("gather", x, indices, **params)
    is_absent = out_of_range(indices, windows.last_starts(x.shape, params["sizes"]))
    places = without(range(rows.ndim), windows.window_dims)
    return convert(select(broadcast(is_absent, rows.shape, places), 0, rows), accumulator(x.dtype))
