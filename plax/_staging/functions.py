"""The function that a transform is given: its name, and the names of its arguments' leaves."""

import dataclasses
import functools
import inspect
import types
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from lowering.runtime.pytrees import registry
from plax.errors import ArgumentError
from plax.tree_util._traversal import key_name

F = TypeVar("F", bound=Callable[..., Any])


POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
# These attributes of a `pmap` would give its own program, and not that of a transform of it.
_STAGES = ("lower", "trace")


def check_callable(fun: Any, transform: str) -> None:
    if not callable(fun):
        raise ArgumentError(
            f"{transform}: expected a function, got {fun!r:.60}.\n"
            f"Write {transform}(f)(x), not {transform}(f(x))."
        )
    if type(fun) is staticmethod:
        raise ArgumentError(
            f"{transform}: got a staticmethod, and would make it an ordinary method.\n"
            f"Write @staticmethod above @{transform}."
        )
    if type(fun) is types.FunctionType and fun.__code__.co_flags & inspect.CO_GENERATOR:
        raise ArgumentError(
            f"{transform}: {name_of(fun)} is a generator, which a call does not run.\n"
            "Return its values, or transform the function that computes each."
        )


def name_of(fun: Any) -> str:
    while isinstance(fun, functools.partial):
        fun = fun.func
    name = getattr(fun, "__name__", None)
    return (name if isinstance(name, str) else type(fun).__name__).strip("<>")


def wrapping(fun: Callable[..., Any], wrapper: F) -> F:
    """Give `wrapper` the name, the docstring, the signature and the attributes of `fun`."""
    # A callable object may answer with anything for the attributes that must be strings.
    names = [x for x in ("__name__", "__qualname__") if isinstance(getattr(fun, x, None), str)]
    functools.update_wrapper(wrapper, fun, ("__module__", "__doc__", *names), updated=())
    if isinstance(annotations := getattr(fun, "__annotations__", None), dict):
        wrapper.__annotations__ = annotations
    if "__name__" not in names:
        wrapper.__name__ = name_of(fun)
    is_function = type(fun) is types.FunctionType
    # Of a user's callable object, such as a layer, the public fields.
    if is_function or (dataclasses.is_dataclass(fun) and type(wrapper) is types.FunctionType):
        for name, value in getattr(fun, "__dict__", {}).items():
            is_offered = name not in _STAGES if is_function else not name.startswith("_")
            if is_offered and not hasattr(wrapper, name):
                setattr(wrapper, name, value)
    return wrapper


def parameters_of(fun: Callable[..., Any]) -> list[inspect.Parameter] | None:
    try:
        return list(inspect.signature(fun).parameters.values())
    except (TypeError, ValueError):  # some built-in functions have no signature
        return None


def argument_names(fun: Callable[..., Any], count: int) -> list[str]:
    names = [p.name for p in parameters_of(fun) or () if p.kind in POSITIONAL]
    return [*names[:count], *(f"arg{i}" for i in range(len(names), count))]


def leaf_names(trees: Iterable[tuple[str, Any]]) -> list[str]:
    """A name such as `params.layers.0` for each leaf of some named pytrees."""
    return [
        ".".join([name, *map(key_name, path)])
        for name, tree in trees
        for path, _ in registry.flatten_with_path(tree)[0]
    ]


def named_arguments(
    fun: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> list[tuple[str, Any]]:
    """Each argument with its name, in the order in which `(args, kwargs)` flattens."""
    return [*zip(argument_names(fun, len(args)), args, strict=True), *sorted(kwargs.items())]
