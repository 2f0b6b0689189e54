"""Teaching a transform about classes of your own."""

from typing import Any

from plax._base.absent import no_attribute
from plax.interpreters import batching

__all__ = ["batching"]


def __getattr__(name: str) -> Any:
    raise no_attribute(__name__, name)
