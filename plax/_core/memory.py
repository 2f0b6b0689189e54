"""The methods that concern an array's memory, and not its values."""

from typing import Any

from lowering.runtime import dlpack
from lowering.runtime.client import Device
from plax._core.array import Array, Donated
from plax._core.buffers import check_usable
from plax._core.conversions import to_ndarray
from plax.errors import ShardingError
from txpr.source import user_source
from txpr.types import KEY


class _ShardedError(ShardingError, BufferError):
    """DLPack's standard asks for the second class."""


def devices(x: Array) -> set[Device]:
    """The devices that hold this array."""
    place = x.device
    return {place} if isinstance(place, Device) else place.device_set


def is_ready(x: Array) -> bool:
    """Whether the array has been computed."""
    check_usable(x)
    return x._buffer is None or bool(x._buffer.is_ready())


def copy_to_host_async(x: Array) -> None:
    """Start copying from an accelerator, so that a later conversion to NumPy waits less."""
    check_usable(x)
    if x._data is None and isinstance(x.device, Device) and x.device.platform != "cpu":
        x._buffer._copy_single_device_array_to_host_async()


def delete(x: Array) -> None:
    """Give up the array's memory. Using the array afterwards is an error."""
    if x._trace is None and not x.is_deleted():
        x._data, x._buffer = Donated("", user_source()), None


def _sole_device(x: Array) -> Device:
    found = devices(x)
    if len(found) > 1:
        raise _ShardedError(
            f"DLPack takes an array on one device, not on {x.device}.\nUse device_put."
        )
    return found.pop()


def dlpack_device(x: Array) -> tuple[int, int]:
    """DLPack's numbers for the kind of device that holds this array, and for which one."""
    return dlpack.address_of(_sole_device(x))


def to_dlpack(
    x: Array,
    *,
    stream: Any = None,
    max_version: tuple[int, int] | None = None,
    dl_device: tuple[int, int] | None = None,
    copy: bool | None = None,
) -> Any:
    """A DLPack capsule. It always holds a copy, so that no other library can change this array."""
    if copy is False:
        raise BufferError(
            "__dlpack__: the other library could change shared memory, so plax copies.\n"
            "Leave copy as None."
        )
    if x.dtype == KEY:
        raise BufferError("DLPack has no dtype for random keys.\nPass plax.random.key_data(key).")
    device = _sole_device(x) if dl_device is None else dlpack.device_at(dl_device)
    return dlpack.export(to_ndarray(x), device, stream, max_version)
