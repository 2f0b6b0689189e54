"""The type of an array as a program sees it, traced or not."""

import functools
from typing import Any

from lowering.runtime.mesh import Mesh
from lowering.runtime.sharding import sharding_on
from plax._base.tracebacks import public
from plax._core.abstract import AbstractRef, ManualAxisType, ShapedArray
from plax._core.array import Array, placement_of
from plax._core.coercion import as_array
from plax._core.named_axes import tracked_part
from plax._core.references import Ref, slot_of
from plax._sharding.meshes import empty_mesh, mesh_in_view, with_manual_axes
from plax._staging.arguments import placeholder
from txpr.sharding import WHOLE, Sharding, names_of
from txpr.types import ArrayType


def _mesh_in_type(x: Array) -> Mesh:
    """The mesh that the type of `x` refers to, as the running code sees it."""
    placement = placement_of(x)
    mesh = mesh_in_view([x]) if placement is None else getattr(placement, "mesh", None)
    return empty_mesh() if mesh is None else with_manual_axes(mesh)


def manual_axis_type(x: Array) -> ManualAxisType:
    """What the type of `x` says of the axes of the `shard_map`s that track them."""
    return _as_manual_axis_type(tracked_part(x.type.sharding))


def _as_manual_axis_type(own: Sharding) -> ManualAxisType:
    return ManualAxisType(
        varying=names_of(own.varying - own.marked),
        unreduced=names_of(own.unreduced),
        reduced=names_of(own.reduced),
    )


@functools.lru_cache(maxsize=1024)  # as libraries ask for the type of nearly every array
def _shaped_array(type: ArrayType, weak: bool, mesh: Mesh, tracked: Sharding) -> ShapedArray:
    sharding, manual = sharding_on(mesh, type.sharding), _as_manual_axis_type(tracked)
    return ShapedArray(type.shape, type.dtype, weak, sharding=sharding, manual_axis_type=manual)


@public
def typeof(x: Any) -> ShapedArray:
    """The type of an array, traced or not.

    Args:
        x: An array, a number, a `ShapeDtypeStruct`, or a reference, whose type is an `AbstractRef`.

    Returns:
        A `ShapedArray`, with `shape`, `dtype` and `weak_type`. Its `sharding` names the explicit
        mesh axes, and no automatic one. Inside a `shard_map`, its `manual_axis_type`, or `mat`, has
        the axes along which the array varies.

    Examples:
        >>> import plax, plax.numpy as np
        >>> print(plax.typeof(np.ones((2, 3))))
        float32[2,3]
    """
    x = placeholder(x)
    if type(x) is Ref:
        return AbstractRef(typeof(slot_of(x).contents))  # type: ignore[return-value]
    array = as_array(x, "typeof")
    tracked = WHOLE if array.type.is_plain else tracked_part(array.type.sharding)
    return _shaped_array(array.type, array.weak_type, _mesh_in_type(array), tracked)
