"""Making native kernels known to XLA."""

import ctypes
import os
from typing import Any

from lowering.runtime.bindings.versions import xla

_new_capsule = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
)(("PyCapsule_New", ctypes.pythonapi))
_XLA_NAMES = {"cuda": "CUDA", "rocm": "ROCM"}


def include_dir() -> str:
    """The folder of XLA's C headers, against which a kernel is compiled."""
    return os.path.join(os.path.dirname(xla.__file__), "include")


def capsule(function: Any) -> Any:
    """A function of a `ctypes` library, as XLA takes it."""
    return _new_capsule(function, None, None)


def register(name: str, handler: Any, platform: str) -> None:
    """Let custom calls of `name` on `platform` run the kernel in the capsule `handler`."""
    xla.register_custom_call_target(
        name, handler, _XLA_NAMES.get(platform, platform), api_version=1
    )
