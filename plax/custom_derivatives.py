"""Custom rules, and the types that those written for `symbolic_zeros` name."""

from typing import Any

from plax._absent import no_attribute
from plax._shape_types import ShapedArray
from plax._transforms.closures import closure_convert
from plax._transforms.custom import custom_jvp
from plax._transforms.custom_vjp import CustomVJPPrimal, custom_gradient, custom_vjp

__all__ = [
    "CustomVJPPrimal",
    "SymbolicZero",
    "closure_convert",
    "custom_gradient",
    "custom_jvp",
    "custom_vjp",
]


class SymbolicZero(ShapedArray):
    """For a rule to test its tangents against. plax always gives it arrays."""


def __getattr__(name: str) -> Any:
    raise no_attribute(__name__, name)
