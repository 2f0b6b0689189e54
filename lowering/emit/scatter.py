"""Writing windows at computed indices."""

import math
from collections.abc import Callable

from lowering.emit.barriers import behind_a_barrier
from lowering.emit.emitter import Emitter, Ssa, declared, lowering_rule, types_of
from lowering.emit.extrema import on_integers
from lowering.emit.indexing import dimension_numbers, signed, window_count
from lowering.emit.sharding import replicated_along, shard_counts
from lowering.emit.syntax import commas
from txpr.builder import bind
from txpr.compose import add_batch, broadcast, concatenate, convert, reshape, select, transpose
from txpr.lists import at, inverse, without
from txpr.mesh import size_of
from txpr.primitives.scatter import Targets
from txpr.primitives.windows import Windows, out_of_range
from txpr.tape import Op
from txpr.types import DTYPES, FLOAT, Axes, Shape, accumulator
from txpr.values import Literal, Value

# StableHLO's names for the fields of `Windows`.
_FIELDS = (
    "update_window_dims",
    "inserted_window_dims",
    "scatter_dims_to_operand_dims",
    "input_batching_dims",
    "scatter_indices_batching_dims",
)
_COMBINERS = {"add": "add", "mul": "multiply", "min": "minimum", "max": "maximum"}
# Combining the updates first passes over them about this many times as often as widening does.
_SPARSITY = 2
# A GPU does about so many additions while it launches the three kernels that they spare.
_MAX_PAIRWISE = 2**27


@lowering_rule("scatter")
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
    def combine(old: Ssa, new: Ssa) -> Ssa:
        return new if update == "set" else emitter.same(_COMBINERS[update], old, new)

    def extremum(x: Value, indices: Value, updates: Value) -> list[Value]:
        def scatter(old: Value, new: Value) -> Value:
            return bind("scatter", old, indices, new, **op.params)

        return [on_integers(scatter, [x, updates], is_max=update == "max")]

    if update in ("min", "max") and emitter.is_automatic and x.type.kind == FLOAT:
        return emitter.expand(extremum, x, indices, updates)[0]
    if emitter.unit.is_gpu and update == "add" and not unique and x.type.dtype == DTYPES["c128"]:
        # No atomic is so wide, so XLA would make a loop of it.
        return emitter.expand(lambda *xs: [_by_parts(op, *xs)], x, indices, updates)[0]
    if update in ("add", "mul") and not unique and x.type.dtype != accumulator(x.type.dtype):
        if emitter.unit.is_accelerator and not emitter.is_automatic and _is_sparse(op):
            return emitter.expand(lambda *xs: [_combined_first(op, *xs)], x, indices, updates)[0]
        x, updates = (emitter.convert(v, accumulator(v.type.dtype)) for v in (x, updates))
    result = write_scatter(emitter, x, indices, updates, Windows(**axes), unique, combine)
    return emitter.convert(result, op.results[0].dtype)


def _by_parts(op: Op, x: Value, indices: Value, updates: Value) -> Value:
    """A complex sum as two real ones."""
    write = Targets.of(op, indices).write
    return bind("complex", *(write("add", bind(p, x), bind(p, updates)) for p in ("real", "imag")))


def _is_sparse(op: Op) -> bool:
    """Whether it is less work to combine the updates with each other than to widen the operand."""
    x, indices, updates = op.operands
    return Targets.of(op, indices).is_aligned and 0 < _SPARSITY * updates.type.size <= x.type.size


