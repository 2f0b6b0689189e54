"""Reading and writing at computed places."""

from collections.abc import Sequence

from lowering.emit.emitter import Emitter, Ssa, declared, spelling, types_of
from lowering.emit.sharding import uncut
from lowering.emit.syntax import array_attribute, commas, ints, tensor
from txpr.builder import bind
from txpr.compose import convert
from txpr.lists import at, without
from txpr.primitives.windows import Windows
from txpr.tape import Op
from txpr.types import I32, I64, Axes, Shape, accumulator, bounds
from txpr.values import Literal, Value

# StableHLO's names for the fields of `Windows`.
_GATHER_FIELDS = (
    "offset_dims",
    "collapsed_slice_dims",
    "start_index_map",
    "operand_batching_dims",
    "start_indices_batching_dims",
)
_SCATTER_FIELDS = (
    "update_window_dims",
    "inserted_window_dims",
    "scatter_dims_to_operand_dims",
    "input_batching_dims",
    "scatter_indices_batching_dims",
)
_COMBINERS = {"add": "add", "mul": "multiply", "min": "minimum", "max": "maximum"}


def _dimension_numbers(fields: tuple[str, ...], windows: Windows, indices: Ssa) -> str:
    given = [f"{name} = {ints(axes)}" for name, axes in zip(fields, windows, strict=True) if axes]
    return commas([*given, f"index_vector_dim = {indices.type.ndim - 1}"])


def signed(emitter: Emitter, indices: Ssa) -> Ssa:
    """XLA keeps an axis's size in the indices' dtype, and reads a huge index as negative."""

    def widen(x: Value) -> list[Value]:
        if x.dtype.itemsize == I64.itemsize:
            x = bind("min", x, Literal(x.type, bounds(I64)[1]))
        return [convert(x, I32 if x.dtype.itemsize < I32.itemsize else I64)]

    return indices if indices.type.dtype in (I32, I64) else emitter.expand(widen, indices)[0]


@spelling("gather")
def _gather(emitter: Emitter, op: Op, x: Ssa, indices: Ssa, *, sizes: Shape, **axes: Axes) -> Ssa:
    result = op.results[0].type
    if result.size == 0:
        return emitter.filled(result, 0)
    indices = uncut(emitter, signed(emitter, indices), [indices.type.ndim - 1])
    numbers = _dimension_numbers(_GATHER_FIELDS, Windows(**axes), indices)
    return emitter.define(
        f'"stablehlo.gather"({x}, {indices}) <{{dimension_numbers = #stablehlo.gather<{numbers}>, '
        f"{array_attribute('slice_sizes', sizes)}}}> "
        f": ({types_of([x, indices])}) -> {tensor(result)}",
        result,
    )


def scatter_attributes(indices: Ssa, unique: bool, axes: dict[str, Axes]) -> str:
    numbers = _dimension_numbers(_SCATTER_FIELDS, Windows(**axes), indices)
    return (
        f"scatter_dimension_numbers = #stablehlo.scatter<{numbers}>, "
        f"unique_indices = {str(unique).lower()}"
    )


@spelling("scatter")
def _scatter(
    emitter: Emitter,
    op: Op,
    x: Ssa,
    indices: Ssa,
    updates: Ssa,
    *,
    update: str,
    unique: bool,
    **axes: Axes,
) -> Ssa:
    if updates.type.size == 0:
        return x
    if update in ("add", "mul") and not unique:
        x, updates = (emitter.convert(v, accumulator(v.type.dtype)) for v in (x, updates))
    windows = Windows(**axes)
    of_x, of_indices, of_updates = _not_to_be_cut(windows, x.type.shape, updates.type.shape)
    operands = [
        uncut(emitter, x, of_x),
        uncut(emitter, signed(emitter, indices), of_indices),
        uncut(emitter, updates, of_updates),
    ]
    result = emitter.fresh(x.type)
    old, new = (emitter.fresh(x.type.with_shape(())) for _ in range(2))
    with emitter.region(
        f'{result} = "stablehlo.scatter"({commas(operands)}) '
        f"<{{{scatter_attributes(indices, unique, axes)}}}> ({{ ^bb0({declared([old, new])}):",
        f"}}) : ({types_of(operands)}) -> {result.spelled_type}",
    ):
        emitter.give([new if update == "set" else emitter.same(_COMBINERS[update], old, new)])
    return emitter.convert(uncut(emitter, result, of_x), op.results[0].dtype)


def _not_to_be_cut(windows: Windows, x: Shape, updates: Shape) -> tuple[Axes, Axes, Axes]:
    """Axes of a scatter's operand, indices and updates, along which XLA would lose updates.

    They are those of an index vector, those that a window covers in part, and where there are batch
    axes, the other axes of the indices.
    """
    pairs = zip(windows.spanned(len(x)), windows.window_dims, strict=True)
    partial = {axis: dim for axis, dim in pairs if updates[dim] < x[axis]}
    index_dims = windows.index_dims(len(updates))
    loose = without(range(len(index_dims)), windows.index_batch) if windows.index_batch else ()
    return (*partial,), (*loose, len(index_dims)), (*partial.values(), *at(index_dims, loose))


@spelling("dynamic_slice")
def _dynamic_slice(emitter: Emitter, op: Op, x: Ssa, *starts: Ssa, sizes: Shape) -> Ssa:
    if not starts:
        return x
    # XLA merges a slice of a slice into one, and then clamps only the sum of their starts.
    operands = [x, *_clamped(emitter, starts, x.type.shape, sizes)]
    return emitter.op("dynamic_slice", operands, op.results[0].type, f", sizes = {ints(sizes)}")


@spelling("dynamic_update_slice")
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
