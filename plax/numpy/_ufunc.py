"""Elementwise functions that can also reduce, accumulate and update in places."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from plax import lax
from plax._base.options import watching
from plax._base.tracebacks import hide_our_frames
from plax._core.abstract import ShapeDtypeStruct
from plax._core.array import Array, ArrayLike, is_traced
from plax._core.coercion import as_array, as_arrays, as_axes, as_axis, as_int
from plax._core.dtypes import DTypeLike, as_dtype
from plax._core.half_precision import rounded
from plax._core.operation import call_watched, operation
from plax._core.promotion import adopt, broadcast, cast, common_shape, converted
from plax._sharding.keywords import refuse_out
from plax._staging.arguments import check_callable, name_of
from plax._transforms.jit.inspection import eval_shape
from plax._transforms.vmap import vmap
from plax.errors import ArgumentError, IndexingError, ShapeError
from plax.numpy._along import as_mask
from plax.tree_util import tree_map
from txpr.lists import at, moving, with_ones, without
from txpr.primitives.checks import check_indices
from txpr.types import ANY, Axes, DType, Shape, counter_dtype

__all__ = ["frompyfunc", "ufunc"]


def in_rows(x: Array, axes: Axes) -> Array:
    """`x` with `axes` merged into one, which comes first."""
    moved = lax.transpose(x, moving(x.ndim, axes, range(len(axes))))
    return lax.reshape(moved, (math.prod(at(x.shape, axes)), *without(x.shape, axes)))


def _from_rows(rows: Array, axis: int) -> Array:
    return lax.transpose(rows, moving(rows.ndim, [0], [axis]))


def _spread(x: Array, shape: Shape, name: str) -> Array:
    if common_shape(name, [x.shape, shape]) != shape:
        raise ShapeError(f"{name}: cannot broadcast {x.type} to the shape {shape}.")
    return broadcast(x, shape)


class ufunc:  # noqa: N801
    """An elementwise function with NumPy's methods. Make one with `frompyfunc`.

    >>> import plax.numpy as np
    >>> print(np.maximum.accumulate(np.array([1, 3, 2])), np.add.reduceat(np.arange(5), [0, 2]))
    [1 3 3] [1 9]
    """

    def __init__(
        self,
        func: Callable[..., Any],
        /,
        nin: int,
        nout: int,
        *,
        name: str | None = None,
        nargs: int | None = None,
        identity: Any = None,
        call: Callable[..., Any] | None = None,
    ) -> None:
        """`func` takes scalars. `call`, if given, does the same for arrays."""
        check_callable(func, "ufunc")
        self.nin, self.nout = as_int(nin, "ufunc: nin"), as_int(nout, "ufunc: nout")
        self.nargs, self.identity = nargs or self.nin, identity
        self.__name__ = self.__qualname__ = name or name_of(func)
        self.__doc__ = func.__doc__
        self.__wrapped__ = call or self._mapped(func)

    def _mapped(self, func: Callable[..., Any]) -> Callable[..., Any]:
        def function(*args: ArrayLike) -> Any:
            if len(args) != self.nin:
                raise ArgumentError(f"{self.__name__}: takes {self.nin} arrays, got {len(args)}.")
            arrays = as_arrays(args, self.__name__)
            shape = common_shape(self.__name__, [x.shape for x in arrays])
            results = vmap(func)(*(broadcast(x, shape).ravel() for x in arrays))
            return tree_map(lambda y: lax.reshape(y, shape), results)

        return function

    def __call__(self, *args: ArrayLike, out: None = None, where: None = None) -> Any:
        try:
            if out is not None or where is not None:
                refuse_out(self.__name__, out)
                raise ArgumentError(f"{self.__name__}: there is no where=.\nUse plax.numpy.where.")
            if watching.is_on:
                return call_watched(self.__wrapped__, args, {})
            return self.__wrapped__(*args)
        except Exception as error:
            hide_our_frames(error)
            raise

    def __repr__(self) -> str:
        return f"<plax.numpy.ufunc '{self.__name__}'>"

    @operation
    def outer(self, A: ArrayLike, B: ArrayLike, /) -> Any:  # noqa: N803
        """The function of each element of `A` with each element of `B`."""
        x, y = as_arrays((A, B), self._check_binary("outer"))
        return self(lax.reshape(x, (*x.shape, *[1] * y.ndim)), y)

    @operation
    def reduce(
        self,
        a: ArrayLike,
        axis: Any = 0,
        dtype: DTypeLike = None,
        out: None = None,
        keepdims: bool = False,
        initial: ArrayLike | None = None,
        where: ArrayLike | None = None,
    ) -> Array:
        """Combine the elements along an axis from left to right, starting from `initial`."""
        name, x = self._operand("reduce", a, dtype, out)
        axes = tuple(sorted(as_axes(axis, x.ndim, name)))
        start = None if initial is None else _spread(converted(initial, x.dtype, name), (), name)
        may_be_empty = where is not None or 0 in at(x.shape, axes)
        if start is None and self.identity is not None and may_be_empty:
            start = self._identity(x.dtype)
        if start is None and may_be_empty:
            raise ShapeError(
                f"{name}: there may be no element of {x.type} to start from.\n"
                "Say with initial= what the result is then."
            )
        mask = as_mask(where, name)
        mask = None if mask is None else _spread(mask, x.shape, name)
        start = None if start is None else self._widened(start)
        result = rounded(self._fold(self._widened(x), axes, start, mask), x.dtype)
        kept = with_ones(x.shape, axes)
        return lax.reshape(result, kept) if keepdims else result

    @operation
    def accumulate(
        self, a: ArrayLike, axis: int = 0, dtype: DTypeLike = None, out: None = None
    ) -> Array:
        """Every partial result of `reduce`."""
        name, x = self._operand("accumulate", a, dtype, out)
        axis = as_axis(axis, x.ndim, name)
        return rounded(self._running(self._widened(x), axis), x.dtype) if x.shape[axis] else x

    @operation
    def reduceat(
        self, a: ArrayLike, indices: Any, axis: int = 0, dtype: DTypeLike = None, out: None = None
    ) -> Array:
        """`reduce` from each index to the next, or to the end; of one element if that is none."""
        name, x = self._operand("reduceat", a, dtype, out)
        axis = as_axis(axis, x.ndim, name)
        rows, size = in_rows(self._widened(x), (axis,)), x.shape[axis]
        starts = as_array(np.array(indices) if isinstance(indices, list | tuple) else indices, name)
        check_indices(name, starts.type)
        if starts.ndim != 1:
            raise ShapeError(f"{name}: the indices must have one axis, got {starts.type}.")
        if not is_traced(starts) and not all(0 <= start < size for start in starts.tolist()):
            raise IndexingError(f"{name}: an index is out of range for axis {axis} of {x.type}.")
        starts = cast(starts, counter_dtype(2 * size))
        stops = lax.pad(starts, size, [(-1, 1, 0)])
        lengths = lax.reshape(stops - starts, (starts.size, *[1] * (x.ndim - 1)))

        def step(offset: Array, totals: Array) -> Array:
            more = self._combine(totals, rows[starts + offset])
            return lax.select(broadcast(offset < lengths, totals.shape), more, totals)

        return rounded(_from_rows(lax.fori_loop(1, size, step, rows[starts]), axis), x.dtype)

    @operation
    def at(
        self, a: ArrayLike, indices: Any, b: ArrayLike | None = None, /, *, inplace: bool = True
    ) -> Array:
        """`a` with the function applied at `indices`, once for each time that they name a place."""
        name = f"{self.__name__}.at"
        if inplace:
            raise ArgumentError(f"{name}: arrays are immutable.\nPass inplace=False.")
        operands = [] if b is None else [b]
        if (self.nin, self.nout) != (1 + len(operands), 1):
            raise ArgumentError(
                f"{name}: a function of two operands needs `b`, and one of one takes none."
            )
        return self._update(as_array(a, name), indices, operands)

    def _check_binary(self, method: str) -> str:
        name = f"{self.__name__}.{method}"
        if (self.nin, self.nout) != (2, 1):
            raise ShapeError(
                f"{name}: the function must have 2 operands and 1 result, "
                f"not {self.nin} and {self.nout}."
            )
        return name

    def _operand(self, method: str, a: ArrayLike, dtype: DTypeLike, out: None) -> tuple[str, Array]:
        name = self._check_binary(method)
        refuse_out(name, out)
        if dtype is not None:
            return name, converted(a, as_dtype(dtype), name)
        x = as_array(a, name)
        return name, cast(x, self._working_dtype(method, x.dtype))

    def _working_dtype(self, method: str, dtype: DType) -> DType:
        scalar = ShapeDtypeStruct((), dtype)
        return as_dtype(eval_shape(self, scalar, scalar).dtype)

    def _widened(self, x: Array) -> Array:
        """`x` in the dtype of the partial results. A user's function is given the user's dtype."""
        return x

    def _identity(self, dtype: DType) -> Array:
        return cast(as_array(self.identity, self.__name__, ANY), dtype)

    def _combine(self, x: Array, *others: Array) -> Array:
        return cast(self(x, *others), x.dtype)

    def _fold(self, x: Array, axes: Axes, start: Array | None, mask: Array | None) -> Array:
        if len(axes) > 1 and self.identity is None:
            raise ShapeError(
                f"{self.__name__}.reduce: the order of the elements may matter, so it takes one "
                f"axis, got {axes}.\nFlatten the array first."
            )
        rows = in_rows(x, axes)
        first, rest = (rows[0], rows[1:]) if start is None else (start, rows)

        def step(total: Array, row: tuple[Array, Array | None]) -> tuple[Array, None]:
            values, counts = row
            more = self._combine(total, values)
            return more if counts is None else lax.select(counts, more, total), None

        masks = None if mask is None else in_rows(mask, axes)
        total: Array = lax.scan(step, broadcast(first, rows.shape[1:]), (rest, masks))[0]
        return total

    def _running(self, x: Array, axis: int) -> Array:
        rows = in_rows(x, (axis,))
        _, totals = lax.scan(lambda total, row: (self._combine(total, row),) * 2, rows[0], rows[1:])
        return _from_rows(lax.concatenate([rows[:1], totals], 0), axis)

    def _update(self, x: Array, indices: Any, operands: list[ArrayLike]) -> Array:
        name = f"{self.__name__}.at"
        numbered = lax.reshape(lax.iota(counter_dtype(x.size), x.size), x.shape)
        places = numbered.at[indices].get(mode="fill", fill_value=x.size)
        columns = [_spread(adopt(b, x.dtype, name), places.shape, name).ravel() for b in operands]

        def step(flat: Array, update: list[Array]) -> tuple[Array, None]:
            place, *others = update
            return flat.at[place].set(self._combine(flat[place], *others)), None

        updates = [places.ravel(), *map(self._widened, columns)]
        flat, _ = lax.scan(step, self._widened(x).ravel(), updates)
        return rounded(lax.reshape(flat, x.shape), x.dtype)


@operation
def frompyfunc(func: Callable[..., Any], /, nin: int, nout: int, *, identity: Any = None) -> ufunc:
    """A `ufunc` from a traceable function of `nin` scalars that has `nout` results."""
    return ufunc(func, nin, nout, identity=identity)
