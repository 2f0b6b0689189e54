"""Devices, and moving arrays to them."""

import sys
from typing import Any

import numpy as np

from lowering.runtime import client, processes
from lowering.runtime.client import Device, default_device
from lowering.runtime.pytrees import registry
from plax._base.options import options
from plax._base.tracebacks import hide_our_frames, public
from plax._core.array import Array, from_buffer, from_host, is_traced, placement_of, tracer_of
from plax._core.buffers import block_until_ready as wait_for
from plax._core.buffers import check_usable, to_buffer, wait_for_leaves
from plax._core.coercion import as_array, as_arrays, narrowed
from plax._sharding.constraints import as_placement, for_each_leaf, put
from plax._staging.functions import leaf_names
from plax.errors import ArgumentError
from plax.tree_util import tree_flatten
from txpr.types import ANY


@public
def devices(backend: str | None = None) -> list[Device]:
    """The devices of a platform: "cpu", "gpu" or "tpu". By default, of the one that plax chose."""
    return list(client.devices(backend or default_device().backend))


@public
def device_count(backend: str | None = None) -> int:
    """The number of `devices`."""
    return len(devices(backend))


@public
def local_devices(process_index: int | None = None, backend: str | None = None) -> list[Device]:
    """The `devices` of one process; by default, of this one."""
    found = devices(backend)
    if process_index is None:
        return [device for device in found if device.is_local]
    if process_index not in {device.process_index for device in found}:
        raise ArgumentError(f"local_devices: there is no process {process_index}.")
    return [device for device in found if device.process_index == process_index]


@public
def local_device_count(backend: str | None = None) -> int:
    """The number of `local_devices`."""
    return len(local_devices(backend=backend))


@public
def process_index(backend: str | None = None) -> int:
    """The number of this process in its group, from 0. It is the same on every platform."""
    return processes.process_index()


@public
def process_count(backend: str | None = None) -> int:
    """The number of processes in the group: 1, unless `plax.distributed` has formed one."""
    return processes.process_count()


@public
def process_indices(backend: str | None = None) -> list[int]:
    """The `process_index` of every process."""
    return list(range(processes.process_count()))


@public
def default_backend() -> str:
    """The platform that plax chose: "cpu", "gpu" or "tpu"."""
    return default_device().platform


@public
def device_put(
    x: Any,
    device: Any = None,
    *,
    src: Any = None,
    donate: bool = False,
    may_alias: bool | None = None,
) -> Any:
    """Copy the leaves of a pytree to a device, or over a mesh, where work on them then runs.

    `device` is a device, a sharding, a `PartitionSpec` on the current mesh, or a pytree of those.
    For None, an array stays where it is, and anything else goes to the default device.
    """
    leaves, structure = tree_flatten(x)
    wheres, names = for_each_leaf(device, x, "device_put: the placement"), leaf_names([("x", x)])
    return structure.unflatten(map(_put, as_arrays(leaves, "device_put"), wheres, names))


def _put(x: Array, where: Any, name: str) -> Array:
    where = where if where is not None else placement_of(x) or options.default_device
    if where is not None:
        return put(x, as_placement(where, "device_put", x), f"device_put: {name}")
    if is_traced(x):
        return put(x, default_device(), name)
    check_usable(x)
    return from_buffer(to_buffer(x, x.device), x.type, x.weak_type, None)


@public
def device_get(x: Any) -> Any:
    """The pytree `x`, with its arrays copied to NumPy. Those being traced stay as they are."""

    def fetched(leaf: Any) -> Any:
        if type(leaf) is not Array or ((tracer := tracer_of(leaf)) and tracer.trace.is_open):
            return leaf
        return leaf.to_numpy()

    leaves, structure = tree_flatten(x)
    return structure.unflatten(map(fetched, leaves))


def block_until_ready(x: Any) -> Any:
    """Wait until every array in a pytree has been computed, and return the pytree."""
    try:  # as `public` would, at a cost that shows beside a small program
        if type(x) is Array:
            return wait_for(x)
        wait_for_leaves(registry.flatten(x)[0])
    except Exception as error:
        hide_our_frames(error)
        raise
    return x


def effects_barrier() -> None:
    """Wait for the output of `debug.print`. A call that prints has done so when it returns."""
    sys.stdout.flush()


@public
def from_numpy(array: Any) -> Array:
    """A copy of a NumPy array with exactly its dtype, 64 bits included.

    >>> import numpy as np, plax
    >>> plax.from_numpy(np.array([0.1])).dtype
    dtype('float64')
    """
    if isinstance(array, np.ndarray | np.generic):
        return from_host(narrowed(np.asarray(array), ANY))
    return as_array(array, "from_numpy", ANY)
