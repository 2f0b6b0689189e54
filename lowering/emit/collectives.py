"""`shard_map`, and the collectives inside it."""

from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from lowering.emit.elementwise import compare
from lowering.emit.emitter import Emitter, Ssa, declared, lowering_rule, types_of
from lowering.emit.extrema import on_integers
from lowering.emit.syntax import commas, names, sharding_attribute, tensor
from lowering.legalize.constants import large_constants
from txpr.builder import bind
from txpr.compose import reshape, slice_axis, total
from txpr.errors import ShardingError
from txpr.lists import chosen, merge, others
from txpr.mesh import Dims, MeshAxes, describe_mesh, size_of
from txpr.primitives.collectives import collective_in_a_loop_over_lanes
from txpr.tape import Op
from txpr.types import DTYPES, FLOAT, I32, ArrayType, DType, NDArray, accumulator
from txpr.values import Literal, Value

_COMBINERS = {"sum": "add", "max": "maximum", "min": "minimum"}
# A host has so many devices. Between hosts, a ring sends less than an exchange of all with all.
_MAX_NEIGHBOURS = 8
# Fewer bytes take about as long to send as a second collective takes to start.
_MIN_BULK_BYTES = 2**21


@lowering_rule("shard_map")
def _shard_map(
    emitter: Emitter,
    op: Op,
    *operands: Ssa,
    manual: tuple[str, ...],
    in_dims: Sequence[Dims],
    out_dims: Sequence[Dims],
    **params: Any,
) -> list[Ssa]:
    body, outside = op.body, (emitter.manual, emitter.constants, emitter.token)
    emitter.manual += manual
    if not emitter.unit.is_partitioned:
        results = emitter.tape(body, operands)
        emitter.manual = outside[0]
        return results

    # The region sees nothing from outside, and effects in it keep an order of their own.
    constants = {x: emitter.fresh(x.type) for x in large_constants(body)}
    is_full = [x.type.size > 0 for x in operands]  # XLA fails if all that it is given is empty
    blocks = [emitter.fresh(type) for type in chosen(body.input_types, is_full)]
    arguments = [*chosen(operands, is_full), *map(emitter.constants.__getitem__, constants)]
    results = [emitter.fresh(x.type) for x in op.results]
    takes = _sharding_attributes(
        emitter, [*chosen(in_dims, is_full), *[()] * len(constants)], arguments
    )
    gives = _sharding_attributes(emitter, out_dims, results)
    assigned = f"{commas(results)} = " if results else ""
    with emitter.region(
        f"{assigned}sdy.manual_computation({commas(arguments)}) "
        f"in_shardings=[{takes}] out_shardings=[{gives}] "
        f"manual_axes={_in_mesh_order(emitter, manual)} "
        f"({declared([*blocks, *constants.values()])}) {{",
        f"}} : ({types_of(arguments)}) -> ({types_of(results)})",
    ):
        emitter.constants, emitter.token = constants, emitter.first_token(body)
        empty = [emitter.filled(type, 0) for type in others(body.input_types, is_full)]
        emitter.give(emitter.tape(body, merge(is_full, blocks, empty)), "sdy.return")
    emitter.manual, emitter.constants, emitter.token = outside
    return results


def _in_mesh_order(emitter: Emitter, axes: Sequence[str]) -> str:
    return names(name for name, _ in emitter.unit.mesh if name in axes)


def _sharding_attributes(emitter: Emitter, shardings: Sequence[Dims], values: Sequence[Ssa]) -> str:
    is_open = len(emitter.manual) < len(emitter.unit.mesh)
    return commas(
        sharding_attribute(dims, x.type.ndim, is_open)
        for dims, x in zip(shardings, values, strict=True)
    )


def _device_positions(emitter: Emitter, op: Op) -> NDArray:
    """The devices' positions: a row for each set that differs only along the axes of `op`."""
    axes, mesh = tuple(axis for axis in op.params["axes"] if axis[1] > 1), emitter.unit.mesh
    if not all(axis in mesh and axis[0] in emitter.manual for axis in axes):
        raise ShardingError(f"{op.name}: is in no shard_map over {describe_mesh(axes)}.")
    grid = np.arange(size_of(mesh)).reshape([size for _, size in mesh])
    return np.moveaxis(grid, list(map(mesh.index, axes)), range(-len(axes), 0)).reshape(
        -1, size_of(axes)
    )


