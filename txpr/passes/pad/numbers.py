"""Guessing, from one tape alone, whether a number on it was computed from a size that varies."""

import functools
import itertools
import math

from txpr.cost import total_flops
from txpr.passes.pad.outline import TapeOutline
from txpr.values import Literal

# A program with less arithmetic would have to run very often to repay a second compilation.
_SMALL_PROGRAM = 2**20
# Products are taken of at most this many axes of an array.
_MAX_FACTORS = 4


class Numbers:
    """Judges the numbers of one tape. One that stays a literal lets tuning and XLA do more."""

    def __init__(self, outline: TapeOutline) -> None:
        self._outline = outline

    @functools.cached_property
    def is_program_small(self) -> bool:
        return total_flops(self._outline.body.tape) < _SMALL_PROGRAM

    def is_like_a_size(self, number: int) -> bool:
        """For a parameter, such as the start of a slice."""
        return abs(number) > 1 and (self.is_program_small or abs(number) in self._counts)

    def is_likely_to_vary(self, literal: Literal) -> bool:
        if literal.type.kind in "bk":
            return False
        number = abs(complex(literal.scalar))
        if not math.isfinite(number):
            return False
        if number in (0, 1):
            return number in self._counts
        if self.is_program_small or not literal.ndim:
            return True
        return any(
            x < 2**53 and round(x) in self._counts and math.isclose(x, round(x), rel_tol=1e-5)
            for base in (number, 1 / number)
            for x in (base, base * base, 2 * base, base / 2)
        )

    @functools.cached_property
    def _counts(self) -> set[int]:
        """How many elements the arrays have along axes of which one varies, give or take one."""
        return {
            math.prod(axis.size for axis in chosen) + offset
            for axes in self._outline.shapes
            for count in range(1, _MAX_FACTORS + 1)
            for chosen in itertools.combinations(axes, count)
            if any(axis.varies for axis in chosen)
            for offset in (-1, 0, 1)
        }
