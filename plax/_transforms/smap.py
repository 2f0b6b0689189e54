"""`shard_map` over one mesh axis, with the dimensions given as for `vmap`."""

import functools
from collections.abc import Callable
from typing import Any

from lowering.runtime.partition_spec import PartitionSpec
from lowering.runtime.pytrees import registry
from plax._base.tracebacks import public
from plax._sharding.meshes import mesh_in_view
from plax._staging.functions import check_callable, wrapping
from plax._transforms.shard_map import INFER, shard_map
from plax.errors import ArgumentError, ShardingTypeError
from plax.tree_util import tree_map


def _spec_along(axis: Any, name: str, role: str) -> PartitionSpec:
    if axis is not None and (type(axis) is not int or axis < 0):
        raise ArgumentError(
            f"smap: {role} must hold Nones and integers that are not negative, got {axis!r:.60}."
        )
    return PartitionSpec() if axis is None else PartitionSpec(*[None] * axis, name)


@public
def smap(
    f: Callable[..., Any] | None = None,
    /,
    *,
    in_axes: Any = INFER,
    out_axes: Any,
    axis_name: str,
) -> Callable[..., Any]:
    """`shard_map` over one axis of the current mesh, with dimensions in the place of specs.

    Args:
        f: The function of one device's blocks. Without it, `smap` gives a decorator.
        in_axes: The dimension along which each argument is split, or a pytree prefix of those. None
            gives each device all of it. If the mesh axis is explicit, the default is as the types
            of the arguments say.
        out_axes: Likewise, the dimension along which the blocks of each result are joined. None is
            for a result that is the same on all devices.
        axis_name: The mesh axis. The others stay as they are.

    Returns:
        A function of whole, sharded arrays.

    Examples:
        >>> import plax, plax.numpy as np
        >>> top = plax.smap(lambda x: x.max(keepdims=True), in_axes=0, out_axes=0, axis_name="i")
        >>> with plax.set_mesh(plax.make_mesh((2,), ("i",))):
        ...     print(top(np.arange(6)))
        [2 5]
    """
    if f is None:
        return functools.partial(smap, in_axes=in_axes, out_axes=out_axes, axis_name=axis_name)
    check_callable(f, "smap")
    if not isinstance(axis_name, str):
        raise ArgumentError(f"smap: axis_name must name one mesh axis, got {axis_name!r:.60}.")

    def specs(axes: Any, role: str) -> Any:
        along = functools.partial(_spec_along, name=axis_name, role=role)
        return axes if axes is INFER else tree_map(along, axes, is_leaf=lambda x: x is None)

    ins, outs = specs(in_axes, "in_axes"), specs(out_axes, "out_axes")
    inner = shard_map(f, in_specs=ins, out_specs=outs, axis_names={axis_name})

    def mapped(*args: Any) -> Any:
        mesh = mesh_in_view(registry.flatten(args)[0])
        if ins is INFER and mesh is not None and axis_name in mesh.auto_axes:
            raise ShardingTypeError(
                f"smap: {axis_name!r} is an automatic axis, of which types say nothing.\n"
                "Pass in_axes=."
            )
        return inner(*args)

    return wrapping(f, public(mapped))
