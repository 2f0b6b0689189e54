"""Saying how values are to be laid out on a mesh."""

from typing import Any

from plax._base.tracebacks import public
from plax._sharding.constraints import laid_out

__all__ = ["with_sharding_constraint"]


@public
def with_sharding_constraint(x: Any, shardings: Any) -> Any:
    """The pytree `x`, laid out as `shardings` say. Its derivatives are laid out alike.

    Each is a `NamedSharding`, a `PartitionSpec` on the current mesh, or None for no constraint.
    """
    return laid_out(x, shardings, "with_sharding_constraint")
