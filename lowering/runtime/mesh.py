"""Devices in a grid with named axes."""

from __future__ import annotations

import collections
import enum
import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from lowering.runtime.client import Device, default_device
from txpr.errors import ShardingError, ShardingTypeError
from txpr.mesh import MeshAxes, common_refinement, spanned_axes
from txpr.types import NDArray, Shape


class AxisType(enum.Enum):
    """Who decides how arrays are sharded along a mesh axis.

    Along an `Auto` axis, the compiler does. Along an `Explicit` one, the type of each array says
    how it is sharded. Along a `Manual` one, a `shard_map` has split the arrays into blocks.
    """

    Auto = enum.auto()
    Explicit = enum.auto()
    Manual = enum.auto()

    def __repr__(self) -> str:
        return self.name


class AbsentDevice(Device):
    """Stands for a device of a mesh that this machine lacks, for which programs are only traced."""

    def __init__(self, number: int) -> None:
        model = default_device()
        self.backend, self.platform, self.device_kind = model.backend, model.platform, "absent"
        self.id, self.process_index, self.is_local = number, model.process_index, True
        self.cache_key = "absent", number

    def __getattr__(self, name: str) -> Any:
        if name not in ("handle", "_sharding"):
            raise AttributeError(f"an absent device has no attribute {name!r}")
        raise ShardingError(
            "nothing can be compiled or run on an AbstractMesh that has more devices than there "
            "are.\nUse eval_shape or lower, or make a Mesh of real devices."
        )

    def __repr__(self) -> str:
        return f"absent:{self.id}"


class Mesh:
    """An n-dimensional array of devices, with a name for each axis.

    A `PartitionSpec` shards arrays by these names, and collectives communicate along them. Equal
    meshes are one object. `plax.make_mesh` makes one from a shape, and `with mesh:` sets it as
    `plax.set_mesh` does.

    Args:
        devices: Distinct devices of one platform, as a NumPy array or nested lists.
        axis_names: A different string for each axis of `devices`, or one string for a single axis.
        axis_types: An `AxisType` for each axis. None makes them all `Auto`.

    Attributes:
        devices: The devices, as a read-only NumPy array.
        device_list: The same as a tuple, in row-major order.
        axis_sizes: The shape of `devices`.

    Examples:
        >>> import numpy, plax
        >>> from plax.sharding import Mesh
        >>> mesh = Mesh(numpy.reshape(plax.devices()[:4], (2, 2)), ("data", "model"))
        >>> dict(mesh.shape)
        {'data': 2, 'model': 2}
        >>> mesh.device_ids.tolist()
        [[0, 1], [2, 3]]
    """

    _known: ClassVar[dict[Any, Any]] = {}

    devices: Any
    axis_names: tuple[str, ...]
    axis_sizes: Shape
    axis_types: tuple[AxisType, ...]
    device_list: tuple[Device, ...]

    def __new__(cls, devices: Any, axis_names: str | Iterable[str], axis_types: Any = None) -> Self:
        grid = np.array(devices, object)
        names = (axis_names,) if isinstance(axis_names, str) else tuple(axis_names)
        types = (AxisType.Auto,) * len(names) if axis_types is None else axis_types
        types = (types,) if isinstance(types, AxisType) else tuple(types)
        if not names and not grid.ndim and grid.item() is None:  # as JAX writes the empty mesh
            grid = np.array(default_device(), object)
        flat = tuple(grid.flat)
        _check_mesh(flat, grid.shape, names, types)
        new = super().__new__(cls)
        grid.flags.writeable = False
        new.devices, new.device_list = grid, flat
        new.axis_names, new.axis_sizes, new.axis_types = names, grid.shape, types
        known: Self = cls._known.setdefault((flat, new.shape_tuple, types), new)
        return known

    @property
    def shape(self) -> Mapping[str, int]:
        """The size of each axis, by name."""
        return collections.OrderedDict(self.shape_tuple)

    @functools.cached_property
    def shape_tuple(self) -> MeshAxes:
        """The name and the size of each axis."""
        return tuple(zip(self.axis_names, self.axis_sizes, strict=True))

    @property
    def size(self) -> int:
        """The number of devices."""
        return 0 if self.empty else len(self.device_list)

    @property
    def empty(self) -> bool:
        """Whether the mesh has no axes, as the one that stands for no mesh has."""
        return not self.shape_tuple

    @functools.cached_property
    def local_devices(self) -> list[Device]:
        """The devices that belong to this process, in row-major order."""
        return [device for device in self.device_list if device.is_local]

    @property
    def device_ids(self) -> NDArray:
        """The `id` of each device, as a NumPy array of the mesh's shape."""
        return np.reshape([device.id for device in self.device_list], self.axis_sizes)

    @property
    def is_multi_process(self) -> bool:
        """Whether some device belongs to another process."""
        return len(self.local_devices) < len(self.device_list)

    def _axes_of(self, wanted: AxisType) -> tuple[str, ...]:
        pairs = zip(self.axis_names, self.axis_types, strict=True)
        return tuple(name for name, type in pairs if type is wanted)

    @property
    def auto_axes(self) -> tuple[str, ...]:
        """The names of the axes of type `Auto`."""
        return self._axes_of(AxisType.Auto)

    @functools.cached_property
    def explicit_axes(self) -> tuple[str, ...]:
        """The names of the axes of type `Explicit`."""
        return self._axes_of(AxisType.Explicit)

    @property
    def manual_axes(self) -> tuple[str, ...]:
        """The names of the axes of type `Manual`."""
        return self._axes_of(AxisType.Manual)

    @property
    def are_all_axes_auto(self) -> bool:
        """Whether there are axes, and all are of type `Auto`."""
        return set(self.axis_types) == {AxisType.Auto}

    @property
    def are_all_axes_explicit(self) -> bool:
        """Whether there are axes, and all are of type `Explicit`."""
        return set(self.axis_types) == {AxisType.Explicit}

    @property
    def are_all_axes_manual(self) -> bool:
        """Whether there are axes, and all are of type `Manual`."""
        return set(self.axis_types) == {AxisType.Manual}

    def update_axis_types(self, name_to_type: Mapping[str, AxisType]) -> Mesh:
        """This mesh, with other types for some of its axes.

        Args:
            name_to_type: The type for each axis that is to change, by its name.

        Returns:
            A mesh with the same devices and axis names.
        """
        if not name_to_type:
            return self
        types = dict(zip(self.axis_names, self.axis_types, strict=True)) | dict(name_to_type)
        return Mesh(self.devices, self.axis_names, types.values())

    def update(
        self,
        *,
        devices: Any = None,
        axis_sizes: Sequence[int] | None = None,
        axis_names: Sequence[str] | None = None,
        axis_types: Any = None,
    ) -> Mesh:
        """A copy with some parts changed.

        Args:
            devices, axis_names, axis_types: As for a new `Mesh`. None keeps this one's.
            axis_sizes: Another shape for the devices.

        Returns:
            A `Mesh`, which is checked as a fresh one is.
        """
        grid = self.devices if devices is None else np.array(devices, object)
        return Mesh(
            grid if axis_sizes is None else grid.reshape(axis_sizes),
            self.axis_names if axis_names is None else axis_names,
            self.axis_types if axis_types is None else axis_types,
        )

    @property
    def abstract_mesh(self) -> Mesh:
        """The mesh itself, which serves wherever JAX takes an abstract one."""
        return self

    @functools.cached_property
    def without_axis_types(self) -> Mesh:
        """This mesh with all axes `Auto`."""
        return Mesh(self.devices, self.axis_names)

    @functools.cached_property
    def tape_params(self) -> dict[str, Any]:
        """The parameters `mesh` and `devices`, by which an operation on a tape names this mesh."""
        return {
            "mesh": self.shape_tuple,
            "devices": tuple(device.id for device in self.device_list),
        }

    def refines(self, other: Mesh) -> bool:
        """Whether this mesh can state every sharding that another can.

        Args:
            other: Any mesh.

        Returns:
            True if the two have the same devices in the same order, and each axis of `other` is
            made of whole axes of this one.
        """
        is_same = self.device_list == other.device_list
        return is_same and spanned_axes(other.shape_tuple, self.shape_tuple) is not None

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def __repr__(self) -> str:
        sizes = "".join(f"{name}={size}, " for name, size in self.shape_tuple)
        types = "" if self.auto_axes == self.axis_names else f", axis_types={self.axis_types}"
        return f"Mesh({sizes}devices={list(self.device_list)}{types})"