def _groups(emitter: Emitter, op: Op) -> NDArray:
    """The positions of the devices that work together in `op`, a row for each group."""
    positions, groups = _device_positions(emitter, op), op.params["groups"]
    return positions if groups is None else positions[:, groups].reshape(-1, len(groups[0]))


def _table(name: str, rows: NDArray) -> str:
    return f"{name} = dense<{rows.tolist()}> : tensor<{rows.shape[0]}x{rows.shape[1]}xi64>"


def _exchange(
    emitter: Emitter, name: str, x: Ssa, result: ArrayType, attributes: str, by: str = ""
) -> Ssa:
    """Write the collective `name` of `x`, which reduces `by` a combiner if one is given.

    It gets a channel of its own, or XLA would take it to be between replicas, or abort.
    """
    channel = f"#stablehlo.channel_handle<handle = {next(emitter.unit.numbers)}, type = 1>"
    opening = f'"stablehlo.{name}"({x}) <{{channel_handle = {channel}, {attributes}}}>'
    signature = f": ({x.mlir_type}) -> {tensor(result)}"
    if not by:
        return emitter.define(f"{opening} {signature}", result)
    y, (a, b) = emitter.fresh(result), (emitter.fresh(result.with_shape(())) for _ in "ab")
    with emitter.region(f"{y} = {opening} ({{ ^bb0({declared([a, b])}):", f"}}) {signature}"):
        emitter.give([emitter.same(_COMBINERS[by], a, b)])
    return y


def _among(groups: NDArray) -> str:
    return f"{_table('replica_groups', groups)}, use_global_device_ids"


