"""The loop of a rejection sampler: one for the whole array, until every element is accepted."""

from collections.abc import Callable
from typing import TypeVar

from plax import lax
from plax import numpy as xp
from plax._core.array import Array, is_traced
from plax._core.eager import SMALL
from plax.tree_util import tree_leaves

State = TypeVar("State")


def while_pending(
    step: Callable[[State], State], pending: Callable[[State], Array], state: State
) -> State:
    """Apply `step` to `state` for as long as any element of `pending(state)` is true.

    Small concrete arrays loop in Python, which compiles nothing. Others use `while_loop`.
    """
    while all(not is_traced(x) and x.size <= SMALL for x in tree_leaves(state)):
        remains = xp.any(pending(state))
        if is_traced(remains):
            break
        if not remains:
            return state
        state = step(state)
    result: State = lax.while_loop(lambda state: xp.any(pending(state)), step, state)
    return result
