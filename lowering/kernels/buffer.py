"""Letting a class that is written in Python be a buffer, which Python itself does from 3.12 on."""

import contextlib
import ctypes
import sys

from lowering.kernels.library import Library, library
from txpr.errors import ArgumentError


def buffer_base() -> type:
    """The base for a class whose method `__buffer__` is to serve `memoryview`.

    On Python 3.11 without the native library there is none, and this is `object`.
    """
    with contextlib.suppress(ArgumentError):  # the first compilation reports a wrong PLAX_KERNELS
        if sys.version_info < (3, 12) and isinstance(loaded := library(), Library):
            base: type = ctypes.PYFUNCTYPE(ctypes.py_object)(("plax_buffer_base", loaded.handle))()
            return base
    return object
