"""Functions with a derivative rule of their own."""

import contextlib
import types
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from lowering.runtime.pytrees import registry
from plax._base.tracebacks import public
from plax._core.array import from_literal
from plax._core.dispatch import apply_all
from plax._core.operation import fresh
from plax._core.references import ClosedOverByRuleError, Ref
from plax._core.trace import current_context, current_trace
from plax._core.trace_state import EnclosingRule
from plax._staging.functions import check_callable, name_of, wrapping
from plax._staging.selection import Selection, select_parameters
from plax._transforms.custom.arguments import CustomArguments, by_position
from plax._transforms.custom.references import ReferenceCall, being_probed
from plax._transforms.custom.rules import CustomCall
from plax.errors import ArgumentError, DerivativeError
from plax.tree_util import tree_map

_NO_RULE: Any = None


class _NoRuleError(DerivativeError, AttributeError):
    """A function has been called before it was given its rule."""


def missing_rule(fun: Callable[..., Any], kind: str, setter: str) -> DerivativeError:
    return _NoRuleError(f"{name_of(fun)} has no {kind} rule.\nGive it one with {setter}.")


class WithRules:
    """A function with a rule. Of several that wrap one another, the outermost sets all rules."""

    _fun: Callable[..., Any]

    @property
    def fun(self) -> Callable[..., Any]:
        """The function without its rule."""
        return self._fun

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name.startswith("def") and isinstance(self._fun, WithRules):
                return getattr(self._fun, name)
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")


class CustomFunction(WithRules):
    """A function, and a rule `(*nondiff, primals, tangents) -> (result, its tangent)`."""

    _TRANSFORM: ClassVar[str]
    _SETTER: ClassVar[str]

    @public
    def __init__(
        self,
        fun: Callable[..., Any],
        nondiff_argnums: Sequence[int] = (),
        nondiff_argnames: Sequence[str] = (),
    ) -> None:
        check_callable(fun, self._TRANSFORM)
        self._fun = fun
        by_number = select_parameters(fun, "nondiff", nondiff_argnums, ())
        by_name = select_parameters(fun, "nondiff", (), nondiff_argnames)
        self._nondiff = Selection(by_number.positions | by_name.positions)
        self._rule: Callable[..., Any] = _NO_RULE
        self._rule_is_local = self._has_symbolic_zeros = False
        wrapping(fun, self)

    __class_getitem__: Any = classmethod(types.GenericAlias)

    @property
    def symbolic_zeros(self) -> bool:
        """Whether the rule is told which of its arguments are not differentiated."""
        return self._has_symbolic_zeros

    @property
    def nondiff_argnums(self) -> tuple[int, ...]:
        return tuple(sorted(self._nondiff.positions))

    def _set_rule(self, rule: Callable[..., Any], symbolic_zeros: bool) -> None:
        self._rule, self._has_symbolic_zeros = rule, symbolic_zeros
        # Defined while tracing, it may close over values and loop variables that do not last.
        self._rule_is_local = current_trace() is not None

    @public
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._rule is _NO_RULE:
            raise missing_rule(self._fun, "derivative", self._SETTER)
        args = by_position(self._fun, args, kwargs)
        if Ref not in map(type, registry.flatten(args)[0]):
            with contextlib.suppress(ClosedOverByRuleError):
                return self._apply(*args)
        call = ReferenceCall(self._TRANSFORM, self._fun, self._nondiff, args)
        if current_trace() is None or self._fun in being_probed.get():
            return call.call_plainly()
        return call.run(self._without_references(call)._apply)

    def _without_references(self, call: ReferenceCall) -> "CustomFunction":
        """The pure function that stands for `call`, with its rule."""
        raise NotImplementedError

    def _apply(self, *args: Any) -> Any:
        trace = current_trace()
        inherited = current_context().enclosing_rule or EnclosingRule()
        arguments = CustomArguments(self._fun, self._nondiff, args, inherited.held)
        if trace is None or not trace.records(arguments.arrays):
            return self._fun(*arguments.with_arrays(fresh(arguments.arrays)))
        call = CustomCall(
            self._TRANSFORM,
            self._fun,
            self._rule,
            arguments,
            inherited,
            self._has_symbolic_zeros,
            self._rule_is_local,
        )
        body, rule = call.regions(trace)
        operands, params = [*body.captured, *arguments.arrays], {"captured": len(body.captured)}
        return body.outputs.rebuild(apply_all("custom_jvp", operands, (body.tape, rule), params))


class custom_jvp(CustomFunction):  # noqa: N801
    """A function whose derivative is given by a rule, in forward and in reverse mode.

    Give it the rule with `defjvp` or `defjvps`.

    Args:
        fun: The function. It takes no keyword-only arguments.
        nondiff_argnums, nondiff_argnames: The positions and the names of arguments that are not
            differentiated, and may be any Python values.

    Examples:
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

    _TRANSFORM, _SETTER = "custom_jvp", "defjvp"
    jvp: Callable[..., Any] | None = None

    def _without_references(self, call: ReferenceCall) -> CustomFunction:
        call.probe(lambda: call.try_jvp(self._rule))
        pure = custom_jvp(call.pure_function(), call.nondiff_argnums)
        pure.defjvp(call.pure_jvp(self._rule), self._has_symbolic_zeros)
        return pure

    def defjvp(self, jvp: Callable[..., Any], symbolic_zeros: bool = False) -> Callable[..., Any]:
        """Set the derivative rule. This also serves as a decorator.

        Args:
            jvp: A function `(*nondiff, primals, tangents) -> (result, tangent of the result)`,
                where `primals` and `tangents` are tuples over the other arguments. It must be
                linear in `tangents`, so that reverse mode can transpose it.
            symbolic_zeros: Whether the tangent of an argument that is not being differentiated is a
                `SymbolicZero`, and not an array of zeros.

        Returns:
            `jvp` itself.
        """
        self._set_rule(jvp, symbolic_zeros)
        self.jvp = jvp
        return jvp

    @public
    def defjvps(self, *jvps: Callable[..., Any] | None) -> None:
        """Set the derivative rule as a sum, with one term for each argument.

        Args:
            *jvps: For each argument, a function `(tangent, result, *primals)` that gives its share
                of the result's tangent; or None if it has none.
        """
        if self._nondiff:
            raise ArgumentError("defjvps does not go with nondiff_argnums.\nUse defjvp.")

        def rule(primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
            if len(jvps) != len(primals):
                raise DerivativeError(
                    f"{name_of(self._fun)} has {len(primals)} arguments, but defjvps was given "
                    f"{len(jvps)} terms.\nGive None for an argument that adds nothing."
                )
            result = self(*primals)
            terms = [
                jvp(dx, result, *primals) for jvp, dx in zip(jvps, tangents, strict=True) if jvp
            ]
            terms = terms or [tree_map(lambda x: from_literal(x.type, 0), result)]
            return result, tree_map(lambda first, *rest: sum(rest, first), *terms)

        self.defjvp(rule)
