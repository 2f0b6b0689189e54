"""The edge of the array library: what each of its functions does around its own work."""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

from lowering.runtime.pytrees import registry
from plax._base.options import options, watching
from plax._base.tracebacks import hide_our_frames
from plax._core.array import Array, alias, is_traced, next_version, placement_of
from plax._core.buffers import with_placement
from plax._core.checks import call_checked, faults_sought
from plax._core.one_launch import in_one_launch
from plax._core.requested_dtypes import narrow, narrows_for_caller
from plax._core.strict_promotion import is_strict_for_caller
from plax._core.trace import current_context
from plax.errors import AmbiguousShardingError, ForbiddenError
from txpr.source import is_library_frame

P = ParamSpec("P")
T = TypeVar("T")


def operation(function: Callable[P, T]) -> Callable[P, T]:
    """`public`, for a function that computes arrays.

    It answers to `debug.checks` and `default_device`. It never hands the user's own array back,
    since an assignment to the result would then change both.
    """

    @functools.wraps(function)
    def entry(*args: P.args, **kwargs: P.kwargs) -> Any:
        start = next_version()
        try:
            result = (
                call_watched(function, args, kwargs)
                if watching.is_on
                else function(*args, **kwargs)
            )
        except Exception as error:
            if type(error) is AmbiguousShardingError and kwargs.get("out_sharding") is not None:
                with options.changed(checks_shardings=False):  # the caller has settled it
                    return fresh(entry(*args, **kwargs))
            hide_our_frames(error)
            raise
        if type(result) is Array:
            is_new = result._version > start and not result._is_view
        else:
            is_new = not isinstance(result, tuple | list)
        return result if is_new or is_library_frame(sys._getframe(1)) else fresh(result)

    return entry


def fresh(tree: Any) -> Any:
    """`tree`, with arrays that can be assigned to without changing those that it has."""
    leaves, structure = registry.flatten(tree)
    return structure.unflatten([alias(x) if type(x) is Array else x for x in leaves])


def named_operation(function: Callable[P, T], name: str, summary: str) -> Callable[P, T]:
    """`operation`, for a function that a table or a factory made."""
    function.__name__ = function.__qualname__ = name
    function.__doc__ = summary
    return operation(function)


def check_may_run(name: str) -> None:
    """Raise if the function `name` is about to run, and `no_execution` forbids that."""
    if options.no_execution:
        raise ForbiddenError(
            f"no_execution forbids running {name}.\nTrace it with eval_shape, or run it elsewhere."
        )


def call_watched(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Call a library function under the options that act on each of the user's calls."""
    if options.no_execution and not current_context().is_staging:
        check_may_run(function.__name__)
    if narrows_for_caller(2):
        args = tuple(map(narrow, args))
        kwargs = kwargs and {name: narrow(value) for name, value in kwargs.items()}
    strict = function.__name__ if is_strict_for_caller(2) else None
    if strict is None and options.strict_operation is None:
        return _call_as_operation(function, args, kwargs)
    before = options.strict_operation, options.strict_arguments
    options.strict_operation, options.strict_arguments = strict, (args, kwargs)
    try:
        return _call_as_operation(function, args, kwargs)
    finally:
        options.strict_operation, options.strict_arguments = before


def _call_as_operation(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    is_plain = (
        not (options.debug_nans or options.debug_infs or options.default_device)
        and options.numpy_rank_promotion == "allow"
    )
    if is_plain or options.operation is not None:
        return _call(function, args, kwargs)
    with options.changed(operation=function.__name__):
        if faults_sought():
            result = call_checked(function, args, kwargs)
        else:
            result = _call(function, args, kwargs)
    if options.default_device is None:
        return result
    leaves, structure = registry.flatten(result)
    return structure.unflatten(map(_on_default_device, leaves))


def _call(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    if watching.has_accelerator:
        return in_one_launch(function, args, kwargs)
    return function(*args, **kwargs)


def _on_default_device(x: Any) -> Any:
    is_free = type(x) is Array and not is_traced(x) and placement_of(x) is None
    return with_placement(x, options.default_device) if is_free and options.default_device else x
