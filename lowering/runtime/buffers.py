"""Moving arrays to and from a device."""

import functools
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from lowering.runtime.client import Device, check_not_forked
from lowering.runtime.versions import HANDLER_OPTIONS, read_buffer, xla
from txpr.types import ArrayType, DType, NDArray, Shape, stored

# jaxlib's array. It cannot be subclassed and jax patches it on import, so it stays behind ours.
Buffer: TypeAlias = Any


class _AbstractValue(NamedTuple):
    """All that jaxlib reads of a type."""

    shape: Shape
    dtype: DType
    weak_type: bool = False


def put(array: NDArray, device: Device) -> Buffer:
    """Copy `array` to `device`."""
    check_not_forked()
    array = array.view(stored(array.dtype))
    return xla.batched_device_put(
        _AbstractValue(array.shape, array.dtype),
        device._sharding,
        [np.asarray(array, order="C")],
        [device._handle],
        force_copy=True,
        enable_x64=True,
    )


def get(buffer: Buffer, type: ArrayType, device: Device) -> NDArray:
    """Wait for `buffer` and return its contents, which must not be written to."""
    wait(buffer)
    if type.size == 0:
        return np.empty(type.shape, type.dtype)
    return read_buffer(buffer, type, device.platform == "cpu")


def wait(buffer: Buffer) -> None:
    """Wait for the program that makes `buffer`, and raise if it failed."""
    if not buffer.is_ready():
        check_not_forked()
    buffer.block_until_ready()


@functools.lru_cache(maxsize=4096)
def result_handler(type: ArrayType, device: Device) -> Any:
    """What turns a result of an executable into a buffer."""
    abstract = _AbstractValue(type.shape, stored(type.dtype))
    return xla.array_result_handler(abstract, device._sharding, committed=True, **HANDLER_OPTIONS)
