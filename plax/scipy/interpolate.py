"""Interpolation on a grid."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

from plax import numpy as xp
from plax._base.tracebacks import public
from plax._core.array import Array, ArrayLike
from plax._core.buffers import to_host
from plax._core.coercion import as_array
from plax._core.concrete import is_readable
from plax._core.dispatch import apply_all
from plax._core.half_precision import promote_widened, widened
from plax._core.operation import operation
from plax._core.promotion import cast, promote
from plax._core.static_arguments import check_choice
from plax.errors import ArgumentError, DTypeError, ShapeError
from plax.tree_util import register_pytree_node_class

__all__ = ["RegularGridInterpolator"]

_NAME = "RegularGridInterpolator"
_METHODS = "linear", "nearest"


class _Cell(NamedTuple):
    """Where points lie along one axis of the grid."""

    # The two nodes around each point, and how far it is from the first to the second.
    nodes: tuple[Array, Array]
    share: Array
    is_outside: Array


def _cell(nodes: Array, x: Array) -> _Cell:
    (nodes, x), _ = promote_widened(_NAME, (nodes, x))
    direction = xp.where(nodes[-1] < nodes[0], -1, 1)
    nodes, x, last = nodes * direction, x * direction, len(nodes) - 1
    before = xp.clip(xp.searchsorted(nodes, x) - 1, 0, max(last - 1, 0))
    after = xp.minimum(before + 1, last)
    share = (x - nodes[before]) / (nodes[after] - nodes[before]) if last else x * 0
    return _Cell((before, after), share, (x < nodes[0]) | (x > nodes[-1]))


@register_pytree_node_class
class RegularGridInterpolator:
    """A function that interpolates values which are given on a rectangular grid. It is a pytree.

    Args:
        points: For each of `d` axes, a vector of its nodes, which rise or fall strictly. They need
            not be evenly spaced. The order of traced ones is not checked.
        values: The values at the nodes, with an axis for each vector of `points`, and then any
            further axes.
        method: "linear" for multilinear interpolation, or "nearest".
        bounds_error: Whether a point outside the grid raises an error, also under `jit`.
        fill_value: The result at such a point otherwise. None extrapolates.

    Examples:
        >>> import plax.numpy as np
        >>> from plax.scipy.interpolate import RegularGridInterpolator
        >>> nodes = np.array([0.0, 2.0])
        >>> plane = RegularGridInterpolator((nodes, nodes), np.array([[0.0, 2.0], [20.0, 22.0]]))
        >>> print(plane(np.array([[1.0, 0.5], [3.0, 0.0]])))
        [10.5  nan]
    """

    @public
    def __init__(
        self,
        points: Sequence[ArrayLike],
        values: ArrayLike,
        method: str = "linear",
        bounds_error: bool = False,
        fill_value: ArrayLike | None = math.nan,
    ) -> None:
        check_choice(_NAME, "method", method, _METHODS)
        self.method, self.bounds_error = method, bounds_error
        self.grid = tuple(map(xp.asarray, points))
        (self.values,) = promote(_NAME, [values], "f")
        self.fill_value = None if fill_value is None else as_array(fill_value, _NAME)
        shapes = [nodes.shape for nodes in self.grid]
        if shapes != [(n,) for n in self.values.shape[: len(shapes)]] or (0,) in shapes:
            raise ShapeError(
                f"{_NAME}: nodes of the shapes {shapes} do not fit the values {self.values.type}.\n"
                "Give a vector of one node or more for each of their first axes."
            )
        for nodes in map(to_host, filter(is_readable, self.grid)):
            if not ((nodes[1:] > nodes[:-1]).all() or (nodes[1:] < nodes[:-1]).all()):
                raise ArgumentError(f"{_NAME}: nodes must rise or fall strictly, got {nodes}.")
        if xp.iscomplexobj(self.fill_value) and not xp.iscomplexobj(self.values):
            raise DTypeError(f"{_NAME}: a complex fill_value cannot go in {self.values.type}.")

    def tree_flatten(self) -> tuple[tuple[Any, ...], tuple[str, bool]]:
        """The grid, the values and the fill value, and the options, which are static."""
        return (self.grid, self.values, self.fill_value), (self.method, self.bounds_error)

    @classmethod
    def tree_unflatten(cls, options: tuple[str, bool], arrays: tuple[Any, ...]) -> Self:
        """Undo `tree_flatten`.

        Args:
            options, arrays: Its results, which are not checked.

        Returns:
            An interpolator.
        """
        self = object.__new__(cls)
        self.method, self.bounds_error = options
        self.grid, self.values, self.fill_value = arrays
        return self

    @operation
    def __call__(self, xi: ArrayLike | tuple[ArrayLike, ...], method: str | None = None) -> Array:
        """Interpolate at some points.

        Args:
            xi: The points, with their `d` coordinates along the last axis. Or a tuple of an array
                for each coordinate, which are broadcast.
            method: The method, if not that of the interpolator.

        Returns:
            An array with the axes of the points, and then the further axes of `values`.
        """
        method = method or self.method
        check_choice(_NAME, "method", method, _METHODS)
        cells = list(map(_cell, self.grid, self._coordinates(xi)))
        further = (..., *[None] * (self.values.ndim - len(cells)))
        if method == "nearest":
            result = self.values[tuple(xp.where(c.share <= 0.5, *c.nodes) for c in cells)]
        else:
            result = xp.zeros((), self.values.dtype)
            for corner in itertools.product((0, 1), repeat=len(cells)):
                sides = list(zip(cells, corner, strict=True))
                weight: Any = math.prod(c.share if side else 1 - c.share for c, side in sides)
                values = widened(self.values[tuple(c.nodes[side] for c, side in sides)])
                result = result + values * weight[further]
        result = cast(result, self.values.dtype) if self.values.itemsize < 4 else result
        is_undefined = xp.stack([xp.isnan(c.share) for c in cells]).any(0)
        result = xp.where(is_undefined[further], math.nan, result)
        is_outside = xp.stack([c.is_outside for c in cells]).any(0)
        if self.bounds_error:
            message = f"{_NAME}: a point lies outside the grid."
            apply_all("check", [~is_outside.any()], (), {"format": message})
        elif self.fill_value is not None:
            result = xp.where(is_outside[further], cast(self.fill_value, result.dtype), result)
        return result

    def _coordinates(self, xi: Any) -> Sequence[Array]:
        rank = len(self.grid)
        if isinstance(xi, tuple) and len(xi) > 1:
            xi = xp.stack(xp.broadcast_arrays(*xi), -1)
        points = xp.asarray(xi[0] if isinstance(xi, tuple) else xi)
        if points.ndim == 1 and points.size % rank == 0:
            points = points.reshape(-1, rank)
        if points.shape[-1:] != (rank,):
            raise ShapeError(f"{_NAME}: a point has {rank} coordinates, got {points.type}.")
        return xp.unstack(points, axis=-1)
