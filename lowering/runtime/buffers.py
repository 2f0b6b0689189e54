"""Moving arrays to and from devices."""

import ctypes
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from lowering.runtime import client
from lowering.runtime.bindings.versions import (
    HANDLER_OPTIONS,
    address_of,
    read_block,
    read_buffer,
    xla,
)
from lowering.runtime.client import Device, check_not_forked
from lowering.runtime.failures import explain
from lowering.runtime.sharding import NamedSharding, Placement
from lowering.runtime.tiling import to_xla
from txpr.errors import ShardingError
from txpr.mesh import as_first_term, sum_of_terms
from txpr.types import ArrayType, DType, NDArray, Shape, storage_dtype

# jaxlib's array. It cannot be subclassed and jax patches it on import, so it stays behind ours.
Buffer: TypeAlias = Any


class _AbstractValue(NamedTuple):
    """The attributes that jaxlib reads from the type of an array."""

    shape: Shape
    dtype: DType
    weak_type: bool = False


@functools.lru_cache(maxsize=1024)
def _abstract(shape: Shape, dtype: DType) -> _AbstractValue:
    return _AbstractValue(shape, storage_dtype(dtype))


def _xla_sharding(placement: Placement, rank: int) -> Any:
    return (
        placement._sharding if isinstance(placement, Device) else to_xla(placement.canonical, rank)
    )


def part_of(array: NDArray, index: Sequence[slice]) -> NDArray:
    """`array[index]`, which stays an array if it has no dimensions."""
    return array[tuple(index)] if index else array


def put(array: NDArray, placement: Placement) -> Buffer:
    """Copy `array` to a device, or the parts of it that this process holds to a mesh."""
    if isinstance(placement, Device):
        check_not_forked()
        if not placement.is_local:
            raise _out_of_reach(placement)
        if (stored := storage_dtype(array.dtype)) is not array.dtype:
            array = array.view(stored)
        return copy(np.asarray(array, order="C"), array, placement)
    array, placement = as_first_term(array, placement.in_type.terms), placement.of_buffer
    indices = placement.addressable_devices_indices_map(array.shape).values()
    return put_blocks([part_of(array, index) for index in indices], array, placement)


def adopt(array: NDArray, device: Device) -> Buffer:
    """As `put`, for an array that nobody will write to. A CPU device may use its very memory."""
    check_not_forked()
    stored = array.view(storage_dtype(array.dtype))
    return copy(stored, array, device, may_share=True)


def writable_buffer(type: ArrayType, device: Device) -> tuple[Buffer, NDArray]:
    """A buffer on a CPU device, and its memory, which is valid only while the buffer lives.

    XLA takes a buffer for constant, so write only while no unfinished program has it as an input.
    """
    buffer = put(np.zeros(type.shape, type.dtype), device)
    wait(buffer)
    memory = (ctypes.c_char * type.nbytes).from_address(address_of(buffer))
    return buffer, np.frombuffer(memoryview(memory), type.dtype).reshape(type.shape)


def put_blocks(
    blocks: Sequence[NDArray], whole: ArrayType | NDArray, placement: Placement
) -> Buffer:
    """Copy one block to each device of `placement` that belongs to this process."""
    if isinstance(placement, Device):
        return put(blocks[0], placement)
    if not (devices := placement.mesh.local_devices):
        raise _out_of_reach(placement)
    if terms := placement.in_type.terms:  # the blocks are each device's own term
        whole, placement = _stack_of(whole, placement), placement.of_buffer
        blocks = [block.reshape((1,) * len(terms) + block.shape) for block in blocks]
    # One by one, as jaxlib 0.10.2 fails on blocks of which only some are the same memory.
    return of_blocks(list(map(put, blocks, devices)), whole, placement)


