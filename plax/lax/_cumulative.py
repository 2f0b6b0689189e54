"""Running reductions along an axis."""

__all__: list[str] = []
