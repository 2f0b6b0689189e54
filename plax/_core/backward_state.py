"""References that the backward rule of a `custom_vjp` reads and writes.

The backward pass is made from a tape long after Python has run, so what such a reference holds
during that pass must travel on the tape too, and in reverse. That is how cotangents travel. So the
reference gets a companion, its `backward` state, which every call of such a function passes on
unchanged. The contents in the backward pass are the cotangent of that companion: the derivative
starts it from the reference and stores it there at the end, and each rule in between replaces it.

A cotangent is floating, and is zero where nobody has given one. So a state has a last axis with the
contents, as bytes unless they are floating, and then a flag that says that they are there.
"""

from plax._core.array import Array, from_literal
from plax._core.dispatch import apply_composition
from plax._core.references import Ref, Slot
from txpr.builder import bind
from txpr.compose import concatenate, convert, reshape, select, slice_axis
from txpr.types import BOOL, DTYPES, F32, ArrayType
from txpr.values import Literal, Value

_BYTE = DTYPES["u8"]


def _state_type(type: ArrayType) -> ArrayType:
    if type.is_inexact:
        return ArrayType((*type.shape, 2), type.dtype, type.sharding)
    return ArrayType((*type.shape, type.dtype.itemsize + 1), F32, type.sharding)


def backward_state(ref: Ref) -> Ref:
    """The companion of `ref`, which belongs to the same trace."""
    if ref.backward is None:
        state = ref.backward = Ref(_state_type(ref.type))
        state.forward = ref
        if ref.passed is None:
            state.own = Slot(from_literal(state.type, 0))
        else:
            state.passed = backward_state(ref.passed[0]), ref.passed[1]
    ref.backward.owner = ref.owner
    return ref.backward


def as_state(contents: Array) -> Array:
    """The cotangent of a state that has these `contents`."""
    type = _state_type(contents.type)

    def packed(x: Value) -> list[Value]:
        if not x.type.is_inexact and x.dtype != BOOL:
            x = bind("bitcast_convert_type", x, dtype=_BYTE)
        planes = reshape(convert(x, type.dtype), (*contents.shape, type.shape[-1] - 1))
        flag = Literal(type.with_shape((*contents.shape, 1)), 1)
        return [concatenate([planes, flag], contents.ndim)]

    return apply_composition(packed, contents)[0]


def from_state(cotangent: Array, otherwise: Array) -> Array:
    """The contents that the `cotangent` of a state has. If it has none, they are `otherwise`."""

    def unpacked(state: Value, old: Value) -> list[Value]:
        count = state.shape[-1] - 1
        x = slice_axis(state, 0, count, old.ndim)
        x = reshape(x, old.shape) if count == 1 else x
        if not old.type.is_inexact and old.dtype != BOOL:
            x = bind("bitcast_convert_type", convert(x, _BYTE), dtype=old.dtype)
        flag = reshape(slice_axis(state, count, count + 1, old.ndim), old.shape)
        return [select(flag.equals(0), old, convert(x, old.dtype))]

    return apply_composition(unpacked, cotangent, otherwise)[0]
