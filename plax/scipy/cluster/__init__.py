"""Clustering."""

from plax.scipy.cluster import vq

__all__ = ["vq"]
