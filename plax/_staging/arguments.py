"""The arguments of a transformed function: their names, their leaves, and choosing among them."""

import functools
import inspect
import types
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from lowering.runtime.pytrees import registry
from lowering.runtime.sharding import NamedSharding
from plax._core.abstract import ShapeDtypeStruct
from plax._core.array import Array, from_host
from plax._core.coercion import UNCHANGED, as_array, as_int, as_ints, wide_kinds
from plax._core.recipes import known
from plax.errors import ArgumentError, Error, ShapeError
from plax.tree_util._functions import key_name
from txpr.types import ArrayType
from txpr.values import Literal

F = TypeVar("F", bound=Callable[..., Any])

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


def check_callable(fun: Any, transform: str) -> None:
    if not callable(fun):
        raise ArgumentError(
            f"{transform}: expected a function, got {fun!r:.60}.\n"
            f"Write {transform}(f)(x), not {transform}(f(x))."
        )


def name_of(fun: Any) -> str:
    while isinstance(fun, functools.partial):
        fun = fun.func
    return str(getattr(fun, "__name__", type(fun).__name__)).strip("<>")


def wrapping(fun: Callable[..., Any], wrapper: F) -> F:
    """Give `wrapper` the name, the docstring, the signature and the attributes of `fun`."""
    functools.update_wrapper(wrapper, fun, updated=())
    wrapper.__name__ = getattr(fun, "__name__", None) or name_of(fun)
    if type(fun) is types.FunctionType:
        for name, value in vars(fun).items():
            if not hasattr(wrapper, name):
                setattr(wrapper, name, value)
    return wrapper


def parameters_of(fun: Callable[..., Any]) -> list[inspect.Parameter] | None:
    try:
        return list(inspect.signature(fun).parameters.values())
    except (TypeError, ValueError):  # some built-in functions have no signature
        return None


def argument_names(fun: Callable[..., Any], count: int) -> list[str]:
    names = [p.name for p in parameters_of(fun) or () if p.kind in _POSITIONAL]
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


def enter_leaves(
    leaves: Sequence[Any],
    transform: str,
    names: Callable[[], Sequence[str]],
    remedy: str = "",
    beside: Iterable[Any] = (),
) -> list[Array]:
    """The leaves of one call's arguments as arrays. `beside` has the call's other leaves."""
    wide = wide_kinds([*leaves, *beside])
    arrays = []
    for position, leaf in enumerate(leaves):
        try:
            x = as_array(leaf, "", wide)
        except Error as error:
            message = (
                f"{transform}: argument {names()[position]}: {error.message.removeprefix(': ')}"
            )
            if remedy and isinstance(error, ArgumentError):
                message += f"\n{remedy}"
            raise type(error)(message) from None
        # A number that is an argument must not be folded into a program that is kept.
        if x is not leaf and type(x._data) is Literal:
            number, x = x._data, from_host(x._data.scalar, x.weak_type)
            x._recipe = known(number) if x.type.is_inexact else None
        arrays.append(x)
    return arrays


def placeholder(leaf: Any) -> Any:
    """An array without contents for a leaf whose shape and dtype are all that counts. Others stay.

    That includes a NumPy array that would enter unchanged, which is thus not copied.
    """
    is_bare = hasattr(leaf, "shape") and hasattr(leaf, "dtype") and not hasattr(leaf, "__array__")
    if is_bare or (type(leaf) is np.ndarray and leaf.dtype in UNCHANGED):
        described = ShapeDtypeStruct(leaf.shape, leaf.dtype)
        array_type = ArrayType(described.shape, described.dtype)
        sharding = getattr(leaf, "sharding", None)
        place = (
            sharding if isinstance(sharding, NamedSharding) and not sharding.mesh.empty else None
        )
        return Array(array_type, getattr(leaf, "weak_type", False), None, None, place)
    return leaf


def first_axis_size(
    transform: str, arrays: Sequence[Array], names: Sequence[str], option: str, stated: int | None
) -> int:
    """The size that the first axes share, and that the `option` may also state."""
    sizes = {} if stated is None else {as_int(stated, f"{transform}: {option}"): option}
    for x, name in zip(arrays, names, strict=True):
        if x.ndim == 0:
            raise ShapeError(f"{transform}: {name} is {x.type}, which has no axis to go along.")
        sizes.setdefault(x.shape[0], name)
    mapping = "in_axes" if transform == "vmap" else "xs"
    if not sizes:
        raise ArgumentError(
            f"{transform}: {mapping} maps no array, so there is no size to go by.\n"
            f"Map at least one, or give {option}."
        )
    if len(sizes) > 1:
        listed = ", ".join(f"{size} for {name}" for size, name in sizes.items())
        raise ShapeError(
            f"{transform}: the mapped axes must have one size, got {listed}.\n"
            f"Check {mapping}, and leave out of it what is the same at every index."
        )
    return next(iter(sizes))


class Selection(NamedTuple):
    """Some of a function's parameters, whether they are passed by position or by name."""

    positions: frozenset[int] = frozenset()
    names: frozenset[str] = frozenset()

    def __bool__(self) -> bool:
        return bool(self.positions or self.names)

    def among(self, count: int) -> set[int]:
        """The chosen positions in a call with `count` positional arguments."""
        return {i % count for i in self.positions if -count <= i < count}

    @functools.lru_cache(maxsize=1024)  # noqa: B019
    def last_first(self, count: int) -> tuple[int, ...]:
        return tuple(sorted(self.among(count), reverse=True))


def select_parameters(fun: Callable[..., Any], role: str, numbers: Any, names: Any) -> Selection:
    """Read a pair of arguments such as `static_argnums` and `static_argnames`."""
    positions = set(() if numbers is None else as_ints(numbers, f"{role}_argnums"))
    chosen = {names} if isinstance(names, str) else set(names or ())
    parameters = parameters_of(fun) if positions or chosen else None
    if parameters is not None:
        kinds = {p.kind for p in parameters}
        ordered = [p.name for p in parameters if p.kind in _POSITIONAL]
        missing: list[Any] = []
        if inspect.Parameter.VAR_POSITIONAL not in kinds:
            missing += [i for i in positions if not -len(ordered) <= i < len(ordered)]
            positions = {i % len(ordered) for i in positions if i not in missing}
        if inspect.Parameter.VAR_KEYWORD not in kinds:
            missing += chosen - {p.name for p in parameters}
        if missing:
            raise ArgumentError(
                f"{role}_argnums or {role}_argnames names {missing[0]!r}, but the parameters of "
                f"{name_of(fun)} are ({', '.join(p.name for p in parameters)})."
            )
        positions |= {i for i, name in enumerate(ordered) if name in chosen}
        chosen |= {name for i, name in enumerate(ordered) if i in positions}
    return Selection(frozenset(positions), frozenset(chosen))
