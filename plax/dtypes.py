"""Questions about dtypes, random keys' included."""

from typing import Any

import ml_dtypes

from plax._base.tracebacks import public
from plax._core.dtypes import PYTHON_KINDS, DTypeLike, as_dtype, default, float0, is_wide
from plax._core.promotion import promotion_of
from plax.errors import DTypeError
from plax.numpy._dtypes import extended, finfo, iinfo, issubdtype
from txpr.types import KEY, KINDS, DType, prng_key

__all__ = [
    "TypePromotionError", "bfloat16", "canonicalize_dtype", "extended", "finfo", "float0", "iinfo",
    "issubdtype", "itemsize_bits", "prng_key", "result_type", "scalar_type_of",
]  # fmt: skip

bfloat16 = ml_dtypes.bfloat16
TypePromotionError = DTypeError


@public
def canonicalize_dtype(dtype: DTypeLike, allow_extended_dtype: bool = False) -> DType:
    """The dtype that NumPy data of `dtype` takes on entry: at most 32 bits, unless `enable_x64`."""
    if dtype == float0:
        return float0
    named = as_dtype(dtype)
    if named == KEY and not allow_extended_dtype:
        raise DTypeError("canonicalize_dtype: got a key's dtype.\nPass allow_extended_dtype=True.")
    return default(KINDS[named]) if is_wide(named) else named


@public
def result_type(*args: Any, return_weak_type_flag: bool = False) -> Any:
    """As `plax.numpy.result_type`; with the flag, also whether the result is weak."""
    dtype, weak = promotion_of(args)
    return (dtype, weak) if return_weak_type_flag else dtype


@public
def itemsize_bits(dtype: DTypeLike) -> int:
    """The number of bits in one element."""
    return 8 * as_dtype(dtype).itemsize


@public
def scalar_type_of(x: Any) -> type:
    """The Python type of the elements of `x`: bool, int, float or complex."""
    kind = KINDS[result_type(x)].replace("u", "i")
    if kind == "k":
        raise DTypeError("scalar_type_of: a key is no number.\nGet its own with random.key_data.")
    return next(python_type for python_type, own in PYTHON_KINDS.items() if own == kind)
