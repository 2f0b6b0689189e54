"""`from_jax` and `to_jax` while plax serves `jax`, when there is nothing to convert."""

from collections.abc import Callable
from typing import Any

from plax._base.tracebacks import public
from plax._staging.functions import check_callable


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
