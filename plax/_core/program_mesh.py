"""The mesh on which a program runs, and how its inputs lie there."""

from collections.abc import Collection, Sequence

import numpy as np

from lowering.emit import Partition
from lowering.partitioning.annotations import explicit_axes_of, mesh_of
from lowering.partitioning.terms import stack_type
from lowering.runtime import client
from lowering.runtime.client import Device, default_device
from lowering.runtime.mesh import AxisType, Mesh, refining
from lowering.runtime.sharding import NamedSharding
from plax._base.options import options
from plax._core.array import Array, from_fixed, placement_of
from plax._core.buffers import common_device_or_mesh
from plax.errors import ShardingError
from txpr.mesh import Dims
from txpr.tape import Tape
from txpr.values import Value


def first_device(device_or_mesh: Device | Mesh) -> Device:
    return device_or_mesh.device_list[0] if isinstance(device_or_mesh, Mesh) else device_or_mesh


def partition_for(tape: Tape, mesh: Mesh, shardings: Sequence[NamedSharding | None]) -> Partition:
    """How the inputs and the constants of `tape` are sharded, as lowering takes it."""
    constants = {x: sharding_on_mesh(from_fixed(x)) for x in tape.constants if x.is_sharded}
    meshes = [x.mesh.shape_tuple for x in (*shardings, *constants.values()) if x]
    meshes += [x.axes for x in mesh_of(tape)]
    coarser = tuple(x for x in dict.fromkeys(meshes) if x != mesh.shape_tuple)
    devices = tuple(device.id for device in mesh.device_list)
    is_named = mesh.shape_tuple in meshes
    partition = Partition(
        mesh.shape_tuple, {}, devices, mesh.explicit_axes, tape.inputs, coarser, is_named
    )

    def dims_of(sharding: NamedSharding) -> Dims:
        return partition.in_own_axes(sharding.dims, sharding.mesh.shape_tuple)

    given: dict[Value, Dims] = {x: dims_of(own) for x, own in constants.items() if own}
    for x, own in zip(tape.inputs, shardings, strict=True):
        if own and own.in_type.terms == x.type.sharding.terms:
            given[x] = dims_of(own.of_buffer)
        elif own or not x.type.is_plain:
            given[x] = partition.stated_by(stack_type(x.type))
    return partition._replace(given=given)


def sharding_on_mesh(x: Array) -> NamedSharding | None:
    placement = placement_of(x)
    return placement if isinstance(placement, NamedSharding) else None


def mesh_for(tape: Tape, of_arguments: Device | Mesh | None) -> Mesh | None:
    """The mesh of the arguments, the constants and the operations of `tape`, if any has one.

    Of several, it is one that refines them all.
    """
    of_constants = common_device_or_mesh(from_fixed(x) for x in tape.constants if x.is_sharded)
    found = [x for x in (of_arguments, of_constants) if x is not None]
    for axes, ids in mesh_of(tape):
        at_hand = [x for x in (*found, options.mesh) if isinstance(x, Mesh)]
        if same := [x for x in at_hand if x.tape_params == {"mesh": axes, "devices": ids}]:
            found.append(same[0])
            continue
        backend = first_device(found[0] if found else default_device()).backend
        known = {device.id: device for device in client.devices(backend)}
        if not known.keys() >= set(ids):
            raise ShardingError(
                f"{tape.name} needs the devices {list(ids)}, but there are {[*known]}."
            )
        grid = np.array([known[i] for i in ids], object).reshape([size for _, size in axes])
        found.append(_with_explicit(Mesh(grid, [name for name, _ in axes]), explicit_axes_of(tape)))
    if not found and options.mesh is not None and not tape.has_plain_edges:
        found.append(options.mesh)
    if not (meshes := [x for x in found if isinstance(x, Mesh)]):
        return None

    mesh = meshes[0]
    for other in found:
        if (finer := refining(mesh, other)) is None:
            raise ShardingError(
                f"{tape.name} and its arguments are on different meshes or devices: "
                f"{other} and {mesh}.\nMove the arrays to one mesh with plax.device_put."
            )
        mesh = finer
    return _with_explicit(mesh, {name for y in tape.output_types for name, _ in y.sharding.sharded})


def _with_explicit(mesh: Mesh, names: Collection[str]) -> Mesh:
    return mesh.update_axis_types({x: AxisType.Explicit for x in mesh.axis_names if x in names})
