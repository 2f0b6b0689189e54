"""Vector quantisation."""

from plax import numpy as xp
from plax._core.array import Array, ArrayLike
from plax._core.half_precision import promote_widened, rounded
from plax._core.operation import operation
from plax._transforms.jit.jit import jit
from plax.errors import ShapeError

__all__ = ["vq"]


@jit
def _nearest(points: Array, codes: Array) -> tuple[Array, Array]:
    """From differences, as the expanded square cancels. Compiled, they are never all stored."""
    gaps = points[:, None] - codes[None]
    best = (gaps * gaps.conj()).real.sum(-1).argmin(1)
    return best, xp.linalg.norm(points - codes[best], axis=-1)


@operation
def vq(obs: ArrayLike, code_book: ArrayLike, check_finite: bool = True) -> tuple[Array, Array]:
    """Find the nearest code to each observation, as a step of k-means does.

    Args:
        obs: Observations of shape `(m, d)`, or a vector of scalar ones.
        code_book: Codes of shape `(k, d)`, or a vector likewise.
        check_finite: Ignored.

    Returns:
        For each observation, the index of the nearest code, which is the first of tied ones, and
        the Euclidean distance to it.

    Examples:
        >>> import plax.numpy as np
        >>> from plax.scipy.cluster.vq import vq
        >>> print(*vq(np.array([0.0, 4.0, 9.0]), np.array([1.0, 8.0])))
        [0 0 1] [1. 3. 1.]
    """
    (points, codes), dtype = promote_widened("vq", (obs, code_book))
    if {points.ndim, codes.ndim} not in ({1}, {2}) or points.shape[1:] != codes.shape[1:]:
        raise ShapeError(
            f"vq: needs two vectors, or matrices of one width, got {points.type} and {codes.type}."
        )
    if not len(codes):
        raise ShapeError(f"vq: the code book {codes.type} is empty.")
    best, distances = _nearest(*(x if x.ndim == 2 else x[:, None] for x in (points, codes)))
    return best, rounded(distances, dtype)
