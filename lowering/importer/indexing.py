"""Reading and writing at computed indices."""

from collections.abc import Sequence
from typing import Any

from jaxlib.mlir.dialects import stablehlo

from lowering.importer.attributes import as_tuples
from lowering.importer.forms import combiner_of
from lowering.importer.reader import Operation, import_rule, known
from txpr.builder import bind, bind_all
from txpr.compose import convert, move_axis, reshape
from txpr.lists import split_list
from txpr.primitive import Values
from txpr.primitives.windows import Windows
from txpr.tape import Tape
from txpr.values import Literal, Value


@import_rule("dynamic_slice")
def _dynamic_slice(op: Operation, x: Value, *starts: Value) -> Value:
    return bind(op.name, x, *starts, sizes=op.type.shape)


@import_rule("dynamic_update_slice")
def _dynamic_update_slice(op: Operation, x: Value, update: Value, *starts: Value) -> Value:
    return bind(op.name, x, update, *starts)


def _addressing(
    indices: Value, vector_axis: int, *fields: Sequence[int]
) -> tuple[Value, dict[str, Any]]:
    """The indices with their vectors along the last axis, and the parameters of `Windows`."""
    windows = Windows(*map(tuple, fields))
    if vector_axis == indices.ndim:
        return reshape(indices, (*indices.shape, 1)), windows._asdict()
    index_batch = tuple(axis - 1 if axis > vector_axis else axis for axis in windows.index_batch)
    indices = move_axis(indices, vector_axis, indices.ndim - 1)
    return indices, windows._replace(index_batch=index_batch)._asdict()


@import_rule("gather", "dynamic_gather")
def _gather(op: Operation, x: Value, indices: Value, *sizes: Value) -> Value:
    if 0 in (op.type.size, x.type.size):
        return Literal(op.type, 0)
    numbers = stablehlo.GatherDimensionNumbers(op.attributes["dimension_numbers"])
    indices, axes = _addressing(
        indices,
        numbers.index_vector_dim,
        numbers.offset_dims,
        numbers.collapsed_slice_dims,
        numbers.start_index_map,
        numbers.operand_batching_dims,
        numbers.start_indices_batching_dims,
    )
    window = as_tuples(known(sizes[0], "the sizes")) if sizes else op["slice_sizes"]
    return bind("gather", x, indices, sizes=window, **axes)


@import_rule("torch_index_select")
def _index_select(op: Operation, x: Value, indices: Value) -> Value:
    axis, batch = op["dim"] % x.ndim, tuple(range(op["batch_dims"]))
    after = axis + indices.ndim - len(batch)
    window_dims = (*range(len(batch), axis), *range(after, op.type.ndim))
    sizes = tuple(1 if i == axis or i in batch else size for i, size in enumerate(x.shape))
    indices, axes = _addressing(indices, indices.ndim, window_dims, [axis], [axis], batch, batch)
    return bind("gather", x, indices, sizes=sizes, **axes)


def _named_update(region: Tape) -> str | None:
    if len(region.inputs) == 2 and region.outputs == region.inputs[1:]:
        return "set"
    name, kind = combiner_of(region), region.inputs[0].type.kind
    if kind == "b":
        name = {"or": "max", "and": "min"}.get(name or "", name)
    return name if name in ("add", "mul") or (name in ("min", "max") and kind != "c") else None


@import_rule("scatter")
def _scatter(op: Operation, *operands: Value) -> Values:
    arrays, (indices,), updates = split_list(operands, len(op.types), 1)
    arrays, updates = (
        tuple(convert(x, type.dtype) for x, type in zip(group, op.types, strict=True))
        for group in (arrays, updates)
    )
    if 0 in (op.type.size, updates[0].type.size):
        return arrays
    numbers = stablehlo.ScatterDimensionNumbers(op.attributes["scatter_dimension_numbers"])
    indices, axes = _addressing(
        indices,
        numbers.index_vector_dim,
        numbers.update_window_dims,
        numbers.inserted_window_dims,
        numbers.scattered_dims_to_operand_dims,
        numbers.input_batching_dims,
        numbers.scatter_indices_batching_dims,
    )
    unique = op.get("unique_indices", False)
    return scatter(op.scalar_function(), arrays, indices, updates, unique=unique, **axes)


def scatter(region: Tape, arrays: Values, indices: Value, updates: Values, **params: Any) -> Values:
    if update := _named_update(region):
        return [bind("scatter", *arrays, indices, *updates, update=update, **params)]
    return bind_all("scatter_by", [*arrays, indices, *updates], (region,), **params)
