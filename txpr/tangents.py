"""What derivative rules compute with, beside values."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from txpr.types import ArrayType
from txpr.values import Literal, Value, recorder


class Zero:
    """A tangent that is known to be zero. Arithmetic on it records nothing."""

    def __add__(self, other: Tangent) -> Tangent:
        return other

    __radd__ = __rsub__ = __add__

    def __sub__(self, other: Tangent) -> Tangent:
        return -other

    def __mul__(self, other: Value | complex) -> Zero:
        return self

    __rmul__ = __truediv__ = __mul__

    def __neg__(self) -> Zero:
        return self


ZERO = Zero()
Tangent: TypeAlias = Value | Zero


def instantiate(tangent: Tangent, type: ArrayType) -> Value:
    """A tangent as a value: an array of zeros in the place of `ZERO`."""
    return Literal(type, 0) if isinstance(tangent, Zero) else tangent


def is_zero(value: Value) -> bool:
    """Whether `value` is written as zeros, as `instantiate` writes `ZERO`."""
    return isinstance(value, Literal) and not value.scalar


def through(function: Callable[[Value], Tangent], tangent: Tangent) -> Tangent:
    """Apply a linear function to a tangent that may be zero."""
    return ZERO if isinstance(tangent, Zero) else function(tangent)


def only_where(mask: Value, tangent: Tangent) -> Tangent:
    """Zero a tangent outside `mask`: by selection, as a product would turn infinity into NaN."""
    return through(lambda value: Cotangent(value, mask).settled(), tangent)


class Linear(NamedTuple):
    """Stands, in a transpose rule, for an operand in which the operation is linear."""

    type: ArrayType


class Cotangent(NamedTuple):
    """A cotangent, and the elements of it that count.

    Outside `mask` it is zero by definition, whatever `value` holds there, unless `is_settled` says
    that `value` has those zeros already. Carrying the mask back through a branch that `select` did
    not take, instead of multiplying zeros through it, keeps that branch's NaNs out of a gradient.
    """

    value: Value
    mask: Value | None = None
    is_settled: bool = False

    def settled(self) -> Value:
        """The cotangent as a plain value."""
        if self.mask is None or self.is_settled:
            return self.value
        zero = Literal(self.value.type, 0)
        return recorder.get().bind("select", (self.mask, self.value, zero), {})

    def restricted(self, mask: Value) -> Cotangent:
        """The same cotangent, of which only the elements within `mask` count."""
        return Cotangent(self.value, mask if self.mask is None else self.mask & mask)

    def plus(self, other: Cotangent) -> Cotangent:
        """The sum, in which an element counts if it does in either term."""
        if self.mask is other.mask:
            are_settled = self.is_settled and other.is_settled
            return Cotangent(self.value + other.value, self.mask, are_settled)
        total = self.settled() + other.settled()
        if self.mask is None or other.mask is None:
            return Cotangent(total)
        return Cotangent(total, self.mask | other.mask, is_settled=True)


class Dependence(enum.Enum):
    """How a value depends on the inputs in which a tape should be linear."""

    ZERO = "it is zero whatever they are"
    LINEAR = "it is computed from them"
    OTHER = "it does not depend on them, and may not be zero"


class AffineError(Exception):
    """A constant is added to a linear value. `check_linear` turns this into the user's error."""


def joined(terms: Sequence[Dependence], where: str) -> Dependence:
    """The dependence of a sum of `terms`, or of a choice among them. `where` opens the error."""
    if Dependence.LINEAR in terms and Dependence.OTHER in terms:
        raise AffineError(f"{where} a constant that may not be zero")
    return next((term for term in terms if term is not Dependence.ZERO), Dependence.ZERO)
