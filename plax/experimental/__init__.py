"""What JAX programs still import from this name."""

from typing import Any

from plax._base.absent import no_attribute
from plax._base.settings import enable_x64
from plax._transforms.callbacks import io_callback
from plax.experimental import (
    checkify,
    custom_partitioning,
    layout,
    mesh_utils,
    multihost_utils,
    ode,
    shard_map,
)

__all__ = [
    "checkify",
    "custom_partitioning",
    "enable_x64",
    "io_callback",
    "layout",
    "mesh_utils",
    "multihost_utils",
    "ode",
    "shard_map",
]


def __getattr__(name: str) -> Any:
    raise no_attribute(__name__, name)
