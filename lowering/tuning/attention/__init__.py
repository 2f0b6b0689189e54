"""Attention on accelerators: finding it on a tape however it is written, and what to do with it."""
