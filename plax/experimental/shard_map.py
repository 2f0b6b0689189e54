"""`plax.shard_map`, with the signature that it has in `jax.experimental`."""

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
    """Run a function on each device's shard of its arguments, as `plax.shard_map` does.

    Args:
        f: The function of one device's shards, which may use collectives such as `psum`.
        mesh: The devices, and the names of their axes.
        in_specs: A `PartitionSpec` for each argument, which says how it is sharded.
        out_specs: A `PartitionSpec` for each result, which says how its shards are joined.
        check_rep: Whether to check that a result is the same along the mesh axes that its spec does
            not name. `plax.shard_map` calls this `check_vma`.

    Returns:
        A function of whole arrays.
    """
    return current.shard_map(
        f, mesh=mesh, in_specs=in_specs, out_specs=out_specs, check_vma=check_rep
    )
