"""Linear algebra on matrices that are known only by their products with vectors."""

from plax.scipy.sparse import linalg

__all__ = ["linalg"]