def _combined_first(op: Op, x: Value, indices: Value, updates: Value) -> Value:
    """A scatter of narrow floats that rounds each element once, and widens only the windows."""
    targets, update = Targets.of(op, indices), op.params["update"]
    order = (*targets.windows.index_dims(updates.ndim), *targets.windows.window_dims)
    count = math.prod(indices.shape[:-1])

    def as_rows(windows: Value) -> Value:
        return reshape(transpose(windows, order), (count, updates.type.size // count))

    old, new = as_rows(targets.read(x)), as_rows(updates)
    if count * new.type.size <= _MAX_PAIRWISE and not targets.windows.index_batch:
        # Windows with one start all get the same result, so any may win.
        rows = _with_equal_starts(update, indices, old, new)
    else:
        # The last window with each start takes in the others, and only it is written.
        last_ranks, fits = targets.last_ranks(), ~out_of_range(indices, targets.last_starts)
        old, new = (convert(rows, accumulator(x.dtype)) for rows in (old, new))
        owners = reshape(select(fits, last_ranks, -1), (count, 1))
        rows = Targets(old.type, owners, new.type, Windows((1,), (0,), (0,)), False).write(
            update, old, new
        )
        targets = targets.only(last_ranks.equals(targets.ranks()))
    combined = transpose(reshape(convert(rows, x.dtype), at(updates.shape, order)), inverse(order))
    return targets.write("set", x, combined)


def _with_equal_starts(update: str, indices: Value, old: Value, new: Value) -> Value:
    """Each `old` row, combined with all `new` ones whose `indices` are the same as its own."""
    count, width = new.shape
    starts = reshape(indices, (count, indices.shape[-1]))
    own, other = (broadcast(starts, (count, *starts.shape), (axis, 2)) for axis in range(2))
    shape = (count, count, width)
    is_same = broadcast(bind("reduce_and", own.equals(other), axes=(2,)), shape, (0, 1))
    reduction, neutral = ("reduce_sum", 0) if update == "add" else ("reduce_prod", 1)
    terms = select(is_same, broadcast(new, shape, (1, 2)), neutral)
    # One reduction, which widens as it goes and rounds once.
    return bind(reduction, concatenate([reshape(old, (count, 1, width)), terms], 1), axes=(1,))


def write_scatter(
    emitter: Emitter,
    x: Ssa,
    indices: Ssa,
    updates: Ssa,
    windows: Windows,
    unique: bool,
    combine: Callable[[Ssa, Ssa], Ssa],
) -> Ssa:
    """Write a `stablehlo.scatter` whose region is `combine`, around the faults of XLA's own."""
    if updates.type.size == 0:
        return x
    whole, indices = x.type, signed(emitter, indices)
    if not windows.index_map:  # with which XLA would keep only the last update
        windows = windows._replace(
            collapsed=(*windows.collapsed, whole.ndim), index_map=(whole.ndim,)
        )
        (x,) = emitter.expand(lambda x: [reshape(x, (*x.shape, 1))], x)
        indices = emitter.filled(indices.type.with_shape((*indices.type.shape[:-1], 1)), 0)
        result = write_scatter(emitter, x, indices, updates, windows, unique, combine)
        return emitter.op("reshape", [result], whole)

    # XLA drops a lone window that is out of range by writing back what it has read there. If `x` is
    # a dynamic slice, as a device's block may be, it reads that from the larger array instead.
    count = window_count(indices)
    is_one_each = count == math.prod(at(whole.shape, windows.operand_batch))
    if emitter.is_automatic and is_one_each and count <= size_of(emitter.unit.mesh):
        indices, updates = emitter.expand(_with_spare_windows, indices, updates)
        windows = windows.with_batch(operand=False, indices=True)
    elif count == 1 and x.origin == "dynamic_slice":
        x = behind_a_barrier(emitter, x)

    of_x, of_indices, of_updates = _axes_to_replicate(
        emitter, windows, whole.shape, updates.type.shape
    )
    operands = [
        replicated_along(emitter, x, of_x),
        replicated_along(emitter, indices, of_indices),
        replicated_along(emitter, updates, of_updates),
    ]
    numbers = dimension_numbers(_FIELDS, windows, indices)
    result = emitter.fresh(whole)
    old, new = (emitter.fresh(whole.with_shape(())) for _ in range(2))
    with emitter.region(
        f'{result} = "stablehlo.scatter"({commas(operands)}) '
        f"<{{scatter_dimension_numbers = #stablehlo.scatter<{numbers}>, "
        f"unique_indices = {str(unique).lower()}}}> ({{ ^bb0({declared([old, new])}):",
        f"}}) : ({types_of(operands)}) -> {result.mlir_type}",
    ):
        emitter.give([combine(old, new)])
    return replicated_along(emitter, result, of_x)


def _with_spare_windows(indices: Value, updates: Value) -> list[Value]:
    """Along a new first axis, each window and then one that is out of range."""
    indices = add_batch(indices, 1)
    return [concatenate([indices, Literal(indices.type, -1)], 0), add_batch(updates, 2)]


def _axes_to_replicate(
    emitter: Emitter, windows: Windows, x: Shape, updates: Shape
) -> tuple[Axes, Axes, Axes]:
    """Axes of a scatter's operand, indices and updates, along which XLA would go wrong.

    It loses updates along an index vector, an axis that a window covers in part, and where there
    are batch axes, the other axes of the indices. And where only some of the devices share an axis
    of the indices unevenly, it fills the last block with index 0, which then gets stray updates.
    """
    pairs = zip(windows.spanned(len(x)), windows.window_dims, strict=True)
    partial = {axis: dim for axis, dim in pairs if updates[dim] < x[axis]}
    index_dims, counts = windows.index_dims(len(updates)), shard_counts(emitter)[:-1]
    loose = [
        axis
        for axis in without(range(len(index_dims)), windows.index_batch)
        if windows.index_batch or any(updates[index_dims[axis]] % count for count in counts)
    ]
    return (*partial,), (*loose, len(index_dims)), (*partial.values(), *at(index_dims, loose))
