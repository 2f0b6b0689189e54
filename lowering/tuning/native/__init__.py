"""Rewrites that record one of plax's own kernels."""
