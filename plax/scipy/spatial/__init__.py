"""Geometry in space."""

from plax.scipy.spatial import transform

__all__ = ["transform"]
