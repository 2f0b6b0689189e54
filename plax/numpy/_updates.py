"""`x.at[key]`: updates that give a new array."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from lowering.runtime.partition_spec import PartitionSpec
from lowering.runtime.sharding import NamedSharding
from plax import lax
from plax._core.array import Array, ArrayLike, alias, placement_of
from plax._core.coercion import as_array
from plax._core.dtypes import PYTHON_KINDS, is_wide, of_kind
from plax._core.half_precision import widened
from plax._core.one_launch import containers
from plax._core.operation import operation
from plax._core.promotion import cast, converted, promote, result_dtype
from plax._sharding.keywords import placed
from plax.errors import DTypeError, ShapeError
from plax.lax._indexing import GatherScatterMode
from plax.lax._scatter_apply import scatter_apply, to_each
from plax.numpy._creation import asarray
from plax.numpy._filled import ones_like
from plax.numpy._index_parsing import AdvancedIndex, as_masked, entries_of, parse_index, window_of
from plax.numpy._indexing import read, view_of, with_view
from plax.numpy._shapes import broadcast_to
from txpr.types import ANY, BITS, BOOL, INTEGER, Shape


class _Update(NamedTuple):
    """One kind of update: as an elementwise function of old and new values, and as a scatter."""

    combine: Callable[[Array, Array], Array]
    scatter: Callable[..., Array]


def _by_product(combine: Callable[[Array, Array], Array]) -> _Update:
    """An update such as division, in which the values for one index act as their product."""

    def scatter(old: Array, indices: Array, new: Array, *args: Any, **options: Any) -> Array:
        old, new = widened(old), widened(new)
        return combine(old, lax.scatter_mul(ones_like(old), indices, new, *args, **options))

    return _Update(combine, scatter)


_UPDATES = {
    "set": _Update(lambda old, new: new, lax.scatter),
    "add": _Update(lax.add, lax.scatter_add),
    "subtract": _Update(lax.sub, lax.scatter_sub),
    "multiply": _Update(lax.mul, lax.scatter_mul),
    "divide": _by_product(lax.div),
    "power": _by_product(lambda old, new: old**new),
    "min": _Update(lax.min, lax.scatter_min),
    "max": _Update(lax.max, lax.scatter_max),
}
_ON_BOOL = {"add": "max", "multiply": "min"}
# These updates promote the array to at least this kind of dtype, as `/` and `**` do.
_PROMOTING = {"divide": "f", "power": "i"}
_KIND_RANKS = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}


def _as_update_values(values: Any, x: Array, name: str) -> Array:
    """`values` in the dtype in which the update is computed. A kind that `x` lacks is refused."""
    is_number = type(values) in PYTHON_KINDS
    if is_number and x.type.kind in BITS and values in (0, 1):
        values = bool(values)  # so that 0 and 1 can go into an array of bool too
    given = PYTHON_KINDS[type(values)] if is_number else as_array(values, name, ANY).type.kind
    if "k" in (given, x.type.kind):
        return promote(name, (x, values))[1]
    if _KIND_RANKS[given] > _KIND_RANKS[x.type.kind]:
        if not (type(values) is float and values.is_integer() and x.type.kind in INTEGER):
            raise DTypeError(
                f"{name}: cannot put {values!r:.40} into {x.type} without losing part of it.\n"
                "Convert the array or the values with astype."
            )
        values = int(values)
    if name == "set" or type(values) is not Array or values.weak_type:
        is_weak = x.weak_type and (is_number or getattr(values, "weak_type", False))
        return cast(converted(values, x.dtype, name), x.dtype, is_weak)
    return cast(values, result_dtype(name, (cast(x, x.dtype), values))[0])


def _broadcast_values(new: Array, shape: Shape, name: str) -> Array:
    """`new` broadcast to the shape of the selection, without any extra leading axes of size 1."""
    extra = max(new.ndim - len(shape), 0)
    try:
        return broadcast_to(lax.squeeze(new, range(extra)), shape)
    except ShapeError:
        raise ShapeError(
            f"{name}: cannot broadcast the values {new.type} to the selected shape {shape}.\n"
            "Counting from the last axis, each size must be equal to that, or 1."
        ) from None


def _scattered(
    scatter: Callable[..., Array],
    old: Array,
    advanced: AdvancedIndex,
    new: Any,
    unique: bool,
    mode: Any,
) -> Array:
    indices, windows, _ = advanced
    numbers, is_unique = lax.ScatterDimensionNumbers(*windows), unique or indices.ndim == 1
    return scatter(old, indices, new, numbers, unique_indices=is_unique, mode=mode)


class IndexedArray:
    """`x.at[key]`: the part of an array `x` that `key` selects, to be read or updated.

    Each update returns a new array and leaves `x` unchanged. See `help(x.at)` for an overview.
    """

    def __init__(self, array: Array, key: Any) -> None:
        self.array = array
        self.index = key

    @operation
    def get(
        self,
        *,
        indices_are_sorted: bool = False,
        unique_indices: bool = False,
        mode: str | GatherScatterMode | None = None,
        fill_value: ArrayLike | None = None,
        out_sharding: NamedSharding | PartitionSpec | None = None,
        wrap_negative_indices: bool = True,
    ) -> Array:
        """Read `x[key]`, with a choice of what an index out of range gives.

        Args:
            indices_are_sorted, unique_indices: Accepted for compatibility with JAX, and ignored.
            mode: What an index out of range gives: "clip" the nearest end, and "fill" or "drop"
                `fill_value`. By default it is the nearest end, but a Python int raises
                `IndexError`.
            fill_value: The value for "fill". By default it is NaN for floats, the least value for
                signed integers, the greatest for unsigned ones, and True for bool.
            out_sharding: A `NamedSharding` for the result, or a `PartitionSpec` on the current
                mesh.
            wrap_negative_indices: Whether a negative index counts from the end. If False it is out
                of range.

        Returns:
            The selected elements, in the shape that NumPy gives `x[key]`.

        Examples:
            >>> import plax.numpy as np
            >>> x, indices = np.array([10, 20, 30]), np.array([0, 7])
            >>> x.at[indices].get()
            Array([10, 30], dtype=int32)
            >>> x.at[indices].get(mode="fill", fill_value=-1)
            Array([10, -1], dtype=int32)
        """
        x = read(self.array, self.index, mode, fill_value, wrap_negative_indices)
        return placed(x, "get", None, out_sharding)

    @operation
    def set(
        self,
        values: ArrayLike,
        *,
        indices_are_sorted: bool = False,
        unique_indices: bool = False,
        mode: str | GatherScatterMode | None = None,
        out_sharding: NamedSharding | PartitionSpec | None = None,
        wrap_negative_indices: bool = True,
    ) -> Array:
        """Replace the selected elements: `x[key] = values`, as a new array.

        If an index repeats, the last value wins on the CPU, and any of them may on an accelerator.

        Args:
            values: The new elements, which broadcast to the shape of `x[key]`. They are converted
                to the dtype of `x`, but floats for an integer array, or complex numbers for a real
                one, are refused.
            indices_are_sorted: Accepted for compatibility with JAX, and ignored.
            unique_indices: A promise that no element is selected twice, which can be faster. The
                result is undefined if the promise is broken.
            mode: What becomes of an index out of range: "drop" or "fill" skips that update, and
                "clip" moves it to the nearest end. By default it is skipped, but a Python int
                raises `IndexError`.
            out_sharding: A `NamedSharding` for the result, or a `PartitionSpec` on the current
                mesh.
            wrap_negative_indices: Whether a negative index counts from the end. If False it is out
                of range.

        Returns:
            A new array with the shape and dtype of `x`.

        Examples:
            >>> import plax.numpy as np
            >>> x = np.array([10, 20, 30])
            >>> x.at[1:].set(0)
            Array([10,  0,  0], dtype=int32)
            >>> x.at[x > 25].set(-1)
            Array([10, 20, -1], dtype=int32)
        """
        return self._update(
            "set", values, unique_indices, mode, out_sharding, wrap_negative_indices
        )

    @operation
    def add(
        self,
        values: ArrayLike,
        *,
        indices_are_sorted: bool = False,
        unique_indices: bool = False,
        mode: str | GatherScatterMode | None = None,
        out_sharding: NamedSharding | PartitionSpec | None = None,
        wrap_negative_indices: bool = True,
    ) -> Array:
        """Add to the selected elements. Unlike with NumPy's `x[key] += values`, repeated indices
        add up.

        Args:
            values: The terms to add, which broadcast to the shape of `x[key]`. For bool, adding is
                a logical or.
            indices_are_sorted: Accepted for compatibility with JAX, and ignored.
            unique_indices: A promise that no element is selected twice, which can be faster. The
                result is undefined if the promise is broken.
            mode: What becomes of an index out of range: "drop" or "fill" skips that update, and
                "clip" moves it to the nearest end. By default it is skipped, but a Python int
                raises `IndexError`.
            out_sharding: A `NamedSharding` for the result, or a `PartitionSpec` on the current
                mesh.
            wrap_negative_indices: Whether a negative index counts from the end. If False it is out
                of range.

        Returns:
            A new array with the shape and dtype of `x`.

        Examples:
            >>> import plax.numpy as np
            >>> np.zeros(3, int).at[np.array([0, 2, 2])].add(1)
            Array([1, 0, 2], dtype=int32)
        """
        return self._update(
            "add", values, unique_indices, mode, out_sharding, wrap_negative_indices
        )

    @operation
    def subtract(
        self,
        values: ArrayLike,
        *,
        indices_are_sorted: bool = False,
        unique_indices: bool = False,
        mode: str | GatherScatterMode | None = None,
        out_sharding: NamedSharding | PartitionSpec | None = None,
        wrap_negative_indices: bool = True,
    ) -> Array:
        """Subtract from the selected elements, once for each time that an index occurs.

        Args:
            values: The terms to subtract, which broadcast to the shape of `x[key]`.
            indices_are_sorted: Accepted for compatibility with JAX, and ignored.
            unique_indices: A promise that no element is selected twice, which can be faster. The
                result is undefined if the promise is broken.
            mode: What becomes of an index out of range: "drop" or "fill" skips that update, and
                "clip" moves it to the nearest end. By default it is skipped, but a Python int
                raises `IndexError`.
            out_sharding: A `NamedSharding` for the result, or a `PartitionSpec` on the current
                mesh.
            wrap_negative_indices: Whether a negative index counts from the end. If False it is out
                of range.

        Returns:
            A new array with the shape and dtype of `x`.
        """
        return self._update(
            "subtract", values, unique_indices, mode, out_sharding, wrap_negative_indices
        )

    @operation
    def multiply(
        self,
        values: ArrayLike,
        *,
        indices_are_sorted: bool = False,
        unique_indices: bool = False,
        mode: str | GatherScatterMode | None = None,
        out_sharding: NamedSharding | PartitionSpec | None = None,
        wrap_negative_indices: bool = True,
    ) -> Array:
        """Multiply the selected elements, once for each time that an index occurs. Also named
        `mul`.

        Args:
            values: The factors, which broadcast to the shape of `x[key]`. For bool, multiplying is
                a logical and.
            indices_are_sorted: Accepted for compatibility with JAX, and ignored.
            unique_indices: A promise that no element is selected twice, which can be faster. The
                result is undefined if the promise is broken.
            mode: What becomes of an index out of range: "drop" or "fill" skips that update, and
                "clip" moves it to the nearest end. By default it is skipped, but a Python int
                raises `IndexError`.
            out_sharding: A `NamedSharding` for the result, or a `PartitionSpec` on the current
                mesh.
            wrap_negative_indices: Whether a negative index counts from the end. If False it is out
                of range.

        Returns:
            A new array with the shape and dtype of `x`.
        """
        return self._update(
            "multiply", values, unique_indices, mode, out_sharding, wrap_negative_indices
        )

    mul = multiply

    @operation
    def divide(
        self,
        values: ArrayLike,
        *,
        indices_are_sorted: bool = False,
        unique_indices: bool = False,
        mode: str | GatherScatterMode | None = None,
        out_sharding: NamedSharding | PartitionSpec | None = None,
        wrap_negative_indices: bool = True,
    ) -> Array:
        """Divide the selected elements, once for each time that an index occurs.

        Args:
            values: The divisors, which broadcast to the shape of `x[key]`.
            indices_are_sorted: Accepted for compatibility with JAX, and ignored.
            unique_indices: A promise that no element is selected twice, which can be faster. The
                result is undefined if the promise is broken.
            mode: What becomes of an index out of range: "drop" or "fill" skips that update, and
                "clip" moves it to the nearest end. By default it is skipped, but a Python int
                raises `IndexError`.
            out_sharding: A `NamedSharding` for the result, or a `PartitionSpec` on the current
                mesh.
            wrap_negative_indices: Whether a negative index counts from the end. If False it is out
                of range.

        Returns:
            A new array with the shape of `x` and the dtype of `x / values`, so integers become
            floats.
        """
        return self._update(
            "divide", values, unique_indices, mode, out_sharding, wrap_negative_indices
        )

    @operation
    def power(
        self,
        values: ArrayLike,
        *,
        indices_are_sorted: bool = False,
        unique_indices: bool = False,
        mode: str | GatherScatterMode | None = None,
        out_sharding: NamedSharding | PartitionSpec | None = None,
        wrap_negative_indices: bool = True,
    ) -> Array:
        """Raise the selected elements to a power, once for each time that an index occurs.

        Args:
            values: The exponents, which broadcast to the shape of `x[key]`.
            indices_are_sorted: Accepted for compatibility with JAX, and ignored.
            unique_indices: A promise that no element is selected twice, which can be faster. The
                result is undefined if the promise is broken.
            mode: What becomes of an index out of range: "drop" or "fill" skips that update, and
                "clip" moves it to the nearest end. By default it is skipped, but a Python int
                raises `IndexError`.
            out_sharding: A `NamedSharding` for the result, or a `PartitionSpec` on the current
                mesh.
            wrap_negative_indices: Whether a negative index counts from the end. If False it is out
                of range.

        Returns:
            A new array with the shape of `x`, in the dtype to which `x` and `values` promote.
        """
        return self._update(
            "power", values, unique_indices, mode, out_sharding, wrap_negative_indices
        )

    @operation
    def min(
        self,
        values: ArrayLike,
        *,
        indices_are_sorted: bool = False,
        unique_indices: bool = False,
        mode: str | GatherScatterMode | None = None,
        out_sharding: NamedSharding | PartitionSpec | None = None,
        wrap_negative_indices: bool = True,
    ) -> Array:
        """Replace each selected element by the least of itself and the values that are given for
        it.

        Args:
            values: The upper bounds, which broadcast to the shape of `x[key]`. A NaN on either side
                gives NaN.
            indices_are_sorted: Accepted for compatibility with JAX, and ignored.
            unique_indices: A promise that no element is selected twice, which can be faster. The
                result is undefined if the promise is broken.
            mode: What becomes of an index out of range: "drop" or "fill" skips that update, and
                "clip" moves it to the nearest end. By default it is skipped, but a Python int
                raises `IndexError`.
            out_sharding: A `NamedSharding` for the result, or a `PartitionSpec` on the current
                mesh.
            wrap_negative_indices: Whether a negative index counts from the end. If False it is out
                of range.

        Returns:
            A new array with the shape and dtype of `x`.
        """
        return self._update(
            "min", values, unique_indices, mode, out_sharding, wrap_negative_indices
        )

    @operation
    def max(
        self,
        values: ArrayLike,
        *,
        indices_are_sorted: bool = False,
        unique_indices: bool = False,
        mode: str | GatherScatterMode | None = None,
        out_sharding: NamedSharding | PartitionSpec | None = None,
        wrap_negative_indices: bool = True,
    ) -> Array:
        """Replace each selected element by the greatest of itself and the values that are given for
        it.

        Args:
            values: The lower bounds, which broadcast to the shape of `x[key]`. A NaN on either side
                gives NaN.
            indices_are_sorted: Accepted for compatibility with JAX, and ignored.
            unique_indices: A promise that no element is selected twice, which can be faster. The
                result is undefined if the promise is broken.
            mode: What becomes of an index out of range: "drop" or "fill" skips that update, and
                "clip" moves it to the nearest end. By default it is skipped, but a Python int
                raises `IndexError`.
            out_sharding: A `NamedSharding` for the result, or a `PartitionSpec` on the current
                mesh.
            wrap_negative_indices: Whether a negative index counts from the end. If False it is out
                of range.

        Returns:
            A new array with the shape and dtype of `x`.

        Examples:
            >>> import plax.numpy as np
            >>> np.zeros(2, int).at[np.array([0, 0, 1])].max(np.array([3, 7, -5]))
            Array([7, 0], dtype=int32)
        """
        return self._update(
            "max", values, unique_indices, mode, out_sharding, wrap_negative_indices
        )

    @operation
    def apply(
        self,
        func: Callable[[Array], Array],
        *,
        indices_are_sorted: bool = False,
        unique_indices: bool = False,
        mode: str | GatherScatterMode | None = None,
        wrap_negative_indices: bool = True,
    ) -> Array:
        """Apply a function to the selected elements, once for each time that an index occurs.

        Args:
            func: A function from a scalar to a scalar of the same dtype.
            indices_are_sorted: Accepted for compatibility with JAX, and ignored.
            unique_indices: A promise that no element is selected twice, which can be faster. The
                result is undefined if the promise is broken.
            mode: What becomes of an index out of range: "drop" or "fill" skips that update, and
                "clip" moves it to the nearest end. By default it is skipped, but a Python int
                raises `IndexError`.
            wrap_negative_indices: Whether a negative index counts from the end. If False it is out
                of range.

        Returns:
            A new array with the shape and dtype of `x`.

        Examples:
            >>> import plax.numpy as np
            >>> np.array([2, 3, 4]).at[np.array([0, 0, 2])].apply(np.square)
            Array([16,  3, 16], dtype=int32)
        """
        if window := window_of(self.array, self.index):
            within = IndexedArray(window.read(), window.key)
            return window.written(
                within.apply(func, mode=mode, wrap_negative_indices=wrap_negative_indices)
            )
        x, entries, wraps = self.array, entries_of(self.index), wrap_negative_indices
        masked = as_masked(entries, x.type, mode, wraps)
        index = masked.slices if masked else parse_index(entries, x.type, mode, wraps)
        view = view_of(x, index)
        if index.advanced:
            scatter = functools.partial(scatter_apply, update_shape=index.result_shape)
            view = _scattered(scatter, view, index.advanced, func, unique_indices, mode)
        else:
            view = lax.select(masked.mask if masked else True, to_each(func, view), view)
        return alias(with_view(x, index, view), x.weak_type)

    def _update(
        self,
        name: str,
        values: Any,
        unique: bool,
        mode: str | GatherScatterMode | None,
        out_sharding: NamedSharding | PartitionSpec | None,
        wraps: bool,
    ) -> Array:
        """The array with `values` combined into the selection by the update called `name`."""
        x, placement = self.array, placement_of(self.array)
        if window := window_of(x, self.index):
            within = IndexedArray(window.read(), window.key)
            block = within._update(name, values, unique, mode, None, wraps)
            return placed(window.written(block), name, placement, out_sharding)
        if isinstance(values, list | tuple):  # for a 64-bit array, read the numbers in 64 bits
            listed = asarray(values)
            values = (
                asarray(values, of_kind(listed.type.kind, True)) if is_wide(x.dtype) else listed
            )
        if name in _PROMOTING:
            x = promote(name, (x, values), _PROMOTING[name])[0]
        entries, new = entries_of(self.index), _as_update_values(values, x, name)
        combine, scatter = _UPDATES[_ON_BOOL.get(name, name) if new.dtype == BOOL else name]
        masked = as_masked(entries, x.type, mode, wraps)
        if masked and set(new.shape[::-1][len(masked.inner_shape) :]) <= {1}:
            # Every selected element gets the same value, so the mask may be traced.
            index = masked.slices
            new = broadcast_to(_broadcast_values(new, masked.inner_shape, name), index.view_shape)
            old = cast(view_of(x, index), new.dtype)
            view = lax.select(masked.mask, combine(old, new), old)
        else:
            index = parse_index(entries, x.type, mode, wraps)
            new = _broadcast_values(new, index.result_shape, name)
            if new.size == 0 or x.size == 0:
                return placed(alias(x), name, placement, out_sharding)
            old = cast(view_of(x, index), new.dtype) if name != "set" or index.advanced else new
            if index.advanced:
                view = _scattered(scatter, old, index.advanced, new, unique, mode)
            else:
                view = combine(old, new)
        result = alias(with_view(x, index, cast(view, x.dtype)), x.weak_type and new.weak_type)
        return placed(result, name, placement, out_sharding)


containers.register_node(
    IndexedArray, lambda x: ((x.array, x.index), None), lambda _, parts: IndexedArray(*parts)
)


class At:
    """Indexed updates that return a new array: `x.at[key].set(values)` and its relatives.

    They leave `x` unchanged, so they work on any array under `jit`, `grad` and `vmap`. The methods
    of `x.at[key]` are `set`, `add`, `subtract`, `multiply`, `divide`, `power`, `min`, `max` and
    `apply`, which update the selected elements, and `get`, which reads them. Each has its own help,
    as in `help(x.at[0].set)`.

    `key` is anything that `x[key]` takes: integers, slices, None, `...`, arrays of integers, and
    masks. Under `jit`, integers and their arrays may be traced, but the bounds of a slice must be
    static. A mask may be traced in an update, if it is the only array in the key and the values
    broadcast along its axes, as a scalar does.

    An update at an index out of range is skipped, and a read gives the nearest end, unless `mode`
    says otherwise. A Python int out of range raises `IndexError`.

    Examples:
        >>> import plax.numpy as np
        >>> x = np.zeros(4, int)
        >>> x.at[1].set(5).at[2:].add(1)
        Array([0, 5, 1, 1], dtype=int32)
        >>> x
        Array([0, 0, 0, 0], dtype=int32)
    """

    def __init__(self, array: Array) -> None:
        self.array = array

    def __getitem__(self, key: Any) -> IndexedArray:
        return IndexedArray(self.array, key)
