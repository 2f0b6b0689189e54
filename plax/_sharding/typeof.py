"""The type of an array as a program sees it, traced or not."""

from typing import Any

from lowering.runtime.client import Device
from lowering.runtime.sharding import NamedSharding, sharding_on
from plax._base.tracebacks import public
from plax._core.abstract import AbstractRef, ManualAxisType, ShapedArray
from plax._core.array import Array, placement_of
from plax._core.coercion import as_array
from plax._core.named_axes import tracked_part
from plax._core.references import Ref, slot_of
from plax._sharding.meshes import empty_mesh, mesh_in_view, with_manual_axes
from plax._staging.arguments import placeholder
from txpr.sharding import names_of


def sharding_in_type(x: Array) -> NamedSharding:
    """What the type of `x` says of explicit axes, on the mesh as the running code sees it."""
    placement = placement_of(x)
    mesh = None if isinstance(placement, Device) else getattr(placement, "mesh", None)
    if placement is None:
        mesh = mesh_in_view([x])
    return sharding_on(with_manual_axes(mesh or empty_mesh()), x.type.sharding)


def manual_axis_type(x: Array) -> ManualAxisType:
    """What the type of `x` says of the axes of the `shard_map`s that track them."""
    own = tracked_part(x.type.sharding)
    varying, unreduced, reduced = map(names_of, (own.varying - own.marked, *own[2:]))
    return ManualAxisType(varying=varying, unreduced=unreduced, reduced=reduced)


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
    return ShapedArray(
        array.shape,
        array.dtype,
        array.weak_type,
        sharding=sharding_in_type(array),
        manual_axis_type=manual_axis_type(array),
    )
