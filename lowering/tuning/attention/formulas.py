"""What an array that is made from attention's scores stands for.

Up to the exponential it is a stage of the `Logits`. From there on it is a `Polynomial`, in which
every way of writing a softmax, and every way of differentiating one, has the same normal form.
None stands for anything else.
"""

import math
from collections.abc import Iterable
from typing import Literal, NamedTuple, TypeAlias

from lowering.tuning.attention.axes import Labelled
from lowering.tuning.attention.masks import Condition


class Bias(NamedTuple):
    """An array that is added to the logits, `factor` times, after the `earlier` conditions."""

    array: Labelled
    factor: float
    earlier: frozenset[Condition]


class Logits(NamedTuple):
    """`scale * q @ k.T` plus the `biases`, or where a condition fails one of the low `fills`."""

    scale: float = 1.0
    biases: tuple[Bias, ...] = ()
    conditions: frozenset[Condition] = frozenset()
    fills: frozenset[float] = frozenset()
    # Those themselves, the greatest of each row, or those less that.
    stage: Literal["plain", "peak", "shifted"] = "plain"


class Powers(NamedTuple):
    """The powers of four arrays in one term."""

    exponentials: int = 0  # of the shifted logits
    total: int = 0  # their sum over a row
    cotangents: int = 0  # of the weights: `d_out @ v.T`
    weighted_total: int = 0  # the sum over a row of the exponentials times the cotangents


class Polynomial(NamedTuple):
    coefficients: dict[Powers, float]
    # Whether it has been zeroed where the logits are masked, which matters in a row with no key.
    is_masked: bool = False

    def scaled(self, factor: float) -> "Polynomial":
        return _collected(((x, factor * c) for x, c in self.coefficients.items()), self)

    def plus(self, other: "Polynomial") -> "Polynomial":
        return _collected([*self.coefficients.items(), *other.coefficients.items()], self, other)

    def times(self, other: "Polynomial") -> "Polynomial":
        terms = (
            (Powers(*map(sum, zip(x, y, strict=True))), c * d)
            for x, c in self.coefficients.items()
            for y, d in other.coefficients.items()
        )
        return _collected(terms, self, other)

    def reciprocal(self) -> "Polynomial | None":
        """1 over this, if it is a multiple of a power of the total, which is never 0."""
        if len(self.coefficients) != 1 or self.is_masked:
            return None
        ((x, c),) = self.coefficients.items()
        is_of_total = x == Powers(total=x.total)
        return Polynomial({Powers(total=-x.total): 1 / c}) if is_of_total else None

    def summed(self) -> "Polynomial | None":
        """The sum over each row."""
        if any(x.exponentials != 1 or x.cotangents > 1 for x in self.coefficients):
            return None
        terms = (
            (Powers(0, x.total + 1 - x.cotangents, 0, x.weighted_total + x.cotangents), c)
            for x, c in self.coefficients.items()
        )
        return _collected(terms, self)

    def multiple_of(self, other: "Polynomial") -> float | None:
        """The number by which `other` must be multiplied to give this, if there is one."""
        if self.coefficients.keys() != other.coefficients.keys():
            return None
        first, *rest = (c / other.coefficients[x] for x, c in self.coefficients.items())
        return first if all(math.isclose(first, ratio) for ratio in rest) else None


def _collected(terms: Iterable[tuple[Powers, float]], *sources: Polynomial) -> Polynomial:
    sums: dict[Powers, float] = {}
    for x, c in terms:
        sums[x] = sums.get(x, 0.0) + c
    return Polynomial({x: c for x, c in sums.items() if c}, any(x.is_masked for x in sources))


Formula: TypeAlias = Logits | Polynomial | None

ZERO = Polynomial({})
ONE = Polynomial({Powers(): 1.0})
EXPONENTIALS = Polynomial({Powers(exponentials=1): 1.0})
COTANGENTS = Polynomial({Powers(cotangents=1): 1.0})
# The softmax, and the cotangents of its logits.
WEIGHTS = Polynomial({Powers(1, -1): 1.0})
GRADIENT = Polynomial({Powers(1, -1, cotangents=1): 1.0, Powers(1, -2, weighted_total=1): -1.0})
