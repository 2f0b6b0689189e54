"""Arrays from bytes, text, files and other libraries, and arrays as text."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy import get_printoptions, printoptions, set_printoptions

from lowering.runtime import dlpack
from lowering.runtime.client import default_device
from plax._base.tracebacks import public
from plax._core.array import Array, alias, from_host
from plax._core.dtypes import PYTHON_KINDS, DTypeLike, as_dtype
from plax._sharding.devices import from_numpy
from plax._sharding.keywords import placed
from plax.errors import ArgumentError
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


# The array API's standard asks for the second class of each.
class _NoProtocolError(ArgumentError, AttributeError):
    pass


class _MustCopyError(ArgumentError, BufferError):
    pass


@public
def from_dlpack(external_array: Any, device: Any = None, copy: bool | None = None) -> Array:
    """A copy of another library's array with exactly its dtype, on its device or on `device`.

    >>> import numpy, plax.numpy as np
    >>> np.from_dlpack(numpy.array([0.1]))
    Array([0.1], dtype=float64)
    """
    if type(external_array) is Array:
        return asarray(alias(external_array, False), copy=copy, device=device)
    if not hasattr(external_array, "__dlpack__"):
        raise _NoProtocolError(
            f"from_dlpack: {type(external_array).__name__} has no __dlpack__.\n"
            "Pass the array itself, or use plax.numpy.asarray."
        )
    if copy is False:
        raise _MustCopyError(
            "from_dlpack: the other library could change shared memory, so plax copies.\n"
            "Leave copy as None."
        )
    if device is None:
        home = dlpack.device_at(external_array.__dlpack_device__())
        device = None if home is default_device() else home
    return placed(from_host(dlpack.read(external_array)), "from_dlpack", device)
