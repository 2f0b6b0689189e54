"""Pytrees in safetensors files. docs/checkpoints.md has the format."""

from plax._checkpoints.loading import load
from plax._checkpoints.saving import save

__all__ = ["load", "save"]
