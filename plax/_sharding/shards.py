"""The parts of an array that devices hold: looking at them, and making an array of them."""

import collections
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lowering.runtime import buffers
from lowering.runtime.client import Device
from lowering.runtime.formats import Format, row_major
from lowering.runtime.pytrees import registry
from lowering.runtime.sharding import (
    Placement,
    Sharding,
    as_sharding,
    sharding_on,
)
from plax._base.options import options
from plax._base.tracebacks import public
from plax._core.array import Array, from_buffer, from_host, is_traced, offloaded_to, placement_of
from plax._core.buffers import (
    check_usable,
    copies_of_blocks,
    copy_of_buffer,
    in_memory,
    is_unreduced,
    to_host,
)
from plax._core.coercion import as_array
from plax._core.dtypes import DTypeLike, as_dtype
from plax._core.promotion import as_array_of
from plax._core.static_arguments import as_ints
from plax._sharding.constraints import as_placement, for_each_leaf, moved
from plax._sharding.memory import host_kind_of
from plax.errors import ArgumentError, ShardingError
from txpr.mesh import block_type
from txpr.types import ArrayType, Shape


@dataclass(frozen=True)
class Shard:
    """The part of an array that one device holds.

    Args:
        device: The device.
        index: The slices of the whole array that the part is.
        replica_id: Which of the copies of that part this is, from 0.
        data: The part, as an array on that device; or None if that belongs to another process.
    """

    device: Device
    index: tuple[slice, ...]
    replica_id: int
    data: Any


def sharding_of(x: Array) -> Sharding:
    """Which device holds which part."""
    if is_traced(x):
        raise AttributeError(
            "a traced array has no sharding until it is compiled. See plax.typeof."
        )
    return _in_memory_of(x, as_sharding(x.device))


def _in_memory_of(x: Array, sharding: Sharding) -> Sharding:
    return sharding.with_memory_kind(kind) if (kind := offloaded_to(x)) else sharding


def shown_sharding(x: Array) -> Sharding:
    """Which device holds which part. An array that is put nowhere is on all of the current mesh."""
    if options.mesh is not None and placement_of(x) is None and not is_traced(x):
        return _in_memory_of(x, sharding_on(options.mesh, x.type.sharding))
    return sharding_of(x)


def format_of(x: Array) -> Format:
    """The sharding of this array together with its layout, which is row-major."""
    return Format(row_major(x.ndim), shown_sharding(x))


def _bounds(index: Sequence[slice]) -> tuple[tuple[int, int], ...]:
    return tuple((x.start, x.stop) for x in index)


def global_shards(x: Array) -> list[Shard]:
    """The parts that the devices of all processes hold. Those of other processes have no `data`."""
    check_usable(x)
    sharding = sharding_of(x)
    blocks = iter(copies_of_blocks(x))
    shards, seen = [], collections.Counter[Any]()
    for device, index in sharding.devices_indices_map(x.shape).items():
        data = in_memory(next(blocks), offloaded_to(x)) if device.is_local else None
        shards.append(Shard(device, index, seen[_bounds(index)], data))
        seen[_bounds(index)] += 1
    return shards


def addressable_shards(x: Array) -> list[Shard]:
    """The parts that the devices of this process hold."""
    return [shard for shard in global_shards(x) if shard.device.is_local]


def local_part(x: Array) -> Array:
    """The distinct parts that this process holds, joined in their order."""
    parts = {tuple(span.start or 0 for span in s.index): s.data for s in addressable_shards(x)}

    def nested(corner: tuple[int, ...]) -> Any:
        if len(corner) == x.ndim:
            return to_host(parts[corner])
        return [nested((*corner, start)) for start in sorted({key[len(corner)] for key in parts})]

    return from_host(np.block(nested(())))


def _from_blocks(name: str, blocks: Sequence[Array], shape: Shape, placement: Placement) -> Array:
    type = ArrayType(shape, blocks[0].dtype)
    wanted = (
        type
        if isinstance(placement, Device)
        else block_type(name, type, placement.dims, placement.mesh.shape_tuple)
    )
    for block in blocks:
        if block.type.plain is not wanted:
            raise ShardingError(
                f"{name}: each part of {type} on {placement} must be {wanted}, got {block.type}."
            )
    if isinstance(placement, Device):
        return moved(blocks[0], placement)
    if is_unreduced(placement):  # each is one term
        buffer = buffers.put_blocks(list(map(to_host, blocks)), type, placement)
        return from_buffer(buffer, type, False, placement)
    copies = list(map(copy_of_buffer, blocks, placement.mesh.local_devices))
    return from_buffer(buffers.of_blocks(copies, type, placement), type, False, placement)


def _local_indices(name: str, placement: Placement, shape: Shape) -> list[tuple[slice, ...]]:
    indices = list(as_sharding(placement).addressable_devices_indices_map(shape).values())
    if not indices:
        raise ShardingError(f"{name}: this process has none of the devices of {placement}.")
    return indices


