"""The methods that concern an array's memory, and not its values."""

from lowering.runtime.client import Device
from plax._array import Array, Donated, check_usable
from txpr.source import user_source


def devices(x: Array) -> set[Device]:
    """The devices that hold this array."""
    return {x.device}


def is_ready(x: Array) -> bool:
    """Whether the array has been computed."""
    check_usable(x)
    return x._buffer is None or bool(x._buffer.is_ready())


def copy_to_host_async(x: Array) -> None:
    """Start copying from an accelerator, so that a later conversion to NumPy waits less."""
    check_usable(x)
    if x._data is None and x.device.platform != "cpu":
        x._buffer._copy_single_device_array_to_host_async()


def delete(x: Array) -> None:
    """Give up the array's memory. Using the array afterwards is an error."""
    if x._trace is None and not x.is_deleted():
        x._data, x._buffer = Donated("delete()", user_source()), None
