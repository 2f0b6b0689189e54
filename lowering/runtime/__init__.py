"""Driving XLA through jaxlib's PJRT client, without importing jax."""
