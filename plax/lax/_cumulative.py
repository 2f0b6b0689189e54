"""Running reductions along an axis."""

from collections.abc import Callable

from plax._core.array import Array, ArrayLike
from plax._core.coercion import as_array, as_axis
from plax._core.dispatch import apply
from plax._core.operation import named_operation

__all__ = ["cumlogsumexp", "cummax", "cummin", "cumprod", "cumsum"]


def _cumulative(name: str, result: str, remark: str = "") -> Callable[..., Array]:
    def accumulate(operand: ArrayLike, axis: int = 0, reverse: bool = False) -> Array:
        x = as_array(operand, name)
        return apply(name, x, axis=as_axis(axis, x.ndim, name), reverse=bool(reverse))

    summary = f"The {result} of the elements up to each one, or with `reverse`, from it on."
    return named_operation(accumulate, name, f"{summary} {remark}".strip())


cumsum = _cumulative("cumsum", "sum")
cumprod = _cumulative("cumprod", "product")
cummax = _cumulative("cummax", "greatest", "Ties share the gradient evenly.")
cummin = _cumulative("cummin", "least", "Ties share the gradient evenly.")
cumlogsumexp = _cumulative("cumlogsumexp", "`logsumexp`")
