"""The operators and methods of `Array`, which are the functions of this package."""

import math
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from plax._base.options import watching
from plax._base.tracebacks import hide_our_frames, public
from plax._conversions import reduce_for_pickle
from plax._core import buffer_protocol, buffers, conversions, waiting
from plax._core.array import Array, placement_of
from plax._core.assignment import as_view
from plax._core.coercion import ARRAY_PROTOCOLS
from plax._core.dtypes import DTypeLike
from plax._core.operation import call_watched, named_operation
from plax._core.perturbation import owning_trace
from plax._core.requested_dtypes import narrow, narrows_for_caller
from plax._core.static_arguments import as_axis, as_int
from plax._sharding import shards
from plax._sharding.devices import devices
from plax._sharding.keywords import placed
from plax._sharding.typeof import manual_axis_type, typeof
from plax.errors import ArgumentError, IndexingError, ShapeError
from plax.numpy import (
    _arithmetic,
    _array_api,
    _assignment,
    _bytes,
    _creation,
    _shapes,
    _updates,
)
from txpr.errors import warn
from txpr.types import DType

_OPERANDS = (Array, int, float, complex, np.ndarray, np.generic)


def _function(name: str) -> Any:
    return getattr(sys.modules["plax.numpy"], name)


class _FunctionAsMethod:
    """A stand-in for a method, which on first use replaces itself by `plax.numpy.<name>`.

    So the module that has the function is not imported until then.
    """

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, x: Array | None, owner: type) -> Any:
        setattr(Array, self._name, _function(self._name))
        return getattr(Array if x is None else x, self._name)


def _computing(method: Callable[..., Any]) -> Callable[..., Any]:
    """`operation`, under the method's public name."""
    return named_operation(method, method.__name__.strip("_"), method.__doc__ or "")


def _is_left_to(other: Any, counterpart: str) -> bool:
    """Whether an operator is left to `other`, which is no number and no array of ours or NumPy's.

    A class that has the `counterpart` of the operator knows best, unless it is an array library's,
    or only wraps an array.
    """
    if type(other) in (list, tuple):  # they are refused, where Python would repeat them
        return False
    if any(getattr(type(other), protocol, None) for protocol in ARRAY_PROTOCOLS):
        return False
    has_own = getattr(type(other), counterpart, None) is not getattr(object, counterpart, None)
    is_array_like = any(hasattr(other, protocol) for protocol in ("__array__", *ARRAY_PROTOCOLS))
    return not is_array_like or (has_own and not hasattr(type(other), "__dlpack__"))


def _operator(
    name: str, counterpart: str = "", reflected: bool = False
) -> Callable[[Array, Any], Any]:
    direct = _function(name).__wrapped__

    def method(self: Array, other: Any) -> Any:
        if not isinstance(other, _OPERANDS) and _is_left_to(other, counterpart):
            return NotImplemented
        try:
            if watching.is_on:
                return call_watched(direct, (other, self) if reflected else (self, other), {})
            return direct(other, self) if reflected else direct(self, other)
        except Exception as error:
            hide_our_frames(error)
            raise

    return method


def _length(x: Array) -> int:
    if x.ndim == 0:
        raise ShapeError(f"a scalar {x.type} has no length, and cannot be iterated over.")
    return x.shape[0]


def _iterate(x: Array) -> Iterator[Array]:
    return map(x.__getitem__, range(_length(x)))


def _contains(x: Array, value: Any) -> bool:
    if not x.ndim:
        raise ShapeError(f"`in` searches along axes, and {x.type} has none.\nCompare with ==.")
    if _shapes.ndim(value):
        raise ShapeError(f"`in` looks for a scalar, got shape {_shapes.shape(value)}.\nUse isin.")
    return bool(_function("equal")(x, value).any())


@_computing
def _astype(x: Array, dtype: DTypeLike, copy: bool = False, device: Any = None) -> Array:
    """Convert to another dtype. Floats saturate on the way to integers, and NaN becomes 0.

    Args:
        dtype: The dtype. A 64-bit one is given in full, whatever `enable_x64` says.
        copy: Whether the result must have memory of its own, which outlives a donation of this
            array.
        device: A device or a sharding for the result. By default, that of this array.

    Returns:
        An array of the same shape, which is not weak.
    """
    dtype = narrow(dtype) if narrows_for_caller(2) else dtype
    _creation.warn_of_lost_part(x, dtype)
    return _creation.astype(x, dtype, copy=copy, device=device)


@_computing
def _to_device(x: Array, device: Any, /, *, stream: Any = None) -> Array:
    """This array on a device. Operations on it then run there.

    Args:
        device: A device or a sharding.
        stream: Must be None.

    Returns:
        An array with the same values.
    """
    if stream is not None:
        raise ArgumentError("to_device: XLA chooses the stream.\nLeave it as None.")
    return placed(x, "to_device", device)


