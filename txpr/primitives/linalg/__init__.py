"""Factorisations and solvers, for matrices in the last two axes of an array."""

from txpr.primitives.linalg import factors, solvers, spectra, ties, tridiagonal  # noqa: F401
