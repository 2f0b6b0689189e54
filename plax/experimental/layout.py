"""The order of an array's axes in memory, which in plax is always row-major."""

from lowering.runtime.formats import Format, Layout

__all__ = ["Format", "Layout"]
