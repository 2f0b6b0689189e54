"""From a tape to a running XLA executable. Nothing in this package is public."""

__all__: list[str] = []
