"""What derivative rules compute with, beside values."""

from __future__ import annotations

from collections.abc import Callable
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
    return Literal(type, 0) if isinstance(tangent, Zero) else tangent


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
        return Cotangent(self.value, mask if self.mask is None else self.mask & mask)

    def plus(self, other: Cotangent) -> Cotangent:
        if self.mask is other.mask:
            are_settled = self.is_settled and other.is_settled
            return Cotangent(self.value + other.value, self.mask, are_settled)
        total = self.settled() + other.settled()
        if self.mask is None or other.mask is None:
            return Cotangent(total)
        return Cotangent(total, self.mask | other.mask, is_settled=True)
