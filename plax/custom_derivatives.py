"""Custom rules, and the types that those written for `symbolic_zeros` name."""

from typing import Any

from plax._absent import no_attribute
from plax._boundary import public
from plax._shape_types import SymbolicZero
from plax._transforms.closures import closure_convert
from plax._transforms.custom import custom_jvp
from plax._transforms.custom_vjp import CustomVJPPrimal, custom_gradient, custom_vjp
from plax._transforms.typeof import typeof
from plax.numpy import zeros_like
from plax.tree_util import tree_map

__all__ = [
    "CustomVJPPrimal",
    "SymbolicZero",
    "closure_convert",
    "custom_gradient",
    "custom_jvp",
    "custom_vjp",
    "zero_from_primal",
]


@public
def zero_from_primal(val: Any, symbolic_zeros: bool = False) -> Any:
    """The zero tangent of the pytree `val`, in which an integer's has the dtype `float0`."""

    def zero(x: Any) -> Any:
        described = typeof(x).to_tangent_aval()
        return SymbolicZero(described) if symbolic_zeros else zeros_like(described)

    return tree_map(zero, val)


def __getattr__(name: str) -> Any:
    raise no_attribute(__name__, name)