def refining(a: Device | Mesh, b: Device | Mesh) -> Mesh | None:
    """A mesh that refines both: one of them if possible, or else one with numbers for names."""
    if not (isinstance(a, Mesh) and isinstance(b, Mesh) and a.device_list == b.device_list):
        return None
    if a.refines(b) or b.refines(a):
        return a if a.refines(b) else b
    shape = common_refinement(a.axis_sizes, b.axis_sizes)
    return None if shape is None else Mesh(a.devices.reshape(shape), map(str, range(len(shape))))


def _check_mesh(
    flat: Sequence[Any], shape: Shape, names: Sequence[Any], types: Sequence[Any]
) -> None:
    if (
        not flat
        or not all(isinstance(x, Device) for x in flat)
        or len({x.backend for x in flat}) > 1
    ):
        raise ShardingError(
            f"Mesh: needs an array of devices of one platform, got {list(flat)!r:.80}.\n"
            "Take them from plax.devices(), or use plax.make_mesh."
        )
    if len(set(flat)) < len(flat):
        raise ShardingError(f"Mesh: a device can appear only once, got {list(flat)}.")
    are_strings = all(isinstance(x, str) for x in names)
    if not (are_strings and len(set(names)) == len(names) == len(shape)):
        raise ShardingError(
            f"Mesh: devices of shape {shape} need a different string as the name of each axis, "
            f"got {names}.\nReshape the devices, or use plax.make_mesh."
        )
    if len(types) != len(names) or not all(isinstance(x, AxisType) for x in types):
        raise ShardingTypeError(
            f"Mesh: needs an AxisType for each of the axes {names}, got {types}."
        )
