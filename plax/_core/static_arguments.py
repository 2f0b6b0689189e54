"""Checking the arguments of an operation that are not arrays: sizes, axes and named choices."""

import operator
from collections.abc import Iterable, Sequence
from typing import Any

from plax.errors import ArgumentError, AxisError, Error
from txpr.types import Axes


def as_int(value: Any, name: str) -> int:
    try:
        return operator.index(value)
    except Error:
        raise
    except TypeError:
        raise ArgumentError(f"{name}: expected an integer, got {value!r:.60}.") from None


def as_count(value: Any, name: str) -> int:
    """As `as_int`, where NumPy takes a whole float too, such as that of `len(x) / 2`."""
    if isinstance(value, float) or getattr(getattr(value, "dtype", None), "kind", "") in ("b", "f"):
        number = value.item() if hasattr(value, "item") else value
        if float(number).is_integer():
            return int(number)
    return as_int(value, name)


def as_ints(values: Any, name: str) -> tuple[int, ...]:
    """A shape or a list of axes, for which one integer may stand."""
    if type(values) is int:
        return (values,)
    is_many = values.ndim > 0 if hasattr(values, "ndim") else isinstance(values, Iterable)
    return tuple([as_int(value, name) for value in (values if is_many else [values])])


def as_axis(axis: Any, rank: int, name: str) -> int:
    """An axis counted from 0, where a negative one counts from the end."""
    position = as_int(axis, name)
    if not -rank <= position < rank:
        raise AxisError(f"{name}: axis {axis} is out of range for an array with {rank} axes.")
    return position % rank


def as_axes(axes: Any, rank: int, name: str) -> Axes:
    """Distinct axes, where None stands for all."""
    if axes is None:
        return tuple(range(rank))
    positions = tuple([as_axis(axis, rank, name) for axis in as_ints(axes, name)])
    if len(set(positions)) < len(positions):
        raise AxisError(f"{name}: an axis is repeated in {axes}.")
    return positions


def check_choice(name: str, keyword: str, given: Any, choices: Sequence[Any]) -> None:
    if given not in choices:
        raise ArgumentError(
            f"{name}: {keyword} cannot be {given!r}.\nUse one of {', '.join(map(repr, choices))}."
        )
