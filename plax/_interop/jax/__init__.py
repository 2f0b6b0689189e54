"""Functions of JAX in plax, and of plax in JAX. Nothing else imports this package, or jax by it."""

from plax._interop.jax.inward import from_jax
from plax._interop.jax.outward import to_jax

__all__ = ["from_jax", "to_jax"]
