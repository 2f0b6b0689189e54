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


def register(name: str, handler: Any, platform: str, api_version: int = 1) -> None:
    """Let custom calls of `name` on `platform` run `handler`: a capsule, or one for each stage."""
    xla.register_custom_call_target(name, handler, _XLA_NAMES.get(platform, platform), api_version)


def register_type(name: str, capsules: Any, platform: str) -> None:
    """Make the type of a kernel's state known on `platform`."""
    xla.register_custom_type(name, capsules, _XLA_NAMES.get(platform, platform))
