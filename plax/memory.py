"""The memories between which `device_put` moves arrays. See docs/sharding.md."""

from plax._sharding.memory import Space

__all__ = ["Space"]
