"""The ways in which an array can be spread over devices."""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable, Sequence
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np

from lowering.runtime.client import DEVICE_MEMORY, MEMORY_KINDS, Device
from lowering.runtime.mesh import AxisType, Mesh
from lowering.runtime.partition_spec import PartitionSpec, spec_of, spec_with_marks
from txpr import sharding as types
from txpr.errors import ShardingError, ShardingTypeError
from txpr.mesh import (
    Dims,
    block_type,
    check_names,
    describe_mesh,
    named_axes,
    names_in,
    padded,
    sized,
)
from txpr.types import BOOL, ArrayType, Shape


class Sharding:
    """Which device holds which part of an array.

    This is the base of `NamedSharding` and `SingleDeviceSharding`, one of which is the `sharding`
    of any array.

    Attributes:
        memory_kind: "device", or the kind of the host's memory in which the array waits.
    """

    device_list: tuple[Device, ...]
    memory_kind: str = DEVICE_MEMORY

    def _blocks(self, shape: Shape) -> list[tuple[slice, ...]]:
        """The index of each device's shard, in the order of `device_list`."""
        return [(slice(None),) * len(shape)]

    def _set_memory_kind(self, kind: str | None) -> None:
        if kind not in (None, *MEMORY_KINDS):
            raise ShardingError(
                f"{type(self).__name__}: memory_kind must be one of {MEMORY_KINDS}, got {kind!r}."
            )
        self.memory_kind = kind or DEVICE_MEMORY

    def _memory_text(self) -> str:
        return "" if self.memory_kind == DEVICE_MEMORY else f", memory_kind={self.memory_kind!r}"

    def with_memory_kind(self, kind: str) -> Sharding:
        """This sharding in a kind of memory.

        Args:
            kind: "device"; or "pinned_host" or "unpinned_host" for an array that the host keeps,
                and sends to the devices each time that they need it.

        Returns:
            A sharding of the same class, with the same devices and parts.
        """
        raise NotImplementedError

    # Libraries read these two of JAX's shardings.
    @property
    def _device_assignment(self) -> tuple[Device, ...]:
        return self.device_list

    @property
    def _addressable_device_assignment(self) -> tuple[Device, ...]:
        return tuple(device for device in self.device_list if device.is_local)

    @property
    def device_set(self) -> set[Device]:
        """The devices of all processes that hold a shard."""
        return set(self.device_list)

    @property
    def num_devices(self) -> int:
        """How many devices hold a shard, counting those that hold copies."""
        return len(self.device_list)

    @property
    def addressable_devices(self) -> set[Device]:
        """The devices of this process that hold a shard."""
        return {device for device in self.device_list if device.is_local}

    @property
    def is_fully_addressable(self) -> bool:
        """Whether all the devices belong to this process."""
        return all(device.is_local for device in self.device_list)

    @property
    def is_fully_replicated(self) -> bool:
        """Whether each device holds the whole array."""
        return True

    def shard_shape(self, global_shape: Sequence[int]) -> Shape:
        """The shape of the shard that each device holds.

        Args:
            global_shape: The shape of the whole array. The size of a sharded dimension must be a
                multiple of its number of shards, or `ShardingError` is raised.

        Returns:
            That shape, with each size divided by the number of shards along it.
        """
        return tuple(global_shape)

    def devices_indices_map(self, global_shape: Sequence[int]) -> dict[Device, tuple[slice, ...]]:
        """The part of an array that each device holds.

        Args:
            global_shape: The shape of the whole array.

        Returns:
            A dict from each device, of any process, to a tuple with a slice for each dimension.
            The slice of a dimension that is kept whole is `slice(None)`.
        """
        return dict(zip(self.device_list, self._blocks(tuple(global_shape)), strict=True))

    def addressable_devices_indices_map(
        self, global_shape: Sequence[int]
    ) -> dict[Device, tuple[slice, ...]]:
        """The part of an array that each device of this process holds.

        Args:
            global_shape: The shape of the whole array.

        Returns:
            The entries of `devices_indices_map` for the devices of this process.
        """
        return {d: x for d, x in self.devices_indices_map(global_shape).items() if d.is_local}

    def is_equivalent_to(self, other: Sharding, ndim: int) -> bool:
        """Whether two shardings give each device the same part of an array.

        Args:
            other: A sharding of any kind. Its mesh may have another shape and other axis names.
            ndim: The number of dimensions of the arrays in question.

        Returns:
            True if the two have one kind of memory and the same devices in the same order, each
            with the same part.
        """
        if (self.device_list, self.memory_kind) != (other.device_list, other.memory_kind):
            return False
        shape = (self.num_devices,) * ndim
        return self._blocks(shape) == other._blocks(shape)


