"""Tracing a function and its derivative rule, as the two regions of one operation.

A rule is traced when first needed: at the call if a derivative is being taken, and otherwise when a
pass asks for it, which may be long after. Rules usually call their own function. Inside a late
rule, such a call reuses the function's regions, so that a tape and its rules stay finite.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from lowering.runtime.pytrees import registry
from plax._base.options import options
from plax._core.abstract import ShapeDtypeStruct, SymbolicZero
from plax._core.array import Array, from_literal
from plax._core.concrete import may_be_perturbed
from plax._core.dtypes import float0
from plax._core.promotion import adopt
from plax._core.trace import Trace
from plax._staging.arguments import leaf_names, name_of
from plax._staging.traced import Traced, close
from plax._staging.tree_errors import is_pair
from plax._transforms.custom.arguments import CustomArguments
from plax.errors import DerivativeError
from txpr.tape import Rule, Tape
from txpr.types import Flags
from txpr.values import Value


class Regions(NamedTuple):
    body: Traced
    rule: Rule


class Inherited(NamedTuple):
    """What the calls inside a rule take over from it."""

    regions: Mapping[Hashable, Regions] = {}
    captured: Sequence[Array] = ()
    held: Sequence[Any] = ()


class CustomCall(NamedTuple):
    transform: str
    fun: Callable[..., Any]
    rule: Callable[..., Any]
    arguments: CustomArguments
    inherited: Inherited
    has_symbolic_zeros: bool
    # Whether the rule was defined while tracing, and so may close over what does not last.
    is_local: bool

    @property
    def _name(self) -> str:
        return name_of(self.fun)

    def regions(self, trace: Trace) -> Regions:
        key: Hashable = self.fun, self.rule, self.arguments.key
        if key in self.inherited.regions:
            return self.inherited.regions[key]
        body = self._trace_body()
        if self._is_rule_needed_now(trace):
            return self._with_rule_now(body)

        settings = options.of_this_thread()

        def trace_later(perturbed: Flags | None = None) -> Tape:
            shared = {} if body.is_value_dependent else {key: regions}
            inherited = Inherited({**self.inherited.regions, **shared}, body.captured)
            with options.changed(**settings):
                return self._trace_rule(body, inherited, perturbed, is_late=True).tape

        specialise = trace_later if self.has_symbolic_zeros else None
        regions = Regions(body, Rule(f"{self._name}_jvp", trace_later, specialise))
        return regions

    def _is_rule_needed_now(self, trace: Trace) -> bool:
        if self.is_local:
            return trace.order > 0 or trace.enclosing_rule is None
        # Where there are no values to see, a rule may as well wait to learn what is perturbed.
        return trace.order > 0 and not (self.has_symbolic_zeros and trace.stages)

    def _trace_body(self) -> Traced:
        held = [x for x in self.arguments.held if type(x) is Array]
        with Trace(self._name, self.transform, keeps_constants=True) as trace:
            trace.order = 0  # the body's own derivative is not wanted
            inputs = self.arguments.enter(trace, [*self.inherited.captured, *held], True)
            return close(trace, self.fun(*self.arguments.with_arrays(inputs)))

    def _with_rule_now(self, body: Traced) -> Regions:
        """Traced now, a rule may close over more than its function, which then takes that too."""
        name, known = f"{self._name}_jvp", len(body.captured)
        arrays = self.arguments.arrays
        perturbed = tuple(map(may_be_perturbed, arrays)) if self.has_symbolic_zeros else None

        def trace_with(captured: Sequence[Array]) -> Traced:
            return self._trace_rule(body, self.inherited._replace(captured=captured), perturbed)

        try:
            rule = trace_with(body.captured)
            if len(rule.captured) > known:
                # Again, so that the calls inside it know all that their own rules will need.
                rule = trace_with(rule.captured)
        except Exception as error:  # which matters only if the derivative is needed after all
            failure = error

            def fail() -> Tape:
                raise failure

            return Regions(body, Rule(name, fail))
        inputs = list(body.tape.inputs)
        inputs[known:known] = [Value(x.type, "captured") for x in rule.captured[known:]]
        widened, tape = Tape(self._name, inputs, body.tape.ops, body.tape.outputs), rule.tape
        return Regions(
            body._replace(tape=widened, captured=rule.captured), Rule(name, lambda: tape)
        )

    def _trace_rule(
        self, body: Traced, inherited: Inherited, perturbed: Flags | None, is_late: bool = False
    ) -> Traced:
        arguments, name = self.arguments, f"{self._name}_jvp"
        trace = Trace(
            name, self.transform, stages=is_late, keeps_constants=True, is_detached=is_late
        )
        trace.order = max(trace.order - 1, 0)
        trace.enclosing_rule = inherited._replace(held=arguments.held)
        with trace:
            primals = arguments.enter(trace, inherited.captured, with_values=not is_late)
            tangents: list[Any] = [
                trace.argument_like(x, f"d{x._data.name}")
                if x.type.is_inexact
                else np.zeros(x.shape, float0)
                for x in primals
            ]
            if self.has_symbolic_zeros:
                flags = perturbed or [x.type.is_inexact for x in primals]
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
                if arrays[-1].type is not type:
                    raise DerivativeError(
                        f"the rule of {self._name} returns {arrays[-1].type} as {name}, "
                        f"but the function returns {type} there.\nGive it that shape and dtype."
                    )
        return arrays
