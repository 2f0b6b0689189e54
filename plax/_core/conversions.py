"""The methods through which an array's elements reach Python, NumPy and other libraries."""

import weakref
from typing import Any

import numpy as np

from lowering.runtime import buffers, dlpack
from lowering.runtime.buffers import Buffer
from lowering.runtime.client import Device
from plax._core.array import Array, has_elements, is_traced
from plax._core.buffers import copy_of_buffer, devices, to_buffer
from plax._core.concrete import known_blocks, known_value, value_of
from plax._core.perturbation import differentiating_trace
from plax.errors import (
    ConcretizationTypeError,
    DTypeError,
    ShapeError,
    ShardingError,
    TracerArrayConversionError,
    TracerBoolConversionError,
    TracerIntegerConversionError,
    UnexpectedTracerError,
)
from txpr.types import INTEGER, NDArray, accumulator, key_words


def _detached(
    x: Array, use: str, error: type[ConcretizationTypeError] = ConcretizationTypeError
) -> NDArray:
    """The contents of `x`, for Python to compute with. No derivative can follow them there."""
    contents = value_of(x, use, error)
    if trace := differentiating_trace(x):
        raise error(
            f"{use} would cut a traced {x.type} off from the derivative that {trace} takes.\n"
            "Compute with plax.numpy functions, or cut it on purpose with lax.stop_gradient."
        )
    return contents


def _check_not_key(x: Array, use: str) -> None:
    if x.type.kind == "k":
        raise DTypeError(
            f"{use} needs numbers, got the key {x.type}.\nGet its own with random.key_data."
        )


def _check_scalar(x: Array, use: str) -> None:
    _check_not_key(x, use)
    if x.ndim:
        raise ShapeError(f"{use} needs a scalar, got {x.type}.\nIndex it, or reduce it first.")


def to_bool(x: Array) -> bool:
    _check_not_key(x, "bool()")
    if x.size != 1:
        raise ShapeError(
            f"the truth value of {x.type} is ambiguous, as it has {x.size} elements.\n"
            "Use .any() or .all()."
        )
    use, remedy = "a Python `if`, `while` or bool()", "Choose with plax.numpy.where"
    return bool(value_of(x, use, TracerBoolConversionError, remedy))


def to_index(x: Array) -> int:
    if x.type.kind not in INTEGER or x.ndim:
        raise DTypeError(f"only an integer scalar can be a size or a Python index, got {x.type}.")
    use, remedy = "a size or a Python index", "Use sizes from .shape, and index plax arrays"
    return int(value_of(x, use, TracerIntegerConversionError, remedy))


def to_int(x: Array) -> int:
    _check_scalar(x, "int()")
    return int(value_of(x, "int()").item())


def to_float(x: Array) -> float:
    _check_scalar(x, "float()")
    return float(_detached(x, "float()").item())


def to_complex(x: Array) -> complex:
    _check_scalar(x, "complex()")
    return complex(_detached(x, "complex()").item())


def item(x: Array, *index: int) -> Any:
    """One element, as a Python number. Derivatives do not follow it.

    Args:
        *index: Nothing for an array of one element; a position in the flattened array; or one
            position for each axis.

    Returns:
        A bool, an int, a float or a complex number.
    """
    _check_not_key(x, "item()")
    if not index and x.size != 1:
        raise ShapeError(f"item: {x.type} has {x.size} elements.\nSay which one, or use tolist.")
    return value_of(x, "item()").item(*index)


def tolist(x: Array) -> Any:
    """The elements, as nested lists of Python numbers."""
    _check_not_key(x, "tolist()")
    return _detached(x, "tolist()").tolist()


def to_ndarray(x: Array, dtype: Any = None, copy: bool | None = None) -> NDArray:
    if dtype is None or dtype != x.dtype:  # a tape asks for its constants in their own dtypes
        _check_not_key(x, "conversion to NumPy")
    view = _detached(x, "conversion to NumPy", TracerArrayConversionError).view()
    view.flags.writeable = False
    return np.array(view, dtype, copy=copy, order="K" if copy is False else "C")


def to_numpy(x: Array) -> NDArray:
    """The contents, as a new NumPy array of the same dtype."""
    return np.array(_detached(x, "conversion to NumPy", TracerArrayConversionError), order="C")


