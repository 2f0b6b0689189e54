"""The older spelling of `plax.shard_map`."""

from collections.abc import Callable
from typing import Any

import plax._transforms.shard_map as current
from lowering.runtime.mesh import Mesh
from plax._base.tracebacks import public

__all__ = ["shard_map"]


@public
def shard_map(
    f: Callable[..., Any], mesh: Mesh, in_specs: Any, out_specs: Any, check_rep: bool = True
) -> Callable[..., Any]:
    """`plax.shard_map`, which calls the last option `check_vma`."""
    return current.shard_map(
        f, mesh=mesh, in_specs=in_specs, out_specs=out_specs, check_vma=check_rep
    )
