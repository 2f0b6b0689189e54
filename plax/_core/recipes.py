"""What a concrete weak float remembers, so that it can give 64 bits if they are asked for.

`sqrt(2.0)` is a weak float32, and yet its product with a float64 array must be right to the last
digit. So it keeps a recipe: the operation, and the recipes of its operands. No intermediate array
is kept, and a recipe that grows too long or holds too much is worked out, or else given up.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence

from plax._core.array import Array, alias, from_fixed, from_host
from txpr.passes.widen import WIDER
from txpr.values import Literal

_MAX_DEPTH = 100
# An array of up to this many bytes is held without being counted.
_NEGLIGIBLE = 256
_NOTHING: dict[int, int] = {}


@dataclasses.dataclass(slots=True, eq=False, repr=False)
class Recipe:
    # From the operands, each wide or else as it was, to the wide result.
    run: Callable[[list[Array]], Array]
    operands: Sequence[Recipe | Literal | Array]
    depth: int
    # The size of each array that is kept alive, by its version.
    held: dict[int, int]
    # Whether working it out costs about as much as the narrow result did.
    is_cheap: bool


def are_weak(operands: Sequence[Array]) -> bool:
    """Whether some operand is weak, and none has a floating dtype that the user chose.

    One with a recipe counts as weak: a library function may give its operand a dtype for a while.
    """
    found = False
    for x in operands:
        if x._weak or x._recipe:
            found = True
        elif x.type.is_inexact and x._literal is None:
            return False
    return found


def remember(
    result: Array, run: Callable[[list[Array]], Array], operands: Sequence[Array], is_cheap: bool
) -> None:
    """Give `result` the recipe of applying `run` to `operands`, if that holds little enough."""
    parts: list[Recipe | Literal | Array] = []
    depth, held = 0, _NOTHING
    for x in operands:
        if (part := x._recipe) is not None:
            parts.append(part)
            depth, is_cheap = max(depth, part.depth), is_cheap and part.is_cheap
            held = held | part.held if part.held else held
        elif x._literal is not None:
            parts.append(x._literal)
        else:
            parts.append(alias(x, False))  # which a later assignment does not change
            if x.type.nbytes > _NEGLIGIBLE:
                held = held | {x._version: x.type.nbytes}
    recipe = Recipe(run, parts, depth + 1, held, is_cheap)
    if depth < _MAX_DEPTH and (not held or sum(held.values()) <= 2 * result.type.nbytes):
        result._recipe = recipe
    elif is_cheap and result._weak:
        wide = _worked_out(recipe, {})
        result._recipe = None if wide is None else known(wide)


def known(source: Literal | Array) -> Recipe:
    """The recipe of an array whose digits are those of a number, or of a wide array."""
    return Recipe(_first, (source,), 0, _NOTHING, True)


def without_literal(x: Array) -> Array:
    """The Python number `x` as an array on the host, which no tape can mistake for a constant."""
    if x._literal is None:
        return x
    held = from_host(x._literal.scalar, x._weak)
    held._recipe = known(x._literal) if x.type.is_inexact else None
    return held


def _first(operands: list[Array]) -> Array:
    return operands[0]


def _worked_out(part: Recipe | Literal | Array, done: dict[int, Array | None]) -> Array | None:
    """Compute `part` in 64 bits; None if an array that it needs has been deleted since."""
    if isinstance(part, Literal):
        return from_fixed(part.with_dtype(WIDER[part.dtype]) if part.dtype in WIDER else part)
    if isinstance(part, Array):
        return None if part.is_deleted() else part
    if id(part) not in done:
        operands = [_worked_out(x, done) for x in part.operands]
        present = [x for x in operands if x is not None]
        done[id(part)] = part.run(present) if len(present) == len(operands) else None
    return done[id(part)]


def digits_of(x: Array) -> Array:
    """The concrete `x` in 64 bits, or as it is if no more is known of it."""
    wide = _worked_out(x._recipe or x._literal or x, {})
    return x if wide is None else wide
