"""Functions with a batching rule of their own, which `vmap` uses in place of their bodies."""

import functools
from collections.abc import Callable
from typing import Any

from lowering.runtime.pytrees import registry
from plax._base.options import options
from plax._base.tracebacks import public
from plax._core.array import Array, abstract_array
from plax._core.dispatch import apply_all
from plax._core.operation import fresh
from plax._core.promotion import adopt
from plax._core.trace import Trace, current_trace
from plax._core.trace_state import Context, Kind
from plax._staging.functions import check_callable, leaf_names, name_of, wrapping
from plax._staging.selection import Selection
from plax._staging.traced import Traced, close
from plax._staging.tree_errors import described, is_pair
from plax._transforms.custom.arguments import CustomArguments, by_position
from plax._transforms.custom.jvp import WithRules, missing_rule
from plax.errors import ArgumentError
from plax.lax._scan import map as map_in_loop
from plax.tree_util import tree_map
from txpr.errors import mismatch
from txpr.host import HostObject
from txpr.lists import chosen, merge, others, split_list
from txpr.tape import Tape
from txpr.types import Flags

__all__ = ["custom_vmap", "sequential_vmap"]


class _Rule:
    """The user's rule for one call, which is traced when a `vmap` meets that call."""

    def __init__(
        self, rule: Callable[..., Any], arguments: CustomArguments, body: Traced, trace: Trace
    ) -> None:
        self._rule, self._structure, self._body = rule, arguments.structure, body
        self._likes = [abstract_array(x.type, x.weak_type, None) for x in arguments.arrays]
        self._subject = f"{name_of(rule)}, the batching rule of {body.tape.name},"
        self._settings = options.of_this_thread()
        self._context = Context(is_staging=True, named_axes=trace.context.named_axes)
        self._traced: dict[tuple[int, Flags], tuple[Tape, Flags]] = {}

    def __call__(self, size: int, batched: Flags) -> tuple[Tape, Flags]:
        if (size, batched) not in self._traced:
            with options.changed(**self._settings):
                self._traced[size, batched] = self._trace(size, batched)
        return self._traced[size, batched]

    def _trace(self, size: int, batched: Flags) -> tuple[Tape, Flags]:
        captured = self._body.captured
        of_captured, of_arguments = split_list(batched, len(captured))
        if any(of_captured):
            raise ArgumentError(
                f"{self._subject} cannot be told that a value which the function closes over is "
                "mapped.\nPass that value as an argument."
            )
        with Trace(name_of(self._rule), "custom_vmap", Kind.CUSTOM, self._context) as trace:
            for x in captured:
                trace.capture(x)
            arrays = [
                trace.argument(x.type.stacked(size) if has else x.type, x.weak_type, f"arg{i}")
                for i, (x, has) in enumerate(zip(self._likes, of_arguments, strict=True))
            ]
            in_batched = list(self._structure.unflatten(of_arguments))
            pair = self._rule(size, in_batched, *self._structure.unflatten(arrays))
            results, flags = self._checked(pair, size)
            return close(trace, results).tape, flags

    def _checked(self, pair: Any, size: int) -> tuple[list[Array], Flags]:
        """The leaves of the rule's result, and which of them have the batch axis."""
        if not is_pair(pair):
            raise ArgumentError(
                f"{self._subject} must return a pair (result, which of it is batched), "
                f"got {described(pair)}."
            )
        (leaves, structure), (flags, of_flags) = map(registry.flatten, pair)
        expected = self._body.outputs.structure
        if not structure == of_flags == expected:
            raise ArgumentError(
                f"{self._subject} returns a result of structure {structure} with flags of "
                f"{of_flags}, but the function returns {expected}.\nGive both that structure."
            )
        arrays = []
        names = leaf_names([("result", pair[0])])
        for leaf, has, own, name in zip(leaves, flags, self._body.result_types, names, strict=True):
            type = own.stacked(size) if has else own
            arrays.append(x := adopt(leaf, type.dtype, self._subject))
            if x.type.plain is not type.plain:
                raise mismatch(x.shape, type.shape)(
                    f"{self._subject} returns {x.type} as {name}, which must be {type}: the "
                    f"function returns {own} there, and the rule says that it is "
                    f"{'' if has else 'not '}batched."
                )
        return arrays, tuple(map(bool, flags))


