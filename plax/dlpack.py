"""Taking arrays from other libraries by DLPack. They take ours through `Array.__dlpack__`."""

from typing import Any

from lowering.runtime import dlpack
from lowering.runtime.client import default_device
from plax._array import Array, alias, from_host
from plax._boundary import public
from plax._dtypes import DTypeLike, as_dtype
from plax._placement import placed
from plax.errors import ArgumentError
from plax.numpy._creation import asarray
from txpr.types import KEY

__all__ = ["from_dlpack", "is_supported_dtype"]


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


@public
def is_supported_dtype(dtype: DTypeLike) -> bool:
    """Whether arrays of a dtype can be exchanged: all but random keys can."""
    return as_dtype(dtype) != KEY
