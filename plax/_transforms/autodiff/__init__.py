"""Derivatives: `jvp`, `vjp`, `grad` and whole Jacobians."""