@_computing
def _to(x: Array, device: Any) -> Array:
    """This array on a device, as `to_device` gives it.

    Args:
        device: A device, a sharding, or a platform such as "cpu", which means its first device.

    Returns:
        An array with the same values.
    """
    return placed(x, "to", devices(device)[0] if isinstance(device, str) else device)


@_computing
def _reshape(x: Array, *shape: Any, **options: Any) -> Array:
    """The same elements in another shape.

    Args:
        *shape: The sizes, as a tuple or one by one. One may be -1, and then follows from the
            others.
        **options: The keywords of `plax.numpy.reshape`, such as `order`.

    Returns:
        An array of that shape.
    """
    return _shapes.reshape(x, shape[0] if len(shape) == 1 else shape, **options)


@_computing
def _flatten(x: Array, order: str = "C", *, out_sharding: None = None) -> Array:
    """The elements along one axis.

    Args:
        order: "C" has the last axis run fastest, and "F" the first.
        out_sharding: A sharding for the result.

    Returns:
        A new array of shape `(size,)`.
    """
    return _shapes.ravel(x, order, out_sharding=out_sharding)


def _transpose(x: Array, *axes: Any) -> Array:
    """Permute the axes.

    Args:
        *axes: For each axis of the result, the axis of this array that it is; as a tuple or one by
            one. By default the axes are reversed.

    Returns:
        The permuted array. As NumPy would give a view, it cannot be assigned to.
    """
    return as_view(_shapes.transpose(x, axes[0] if len(axes) == 1 else axes or None))


def _narrow(x: Array, axis: int, start: int, length: int) -> Array:
    """Some consecutive slices along an axis, all of which must exist.

    Args:
        axis: The axis.
        start: The first slice. A negative one counts from the end.
        length: How many slices.

    Returns:
        An array whose `axis` has size `length`.
    """
    size = x.shape[as_axis(axis, x.ndim, "narrow")]
    start, length = as_int(start, "narrow"), as_int(length, "narrow")
    first = start + size if start < 0 else start
    if not 0 <= first <= first + length <= size:
        raise IndexingError(
            f"narrow: axis {axis} of {x.type} has no {length} slices from {start} on."
        )
    return as_view(x[*[slice(None)] * (axis % x.ndim), first : first + length])


@_computing
def _compress(x: Array, condition: Any, *args: Any, **kwargs: Any) -> Any:
    """The slices of this array for which a condition holds.

    Args:
        condition: A vector of booleans, one for each slice.
        *args, **kwargs: The further arguments of `plax.numpy.compress`, such as `axis`.

    Returns:
        The chosen slices, in order.
    """
    return _function("compress")(condition, x, *args, **kwargs)


@_computing
def _negative(x: Array) -> Array:
    return _arithmetic.negative(x)


@_computing
def _invert(x: Array) -> Array:
    inverted: Array = _function("invert")(x)
    return inverted


def _round(x: Array, digits: int | None = None) -> Array:
    rounded: Array = x.round(digits or 0).astype(int if digits is None else x.dtype)
    return rounded


def _addressable_data(x: Array, index: int) -> Array:
    """The part that one device of this process holds.

    Args:
        index: A position in `addressable_shards`.

    Returns:
        That shard's `data`.
    """
    data: Array = shards.addressable_shards(x)[index].data
    return data


def _as_numpy_dtype(x: Array) -> DType:
    """What NumPy, from 2.4 on, asks of an object that it is given in the place of a dtype."""
    warn("an array is given where a dtype belongs. Pass its .dtype.", DeprecationWarning)
    return x.dtype


def _size_in_bytes(x: Array) -> int:
    """The bytes that it takes on all devices together, where each copy of a part counts."""
    sharding = shards.sharding_of(x)
    return math.prod(sharding.shard_shape(x.shape)) * x.itemsize * len(sharding.device_set)


def _reversed_axes(x: Array) -> Array:
    """This array with its axes in reverse order: for a matrix, its transpose."""
    return _transpose(x)


def _matrix_transpose(x: Array) -> Array:
    """This array with its last two axes exchanged: the transpose of each matrix in a stack."""
    return as_view(_shapes.matrix_transpose(x))


def _is_fully_addressable(x: Array) -> bool:
    """Whether all devices that hold this array belong to this process."""
    return shards.sharding_of(x).is_fully_addressable


def _is_fully_replicated(x: Array) -> bool:
    """Whether each device that holds this array holds all of it."""
    return x.sharding.is_fully_replicated


