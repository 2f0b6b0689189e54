"""What needs no function: NumPy's constants and abstract types, and the array class."""

from numpy import (
    complexfloating,
    dtype,
    e,
    floating,
    inexact,
    inf,
    integer,
    nan,
    newaxis,
    number,
    pi,
)

from plax._array import Array
from plax.numpy._dtypes import bool_ as bool

__all__ = [
    "bool",
    "complexfloating",
    "dtype",
    "e",
    "floating",
    "inexact",
    "inf",
    "integer",
    "nan",
    "ndarray",
    "newaxis",
    "number",
    "pi",
]

ndarray = Array
