"""Scalar types, and questions about dtypes."""

from typing import Any

import ml_dtypes
import numpy as np

from plax._base.options import options
from plax._base.tracebacks import public
from plax._core.array import Array
from plax._core.dtypes import (
    PYTHON_KINDS,
    DTypeLike,
    as_dtype,
    default,
    promote_dtypes,
)
from plax._core.promotion import promotion_of
from plax.errors import ArgumentError, DTypeError
from plax.numpy._creation import asarray
from txpr.types import DTYPES, INEXACT, INTEGER, KEY, KINDS, DType, prng_key

__all__ = [
    "bfloat16", "bool_", "can_cast", "cdouble", "complex64", "complex128", "complex_", "csingle",
    "double", "finfo", "float8_e3m4", "float8_e4m3", "float8_e4m3b11fnuz", "float8_e4m3fn",
    "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float16", "float32", "float64", "float_",
    "iinfo", "int8", "int16", "int32", "int64", "int_", "iscomplexobj", "isdtype", "isrealobj",
    "isscalar", "issubdtype", "promote_types", "result_type", "single", "uint", "uint8", "uint16",
    "uint32", "uint64",
]  # fmt: skip


class ScalarType(type):
    """A name for a dtype. Calling it makes an array, as `float32(1)` does."""

    _names: str  # a dtype, or a kind whose default is meant

    @property
    def dtype(cls) -> DType:
        return DTYPES[cls._names] if cls._names in DTYPES else default(cls._names)

    def __call__(cls, value: Any) -> Array:
        return asarray(value, cls.dtype)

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


def _scalar_type(names: str, name: str = "") -> Any:
    members = {"_names": names, "__module__": "plax.numpy"}
    return ScalarType(name or DTYPES[names].name, (), members)


bool_ = _scalar_type("bool", "bool_")
int8, int16, int32, int64 = map(_scalar_type, ("i8", "i16", "i32", "i64"))
uint8, uint16, uint32, uint64 = map(_scalar_type, ("u8", "u16", "u32", "u64"))
bfloat16, float16, float32, float64 = map(_scalar_type, ("bf16", "f16", "f32", "f64"))
complex64, complex128 = map(_scalar_type, ("c64", "c128"))
float8_e3m4 = _scalar_type("f8e3m4")
float8_e4m3 = _scalar_type("f8e4m3")
float8_e4m3fn = _scalar_type("f8e4m3fn")
float8_e4m3fnuz = _scalar_type("f8e4m3fnuz")
float8_e4m3b11fnuz = _scalar_type("f8e4m3b11fnuz")
float8_e5m2 = _scalar_type("f8e5m2")
float8_e5m2fnuz = _scalar_type("f8e5m2fnuz")
single, double, csingle, cdouble = float32, float64, complex64, complex128
# These have the default width.
int_, uint, float_, complex_ = map(_scalar_type, "iufc", ("int_", "uint", "float_", "complex_"))


class extended(np.generic):  # noqa: N801
    """The abstract type of the dtypes that are not numbers, such as that of random keys."""


# The kinds of dtype that each abstract type, and each of the Array API's words, stands for.
_ABSTRACT: dict[Any, str] = {
    np.signedinteger: "i",
    np.unsignedinteger: "u",
    np.integer: "iu",
    np.floating: "f",
    np.complexfloating: "c",
    np.inexact: "fc",
    np.number: "iufc",
    np.flexible: "",
    np.generic: "biufck",
    extended: "k",
}
_WORDS = {
    "bool": "b",
    "signed integer": "i",
    "unsigned integer": "u",
    "integral": "iu",
    "real floating": "f",
    "complex floating": "c",
    "numeric": "iufc",
}


def _dtype_of(value: Any) -> DType:
    """The dtype that `value` is, names or has."""
    if type(value) in PYTHON_KINDS:
        return as_dtype(type(value))
    return as_dtype(value if isinstance(value, type) else getattr(value, "dtype", value))


def _of_kinds(value: Any, kinds: str, name: str, other: str) -> DType:
    # Python's own types have 64 bits, as they do for NumPy and JAX.
    dtype = _dtype_of(np.dtype(value) if isinstance(value, type) else value)
    if KINDS[dtype] not in kinds:
        raise DTypeError(f"{name}: has no limits for {dtype}.\nFor {other}.")
    return dtype


@public
def finfo(dtype: DTypeLike) -> Any:
    """The limits of a floating dtype, or of an array's."""
    return ml_dtypes.finfo(_of_kinds(dtype, INEXACT, "finfo", "an integer dtype, use iinfo"))


@public
def iinfo(int_type: DTypeLike) -> Any:
    """The limits of an integer dtype, or of an array's."""
    return np.iinfo(_of_kinds(int_type, INTEGER, "iinfo", "a floating dtype, use finfo"))


@public
def issubdtype(arg1: DTypeLike, arg2: DTypeLike) -> bool:
    """Whether a dtype is `arg2` or of its sort, such as `floating`, of which bfloat16 is one."""
    if arg1 is prng_key:
        arg1 = KEY
    is_abstract = isinstance(arg1, type) and arg1 in _ABSTRACT
    if isinstance(arg2, type) and arg2 in _ABSTRACT and not is_abstract and np.dtype(arg1) in KINDS:
        return KINDS[np.dtype(arg1)] in _ABSTRACT[arg2]
    return np.issubdtype(arg1, arg2)


@public
def isdtype(dtype: DTypeLike, kind: Any) -> bool:
    """Whether `dtype` is `kind`: a dtype, words such as "real floating", or one of a tuple."""
    if isinstance(kind, tuple):
        return any(isdtype(dtype, one) for one in kind)
    if not isinstance(kind, str):
        return as_dtype(dtype) == as_dtype(kind)
    if kind not in _WORDS:
        raise ArgumentError(f"isdtype: {kind!r} is not a kind.\nUse one of {', '.join(_WORDS)}.")
    return KINDS[as_dtype(dtype)] in _WORDS[kind]


@public
def can_cast(from_: Any, to: DTypeLike, casting: Any = "safe") -> bool:
    """Whether NumPy's rule `casting` allows converting a dtype, or an array's, to another."""
    return np.can_cast(_dtype_of(from_), as_dtype(to), casting)


@public
def promote_types(a: DTypeLike, b: DTypeLike) -> DType:
    """The least dtype to which both promote. Python's own types are weak."""
    pairs = [(as_dtype(x), any(x is weak for weak in (int, float, complex))) for x in (a, b)]
    return promote_dtypes(tuple(pairs), "b", options.enable_x64)[0]


@public
def isscalar(element: Any) -> bool:
    """Whether `element` is a number or an array without axes."""
    return np.isscalar(element) or (isinstance(element, Array | np.ndarray) and element.ndim == 0)


@public
def iscomplexobj(x: Any) -> bool:
    """Whether `x` has a complex dtype, whatever its values."""
    if isinstance(x, list | tuple):
        return any(map(iscomplexobj, x))
    return bool(np.iscomplexobj(x))


@public
def isrealobj(x: Any) -> bool:
    """Whether `x` does not have a complex dtype."""
    return not iscomplexobj(x)


@public
def result_type(*args: Any) -> DType:
    """The dtype in which arithmetic on these arrays, numbers or dtypes is done."""
    return promotion_of(args)[0]
