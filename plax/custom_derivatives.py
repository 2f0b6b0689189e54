"""Custom derivative rules, and the types that rules with `symbolic_zeros=True` receive."""

from typing import Any

from plax._base.absent import no_attribute
from plax._base.tracebacks import public
from plax._core.abstract import SymbolicZero
from plax._sharding.typeof import typeof
from plax._transforms.custom.closures import closure_convert
from plax._transforms.custom.jvp import custom_jvp
from plax._transforms.custom.linear import linear_call
from plax._transforms.custom.vjp import (
    CustomVJPPrimal,
    custom_gradient,
    custom_vjp,
    custom_vjp_primal_tree_values,
)
from plax.numpy import zeros_like
from plax.tree_util import tree_map

__all__ = [
    "CustomVJPPrimal",
    "SymbolicZero",
    "closure_convert",
    "custom_gradient",
    "custom_jvp",
    "custom_vjp",
    "custom_vjp_primal_tree_values",
    "linear_call",
    "zero_from_primal",
]


@public
def zero_from_primal(val: Any, symbolic_zeros: bool = False) -> Any:
    """The zero tangent of a value, for a custom rule to return.

    Args:
        val: A pytree of arrays and numbers.
        symbolic_zeros: Whether to give a `SymbolicZero`, which takes no memory, for each leaf.

    Returns:
        A pytree like `val`, of zeros. The tangent of an integer has the dtype `float0`.
    """

    def zero(x: Any) -> Any:
        described = typeof(x).to_tangent_aval()
        return SymbolicZero(described) if symbolic_zeros else zeros_like(described)

    return tree_map(zero, val)


def __getattr__(name: str) -> Any:
    raise no_attribute(__name__, name)
