"""The arguments of one call of a function that has a rule of its own."""

import inspect
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from lowering.runtime.pytrees import registry
from plax._core.array import Array, is_traced
from plax._core.dispatch import apply
from plax._core.trace import Trace
from plax._staging.arguments import enter_leaves
from plax._staging.functions import argument_names, leaf_names, name_of
from plax._staging.selection import Selection
from plax._staging.static_keys import is_hashable, static_key
from plax.errors import ArgumentError
from plax.tree_util import tree_map
from txpr.lists import chosen, merge, others
from txpr.types import Flags


def by_position(
    fun: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Any, ...]:
    """All arguments by position, defaults included, as a rule sees them."""
    try:
        bound = inspect.signature(fun).bind(*args, **kwargs)
    except (TypeError, ValueError) as error:
        if isinstance(error, ValueError) and not kwargs:  # a function without a signature
            return args
        raise ArgumentError(f"{name_of(fun)}: {error}.") from None
    bound.apply_defaults()
    if not kwargs.keys().isdisjoint(bound.kwargs):
        raise ArgumentError(
            f"{name_of(fun)}: a function with a custom rule takes no keyword-only arguments.\n"
            "Make them positional, and list them in nondiff_argnums."
        )
    return bound.args


class CustomArguments:
    """The `arrays` that are differentiated, and the `nondiff` arguments, which may be anything.

    A rule may be traced long after the call, so arrays among the latter are `held`: NumPy's are
    copied, and traced ones are cut off from derivatives. Those `held_already` stay as they are.
    """

    def __init__(
        self,
        fun: Callable[..., Any],
        nondiff: Selection,
        args: tuple[Any, ...],
        held_already: Sequence[Any],
        remedy: str = "List it in nondiff_argnums.",
    ) -> None:
        self._fun = fun
        positions = nondiff.among(len(args))
        self._is_nondiff = [i in positions for i in range(len(args))]
        self.held: list[Any] = []
        self.nondiff = [self._hold(x, held_already) for x in chosen(args, self._is_nondiff)]
        self._primals = tuple(others(args, self._is_nondiff))
        leaves, self.structure = registry.flatten(self._primals)
        self.arrays = enter_leaves(leaves, name_of(fun), self._names, remedy)

    def _hold(self, argument: Any, held_already: Sequence[Any]) -> Any:
        def hold(leaf: Any) -> Any:
            if any(leaf is other for other in held_already):
                self.held.append(leaf)
            elif isinstance(leaf, np.ndarray):
                self.held.append(leaf.copy())
            elif is_traced(leaf):
                self.held.append(apply("stop_gradient", leaf))
            else:
                return leaf
            return self.held[-1]

        before = len(self.held)
        rebuilt = tree_map(hold, argument)
        return rebuilt if len(self.held) > before or type(argument) in (dict, list) else argument

    def _names(self) -> list[str]:
        names = others(argument_names(self._fun, len(self._is_nondiff)), self._is_nondiff)
        return leaf_names(zip(names, self._primals, strict=True))

    @property
    def inexact(self) -> Flags:
        return tuple(x.type.is_inexact for x in self.arrays)

    @property
    def key(self) -> Hashable:
        """Equal for calls that can share a tape, as long as these arguments are alive."""
        leaves, structure = registry.flatten(self.nondiff)
        fixed = tuple(static_key(x) if is_hashable(x) else id(x) for x in leaves)
        return self.structure, tuple((x.type, x.weak_type) for x in self.arrays), structure, fixed

    def with_arrays(self, arrays: Sequence[Array]) -> list[Any]:
        return merge(self._is_nondiff, self.nondiff, self.structure.unflatten(arrays))

    def enter(self, trace: Trace, captured: Sequence[Array], with_values: bool) -> list[Array]:
        """Make the inputs of `trace`: first the `captured`, then one for each of the arrays."""
        for x in captured:
            trace.capture(x)
        argument = trace.argument_equal_to if with_values else trace.argument_like
        return list(map(argument, self.arrays, self._names()))
