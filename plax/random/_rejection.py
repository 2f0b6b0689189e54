"""The loop of a sampler that tries again: one for the whole array, until no element is pending."""

from collections.abc import Callable
from typing import TypeVar

from plax import lax
from plax import numpy as xp
from plax._core.array import Array, is_traced
from plax._core.eager import SMALL
from plax.tree_util import tree_leaves

State = TypeVar("State")


def repeat(
    step: Callable[[State], State], pending: Callable[[State], Array], state: State
) -> State:
    """Take steps while any element is `pending`: in Python, if then nothing need be compiled."""
    while all(not is_traced(x) and x.size <= SMALL for x in tree_leaves(state)):
        remains = xp.any(pending(state))
        if is_traced(remains):
            break
        if not remains:
            return state
        state = step(state)
    result: State = lax.while_loop(lambda state: xp.any(pending(state)), step, state)
    return result
