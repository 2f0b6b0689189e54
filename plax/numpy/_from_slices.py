"""The objects that make arrays out of slices."""

from typing import Any

import numpy as np

from plax import lax
from plax._core.array import Array
from plax._core.coercion import as_axis
from plax._core.operation import operation
from plax._core.promotion import promote
from plax.errors import ArgumentError
from plax.numpy._creation import asarray
from plax.numpy._grids import crossed
from plax.numpy._joining import concatenate, stack
from plax.numpy._ranges import arange, linspace
from plax.numpy._shapes import expand_dims, with_rank

__all__ = ["c_", "index_exp", "mgrid", "ogrid", "r_", "s_"]


def _slice_values(span: slice) -> Array:
    """The values of `start:stop:step`, where an imaginary step is a count that includes `stop`."""
    start = 0 if span.start is None else span.start
    if isinstance(span.step, complex | np.complexfloating):
        values: Array = linspace(start, span.stop, int(abs(complex(span.step))))
        return values
    return arange(start, span.stop, span.step)


class _Grid:
    """`mgrid[0:2, 0:1:5j]` gives the stacked coordinates of a grid, and `ogrid` sparse ones."""

    def __init__(self, name: str, sparse: bool) -> None:
        self._name = name
        self._sparse = sparse

    @operation
    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return _slice_values(key)
        if not isinstance(key, tuple) or not all(isinstance(span, slice) for span in key):
            raise ArgumentError(f"{self._name}: needs slices, got {key!r:.60}.")
        if not key:
            return [] if self._sparse else arange(0)
        grids = crossed(promote(self._name, [*map(_slice_values, key)]), self._sparse, self._name)
        return grids if self._sparse else stack(grids)


class _Concatenator:
    """`r_[a, 0:3]` joins arrays and ranges along the first axis, and `c_` as columns.

    A first entry "axis,ndmin,place" sets the axis, the least number of axes, and where the axes
    of a smaller array begin. "r" and "c" make a row or a column.
    """

    def __init__(self, name: str, axis: int, ndmin: int, start: int) -> None:
        self._name = name
        self._settings = [axis, ndmin, start]

    @operation
    def __getitem__(self, key: Any) -> Array:
        items = list(key) if isinstance(key, tuple) else [key]
        directive = items.pop(0) if items and isinstance(items[0], str) else ""
        try:
            given = [] if directive in ("", "r", "c") else [int(x) for x in directive.split(",")]
            axis, ndmin, start = given + self._settings[len(given) :]
        except ValueError:
            raise ArgumentError(
                f"{self._name}: cannot read {directive!r}.\nUse 'r', 'c' or 'axis,ndmin,start'."
            ) from None

        def with_min_rank(x: Array) -> Array:
            missing = ndmin - x.ndim
            if missing <= 0:
                return x
            before = as_axis(start, missing + 1, self._name)
            return lax.reshape(x, (1,) * before + x.shape + (1,) * (missing - before))

        parts = [
            _slice_values(x)
            if isinstance(x, slice)
            else asarray(x)
            if isinstance(x, list | tuple)
            else x
            for x in items
        ]
        joined = concatenate(
            [with_min_rank(x) for x in promote(self._name, parts)] if parts else [], axis
        )
        if directive in ("r", "c") and joined.ndim == 1:
            return with_rank(joined, 2) if directive == "r" else expand_dims(joined, 1)
        return joined


mgrid, ogrid = _Grid("mgrid", sparse=False), _Grid("ogrid", sparse=True)
r_, c_ = _Concatenator("r_", 0, 1, -1), _Concatenator("c_", -1, 2, 0)
s_, index_exp = np.s_, np.index_exp