def tobytes(x: Array, order: Any = "C") -> bytes:
    """The elements as raw bytes.

    Args:
        order: "C" has the last axis run fastest, and "F" the first.

    Returns:
        A `bytes` of length `nbytes`, in the machine's byte order.
    """
    return to_ndarray(x).tobytes(order)


def _shown(x: Array) -> NDArray | None:
    try:
        return None if x.is_deleted() else known_value(x)
    except UnexpectedTracerError:
        return None


def to_repr(x: Array) -> str:
    contents = _shown(x)
    if contents is None:
        return f"Array(<{'traced' if is_traced(x) else 'deleted'} {x.type}>)"
    if x.type.kind == "k":
        (name,) = x.dtype.names or ()
        return f"Array({x.shape}, dtype={name}) overlaying:\n{key_words(contents)}"
    numbers = np.array2string(contents, prefix="Array(", separator=", ")
    shape = f", shape={x.shape}" if x.size == 0 and x.ndim > 1 else ""
    weak = ", weak_type=True" if x.weak_type else ""
    return f"Array({numbers}{shape}, dtype={x.dtype}{weak})"


def to_str(x: Array) -> str:
    if x.type.kind == "k":
        return to_repr(x)
    if (blocks := known_blocks(x)) is not None:
        return "\n".join(f"at {place}:\n{block}" for place, block in blocks.items())
    contents = _shown(x)
    return to_repr(x) if contents is None else str(contents)


def to_format(x: Array, spec: str) -> str:
    if not spec:
        return to_str(x)
    _check_scalar(x, f"the format {spec!r}")
    contents = value_of(x, "formatting", remedy="Print it with plax.debug.print")
    return format(contents.astype(accumulator(x.dtype)), spec)


class _ShardedError(ShardingError, BufferError):
    """A sharded array cannot be exported. DLPack's standard asks for a `BufferError`."""


def _sole_device(x: Array) -> Device:
    found = devices(x)
    if len(found) > 1:
        raise _ShardedError(
            f"DLPack takes an array on one device, not on {x.device}.\nUse device_put."
        )
    return found.pop()


def dlpack_device(x: Array) -> tuple[int, int]:
    """DLPack's numbers for the kind of device that holds this array, and for which one."""
    return dlpack.address_of(_sole_device(x))


def to_dlpack(
    x: Array,
    *,
    stream: Any = None,
    max_version: tuple[int, int] | None = None,
    dl_device: tuple[int, int] | None = None,
    copy: bool | None = None,
) -> Any:
    """A DLPack capsule. It always holds a copy, so that no other library can change this array."""
    if copy is False:
        raise BufferError(
            "__dlpack__: the other library could change shared memory, so plax copies.\n"
            "Leave copy as None."
        )
    if x.type.kind == "k":
        raise BufferError("DLPack has no dtype for random keys.\nPass plax.random.key_data(key).")
    device = _sole_device(x) if dl_device is None else dlpack.device_at(dl_device)
    if device.platform == "cpu" or is_traced(x):
        return dlpack.export(to_ndarray(x), device, stream, max_version)
    return dlpack.export_buffer(copy_of_buffer(x, device), stream)


# The buffers whose address each living array has given out, by the ids of both.
_lent: dict[int, dict[int, Buffer]] = {}


def cuda_array_interface(x: Array) -> dict[str, Any]:
    """This array's own memory on an NVIDIA GPU, for CuPy, Numba and their like to read.

    It is valid until the array is freed or donated, and does not show a later assignment.
    """
    if not (has_elements(x) and isinstance(x.device, Device) and x.device.backend == "cuda"):
        raise AttributeError("only an array on one NVIDIA GPU has __cuda_array_interface__.")
    if x.dtype.isbuiltin != 1:
        raise AttributeError(f"__cuda_array_interface__ has no {x.dtype}.\nUse DLPack.")
    buffer = to_buffer(x, x.device)
    buffers.wait(buffer)
    if id(x) not in _lent:  # the borrower keeps only `x` alive, whose buffer an assignment replaces
        weakref.finalize(x, _lent.pop, id(x))
    _lent.setdefault(id(x), {})[id(buffer)] = buffer
    address = buffer.unsafe_buffer_pointer() if x.size else 0
    return {"version": 3, "shape": x.shape, "typestr": x.dtype.str, "data": (address, True)}
