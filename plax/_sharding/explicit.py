"""Changing the sharding in a type, and handing mesh axes to the compiler or taking them back."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

from lowering.runtime.mesh import AxisType, Mesh
from lowering.runtime.pytrees import registry
from lowering.runtime.sharding import NamedSharding
from plax._base.options import options
from plax._base.tracebacks import public
from plax._core.array import Array, placement_of
from plax._core.named_axes import cast_to, manual_axis_names
from plax._sharding.constraints import moved, resharded, with_shardings
from plax._sharding.meshes import mesh_in_view
from plax._staging.functions import check_callable, wrapping
from plax.errors import ShardingError, UnsupportedShardingError
from txpr.mesh import check_names, named_axes


@public
def reshard(xs: Any, out_shardings: Any) -> Any:
    """Give arrays other shardings, which along explicit mesh axes become part of their types.

    The devices communicate as that needs. In particular, they add up the terms of an unreduced
    array. The gradient is resharded the other way.

    Args:
        xs: A pytree of arrays.
        out_shardings: A sharding, a `PartitionSpec` on the current mesh, or a pytree prefix of
            those. None leaves an array as it is.

    Returns:
        A pytree like `xs`, with the same values.

    Examples:
        >>> import plax, plax.numpy as np
        >>> with plax.set_mesh(plax.make_mesh((2,), ("model",))):
        ...     print(plax.typeof(plax.reshard(np.ones((4, 6)), plax.P(None, "model"))))
        float32[4,6@model]
    """
    return with_shardings(xs, out_shardings, "reshard", how=resharded)


def _with_axis_types(mesh: Mesh, axes: Any, wanted: AxisType, name: str) -> Mesh:
    """`mesh`, in which `axes`, or for None all that are not manual, have the `wanted` type."""
    manual = manual_axis_names()
    if axes is None:
        names: Iterable[str] = [x for x in mesh.axis_names if x not in manual]
    else:
        names = (axes,) if isinstance(axes, str) else tuple(axes)
    check_names(f"{name}: axes", (tuple(names),), mesh.shape_tuple)
    if taken := manual.intersection(names):
        raise UnsupportedShardingError(
            f"{name}: the axes {sorted(taken)} are manual here, and only leaving the shard_map "
            "ends that.\nName the other axes."
        )
    return mesh.update_axis_types(dict.fromkeys(names, wanted))


def _seen_on(mesh: Mesh, tree: Any) -> Any:
    """`tree`, with types that name only the explicit axes of `mesh`. No data moves."""

    def seen(x: Any) -> Any:
        if type(x) is not Array:
            return x
        own, automatic = x.type.sharding, named_axes(mesh.auto_axes, mesh.shape_tuple)
        placement = placement_of(x)
        if not isinstance(placement, NamedSharding) or own.marked & automatic:
            return cast_to(x, own.without(automatic - own.varying))
        is_same = placement.mesh.without_axis_types is mesh.without_axis_types
        return moved(x, placement.update(mesh=mesh)) if is_same else x

    leaves, structure = registry.flatten(tree)
    return structure.unflatten(map(seen, leaves))


def _mesh_for(arguments: Any, shardings: Any) -> Mesh | None:
    """The current mesh, or else that of the `shardings` or of the `arguments`."""
    stated = (x.mesh for x in registry.flatten(shardings)[0] if isinstance(x, NamedSharding))
    return options.mesh or next(stated, None) or mesh_in_view(registry.flatten(arguments)[0])


@public
def auto_axes(
    f: Callable[..., Any] | None = None, /, *, axes: Any = None, out_sharding: Any = None
) -> Any:
    """A function in which the compiler shards along some mesh axes, and whose result is resharded.

    Inside it, types do not name those axes, so nothing along them is ambiguous.

    Args:
        f: The function. Without it, `auto_axes` gives a decorator.
        axes: The name of an axis of the current mesh, or several. By default, all but manual ones.
        out_sharding: The sharding of the result, in the forms that `reshard` takes. With None, its
            type does not name those axes.

    Returns:
        A function like `f`, which also takes `out_sharding` as a keyword for one call.

    Examples:
        >>> import plax, plax.numpy as np
        >>> gram = plax.sharding.auto_axes(lambda x: x @ x.T)
        >>> with plax.set_mesh(plax.make_mesh((2,), ("data",))):
        ...     x = np.ones((4, 3), out_sharding=plax.P("data"))
        ...     print(plax.typeof(gram(x, out_sharding=plax.P("data"))))
        float32[4@data,4]
    """
    if f is None:
        return functools.partial(auto_axes, axes=axes, out_sharding=out_sharding)
    check_callable(f, "auto_axes")

    def call(*args: Any, out_sharding: Any = out_sharding, **kwargs: Any) -> Any:
        if (mesh := _mesh_for((args, kwargs), out_sharding)) is None:
            return f(*args, **kwargs)
        inner = _with_axis_types(mesh, axes, AxisType.Auto, "auto_axes")
        # What the function closes over keeps its type.
        is_checked = options.checks_shardings and bool(inner.explicit_axes)
        with options.changed(mesh=inner, checks_shardings=is_checked):
            args, kwargs = _seen_on(inner, (args, kwargs))
            result = f(*args, **kwargs)
        with options.changed(mesh=mesh):
            result = with_shardings(result, out_sharding, "auto_axes: out_sharding", how=resharded)
            return _seen_on(mesh, result)

    return wrapping(f, public(call))


@public
def explicit_axes(
    f: Callable[..., Any] | None = None, /, *, axes: Any = None, in_sharding: Any = None
) -> Any:
    """A function in which some mesh axes are explicit, and whose arguments are resharded first.

    Args:
        f: The function. Without it, `explicit_axes` gives a decorator.
        axes: The name of an axis of the current mesh, or several. By default, all but manual ones.
        in_sharding: The shardings of the tuple of positional arguments, in the forms that `reshard`
            takes.

    Returns:
        A function like `f`, which also takes `in_sharding` as a keyword for one call.

    Examples:
        >>> import plax, plax.numpy as np
        >>> show = plax.sharding.explicit_axes(lambda x: print(plax.typeof(x)))
        >>> with plax.set_mesh(plax.sharding.Mesh(plax.devices()[:2], "data")):
        ...     show(np.ones(4), in_sharding=plax.P("data"))
        float32[4@data]
    """
    if f is None:
        return functools.partial(explicit_axes, axes=axes, in_sharding=in_sharding)
    check_callable(f, "explicit_axes")

    def call(*args: Any, in_sharding: Any = in_sharding, **kwargs: Any) -> Any:
        if (mesh := _mesh_for((args, kwargs), in_sharding)) is None:
            raise ShardingError("explicit_axes: there is no mesh.\nSet one with plax.set_mesh.")
        inner = _with_axis_types(mesh, axes, AxisType.Explicit, "explicit_axes")
        with options.changed(mesh=inner, checks_shardings=True):
            args = with_shardings(args, in_sharding, "explicit_axes: in_sharding", how=resharded)
            result = f(*args, **kwargs)
        return _seen_on(mesh, result)

    return wrapping(f, public(call))
