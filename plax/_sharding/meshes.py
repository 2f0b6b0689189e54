"""Making a mesh, and making it the current one."""

import abc
import math
from collections.abc import Sequence
from types import TracebackType
from typing import Any

import numpy as np

from lowering.runtime import client
from lowering.runtime.client import Device, default_device
from lowering.runtime.mesh import AxisType, Mesh
from plax._base.options import options
from plax._base.tracebacks import public
from plax._core.named_axes import manual_axis_names
from plax._core.static_arguments import as_ints
from plax.errors import ShardingError


@public
def create_device_mesh(
    mesh_shape: Sequence[int],
    devices: Sequence[Device] | None = None,
    *,
    contiguous_submeshes: bool = False,
    allow_split_physical_axes: bool = False,
) -> Any:
    """Arrange devices in a grid for a `Mesh`. Those of one process are neighbours.

    Args:
        mesh_shape: The size of each axis of the grid.
        devices: The devices, of which the first are taken. By default, `plax.devices()`.
        contiguous_submeshes, allow_split_physical_axes: These change nothing, as the links between
            devices are not looked at.

    Returns:
        A NumPy array of `Device`s with that shape.
    """
    shape = as_ints(mesh_shape, "the mesh's shape")
    found = (
        client.devices(default_device().backend)
        if devices is None
        else np.ravel(np.array(devices, object))
    )
    if min(shape, default=1) < 1:
        raise ShardingError(f"each axis of a mesh needs a positive size, got {shape}.")
    if math.prod(shape) > len(found):
        raise ShardingError(
            f"a mesh of shape {shape} needs {math.prod(shape)} devices, but there are "
            f"{len(found)}.\n"
            "Make a smaller one. On a CPU, PLAX_CPU_DEVICES sets the number of devices."
        )
    return np.array(found[: math.prod(shape)], object).reshape(shape)


@public
def make_mesh(
    axis_shapes: Sequence[int],
    axis_names: Sequence[str],
    axis_types: Sequence[AxisType] | None = None,
    *,
    devices: Sequence[Device] | None = None,
) -> Mesh:
    """Arrange devices in a grid with named axes, over which arrays can be sharded.

    Args:
        axis_shapes: The size of each axis. Their product is the number of devices used.
        axis_names: A different name for each axis, for `PartitionSpec`s and collectives to refer
            to.
        axis_types: An `AxisType` for each axis. By default all are `Explicit`.
        devices: The devices, of which the first are taken. By default, `plax.devices()`.

    Returns:
        A `Mesh`.

    Examples:
        >>> import plax
        >>> dict(plax.make_mesh((2, 1), ("data", "model")).shape)
        {'data': 2, 'model': 1}
    """
    grid = create_device_mesh(axis_shapes, devices)
    return Mesh(
        grid, axis_names, (AxisType.Explicit,) * grid.ndim if axis_types is None else axis_types
    )


class AbstractMesh(abc.ABC):  # noqa: B024
    """A `Mesh` of the first devices. In plax, a `Mesh` serves wherever JAX takes an abstract one.

    Args:
        axis_sizes: The size of each axis.
        axis_names: A different name for each axis.
        axis_types: An `AxisType` for each axis. By default all are `Auto`.
    """

    def __new__(
        cls, axis_sizes: Sequence[int], axis_names: Sequence[str], axis_types: Any = None
    ) -> Any:
        return Mesh(create_device_mesh(axis_sizes), axis_names, axis_types)


AbstractMesh.register(Mesh)


class set_mesh:  # noqa: N801
    """Choose the mesh to which this thread's bare `PartitionSpec`s refer.

    It holds from the call on or, in a `with` statement, for that block.

    Args:
        mesh: The mesh, or None for none.

    Examples:
        >>> import plax, plax.numpy as np
        >>> with plax.set_mesh(plax.make_mesh((2,), ("data",))):
        ...     x = plax.device_put(np.ones((8, 3)), plax.P("data"))
        >>> x.sharding.shard_shape(x.shape)
        (4, 3)
    """

    @public
    def __init__(self, mesh: Mesh | None) -> None:
        if mesh is not None and not isinstance(mesh, Mesh):
            raise ShardingError(f"set_mesh: expected a Mesh, got {mesh!r:.60}.")
        self._before, options.mesh = options.mesh, None if mesh is None or mesh.empty else mesh

    def __enter__(self) -> None:
        pass

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        options.mesh = self._before


def get_mesh() -> Mesh:
    """The mesh that `set_mesh` has chosen for this thread.

    Returns:
        That `Mesh` or, if there is none, one without axes, whose `empty` is true.
    """
    mesh: Mesh = options.mesh or Mesh(default_device(), ())
    return mesh


def get_abstract_mesh() -> Mesh:
    """The current mesh, as the code that is running sees it.

    Returns:
        The mesh of `get_mesh`, in which the axes that a `shard_map` has taken are `Manual`.
    """
    mesh = get_mesh()
    taken = manual_axis_names() & set(mesh.axis_names)
    return mesh.update_axis_types(dict.fromkeys(taken, AxisType.Manual))


# `with mesh:` does what `with set_mesh(mesh):` does. `Mesh` itself lies below the options.
def _enter(mesh: Mesh) -> Mesh:
    vars(options).setdefault("entered_meshes", []).append(set_mesh(mesh))
    return mesh


def _exit(mesh: Mesh, *exception: Any) -> None:
    vars(options)["entered_meshes"].pop().__exit__(*exception)


for _name, _method in {"__enter__": _enter, "__exit__": _exit}.items():
    setattr(Mesh, _name, _method)
