"""`from_jax` and `to_jax`. This package imports jax, so it is loaded only when they are used."""

from plax._interop.jax.jax_in_plax import from_jax
from plax._interop.jax.plax_in_jax import to_jax

__all__ = ["from_jax", "to_jax"]
