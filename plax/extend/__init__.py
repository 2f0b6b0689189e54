"""Adding a primitive of your own. docs/extending.md has a whole example."""

from typing import Any

from plax._base.absent import no_attribute
from plax.extend._definition import Primitive, tensor_type
from plax.extend._rules import Linear, Unbatched

__all__ = ["Linear", "Primitive", "Unbatched", "tensor_type"]


def __getattr__(name: str) -> Any:
    raise no_attribute(__name__, name)
