"""A linear function with a transpose of its own."""

import functools
from collections.abc import Callable
from typing import Any

from lowering.runtime.pytrees import registry
from plax._base.tracebacks import public
from plax._core.dispatch import apply_all
from plax._staging.arguments import enter_leaves
from plax._staging.functions import leaf_names, name_of
from plax._staging.traced import share_captures
from plax._staging.tree_errors import described
from plax._transforms.custom.closures import trace_closed
from plax.errors import ArgumentError, DerivativeError
from txpr.builder import bind_all, build
from txpr.compose import all_batched
from txpr.host import HostObject
from txpr.lists import chosen, split_list, spread
from txpr.passes.batch import batch
from txpr.passes.jvp import push_forward
from txpr.primitive import Values
from txpr.primitives.regions.extension import Rules
from txpr.tangents import ZERO, instantiate
from txpr.tape import Params, Tape
from txpr.types import Flags
from txpr.values import Value


class _LinearPair(Rules):
    """Two tapes that are each other's transposes. Both first take the same `known` values."""

    def __init__(self, forward: Tape, backward: Tape, known: int) -> None:
        self._forward, self._backward, self._known = forward, backward, known

    @functools.cached_property
    def params(self) -> Params:
        types = self._forward.output_types
        return {
            "rules": HostObject(self._forward.name, self),
            "shapes": tuple(type.shape for type in types),
            "dtypes": tuple(type.dtype for type in types),
        }

    def _record(self, known: Values, linear: Values, given: Flags) -> Values:
        """Record the forward function, with zeros for the linear operands that are not `given`."""
        types = self._forward.input_types[self._known :]
        filled = map(instantiate, spread(given, linear, ZERO), types)
        return bind_all("extension", [*known, *filled], (self._forward,), **self.params)

    def jvp(self, perturbed: Flags) -> tuple[Tape, Flags]:
        forward, (of_known, of_linear) = self._forward, split_list(perturbed, self._known)

        def both(*values: Value) -> Values:
            known, linear, dknown, dlinear = split_list(
                values, len(of_known), len(of_linear), sum(of_known)
            )
            results = self._record(known, linear, (True,) * len(linear))
            tangents: Any = [ZERO] * len(results)
            if dlinear:
                tangents = self._record(known, dlinear, of_linear)
            if dknown:  # of which the pair says nothing, so the function's body does
                held = [*spread(of_known, dknown, ZERO), *[ZERO] * len(linear)]
                by_known = push_forward(forward, [*known, *linear], held)[1]
                tangents = [a + b for a, b in zip(tangents, by_known, strict=True)]
            return [*results, *map(instantiate, tangents, forward.output_types)]

        types = [*forward.input_types, *chosen(forward.input_types, perturbed)]
        return build(forward.name, types, both), (True,) * len(forward.outputs)

    def transpose(self, linear: Flags, given: Flags) -> tuple[Tape, Flags]:
        if any(linear[: self._known]):
            raise DerivativeError(f"linear_call: {self._forward.name} is not linear in a residual.")
        other = _LinearPair(self._backward, self._forward, self._known)
        operands = chosen(self._forward.input_types, [not x for x in linear])

        def backward(*values: Value) -> Values:
            results = other._record(values[: self._known], values[len(operands) :], given)
            return chosen(results, linear[self._known :])

        types = [*operands, *chosen(self._forward.output_types, given)]
        if not any(given):
            return build(self._backward.name, types, lambda *_: ()), (False,) * len(linear)
        return build(self._backward.name, types, backward), linear

    def batch(self, size: int, batched: Flags) -> tuple[Tape, Flags]:
        of_known, of_linear = split_list(batched, self._known)

        def fully(tape: Tape) -> Tape:
            inputs = (*of_known, *[True] * (len(tape.inputs) - self._known))
            return batch(tape, size, inputs, (True,) * len(tape.outputs))[0]

        pair = _LinearPair(fully(self._forward), fully(self._backward), self._known)

        def mapped(*values: Value) -> Values:
            known, linear = split_list(values, self._known)
            return pair._record(known, all_batched(linear, of_linear, size), (True,) * len(linear))

        pairs = zip(self._forward.input_types, batched, strict=True)
        types = [type.stacked(size) if has else type for type, has in pairs]
        return build(self._forward.name, types, mapped), (True,) * len(self._forward.outputs)

    def eager(self) -> None:
        return None


@public
def linear_call(
    fun: Callable[[Any, Any], Any],
    fun_transpose: Callable[[Any, Any], Any],
    residual_args: Any,
    linear_args: Any,
) -> Any:
    """Call a linear function whose transpose is given, as for a solver or a callback.

    Forward mode calls `fun` on tangents, and reverse mode calls `fun_transpose` on cotangents, to
    any order. A derivative by `residual_args` is that of the body of `fun`.

    Args:
        fun: A function `fun(residual_args, linear_args)` that is linear in the second.
        fun_transpose: A function `fun_transpose(residual_args, cotangent)`, from a pytree like the
            result of `fun` to one like `linear_args`.
        residual_args: A pytree of arrays, in which the functions need not be linear.
        linear_args: A pytree of floating or complex arrays.

    Returns:
        `fun(residual_args, linear_args)`.

    Examples:
        >>> import plax, plax.numpy as np
        >>> from plax.custom_derivatives import linear_call
        >>> def shift(x):
        ...     return linear_call(lambda n, x: np.roll(x, n), lambda n, y: np.roll(y, -n), 1, x)
        >>> print(plax.grad(lambda x: shift(x)[0])(np.ones(3)))
        [0. 0. 1.]
    """
    leaves, structure = registry.flatten((residual_args, linear_args))
    named = [("residual_args", residual_args), ("linear_args", linear_args)]
    arrays = enter_leaves(leaves, "linear_call", lambda: leaf_names(named))
    residuals, linear = structure.unflatten(arrays)
    forward = trace_closed("linear_call", fun, residuals, linear).traced
    backward = trace_closed("linear_call", fun_transpose, residuals, forward.stand_in).traced
    given, expected = registry.flatten(linear)
    types, returned = [x.type.plain for x in given], [x.plain for x in backward.result_types]
    if (backward.outputs.structure, returned) != (expected, types) or not all(
        type.is_inexact for type in (*types, *forward.result_types)
    ):
        raise ArgumentError(
            f"linear_call: {name_of(fun)} maps {described(linear)} to {described(forward.stand_in)}"
            f", and {name_of(fun_transpose)} maps that to {described(backward.stand_in)}.\n"
            "Each must take floating arrays like those that the other gives."
        )
    forward, backward = share_captures([forward, backward])
    operands = [*forward.captured, *arrays]
    pair = _LinearPair(forward.tape, backward.tape, len(operands) - len(given))
    return forward.outputs.rebuild(apply_all("extension", operands, (forward.tape,), pair.params))
