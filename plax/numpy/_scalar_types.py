"""The scalar types, such as `float32`, which name a dtype and convert values to it."""

from typing import Any

import numpy as np

from plax._core.array import Array
from plax._core.dtypes import default, of_kind
from plax._core.requested_dtypes import narrow, narrows_for_caller
from plax.numpy._creation import asarray
from txpr.types import DTYPES, DType

__all__ = [
    "bfloat16", "bool_", "cdouble", "complex64", "complex128", "complex_", "csingle", "double",
    "float4_e2m1fn", "float8_e3m4", "float8_e4m3", "float8_e4m3b11fnuz", "float8_e4m3fn",
    "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu", "float16", "float32",
    "float64", "float_", "int2", "int4", "int8", "int16", "int32", "int64", "int_", "single",
    "uint", "uint2", "uint4", "uint8", "uint16", "uint32", "uint64",
]  # fmt: skip

_DOCSTRING = """{summary}

    Pass it as a `dtype` argument, or call it to convert a value. Unlike NumPy's scalar types, it
    gives an `Array`.

    Args:
        value: A number, nested sequences of numbers, or an array.
    """


class ScalarType(type):
    """A name for a dtype. Calling it makes an array, as `float32(1)` does."""

    _code: str  # a dtype, or a kind whose default is meant

    @property
    def dtype(cls) -> DType:
        return DTYPES[cls._code] if cls._code in DTYPES else default(cls._code)

    def __call__(cls, value: Any) -> Array:
        return asarray(value, narrow(cls.dtype) if narrows_for_caller(1) else cls.dtype)

    def __eq__(cls, other: object) -> bool:
        return (
            cls is other
            or other is cls.dtype.type
            or (isinstance(other, np.dtype) and other == cls.dtype)
            or (isinstance(other, ScalarType) and other.dtype == cls.dtype)
        )

    def __ne__(cls, other: object) -> bool:
        return not cls == other

    def __hash__(cls) -> int:
        return hash(cls.dtype.type)

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, cls.dtype.type)


def _scalar_type(code: str, name: str = "") -> Any:
    """The scalar type for a dtype's short name, such as "f32", or for a kind, such as "f"."""
    if code in DTYPES:
        summary = f"The dtype {DTYPES[code]}."
    else:
        summary = f"The dtype {of_kind(code, False)}, or {of_kind(code, True)} under `enable_x64`."
    doc = _DOCSTRING.format(summary=summary)
    members = {"_code": code, "__module__": "plax.numpy", "__doc__": doc}
    return ScalarType(name or DTYPES[code].name, (), members)


bool_ = _scalar_type("bool", "bool_")
int2, int4, uint2, uint4 = map(_scalar_type, ("i2", "i4", "u2", "u4"))
int8, int16, int32, int64 = map(_scalar_type, ("i8", "i16", "i32", "i64"))
uint8, uint16, uint32, uint64 = map(_scalar_type, ("u8", "u16", "u32", "u64"))
bfloat16, float16, float32, float64 = map(_scalar_type, ("bf16", "f16", "f32", "f64"))
complex64, complex128 = map(_scalar_type, ("c64", "c128"))
float4_e2m1fn = _scalar_type("f4e2m1fn")
float8_e3m4 = _scalar_type("f8e3m4")
float8_e4m3 = _scalar_type("f8e4m3")
float8_e4m3fn = _scalar_type("f8e4m3fn")
float8_e4m3fnuz = _scalar_type("f8e4m3fnuz")
float8_e4m3b11fnuz = _scalar_type("f8e4m3b11fnuz")
float8_e5m2 = _scalar_type("f8e5m2")
float8_e5m2fnuz = _scalar_type("f8e5m2fnuz")
float8_e8m0fnu = _scalar_type("f8e8m0fnu")
single, double, csingle, cdouble = float32, float64, complex64, complex128
# These have the default width.
int_, uint, float_, complex_ = map(_scalar_type, "iufc", ("int_", "uint", "float_", "complex_"))
