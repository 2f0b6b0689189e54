"""Queries about dtypes, including that of random keys."""

from typing import Any

import ml_dtypes

from plax._base.tracebacks import public
from plax._core.dtypes import (
    PYTHON_KINDS,
    DTypeLike,
    any_dtype,
    as_dtype,
    default,
    float0,
    is_wide,
    kind_of,
)
from plax._core.promotion import promotion_of
from plax._core.requested_dtypes import narrow, narrows_for_caller
from plax._core.strict_promotion import is_strict_for_caller
from plax.errors import ArgumentError, DTypeError
from plax.numpy._dtypes import extended, finfo, iinfo, issubdtype
from txpr.types import ANY, FLOAT, GENERATORS, KINDS, REAL, DType, prng_key

__all__ = [
    "TypePromotionError", "bfloat16", "canonicalize_dtype", "extended", "finfo", "float0", "iinfo",
    "issubdtype", "itemsize_bits", "prng_key", "result_type", "scalar_type_of",
]  # fmt: skip

bfloat16 = ml_dtypes.bfloat16
TypePromotionError = DTypeError


@public
def canonicalize_dtype(dtype: DTypeLike, allow_extended_dtype: bool = False) -> DType:
    """The dtype that NumPy data takes when it enters plax: at most 32 bits, unless `enable_x64`.

    Args:
        dtype: A dtype, its name, or a Python type such as `float`.
        allow_extended_dtype: Whether the dtype of random keys is accepted. Otherwise it is an
            error.

    Returns:
        float32 for float64, int32 for int64 and so on, and any narrower dtype as it is. A plax
        array may still have 64 bits, if `dtype=` or `astype` asked for them.
    """
    if dtype == float0:
        return float0
    named = as_dtype(dtype) if dtype is None else any_dtype(dtype)
    if kind_of(named) not in ANY:
        raise DTypeError(f"canonicalize_dtype: {named} is not a dtype of numbers.")
    if named in GENERATORS and not allow_extended_dtype:
        raise DTypeError("canonicalize_dtype: got a key's dtype.\nPass allow_extended_dtype=True.")
    return default(KINDS[named]) if is_wide(named) else named


@public
def result_type(*args: Any, return_weak_type_flag: bool = False) -> Any:
    """The dtype to which operands promote, as for `plax.numpy.result_type`.

    Args:
        *args: Arrays, dtypes and Python numbers. The numbers are weak: they adapt to the rest.
        return_weak_type_flag: Whether to say also if the result is weak.

    Returns:
        The dtype or, with the flag, a pair of the dtype and a bool.
    """
    dtype, weak = promotion_of(args, is_strict_for_caller(2))
    dtype = narrow(dtype) if narrows_for_caller(2) else dtype
    return (dtype, weak) if return_weak_type_flag else dtype


@public
def itemsize_bits(dtype: DTypeLike) -> int:
    """The number of bits that one element takes in memory.

    Args:
        dtype: A dtype, its name, or a Python type such as `float`.

    Returns:
        Eight times its size in bytes, so 8 for bool. Dtypes such as int4, which a device packs,
        have fewer.
    """
    if dtype is None:
        raise ArgumentError("itemsize_bits: needs a dtype, got None.")
    is_pythons = isinstance(dtype, type) and dtype in PYTHON_KINDS
    named = as_dtype(dtype) if is_pythons else any_dtype(dtype)
    if named.itemsize > 1 or (kind := kind_of(named)) not in REAL:
        return 8 * named.itemsize
    return int((finfo if kind == FLOAT else iinfo)(named).bits)


@public
def scalar_type_of(x: Any) -> type:
    """The Python type that corresponds to the elements of an array.

    Args:
        x: An array, a dtype or a Python number. A random key is an error.

    Returns:
        One of `bool`, `int`, `float` and `complex`.
    """
    kind = KINDS[result_type(x)].replace("u", "i")
    if kind == "k":
        raise DTypeError("scalar_type_of: a key is no number.\nGet its own with random.key_data.")
    return next(python_type for python_type, own in PYTHON_KINDS.items() if own == kind)
