"""Rewrites that move work into and out of a `scan`."""
