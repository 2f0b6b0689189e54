"""Parameters of a user's primitive: whatever the text of a tape can hold."""

from typing import Any

import numpy as np

from txpr.errors import ArgumentError
from txpr.types import DTYPE_NAMES


class Exact(float):
    """A float that equals only its own bits, so that 0.0, -0.0 and 0 stay apart in a cache."""

    def __eq__(self, other: object) -> bool:
        return repr(self) == repr(other) if isinstance(other, float) else False

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(repr(self))


def as_parameter(subject: str, value: Any) -> Any:
    if isinstance(value, tuple | list):
        return tuple(as_parameter(subject, item) for item in value)
    if isinstance(value, np.number | np.bool_):
        value = value.item()
    if isinstance(value, float):
        return Exact(value)
    if (
        value is None
        or isinstance(value, int | str)
        or (isinstance(value, np.dtype) and value in DTYPE_NAMES)
    ):
        return value
    raise ArgumentError(
        f"{subject} must be a real number, a string, a dtype, None or a tuple of those, "
        f"got {value!r:.60}.\nPass an array by position."
    )


def plain(value: Any) -> Any:
    """Undo `as_parameter`."""
    return (
        tuple(map(plain, value))
        if isinstance(value, tuple)
        else float(value)
        if isinstance(value, Exact)
        else value
    )
