"""Elementwise functions that can also reduce, accumulate and update at indices."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from plax import lax
from plax._base.options import watching
from plax._base.tracebacks import hide_our_frames
from plax._core.abstract import ShapeDtypeStruct
from plax._core.array import Array, ArrayLike
from plax._core.coercion import as_array, as_arrays
from plax._core.concrete import is_readable
from plax._core.dtypes import DTypeLike, as_dtype
from plax._core.half_precision import rounded
from plax._core.operation import call_watched, operation
from plax._core.promotion import adopt, broadcast, cast, common_shape, converted
from plax._core.static_arguments import as_axes, as_axis, as_int
from plax._sharding.keywords import refuse_out
from plax._staging.functions import check_callable, name_of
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


def _broadcast_to(x: Array, shape: Shape, name: str) -> Array:
    """`x` broadcast to `shape`, or an error that names the operation."""
    if common_shape(name, [x.shape, shape]) != shape:
        raise ShapeError(f"{name}: cannot broadcast {x.type} to the shape {shape}.")
    return broadcast(x, shape)


_DEFINING = "_func", "nin", "nout", "nargs", "identity"


class ufunc:  # noqa: N801
    """An elementwise function that can also `reduce`, `accumulate`, `reduceat`, `outer` and `at`.

    `add`, `subtract`, `multiply`, `negative`, `maximum`, `minimum`, `logaddexp`, `logaddexp2`, and
    the bitwise and logical `and`, `or` and `xor` are ufuncs. `frompyfunc` makes others. A call
    takes `nin` arrays, which are broadcast together. NumPy's `out` and `where` must be None.

    Args:
        func: A traceable function of `nin` scalars.
        nin: How many operands it takes.
        nout: How many results it gives.
        name: The name that errors show. By default, that of `func`.
        nargs: The value of the attribute `nargs`, which nothing else reads. By default, `nin`.
        identity: The result of reducing no elements, or None if there is none. To give one also
            promises that the order of the elements does not matter.
        call: A version of `func` for whole arrays. By default, `func` is mapped with `vmap`.

    Examples:
        >>> import plax.numpy as np
        >>> np.maximum.accumulate(np.array([1, 3, 2]))
        Array([1, 3, 3], dtype=int32)
    """

    _func: Callable[..., Any]
    nin: int
    nout: int
    nargs: int
    identity: ArrayLike | None

    def __init__(
        self,
        func: Callable[..., Any],
        /,
        nin: int,
        nout: int,
        *,
        name: str | None = None,
        nargs: int | None = None,
        identity: ArrayLike | None = None,
        call: Callable[..., Any] | None = None,
    ) -> None:
        check_callable(func, "ufunc")
        nin, nout = as_int(nin, "ufunc: nin"), as_int(nout, "ufunc: nout")
        self.__name__ = self.__qualname__ = name or name_of(func)
        self.__doc__ = func.__doc__
        self.__wrapped__ = call or self._mapped(func)
        vars(self).update(_func=func, nin=nin, nout=nout, nargs=nargs or nin, identity=identity)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _DEFINING:
            raise AttributeError(f"the {name} of a ufunc cannot be changed.")
        super().__setattr__(name, value)

    def __hash__(self) -> int:
        return hash((self._func, self.nin, self.nout))

    def __eq__(self, other: object) -> bool:
        """Ufuncs that are made alike are equal, so that `jit` takes them for one function."""
        if not isinstance(other, ufunc) or type(other) is not type(self):
            return NotImplemented
        pairs = ((getattr(self, name), getattr(other, name)) for name in _DEFINING)
        return all(x is y or (type(x) is type(y) and bool(x == y)) for x, y in pairs)

    def _mapped(self, func: Callable[..., Any]) -> Callable[..., Any]:
        """`func`, which takes scalars, as a function of arrays that broadcast."""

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
        """Apply the function to every element of `A` with every element of `B`.

        Args:
            A: The first operands.
            B: The second operands.

        Returns:
            An array of shape `A.shape + B.shape`.

        Examples:
            >>> import plax.numpy as np
            >>> np.subtract.outer(np.array([10, 20]), np.array([1, 2, 3]))
            Array([[ 9,  8,  7],
                   [19, 18, 17]], dtype=int32)
        """
        x, y = as_arrays((A, B), self._check_binary("outer"))
        return self(lax.reshape(x, (*x.shape, *[1] * y.ndim)), y)

    @operation
    def reduce(
        self,
        a: ArrayLike,
        axis: int | Sequence[int] | None = 0,
        dtype: DTypeLike = None,
        out: None = None,
        keepdims: bool = False,
        initial: ArrayLike | None = None,
        where: ArrayLike | None = None,
    ) -> Array:
        """Combine the elements along an axis with the function, from first to last.

        Args:
            a: The array to reduce.
            axis: The axis to reduce, which unlike that of `sum` is 0 by default. Several axes, or
                None for all, need a function for which the order does not matter.
            dtype: The dtype of the computation and the result. By default, that which the function
                gives for elements of `a`; `add` and `multiply` widen as `sum` does.
            out: Must be None. plax does not write results into existing arrays.
            keepdims: Whether the reduced axes stay with size 1, so that the result broadcasts
                against `a`.
            initial: A scalar to start from. A function without an identity needs one if an axis is
                empty or `where` is given.
            where: A bool mask that broadcasts to the shape of `a`. Only elements where it is true
                count.

        Returns:
            An array with the shape of `a` without the reduced axes.

        Examples:
            >>> import plax.numpy as np
            >>> np.subtract.reduce(np.array([10, 1, 2]))
            Array(7, dtype=int32)
        """
        name, x = self._operand("reduce", a, dtype, out)
        axes = tuple(sorted(as_axes(axis, x.ndim, name)))
        start = (
            None if initial is None else _broadcast_to(converted(initial, x.dtype, name), (), name)
        )
        may_be_empty = where is not None or 0 in at(x.shape, axes)
        if start is None and self.identity is not None and may_be_empty:
            start = self._identity(x.dtype)
        if start is None and may_be_empty:
            raise ShapeError(
                f"{name}: there may be no element of {x.type} to start from.\n"
                "Say with initial= what the result is then."
            )
        mask = as_mask(where, name)
        mask = None if mask is None else _broadcast_to(mask, x.shape, name)
        start = None if start is None else self._widened(start)
        result = rounded(self._fold(self._widened(x), axes, start, mask), x.dtype)
        kept = with_ones(x.shape, axes)
        return lax.reshape(result, kept) if keepdims else result

    @operation
    def accumulate(
        self, a: ArrayLike, axis: int = 0, dtype: DTypeLike = None, out: None = None
    ) -> Array:
        """Combine the elements along an axis with the function, and keep every partial result.

        Args:
            a: The array to run over.
            axis: The axis to run along.
            dtype: The dtype of the computation and the result. By default, that which the function
                gives for elements of `a`; `add` and `multiply` take bools as integers.
            out: Must be None. plax does not write results into existing arrays.

        Returns:
            An array with the shape of `a`, whose element `i` along the axis combines those up to
            `i`.
        """
        name, x = self._operand("accumulate", a, dtype, out)
        axis = as_axis(axis, x.ndim, name)
        return rounded(self._running(self._widened(x), axis), x.dtype) if x.shape[axis] else x

    @operation
    def reduceat(
        self,
        a: ArrayLike,
        indices: ArrayLike | Sequence[int],
        axis: int = 0,
        dtype: DTypeLike = None,
        out: None = None,
    ) -> Array:
        """Reduce consecutive slices of an axis, which start at `indices`.

        Args:
            a: The array to reduce.
            indices: A vector of positions from 0 to below the size of the axis. Each slice ends
                where the next starts, and the last at the end. A slice that would be empty or run
                backwards is the one element at its start.
            axis: The axis to slice.
            dtype: The dtype of the computation and the result, with the default of `accumulate`.
            out: Must be None. plax does not write results into existing arrays.

        Returns:
            An array like `a`, with one element along the axis for each index.

        Examples:
            >>> import plax.numpy as np
            >>> np.add.reduceat(np.arange(5), [0, 2])
            Array([1, 9], dtype=int32)
        """
        name, x = self._operand("reduceat", a, dtype, out)
        axis = as_axis(axis, x.ndim, name)
        rows, size = in_rows(self._widened(x), (axis,)), x.shape[axis]
        starts = as_array(np.array(indices) if isinstance(indices, list | tuple) else indices, name)
        check_indices(name, starts.type)
        if starts.ndim != 1:
            raise ShapeError(f"{name}: the indices must have one axis, got {starts.type}.")
        if is_readable(starts) and not all(0 <= start < size for start in starts.tolist()):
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
        """Apply the function to the elements of `a` at `indices`, once for each time an index
        occurs.

        Args:
            a: The array to start from, which is not changed.
            indices: Any index that `a[indices]` takes. Those of an index array that are out of
                range are skipped.
            b: The second operands, if the function takes two. They broadcast to the shape of
                `a[indices]`.
            inplace: Must be given as False, to acknowledge that `a` is not updated as it is in
                NumPy.

        Returns:
            An updated copy of `a`.

        Examples:
            >>> import plax.numpy as np
            >>> np.add.at(np.zeros(3), np.array([0, 0, 2]), 1, inplace=False)
            Array([2., 0., 1.], dtype=float32)
        """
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
        """The name of `method` for errors, once it is known that the function can be folded."""
        name = f"{self.__name__}.{method}"
        if (self.nin, self.nout) != (2, 1):
            raise ShapeError(
                f"{name}: the function must have 2 operands and 1 result, "
                f"not {self.nin} and {self.nout}."
            )
        return name

    def _operand(self, method: str, a: ArrayLike, dtype: DTypeLike, out: None) -> tuple[str, Array]:
        """The name of `method` for errors, and `a` in the dtype of that method's result."""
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
        """The work of `reduce`, as a `scan`. A subclass may have a fast path."""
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
        """The work of `accumulate`, as a `scan`."""
        rows = in_rows(x, (axis,))
        _, totals = lax.scan(lambda total, row: (self._combine(total, row),) * 2, rows[0], rows[1:])
        return _from_rows(lax.concatenate([rows[:1], totals], 0), axis)

    def _update(self, x: Array, indices: Any, operands: list[ArrayLike]) -> Array:
        """The work of `at`, as a `scan` over the indexed elements."""
        name = f"{self.__name__}.at"
        numbered = lax.reshape(lax.iota(counter_dtype(x.size), x.size), x.shape)
        positions = numbered.at[indices].get(mode="fill", fill_value=x.size)
        columns = [
            _broadcast_to(adopt(b, x.dtype, name), positions.shape, name).ravel() for b in operands
        ]

        def step(flat: Array, update: list[Array]) -> tuple[Array, None]:
            position, *others = update
            return flat.at[position].set(self._combine(flat[position], *others)), None

        updates = [positions.ravel(), *map(self._widened, columns)]
        flat, _ = lax.scan(step, self._widened(x).ravel(), updates)
        return rounded(lax.reshape(flat, x.shape), x.dtype)


@operation
def frompyfunc(
    func: Callable[..., Any], /, nin: int, nout: int, *, identity: ArrayLike | None = None
) -> ufunc:
    """Make a `ufunc` from a function of scalars.

    Args:
        func: A function that plax can trace. It is mapped with `vmap`, not called for each element.
        nin: How many operands it takes.
        nout: How many results it gives.
        identity: The result of reducing no elements, or None if there is none. To give one also
            promises that the order of the elements does not matter.

    Returns:
        A `ufunc`, which broadcasts its operands. All its methods work if `nin` is 2 and `nout` is
        1.

    Examples:
        >>> import plax.numpy as np
        >>> append_digit = np.frompyfunc(lambda number, digit: 10 * number + digit, 2, 1)
        >>> append_digit.accumulate(np.array([1, 2, 3]))
        Array([  1,  12, 123], dtype=int32)
    """
    return ufunc(func, nin, nout, identity=identity)
