"""Questions about dtypes: their limits, their kinds and how they promote."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np

from plax._base.options import options
from plax._base.tracebacks import public
from plax._core.array import Array
from plax._core.coercion import ARRAY_PROTOCOLS, as_array
from plax._core.dtypes import PYTHON_KINDS, DTypeLike, any_dtype, as_dtype, kind_of, promote_dtypes
from plax._core.promotion import promotion_of
from plax._core.requested_dtypes import narrow, narrows_for_caller
from plax._core.strict_promotion import check_strictly, is_strict_for_caller
from plax.errors import ArgumentError, DTypeError
from txpr.types import ANY, INEXACT, INTEGER, KEY, KINDS, DType, prng_key

__all__ = [
    "can_cast", "finfo", "iinfo", "iscomplexobj", "isdtype", "isrealobj", "isscalar", "issubdtype",
    "promote_types", "result_type",
]  # fmt: skip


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
    """The dtype of `value`, which must be of one of `kinds`. `other` is advice for the error."""
    # Python's own types have 64 bits, as they do for NumPy and JAX.
    if type(value) in PYTHON_KINDS:
        value = as_dtype(type(value))
    dtype = any_dtype(value if isinstance(value, type) else getattr(value, "dtype", value))
    if kind_of(dtype) not in kinds:
        raise DTypeError(f"{name}: has no limits for {dtype}.\nFor {other}.")
    return dtype


@public
def finfo(dtype: DTypeLike) -> Any:
    """The limits of a floating dtype, including bfloat16 and the float8 dtypes.

    Args:
        dtype: A floating dtype, or an array or number of one. A complex dtype stands for that of
            its parts. Python's type `float` means float64 here.

    Returns:
        An object with attributes such as `eps` (the gap above 1), `max`, `min` (the most negative
        number), `smallest_normal`, `bits` and `nmant` (the bits of the mantissa).

    Examples:
        >>> import plax.numpy as np
        >>> print(np.finfo(np.float16).bits, float(np.finfo(np.float16).max))
        16 65504.0
        >>> float(np.finfo(np.ones(3, np.bfloat16)).eps)
        0.0078125
    """
    return ml_dtypes.finfo(_of_kinds(dtype, INEXACT, "finfo", "an integer dtype, use iinfo"))


@public
def iinfo(int_type: DTypeLike) -> Any:
    """The limits of an integer dtype.

    Args:
        int_type: An integer dtype, or an array or number of one. Python's type `int` means int64
            here.

    Returns:
        An object with the attributes `min`, `max`, `bits` and `dtype`.

    Examples:
        >>> import plax.numpy as np
        >>> np.iinfo(np.int8).min, np.iinfo(np.int8).max
        (-128, 127)
    """
    return ml_dtypes.iinfo(_of_kinds(int_type, INTEGER, "iinfo", "a floating dtype, use finfo"))


@public
def issubdtype(arg1: DTypeLike, arg2: DTypeLike) -> bool:
    """Whether a dtype is a given one, or belongs to a family such as `floating` or `integer`.

    Unlike NumPy, it counts bfloat16 and float8 as `floating`, and int4 as an `integer`.

    Args:
        arg1: The dtype to ask about, or a family.
        arg2: A dtype, or one of the families `generic`, `number`, `integer`, `signedinteger`,
            `unsignedinteger`, `inexact`, `floating` and `complexfloating`.

    Returns:
        A Python bool.

    Examples:
        >>> import plax.numpy as np
        >>> np.issubdtype(np.bfloat16, np.floating), np.issubdtype(np.int32, np.inexact)
        (True, False)
    """
    if arg1 is prng_key:
        arg1 = KEY
    is_family = [isinstance(x, type) and x in _ABSTRACT for x in (arg1, arg2)]
    if is_family == [False, True] and (kind := kind_of(np.dtype(arg1))) in ANY:
        return kind in _ABSTRACT[arg2]
    return np.issubdtype(arg1, arg2)


@public
def isdtype(dtype: DTypeLike, kind: Any) -> bool:
    """Whether a dtype is of a kind, in the words of the Array API standard.

    Args:
        dtype: The dtype to ask about.
        kind: A dtype; or "bool", "signed integer", "unsigned integer", "integral", "real floating",
            "complex floating" or "numeric"; or a tuple of these, of which any may match.

    Returns:
        A Python bool.
    """
    if isinstance(kind, tuple):
        return any(isdtype(dtype, one) for one in kind)
    if not isinstance(kind, str):
        return as_dtype(dtype) == as_dtype(kind)
    if kind not in _WORDS:
        raise ArgumentError(f"isdtype: {kind!r} is not a kind.\nUse one of {', '.join(_WORDS)}.")
    return KINDS[as_dtype(dtype)] in _WORDS[kind]


@public
def can_cast(from_: Any, to: DTypeLike, casting: Any = "safe") -> bool:
    """Whether one dtype may be converted to another under one of NumPy's casting rules.

    These are not the rules of promotion: int32 with float32 promotes to float32, but that cast is
    not safe.

    Args:
        from_: A dtype, or an array or number whose dtype is meant.
        to: The dtype to convert to.
        casting: "safe" if every value must be kept, "same_kind" to allow narrowing too, "unsafe" to
            allow anything, and "no" or "equiv" to allow only the same dtype.

    Returns:
        A Python bool.
    """
    return np.can_cast(_dtype_of(from_), as_dtype(to), casting)


@public
def promote_types(a: DTypeLike, b: DTypeLike) -> DType:
    """The dtype in which arithmetic on two dtypes is done.

    Args:
        a, b: Dtypes. Python's `int`, `float` and `complex` are weak, so they yield to any dtype of
            their own kind.

    Returns:
        The least dtype to which both promote. Unlike in NumPy, an integer never widens a float.

    Examples:
        >>> import plax.numpy as np
        >>> np.promote_types(np.int32, np.float16), np.promote_types(np.uint8, np.int8)
        (dtype('float16'), dtype('int16'))
    """
    pairs = [(as_dtype(x), any(x is weak for weak in (int, float, complex))) for x in (a, b)]
    if is_strict_for_caller(2):
        check_strictly("promote_types", pairs)
    return promote_dtypes(tuple(pairs), "b", options.enable_x64)[0]


@public
def isscalar(element: object) -> bool:
    """Whether a value is a scalar. Unlike in NumPy, an array without axes is one.

    Args:
        element: Any object. Python's and NumPy's numbers and strings are scalars.

    Returns:
        A Python bool, which does not depend on traced values.
    """
    if any(getattr(element, protocol, None) for protocol in ARRAY_PROTOCOLS):
        element = as_array(element, "isscalar")
    return np.isscalar(element) or (isinstance(element, Array | np.ndarray) and element.ndim == 0)


@public
def iscomplexobj(x: Any) -> bool:
    """Whether a value has a complex dtype, even if all its imaginary parts are zero.

    Args:
        x: An array, a number, or a list or tuple of those, of which any may be complex.

    Returns:
        A Python bool, which an `if` may test under `jit`.

    Examples:
        >>> import plax.numpy as np
        >>> np.iscomplexobj(np.array([1 + 0j])), np.iscomplexobj(1.0)
        (True, False)
    """
    if isinstance(x, list | tuple):
        return any(map(iscomplexobj, x))
    return bool(np.iscomplexobj(x))


@public
def isrealobj(x: Any) -> bool:
    """Whether a value has a dtype that is not complex.

    Args:
        x: An array, a number, or a list or tuple of those, of which none may be complex.

    Returns:
        A Python bool, which an `if` may test under `jit`.
    """
    return not iscomplexobj(x)


@public
def result_type(*args: Any) -> DType:
    """The dtype in which arithmetic on some operands is done.

    Args:
        *args: One or more arrays, numbers or dtypes. Python's numbers and weak arrays yield to any
            dtype of their own kind.

    Returns:
        The dtype to which they all promote.

    Examples:
        >>> import plax.numpy as np
        >>> np.result_type(np.ones(2, np.float16), 2.0), np.result_type(np.int8, 2.0)
        (dtype('float16'), dtype('float32'))
    """
    dtype, _ = promotion_of(args, is_strict_for_caller(2))
    return np.dtype(narrow(dtype)) if narrows_for_caller(2) else dtype
