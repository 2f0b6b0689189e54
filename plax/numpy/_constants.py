"""The constants and abstract scalar types that are NumPy's own, and `ndarray`."""

from numpy import (
    character,
    complexfloating,
    dtype,
    e,
    euler_gamma,
    flexible,
    floating,
    generic,
    inexact,
    inf,
    integer,
    iterable,
    nan,
    newaxis,
    number,
    object_,
    pi,
    signedinteger,
    unsignedinteger,
)
from numpy.exceptions import ComplexWarning

from plax._core.array import Array
from plax.numpy._scalar_types import bool_ as bool

__all__ = [
    "ComplexWarning",
    "bool",
    "character",
    "complexfloating",
    "dtype",
    "e",
    "euler_gamma",
    "flexible",
    "floating",
    "generic",
    "inexact",
    "inf",
    "integer",
    "iterable",
    "nan",
    "ndarray",
    "newaxis",
    "number",
    "object_",
    "pi",
    "signedinteger",
    "unsignedinteger",
]

ndarray = Array
