"""Collectives. StableHLO lists the devices that work together, and a tape names mesh axes."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from jaxlib.mlir.dialects import stablehlo

from lowering.importer.forms import combiner_of
from lowering.importer.reader import Operation, import_rule
from txpr.builder import bind, bind_all
from txpr.compose import convert, merge_first, move_axis, reshape
from txpr.errors import ShardingError
from txpr.mesh import MeshAxes, size_of
from txpr.primitive import Values
from txpr.primitives.regions.lanes import row
from txpr.primitives.sliding import on_elements
from txpr.types import I32, ArrayType, NDArray
from txpr.values import Constant, Literal, Value


def _check_one_program(op: Operation, count: str) -> None:
    attributes = op.reader.module.operation.attributes
    if f"mhlo.num_{count}" in attributes and attributes[f"mhlo.num_{count}"].value > 1:
        raise ShardingError(
            f"the module has several {count}, and this is in no sdy.manual_computation over them.\n"
            "Write the program with shard_map."
        )


def _arrangements(op: Operation) -> Iterator[tuple[MeshAxes, NDArray]]:
    """Each choice of manual axes, fewest first, with a row for each set of devices along them."""
    mesh = op.reader.mesh
    grid = np.reshape(mesh.devices, [size for _, size in mesh.axes])
    manual = [axis for axis in mesh.axes if axis[0] in op.reader.manual]
    for count in range(1, len(manual) + 1):
        for axes in itertools.permutations(manual, count):
            moved = np.moveaxis(grid, list(map(mesh.axes.index, axes)), range(-count, 0))
            yield axes, moved.reshape(-1, size_of(axes))


def _along_axes(op: Operation, lists: Any) -> tuple[MeshAxes, Any]:
    """Mesh axes, and the lists of indices along them that stand for the `lists` of devices."""
    found = []
    for axes, rows in _arrangements(op):
        first = {device: index for index, device in enumerate(rows[0].tolist())}
        indices = tuple(tuple(map(first.get, x)) for x in lists if first.keys() >= set(x))
        if {tuple(row[list(x)].tolist()) for row in rows for x in indices} == set(lists):
            found.append((axes, indices))
    if not found:
        raise ShardingError(f"the devices {lists} do not lie along the manual axes of the mesh.")
    return next((x for x in found if x[1] == (tuple(range(size_of(x[0]))),)), found[0])


def _is_across_partitions(op: Operation) -> bool:
    """Whether `op` is among a mesh's devices. Without a channel it is among the one replica."""
    _check_one_program(op, "replicas")
    if op.reader.mesh is None:
        _check_one_program(op, "partitions")
    return op.reader.mesh is not None and "channel_handle" in op.attributes


def _named_axes(op: Operation, groups: Any) -> MeshAxes:
    """The mesh axes of `groups`, which newer versions of StableHLO may give by name."""
    axes = list(map(stablehlo.AxisRefAttr, stablehlo.ReplicaGroupMeshAxesAttr(groups).axes))
    if any(axis.name not in op.reader.manual or axis.sub_axis_info is not None for axis in axes):
        raise ShardingError("it must be over whole axes of a sdy.manual_computation around it.")
    return tuple((axis.name, dict(op.reader.mesh.axes)[axis.name]) for axis in axes)


def _among(op: Operation) -> dict[str, Any] | None:
    """The `axes` and `groups` of a collective, or None if each device is alone in it."""
    groups = op["replica_groups"]
    if not isinstance(groups, tuple):
        named = _named_axes(op, groups)
        return {"axes": named, "groups": None} if named else None
    if not _is_across_partitions(op):
        if any(len(group) > 1 for group in groups):
            raise ShardingError("it is among several devices, but in no sdy.manual_computation.")
        return None
    lists_devices = op.name in ("all_to_all", "collective_broadcast")
    if not groups or not (lists_devices or "use_global_device_ids" in op.attributes):
        groups = (op.reader.mesh.devices,)
    axes, indices = _along_axes(op, groups)
    return {"axes": axes, "groups": None if indices == (tuple(range(size_of(axes))),) else indices}


