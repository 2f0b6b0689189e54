"""`checkpoint` and its names, where JAX keeps them."""

from plax import checkpoint_policies
from plax._transforms.checkpoint import checkpoint, checkpoint_name

__all__ = ["checkpoint", "checkpoint_name", "checkpoint_policies", "remat"]

remat = checkpoint
