"""Making arrays."""

import array as standard_array
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from plax import lax
from plax._array import (
    Array,
    ArrayLike,
    alias,
    check_usable,
    common_site,
    copy_of_buffer,
    from_host,
    from_literal,
    to_host,
)
from plax._boundary import public
from plax._concrete import value_of
from plax._dispatch import apply
from plax._dtypes import DTypeLike, as_dtype, default, of_kind
from plax._entry import as_array, as_axis, as_int, as_ints, check_fits
from plax._operation import named_operation, operation
from plax._placement import placed, placed_like
from plax._promotion import align, broadcast, cast, converted, result_dtype
from plax.errors import ArgumentError, ShapeError
from plax.lax._shapes import as_model
from plax.numpy._shapes import (
    as_matrices,
    broadcast_to,
    is_column_major,
    moveaxis,
    stack,
    with_rank,
)
from txpr.types import (
    ANY,
    BITS,
    INEXACT,
    INTEGER,
    KINDS,
    ArrayType,
    DType,
    accumulator,
    counter_dtype,
)

__all__ = [
    "arange",
    "array",
    "asarray",
    "astype",
    "copy",
    "empty",
    "empty_like",
    "eye",
    "full",
    "full_like",
    "linspace",
    "ones",
    "ones_like",
    "tril",
    "triu",
    "zeros",
    "zeros_like",
]

_SEQUENCES = (list, tuple, range)
_BUFFERS = (memoryview, bytearray, standard_array.array)


def _leaves(items: Any) -> Iterator[Any]:
    for item in items:
        if isinstance(item, _SEQUENCES):
            yield from _leaves(item)
        else:
            yield item


def _from_sequence(items: Any, dtype: DType | None) -> Array:
    # One leaf of each sort decides the dtype: a NumPy scalar is stronger than a Python number.
    samples = {
        (type(leaf), getattr(leaf, "dtype", None), getattr(leaf, "weak_type", None)): leaf
        for leaf in _leaves(items)
    }.values()
    if dtype is None:
        dtype = result_dtype("array", [*samples] or [0.0])[0]
    if any(type(leaf) is Array for leaf in samples):
        return stack([asarray(item, dtype) for item in items])
    kinds = {"i" if type(x) is int else as_array(x, "array", ANY)._type.kind for x in samples}
    try:
        values = np.array(items, np.complex128 if "c" in kinds else np.float64)
    except ValueError:
        raise ShapeError("array: the nested sequences are not all of one shape.") from None
    if not kinds <= set(BITS) or KINDS[dtype] not in INTEGER:
        return cast(from_host(values), dtype)
    # As objects, large integers keep every digit.
    whole = values if np.all(np.abs(values) < 2**53) else np.array(items, object)
    check_fits(whole, dtype)
    return from_host(whole.astype(dtype))


def _separate(x: Array) -> Array:
    """An equal array that outlives the donation of `x`, and any assignment to it."""
    if x._trace is None:
        check_usable(x)
    if x._buffer is None:  # it will get its own
        return alias(x, x._weak)
    return Array(x._type, x._weak, None, copy_of_buffer(x), x._device)


@public
def asarray(
    a: Any,
    dtype: DTypeLike = None,
    order: str | None = None,
    *,
    copy: bool | None = None,
    device: Any = None,
    out_sharding: None = None,
) -> Array:
    """`a` as an array: a number, nested sequences, or an array of any library, which is copied.

    Without `dtype`, NumPy's 64-bit data narrows to 32 bits; `plax.from_numpy` keeps it whole.
    """
    is_column_major(order, "array")  # which makes no difference: XLA chooses the layout
    dtype = None if dtype is None else as_dtype(dtype)
    if isinstance(a, _SEQUENCES):
        x = _from_sequence(a, dtype)
    else:
        data = np.asarray(a) if isinstance(a, _BUFFERS) else a
        x = as_array(data, "array") if dtype is None else converted(data, dtype, "array")
    if copy is False:
        if type(a) is not Array or x.dtype != a.dtype or device not in (None, a.device):
            raise ArgumentError(
                "asarray: only a plax array of the right dtype and device needs no copy.\n"
                "Leave copy as None."
            )
        device = None
    return placed(_separate(x) if copy else x, "array", device, out_sharding)


@operation
def array(
    object: Any,
    dtype: DTypeLike = None,
    copy: bool | None = True,
    order: str | None = "K",
    ndmin: int = 0,
    *,
    device: Any = None,
    out_sharding: None = None,
) -> Array:
    """As `asarray`, with at least `ndmin` axes. A copy outlives the donation of its original."""
    x = asarray(object, dtype, order, copy=copy or None, device=device, out_sharding=out_sharding)
    return with_rank(x, ndmin)


