"""Scalar types, and questions about dtypes."""

from typing import Any

import ml_dtypes
import numpy as np

from plax._array import Array
from plax._boundary import public
from plax._dtypes import PYTHON_KINDS, DTypeLike, as_dtype
from plax._entry import from_number
from plax._promotion import result_dtype
from plax.errors import ArgumentError
from plax.numpy._creation import asarray
from txpr.types import DTYPES, DType

__all__ = [
    "bfloat16",
    "bool_",
    "complex64",
    "complex128",
    "finfo",
    "float16",
    "float32",
    "float64",
    "iinfo",
    "int8",
    "int16",
    "int32",
    "int64",
    "issubdtype",
    "result_type",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
]


class ScalarType(type):
    """A name for a dtype. Calling it makes an array, as `float32(1)` does."""

    dtype: DType

    def __call__(cls, value: Any) -> Array:
        return asarray(value, cls.dtype)

    def __eq__(cls, other: object) -> bool:
        return (
            cls is other
            or other is cls.dtype.type
            or (isinstance(other, np.dtype) and other == cls.dtype)
        )

    def __hash__(cls) -> int:
        return hash(cls.dtype.type)

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, cls.dtype.type)


def _scalar_type(short_name: str) -> Any:
    dtype = DTYPES[short_name]
    name = "bool_" if short_name == "bool" else dtype.name
    return ScalarType(name, (), {"dtype": dtype, "__module__": "plax.numpy"})


bool_ = _scalar_type("bool")
int8, int16, int32, int64 = map(_scalar_type, ("i8", "i16", "i32", "i64"))
uint8, uint16, uint32, uint64 = map(_scalar_type, ("u8", "u16", "u32", "u64"))
bfloat16, float16, float32, float64 = map(_scalar_type, ("bf16", "f16", "f32", "f64"))
complex64, complex128 = map(_scalar_type, ("c64", "c128"))


def _dtype_of(value: Any) -> DType:
    return as_dtype(value.dtype if isinstance(value, Array | np.ndarray | np.generic) else value)


@public
def finfo(dtype: DTypeLike) -> Any:
    """The limits of a floating dtype, or of an array's."""
    return ml_dtypes.finfo(_dtype_of(dtype))


@public
def iinfo(int_type: DTypeLike) -> Any:
    """The limits of an integer dtype, or of an array's."""
    return np.iinfo(_dtype_of(int_type))


@public
def issubdtype(arg1: DTypeLike, arg2: DTypeLike) -> bool:
    """Whether a dtype is `arg2` or of its sort, such as `floating`, of which bfloat16 is one."""
    if arg1 in (bfloat16, "bfloat16"):
        return arg2 in (np.floating, np.inexact, np.number, np.generic) or np.issubdtype(arg1, arg2)
    return np.issubdtype(arg1, arg2)


@public
def result_type(*args: Any) -> DType:
    """The dtype in which arithmetic on these arrays, numbers or dtypes is done."""

    def operand(value: Any) -> Any:
        if isinstance(value, type) and value in PYTHON_KINDS:
            return value()
        is_dtype = isinstance(value, type | np.dtype | str)
        return from_number(0, as_dtype(value), False) if is_dtype else value

    if not args:
        raise ArgumentError("result_type: needs at least one array, number or dtype.")
    return result_dtype("result_type", [operand(value) for value in args])[0]
