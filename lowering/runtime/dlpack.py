"""DLPack, by which array libraries hand each other memory.

Contents are copied both ways, so neither side can change what the other holds.
"""

import contextlib
import ctypes
from typing import Any

import numpy as np

from lowering.errors import PlatformError
from lowering.runtime import buffers
from lowering.runtime.bindings.versions import core
from lowering.runtime.client import Device, devices
from txpr.types import DTYPES, DType, NDArray

_DEVICE_KINDS = {"cpu": 1, "cuda": 2, "rocm": 10}
_PINNED_HOST_KINDS = (3, 11)
_HOST = (_DEVICE_KINDS["cpu"], 0)

_NUMPY_HAS_VERSIONS = np.lib.NumpyVersion(np.__version__) >= "2.1.0"
_NUMPYS_CODES = (0, 1, 2, 5, 6)
# DLPack's codes for the dtypes that NumPy cannot import, which it is shown as unsigned integers.
_UNSIGNED = 1
_FLOAT8 = "e3m4 e4m3 e4m3b11fnuz e4m3fn e4m3fnuz e5m2 e5m2fnuz".split()
_NARROW_FLOATS = {4: DTYPES["bf16"], **{7 + i: DTYPES[f"f8{x}"] for i, x in enumerate(_FLOAT8)}}

# Where a capsule's contents have that code: after the address, the device and the rank, and in
# the newer form, after a header.
_CODE_OFFSETS = {b"dltensor": 20, b"dltensor_versioned": 52}
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_address = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def address_of(device: Device) -> tuple[int, int]:
    """DLPack's name for a device. All CPU devices share one memory."""
    if device.backend not in _DEVICE_KINDS:
        raise BufferError(f"DLPack has no name for {device}.\nMove the array to the CPU first.")
    if device.backend == "cpu":
        return _HOST
    return _DEVICE_KINDS[device.backend], device.handle.local_hardware_id


def device_at(address: tuple[int, int]) -> Device:
    """The device that DLPack calls `address`. The inverse of `address_of`."""
    kind, number = _HOST if address[0] in _PINNED_HOST_KINDS else address
    for backend, own in _DEVICE_KINDS.items():
        with contextlib.suppress(PlatformError):
            for device in devices(backend) if own == kind else ():
                if address_of(device) == (kind, number):
                    return device
    raise BufferError(f"plax has no device that DLPack calls {address}.\nUse the CPU, {_HOST}.")


def _dtype_code(capsule: Any) -> ctypes.c_uint8:
    """The byte of a capsule that has its dtype's code, which may be written to."""
    name = _capsule_name(capsule)
    return ctypes.c_uint8.from_address(_capsule_address(capsule, name) + _CODE_OFFSETS[name])


def export(contents: NDArray, device: Device, stream: Any, max_version: Any) -> Any:
    """A capsule that owns a copy of `contents` on `device`."""
    if max_version and max_version[0] >= 1 and device.backend == "cpu" and _NUMPY_HAS_VERSIONS:
        # Only the newer form says that the copy may be written to, and jaxlib does not make it.
        codes = [code for code, dtype in _NARROW_FLOATS.items() if dtype == contents.dtype]
        plain = np.asarray(contents.view(f"u{contents.itemsize}") if codes else contents, order="C")
        capsule = plain.__dlpack__(max_version=max_version, copy=True)
        if codes:
            _dtype_code(capsule).value = codes[0]
        return capsule
    buffer = buffers.put(contents, device)
    buffers.wait(buffer)
    return core.buffer_to_dlpack_managed_tensor(buffer, stream=stream)


class _ForNumPy:
    """Another library's array as NumPy can import it: on the host, and in a dtype that it knows."""

    def __init__(self, source: Any) -> None:
        self._source = source
        self.dtype: DType | None = None

    def __dlpack__(self, **options: Any) -> Any:
        if self._source.__dlpack_device__()[0] not in (_HOST[0], *_PINNED_HOST_KINDS):
            options["dl_device"] = _HOST
        capsule = self._source.__dlpack__(**options)
        code = _dtype_code(capsule)
        if code.value not in (*_NUMPYS_CODES, *_NARROW_FLOATS):
            raise BufferError(
                f"plax has no dtype with DLPack's code {code.value}.\nConvert it first."
            )
        if code.value in _NARROW_FLOATS:
            self.dtype, code.value = _NARROW_FLOATS[code.value], _UNSIGNED
        return capsule


def read(source: Any) -> NDArray:
    """A copy of the contents of anything that has `__dlpack__`."""
    adapter: Any = _ForNumPy(source)
    contents = np.array(np.from_dlpack(adapter), order="C")
    return contents if adapter.dtype is None else contents.view(adapter.dtype)
