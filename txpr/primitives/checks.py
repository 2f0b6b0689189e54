"""Constraints that many type rules share. Each error opens with the name of the operation."""

from collections.abc import Sequence

from txpr.errors import DTypeError, ShapeError
from txpr.types import INTEGER, KINDS, ArrayType, Axes, DType, bit_width

_KIND_NAMES = {
    "b": "bool",
    "i": "signed integer",
    "u": "unsigned integer",
    "f": "floating",
    "c": "complex",
    "k": "a key",
}


def check_kind(name: str, x: ArrayType, kinds: str, role: str = "the operand") -> None:
    if x.kind not in kinds:
        allowed = " or ".join(_KIND_NAMES[kind] for kind in kinds)
        way_out = "Convert it with astype or lax.convert_element_type."
        if x.kind == "k":
            way_out = "Draw numbers from a key with plax.random, or see its own with key_data."
        raise DTypeError(f"{name}: {role} must be {allowed}, got {x}.\n{way_out}")


def check_same_dtype(name: str, x: ArrayType, y: ArrayType) -> None:
    if x.dtype != y.dtype:
        raise DTypeError(
            f"{name}: operands must have one dtype, got {x} and {y}.\n"
            "Use lax.convert_element_type on one of them, or plax.numpy, which promotes."
        )


def check_same_shape(name: str, x: ArrayType, y: ArrayType) -> None:
    if x.shape != y.shape:
        smaller = "first" if (x.ndim, x.size) < (y.ndim, y.size) else "second"
        raise ShapeError(
            f"{name}: operands must have one shape, got {x} and {y}.\n"
            f"Use lax.broadcast_in_dim on the {smaller}, or plax.numpy, which broadcasts."
        )


def check_wider(name: str, x: ArrayType, dtype: DType | None) -> None:
    """Raise unless the result's `dtype` is None, or of the same kind as `x` and wider."""
    if dtype is not None and (KINDS.get(dtype) != x.kind or bit_width(dtype) <= bit_width(x.dtype)):
        raise DTypeError(f"{name}: {dtype} is not a wider dtype of the same kind as {x}.")


def check_axes(name: str, role: str, axes: Axes, rank: int) -> None:
    if len(set(axes)) != len(axes) or not all(0 <= axis < rank for axis in axes):
        raise ShapeError(
            f"{name}: {role} must be distinct axes of an array of rank {rank}, got {list(axes)}.\n"
            "Count axes from 0 and name each once."
        )


def check_one_per_axis(name: str, role: str, entries: Sequence[object], x: ArrayType) -> None:
    if len(entries) != x.ndim:
        raise ShapeError(
            f"{name}: {role} must have one entry for each axis of {x}, got {len(entries)}."
        )


def check_indices(name: str, indices: ArrayType) -> None:
    check_kind(name, indices, INTEGER, "indices")
