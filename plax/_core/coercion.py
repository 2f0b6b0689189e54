"""How Python numbers and NumPy arrays become plax arrays.

They are always copied, and they narrow to 32 bits unless the same operation or call has a 64-bit
plax array of their sort, floating or integer.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from lowering.runtime import dlpack
from lowering.runtime.client import Device, default_device
from plax._base.options import options
from plax._core.array import Array, from_buffer, from_host
from plax._core.buffers import peek
from plax._core.dtypes import PYTHON_KINDS, WIDE, as_dtype, is_wide, of_kind
from plax._core.trace import current_trace
from plax._core.transfer_guard import check_transfer, is_guarded
from plax.errors import ArgumentError, IntegerOverflowError
from txpr.types import INEXACT, INTEGER, KINDS, ArrayType, DType, NDArray, Shape, bounds
from txpr.values import Literal

_PLAIN = (float, int, np.ndarray, type)
_ON_HOST = (*_PLAIN, np.generic)
# The methods by which an object that wraps an array hands it over. Ported code may have either.
ARRAY_PROTOCOLS = ("__plax_array__", "__jax_array__")
# A NumPy array of one of these keeps its dtype, whatever the other operands are.
UNCHANGED = frozenset(KINDS.keys() - WIDE)


def wide_kinds(values: Iterable[Any]) -> str:
    """The kinds of dtype that keep 64 bits when they enter beside `values`."""
    if options.enable_x64:
        return INTEGER + INEXACT
    kinds = ""
    for x in values:
        if type(x) is Array and (own := x.type).dtype in WIDE and own.kind not in kinds:
            kinds += INTEGER if own.kind in INTEGER else INEXACT
    return kinds


def as_array(value: Any, name: str, wide: str | None = None) -> Array:
    """`value` as an array, for the operation or the argument `name`."""
    if type(value) is Array:
        return value
    wide = wide_kinds(()) if wide is None else wide
    if kind := PYTHON_KINDS.get(type(value)):
        return from_number(value, of_kind(kind, kind in wide), kind != "b")
    for protocol in () if isinstance(value, _PLAIN) else ARRAY_PROTOCOLS:
        if getattr(value, protocol, None):  # JAX's tracers set it to None
            return as_array(getattr(value, protocol)(), name, wide)
    if not isinstance(value, _ON_HOST) and (x := _from_gpu(value)) is not None:
        is_kept = not is_wide(x.dtype) or x.type.kind in wide
        return x if is_kept else from_host(narrowed(peek(x), wide))
    if hasattr(value, "__array__") and not isinstance(value, type):
        if isinstance(value, np.ndarray) and np.any(getattr(value, "mask", False)):
            raise ArgumentError(f"{name}: a masked array would lose its mask.\nUse its .filled().")
        x = from_host(narrowed(np.asarray(value), wide))
        if is_guarded() and x.ndim and current_trace() is None:  # in a trace it is a constant
            check_transfer("host_to_device", f"NumPy's {x.type}")
        return x
    for python_type, kind in PYTHON_KINDS.items():
        if isinstance(value, python_type):
            return from_number(value, of_kind(kind, kind in wide), weak=kind != "b")
    is_sequence = isinstance(value, list | tuple)
    raise ArgumentError(
        f"{name}: expected an array or a number, got {value!r:.60} of type {type(value).__name__}."
        + ("\nConvert it with plax.numpy.array." if is_sequence else "")
    )


def _from_gpu(value: Any) -> Array | None:
    """A copy of another library's array on an NVIDIA GPU, which NumPy cannot read; else None."""
    if not (hasattr(value, "__dlpack__") and hasattr(value, "__cuda_array_interface__")):
        return None
    try:
        home = dlpack.device_at(value.__dlpack_device__())
    except BufferError:  # plax does not run on that GPU
        return from_host(dlpack.read(value))
    return from_other_library(value, home)


def from_other_library(value: Any, home: Device) -> Array:
    """A copy of anything that has `__dlpack__`, and lies on `home`. The copy belongs there too."""
    placement = None if home is default_device() else home
    if home.platform != "cpu" and (copy := dlpack.read_on_gpu(value, home)) is not None:
        return from_buffer(*copy, False, placement)
    return from_host(dlpack.read(value), False, placement)


def as_arrays(values: Sequence[Any], name: str) -> list[Array]:
    """The operands of one operation, as arrays."""
    wide = wide_kinds(values)
    return [as_array(value, name, wide) for value in values]


def from_number(number: Any, dtype: DType, weak: bool, shape: Shape = ()) -> Array:
    """A Python number as an array of a dtype that can hold its kind."""
    return number_like(number, ArrayType(shape, dtype), weak)


def number_like(number: Any, type: ArrayType, weak: bool = False) -> Array:
    if type.kind in INTEGER:
        least, greatest = bounds(type.dtype)
        if not least <= number <= greatest:
            raise _does_not_fit(number, type.dtype)
    elif abs(number) > _FITS_EVERY_FLOAT:
        with np.errstate(over="ignore"):
            literal = Literal(type, np.array(number + 0.0).astype(type.dtype))
        literal.written = number + 0.0
        return Array(type, weak, None, literal)
    return Array(type, weak, None, Literal(type, number))


_FITS_EVERY_FLOAT = float(np.finfo(np.float16).max)


def narrowed(array: NDArray, wide: str) -> NDArray:
    """A copy of `array` in native byte order, in 32 bits unless its kind is among `wide`."""
    if array.dtype in UNCHANGED:
        return np.array(array, ArrayType((), array.dtype).dtype, order="C")
    dtype = as_dtype(array.dtype)
    if is_wide(dtype) and KINDS[dtype] not in wide:
        dtype = of_kind(KINDS[dtype], False)
        check_fits(array, dtype)
    with np.errstate(over="ignore"):
        return np.array(array, dtype, order="C")


def check_fits(array: NDArray, dtype: DType) -> None:
    """Raise if converting the integers in `array` to an integer `dtype` would wrap."""
    if KINDS[dtype] in INTEGER and array.size:
        least, greatest = bounds(dtype)
        for extreme in (int(array.min()), int(array.max())):
            if not least <= extreme <= greatest:
                raise _does_not_fit(extreme, dtype)


def _does_not_fit(number: complex, dtype: DType) -> IntegerOverflowError:
    return IntegerOverflowError(
        f"the integer {number} does not fit in {dtype}.\n"
        "Ask for a wider dtype with dtype=, astype or plax.from_numpy."
    )