def copy(
    block: Buffer | NDArray, type: ArrayType | NDArray, device: Device, may_share: bool = False
) -> Buffer:
    """A new buffer on `device`, from the host or from a buffer on one device of its client."""
    abstract = _abstract(type.shape, type.dtype)
    try:
        return xla.batched_device_put(
            abstract,
            device._sharding,
            [block],
            [device.handle],
            force_copy=not may_share,
            enable_x64=True,
        )
    except (RuntimeError, MemoryError, ValueError) as error:
        explain(error, type.nbytes)
        raise


def blocks_of(buffer: Buffer, placement: Placement) -> list[Buffer]:
    """The part of `buffer` on each device of this process, in the same memory."""
    return [buffer] if isinstance(placement, Device) else list(buffer._arrays)


def of_blocks(blocks: Sequence[Buffer], whole: ArrayType | NDArray, placement: Placement) -> Buffer:
    """The inverse of `blocks_of`."""
    if isinstance(placement, Device):
        return blocks[0]
    return xla.batched_device_put(
        _abstract(whole.shape, whole.dtype),
        _xla_sharding(placement, whole.ndim),
        blocks,
        [device.handle for device in placement.mesh.local_devices],
        enable_x64=True,
    )


def _stack_of(whole: ArrayType | NDArray, placement: NamedSharding) -> ArrayType:
    """The type of the buffer that holds the terms of an unreduced array."""
    return ArrayType((*dict(placement.in_type.terms).values(), *whole.shape), whole.dtype)


def _out_of_reach(placement: Placement) -> ShardingError:
    return ShardingError(f"cannot put an array on {placement}, where this process has no device.")


def get(buffer: Buffer, type: ArrayType, placement: Placement) -> NDArray:
    """Wait for `buffer` and return its contents, which must not be written to."""
    wait(buffer)
    if type.size == 0:
        return np.empty(type.shape, type.dtype)
    if not isinstance(placement, Device) and (terms := placement.in_type.terms):
        return sum_of_terms(get(buffer, _stack_of(type, placement), placement.of_buffer), terms)
    if isinstance(placement, Device) or placement.is_fully_replicated:
        return read_buffer(buffer, type, placement.platform == "cpu")
    indices = placement.addressable_devices_indices_map(type.shape).values()
    if len(set(map(repr, indices))) < math.prod(placement.shard_counts(0)):
        raise ShardingError(
            f"other processes hold parts of this {type}, so its value cannot be read here.\n"
            "Read its addressable_shards, or have all processes device_put it with the spec P()."
        )
    whole = np.empty(type.shape, type.dtype)
    for index, block in zip(indices, get_blocks(buffer, type), strict=True):
        whole[index] = block
    return whole


def get_blocks(buffer: Buffer, type: ArrayType) -> list[NDArray]:
    """The shard on each device of this process. They must not be written to."""
    wait(buffer)
    blocks = [read_block(block).view(type.dtype) for block in buffer._arrays]
    return [x.reshape(x.shape[x.ndim - type.ndim :]) for x in blocks]  # an unreduced one has more


def wait_all(buffers: Sequence[Buffer]) -> bool:
    """Wait for many buffers at once, and say whether all went well. If not, `wait` tells why."""
    if client.is_forked:
        return False
    try:
        xla.batched_block_until_ready(buffers)
    except (RuntimeError, ValueError):
        return False
    except BaseException as error:
        explain(error)
        raise
    return True


def wait(buffer: Buffer) -> None:
    """Wait for the program that makes `buffer`, and raise if it failed."""
    if client.is_forked and not buffer.is_ready():
        check_not_forked()
    try:
        buffer.block_until_ready()
    except BaseException as error:
        explain(error)
        raise


@functools.lru_cache(maxsize=4096)
def result_handler(type: ArrayType, placement: Placement) -> Any:
    """jaxlib's function that turns a result of an executable into a buffer."""
    abstract, sharding = _abstract(type.shape, type.dtype), _xla_sharding(placement, type.ndim)
    return xla.array_result_handler(abstract, sharding, committed=True, **HANDLER_OPTIONS)


def start_get(buffer: Buffer) -> None:
    """Start copying a buffer on one device to the host, so that `get` waits less."""
    buffer._copy_single_device_array_to_host_async()
