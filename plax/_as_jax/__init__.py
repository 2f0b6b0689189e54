"""Serving the package `jax` from plax, so that programs and libraries for JAX run as they are.

Nothing else in plax imports this package, and a plain plax program never loads it.
"""

from plax._as_jax.switch import as_jax

__all__ = ["as_jax"]
