"""Asking an elementwise function for more accuracy than the platform's own has."""

import enum
from typing import TypeAlias

import ml_dtypes

from plax._core.array import Array
from plax._core.dispatch import apply
from plax._core.dtypes import of_kind
from plax._core.promotion import cast
from plax.errors import ArgumentError

__all__ = ["AccuracyMode", "Tolerance"]

# The error that a platform's own function may have, in units of the last place.
_NATIVE_ULPS = 32


class AccuracyMode(enum.Enum):
    """`HIGHEST` computes a function in 64 bits and rounds it once. `DEFAULT` is the platform's."""

    HIGHEST = 1
    DEFAULT = 2


class Tolerance:
    """The error that an elementwise function may have.

    Unless it allows 32 units of the last place, it acts as `AccuracyMode.HIGHEST`. So it changes
    nothing for 64 bits, where there is no wider dtype to compute in.

    Args:
        atol: An absolute error.
        rtol: An error relative to the result.
        ulps: An error in units of the result's last place.
    """

    def __init__(self, atol: float = 0.0, rtol: float = 0.0, ulps: int = 0) -> None:
        if min(atol, rtol, ulps) < 0 or not any((atol, rtol, ulps)):
            raise ArgumentError(
                f"Tolerance: one bound must be positive and none negative, got {atol, rtol, ulps}."
            )
        self.atol, self.rtol, self.ulps = atol, rtol, ulps


Accuracy: TypeAlias = Tolerance | AccuracyMode | None


def with_accuracy(name: str, x: Array, accuracy: Accuracy) -> Array:
    """Apply the elementwise primitive `name`, in 64 bits if the `accuracy` needs that."""
    if accuracy is None or not x.type.is_inexact or not _needs_more_bits(name, x, accuracy):
        return apply(name, x)
    return cast(apply(name, cast(x, of_kind(x.type.kind, True))), x.dtype, x.weak_type)


def _needs_more_bits(name: str, x: Array, accuracy: Accuracy) -> bool:
    if isinstance(accuracy, AccuracyMode):
        return accuracy is AccuracyMode.HIGHEST
    if not isinstance(accuracy, Tolerance):
        raise ArgumentError(
            f"{name}: accuracy must be a Tolerance or an AccuracyMode, got {accuracy!r:.60}."
        )
    return max(accuracy.ulps, accuracy.rtol / float(ml_dtypes.finfo(x.dtype).eps)) < _NATIVE_ULPS
