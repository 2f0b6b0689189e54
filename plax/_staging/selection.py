"""Choosing among a function's parameters, as `static_argnums` and `donate_argnames` do."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

from plax._core.static_arguments import as_ints
from plax._staging.functions import POSITIONAL, name_of, parameters_of
from plax.errors import ArgumentError

_BY_POSITION = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.VAR_POSITIONAL)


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
        """The positions of `among`, in the order in which they can be popped from a list."""
        return tuple(sorted(self.among(count), reverse=True))


def select_parameters(
    fun: Callable[..., Any], role: str, numbers: Any, names: Any, is_complete: bool = False
) -> Selection:
    """Read a pair of arguments such as `static_argnums` and `static_argnames`.

    An empty one follows from the other, unless the pair `is_complete`.
    """
    positions = set(() if numbers is None else as_ints(numbers, f"{role}_argnums"))
    chosen = {names} if isinstance(names, str) else set(names or ())
    if not all(isinstance(name, str) for name in chosen):
        raise ArgumentError(f"{role}_argnames must be strings, got {names!r:.60}.")
    parameters = parameters_of(fun) if positions or chosen else None
    if parameters is None and chosen and numbers is None and role == "donate":
        raise ArgumentError(
            f"{name_of(fun)} has no signature in which to find donate_argnames.\n"
            "Use donate_argnums."
        )
    if parameters is not None:
        kinds = {p.kind for p in parameters}
        ordered = [p.name for p in parameters if p.kind in POSITIONAL]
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
        if unnamed := [p.name for p in parameters if p.name in chosen and p.kind in _BY_POSITION]:
            raise ArgumentError(
                f"{role}_argnames names {unnamed[0]!r}, which {name_of(fun)} takes only by "
                f"position.\nUse {role}_argnums."
            )
        # Whoever gives both has said all. A wrapper's positions may not be those of its signature.
        if not positions and not is_complete:
            positions = {i for i, name in enumerate(ordered) if name in chosen}
        elif not chosen and not is_complete:
            chosen = {name for i, name in enumerate(ordered) if i in positions}
    return Selection(frozenset(positions), frozenset(chosen))
