"""Rewrites that decide what is written to memory, when, and in which order of axes."""
