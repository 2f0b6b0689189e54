"""jaxlib itself, and every difference between its versions 0.10.2 and 0.12.1.

All that plax uses of jaxlib is private to it, so the rest of the runtime imports it from here.
"""

import ctypes
import os
from typing import Any

import numpy as np

from txpr.types import SUB_BYTE, ArrayType, NDArray

# Read when the library loads. Without it, making a client writes to standard error.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "1")

from jaxlib import _jax, version, xla_client

__all__ = ["BUILD", "VERSION", "core", "xla"]

core: Any = _jax
xla: Any = xla_client
VERSION = tuple(int(part) for part in version.__version__.split(".")[:3] if part.isdecimal())
BUILD = version.__version__, version._git_hash

# Before 0.11, a result handler checks its arrays against Python classes of jax.
HANDLER_OPTIONS: dict[str, Any] = {"_skip_checks": True} if VERSION < (0, 11) else {}

# Before 0.12, the CPU's library kernel for long reductions drops NaN in `max` and `min`: in the
# reduction's own, and in elementwise ones that it has fused.
CPU_LIBRARY_DROPS_NAN = VERSION < (0, 12)

# Whether JAX asks cuDNN for the gradient by attention's bias even where that is only a mask.
ALWAYS_DIFFERENTIATES_BIAS = VERSION < (0, 11, 2)

_capsule_pointer = ctypes.PYFUNCTYPE(
    ctypes.POINTER(ctypes.c_void_p), ctypes.py_object, ctypes.c_char_p
)(("PyCapsule_GetPointer", ctypes.pythonapi))


def read_block(buffer: Any) -> NDArray:
    """The contents of a buffer on one device. jaxlib imports jax for this, if it is installed."""
    block: NDArray = buffer._single_device_array_to_np_array_did_copy()[0]
    return block


def address_of(buffer: Any) -> int:
    """Where the elements of a ready buffer are. Its `unsafe_buffer_pointer` would import jax."""
    capsule = core.buffer_to_dlpack_managed_tensor(buffer)
    address: int = _capsule_pointer(capsule, b"dltensor")[0]  # with which a DLPack tensor starts
    return address


def read_buffer(buffer: Any, type: ArrayType, is_on_cpu: bool) -> NDArray:
    """The contents, perhaps as a view, of a ready buffer that each of its devices holds whole.

    On the CPU, that does not import jax, unless an element has less than a byte.
    """
    result: NDArray
    if VERSION >= (0, 11):
        result = buffer._to_np_array_did_copy()[0]
    elif not is_on_cpu or type.dtype in SUB_BYTE:  # which has to be unpacked
        result = read_block(buffer)
    elif type.dtype.isbuiltin == 1 and len(buffer._sharding._internal_device_list) == 1:
        result = np.asarray(memoryview(buffer))
    else:  # the buffer protocol has no bfloat16
        result = np.empty(type.shape, type.dtype)
        ctypes.memmove(result.ctypes.data, address_of(buffer), type.nbytes)
    return result.view(type.dtype)
