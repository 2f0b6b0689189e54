"""Reductions over segments: the rows of an array that have the same id."""

from collections.abc import Callable
from typing import Any

from plax import lax
from plax._core.array import Array, ArrayLike
from plax._core.coercion import as_arrays, as_int
from plax._core.concrete import value_of
from plax._core.operation import named_operation
from plax._sharding.keywords import placed
from plax.errors import ShapeError
from plax.numpy._filled import full
from plax.numpy._joining import concatenate
from txpr.primitive import PRIMITIVES
from txpr.primitives.checks import check_indices

__all__ = ["segment_max", "segment_min", "segment_prod", "segment_sum"]


def _over_segments(kind: str, scatter: Callable[..., Array], result: str) -> Callable[..., Array]:
    name, reduction = f"segment_{kind}", f"reduce_{kind}"

    def reduce(
        data: ArrayLike,
        segment_ids: ArrayLike,
        num_segments: int | None = None,
        indices_are_sorted: bool = False,
        unique_indices: bool = False,
        bucket_size: int | None = None,
        mode: Any = None,
        out_sharding: None = None,
    ) -> Array:
        x, ids = as_arrays((data, segment_ids), name)
        check_indices(name, ids.type)
        if ids.ndim == 0 or x.shape[: ids.ndim] != ids.shape:
            raise ShapeError(f"{name}: needs an id for each row of {x.type}, got {ids.type}.")
        if num_segments is None:
            remedy = "The size of the result depends on it: fix that with num_segments="
            known = value_of(ids, name, remedy=remedy)
            num_segments = max(int(known.max()) + 1, 0) if ids.size else 0
        shape = (as_int(num_segments, f"{name}: num_segments"), *x.shape[ids.ndim :])
        if shape[0] < 0:
            raise ShapeError(f"{name}: num_segments must not be negative, got {num_segments}.")
        identity = PRIMITIVES[reduction].identity(x.dtype)  # type: ignore[attr-defined]
        if shape[0] == 0 or x.size == 0:
            return placed(full(shape, identity, x.dtype), name, out_sharding=out_sharding)

        places = ids[..., None]
        if bucket_size is not None:
            if as_int(bucket_size, name) < 1:
                raise ShapeError(f"{name}: bucket_size must be positive, got {bucket_size}.")
            buckets = lax.broadcasted_iota("int32", places.shape, 0) // bucket_size
            places = concatenate([buckets, places], -1)
            shape = (-(-len(x) // bucket_size), *shape)
        indexed = range(places.shape[-1])
        numbers = lax.ScatterDimensionNumbers(range(ids.ndim, x.ndim), indexed, indexed)
        start = full(shape, identity, x.dtype)
        totals = scatter(start, places, x, numbers, unique_indices=unique_indices, mode=mode)
        totals = totals if bucket_size is None else getattr(lax, reduction)(totals, [0])
        return placed(totals, name, out_sharding=out_sharding)

    summary = (
        f"For each id below `num_segments`, the {result} of the rows of `data` that have it.\n\n"
        "`jit` needs `num_segments`. Ids out of range, negative ones too, are dropped unless "
        "`mode` is 'clip'. Reducing each `bucket_size` rows on their own loses fewer digits."
    )
    return named_operation(reduce, name, summary)


segment_sum = _over_segments("sum", lax.scatter_add, "sum")
segment_prod = _over_segments("prod", lax.scatter_mul, "product")
segment_max = _over_segments("max", lax.scatter_max, "maximum")
segment_min = _over_segments("min", lax.scatter_min, "minimum")
