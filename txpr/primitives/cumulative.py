"""Running reductions along an axis."""
