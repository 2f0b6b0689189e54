"""`checkpoint`, `checkpoint_name` and the policies, where JAX keeps them."""

from typing import Any, NamedTuple

from plax import checkpoint_policies
from plax._base.absent import no_attribute
from plax._transforms.autodiff.checkpoint import checkpoint, checkpoint_name
from plax._transforms.autodiff.residuals import print_saved_residuals

__all__ = [
    "Offloadable", "Recompute", "Saveable", "checkpoint", "checkpoint_name", "checkpoint_policies",
    "print_saved_residuals", "remat",
]  # fmt: skip

remat = checkpoint

# What a policy of the user's may answer, beside a bool.
Recompute, Saveable = False, True


class Offloadable(NamedTuple):
    """A policy's answer for a value that may be kept in another memory. It stays on its device.

    Attributes:
        src, dst: The kinds of memory, such as "device" and "pinned_host".
    """

    src: str
    dst: str


def __getattr__(name: str) -> Any:
    raise no_attribute(__name__, name)
