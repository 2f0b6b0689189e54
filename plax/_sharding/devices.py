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
    """The devices of a platform, in all processes.

    Args:
        backend: "cpu", "gpu" or "tpu". By default, the platform that plax has chosen.

    Returns:
        A list of `Device`s. The CPU is one device, unless `PLAX_CPU_DEVICES` asks for more.

    Examples:
        >>> import plax
        >>> plax.devices("cpu")[0]
        cpu:0
    """
    return list(client.devices(backend or default_device().backend))


@public
def device_count(backend: str | None = None) -> int:
    """The number of devices of a platform, in all processes.

    Args:
        backend: "cpu", "gpu" or "tpu". By default, the platform that plax has chosen.

    Returns:
        The length of `devices(backend)`.

    Examples:
        >>> import plax
        >>> batch_size = 8 * plax.device_count()  # eight examples for each device
        >>> batch_size // len(plax.devices())
        8
    """
    return len(devices(backend))


@public
def local_devices(process_index: int | None = None, backend: str | None = None) -> list[Device]:
    """The devices that belong to one process.

    Args:
        process_index: The process. By default, this one.
        backend: "cpu", "gpu" or "tpu". By default, the platform that plax has chosen.

    Returns:
        A list of `Device`s, in the order of `devices`.

    Examples:
        >>> import plax
        >>> plax.local_devices() == plax.devices()  # as there is only one process
        True
    """
    found = devices(backend)
    if process_index is None:
        return [device for device in found if device.is_local]
    if process_index not in {device.process_index for device in found}:
        raise ArgumentError(f"local_devices: there is no process {process_index}.")
    return [device for device in found if device.process_index == process_index]


@public
def local_device_count(backend: str | None = None) -> int:
    """The number of devices that belong to this process.

    Args:
        backend: "cpu", "gpu" or "tpu". By default, the platform that plax has chosen.

    Returns:
        The length of `local_devices(backend=backend)`.
    """
    return len(local_devices(backend=backend))


@public
def process_index(backend: str | None = None) -> int:
    """The number of this process in the group that `plax.distributed` has formed.

    Args:
        backend: Changes nothing: the number is the same on every platform.

    Returns:
        An int from 0 to `process_count() - 1`.
    """
    return processes.process_index()


@public
def process_count(backend: str | None = None) -> int:
    """The number of processes in the group that `plax.distributed` has formed.

    Args:
        backend: Changes nothing: the number is the same on every platform.

    Returns:
        An int, which is 1 without a group.
    """
    return processes.process_count()


@public
def process_indices(backend: str | None = None) -> list[int]:
    """The `process_index` of every process in the group.

    Args:
        backend: Changes nothing: the numbers are the same on every platform.

    Returns:
        The list from 0 to `process_count() - 1`.
    """
    return list(range(processes.process_count()))


@public
def default_backend() -> str:
    """The platform that plax has chosen: an accelerator if there is one, unless an option says.

    Returns:
        "cpu", "gpu" or "tpu".
    """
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
    """Put arrays on a device, or shard them over a mesh. Work on them then runs there.

    Args:
        x: A pytree of arrays and numbers, plax's or NumPy's.
        device: A device, a sharding, a `PartitionSpec` on the current mesh, or a pytree prefix of
            those. With None, an array stays where it is, and anything else goes to the default
            device. Inside a transform, a sharding becomes a constraint and a device is ignored.
        src, donate, may_alias: These change nothing, and `x` stays usable.

    Returns:
        A pytree like `x`, of plax arrays.

    Examples:
        >>> import plax, plax.numpy as np
        >>> rows = plax.NamedSharding(plax.make_mesh((2,), ("data",)), plax.P("data"))
        >>> x = plax.device_put(np.arange(6), rows)
        >>> [shard.data.tolist() for shard in x.addressable_shards]
        [[0, 1, 2], [3, 4, 5]]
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
    """Copy arrays to NumPy, waiting for them if they are still being computed.

    Args:
        x: A pytree.

    Returns:
        A pytree like `x`, with a NumPy array for each plax array. Other leaves, and arrays that are
        being traced, stay as they are.
    """

    def fetched(leaf: Any) -> Any:
        if type(leaf) is not Array or ((tracer := tracer_of(leaf)) and tracer.trace.is_open):
            return leaf
        return leaf.to_numpy()

    leaves, structure = tree_flatten(x)
    return structure.unflatten(map(fetched, leaves))


def block_until_ready(x: Any) -> Any:
    """Wait until arrays have been computed.

    A jitted call may return while its program is still running, so a timing needs this.

    Args:
        x: A pytree. Leaves that are no arrays are passed over.

    Returns:
        `x` itself.

    Examples:
        >>> import plax, plax.numpy as np
        >>> y = plax.block_until_ready(plax.jit(lambda x: x @ x)(np.ones((200, 200))))
        >>> y.is_ready()
        True
    """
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
    """Copy a NumPy array with exactly its dtype, where `plax.numpy.asarray` would narrow 64 bits.

    Args:
        array: A NumPy array or scalar. A Python number becomes a weak 64-bit scalar.

    Returns:
        A plax array with the same shape, dtype and values.

    Examples:
        >>> import numpy as np, plax
        >>> plax.from_numpy(np.array([0.1])).dtype
        dtype('float64')
    """
    if isinstance(array, np.ndarray | np.generic):
        return from_host(narrowed(np.asarray(array), ANY))
    return as_array(array, "from_numpy", ANY)
