"""Arrays from bytes, text, files and other libraries, and arrays as text."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy import get_printoptions, printoptions, set_printoptions

from lowering.runtime import dlpack
from lowering.runtime.client import Device
from lowering.runtime.sharding import Sharding
from plax._base.tracebacks import public
from plax._core.array import Array, alias, from_host
from plax._core.coercion import from_other_library
from plax._core.dtypes import PYTHON_KINDS, DTypeLike, as_dtype
from plax._sharding.keywords import placed
from plax._sharding.transfers import from_numpy
from plax.errors import ArgumentError, DTypeError
from plax.numpy._creation import asarray
from txpr.types import DTYPES

__all__ = [
    "array_repr", "array_str", "from_dlpack", "frombuffer", "fromfile", "fromiter", "fromstring",
    "get_printoptions", "load", "printoptions", "save", "savez", "set_printoptions",
]  # fmt: skip

array_repr, array_str, save, savez = np.array_repr, np.array_str, np.save, np.savez


def _read(data: Any, dtype: DTypeLike) -> Array:
    """NumPy's `data` as an array. It keeps its dtype, unless that was given as a Python type."""
    return asarray(data) if isinstance(dtype, type) and dtype in PYTHON_KINDS else from_numpy(data)


@public
def frombuffer(buffer: Any, dtype: DTypeLike = float, count: int = -1, offset: int = 0) -> Array:
    """Read raw bytes as a vector of numbers. They are copied.

    Args:
        buffer: An object with the buffer protocol, such as `bytes`.
        dtype: The dtype in which the numbers are stored. The default, Python's `float`, reads
            float64 and gives the default floating dtype. A dtype that is named, such as "float64",
            is kept.
        count: How many numbers to read, or -1 for all.
        offset: How many bytes to skip first.

    Returns:
        A vector of the numbers.

    Examples:
        >>> import plax.numpy as np
        >>> np.frombuffer(bytes([1, 2, 255]), np.uint8)
        Array([  1,   2, 255], dtype=uint8)
    """
    return _read(np.frombuffer(buffer, dtype, count, offset), dtype)


@public
def fromfile(
    file: Any, dtype: DTypeLike = float, count: int = -1, sep: str = "", offset: int = 0
) -> Array:
    """Read a vector of numbers from a file of raw bytes or of text.

    Under `jit`, the file is read only while the function is traced.

    Args:
        file: A path or an open file.
        dtype: The dtype in which the numbers are stored. The default, Python's `float`, reads
            float64 and gives the default floating dtype. A dtype that is named, such as "float64",
            is kept.
        count: How many numbers to read, or -1 for all.
        sep: What stands between the numbers of a text file. An empty string means raw bytes.
        offset: How many bytes to skip first, in a file of raw bytes.

    Returns:
        A vector of the numbers.
    """
    return _read(np.fromfile(file, dtype, count, sep, offset), dtype)


@public
def fromstring(string: str, dtype: DTypeLike = float, count: int = -1, *, sep: str) -> Array:
    """Read a vector of numbers from text.

    Args:
        string: The text.
        dtype: The dtype of the result. Python's `float` and `int` mean the default dtypes.
        count: How many numbers to read, or -1 for all.
        sep: What stands between the numbers. Whitespace around it is ignored.

    Returns:
        A vector of the numbers.

    Examples:
        >>> import plax.numpy as np
        >>> np.fromstring("1, 2, 3", int, sep=",")
        Array([1, 2, 3], dtype=int32)
    """
    return _read(np.fromstring(string, dtype, count, sep=sep), dtype)


@public
def fromiter(iter: Iterable[Any], dtype: DTypeLike, count: int = -1) -> Array:
    """Collect the numbers that an iterable gives into a vector.

    Args:
        iter: An iterable of numbers that are not traced. Under `jit`, it is read only while the
            function is traced.
        dtype: The dtype of the result. Python's `float` and `int` mean the default dtypes.
        count: How many numbers to read, or -1 for all.

    Returns:
        A vector of the numbers.
    """
    return from_numpy(np.fromiter(iter, as_dtype(dtype), count))


@public
def load(file: Any, *args: Any, **kwargs: Any) -> Any:
    """Read a file that `save` or `savez` wrote. For a pytree of arrays, see `plax.load`.

    Args:
        file: A path, or a file that is open for reading bytes.
        *args, **kwargs: Passed on to `numpy.load`, such as `allow_pickle`.

    Returns:
        For a `.npy` file, a plax array. As with `asarray`, 64 bits narrow to 32; bfloat16 is
        restored. For a `.npz` file, NumPy's own archive of NumPy arrays.
    """
    loaded = np.load(file, *args, **kwargs)
    if not isinstance(loaded, np.ndarray):
        return loaded
    if loaded.dtype == "V1":
        raise DTypeError(
            "load: the file has bytes without a dtype, as NumPy stores float8 and int4.\n"
            "Read them with NumPy's load(file).view(dtype), or store them with plax.save."
        )
    # NumPy's format has no name for bfloat16, and stores it as pairs of bytes.
    return asarray(loaded.view(DTYPES["bf16"]) if loaded.dtype == "V2" else loaded)


# The Array API standard asks for the built-in class from which each of these derives.
class _NoProtocolError(ArgumentError, AttributeError):
    pass


class _MustCopyError(ArgumentError, BufferError):
    pass


@public
def from_dlpack(
    external_array: Any, device: Device | Sharding | None = None, copy: bool | None = None
) -> Array:
    """Copy an array of another library, such as PyTorch or JAX, through the DLPack protocol.

    Args:
        external_array: An object with `__dlpack__` and `__dlpack_device__`.
        device: The device or sharding to put the result on. By default, the device of the original.
        copy: None or True. False is a `BufferError` for all but a plax array, as memory is never
            shared with another library.

    Returns:
        An array with exactly the dtype of the original, even if that has 64 bits.

    Examples:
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
    try:
        x = from_other_library(external_array, dlpack.device_at(external_array.__dlpack_device__()))
    except BufferError:
        if device is None:
            raise
        x = from_host(dlpack.read(external_array))  # from a device on which plax does not run
    return placed(x, "from_dlpack", device)
