"""Integration."""

from plax.numpy._calculus import trapezoid

__all__ = ["trapezoid"]
