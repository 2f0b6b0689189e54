"""Choosing among several branches. Those that are not taken add nothing to a gradient."""

from __future__ import annotations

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
    """For each element, the choice that belongs to the first condition that holds.

    A choice adds nothing to a gradient where it is not taken, as in `where`.

    Args:
        condlist: One or more conditions, in order of priority.
        choicelist: An array or a number for each condition.
        default: The value where no condition holds.

    Returns:
        An array in the shape to which all of them broadcast, and in the common dtype of the choices
        and `default`.

    Examples:
        >>> import plax.numpy as np
        >>> x = np.array([-5, 5, 50])
        >>> np.select([x < 0, x < 10], [-x, 2 * x], default=0)
        Array([ 5, 10,  0], dtype=int32)
    """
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
    """Evaluate a function that is defined piece by piece.

    Every piece is evaluated on all of `x`, but adds nothing to a gradient where it is not taken.

    Args:
        x: The points at which to evaluate it.
        condlist: Where each piece applies: one condition, or several. Where more than one holds the
            last wins, unlike in `select`.
        funclist: For each condition, a number or an elementwise function of `x`. One more at the
            end applies where no condition holds; without it, the result is 0 there.
        *args, **kw: Further arguments for each of the functions.

    Returns:
        An array with the shape and the dtype of `x`, so integers in `x` truncate the pieces.

    Examples:
        >>> import plax.numpy as np
        >>> x = np.array([-4.0, 9.0])
        >>> np.piecewise(x, [x > 0], [np.sqrt, -1])
        Array([-1.,  3.], dtype=float32)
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
    """For each element, take the value from the array that an index names.

    Args:
        a: Integers from 0 to `len(choices) - 1`.
        choices: The arrays to choose among, or one array with them along its first axis.
        out: Must be None: a result cannot be written into an existing array.
        mode: What becomes of an index out of range, which a negative one is. "raise" refuses it,
            and cannot be used on traced indices. "clip" takes the nearest end, and "wrap" takes it
            modulo the number of choices.

    Returns:
        An array in the shape to which `a` and the choices broadcast, and in the common dtype of the
        choices.

    Examples:
        >>> import plax.numpy as np
        >>> np.choose(np.array([1, 0, 1]), [np.array([1, 2, 3]), np.array([10, 20, 30])])
        Array([10,  2, 30], dtype=int32)
    """
    refuse_out("choose", out)
    index, options = as_indices(a, "choose"), as_parts(choices, None, "choose")
    shape = common_shape("choose", [x.shape for x in (index, *options)])
    index = broadcast_to(in_range(index, len(options), mode, "choose"), (1, *shape))
    stacked = stack([broadcast_to(x, shape) for x in options])
    return lax.reshape(take_along_axis(stacked, index, 0, "promise_in_bounds"), shape)