@operation
def copy(a: ArrayLike, order: str | None = None) -> Array:
    """An equal array that outlives the donation of `a`, and any assignment to it."""
    return asarray(as_array(a, "copy"), None, order, copy=True)


@operation
def astype(x: ArrayLike, dtype: DTypeLike, /, *, copy: bool = False, device: Any = None) -> Array:
    """Convert to another dtype. Floats saturate on the way to integers, and NaN becomes 0."""
    result = cast(as_array(x, "astype", ANY), as_dtype(dtype))
    return placed(_separate(result) if copy else alias(result, False), "astype", device)


@operation
def full(
    shape: Any,
    fill_value: ArrayLike,
    dtype: DTypeLike = None,
    *,
    device: Any = None,
    out_sharding: None = None,
) -> Array:
    """An array that is `fill_value` throughout."""
    x = broadcast_to(asarray(fill_value, dtype), shape)
    return placed(alias(x, x._weak), "full", device, out_sharding)


@operation
def full_like(
    a: Any,
    fill_value: ArrayLike,
    dtype: DTypeLike = None,
    shape: Any = None,
    *,
    device: Any = None,
    out_sharding: None = None,
) -> Array:
    """`full`, with the shape, dtype and device of `a` unless others are given."""
    like = as_model(a, "full_like")
    x = full(like.shape if shape is None else shape, fill_value, as_dtype(dtype, like.dtype))
    x._weak = dtype is None and getattr(like, "weak_type", False)
    return placed_like(x, "full_like", like, device, out_sharding)


def _fillers(name: str, value: int, what: str) -> tuple[Callable[..., Array], Callable[..., Array]]:
    def fill(
        shape: Any, dtype: DTypeLike = None, *, device: Any = None, out_sharding: None = None
    ) -> Array:
        x = from_literal(ArrayType(as_ints(shape, name), as_dtype(dtype)), value)
        return placed(x, name, device, out_sharding)

    def fill_like(
        a: Any,
        dtype: DTypeLike = None,
        shape: Any = None,
        *,
        device: Any = None,
        out_sharding: None = None,
    ) -> Array:
        like = as_model(a, f"{name}_like")
        x = fill(like.shape if shape is None else shape, as_dtype(dtype, like.dtype))
        x._weak = dtype is None and getattr(like, "weak_type", False)
        return placed_like(x, f"{name}_like", like, device, out_sharding)

    return (
        named_operation(
            fill, name, f"An array of {what}. It takes no memory until something needs it."
        ),
        named_operation(
            fill_like, f"{name}_like", f"`{name}`, with the shape, dtype and device of `a`."
        ),
    )


zeros, zeros_like = _fillers("zeros", 0, "zeros")
ones, ones_like = _fillers("ones", 1, "ones")
empty, empty_like = _fillers("empty", 0, "values that do not matter, which are zeros")


@operation
def arange(
    start: Any,
    stop: Any = None,
    step: Any = None,
    dtype: DTypeLike = None,
    *,
    device: Any = None,
    out_sharding: None = None,
) -> Array:
    """Evenly spaced values from `start` up to `stop`, or from 0 up to `start`."""
    given = [0, start, 1] if stop is None else [start, stop, 1]
    given[2] = 1 if step is None else step
    dtype = as_dtype(dtype, result_dtype("arange", given)[0])
    return placed(_progression(*map(_bound, given), dtype=dtype), "arange", device, out_sharding)


def _bound(value: Any) -> Any:
    if type(value) is Array:
        remedy = "Use a size from .shape, and add the traced offset afterwards"
        value = value_of(value, "arange", remedy=remedy)
    if np.ndim(value) or not abs(number := np.asarray(value).item()) < math.inf:
        raise ArgumentError(f"arange: start, stop and step must be finite scalars, got {value}.")
    return number