@lowering_rule("all_reduce")
def _all_reduce(emitter: Emitter, op: Op, x: Ssa, *, by: str, **among: Any) -> Ssa:
    groups, dtype = _groups(emitter, op), x.type.dtype
    count = groups.shape[1]
    if count == 1 or x.type.size == 0:
        return x

    def by_shares(x: Value) -> list[Value]:
        """Each device sums a share, and all then gather the shares."""
        size, zero = x.type.size, Literal(x.type.with_shape(()), 0)
        padded = bind("pad", reshape(x, [size]), zero, padding=((0, -size % count, 0),))
        shares = reshape(padded, (count, padded.type.size // count))
        sums = bind("all_gather", bind("reduce_scatter", shares, **among), **among)
        return [reshape(slice_axis(reshape(sums, padded.shape), 0, size, 0), x.shape)]

    if by != "sum" and x.type.kind == FLOAT:
        return _extremum(emitter, op, x, by)
    if _is_summed_on_arrival(emitter, x, count):
        return emitter.expand(by_shares, x)[0]
    x = emitter.convert(x, I32 if x.type.kind == "b" else _dtype_to_send(emitter, dtype, count))
    return emitter.convert(_exchange(emitter, op.name, x, x.type, _among(groups), by), dtype)


def _extremum(emitter: Emitter, op: Op, x: Ssa, by: str) -> Ssa:
    """The `max` or `min` of floats, with any NaN, which the libraries underneath may drop."""

    def of_integers(x: Value) -> list[Value]:
        return [on_integers(lambda y: bind(op.name, y, **op.params), [x], is_max=by == "max")]

    def reduced(x: Ssa, by: str) -> Ssa:
        return _exchange(emitter, op.name, x, x.type, _among(_groups(emitter, op)), by)

    if emitter.unit.is_accelerator and not emitter.unit.is_standalone:
        return emitter.expand(of_integers, x)[0]
    # Two exchanges, but of floats, so that the module has a derivative once it is imported.
    wide = emitter.convert(x, accumulator(x.type.dtype))
    y, sizes = reduced(wide, by), reduced(emitter.same("abs", wide), "sum")
    y = emitter.op("select", [compare(emitter, "NE", sizes, sizes), sizes, y], y.type)
    return emitter.convert(y, x.type.dtype)


def _dtype_to_send(emitter: Emitter, dtype: DType, count: int) -> DType:
    """The dtype in which a sum over `count` devices is rounded only once."""
    is_one_addition = count == 2 and dtype.itemsize == 2 and emitter.unit.is_accelerator
    return dtype if is_one_addition else accumulator(dtype)


def _is_summed_on_arrival(emitter: Emitter, x: Ssa, count: int) -> bool:
    """Whether to send narrow floats as they are, each straight to the device that sums it.

    That moves half the bytes of a reduction in float32, and rounds as seldom.
    """
    is_widened = _dtype_to_send(emitter, x.type.dtype, count) != x.type.dtype
    is_worth_it = count <= _MAX_NEIGHBOURS and x.type.nbytes >= _MIN_BULK_BYTES
    return is_widened and is_worth_it and emitter.unit.is_accelerator and not emitter.is_automatic


@lowering_rule("all_gather")
def _all_gather(emitter: Emitter, op: Op, x: Ssa, **params: Any) -> Ssa:
    groups, result = _groups(emitter, op), op.results[0].type
    if result.size == 0:
        return emitter.filled(result, 0)
    x = emitter.op("reshape", [x], x.type.stacked(1))
    return (
        x
        if groups.shape[1] == 1
        else _exchange(emitter, op.name, x, result, f"all_gather_dim = 0, {_among(groups)}")
    )


@lowering_rule("reduce_scatter")
def _reduce_scatter(emitter: Emitter, op: Op, x: Ssa, **params: Any) -> Ssa:
    groups, result = _groups(emitter, op), op.results[0].type
    if result.size == 0:
        return emitter.filled(result, 0)
    if groups.shape[1] > 1:
        if _is_summed_on_arrival(emitter, x, groups.shape[1]):
            return emitter.expand(lambda x: [total(bind("all_to_all", x, **params), [0])], x)[0]
        x = emitter.convert(x, _dtype_to_send(emitter, result.dtype, groups.shape[1]))
        part = result.with_dtype(x.type.dtype).stacked(1)
        x = _exchange(emitter, op.name, x, part, f"scatter_dimension = 0, {_among(groups)}", "sum")
    return emitter.op("reshape", [emitter.convert(x, result.dtype)], result)


@lowering_rule("all_to_all")
def _all_to_all(emitter: Emitter, op: Op, x: Ssa, **params: Any) -> Ssa:
    groups = _groups(emitter, op)
    if groups.shape[1] == 1 or x.type.size == 0:
        return x
    along = f"split_dimension = 0, concat_dimension = 0, split_count = {groups.shape[1]}"
    return _exchange(emitter, op.name, x, x.type, f"{along}, {_table('replica_groups', groups)}")


@lowering_rule("ppermute")
def _permute(emitter: Emitter, op: Op, x: Ssa, *, axes: MeshAxes, pairs: Any) -> Ssa:
    positions = _device_positions(emitter, op)
    if not pairs or x.type.size == 0:
        return emitter.filled(x.type, 0)
    if size_of(axes) == 1:
        return x
    routes = _table("source_target_pairs", positions[:, pairs].reshape(-1, 2))
    return _exchange(emitter, "collective_permute", x, x.type, routes)


@lowering_rule("pcast")
def _cast(emitter: Emitter, op: Op, x: Ssa, **params: Any) -> Ssa:
    return x


@lowering_rule("all_lanes")
def _all_lanes(emitter: Emitter, op: Op, *operands: Ssa, **params: Any) -> NoReturn:
    raise collective_in_a_loop_over_lanes()


@lowering_rule("axis_index")
def _axis_index(emitter: Emitter, op: Op, *, axes: MeshAxes) -> Ssa:
    positions, scalar = _device_positions(emitter, op), op.results[0].type
    if positions.shape[1] == 1:
        return emitter.filled(scalar, 0)
    own = scalar.with_dtype(DTYPES["u32"])

    def index() -> Ssa:
        position = emitter.convert(
            emitter.define(f"stablehlo.partition_id : {tensor(own)}", own), I32
        )
        steps = emitter.same("divide", position, emitter.filled(scalar, positions[0, 1]))
        return emitter.same("remainder", steps, emitter.filled(scalar, positions.shape[1]))

    free = [name for name, _ in emitter.unit.mesh if name not in emitter.manual]
    if not free:
        return index()
    # A device can be asked for its position only where all axes are manual.
    result = emitter.fresh(scalar)
    replicated = sharding_attribute((), 0)
    with emitter.region(
        f"{result} = sdy.manual_computation() in_shardings=[] out_shardings=[{replicated}] "
        f"manual_axes={names(free)} () {{",
        f"}} : () -> {result.mlir_type}",
    ):
        emitter.give([index()], "sdy.return")
    return result
