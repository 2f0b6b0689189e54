"""`from_jax` and `to_jax`. While plax serves `jax`, they have nothing to convert."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax

from plax._base.tracebacks import public
from plax._core.array import Array
from plax._staging.functions import check_callable

__all__ = ["from_jax", "to_jax"]

if TYPE_CHECKING or jax.Array is not Array:
    from plax._interop.jax.jax_in_plax import from_jax
    from plax._interop.jax.plax_in_jax import to_jax
else:

    @public
    def from_jax(fun: Callable[..., Any]) -> Callable[..., Any]:
        """`fun` itself: as plax is serving `jax`, a function written in JAX is one of plax."""
        check_callable(fun, "from_jax")
        return fun

    @public
    def to_jax(fun: Callable[..., Any]) -> Callable[..., Any]:
        """`fun` itself: as plax is serving `jax`, the transforms of `jax` take it as it is."""
        check_callable(fun, "to_jax")
        return fun