@public
def make_array_from_callback(
    shape: Sequence[int],
    sharding: Any,
    data_callback: Callable[[Any], Any],
    dtype: DTypeLike = None,
) -> Array:
    """Make a sharded array part by part, so that no process needs to have the whole.

    Args:
        shape: The shape of the whole array.
        sharding: Its sharding, or a device.
        data_callback: A function from a tuple of slices, `index`, to the part `x[index]`. It is
            called once for each distinct part that this process holds.
        dtype: The dtype to which parts are converted. By default they keep their own.

    Returns:
        The whole array.
    """
    name, sizes = "make_array_from_callback", as_ints(shape, "make_array_from_callback")
    placement, made = as_placement(sharding, name), dict[Any, Array]()
    indices = _local_indices(name, placement, sizes)
    for index in indices:
        if _bounds(index) not in made:
            block = data_callback(index)
            made[_bounds(index)] = as_array_of(block, dtype, name)
    whole = _from_blocks(name, [made[_bounds(index)] for index in indices], sizes, placement)
    return in_memory(whole, host_kind_of(sharding))


@public
def make_array_from_single_device_arrays(
    shape: Sequence[int], sharding: Any, arrays: Sequence[Array], *, dtype: DTypeLike = None
) -> Array:
    """Make a sharded array from its parts, each of which is on its device already.

    Args:
        shape: The shape of the whole array.
        sharding: Its sharding, or a device.
        arrays: One part on each of this process's devices of `sharding`, in any order.
        dtype: The dtype that the parts must have, if it is given.

    Returns:
        The whole array.
    """
    name = "make_array_from_single_device_arrays"
    placement = as_placement(sharding, name)
    if not isinstance(arrays, Sequence) or any(map(is_traced, arrays)):
        raise ArgumentError(
            f"{name}: needs a list of arrays that are not traced, got {arrays!r:.60}.\n"
            "Inside a transform, join the parts and use plax.lax.with_sharding_constraint."
        )
    local = [placement] if isinstance(placement, Device) else placement.mesh.local_devices
    by_device = {as_array(x, name).device: as_array(x, name) for x in arrays}
    if len(arrays) != len(local) or by_device.keys() != set(local):
        raise ShardingError(
            f"{name}: needs one array on each of {local}, got some on {[*by_device]}."
        )
    blocks = [by_device[x] for x in local]
    if blocks and dtype is not None and blocks[0].dtype != as_dtype(dtype):
        raise ShardingError(f"{name}: the parts are {blocks[0].type}, not of {as_dtype(dtype)}.")
    whole = _from_blocks(name, blocks, as_ints(shape, name), placement)
    return in_memory(whole, host_kind_of(sharding))


def _from_local_data(sharding: Any, data: Any, global_shape: Sequence[int] | None) -> Array:
    name = "make_array_from_process_local_data"
    placement, local = as_placement(sharding, name), to_host(as_array(data, name))
    counts = (
        [1] * local.ndim if isinstance(placement, Device) else placement.shard_counts(local.ndim)
    )
    # In each dimension, the tiles that this process holds.
    tiles = _local_indices(name, placement, tuple(counts))
    held = [sorted({index[dim].start or 0 for index in tiles}) for dim in range(len(counts))]
    is_divisible = all(size % len(own) == 0 for size, own in zip(local.shape, held, strict=False))
    if len(counts) != local.ndim or not is_divisible:
        raise ShardingError(
            f"{name}: this process holds {[len(own) for own in held]} parts along the dimensions, "
            f"by which its data of shape {local.shape} is not divisible."
        )
    inferred = tuple(
        size // len(own) * count for size, own, count in zip(local.shape, held, counts, strict=True)
    )
    shape = inferred if global_shape is None else as_ints(global_shape, name)
    fits = all(size in pair for size, *pair in zip(shape, inferred, local.shape, strict=False))
    if len(shape) != local.ndim or not fits:
        raise ShardingError(
            f"{name}: data of shape {local.shape} is part of an array of {inferred}, not {shape}."
        )

    def part(index: Sequence[slice]) -> Array:
        own = list(index)
        for dim, span in enumerate(index):
            if local.shape[dim] != shape[dim]:  # or else the data is whole in this dimension
                size = span.stop - span.start
                start = held[dim].index(span.start // size) * size
                own[dim] = slice(start, start + size)
        return from_host(buffers.part_of(local, own))

    return make_array_from_callback(shape, sharding, part)


@public
def make_array_from_process_local_data(
    sharding: Any, local_data: Any, global_shape: Any = None
) -> Any:
    """Make a sharded array of which each process gives the share that its devices hold.

    This is how each process loads only its own rows of a batch. Processes that hold the same part
    must give the same data.

    Args:
        sharding: The sharding of the whole array, or a pytree prefix of shardings.
        local_data: This process's parts, joined in their order; or a pytree of such arrays.
        global_shape: The shape of the whole array. By default it follows from the share. Along a
            dimension in which the two are equal, `local_data` is taken to be whole. It too may be
            a pytree prefix.

    Returns:
        The whole array, or a pytree of them like `local_data`.

    Examples:
        >>> import numpy, plax
        >>> rows = plax.NamedSharding(plax.make_mesh((2,), ("data",)), plax.P("data"))
        >>> batch = plax.make_array_from_process_local_data(rows, numpy.zeros((8, 3), "float32"))
        >>> batch.shape  # of two such processes, each would give four rows
        (8, 3)
    """
    name = "make_array_from_process_local_data"
    leaves, structure = registry.flatten(local_data)
    shardings = for_each_leaf(sharding, local_data, f"{name}: the sharding")
    shapes = for_each_leaf(global_shape, local_data, f"{name}: global_shape", _is_shape_or_none)
    return structure.unflatten(map(_from_local_data, shardings, leaves, shapes))


def _is_shape_or_none(x: Any) -> bool:
    is_sequence = isinstance(x, tuple | list)
    return x is None or (is_sequence and all(isinstance(size, int | np.integer) for size in x))
