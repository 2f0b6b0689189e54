"""The text of a print or a check, of which the arrays are filled in when the program runs."""

import string
from collections.abc import Sequence
from typing import Any

from plax._core.array import Array
from plax._core.references import Ref, contents
from plax.errors import ArgumentError
from plax.tree_util import tree_flatten

# Marks an array's field in text that is still to have its braces escaped.
_OPEN, _CLOSE = "\0(", "\0)"


class _Field:
    """A placeholder for an array, which formats as a field to fill in when the program runs."""

    def __init__(self, position: int) -> None:
        self._position = position

    def __format__(self, spec: str) -> str:
        suffix = f":{spec}" if spec else ""
        return f"{_OPEN}{self._position}{suffix}{_CLOSE}"

    def __repr__(self) -> str:
        return format(self)


class _Formatter(string.Formatter):
    """A formatter that leaves a `_Field` in place of each array, and collects the arrays."""

    def __init__(self) -> None:
        self.arrays: list[Array] = []

    def check_unused_args(self, used_args: Any, args: Sequence[Any], kwargs: Any) -> None:
        if unused := {*range(len(args)), *kwargs}.difference(used_args):
            raise ValueError(f"no field shows the argument {unused.pop()!r}")

    def convert_field(self, value: Any, conversion: str | None) -> Any:
        leaves, structure = tree_flatten(value)
        if any(isinstance(leaf, Array | Ref) for leaf in leaves):
            value = structure.unflatten([self._placeholder(leaf) for leaf in leaves])
        return super().convert_field(value, conversion)

    def _placeholder(self, leaf: Any) -> Any:
        if not isinstance(leaf, Array | Ref):
            return leaf
        self.arrays.append(contents(leaf) if isinstance(leaf, Ref) else leaf)
        return _Field(len(self.arrays) - 1)


def format_all_but_arrays(name: str, fmt: str, args: Any, kwargs: Any) -> tuple[str, list[Array]]:
    """`fmt` with all but its arrays filled in, and those arrays in the order of their fields."""
    if not isinstance(fmt, str):
        raise ArgumentError(f'{name}: the message must be a format, as in "x is {{}}", x.')
    formatter = _Formatter()
    try:
        text = formatter.vformat(fmt, args, kwargs)
    except (LookupError, ValueError, AttributeError, TypeError) as error:
        raise ArgumentError(
            f"{name}: cannot fill in {fmt!r}: {error!r}.\nMatch fields and arguments."
        ) from None
    text = text.replace("{", "{{").replace("}", "}}").replace(_OPEN, "{").replace(_CLOSE, "}")
    return text, formatter.arrays


def message_of_check(name: str, message: str, args: Any, kwargs: Any) -> tuple[str, list[Array]]:
    """As `format_all_but_arrays`, but a `message` without values is plain text and no format."""
    if isinstance(message, str) and not args and not kwargs:
        message = message.replace("{", "{{").replace("}", "}}")
    return format_all_but_arrays(name, message, args, kwargs)
