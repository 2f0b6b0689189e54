"""Pytrees in safetensors files. docs/checkpoints.md has the format."""

from plax._saving.loading import load
from plax._saving.saving import save

__all__ = ["load", "save"]
