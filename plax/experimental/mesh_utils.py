"""Arranging devices for a `Mesh`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lowering.runtime.client import Device
from plax._base.tracebacks import public
from plax._core.static_arguments import as_ints
from plax._sharding import devices as platforms
from plax._sharding.meshes import create_device_mesh
from plax.errors import ShardingError

__all__ = ["create_device_mesh", "create_hybrid_device_mesh"]


@public
def create_hybrid_device_mesh(
    mesh_shape: Sequence[int],
    dcn_mesh_shape: Sequence[int],
    devices: Sequence[Device] | None = None,
    *,
    process_is_granule: bool = False,
    should_sort_granules_by_key: bool = True,
    allow_split_physical_axes: bool = False,
) -> Any:
    """Arrange devices that come in groups, with fast links inside a group and slow ones between.

    Args:
        mesh_shape: The grid of the devices of one group.
        dcn_mesh_shape: The grid of the groups, with as many axes.
        devices: The devices. By default, `plax.devices()`.
        process_is_granule: Whether a group is a process's devices, and not those that share a
            `slice_index`.
        should_sort_granules_by_key: Whether the groups are in the order of that number, and not in
            that of `devices`.
        allow_split_physical_axes: Changes nothing.

    Returns:
        A NumPy array of `Device`s whose shape is the product of the two. Each group is a block of
        it.
    """
    name, key = (
        "create_hybrid_device_mesh",
        "process_index" if process_is_granule else "slice_index",
    )
    inner, outer = as_ints(mesh_shape, name), as_ints(dcn_mesh_shape, name)
    groups: dict[int, list[Device]] = {}
    for device in platforms.devices() if devices is None else devices:
        if not hasattr(device, key):
            raise ShardingError(f"{name}: {device} has no {key}.\nPass process_is_granule=True.")
        groups.setdefault(getattr(device, key), []).append(device)
    order = sorted(groups) if should_sort_granules_by_key else list(groups)
    sizes = [len(groups[number]) for number in order]
    if len(inner) != len(outer) or sizes != [math.prod(inner)] * math.prod(outer):
        raise ShardingError(
            f"{name}: groups of {sizes} devices do not make a grid {outer} of grids {inner}."
        )
    blocks = np.array([groups[number] for number in order], object).reshape(*outer, *inner)
    interleaved = [axis + part for axis in range(len(outer)) for part in (0, len(outer))]
    return blocks.transpose(interleaved).reshape(np.multiply(outer, inner))
