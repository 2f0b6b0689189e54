"""Programs that cross into or out of plax: imported tapes, and functions of JAX."""
