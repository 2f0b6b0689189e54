"""Coordinates on a grid, and the objects that make arrays out of slices."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from plax import lax
from plax._array import Array, ArrayLike
from plax._dtypes import DTypeLike, as_dtype, default
from plax._entry import as_arrays, as_axis, as_ints
from plax._operation import operation
from plax._placement import placed
from plax._promotion import align, broadcast, cast, promote
from plax._transforms.vmap import vmap
from plax.errors import ArgumentError, DTypeError, ShapeError
from plax.lax._shapes import as_model
from plax.numpy._arithmetic import power
from plax.numpy._creation import asarray
from plax.numpy._filled import zeros
from plax.numpy._logic import where
from plax.numpy._ranges import arange, linspace
from plax.numpy._shapes import concatenate, expand_dims, moveaxis, stack, with_rank
from plax.numpy._transcendental import log10
from txpr.lists import moving
from txpr.types import BOOL, INEXACT, KINDS

__all__ = [
    "c_", "fromfunction", "geomspace", "index_exp", "indices", "ix_", "logspace", "meshgrid",
    "mgrid", "ndarange", "ndarange_like", "ogrid", "r_", "s_",
]  # fmt: skip


@operation
def ndarange(shape: Any, dtype: DTypeLike = None, *, device: Any = None) -> Array:
    """0 to `size - 1`, in a shape.

    >>> import plax.numpy as np
    >>> np.ndarange((2, 3)).tolist()
    [[0, 1, 2], [3, 4, 5]]
    """
    sizes = as_ints(shape, "ndarange")
    return lax.reshape(arange(math.prod(sizes), dtype=dtype, device=device), sizes)


@operation
def ndarange_like(a: Any, dtype: DTypeLike = None, *, device: Any = None) -> Array:
    """`ndarange`, with the shape, dtype and device of `a` unless others are given."""
    like = as_model(a, "ndarange_like")
    x = ndarange(like.shape, as_dtype(dtype, like.dtype))
    return placed(x, "ndarange_like", device or getattr(like, "_device", None))


def _in_precision(name: str, operands: Sequence[Any], dtype: DTypeLike) -> list[Array]:
    """The operands in one inexact dtype, which is as precise as `dtype` and as float32."""
    is_inexact = dtype is not None and KINDS[as_dtype(dtype)] in INEXACT
    models = [zeros((), "float32"), zeros((), dtype if is_inexact else None)]
    return align(name, (*operands, *models))[: len(operands)]


def _result(
    values: Array, name: str, operands: Sequence[Any], dtype: DTypeLike, axis: int
) -> Array:
    wanted = promote(name, operands, "f")[0].dtype if dtype is None else as_dtype(dtype)
    return moveaxis(cast(values, wanted), 0, as_axis(axis, values.ndim, name))


@operation
def logspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    base: ArrayLike = 10.0,
    dtype: DTypeLike = None,
    axis: int = 0,
) -> Array:
    """`base` to the powers that `linspace` gives."""
    first, last, radix = _in_precision("logspace", (start, stop, base), dtype)
    values = power(radix, linspace(first, last, num, endpoint))
    return _result(values, "logspace", (start, stop, base), dtype, axis)


@operation
def geomspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    dtype: DTypeLike = None,
    axis: int = 0,
) -> Array:
    """`num` values from `start` to `stop`, each the same multiple of the one before."""
    first, last = _in_precision("geomspace", (start, stop), dtype)
    direction = first / abs(first)
    powers = linspace(log10(first / direction), log10(last / direction), num, endpoint)
    values = direction * power(10, powers)
    place = lax.broadcasted_iota(default("i"), values.shape, 0)
    values = where(place == 0, first, where(place == num - bool(endpoint), last, values))
    return _result(values, "geomspace", (start, stop), dtype, axis)


def _crossed(lines: Sequence[Array], sparse: bool, name: str) -> list[Array]:
    """Each vector along an axis of its own."""
    for line in lines:
        if line.ndim != 1:
            raise ShapeError(f"{name}: needs vectors, got {line._type}.\nFlatten it with ravel.")
    shape = tuple(map(len, lines))
    if sparse:
        return [
            expand_dims(x, [j for j in range(len(shape)) if j != i]) for i, x in enumerate(lines)
        ]
    return [broadcast(line, shape, [axis]) for axis, line in enumerate(lines)]


@operation
def meshgrid(
    *xi: ArrayLike, copy: bool = True, sparse: bool = False, indexing: str = "xy"
) -> tuple[Array, ...]:
    """The coordinates of a grid. With "xy" the first varies along a row; with "ij", a column."""
    if indexing not in ("xy", "ij"):
        raise ArgumentError(f"meshgrid: indexing must be 'xy' or 'ij', got {indexing!r}.")
    lines = as_arrays(xi, "meshgrid")
    order = moving(len(lines), [0], [1]) if indexing == "xy" and lines[1:] else range(len(lines))
    grids = _crossed([lines[i] for i in order], sparse, "meshgrid")
    return tuple(grids[i] for i in order)


@operation
def indices(dimensions: Sequence[int], dtype: DTypeLike = None, sparse: bool = False) -> Any:
    """Each element's own index along each axis: stacked, or if `sparse`, a tuple."""
    dtype = as_dtype(dtype, default("i"))
    grids = _crossed(
        [lax.iota(dtype, n) for n in as_ints(dimensions, "indices")], sparse, "indices"
    )
    if sparse:
        return tuple(grids)
    return stack(grids) if grids else zeros(0, dtype)