def _split_off(x: Value, axis: int, count: int) -> Value:
    """Divide `axis` into `count` parts along a new first axis. The inverse of `merge_first`."""
    shape = (*x.shape[:axis], count, x.shape[axis] // count, *x.shape[axis + 1 :])
    return move_axis(reshape(x, shape), axis, 0)


def _reduced(op: Operation, x: Value, among: dict[str, Any]) -> Value:
    region = op.scalar_function()
    name, kind = combiner_of(region), x.type.kind
    by = {"or": "max", "and": "min"}.get(name or "", name) if kind == "b" else name
    if by == "add" or (by in ("max", "min") and kind != "c"):
        return bind("all_reduce", x, by="sum" if by == "add" else by, **among)
    everyone = bind("all_gather", x, **among)
    parts = bind_all("split", [everyone], sizes=(1,) * everyone.shape[0], axis=0)
    result = parts[0]
    for part in parts[1:]:
        (result,) = on_elements(region, (), [result, part])
    return reshape(result, x.shape)


@import_rule("all_reduce")
def _all_reduce(op: Operation, *operands: Value) -> Values:
    among = _among(op)
    arrays = [convert(x, type.dtype) for x, type in zip(operands, op.types, strict=True)]
    return [_reduced(op, x, among) for x in arrays] if among else arrays


@import_rule("cross-replica-sum")
def _replica_sum(op: Operation, x: Value) -> Value:
    _among(op)
    return x


@import_rule("all_gather")
def _all_gather(op: Operation, *operands: Value) -> Values:
    if not (among := _among(op)):
        return operands
    return [merge_first(bind("all_gather", x, **among), op["all_gather_dim"]) for x in operands]


@import_rule("reduce_scatter")
def _reduce_scatter(op: Operation, x: Value) -> Value:
    x, axis = convert(x, op.type.dtype), op["scatter_dimension"]
    if not (among := _among(op)) or not x.type.size:
        return reshape(x, op.type.shape)
    parts = _split_off(x, axis, x.shape[axis] // op.type.shape[axis])
    if combiner_of(op.scalar_function()) == "add":
        return bind("reduce_scatter", parts, **among)
    return row(bind("all_to_all", _reduced(op, parts, among), **among), _index(0))


@import_rule("all_to_all")
def _all_to_all(op: Operation, *operands: Value) -> Values:
    if not (among := _among(op)):
        return operands
    parts = (_split_off(x, op["split_dimension"], op["split_count"]) for x in operands)
    return [merge_first(bind("all_to_all", x, **among), op["concat_dimension"]) for x in parts]


@import_rule("collective_broadcast")
def _broadcast(op: Operation, x: Value) -> Value:
    among = _among(op)
    return row(bind("all_gather", x, **among), _index(0)) if among else x


@import_rule("collective_permute")
def _permute(op: Operation, x: Value) -> Value:
    pairs = op["source_target_pairs"]
    if not pairs:
        return Literal(x.type, 0)
    if not _is_across_partitions(op):
        if pairs != ((0, 0),):
            raise ShardingError("it is among several devices, but in no sdy.manual_computation.")
        return x
    axes, indices = _along_axes(op, pairs)
    return bind("ppermute", x, axes=axes, pairs=indices)


def _index(number: int) -> Value:
    return Literal(ArrayType((), I32), number)


@import_rule("replica_id")
def _replica(op: Operation) -> Value:
    _check_one_program(op, "replicas")
    return Literal(op.type, 0)


@import_rule("partition_id")
def _partition(op: Operation) -> Value:
    mesh, index = op.reader.mesh, _index(0)
    if mesh is None:
        _check_one_program(op, "partitions")
        return Literal(op.type, 0)
    for name, size in mesh.axes:
        index *= size
        if name in op.reader.manual:
            index += bind("axis_index", axes=((name, size),))
    if mesh.devices != tuple(range(len(mesh.devices))):
        ids = np.array(mesh.devices, I32)
        index = row(Constant(ArrayType(ids.shape, I32), ids), index)
    return convert(index, op.type.dtype)
