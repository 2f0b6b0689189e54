"""Making a mesh, and making it the current one."""

import abc
import functools
import math
from collections.abc import Iterable, Sequence
from types import TracebackType
from typing import Any

import numpy as np

from lowering.runtime import client
from lowering.runtime.client import Device, default_device
from lowering.runtime.mesh import AbsentDevice, AxisType, Mesh
from lowering.runtime.sharding import NamedSharding
from plax._base.options import options
from plax._base.tracebacks import public
from plax._core.array import Array, placement_of, tracer_of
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


_absent_device = functools.cache(AbsentDevice)


class AbstractMesh(abc.ABC):  # noqa: B024
    """A `Mesh` of the first devices. In plax, a `Mesh` serves wherever JAX takes an abstract one.

    It may have more devices than there are. Programs for it can then be traced and lowered, which
    checks their shardings, but not compiled.

    Args:
        axis_sizes: The size of each axis.
        axis_names: A different name for each axis.
        axis_types: An `AxisType` for each axis. By default all are `Auto`.
    """

    def __new__(
        cls, axis_sizes: Sequence[int], axis_names: Sequence[str], axis_types: Any = None
    ) -> Any:
        count = math.prod(as_ints(axis_sizes, "the mesh's shape"))
        are_enough = count <= len(client.devices(default_device().backend))
        devices = None if are_enough else list(map(_absent_device, range(count)))
        return Mesh(create_device_mesh(axis_sizes, devices), axis_names, axis_types)


AbstractMesh.register(Mesh)


class set_mesh:  # noqa: N801
    """Choose the mesh to which this thread's bare `PartitionSpec`s refer.

    It holds from the call on or, in a `with` statement, for that block. While it does, an operation
    whose sharding along explicit axes is ambiguous is an error.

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
        if mesh is not None and mesh.manual_axes:
            raise ShardingError(
                f"set_mesh: the axes {list(mesh.manual_axes)} are manual.\nOnly shard_map makes "
                "an axis so: set a mesh whose axes are Explicit or Auto."
            )
        self._choose(mesh, is_checked=True)

    def _choose(self, mesh: Mesh | None, is_checked: bool) -> None:
        self._before = options.mesh, options.checks_shardings
        options.mesh = None if mesh is None or mesh.empty else mesh
        options.checks_shardings = is_checked and options.mesh is not None

    def __enter__(self) -> None:
        pass

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        options.mesh, options.checks_shardings = self._before


class use_abstract_mesh(set_mesh):  # noqa: N801
    """As `set_mesh`, for another view of the current mesh: other types of its axes, for one.

    Args:
        mesh: A mesh of as many devices as the current one, if there is one.
    """

    @public
    def __init__(self, mesh: Mesh) -> None:
        if not isinstance(mesh, Mesh):
            raise ShardingError(f"use_abstract_mesh: expected a Mesh, got {mesh!r:.60}.")
        if options.mesh is not None and not mesh.empty and mesh.size != options.mesh.size:
            raise ShardingError(
                f"use_abstract_mesh: {mesh} has not as many devices as the current {options.mesh}."
                "\nChange to other devices with set_mesh."
            )
        self._choose(mesh, is_checked=True)


class _Entered(set_mesh):
    """What `with mesh:` does. That style is older than explicit axes, and refuses nothing."""

    def __init__(self, mesh: Mesh) -> None:
        self._choose(mesh, is_checked=False)


def empty_mesh() -> Mesh:
    """The mesh without axes, which stands for none."""
    return _without_axes(default_device())


@functools.cache
def _without_axes(device: Device) -> Mesh:
    return Mesh(device, ())


def mesh_in_view(leaves: Iterable[Any]) -> Mesh | None:
    """The current mesh, or else that of any array among `leaves`, traced or not."""
    pending = [x for x in leaves if type(x) is Array] if options.mesh is None else []
    seen = set()
    while pending:
        x = pending.pop()
        if isinstance(placement := placement_of(x), NamedSharding):
            return placement.mesh
        if (
            (tracer := tracer_of(x)) is not None
            and not x.type.is_plain
            and tracer.trace not in seen
        ):
            if tracer.trace.findings.mesh is not None:
                return tracer.trace.findings.mesh
            seen.add(tracer.trace)
            pending += [origin.array for origin in tracer.trace.origins.values()]
    return options.mesh


def with_manual_axes(mesh: Mesh) -> Mesh:
    """`mesh`, in which the axes that a `shard_map` has taken are `Manual`."""
    taken = manual_axis_names().intersection(mesh.axis_names)
    return mesh.update_axis_types(dict.fromkeys(taken, AxisType.Manual))


def get_mesh() -> Mesh:
    """The mesh that `set_mesh` has chosen for this thread.

    Returns:
        That `Mesh` or, if there is none, one without axes, whose `empty` is true.
    """
    return options.mesh or empty_mesh()


def get_abstract_mesh() -> Mesh:
    """The current mesh, as the code that is running sees it.

    Returns:
        The mesh of `get_mesh`, in which the axes that a `shard_map` has taken are `Manual`.
    """
    return with_manual_axes(get_mesh())


# `Mesh` itself lies below the options.
def _enter(mesh: Mesh) -> Mesh:
    vars(options).setdefault("entered_meshes", []).append(_Entered(mesh))
    return mesh


def _exit(mesh: Mesh, *exception: Any) -> None:
    vars(options)["entered_meshes"].pop().__exit__(*exception)


for _name, _method in {"__enter__": _enter, "__exit__": _exit}.items():
    setattr(Mesh, _name, _method)
