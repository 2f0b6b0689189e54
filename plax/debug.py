"""Printing and checking values inside transformed functions."""

from __future__ import annotations

import contextlib
import logging
import string
from collections.abc import Callable, Sequence
from typing import Any

from plax._base.absent import no_attribute
from plax._base.options import options
from plax._base.tracebacks import public
from plax._core import effects
from plax._core.array import Array, ArrayLike
from plax._core.coercion import as_array
from plax._sharding.visualize import known_sharding, visualize_array_sharding, visualize_sharding
from plax._transforms.callbacks import debug_callback as callback
from plax._transforms.debugger import breakpoint
from plax.errors import ArgumentError
from plax.lax import reduce_and
from plax.tree_util import tree_flatten
from txpr.primitives.checks import check_kind
from txpr.primitives.effects import render

__all__ = [
    "breakpoint", "callback", "check", "checks", "inspect_array_sharding", "log", "print",
    "visualize_array_sharding", "visualize_sharding",
]  # fmt: skip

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
        if any(isinstance(leaf, Array) for leaf in leaves):
            value = structure.unflatten([self._placeholder(leaf) for leaf in leaves])
        return super().convert_field(value, conversion)

    def _placeholder(self, leaf: Any) -> Any:
        if not isinstance(leaf, Array):
            return leaf
        self.arrays.append(leaf)
        return _Field(len(self.arrays) - 1)


def _format_all_but_arrays(name: str, fmt: str, args: Any, kwargs: Any) -> tuple[str, list[Array]]:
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


@public
def print(
    fmt: str, *args: Any, ordered: bool = True, partitioned: bool = False, **kwargs: Any
) -> None:
    """Print a message when the program runs, with the values that its arrays have then.

    Under a transform Python's `print` runs only while tracing, and shows no values. This prints at
    every call, at every step of a loop, and under `vmap` once for each element.

    Args:
        fmt: A format as for `str.format`. An f-string would be filled in too early.
        *args, **kwargs: The values of its fields: arrays, pytrees of them, or any other objects,
            which are formatted while tracing. One that no field shows is an error.
        ordered: Ignored, since lines always come in program order.
        partitioned: Ignored. A sharded array is printed whole.

    Examples:
        >>> import plax
        >>> _ = plax.jit(lambda x: plax.debug.print("x is {x:.1f}", x=x))(2.0)
        x is 2.0
    """
    text, arrays = _format_all_but_arrays("debug.print", fmt, args, kwargs)
    effects.apply_effect("print", arrays, format=text)


@public
def log(
    fmt: str, *args: Any, ordered: bool = True, partitioned: bool = False, **kwargs: Any
) -> None:
    """As `print`, but to the logger "plax", at the level INFO.

    Args:
        fmt: A format as for `str.format`.
        *args, **kwargs: The values of its fields.
        ordered, partitioned: Ignored, as by `print`.
    """
    text, arrays = _format_all_but_arrays("debug.log", fmt, args, kwargs)
    callback(_log, text, arrays)


def _log(text: str, arrays: Sequence[Any]) -> None:
    logging.getLogger("plax").info("%s", render(text, arrays))


@public
def inspect_array_sharding(value: Any, *, callback: Callable[[Any], object]) -> None:
    """Tell a function how each of some arrays is sharded, also inside `jit`.

    Args:
        value: A pytree of arrays. A traced one has the sharding of `visualize_array_sharding`.
        callback: It is called with each sharding at once, and so under `jit` while tracing.
    """
    for leaf in tree_flatten(value)[0]:
        callback(known_sharding(as_array(leaf, "inspect_array_sharding")))


@public
def check(ok: ArrayLike, message: str, /, *args: Any, **kwargs: Any) -> None:
    """An assertion that works under every transform, and is tested when the program runs.

    Args:
        ok: Booleans of any shape, all of which must be true.
        message: The text of the error. If values follow, it is a format as for `print`.
        *args, **kwargs: The values of its fields, which may be traced arrays.

    Raises:
        CheckError: If an element of `ok` is false. It names the line of the check.

    Examples:
        >>> import plax
        >>> plax.jit(lambda x: plax.debug.check(x > 0, "{x} is not positive", x=x))(-1.0)
        Traceback (most recent call last):
        txpr.errors.CheckError: -1.0 is not positive
          at ...
    """
    holds = as_array(ok, "debug.check")
    check_kind("debug.check", holds.type, "b", "the condition")
    if isinstance(message, str) and not args and not kwargs:
        message = message.replace("{", "{{").replace("}", "}}")
    text, arrays = _format_all_but_arrays("debug.check", message, args, kwargs)
    effects.check(reduce_and(holds, range(holds.ndim)), text, *arrays)


def checks() -> contextlib.AbstractContextManager[None]:
    """Make a context that raises at the first NaN, integer division by zero or bad index.

    It works under every transform, and in the backward pass. Jitted functions are compiled again
    for it, so outside it the checks cost nothing.

    Returns:
        A context manager, which holds for the current thread. Within it those faults raise
        `NaNError`, `DivisionByZeroError` and `IndexOutOfRangeError`.

    Examples:
        >>> import plax, plax.numpy as np
        >>> with plax.debug.checks():
        ...     plax.jit(lambda x: np.log(x - 2))(np.array([3.0, 1.0]))
        Traceback (most recent call last):
        txpr.errors.NaNError: log: the result, f32[2], is NaN at index [1], given -1.0.
          at ...
    """
    return options.changed(debug_nans=True)


def __getattr__(name: str) -> Any:
    raise no_attribute(__name__, name)
