"""Moving arrays between the host and devices, and waiting for them."""

import sys
from typing import Any

import numpy as np

from lowering.runtime.client import Device, default_device
from plax._base.options import options
from plax._base.tracebacks import public
from plax._core.array import (
    Array,
    Deletion,
    alias,
    from_buffer,
    from_host,
    is_traced,
    offloaded_to,
    placement_of,
    shares_buffer,
    tracer_of,
)
from plax._core.buffers import (
    check_move,
    check_usable,
    devices,
    mark_deleted,
    separate_copy,
    to_buffer,
)
from plax._core.coercion import UNCHANGED, as_array, as_arrays, narrowed
from plax._core.trace import current_trace
from plax._core.transfer_guard import asked_for, is_guarded
from plax._sharding.constraints import for_each_leaf, put, put_as_asked
from plax._staging.functions import leaf_names
from plax.errors import ArgumentError
from plax.tree_util import tree_flatten
from txpr.source import user_source
from txpr.types import ANY


@public
def device_put(
    x: Any,
    device: Any = None,
    *,
    src: Any = None,
    donate: Any = False,
    may_alias: bool | None = None,
) -> Any:
    """Put arrays on a device, or shard them over a mesh. Work on them then runs there.

    Args:
        x: A pytree of arrays and numbers, plax's or NumPy's.
        device: A device, a sharding, a `PartitionSpec` on the current mesh, a `memory.Space`, or a
            pytree prefix of those. With None, an array stays where it is, and anything else goes
            to the default device. Inside a transform, a sharding becomes a constraint. Only under
            derivatives alone, outside `jit`, does an array move to other devices.
        src: This changes nothing.
        donate: Whether to delete the plax arrays of `x`, so that their memory is freed; or a pytree
            prefix of bools. Inside a transform it is ignored.
        may_alias: False gives a copy even of an array that is in its place already, so that either
            outlives a donation of the other.

    Returns:
        A pytree like `x`, of plax arrays.

    Examples:
        >>> import plax, plax.numpy as np
        >>> rows = plax.NamedSharding(plax.make_mesh((2,), ("data",)), plax.P("data"))
        >>> x = plax.device_put(np.arange(6), rows)
        >>> [shard.data.tolist() for shard in x.addressable_shards]
        [[0, 1, 2], [3, 4, 5]]
    """
    if donate is True and may_alias is True:
        raise ArgumentError("device_put: an array cannot be both donated and shared with its copy.")
    leaves, structure = tree_flatten(x)
    wheres, names = for_each_leaf(device, x, "device_put: the placement"), leaf_names([("x", x)])
    with asked_for():
        arrays = as_arrays(list(map(_uncopied, leaves, wheres)), "device_put")
        results = list(map(_put, arrays, wheres, names))
        for before, after in zip(arrays, results, strict=True) if is_guarded() else ():
            check_move(before, devices(after))
    if may_alias is False:
        results = [
            separate_copy(y) if shares_buffer(x, y) else y
            for x, y in zip(arrays, results, strict=True)
        ]
    if donate is not False and current_trace() is None:
        pairs = zip(leaves, for_each_leaf(donate, x, "device_put: donate"), strict=True)
        donated = [leaf for leaf, is_donated in pairs if is_donated and type(leaf) is Array]
        mark_deleted(donated, Deletion(user_source(), "device_put"))
    return structure.unflatten(results)


def _uncopied(leaf: Any, where: Any) -> Any:
    """A NumPy array that `_put` sends as it is and at once, wrapped without a copy of its own."""
    is_sent = (where is None or type(where) is Device) and current_trace() is None
    is_plain = type(leaf) is np.ndarray and leaf.dtype in UNCHANGED and not is_guarded()
    return from_host(leaf) if is_sent and is_plain else leaf


def _put(x: Array, where: Any, name: str) -> Array:
    if where is None and offloaded_to(x):
        return alias(x)
    where = where if where is not None else placement_of(x) or options.default_device
    if where is not None:
        return put_as_asked(x, where, "device_put", f"device_put: {name}")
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
    with asked_for():
        return structure.unflatten(list(map(fetched, leaves)))


@public
def copy_to_host_async(x: Any) -> Any:
    """Start copying arrays from an accelerator, so that a later `device_get` waits less.

    Args:
        x: A pytree. Leaves without a method of this name are passed over.

    Returns:
        `x` itself.
    """
    for leaf in tree_flatten(x)[0]:
        if start := getattr(leaf, "copy_to_host_async", None):
            start()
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
