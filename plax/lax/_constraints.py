"""Functions that return their argument, and constrain how the compiler may treat it."""

from typing import Any

from plax._base.tracebacks import public
from plax._core.coercion import as_arrays
from plax._core.dispatch import apply
from plax._core.operation import operation
from plax._sharding.constraints import constrained_further, with_shardings
from plax.tree_util import tree_flatten

__all__ = ["optimization_barrier", "with_sharding_constraint"]


@operation
def optimization_barrier(operand: Any, /) -> Any:
    """The same values, behind a barrier across which XLA fuses and simplifies nothing.

    Each array gets a barrier of its own. Derivatives and `vmap` pass through.

    Args:
        operand: An array, or a pytree of arrays.

    Returns:
        A pytree with the structure and values of `operand`.
    """
    leaves, structure = tree_flatten(operand)
    arrays = as_arrays(leaves, "optimization_barrier")
    return structure.unflatten([apply("barrier", x) for x in arrays])


@public
def with_sharding_constraint(x: Any, shardings: Any) -> Any:
    """The same values, sharded as given. Under `jit`, this fixes the sharding of an intermediate.

    The compiler adds whatever communication that takes. Along automatic mesh axes, derivatives are
    constrained alike; along explicit ones, this is `plax.reshard`. Outside `jit`, the arrays are
    moved at once.

    Args:
        x: An array, or a pytree of arrays.
        shardings: A `NamedSharding`, a `PartitionSpec` on the current mesh, or None for no
            constraint. Give one for all of `x`, or a pytree of them that is a prefix of it.

    Returns:
        A pytree with the structure and values of `x`.

    Examples:
        >>> import plax
        >>> from plax import lax, numpy as np
        >>> rows = plax.NamedSharding(plax.make_mesh((4,), ("data",)), plax.P("data"))
        >>> y = plax.jit(lambda x: lax.with_sharding_constraint(2 * x, rows))(np.ones((8, 3)))
        >>> [shard.data.shape for shard in y.addressable_shards]
        [(2, 3), (2, 3), (2, 3), (2, 3)]
    """
    return with_shardings(x, shardings, "with_sharding_constraint", how=constrained_further)
