"""What JAX has under this name and plax has at its top."""

from typing import Any

from plax._absent import no_attribute
from plax._settings import enable_x64
from plax._transforms.callbacks import io_callback

__all__ = ["enable_x64", "io_callback"]


def __getattr__(name: str) -> Any:
    raise no_attribute(__name__, name)