@operation
def fromfunction(
    function: Callable[..., Any], shape: Any, *, dtype: DTypeLike = float, **kwargs: Any
) -> Any:
    """`function(i, j, ...)` at each index of a shape."""
    sizes = as_ints(shape, "fromfunction")

    def mapped(*known: Array) -> Any:
        if len(known) == len(sizes):
            return function(*known, **kwargs)
        return vmap(lambda index: mapped(*known, index))(lax.iota(dtype, sizes[len(known)]))

    return mapped()


@operation
def ix_(*args: Any) -> tuple[Array, ...]:
    """Index arrays that select every combination of the given indices, one list for each axis."""
    lines = [asarray(x, None if np.size(x) else int) for x in args]
    if any(line.dtype == BOOL for line in lines):
        raise DTypeError("ix_: needs integers, got a mask.\nConvert it with flatnonzero.")
    return tuple(_crossed(lines, True, "ix_"))


def _line(span: slice) -> Array:
    """The values of `start:stop:step`, where an imaginary step is a count that includes `stop`."""
    start = 0 if span.start is None else span.start
    if isinstance(span.step, complex | np.complexfloating):
        line: Array = linspace(start, span.stop, int(abs(complex(span.step))))
        return line
    return arange(start, span.stop, span.step)


class _Grid:
    """`mgrid[0:2, 0:1:5j]` gives the stacked coordinates of a grid, and `ogrid` sparse ones."""

    def __init__(self, name: str, sparse: bool) -> None:
        self._name = name
        self._sparse = sparse

    @operation
    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return _line(key)
        if not isinstance(key, tuple) or not all(isinstance(span, slice) for span in key):
            raise ArgumentError(f"{self._name}: needs slices, got {key!r:.60}.")
        grids = _crossed(promote(self._name, [*map(_line, key)]), self._sparse, self._name)
        return grids if self._sparse else stack(grids)


class _Joiner:
    """`r_[a, 0:3]` joins arrays and ranges along the first axis, and `c_` as columns.

    A first entry "axis,ndmin,place" sets the axis, the least number of axes, and where the axes
    of a smaller array begin. "r" and "c" make a row or a column.
    """

    def __init__(self, name: str, axis: int, ndmin: int, place: int) -> None:
        self._name = name
        self._settings = [axis, ndmin, place]

    @operation
    def __getitem__(self, key: Any) -> Array:
        items = list(key) if isinstance(key, tuple) else [key]
        directive = items.pop(0) if items and isinstance(items[0], str) else ""
        try:
            given = [] if directive in ("", "r", "c") else [int(x) for x in directive.split(",")]
            axis, ndmin, place = given + self._settings[len(given) :]
        except ValueError:
            raise ArgumentError(
                f"{self._name}: cannot read {directive!r}.\nUse 'r', 'c' or 'axis,ndmin,place'."
            ) from None

        def raised(x: Array) -> Array:
            spare = ndmin - x.ndim
            if spare <= 0:
                return x
            before = as_axis(place, spare + 1, self._name)
            return lax.reshape(x, (1,) * before + x.shape + (1,) * (spare - before))

        parts = [
            _line(x) if isinstance(x, slice) else asarray(x) if isinstance(x, list | tuple) else x
            for x in items
        ]
        joined = concatenate([raised(x) for x in promote(self._name, parts)] if parts else [], axis)
        if directive in ("r", "c") and joined.ndim == 1:
            return with_rank(joined, 2) if directive == "r" else expand_dims(joined, 1)
        return joined


mgrid, ogrid = _Grid("mgrid", sparse=False), _Grid("ogrid", sparse=True)
r_, c_ = _Joiner("r_", 0, 1, -1), _Joiner("c_", -1, 2, 0)
s_, index_exp = np.s_, np.index_exp
