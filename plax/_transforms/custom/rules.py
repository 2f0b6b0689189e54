"""Tracing a function and its derivative rule, as the two regions of one operation.

A rule is traced when first needed: at the call if a derivative is being taken, and otherwise when a
pass asks for it, which may be long after. Rules usually call their own function. Inside a late
rule, such a call reuses the function's regions, so that a tape and its rules stay finite.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from lowering.runtime.pytrees import registry
from plax._base.options import options
from plax._core.abstract import ShapeDtypeStruct, SymbolicZero
from plax._core.array import Array, from_literal, traced_value
from plax._core.dtypes import float0
from plax._core.perturbation import may_be_perturbed, perturbation
from plax._core.promotion import adopt
from plax._core.references import ClosedOverByRuleError
from plax._core.trace import Trace
from plax._core.trace_state import Context, EnclosingRule, Kind
from plax._staging.functions import leaf_names, name_of
from plax._staging.traced import Traced, close
from plax._staging.tree_errors import is_pair
from plax._transforms.custom.arguments import CustomArguments
from plax.errors import ConcretizationTypeError, DerivativeError
from txpr.lists import either
from txpr.source import called_from, user_source
from txpr.tape import Rule, Tape
from txpr.types import Flags
from txpr.values import Value


class Regions(NamedTuple):
    """The two regions of a `custom_jvp` operation."""

    body: Traced
    rule: Rule


class CustomCall(NamedTuple):
    """One call of a function that has a rule of its own, under a trace."""

    transform: str
    fun: Callable[..., Any]
    rule: Callable[..., Any]
    arguments: CustomArguments
    inherited: EnclosingRule
    has_symbolic_zeros: bool
    # Whether the rule was defined while tracing, and so may close over what does not last.
    is_local: bool

    @property
    def _name(self) -> str:
        return name_of(self.fun)

    def regions(self, trace: Trace) -> Regions:
        key: Hashable = self.fun, self.rule, self.arguments.key
        if isinstance(known := self.inherited.regions.get(key), Regions):
            return known
        body = self._trace_body()
        now: Callable[[], Tape] | None = None
        exact = perturbation(trace, self.arguments.arrays) if self.has_symbolic_zeros else None
        expected = None if exact is None else exact[1]
        if exact or self._is_rule_needed_now(trace.context):
            if self.has_symbolic_zeros and not exact:
                expected = tuple(map(may_be_perturbed, self.arguments.arrays))
            body, now = self._with_rule_now(body, expected)
            if not self.has_symbolic_zeros:
                return Regions(body, Rule(f"{self._name}_jvp", now))

        settings = options.of_this_thread()
        scope, axes = trace.context.named_scope, trace.context.named_axes
        late = Context(is_staging=True, named_scope=scope, named_axes=axes)
        line = user_source(has_origin=False)

        def trace_later(perturbed: Flags | None = None) -> Tape:
            shared = {} if body.is_value_dependent else {key: regions}
            inherited = EnclosingRule({**self.inherited.regions, **shared}, body.captured)
            with options.changed(**settings):
                # A library's rule belongs to the line of the call, not that of the derivative.
                rule = called_from(line, lambda: self._trace_rule(body, inherited, perturbed, late))
            return rule.tape

        def specialise(perturbed: Flags) -> Tape:
            if now is None or expected is None:
                return trace_later(perturbed)
            if perturbed != expected:
                try:
                    return trace_later(perturbed)
                except ConcretizationTypeError:  # it needs values, which only the call had
                    if either(perturbed, expected) != expected:
                        raise
            return now()

        rule = Rule(
            f"{self._name}_jvp",
            # This serves for any tangents, so it cannot be a trace that expects some to be zero.
            trace_later if now is None else lambda: specialise(self.arguments.inexact),
            specialise if self.has_symbolic_zeros else None,
            is_costly=self.has_symbolic_zeros,
            is_reverse=self.transform == "custom_vjp",
        )
        regions = Regions(body, rule)
        return regions

    def _is_rule_needed_now(self, context: Context) -> bool:
        if self.is_local:
            return context.derivative_order > 0 or context.enclosing_rule is None
        # Where there are no values to see, a rule may as well wait to learn what is perturbed.
        return context.derivative_order > 0 and not (self.has_symbolic_zeros and context.is_staging)

    def _trace_body(self) -> Traced:
        held = [x for x in self.arguments.held if type(x) is Array]
        with Trace(self._name, self.transform, Kind.CUSTOM) as trace:
            trace.context.derivative_order = 0  # the body's own derivative is not wanted
            inputs = self.arguments.enter(trace, [*self.inherited.captured, *held], True)
            return close(trace, self.fun(*self.arguments.with_arrays(inputs)))

    def _with_rule_now(
        self, body: Traced, perturbed: Flags | None
    ) -> tuple[Traced, Callable[[], Tape]]:
        """Traced now, a rule may close over more than its function, which then takes that too."""
        known = len(body.captured)

        def trace_with(captured: Sequence[Array]) -> Traced:
            return self._trace_rule(body, self.inherited._replace(captured=captured), perturbed)

        try:
            rule = trace_with(body.captured)
            if len(rule.captured) > known:
                # Again, so that the calls inside it know all that their own rules will need.
                rule = trace_with(rule.captured)
        except ClosedOverByRuleError:  # the call is then made in another way
            raise
        except Exception as error:  # which matters only if the derivative is needed after all
            failure = error

            def fail() -> Tape:
                raise failure

            return body, fail
        inputs = list(body.tape.inputs)
        inputs[known:known] = [Value(x.type, "captured") for x in rule.captured[known:]]
        widened, tape = Tape(self._name, inputs, body.tape.ops, body.tape.outputs), rule.tape
        return body._replace(tape=widened, captured=rule.captured), lambda: tape

    def _trace_rule(
        self,
        body: Traced,
        inherited: EnclosingRule,
        perturbed: Flags | None,
        late: Context | None = None,
    ) -> Traced:
        """Trace the rule inside the open traces or, long after the call, in a `late` context."""
        arguments, name = self.arguments, f"{self._name}_jvp"
        trace = Trace(name, self.transform, Kind.CUSTOM, late)
        trace.context.derivative_order = max(trace.context.derivative_order - 1, 0)
        trace.context.enclosing_rule = inherited._replace(held=arguments.held)
        with trace:
            primals = arguments.enter(trace, inherited.captured, with_values=late is None)
            tangents: list[Any] = [
                trace.argument_like(x, f"d{traced_value(x).name}")
                if x.type.is_inexact
                else np.zeros(x.shape, float0)
                for x in primals
            ]
            if self.has_symbolic_zeros:
                flags = perturbed or arguments.inexact
                tangents = [
                    dx if is_perturbed else SymbolicZero(ShapeDtypeStruct(dx.shape, dx.dtype))
                    for dx, is_perturbed in zip(tangents, flags, strict=True)
                ]
            trees = map(arguments.structure.unflatten, (primals, tangents))
            pair = self.rule(*arguments.nondiff, *trees)
            if not is_pair(pair):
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
                if role == "tangent" and isinstance(leaf, SymbolicZero):
                    leaf = from_literal(type, 0)
                arrays.append(adopt(leaf, type.dtype, f"the rule of {self._name}"))
                if arrays[-1].type.plain is not type.plain:
                    raise DerivativeError(
                        f"the rule of {self._name} returns {arrays[-1].type} as {name}, "
                        f"but the function returns {type} there.\nGive it that shape and dtype."
                    )
        return arrays
