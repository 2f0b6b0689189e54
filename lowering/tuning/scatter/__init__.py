"""Rewrites of scatters, which are mostly the gradients of lookups."""
