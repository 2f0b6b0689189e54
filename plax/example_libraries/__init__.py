"""The two small libraries on which many of JAX's older examples are built."""

from plax.example_libraries import optimizers, stax

__all__ = ["optimizers", "stax"]
