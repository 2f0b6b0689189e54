"""Shardy's shardings, and its `manual_computation`.

A sharding changes no value. So one that a tape cannot express is left to the compiler, as are all
those on a mesh that has more devices than there are here.
"""

from typing import Any

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import sdy

from lowering.importer.control import function_tape
from lowering.importer.reader import Operation, Reader, import_rule
from lowering.partitioning.annotations import NamedMesh
from lowering.runtime import client
from txpr.builder import Builder, bind, bind_all
from txpr.errors import ShardingError
from txpr.mesh import Dims, size_of
from txpr.primitive import Values
from txpr.tape import Tape
from txpr.values import Value


def _mesh(reader: Reader, sharding: Any) -> NamedMesh:
    """The mesh of a sharding, with each device as its position among the program's."""
    mesh = sharding.mesh_or_ref
    if isinstance(mesh, ir.FlatSymbolRefAttr):
        mesh = reader.symbols[mesh.value].attributes["mesh"]
    mesh = sdy.MeshAttr(mesh)
    axes = tuple((axis.name, axis.size) for axis in map(sdy.MeshAxisAttr, mesh.axes))
    return NamedMesh(axes, tuple(mesh.device_ids or range(size_of(axes))))


def _device_ids() -> list[int]:
    return [device.id for device in client.devices(client.default_device().backend)]


def _mesh_params(mesh: NamedMesh) -> dict[str, Any]:
    """The mesh as parameters. Devices that are not here keep their numbers."""
    ids = _device_ids()
    fits = max(mesh.devices) < len(ids)
    return {"mesh": mesh.axes, "devices": tuple(ids[i] if fits else i for i in mesh.devices)}


def _sharding_axes(dimension: Any) -> tuple[str, ...] | None:
    """The mesh axes that shard a dimension, or None if parts of axes do."""
    axes = list(map(sdy.AxisRefAttr, sdy.DimensionShardingAttr(dimension).axes))
    return None if any(x.sub_axis_info is not None for x in axes) else tuple(x.name for x in axes)


def _constrained(reader: Reader, x: Value, attribute: Any) -> Value:
    sharding = sdy.TensorShardingAttr(attribute)
    mesh = _mesh(reader, sharding)
    if size_of(mesh.axes) == 1 or max(mesh.devices) >= len(_device_ids()):
        return x
    if reader.notes.setdefault("mesh", mesh) != mesh:  # a tape has one
        return x
    sizes, dims = dict(mesh.axes), []
    for dimension, size in zip(sharding.dimension_shardings, x.shape, strict=True):
        names = _sharding_axes(dimension)
        is_open = not names and not sdy.DimensionShardingAttr(dimension).is_closed
        is_even = size % size_of((name, sizes[name]) for name in names or ()) == 0
        dims.append(names if is_even and not is_open else None)
    return bind("sharding_constraint", x, dims=tuple(dims), **_mesh_params(mesh))


def with_shardings(reader: Reader, entry: str) -> Tape:
    """The tape of the entry function, with the shardings of its arguments and results."""
    tape, attributes = function_tape(reader, entry), reader.function(entry).attributes

    def constrained(values: Values, role: str) -> Values:
        entries = list(attributes[role]) if role in attributes else []
        if len(entries) != len(values):  # there are tuples or tokens among them
            return values
        return [
            _constrained(reader, x, entry["sdy.sharding"]) if "sdy.sharding" in entry else x
            for x, entry in zip(values, entries, strict=True)
        ]

    if not any(op.name == "sdy.mesh" for op in reader.symbols.values()):
        return tape
    with Builder(tape.name) as builder:
        inputs = constrained([builder.input(x.type, x.name) for x in tape.inputs], "arg_attrs")
        return builder.finish(constrained(builder.replay(tape, inputs), "res_attrs"))


@import_rule("sharding_constraint", "reshard", dialect="sdy")
def _constraint(op: Operation, x: Value) -> Value:
    return _constrained(op.reader, x, op.attributes["sharding"])


@import_rule(
    *"all_gather all_reduce all_slice all_to_all collective_permute reduce_scatter".split(),
    dialect="sdy",
)
def _movement(op: Operation, x: Value) -> Value:
    """Import a collective of Shardy as a constraint, as it changes only an array's sharding."""
    return _constrained(op.reader, x, op.attributes["out_sharding"])


@import_rule("propagation_barrier", "data_flow_edge", "sharding_group", dialect="sdy")
def _hint(op: Operation, x: Value) -> Values:
    return [x] * len(op.types)


def _shardings(op: Operation, name: str) -> list[Any]:
    each = sdy.TensorShardingPerValueAttr(op.attributes[name]).shardings
    return list(map(sdy.TensorShardingAttr, each))


@import_rule("manual_computation", dialect="sdy")
def _manual_computation(op: Operation, *operands: Value) -> Values:
    reader = op.reader
    ins, outs = _shardings(op, "in_shardings"), _shardings(op, "out_shardings")
    axes = sdy.ManualAxesAttr(op.attributes["manual_axes"])
    names = {axes[i] for i in range(len(axes))}
    if not names or not (ins or outs):
        return reader.inline(op.block(), operands)
    if any(sharding.unreduced_axes for sharding in (*ins, *outs)):
        raise ShardingError("plax has no arrays that are unreduced along a mesh axis.")
    mesh = _mesh(reader, (*ins, *outs)[0])
    manual = tuple(axis for axis in mesh.axes if axis[0] in names)

    def blocks(shardings: list[Any], values: Any) -> tuple[Dims, ...]:
        return tuple(
            tuple(
                tuple(name for name in _sharding_axes(dimension) or () if name in names)
                for dimension in sharding.dimension_shardings
            )
            for sharding, value in zip(shardings, values, strict=True)
            if reader.arrays_in(value.type)
        )

    in_dims, out_dims = blocks(ins, op.mlir.operands), blocks(outs, op.mlir.results)
    outside = reader.mesh, reader.manual
    reader.mesh, reader.manual = mesh, (*reader.manual, *dict(manual))
    body = reader.region(op.block(), "shard")
    reader.mesh, reader.manual = outside
    params = {"manual": tuple(dict(manual)), "in_dims": in_dims, "out_dims": out_dims}
    return bind_all("shard_map", operands, (body,), **_mesh_params(mesh), **params)
