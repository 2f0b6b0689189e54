"""`from_jax` and `to_jax`. This package imports jax, so it is loaded only when they are used."""
