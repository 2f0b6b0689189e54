"""The failures of checks as values. To have them raised, `plax.debug.check` is enough.

>>> import plax
>>> from plax.experimental import checkify
>>> def root(x):
...     checkify.check(x >= 0, "{x} is negative", x=x)
...     return x**0.5
>>> error, _ = plax.jit(checkify.checkify(root))(-1.0)
>>> print(error.get())
-1.0 is negative
  at ...
"""

import dataclasses
from collections.abc import Callable, Collection, Iterator
from typing import Any, TypeAlias

from plax import debug
from plax import numpy as xp
from plax._base.options import options
from plax._base.tracebacks import public
from plax._core import effects
from plax._core.array import Array, is_traced
from plax._core.dispatch import apply_tape
from plax._core.trace import Trace
from plax._core.trace_state import Kind
from plax._staging.functions import check_callable, name_of, wrapping
from plax._staging.traced import close
from plax._transforms.messages import message_of_check
from plax.errors import ArgumentError, CheckError
from plax.tree_util import register_dataclass
from txpr.passes.catch import catch
from txpr.primitive import CaughtChecks
from txpr.primitives.effects import render

__all__ = [
    "Error", "ErrorCategory", "JaxRuntimeError", "all_checks", "automatic_checks", "check",
    "check_error", "checkify", "debug_check", "div_checks", "float_checks", "index_checks",
    "init_error", "nan_checks", "user_checks",
]  # fmt: skip

ErrorCategory: TypeAlias = str
JaxRuntimeError = CheckError

user_checks, nan_checks, div_checks, index_checks = (
    frozenset([fault]) for fault in ("assertion", "invalid", "division", "index")
)
float_checks = nan_checks | div_checks
automatic_checks = float_checks | index_checks
all_checks = automatic_checks | user_checks


@register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Error:
    """The outcome of a checkified call: the first check that failed, if any did. It is a pytree."""

    # The position among `_checks` of the check that failed, or -1.
    _number: Array
    # The arrays that the messages of all the checks show.
    _shown: list[Array]
    _checks: CaughtChecks = dataclasses.field(metadata={"static": True})

    def _outcomes(self) -> Iterator[tuple[Array, str, list[Array]]]:
        """For each check: whether it held, the format of its message, and the arrays to show.

        If the error is batched by `vmap`, these are for the first element that failed.
        """
        element = xp.unravel_index(xp.argmax(self._number >= 0), self._number.shape)
        number, shown = xp.asarray(self._number)[element], map(xp.asarray, self._shown)
        for position, caught in enumerate(self._checks):
            location = "" if caught.source is None else f"\n  at {caught.source}"
            format = caught.format + location.replace("{", "{{").replace("}", "}}")
            yield number != position, format, [next(shown)[element] for _ in caught.types]

    @public
    def get(self) -> str | None:
        """The message of the failure, or None if every check held. Call it outside transforms."""
        if (self._number < 0).all():
            return None
        format, arrays = next((format, arrays) for ok, format, arrays in self._outcomes() if not ok)
        return render(format, [x.to_numpy() for x in arrays])

    @public
    def get_exception(self) -> CheckError | None:
        """What `throw` would raise, or None if every check held. Call it outside transforms."""
        return None if (message := self.get()) is None else CheckError(message)

    @public
    def throw(self) -> None:
        """Raise `CheckError` if a check failed, as `check_error` does."""
        check_error(self)


# The outcome of a call in which there is no check.
init_error = Error(xp.asarray(-1, "int32"), [], ())


@public
def check(pred: Any, msg: str, *fmt_args: Any, **fmt_kwargs: Any) -> None:
    """An assertion that `checkify` can catch: `plax.debug.check`, with JAX's parameter names.

    Outside `checkify` a failure raises `CheckError`, under `jit` too.

    Args:
        pred: Booleans of any shape, all of which must be true.
        msg: The text of the failure. If values follow, it is a format as for `str.format`.
        *fmt_args, **fmt_kwargs: The values of its fields, which may be traced arrays.
    """
    debug.check(pred, msg, *fmt_args, **fmt_kwargs)


@public
def debug_check(pred: Any, msg: str, *fmt_args: Any, **fmt_kwargs: Any) -> None:
    """An assertion that counts only under `checkify`, and is otherwise not even computed by `jit`.

    Args:
        pred: A boolean scalar, which must be true.
        msg: The text of the failure. If values follow, it is a format as for `str.format`.
        *fmt_args, **fmt_kwargs: The values of its fields, which may be traced arrays.
    """
    holds = xp.asarray(pred)
    if holds.ndim or holds.dtype != bool:
        raise ArgumentError(
            f"debug_check: the condition must be a bool[], got {holds.type}.\nUse its .all()."
        )
    text, arrays = message_of_check("debug_check", msg, fmt_args, fmt_kwargs)
    effects.apply_effect("dormant_check", [holds, *arrays], format=text, fault="assertion")


@public
def check_error(error: Error) -> None:
    """Raise the failure that an `Error` holds, or pass it on to an enclosing `checkify`.

    Args:
        error: The first result of a checkified function. If no check failed, nothing happens.
    """
    if is_traced(xp.asarray(error._number)):
        for ok, format, arrays in error._outcomes():
            effects.check(ok, format, *arrays)
    elif (message := error.get()) is not None:
        check(False, message)


@public
def checkify(
    f: Callable[..., Any], errors: frozenset[ErrorCategory] = user_checks
) -> Callable[..., tuple[Error, Any]]:
    """Make a function return the failure of a check as a value, where it would raise.

    Of the devices of a `shard_map`, or the slices of a `vmap`, the first that fails counts.

    Args:
        f: A function of pytrees. It is traced at each call, so apply `jit` to the result.
        errors: What to catch, as a union by `|` of `user_checks` for calls of `check`,
            `nan_checks`, `div_checks` and `index_checks`. `float_checks`, `automatic_checks` and
            `all_checks` are such unions. Checks that are not among them are dropped.

    Returns:
        A function of the same arguments that gives `(error, result)`, where `error` is an `Error`.
        After a failure `f` runs on, so the result may be meaningless.
    """
    check_callable(f, "checkify")
    if isinstance(errors, str) or not isinstance(errors, Collection) or not {*errors} <= all_checks:
        raise ArgumentError(
            f"checkify: got the errors {errors!r:.60}.\nJoin sets such as user_checks with |."
        )

    def checked(*args: Any, **kwargs: Any) -> tuple[Error, Any]:
        watching = {"debug_nans": True} if automatic_checks.intersection(errors) else {}
        with options.changed(**watching), Trace(name_of(f), "checkify", Kind.REGION) as trace:
            traced = close(trace, f(*args, **kwargs), may_write=True)
        tape, caught = catch(traced.tape, frozenset(errors))
        values, count = apply_tape(tape, traced.captured), len(traced.tape.outputs)
        error = Error(values[count], list(values[count + 1 :]), caught)
        return error, traced.outputs.rebuild(traced.written_back(values[:count]))

    return wrapping(f, public(checked))