class SingleDeviceSharding(Sharding):
    """All of an array on one device.

    Args:
        device: One of `plax.devices()`.
        memory_kind: As for `with_memory_kind`. None is "device".
    """

    def __init__(self, device: Device, *, memory_kind: str | None = None) -> None:
        self._set_memory_kind(memory_kind)
        if not isinstance(device, Device):
            raise ShardingError(f"SingleDeviceSharding: {device!r:.60} is not a device.")
        self.device_list = (device,)

    def with_memory_kind(self, kind: str) -> SingleDeviceSharding:
        return SingleDeviceSharding(self.device_list[0], memory_kind=kind)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SingleDeviceSharding) and self.is_equivalent_to(other, 0)

    def __hash__(self) -> int:
        return hash(self.device_list)

    def __repr__(self) -> str:
        return f"SingleDeviceSharding({self.device_list[0]}{self._memory_text()})"


class NamedSharding(Sharding):
    """An array sharded over a mesh as a spec says, and replicated along the mesh's other axes.

    Two are equal if they differ at most in the types of their meshes' axes.

    Args:
        mesh: The devices, and the names of their axes.
        spec: The mesh axes that shard each dimension. It may name each axis once at most.
        memory_kind: As for `with_memory_kind`. None is "device".

    Examples:
        >>> import plax
        >>> import plax.numpy as np
        >>> mesh = plax.make_mesh((4,), ("data",))
        >>> x = plax.device_put(np.arange(8), plax.NamedSharding(mesh, plax.P("data")))
        >>> [shard.data.tolist() for shard in x.addressable_shards]
        [[0, 1], [2, 3], [4, 5], [6, 7]]
    """

    _canonical: ClassVar[dict[Any, NamedSharding]] = {}

    def __init__(self, mesh: Mesh, spec: PartitionSpec, *, memory_kind: str | None = None) -> None:
        self._set_memory_kind(memory_kind)
        if not isinstance(mesh, Mesh) or not isinstance(spec, PartitionSpec):
            raise ShardingTypeError(
                f"NamedSharding: needs a Mesh and a PartitionSpec, got {mesh!r:.80} and "
                f"{spec!r:.60}."
            )
        check_names("NamedSharding", (*spec.dims, *dict(spec.marks).values()), mesh.shape_tuple)
        self.mesh, self.spec, self.device_list = mesh, spec, mesh.device_list
        self.platform: str = mesh.device_list[0].platform
        self.dims: Dims = tuple(names or () for names in spec.dims)
        # One object stands for all equal shardings, so that they compare by identity.
        self.canonical: NamedSharding = self._canonical.setdefault(
            (mesh.without_axis_types, spec.dims, spec.marks, self.memory_kind), self
        )
        # Quick to hash, and unlike `==` it tells apart types of axes.
        self.cache_key: Hashable = mesh, id(self.canonical)

    @functools.cached_property
    def in_type(self) -> types.Sharding:
        """The part that is in the type of an array: its explicit axes, and its marks."""
        axes, spec = self.mesh.shape_tuple, self.spec
        explicit = tuple(x for x in axes if x[0] in self.mesh.explicit_axes)
        marks = named_axes(spec.unreduced, axes), named_axes(spec.reduced, axes)
        return types.Sharding((), types.NO_AXES, *marks).with_dims(sized(self.dims, explicit))

    @functools.cached_property
    def of_buffer(self) -> NamedSharding:
        """The sharding of the buffer, which has a leading dimension for each unreduced axis."""
        if not self.spec.marks:
            return self
        terms = [(name,) for name in sorted(self.spec.unreduced)]
        return NamedSharding(self.mesh, spec_of((*terms, *self.dims)))

    def check_compatible_aval(self, aval_shape: Sequence[int]) -> None:
        """Raise `ShardingError` if the spec has more entries than an array has dimensions.

        Args:
            aval_shape: The shape of the array.
        """
        if len(self.spec) > len(aval_shape):
            raise ShardingError(
                f"{self.spec} has {len(self.spec)} entries, but the shape {tuple(aval_shape)} has "
                f"{len(aval_shape)}.\nGive a scalar, or an array that is not sharded, the spec P()."
            )

    @property
    def tape_params(self) -> dict[str, Any]:
        """The parameters of the `sharding_constraint` operation that asks for this sharding."""
        return {"dims": self.spec.dims, **self.mesh.tape_params}

    def shard_counts(self, rank: int) -> list[int]:
        """Into how many shards each dimension is divided, for at least `rank` dimensions."""
        sizes = self.mesh.shape
        return [math.prod(sizes[name] for name in names) for names in padded(self.dims, rank)]

    def tile_assignment(self, rank: int) -> Any:
        """The positions of the devices: an axis for each dimension, and a last one for copies."""
        sharded, names = names_in(self.dims), self.mesh.axis_names
        order = [*map(names.index, sharded), *(i for i, x in enumerate(names) if x not in sharded)]
        positions = np.arange(len(self.device_list)).reshape(self.mesh.axis_sizes).transpose(order)
        return positions.reshape(*self.shard_counts(rank), -1)

    def _blocks(self, shape: Shape) -> list[tuple[slice, ...]]:
        sizes, blocks = self.shard_shape(shape), {}
        for (*tile, _), position in np.ndenumerate(self.tile_assignment(len(shape))):
            blocks[position] = tuple(
                slice(None) if size == whole else slice(i * size, (i + 1) * size)
                for i, size, whole in zip(tile, sizes, shape, strict=True)
            )
        return [blocks[position] for position in range(len(self.device_list))]

    @property
    def is_fully_replicated(self) -> bool:
        return math.prod(self.of_buffer.shard_counts(0)) == 1

    def shard_shape(self, global_shape: Sequence[int]) -> Shape:
        whole = ArrayType(tuple(global_shape), BOOL)
        return block_type("NamedSharding", whole, self.dims, self.mesh.shape_tuple).shape

    def update(
        self,
        *,
        mesh: Mesh | None = None,
        spec: PartitionSpec | None = None,
        memory_kind: str | None = None,
    ) -> NamedSharding:
        """A copy with some parts changed.

        Args:
            mesh, spec, memory_kind: Those of the copy. None keeps this one's.

        Returns:
            A `NamedSharding`, which is checked as a fresh one is.
        """
        spec = self.spec if spec is None else spec
        return NamedSharding(mesh or self.mesh, spec, memory_kind=memory_kind or self.memory_kind)

    def with_memory_kind(self, kind: str) -> NamedSharding:
        return self if kind == self.memory_kind else self.update(memory_kind=kind)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, NamedSharding) and self.canonical is other.canonical

    def __hash__(self) -> int:
        return id(self.canonical)

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def __repr__(self) -> str:
        mesh = describe_mesh(self.mesh.shape_tuple)
        return f"NamedSharding(mesh=Mesh{mesh}, spec={self.spec}{self._memory_text()})"


@functools.cache
def replicated(mesh: Mesh) -> NamedSharding:
    """The sharding in which each device of `mesh` holds the whole array."""
    return NamedSharding(mesh, PartitionSpec())


@functools.lru_cache(maxsize=1024)
def sharding_on(mesh: Mesh, in_type: types.Sharding) -> NamedSharding:
    """The sharding on `mesh` that a type states, with the axes that shard it made explicit."""
    own = in_type.explicit.within(mesh.shape_tuple)
    mesh = mesh.update_axis_types(dict.fromkeys(types.names_of(own.sharded), AxisType.Explicit))
    return NamedSharding(mesh, spec_with_marks(tuple(map(types.names_of, own.dims)), own))


# Where work on an array runs: on one device, or over a mesh. Its `memory_kind` is always "device".
Placement: TypeAlias = Device | NamedSharding


def as_sharding(placement: Any) -> Sharding:
    """A placement as users see it: a device becomes a `SingleDeviceSharding`."""
    return SingleDeviceSharding(placement) if isinstance(placement, Device) else placement
