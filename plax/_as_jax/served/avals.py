"""JAX's abstract values, each a `ShapedArray`, beside the types of a tape."""

from plax._as_jax.registry import CORE, serve
from plax._core.abstract import ShapedArray
from plax._core.array import Array
from plax._core.trace import Trace
from txpr.types import ArrayType


def type_of(aval: ShapedArray) -> ArrayType:
    return ArrayType(aval.shape, aval.dtype)


def argument_of(trace: Trace, aval: ShapedArray) -> Array:
    """A further input of `trace`, which `aval` describes."""
    return trace.argument(type_of(aval), aval.weak_type, "")


@serve(*CORE)
def mapped_aval(size: int, axis: int | None, aval: ShapedArray) -> ShapedArray:
    """The type of one slice along `axis`."""
    if axis is None:
        return aval
    return ShapedArray((*aval.shape[:axis], *aval.shape[axis + 1 :]), aval.dtype, aval.weak_type)


@serve(*CORE)
def unmapped_aval(
    size: int, axis: int | None, aval: ShapedArray, explicit_mesh_axis: None = None
) -> ShapedArray:
    """The type of `size` arrays of type `aval`, stacked along `axis`."""
    if axis is None:
        return aval
    return ShapedArray((*aval.shape[:axis], size, *aval.shape[axis:]), aval.dtype, aval.weak_type)