def _progression(first: Any, last: Any, step: Any, *, dtype: DType) -> Array:
    if step == 0:
        raise ArgumentError("arange: the step must not be zero.")
    are_whole = all(isinstance(x, int) for x in (first, last, step))
    count = max(-((first - last) // step) if are_whole else math.ceil((last - first) / step), 0)
    if KINDS[dtype] in INTEGER and count:
        check_fits(np.array([first, first + (count - 1) * step], object), dtype)
    if (first, step) == (0, 1) or count == 0:
        return lax.iota(dtype, count)
    if are_whole and KINDS[dtype] in INTEGER:
        # The step may not fit the dtype, but arithmetic that wraps still ends at values that do.
        stride = np.array(step % 2**64, np.uint64).astype(dtype)
        return lax.add(lax.iota(dtype, count) * from_host(stride), first)
    return cast(from_host(float(first) + np.arange(count) * float(step)), dtype)


@operation
def linspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DTypeLike = None,
    axis: int = 0,
    *,
    device: Any = None,
) -> Any:
    """`num` evenly spaced values from `start` to `stop`, and with `retstep` their spacing."""
    count = as_int(num, "linspace")
    if count < 0:
        raise ShapeError(f"linspace: num must not be negative, got {count}.")
    first, last = align("linspace", (start, stop), "f")
    wanted, steps = as_dtype(dtype, first.dtype), count - bool(endpoint)
    are_known = not any(type(x) is Array and x._trace is not None for x in (start, stop))
    if are_known:  # in 64 bits, so that each value is rounded once and whole numbers stay whole
        wide = of_kind(first._type.kind, wide=True)
        ends = [to_host(as_array(x, "linspace", ANY)).astype(wide) for x in (start, stop)]
        with np.errstate(all="ignore"):
            exact, spacing = np.linspace(ends[0], ends[1], count, bool(endpoint), retstep=True)
        values = from_host(np.floor(exact) if KINDS[wanted] in INTEGER else exact)
        step = from_host(np.asarray(spacing))
    else:
        if KINDS[wanted] in INEXACT and wanted.itemsize > first.itemsize:
            first, last = align("linspace", [asarray(x, wanted) for x in (start, stop)])
        first, last = (cast(x, accumulator(x.dtype)) for x in (first, last))
        step = (last - first) / (steps if steps > 0 else math.nan)
        values = _interpolated(first, last, count, max(steps, 1))
        values = apply("floor", values) if KINDS[wanted] in INTEGER else values
    values = moveaxis(cast(values, wanted), 0, as_axis(axis, values.ndim, "linspace"))
    device = device or common_site(x for x in (start, stop) if type(x) is Array)
    values = placed(values, "linspace", device)
    return (values, placed(cast(step, wanted), "linspace", device)) if retstep else values


def _interpolated(first: Array, last: Array, count: int, steps: int) -> Array:
    """The first `count` points of a walk that reaches `last` exactly, after `steps` steps."""
    shape = (count, *first.shape)
    values = first + lax.broadcasted_iota(first.dtype, shape, 0) * ((last - first) / steps)
    is_last = lax.broadcasted_iota(default("i"), shape, 0) == steps
    return lax.select(is_last, broadcast(last, shape), values)


def diagonal_offsets(shape: tuple[int, ...]) -> Array:
    """For each element of the last two axes, how far it lies above the main diagonal."""
    dtype = counter_dtype(max(shape[-2:]))
    rows, columns = (lax.broadcasted_iota(dtype, shape[-2:], axis) for axis in (0, 1))
    return columns - rows


@operation
def eye(
    N: int,  # noqa: N803
    M: int | None = None,  # noqa: N803
    k: int | Array = 0,
    dtype: DTypeLike = None,
    *,
    device: Any = None,
) -> Array:
    """A matrix with ones on the `k`th diagonal and zeros elsewhere."""
    offsets = diagonal_offsets(as_ints((N, N if M is None else M), "eye"))
    return placed(cast(offsets == as_offset(k, "eye"), as_dtype(dtype)), "eye", device)


def as_offset(k: Any, name: str) -> int | Array:
    """The number of a diagonal, which may be traced."""
    is_traced_integer = type(k) is Array and k._type.kind in INTEGER and k.ndim == 0
    return k if is_traced_integer else as_int(k, name)


def _triangle(m: ArrayLike, name: str, k: int | Array) -> Array:
    x, k = as_matrices(m, name), as_offset(k, name)
    offsets = diagonal_offsets(x.shape)
    kept = broadcast(offsets <= k if name == "tril" else offsets >= k, x.shape)
    return lax.select(kept, x, zeros_like(x))


@operation
def tril(m: ArrayLike, k: int | Array = 0) -> Array:
    """`m` with zeros above the `k`th diagonal."""
    return _triangle(m, "tril", k)


@operation
def triu(m: ArrayLike, k: int | Array = 0) -> Array:
    """`m` with zeros below the `k`th diagonal."""
    return _triangle(m, "triu", k)
