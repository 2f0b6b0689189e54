"""DLPack, by which array libraries hand each other memory.

Contents are copied both ways, so neither side can change what the other holds. On a GPU, that copy
does not leave the device.
"""

import contextlib
import ctypes
import math
from typing import Any

import numpy as np

from lowering.errors import PlatformError
from lowering.runtime import buffers
from lowering.runtime.bindings.versions import core
from lowering.runtime.client import Device, devices
from txpr.types import DTYPES, SUB_BYTE, ArrayType, DType, NDArray

_DEVICE_KINDS = {"cpu": 1, "cuda": 2, "rocm": 10}
_PINNED_HOST_KINDS = (3, 11)
_CUDA_MANAGED_KIND = 13
_HOST = (_DEVICE_KINDS["cpu"], 0)

_NUMPY_HAS_VERSIONS = np.lib.NumpyVersion(np.__version__) >= "2.1.0"
# DLPack's codes for the kinds of dtype that NumPy has.
_NUMPYS_CODES = {"i": 0, "u": 1, "f": 2, "c": 5, "b": 6}
# DLPack's codes for the dtypes that NumPy cannot import, which it is shown as unsigned integers.
_UNSIGNED = 1
_FLOAT8 = "e3m4 e4m3 e4m3b11fnuz e4m3fn e4m3fnuz e5m2 e5m2fnuz e8m0fnu".split()
_NARROW_FLOATS = {4: DTYPES["bf16"], **{7 + i: DTYPES[f"f8{x}"] for i, x in enumerate(_FLOAT8)}}
_DTYPES_BY_CODE = {
    (code, 8 * dtype.itemsize, 1): dtype
    for code, dtype in (
        *((_NUMPYS_CODES[x.kind], x) for x in DTYPES.values() if x.isbuiltin == 1),
        *_NARROW_FLOATS.items(),
    )
}

# Where a capsule's contents have their `DLTensor`: in the newer form, after a header.
_TENSOR_OFFSETS = {b"dltensor": 0, b"dltensor_versioned": 32}
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_address = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Tensor(ctypes.Structure):
    """The start of DLPack's `DLTensor`."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("dtype_code", ctypes.c_uint8),
        ("dtype_bits", ctypes.c_uint8),
        ("dtype_lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
    )

    @staticmethod
    def of(capsule: Any) -> "_Tensor":
        """That of a capsule, in the capsule's own memory."""
        name = _capsule_name(capsule)
        return _Tensor.from_address(_capsule_address(capsule, name) + _TENSOR_OFFSETS[name])

    @property
    def type(self) -> ArrayType | None:
        """Its shape and dtype, if plax has that dtype."""
        dtype = _DTYPES_BY_CODE.get((self.dtype_code, self.dtype_bits, self.dtype_lanes))
        return None if dtype is None else ArrayType(tuple(self.shape[: self.ndim]), dtype)

    @property
    def is_row_major(self) -> bool:
        shape = self.shape[: self.ndim]
        return not self.strides or all(
            size == 1 or self.strides[i] == math.prod(shape[i + 1 :])
            for i, size in enumerate(shape)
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
    if kind == _CUDA_MANAGED_KIND:
        kind = _DEVICE_KINDS["cuda"]
    for backend, own in _DEVICE_KINDS.items():
        with contextlib.suppress(PlatformError):
            for device in devices(backend) if own == kind else ():
                if device.is_local and address_of(device) == (kind, number):
                    return device
    raise BufferError(f"plax has no device that DLPack calls {address}.\nUse the CPU, {_HOST}.")


def export(contents: NDArray, device: Device, stream: Any, max_version: Any) -> Any:
    """A capsule that owns a copy of `contents` on `device`."""
    if contents.dtype in SUB_BYTE:
        raise BufferError(f"plax does not pack {contents.dtype} for DLPack.\nConvert it first.")
    if max_version and max_version[0] >= 1 and device.backend == "cpu" and _NUMPY_HAS_VERSIONS:
        # Only the newer form says that the copy may be written to, and jaxlib does not make it.
        codes = [code for code, dtype in _NARROW_FLOATS.items() if dtype == contents.dtype]
        plain = np.asarray(contents.view(f"u{contents.itemsize}") if codes else contents, order="C")
        capsule = plain.__dlpack__(max_version=max_version, copy=True)
        if codes:
            _Tensor.of(capsule).dtype_code = codes[0]
        return capsule
    return export_buffer(buffers.put(contents, device), stream)


def export_buffer(buffer: buffers.Buffer, stream: Any) -> Any:
    """A capsule that takes over `buffer`, which nothing else may use."""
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
        tensor = _Tensor.of(capsule)
        if (code := tensor.dtype_code) not in (*_NUMPYS_CODES.values(), *_NARROW_FLOATS):
            raise BufferError(f"plax has no dtype with DLPack's code {code}.\nConvert it first.")
        if code in _NARROW_FLOATS:
            self.dtype, tensor.dtype_code = _NARROW_FLOATS[code], _UNSIGNED
        return capsule


def read(source: Any) -> NDArray:
    """A copy of the contents of anything that has `__dlpack__`."""
    adapter: Any = _ForNumPy(source)
    contents = np.array(np.from_dlpack(adapter), order="C")
    return contents if adapter.dtype is None else contents.view(adapter.dtype)


def read_on_gpu(source: Any, device: Device) -> tuple[buffers.Buffer, ArrayType] | None:
    """A copy of another library's array, made on the GPU `device` that holds it, and its type.

    None if XLA cannot read that memory as it lies: with gaps, transposed or unaligned.
    """
    stream = None
    with contextlib.suppress(RuntimeError):  # not every plugin has streams
        stream = device.handle.get_stream_for_external_ready_events()
    try:
        capsule = source.__dlpack__(stream=stream)
        tensor = _Tensor.of(capsule)
        if (type := tensor.type) is None or not tensor.is_row_major:
            return None
        view = core.dlpack_managed_tensor_to_buffer(capsule, device.handle, stream)
    except (BufferError, RuntimeError):
        return None
    buffer = buffers.copy(view, type, device)
    buffers.wait(buffer)  # as the other library may write to its array once this returns
    return buffer, type
