"""Keeping the compiler from moving work about."""

from typing import Any

from plax._core.coercion import as_arrays
from plax._core.dispatch import apply
from plax._core.operation import operation
from plax.tree_util import tree_flatten

__all__ = ["optimization_barrier"]


@operation
def optimization_barrier(operand: Any, /) -> Any:
    """The same pytree. XLA fuses and simplifies nothing across any of its arrays."""
    leaves, structure = tree_flatten(operand)
    arrays = as_arrays(leaves, "optimization_barrier")
    return structure.unflatten([apply("barrier", x) for x in arrays])
