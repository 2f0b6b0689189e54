"""Taking arrays from other libraries by DLPack. They take ours through `Array.__dlpack__`."""

from plax._base.tracebacks import public
from plax._core.dtypes import DTypeLike, as_dtype
from plax.numpy._exchange import from_dlpack
from txpr.types import GENERATORS, SUB_BYTE

__all__ = ["from_dlpack", "is_supported_dtype"]


@public
def is_supported_dtype(dtype: DTypeLike) -> bool:
    """Whether arrays of a dtype can be exchanged by DLPack.

    Args:
        dtype: A dtype, its name, or a Python type such as `float`.

    Returns:
        True for every dtype of plax but that of random keys. The other library may have fewer.
    """
    return as_dtype(dtype) not in {*GENERATORS, *SUB_BYTE}
