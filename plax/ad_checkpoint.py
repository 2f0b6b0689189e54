"""`checkpoint`, `checkpoint_name` and the policies, where JAX keeps them."""

from typing import Any

from plax import checkpoint_policies
from plax._base.absent import no_attribute
from plax._transforms.autodiff.checkpoint import checkpoint, checkpoint_name

__all__ = ["checkpoint", "checkpoint_name", "checkpoint_policies", "remat"]

remat = checkpoint


def __getattr__(name: str) -> Any:
    raise no_attribute(__name__, name)
