"""The ways in which an array can be laid out on devices."""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable, Sequence
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np

from lowering.runtime.client import Device
from lowering.runtime.mesh import Mesh
from lowering.runtime.partition_spec import PartitionSpec
from txpr.errors import ShardingError
from txpr.mesh import (
    Dims,
    block_type,
    check_names,
    describe_mesh,
    names_in,
    padded,
)
from txpr.types import BOOL, ArrayType, Shape


class Sharding:
    """Which device holds which part of an array."""

    device_list: tuple[Device, ...]
    memory_kind = "device"

    def _blocks(self, shape: Shape) -> list[tuple[slice, ...]]:
        return [(slice(None),) * len(shape)]

    @property
    def device_set(self) -> set[Device]:
        return set(self.device_list)

    @property
    def num_devices(self) -> int:
        return len(self.device_list)

    @property
    def addressable_devices(self) -> set[Device]:
        """Those of this process."""
        return {device for device in self.device_list if device.is_local}

    @property
    def is_fully_addressable(self) -> bool:
        return all(device.is_local for device in self.device_list)

    @property
    def is_fully_replicated(self) -> bool:
        return True

    def shard_shape(self, global_shape: Sequence[int]) -> Shape:
        """The shape of the part that each device holds."""
        return tuple(global_shape)

    def devices_indices_map(self, global_shape: Sequence[int]) -> dict[Device, tuple[slice, ...]]:
        """The part that each device holds."""
        return dict(zip(self.device_list, self._blocks(tuple(global_shape)), strict=True))

    def addressable_devices_indices_map(
        self, global_shape: Sequence[int]
    ) -> dict[Device, tuple[slice, ...]]:
        return {d: x for d, x in self.devices_indices_map(global_shape).items() if d.is_local}

    def is_equivalent_to(self, other: Sharding, ndim: int) -> bool:
        """Whether the two give each device the same part of any array with `ndim` dimensions."""
        shape = (self.num_devices,) * ndim
        return self.device_list == other.device_list and self._blocks(shape) == other._blocks(shape)


class SingleDeviceSharding(Sharding):
    """All of an array on one device."""

    def __init__(self, device: Device) -> None:
        if not isinstance(device, Device):
            raise ShardingError(f"SingleDeviceSharding: {device!r:.60} is not a device.")
        self.device_list = (device,)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SingleDeviceSharding) and self.device_list == other.device_list

    def __hash__(self) -> int:
        return hash(self.device_list)

    def __repr__(self) -> str:
        return f"SingleDeviceSharding({self.device_list[0]})"


class NamedSharding(Sharding):
    """An array cut over a `mesh` as `spec` says, and repeated along the mesh's other axes."""

    _layouts: ClassVar[dict[Any, NamedSharding]] = {}

    def __init__(self, mesh: Mesh, spec: PartitionSpec, *, memory_kind: str | None = None) -> None:
        if memory_kind not in (None, self.memory_kind):
            raise ShardingError(
                f"NamedSharding: arrays live in their devices' own memory, not in {memory_kind!r}."
            )
        if not isinstance(mesh, Mesh) or not isinstance(spec, PartitionSpec):
            raise ShardingError(
                f"NamedSharding: needs a Mesh and a PartitionSpec, got {mesh!r:.80} and "
                f"{spec!r:.60}."
            )
        check_names("NamedSharding", (*spec.dims, *dict(spec.marks).values()), mesh.shape_tuple)
        self.mesh, self.spec, self.device_list = mesh, spec, mesh.device_list
        self.platform: str = mesh.device_list[0].platform
        self.dims: Dims = tuple(names or () for names in spec.dims)
        # One object for all that lay an array out alike, so that they compare by identity.
        self.canonical: NamedSharding = self._layouts.setdefault(
            (mesh.without_axis_types, spec.dims), self
        )
        # Quick to hash, and unlike `==` it tells apart types of axes, and unreduced arrays.
        self.cache_key: Hashable = mesh, id(self.canonical), spec.marks

    @property
    def tape_params(self) -> dict[str, Any]:
        """Those of a `sharding_constraint`."""
        return {"dims": self.spec.dims, **self.mesh.tape_params, **dict(self.spec.marks)}

    def shard_counts(self, rank: int) -> list[int]:
        sizes = self.mesh.shape
        return [math.prod(sizes[name] for name in names) for names in padded(self.dims, rank)]

    def tile_assignment(self, rank: int) -> Any:
        """The positions of the devices: an axis for each dimension, and a last one for copies."""
        cutting, names = names_in(self.dims), self.mesh.axis_names
        order = [*map(names.index, cutting), *(i for i, x in enumerate(names) if x not in cutting)]
        places = np.arange(self.mesh.size).reshape(self.mesh.axis_sizes).transpose(order)
        return places.reshape(*self.shard_counts(rank), -1)

    def _blocks(self, shape: Shape) -> list[tuple[slice, ...]]:
        sizes, blocks = self.shard_shape(shape), {}
        for (*tile, _), position in np.ndenumerate(self.tile_assignment(len(shape))):
            blocks[position] = tuple(
                slice(None) if size == whole else slice(i * size, (i + 1) * size)
                for i, size, whole in zip(tile, sizes, shape, strict=True)
            )
        return [blocks[position] for position in range(self.mesh.size)]

    @property
    def is_fully_replicated(self) -> bool:
        return math.prod(self.shard_counts(0)) == 1

    def shard_shape(self, global_shape: Sequence[int]) -> Shape:
        whole = ArrayType(tuple(global_shape), BOOL)
        return block_type("NamedSharding", whole, self.dims, self.mesh.shape_tuple).shape

    def update(
        self, *, mesh: Mesh | None = None, spec: PartitionSpec | None = None
    ) -> NamedSharding:
        """A copy with another mesh or spec."""
        return NamedSharding(mesh or self.mesh, self.spec if spec is None else spec)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, NamedSharding) and self.canonical is other.canonical

    def __hash__(self) -> int:
        return id(self.canonical)

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def __repr__(self) -> str:
        return f"NamedSharding(mesh=Mesh{describe_mesh(self.mesh.shape_tuple)}, spec={self.spec})"


@functools.cache
def replicated(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec())


# Where an array has been put.
Placement: TypeAlias = Device | NamedSharding


def as_sharding(place: Any) -> Sharding:
    return SingleDeviceSharding(place) if isinstance(place, Device) else place
