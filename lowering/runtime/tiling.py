"""Between our shardings and XLA's, which number the tiles of an array instead of naming axes."""

import functools
from typing import Any

import numpy as np

from lowering.runtime.bindings.versions import xla
from lowering.runtime.mesh import Mesh
from lowering.runtime.partition_spec import spec_of
from lowering.runtime.sharding import NamedSharding


@functools.lru_cache(maxsize=1024)
def to_xla(sharding: NamedSharding, rank: int) -> Any:
    """XLA's form of `sharding`, for an array with `rank` dimensions."""
    proto, tiles = xla.OpSharding(), sharding.tile_assignment(rank)
    if sharding.is_fully_replicated:
        proto.type = xla.OpSharding.Type.REPLICATED
    else:
        has_copies = tiles.shape[-1] > 1
        proto.type = xla.OpSharding.Type.OTHER
        proto.tile_assignment_dimensions = tiles.shape if has_copies else tiles.shape[:-1]
        proto.tile_assignment_devices = tiles.ravel().tolist()
        proto.replicate_on_last_tile_dim = has_copies
    handles = [device.handle for device in sharding.device_list]
    return xla.GSPMDSharding(handles, xla.HloSharding.from_proto(proto))


def from_xla(proto: Any, mesh: Mesh, rank: int) -> NamedSharding | None:
    """The sharding that XLA has chosen, or None if it uses only a part of some mesh axis."""
    tiling = xla.HloSharding.from_proto(proto)
    if tiling.is_replicated():
        return NamedSharding(mesh, spec_of(()))
    counts = tiling.tile_assignment_dimensions()
    positions = np.argsort(tiling.tile_assignment_devices()).reshape(mesh.axis_sizes)
    dims = []
    for tile in np.unravel_index(positions, counts)[:rank]:
        # How far one step along each mesh axis moves in this dimension.
        steps = {
            name: int(tile.take(1, axis).flat[0] - tile.flat[0])
            for axis, (name, size) in enumerate(mesh.shape_tuple)
            if size > 1
        }
        dims.append(tuple(sorted(filter(steps.get, steps), key=lambda name: -steps[name])))
    names = [name for names in dims for name in names]
    if len(set(names)) < len(names):
        return None
    while dims and not dims[-1]:
        dims.pop()
    found = NamedSharding(mesh, spec_of(tuple(dims)))
    ours = found.tile_assignment(rank)
    is_same = list(ours.shape[:-1]) == list(counts[:rank]) and np.array_equal(
        np.sort(ours), np.sort(np.reshape(tiling.tile_assignment_devices(), ours.shape))
    )
    return found if is_same else None
