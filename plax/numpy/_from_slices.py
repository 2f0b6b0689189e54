"""`mgrid`, `ogrid`, `r_` and `c_`, which build arrays from slice notation."""

from typing import Any

import numpy as np

from plax import lax
from plax._core.array import Array
from plax._core.operation import operation
from plax._core.promotion import promote
from plax._core.static_arguments import as_axis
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
    """The coordinates of a grid, from a slice for each axis: `mgrid[...]` and `ogrid[...]`.

    A slice `start:stop:step` gives the values of `arange`. An imaginary step such as `5j` is a
    number of evenly spaced points instead, which include `stop`. A single slice gives a vector.

    For several slices, `mgrid` stacks the full arrays of coordinates along a new first axis.
    `ogrid` gives a list of arrays that broadcast to them.

    Examples:
        >>> import plax.numpy as np
        >>> np.mgrid[0:1:3j]
        Array([0. , 0.5, 1. ], dtype=float32)
        >>> np.mgrid[0:2, 0:3].shape, [x.shape for x in np.ogrid[0:2, 0:3]]
        ((2, 2, 3), [(2, 1), (1, 3)])
    """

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
    """Arrays, numbers and ranges, joined along the first axis by `r_[...]`, or as columns by
    `c_[...]`.

    A slice stands for its values, as in `mgrid`. The first entry may be a string. "r" or "c" makes
    a row or a column of a result that is a vector. "axis,ndmin,start", of which the last one or two
    may be left out, gives the axis to join along, the least number of axes of each entry, and where
    the axes of an entry that has fewer begin.

    Examples:
        >>> import plax.numpy as np
        >>> np.r_[0:3, 9, np.array([7, 8])]
        Array([0, 1, 2, 9, 7, 8], dtype=int32)
        >>> np.c_[0:2, 5:7]
        Array([[0, 5],
               [1, 6]], dtype=int32)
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
