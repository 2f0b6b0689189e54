"""Adding a primitive of your own. docs/extending.md has a whole example."""

from plax.extend._definition import Primitive, tensor_type
from plax.extend._rules import Linear

__all__ = ["Linear", "Primitive", "tensor_type"]
