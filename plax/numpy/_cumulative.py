"""Running sums and products."""

from collections.abc import Callable

from plax import lax
from plax._base.options import options
from plax._core.array import Array, ArrayLike
from plax._core.dispatch import apply
from plax._core.dtypes import DTypeLike, default, of_kind
from plax._core.operation import named_operation
from plax._core.promotion import as_array_of, cast, converted
from plax._sharding.keywords import refuse_out
from plax.errors import ShapeError
from plax.numpy._along import along
from txpr.types import BITS, BOOL

__all__ = ["cumprod", "cumsum", "cumulative_prod", "cumulative_sum"]

_ON_BOOL = {"cumsum": "cummax", "cumprod": "cummin"}


def _classic(name: str, result: str) -> Callable[..., Array]:
    def accumulate(
        a: ArrayLike, axis: int | None = None, dtype: DTypeLike = None, out: None = None
    ) -> Array:
        refuse_out(name, out)
        x = as_array_of(a, dtype, name)
        is_count = x.dtype == BOOL and dtype is None
        x, axis = along(cast(x, default("i") if is_count else x.dtype), axis, name)
        return apply(_ON_BOOL[name] if x.dtype == BOOL else name, x, axis=axis)

    summary = f"The running {result} along an axis, or of the flattened array, in its own dtype."
    return named_operation(accumulate, name, summary)


def _standard(result: str, classic: Callable[..., Array], identity: int) -> Callable[..., Array]:
    name = f"cumulative_{classic.__name__.removeprefix('cum')}"

    def accumulate(
        x: ArrayLike,
        /,
        *,
        axis: int | None = None,
        dtype: DTypeLike = None,
        include_initial: bool = False,
    ) -> Array:
        array = as_array_of(x, dtype, name)
        if axis is None and array.ndim > 1:
            raise ShapeError(f"{name}: {array.type} has several axes.\nChoose one with axis=.")
        if dtype is None and array.type.kind in BITS:
            wide = array.itemsize == 8 or options.enable_x64
            array = cast(array, of_kind(array.type.kind.replace("b", "i"), wide))
        array, axis = along(array, axis, name)
        totals = classic(array, axis, array.dtype)
        if not include_initial:
            return totals
        padding = [(int(i == axis), 0, 0) for i in range(totals.ndim)]
        return lax.pad(totals, converted(identity, totals.dtype, name), padding)

    summary = f"The running {result} along an axis. Narrow integers and bool are widened first."
    return named_operation(accumulate, name, summary)


cumsum = _classic("cumsum", "sum")
cumprod = _classic("cumprod", "product")
cumulative_sum = _standard("sum", cumsum, 0)
cumulative_prod = _standard("product", cumprod, 1)
