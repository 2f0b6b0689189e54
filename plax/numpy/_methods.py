"""The operators and methods of `Array`, which are the functions of this package."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from plax import _conversions
from plax._array import Array
from plax._boundary import hide_our_frames, public
from plax._dtypes import DTypeLike, as_dtype
from plax._promotion import cast
from plax.errors import ShapeError
from plax.numpy import (
    _arithmetic,
    _assignment,
    _creation,
    _indexing,
    _logic,
    _products,
    _reductions,
    _shapes,
)

_OPERANDS = (Array, int, float, complex, np.ndarray, np.generic, list, tuple)


def _operator(
    function: Callable[..., Array], reflected: bool = False
) -> Callable[[Array, Any], Any]:
    direct = function.__wrapped__  # type: ignore[attr-defined]

    def method(self: Array, other: Any) -> Any:
        if not isinstance(other, _OPERANDS) and not hasattr(other, "__array__"):
            return NotImplemented
        try:
            return direct(other, self) if reflected else direct(self, other)
        except Exception as error:
            hide_our_frames(error)
            raise

    return method


def _length(x: Array) -> int:
    if x.ndim == 0:
        raise ShapeError(f"a scalar {x._type} has no length, and cannot be iterated over.")
    return x.shape[0]


def _iterate(x: Array) -> Iterator[Array]:
    return map(x.__getitem__, range(_length(x)))


def _astype(x: Array, dtype: DTypeLike) -> Array:
    """Convert to another dtype. Floats saturate on the way to integers, and NaN becomes 0."""
    return cast(x, as_dtype(dtype))


def _reshape(x: Array, *shape: Any) -> Array:
    """The same elements in another shape, given as a tuple or as several sizes."""
    return _shapes.reshape(x, shape[0] if len(shape) == 1 else shape)


def _transpose(x: Array, *axes: Any) -> Array:
    """Permute the axes, given as a tuple or one by one; by default, reverse them."""
    return _shapes.transpose(x, axes[0] if len(axes) == 1 else axes or None)


def _copy(x: Array, memo: Any = None) -> Array:
    """An equal array that outlives the donation of this one."""
    return _creation.array(x)


_BINARY = {
    "add": _arithmetic.add,
    "sub": _arithmetic.subtract,
    "mul": _arithmetic.multiply,
    "truediv": _arithmetic.divide,
    "floordiv": _arithmetic.floor_divide,
    "mod": _arithmetic.remainder,
    "pow": _arithmetic.power,
    "matmul": _products.matmul,
    "and": _arithmetic.bitwise_and,
    "or": _arithmetic.bitwise_or,
    "xor": _arithmetic.bitwise_xor,
    "lshift": _arithmetic.left_shift,
    "rshift": _arithmetic.right_shift,
}
_COMPARISONS = {
    "eq": _logic.equal,
    "ne": _logic.not_equal,
    "lt": _logic.less,
    "le": _logic.less_equal,
    "gt": _logic.greater,
    "ge": _logic.greater_equal,
}
_METHODS: dict[str, Callable[..., Any]] = {
    "__neg__": _arithmetic.negative,
    "__pos__": lambda x: x,
    "__abs__": _arithmetic.absolute,
    "__invert__": _arithmetic.invert,
    "__round__": lambda x, digits=None: _arithmetic.round(x, digits or 0).astype(
        int if digits is None else x.dtype
    ),
    "__divmod__": lambda x, y: (x // y, x % y),
    "__len__": _length,
    "__iter__": _iterate,
    "__getitem__": _assignment.get_item,
    "__setitem__": _assignment.set_item,
    "__bool__": _conversions.to_bool,
    "__index__": _conversions.to_index,
    "__int__": _conversions.to_int,
    "__float__": _conversions.to_float,
    "__complex__": _conversions.to_complex,
    "__array__": _conversions.to_ndarray,
    "__repr__": _conversions.to_repr,
    "__str__": _conversions.to_str,
    "__format__": _conversions.to_format,
    "__reduce__": _conversions.reduce_for_pickle,
    "__copy__": _copy,
    "__deepcopy__": _copy,
    "astype": _astype,
    "block_until_ready": _conversions.block_until_ready,
    "clip": _arithmetic.clip,
    "copy": _copy,
    "dot": _products.dot,
    "flatten": _shapes.ravel,
    "item": _conversions.item,
    "ravel": _shapes.ravel,
    "reshape": _reshape,
    "round": _arithmetic.round,
    "squeeze": _shapes.squeeze,
    "swapaxes": _shapes.swapaxes,
    "take": _indexing.take,
    "to_numpy": _conversions.to_numpy,
    "tolist": _conversions.tolist,
    "transpose": _transpose,
    **{
        name: getattr(_reductions, name)
        for name in "all any argmax argmin max mean min prod std sum var".split()
    },
}
_PROPERTIES: dict[str, Callable[[Array], Any]] = {
    "T": _shapes.transpose,
    "mT": lambda x: _shapes.swapaxes(x, -1, -2),
    "at": _indexing.At,
    "real": _arithmetic.real,
    "imag": _arithmetic.imag,
}


def install() -> None:
    members: dict[str, Any] = {"__hash__": None}
    for name, function in {**_BINARY, **_COMPARISONS}.items():
        members[f"__{name}__"] = _operator(function)
    for name, function in _BINARY.items():
        members[f"__r{name}__"] = _operator(function, reflected=True)
    members.update(
        {name: f if hasattr(f, "__wrapped__") else public(f) for name, f in _METHODS.items()}
    )
    members.update({name: property(getter) for name, getter in _PROPERTIES.items()})
    for name, member in members.items():
        setattr(Array, name, member)
