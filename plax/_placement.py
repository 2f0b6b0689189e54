"""The keywords that say where a result is to go: `device`, `out_sharding` and `out`."""

from typing import Any

from lowering.runtime.client import Device
from plax._array import Array
from plax._devices import device_put
from plax._tracing import current_trace
from plax.errors import ArgumentError


def placed(x: Array, name: str, device: Any = None, out_sharding: Any = None) -> Array:
    """`x` on `device`. Inside a transform nothing moves: its arguments decide where it runs."""
    if out_sharding is not None:
        raise ArgumentError(f"{name}: an array lives on one device.\nLeave out_sharding as None.")
    if device is None or device is x._device:
        return x
    if not isinstance(device, Device):
        raise ArgumentError(f"{name}: {device!r:.60} is not a device.\nPick one of plax.devices().")
    if current_trace() is not None:
        return x
    if x._buffer is None and x._trace is None:  # it is sent when a program first needs it
        return Array(x._type, x._weak, x._data, None, device)
    moved: Array = device_put(x, device)
    return moved


def refuse_out(name: str, out: None) -> None:
    """NumPy's own functions pass `out=None` to the methods of the same name."""
    if out is not None:
        raise ArgumentError(f"{name}: cannot write into an array given as out=.\nUse the result.")
