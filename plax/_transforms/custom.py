"""Functions with a derivative rule of their own.

A rule is traced when first needed: at the call if a derivative is being taken, and otherwise when a
pass asks for it, which may be long after. Rules usually call their own function. Such a call reuses
the function's tape and rule, so that a tape and its rules stay finite.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from lowering.runtime.pytrees import registry
from plax._array import Array, from_literal
from plax._boundary import public
from plax._dispatch import apply, apply_all
from plax._dtypes import float0
from plax._promotion import adopt
from plax._tracing import Trace, current_trace
from plax._transforms.arguments import (
    argument_names,
    check_callable,
    enter_leaves,
    leaf_names,
    name_of,
    select_parameters,
    wrapping,
)
from plax._transforms.signature import is_hashable, static_key
from plax._transforms.traced import Traced, close
from plax.errors import ArgumentError, DerivativeError
from plax.tree_util import tree_map
from txpr.lists import chosen, merge, others
from txpr.tape import Rule, Tape
from txpr.values import Value


class _Definition(NamedTuple):
    body: Traced
    rule: Rule


class _Enclosing(NamedTuple):
    """What the calls inside a rule inherit from it."""

    definitions: Mapping[Hashable, _Definition]
    captured: Sequence[Array]
    # The arrays among its nondiff arguments, which are safe to pass on as they are.
    held: Sequence[Any] = ()


class custom_jvp:  # noqa: N801
    """A function whose derivative is given by a rule, in forward and in reverse mode.

    Arguments at `nondiff_argnums` may be any Python values, and are not differentiated.

    >>> import plax, plax.numpy as np
    >>> @plax.custom_jvp
    ... def softplus(x):
    ...     return np.log1p(np.exp(x))
    >>> @softplus.defjvp
    ... def softplus_jvp(primals, tangents):
    ...     return softplus(*primals), tangents[0] * plax.nn.sigmoid(*primals)
    >>> print(plax.grad(softplus)(100.0))
    1.0
    """

    @public
    def __init__(
        self,
        fun: Callable[..., Any],
        nondiff_argnums: Sequence[int] = (),
        nondiff_argnames: Sequence[str] = (),
    ) -> None:
        check_callable(fun, "custom_jvp")
        self._fun = fun
        self._nondiff = select_parameters(fun, "nondiff", nondiff_argnums, nondiff_argnames)
        self._rule: Callable[..., Any] | None = None
        self._rule_is_local = False
        wrapping(fun, self)

    def defjvp(self, jvp: Callable[..., Any]) -> Callable[..., Any]:
        """Set the rule: `(*nondiff, primals, tangents) -> (result, its tangent)`."""
        self._rule = jvp
        # Defined while tracing, it may close over values and loop variables that do not last.
        self._rule_is_local = current_trace() is not None
        return jvp

    @public
    def defjvps(self, *jvps: Callable[..., Any] | None) -> None:
        """Set the rule as a term `(tangent, result, *primals)`, or None, for each argument."""
        if self._nondiff:
            raise ArgumentError("defjvps does not go with nondiff_argnums.\nUse defjvp.")

        def rule(primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
            result = self(*primals)
            terms = [
                jvp(dx, result, *primals) for jvp, dx in zip(jvps, tangents, strict=False) if jvp
            ]
            terms = terms or [tree_map(lambda x: from_literal(x._type, 0), result)]
            return result, tree_map(lambda first, *rest: sum(rest, first), *terms)

        self.defjvp(rule)

    @public
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        call = _Call(self, self._positional(args, kwargs))
        trace = current_trace()
        if trace is None or not trace.records(call.arrays):
            return self._fun(*call.arguments(call.arrays))
        enclosing = trace.enclosing_rule or _Enclosing({}, ())
        body, rule = enclosing.definitions.get(call.key) or call.define(trace, enclosing)
        operands, params = [*body.captured, *call.arrays], {"captured": len(body.captured)}
        return body.outputs.rebuild(apply_all("custom_jvp", operands, (body.tape, rule), params))

    def _positional(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        """All arguments by position, defaults included, as the rule will see them."""
        try:
            bound = inspect.signature(self._fun).bind(*args, **kwargs)
        except (TypeError, ValueError) as error:
            if isinstance(error, ValueError) and not kwargs:  # a function without a signature
                return args
            raise ArgumentError(f"{name_of(self._fun)}: {error}.") from None
        if bound.kwargs.keys() - bound.signature.parameters.keys() or any(
            bound.signature.parameters[name].kind is inspect.Parameter.KEYWORD_ONLY
            for name in bound.kwargs
        ):
            raise ArgumentError(
                f"{name_of(self._fun)}: a custom_jvp function takes no keyword-only arguments.\n"
                "Make them positional, and list them in nondiff_argnums."
            )
        bound.apply_defaults()
        return bound.args


class _Call:
    """One call of a custom function."""

    def __init__(self, custom: custom_jvp, args: tuple[Any, ...]) -> None:
        self._custom = custom
        self._name = name_of(custom._fun)
        nondiff = custom._nondiff.among(len(args))
        self._is_nondiff = [i in nondiff for i in range(len(args))]
        self._held: list[Any] = []
        self._nondiff = [self._hold(x) for x in chosen(args, self._is_nondiff)]
        self._primals = tuple(others(args, self._is_nondiff))
        leaves, self._structure = registry.flatten(self._primals)
        remedy = "List it in nondiff_argnums."
        self.arrays = enter_leaves(leaves, self._name, self._names, remedy)
        nondiff_leaves, nondiff_structure = registry.flatten(self._nondiff)
        self.key: Hashable = (
            custom,
            self._structure,
            tuple((x._type, x._weak) for x in self.arrays),
            nondiff_structure,
            tuple(static_key(x) if is_hashable(x) else id(x) for x in nondiff_leaves),
        )

    def _hold(self, nondiff: Any) -> Any:
        """A nondiff argument that no derivative reaches, and that will not change."""
        trace = current_trace()
        enclosing = trace.enclosing_rule if trace else None

        def hold(leaf: Any) -> Any:
            if enclosing and any(leaf is other for other in enclosing.held):
                self._held.append(leaf)
            elif isinstance(leaf, np.ndarray):
                self._held.append(leaf.copy())
            elif type(leaf) is Array and leaf._trace is not None:
                self._held.append(apply("stop_gradient", leaf))
            else:
                return leaf
            return self._held[-1]

        before = len(self._held)
        held = tree_map(hold, nondiff)
        return held if len(self._held) > before else nondiff

    def _names(self) -> list[str]:
        names = others(argument_names(self._custom._fun, len(self._is_nondiff)), self._is_nondiff)
        return leaf_names(zip(names, self._primals, strict=True))

    def arguments(self, arrays: Sequence[Array]) -> list[Any]:
        return merge(self._is_nondiff, self._nondiff, self._structure.unflatten(arrays))

    def _enter(self, trace: Trace, captured: Sequence[Array], is_now: bool) -> list[Array]:
        for x in captured:
            trace.capture(x)
        pairs = zip(self.arrays, self._names(), strict=True)
        return [trace.argument(x._type, x._weak, name, x if is_now else None) for x, name in pairs]

    def define(self, outer: Trace, enclosing: _Enclosing) -> _Definition:
        with Trace(self._name, "custom_jvp", keeps_constants=True) as trace:
            trace.order = 0  # the body's own derivative is not wanted
            captured = [*enclosing.captured, *(x for x in self._held if type(x) is Array)]
            arguments = self.arguments(self._enter(trace, captured, is_now=True))
            body = close(trace, self._custom._fun(*arguments))
        name = f"{self._name}_jvp"
        if outer.order > 0 or (self._custom._rule_is_local and outer.enclosing_rule is None):
            return self._define_now(name, body, enclosing)

        def trace_later() -> Tape:
            shared = {} if body.is_value_dependent else {self.key: definition}
            inherited = _Enclosing({**enclosing.definitions, **shared}, body.captured)
            return self._trace_rule(name, body, inherited, is_now=False).tape

        definition = _Definition(body, Rule(name, trace_later))
        return definition

    def _define_now(self, name: str, body: Traced, enclosing: _Enclosing) -> _Definition:
        captured = body.captured
        try:
            traced = self._trace_rule(
                name, body, enclosing._replace(captured=captured), is_now=True
            )
            if len(traced.captured) > len(captured):
                # Again, so that the calls inside it know all that their own rules will close over.
                captured = traced.captured
                traced = self._trace_rule(
                    name, body, enclosing._replace(captured=captured), is_now=True
                )
        except Exception as error:  # which matters only if the derivative is needed after all
            failure = error

            def fail() -> Tape:
                raise failure

            return _Definition(body, Rule(name, fail))
        tape, known = body.tape, len(body.captured)
        unused = [Value(x._type, "captured") for x in traced.captured[known:]]
        tape = Tape(
            tape.name, [*tape.inputs[:known], *unused, *tape.inputs[known:]], tape.ops, tape.outputs
        )
        rule_tape = traced.tape
        return _Definition(
            body._replace(tape=tape, captured=traced.captured), Rule(name, lambda: rule_tape)
        )

    def _trace_rule(self, name: str, body: Traced, enclosing: _Enclosing, is_now: bool) -> Traced:
        if self._custom._rule is None:
            raise DerivativeError(f"{self._name} has no derivative rule.\nGive it one with defjvp.")
        with Trace(
            name, "custom_jvp", stages=not is_now, keeps_constants=True, is_detached=not is_now
        ) as trace:
            trace.order = max(trace.order - 1, 0)
            trace.enclosing_rule = enclosing._replace(held=self._held)
            primals = self._enter(trace, enclosing.captured, is_now)
            tangents = [
                trace.argument(x._type, x._weak, f"d{x._data.name}")
                if x._type.is_inexact
                else np.zeros(x.shape, float0)
                for x in primals
            ]
            pair = self._custom._rule(
                *self._nondiff, *map(self._structure.unflatten, (primals, tangents))
            )
            if not isinstance(pair, tuple | list) or len(pair) != 2:
                raise DerivativeError(
                    f"the rule of {self._name} must return a pair (result, tangent), "
                    f"got {pair!r:.60}."
                )
            results = self._checked(pair[0], body, "result")
            return close(trace, [*results, *self._checked(pair[1], body, "tangent")])

    def _checked(self, tree: Any, body: Traced, role: str) -> list[Array]:
        """The leaves of the rule's result or tangent, which must be as the function's result."""
        leaves, structure = registry.flatten(tree)
        if structure != body.outputs.structure:
            raise DerivativeError(
                f"the rule of {self._name} returns a {role} of structure {structure}, "
                f"but the function returns {body.outputs.structure}."
            )
        arrays = []
        for leaf, type, name in zip(
            leaves, body.tape.output_types, leaf_names([(role, tree)]), strict=True
        ):
            if role == "result" or type.is_inexact:
                arrays.append(adopt(leaf, type.dtype, f"the rule of {self._name}"))
                if arrays[-1]._type is not type:
                    raise DerivativeError(
                        f"the rule of {self._name} returns {arrays[-1]._type} as {name}, "
                        f"but the function returns {type} there.\nGive it that shape and dtype."
                    )
        return arrays
