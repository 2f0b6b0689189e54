"""Choosing among several branches. Those that are not taken add nothing to a gradient."""

from collections.abc import Callable, Sequence
from typing import Any

from plax import lax
from plax._core.array import Array, ArrayLike, from_literal
from plax._core.coercion import as_array
from plax._core.operation import operation
from plax._core.promotion import common_shape, converted, promote
from plax._sharding.keywords import refuse_out
from plax.errors import ShapeError
from plax.numpy._indexing import as_indices, in_range, take_along_axis
from plax.numpy._joining import as_parts, stack
from plax.numpy._logic import where
from plax.numpy._shapes import broadcast_to

__all__ = ["choose", "piecewise", "select"]


@operation
def select(
    condlist: Sequence[ArrayLike], choicelist: Sequence[ArrayLike], default: ArrayLike = 0
) -> Array:
    """For each element, the choice whose condition is the first to hold, or else `default`."""
    if len(condlist) != len(choicelist) or len(condlist) == 0:
        raise ShapeError(
            "select: there must be one or more conditions and as many choices, "
            f"got {len(condlist)} and {len(choicelist)}."
        )
    result, *choices = promote("select", [default, *choicelist])
    for condition, choice in reversed(list(zip(condlist, choices, strict=True))):
        result = where(condition, choice, result)
    return result


@operation
def piecewise(
    x: ArrayLike,
    condlist: ArrayLike | Sequence[ArrayLike],
    funclist: Sequence[ArrayLike | Callable[..., ArrayLike]],
    *args: Any,
    **kw: Any,
) -> Array:
    """For each element, the piece whose condition is the last to hold, in the dtype of `x`.

    A piece is a number, or an elementwise function of `(x, *args, **kw)`. One more piece than there
    are conditions serves where none holds; without it, the result is zero there.
    """
    name = "piecewise"
    array = as_array(x, name)
    if not isinstance(condlist, Sequence):
        stacked = as_array(condlist, name)
        condlist = list(stacked) if stacked.ndim > array.ndim else [stacked]
    if len(funclist) - len(condlist) not in (0, 1):
        raise ShapeError(
            f"{name}: {len(condlist)} conditions need {len(condlist)} or {len(condlist) + 1} "
            f"pieces, got {len(funclist)}."
        )
    pieces = [
        converted(f(array, *args, **kw) if callable(f) else f, array.dtype, name) for f in funclist
    ]
    result = pieces.pop() if len(pieces) > len(condlist) else from_literal(array.type, 0)
    for condition, piece in zip(condlist, pieces, strict=True):
        result = where(condition, piece, result)
    return broadcast_to(result, array.shape)


@operation
def choose(a: ArrayLike, choices: Any, out: None = None, mode: str = "raise") -> Array:
    """At each place, the element of the choice that `a` numbers. All of them broadcast."""
    refuse_out("choose", out)
    index, options = as_indices(a, "choose"), as_parts(choices, None, "choose")
    shape = common_shape("choose", [x.shape for x in (index, *options)])
    index = broadcast_to(in_range(index, len(options), mode, "choose"), (1, *shape))
    stacked = stack([broadcast_to(x, shape) for x in options])
    return lax.reshape(take_along_axis(stacked, index, 0, "promise_in_bounds"), shape)
