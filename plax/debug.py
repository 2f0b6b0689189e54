"""Looking inside transformed functions."""

import contextlib
import string
from collections.abc import Sequence
from typing import Any

from plax._base.absent import no_attribute
from plax._base.options import options
from plax._base.tracebacks import public
from plax._core import effects
from plax._core.array import Array, ArrayLike
from plax._core.coercion import as_array
from plax._sharding.visualize import visualize_array_sharding, visualize_sharding
from plax._transforms.callbacks import debug_callback as callback
from plax.errors import ArgumentError
from plax.lax import reduce_and
from plax.tree_util import tree_flatten
from txpr.primitives.checks import check_kind

__all__ = ["callback", "check", "checks", "print", "visualize_array_sharding", "visualize_sharding"]

# Marks an array's field in text that is still to have its braces escaped.
_OPEN, _CLOSE = "\0(", "\0)"


class _Field:
    """Stands for an array while the rest of a message is formatted."""

    def __init__(self, position: int) -> None:
        self._position = position

    def __format__(self, spec: str) -> str:
        return f"{_OPEN}{self._position}{':' * bool(spec)}{spec}{_CLOSE}"

    def __repr__(self) -> str:
        return format(self)


class _Formatter(string.Formatter):
    """Formats all but the arrays, and collects those."""

    def __init__(self) -> None:
        self.arrays: list[Array] = []

    def check_unused_args(self, used_args: Any, args: Sequence[Any], kwargs: Any) -> None:
        if unused := {*range(len(args)), *kwargs}.difference(used_args):
            raise ValueError(f"no field shows the argument {unused.pop()!r}")

    def convert_field(self, value: Any, conversion: str | None) -> Any:
        leaves, structure = tree_flatten(value)
        if any(isinstance(leaf, Array) for leaf in leaves):
            value = structure.unflatten([self._stand_in(leaf) for leaf in leaves])
        return super().convert_field(value, conversion)

    def _stand_in(self, leaf: Any) -> Any:
        if not isinstance(leaf, Array):
            return leaf
        self.arrays.append(leaf)
        return _Field(len(self.arrays) - 1)


def _with_fields(name: str, fmt: str, args: Any, kwargs: Any) -> tuple[str, list[Array]]:
    """A format in which only arrays are left to fill in, and those arrays."""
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
    """Print `fmt.format(*args, **kwargs)` when the program runs, with the values that arrays have.

    Lines always come in program order, whatever `ordered` says, and under `vmap` once per element.

    >>> import plax
    >>> _ = plax.jit(lambda x: plax.debug.print("x is {x:.1f}", x=x))(2.0)
    x is 2.0
    """
    text, arrays = _with_fields("debug.print", fmt, args, kwargs)
    effects.apply_effect("print", arrays, format=text)


@public
def check(ok: ArrayLike, message: str, /, *args: Any, **kwargs: Any) -> None:
    """Raise `plax.errors.CheckError` when the program runs, unless all of `ok` is true.

    The message is filled in as by `print`.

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
    text, arrays = _with_fields("debug.check", message, args, kwargs)
    effects.check(reduce_and(holds, range(holds.ndim)), text, *arrays)


def checks() -> contextlib.AbstractContextManager[None]:
    """A context that raises at the first NaN, integer division by zero or index out of range.

    It works under every transform, and in the backward pass. Jitted functions are compiled again
    for it, so outside it the checks cost nothing.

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
