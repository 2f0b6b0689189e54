"""Arrays from bytes, text, files and other libraries, and arrays as text."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy import get_printoptions, printoptions, set_printoptions

from plax._array import Array
from plax._boundary import public
from plax._devices import from_numpy
from plax._dtypes import PYTHON_KINDS, DTypeLike, as_dtype
from plax.dlpack import from_dlpack
from plax.numpy._creation import asarray
from txpr.types import DTYPES

__all__ = [
    "array_repr", "array_str", "from_dlpack", "frombuffer", "fromfile", "fromiter", "fromstring",
    "get_printoptions", "load", "printoptions", "save", "savez", "set_printoptions",
]  # fmt: skip

array_repr, array_str, save, savez = np.array_repr, np.array_str, np.save, np.savez


def _read(data: Any, dtype: DTypeLike) -> Array:
    """Data that was read as `dtype`. Python's `float` means 64 bits there, and the default here."""
    return asarray(data) if isinstance(dtype, type) and dtype in PYTHON_KINDS else from_numpy(data)


@public
def frombuffer(buffer: Any, dtype: DTypeLike = float, count: int = -1, offset: int = 0) -> Array:
    """A copy of the numbers in some bytes, as a vector."""
    return _read(np.frombuffer(buffer, dtype, count, offset), dtype)


@public
def fromfile(
    file: Any, dtype: DTypeLike = float, count: int = -1, sep: str = "", offset: int = 0
) -> Array:
    """The numbers in a file, as a vector. Under `jit`, the file is read only while tracing."""
    return _read(np.fromfile(file, dtype, count, sep, offset), dtype)


@public
def fromstring(string: str, dtype: DTypeLike = float, count: int = -1, *, sep: str) -> Array:
    """The numbers in a text, between which `sep` stands."""
    return _read(np.fromstring(string, dtype, count, sep=sep), dtype)


@public
def fromiter(iter: Iterable[Any], dtype: DTypeLike, count: int = -1) -> Array:
    """The numbers that an iterable gives. Under `jit`, it is read only while tracing."""
    return from_numpy(np.fromiter(iter, as_dtype(dtype), count))


@public
def load(file: Any, *args: Any, **kwargs: Any) -> Any:
    """As `numpy.load`. One array enters as all NumPy data does; an archive stays NumPy's."""
    loaded = np.load(file, *args, **kwargs)
    if not isinstance(loaded, np.ndarray):
        return loaded
    # NumPy's format has no name for bfloat16, and stores it as pairs of bytes.
    return asarray(loaded.view(DTYPES["bf16"]) if loaded.dtype == "V2" else loaded)
