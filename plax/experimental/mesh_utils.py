"""Arranging devices for a `Mesh`."""

from plax._sharding.meshes import create_device_mesh

__all__ = ["create_device_mesh"]
