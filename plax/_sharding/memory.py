"""Whether the user wants an array in the memory of its devices, or in that of the host."""

import enum

from lowering.runtime.client import DEVICE_MEMORY
from lowering.runtime.formats import Format
from lowering.runtime.sharding import Sharding


class Space(enum.Enum):
    """A memory to which `device_put` moves an array without changing its devices or its parts.

    `Host` is the memory kind "pinned_host", and `Device` the devices' own.
    """

    Device = DEVICE_MEMORY
    Host = "pinned_host"


def host_kind_of(where: object) -> str | None:
    """The kind of the host's memory that a sharding, a `Format` or a `Space` asks for, if any."""
    where = where.sharding if isinstance(where, Format) else where
    if not isinstance(where, Sharding | Space):
        return None
    kind: str = where.value if isinstance(where, Space) else where.memory_kind
    return None if kind == DEVICE_MEMORY else kind
