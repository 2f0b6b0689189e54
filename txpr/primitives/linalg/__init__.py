"""Factorisations of matrices, and solving with them."""
