"""Functions that return their argument, and constrain how the compiler may treat it."""

from typing import Any

from plax._base.tracebacks import public
from plax._core.coercion import as_arrays
from plax._core.dispatch import apply
from plax._core.operation import operation
from plax._sharding.constraints import with_shardings
from plax.tree_util import tree_flatten

__all__ = ["optimization_barrier", "with_sharding_constraint"]


@operation
def optimization_barrier(operand: Any, /) -> Any:
    """The same pytree. XLA fuses and simplifies nothing across any of its arrays."""
    leaves, structure = tree_flatten(operand)
    arrays = as_arrays(leaves, "optimization_barrier")
    return structure.unflatten([apply("barrier", x) for x in arrays])


@public
def with_sharding_constraint(x: Any, shardings: Any) -> Any:
    """The pytree `x`, laid out as `shardings` say. Its derivatives are laid out alike.

    Each is a `NamedSharding`, a `PartitionSpec` on the current mesh, or None for no constraint.
    """
    return with_shardings(x, shardings, "with_sharding_constraint")