def _is_committed(x: Array) -> bool:
    """Whether this array was put on a device or a mesh, where work on it then runs."""
    return placement_of(x) is not None


_BINARY = {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "truediv": "divide",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "pow": "power",
    "matmul": "matmul",
    "and": "bitwise_and",
    "or": "bitwise_or",
    "xor": "bitwise_xor",
    "lshift": "left_shift",
    "rshift": "right_shift",
}
_COMPARISONS = {
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
}
_MIRRORED = {"eq": "eq", "ne": "ne", "lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}
_FUNCTIONS = """
    all any argmax argmin argpartition argsort choose clip conj conjugate copy cumprod cumsum
    diagonal dot index_add index_select max mean min nonzero prod ptp ravel repeat round
    searchsorted sort squeeze std sum swapaxes take trace var
""".split()
_METHODS: dict[str, Callable[..., Any]] = {
    "__neg__": _negative,
    "__pos__": _arithmetic.positive,
    "__abs__": _arithmetic.absolute,
    "__invert__": _invert,
    "__round__": _round,
    "__divmod__": lambda x, y: (x // y, x % y),
    "__rdivmod__": lambda x, y: (y // x, y % x),
    "__contains__": _contains,
    "__reversed__": lambda x: map(x.__getitem__, reversed(range(_length(x)))),
    "__len__": _length,
    "__iter__": _iterate,
    "__bool__": conversions.to_bool,
    "__index__": conversions.to_index,
    "__int__": conversions.to_int,
    "__float__": conversions.to_float,
    "__complex__": conversions.to_complex,
    "__array__": buffer_protocol.as_ndarray,
    "__repr__": conversions.to_repr,
    "__str__": conversions.to_str,
    "__format__": conversions.to_format,
    "__reduce__": reduce_for_pickle,
    "__copy__": _creation.copy,
    "__deepcopy__": lambda x, memo: _creation.copy(x),
    "__buffer__": buffer_protocol.as_buffer,
    "__dlpack__": conversions.to_dlpack,
    "__dlpack_device__": conversions.dlpack_device,
    "__array_namespace__": _array_api.namespace_of,
    "addressable_data": _addressable_data,
    "astype": _astype,
    "byteswap": _bytes.byteswap,
    "clone": _creation.copy,
    "compress": _compress,
    "copy_to_host_async": buffers.copy_to_host_async,
    "delete": buffers.delete,
    "devices": buffers.devices,
    "flatten": _flatten,
    "is_ready": waiting.is_ready,
    "item": conversions.item,
    "narrow": _narrow,
    "on_device_size_in_bytes": _size_in_bytes,
    "permute": _transpose,
    "reshape": _reshape,
    "to": _to,
    "to_device": _to_device,
    "to_numpy": conversions.to_numpy,
    "tobytes": conversions.tobytes,
    "tolist": conversions.tolist,
    "transpose": _transpose,
    "unsafe_buffer_pointer": buffers.unsafe_buffer_pointer,
    "view": _bytes.view,
}
_PROPERTIES: dict[str, Callable[[Array], Any]] = {
    "__cuda_array_interface__": conversions.cuda_array_interface,
    "__numpy_dtype__": _as_numpy_dtype,
    "T": _reversed_axes,
    "mT": _matrix_transpose,
    "addressable_shards": shards.addressable_shards,
    "global_shards": shards.global_shards,
    "is_fully_addressable": _is_fully_addressable,
    "is_fully_replicated": _is_fully_replicated,
    "sharding": shards.shown_sharding,
    "format": shards.format_of,
    "aval": typeof,
    "mat": manual_axis_type,
    "_trace": owning_trace,
    "at": _updates.At,
    "committed": _is_committed,
    "real": _arithmetic.real,
    "imag": _arithmetic.imag,
}


def install() -> None:
    """Give `Array` the members that `plax/_core/array_methods.py` declares."""
    members: dict[str, Any] = {"__hash__": None}
    for name, function in {**_BINARY, **_COMPARISONS}.items():
        members[f"__{name}__"] = _operator(function, f"__{_MIRRORED.get(name, 'r' + name)}__")
    for name, function in _BINARY.items():
        members[f"__r{name}__"] = _operator(function, reflected=True)
    members |= {"__getitem__": _assignment.get_item, "__setitem__": _assignment.set_item}
    members["block_until_ready"] = waiting.block_until_ready  # which hides our frames by itself
    members.update(
        {name: f if hasattr(f, "__wrapped__") else public(f) for name, f in _METHODS.items()}
    )
    members.update({name: _FunctionAsMethod(name) for name in _FUNCTIONS})
    members.update({name: property(getter) for name, getter in _PROPERTIES.items()})
    for name, member in members.items():
        setattr(Array, name, member)
