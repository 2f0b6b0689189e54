"""`cond` and `switch` with JAX's weak types.

In plax a result is weak if it is so in every branch. In JAX it is weak if it is so in the first,
which is that of a false condition. Libraries count on this to pass a value through a check.
"""

from collections.abc import Callable, Sequence
from typing import Any

from plax import lax
from plax._as_jax.registry import serve
from plax._base.tracebacks import public
from plax._core.array import Array, with_weakness
from plax._core.coercion import as_array
from plax._staging.functions import check_callable, name_of
from plax.tree_util import tree_flatten, tree_leaves
from txpr.types import DType

_Branch = Callable[..., Any]


def _weak_dtype(leaf: Any) -> DType | None:
    x = as_array(type(leaf)(), "cond") if type(leaf) in (int, float, complex) else leaf
    return x.dtype if type(x) is Array and x.weak_type else None


def _as_weak_as(first: _Branch, name: str, choose: Callable[[_Branch], Any]) -> Any:
    """The result of `choose`, which is to use its argument in the place of the `first` branch."""
    check_callable(first, name)
    weak: list[DType | None] = []

    def watched(*operands: Any) -> Any:
        result = first(*operands)
        weak[:] = map(_weak_dtype, tree_leaves(result))
        return result

    watched.__name__ = name_of(first)
    result = choose(watched)
    if all(dtype is None for dtype in weak):
        return result
    leaves, structure = tree_flatten(result)
    return structure.unflatten(
        [
            with_weakness(x, True) if dtype is not None and x.dtype == dtype else x
            for x, dtype in zip(leaves, weak, strict=True)
        ]
    )


@serve("jax.lax")
@public
def cond(pred: Any, true_fun: _Branch, false_fun: _Branch, *operands: Any, **options: Any) -> Any:
    return _as_weak_as(
        false_fun, "cond", lambda first: lax.cond(pred, true_fun, first, *operands, **options)
    )


@serve("jax.lax")
@public
def switch(index: Any, branches: Sequence[_Branch], *operands: Any, **options: Any) -> Any:
    if not (branches := list(branches)):
        return lax.switch(index, branches)  # which explains what is wrong
    return _as_weak_as(
        branches[0],
        "switch",
        lambda first: lax.switch(index, [first, *branches[1:]], *operands, **options),
    )