class custom_vmap(WithRules):  # noqa: N801
    """A function that `vmap` maps by a rule, such as a call of a kernel that takes a batch itself.

    Give it the rule with `def_vmap`. Forward mode differentiates the function or the rule,
    whichever applies. For reverse mode, give the function a `custom_vjp`.

    Args:
        fun: A function of pytrees of arrays. It takes no keyword-only arguments.

    Examples:
        >>> import plax, plax.numpy as np
        >>> @plax.custom_batching.custom_vmap
        ... def apply(matrix, vector):
        ...     return matrix @ vector
        >>> @apply.def_vmap
        ... def apply_to_many(axis_size, in_batched, matrix, vectors):
        ...     assert in_batched == [False, True]
        ...     return vectors @ matrix.T, True
        >>> print(plax.vmap(apply, (None, 0))(2 * np.eye(2), np.ones((1, 2))))
        [[2. 2.]]
    """

    @public
    def __init__(self, fun: Callable[..., Any]) -> None:
        check_callable(fun, "custom_vmap")
        self._fun = fun
        self.vmap_rule: Callable[..., Any] | None = None
        wrapping(fun, self)

    def def_vmap(self, vmap_rule: Callable[..., Any]) -> Callable[..., Any]:
        """Set the batching rule. This also serves as a decorator.

        Args:
            vmap_rule: A function `(axis_size, in_batched, *args) -> (result, out_batched)`.
                `in_batched` is a list like `args` with a bool for each array, and `out_batched` is
                a pytree of bools like the result. A batched array has the batch as its first axis.

        Returns:
            `vmap_rule` itself.
        """
        self.vmap_rule = vmap_rule
        return vmap_rule

    @public
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self.vmap_rule is None:
            raise missing_rule(self._fun, "batching", "def_vmap")
        arguments = CustomArguments(
            self._fun, Selection(), by_position(self._fun, args, kwargs), (), "Close over it."
        )
        outer = current_trace()
        if outer is None or not outer.records(arguments.arrays):
            return self._fun(*arguments.with_arrays(fresh(arguments.arrays)))
        with Trace(name_of(self._fun), "custom_vmap", Kind.CUSTOM) as trace:
            inputs = arguments.enter(trace, (), with_values=True)
            body = close(trace, self._fun(*arguments.with_arrays(inputs)))
        rule = HostObject(name_of(self.vmap_rule), _Rule(self.vmap_rule, arguments, body, outer))
        operands = [*body.captured, *arguments.arrays]
        return body.outputs.rebuild(
            apply_all("custom_vmap", operands, (body.tape,), {"rule": rule})
        )


@public
def sequential_vmap(f: Callable[..., Any]) -> custom_vmap:
    """A function that `vmap` maps by a loop, for one that cannot be batched or is too large to be.

    Args:
        f: A function of pytrees of arrays.

    Returns:
        A `custom_vmap`, whose rule is `lax.map` over the arguments that are batched.

    Examples:
        >>> import plax, plax.numpy as np
        >>> square = plax.custom_batching.sequential_vmap(lambda x: x * x)
        >>> [op.name for op in plax.make_tape(plax.vmap(square))(np.ones(3)).ops]
        ['scan']
    """
    function = custom_vmap(f)
    function.def_vmap(functools.partial(_one_by_one, function, f))
    return function


def _one_by_one(
    function: custom_vmap, plain: Callable[..., Any], size: int, in_batched: Any, *args: Any
) -> tuple[Any, Any]:
    leaves, structure = registry.flatten(args)
    flags = registry.flatten(in_batched)[0]

    def one(mapped: list[Array]) -> Any:
        return function(*structure.unflatten(merge(flags, mapped, others(leaves, flags))))

    result = (
        map_in_loop(wrapping(plain, one), chosen(leaves, flags)) if any(flags) else plain(*args)
    )
    return result, tree_map(lambda _: any(flags), result)
