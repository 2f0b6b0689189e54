"""Meshes of devices, and the ways in which arrays are sharded over them. See docs/sharding.md."""

from typing import Any

from lowering.runtime.mesh import AxisType, Mesh
from lowering.runtime.partition_spec import PartitionSpec
from lowering.runtime.sharding import NamedSharding, Sharding, SingleDeviceSharding
from plax._base.absent import no_attribute
from plax._core.abstract import ManualAxisType
from plax._sharding.explicit import auto_axes, explicit_axes, reshard
from plax._sharding.meshes import (
    AbstractMesh,
    get_abstract_mesh,
    get_mesh,
    set_mesh,
    use_abstract_mesh,
)

__all__ = [
    "AbstractMesh", "AxisType", "ManualAxisType", "Mesh", "NamedSharding", "PartitionSpec",
    "Sharding", "SingleDeviceSharding", "auto_axes", "explicit_axes", "get_abstract_mesh",
    "get_mesh", "reshard", "set_mesh", "use_abstract_mesh",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    raise no_attribute(__name__, name)
