"""A pytree as one vector."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from lowering.runtime.pytrees import PyTreeDef
from plax import lax
from plax import numpy as xp
from plax._base.tracebacks import public
from plax._core.array import Array, ArrayLike
from plax._core.coercion import as_arrays
from plax._core.promotion import converted
from plax.tree_util import tree_flatten
from txpr.errors import mismatch
from txpr.types import ArrayType

__all__ = ["ravel_pytree"]


class _Unravel:
    """The function from a vector to a pytree that `ravel_pytree` returns.

    It is a class so that those for trees of equal types are equal, and can be static arguments.
    """

    def __init__(self, structure: PyTreeDef, types: tuple[ArrayType, ...], flat: ArrayType) -> None:
        self._key = structure, types, flat

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Unravel) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    @public
    def __call__(self, vector: ArrayLike) -> Any:
        structure, types, flat = self._key
        x = vector if type(vector) is Array else converted(vector, flat.dtype, "unravel")
        is_mixed = any(type.dtype != flat.dtype for type in types)
        if x.shape != flat.shape or (is_mixed and x.dtype != flat.dtype):
            error = mismatch(x.shape, flat.shape)
            raise error(f"unravel: expected the vector of a tree, {flat}, got {x.type}.")
        parts = lax.split(x, [type.size for type in types]) if types else []
        return structure.unflatten(
            lax.reshape(part.astype(type.dtype) if is_mixed else part, type.shape)
            for part, type in zip(parts, types, strict=True)
        )


@public
def ravel_pytree(pytree: Any) -> tuple[Array, Callable[[ArrayLike], Any]]:
    """Join all the leaves of a pytree into one vector, as for an optimiser that wants one.

    Args:
        pytree: A pytree of arrays and numbers.

    Returns:
        A pair of the vector and a function `unravel`. The vector has the leaves' elements in the
        order of `tree_flatten`, in the dtype to which they promote. `unravel` makes a tree of the
        same shapes from such a vector. If the leaves differ in dtype it restores theirs, and
        otherwise it keeps the dtype of the vector that it is given.

    Examples:
        >>> import plax, plax.numpy as np
        >>> vector, unravel = plax.flatten_util.ravel_pytree({"w": np.ones((1, 2)), "b": 3.0})
        >>> print(vector, unravel(2 * vector)["w"])
        [3. 1. 1.] [[2. 2.]]
    """
    leaves, structure = tree_flatten(pytree)
    arrays = [x.astype(x.dtype) for x in as_arrays(leaves, "ravel_pytree")]
    vector = xp.concatenate(arrays, axis=None) if arrays else xp.zeros(0)
    return vector, _Unravel(structure, tuple(x.type for x in arrays), vector.type)
