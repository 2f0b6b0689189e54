"""Printing and checking values inside transformed functions."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Callable, Sequence
from typing import Any

from plax._base.absent import no_attribute
from plax._base.options import options
from plax._base.tracebacks import public
from plax._core import effects
from plax._core.array import ArrayLike
from plax._core.coercion import as_array
from plax._sharding.visualize import known_sharding, visualize_array_sharding, visualize_sharding
from plax._transforms.callbacks import debug_callback as callback
from plax._transforms.debugger import breakpoint
from plax._transforms.messages import format_all_but_arrays, message_of_check
from plax.lax import reduce_and
from plax.tree_util import tree_flatten
from txpr.primitives.checks import check_kind
from txpr.primitives.effects import render

__all__ = [
    "breakpoint", "callback", "check", "checks", "inspect_array_sharding", "log", "print",
    "visualize_array_sharding", "visualize_sharding",
]  # fmt: skip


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
    text, arrays = format_all_but_arrays("debug.print", fmt, args, kwargs)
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
    text, arrays = format_all_but_arrays("debug.log", fmt, args, kwargs)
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
    text, arrays = message_of_check("debug.check", message, args, kwargs)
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
