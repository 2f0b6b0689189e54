"""The precision of matrix products and convolutions, as users may name it."""

import enum
from typing import Any, TypeAlias

from plax._base.options import options
from plax.errors import ArgumentError


class Precision(enum.Enum):
    """How many bits of float32 an accelerator multiplies. The CPU always uses all."""

    DEFAULT = 0
    HIGH = 1
    HIGHEST = 2

    def __str__(self) -> str:
        return self.name

    @classmethod
    def _missing_(cls, value: object) -> "Precision | None":
        return cls[_PRECISIONS[value].upper()] if value in _PRECISIONS else None


PrecisionLike: TypeAlias = Precision | str | tuple[Precision | str, Precision | str] | None


_PRECISIONS: dict[Any, str] = {
    **{member: member.name.lower() for member in Precision},
    **dict.fromkeys((None, "default", "fastest", "bfloat16"), "default"),
    **dict.fromkeys(("high", "tensorfloat32", "bfloat16_3x"), "high"),
    **dict.fromkeys(("highest", "float32"), "highest"),
}


def as_precision(precision: Any, name: str) -> str:
    """The name that a tape uses. Of a pair, one for each operand, the higher serves for both."""
    precision = options.default_matmul_precision if precision is None else precision
    given = precision if isinstance(precision, tuple | list) else [precision]
    if not all(entry in _PRECISIONS for entry in given):
        raise ArgumentError(f"{name}: {precision!r} is not a precision.\nUse lax.Precision.")
    return max((_PRECISIONS[entry] for entry in given), key=("default", "high", "highest").index)
