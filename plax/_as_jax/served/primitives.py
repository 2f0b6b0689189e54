"""JAX's `Primitive`: one that a library defines, and one that stands for a function of plax."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from plax._as_jax.placeholders import refuse
from plax._as_jax.registry import CORE, serve
from plax._as_jax.served.avals import argument_of
from plax._as_jax.served.primitive_calls import Call
from plax._base.options import for_tracing, options
from plax._base.tracebacks import public
from plax._core.abstract import ShapedArray
from plax._core.array import Array, with_weakness
from plax._core.coercion import as_arrays
from plax._core.dispatch import apply_all
from plax._core.named_axes import axes_in_scope
from plax._core.trace import Trace, current_trace
from plax._core.trace_state import Kind
from plax._staging.static_keys import is_hashable, static_key
from plax.errors import MissingRuleError


@serve(*CORE)
class Primitive:
    """An operation that a library defines. Its parameters may be any Python objects."""

    multiple_results = False
    call_primitive = False
    map_primitive = False
    # Whether it stands for operations of plax, whose rules cannot be replaced.
    is_builtin = False

    def __init__(self, name: str) -> None:
        self.name = name
        # By platform, or under None for all of them.
        self.lowerings: dict[str | None, Callable[..., Any]] = {}
        # Equal calls share their traced rules, for as long as a tape holds one of them.
        self._calls: weakref.WeakValueDictionary[Hashable, Call] = weakref.WeakValueDictionary()

    def __repr__(self) -> str:
        return self.name

    def check_definable(self) -> None:
        if self.is_builtin:
            refuse(f"replacing a rule of JAX's own primitive {self.name}")

    def missing(self, rule: str) -> MissingRuleError:
        return MissingRuleError(f"{rule} for '{self.name}' not implemented.")

    def impl(self, *args: Any, **params: Any) -> Any:
        raise self.missing("Evaluation rule")

    def abstract_eval(self, *avals: ShapedArray, **params: Any) -> tuple[Any, Any]:
        """The types of the results, and the set of effects."""
        raise self.missing("Abstract evaluation")

    def def_impl(self, impl: Callable[..., Any]) -> Callable[..., Any]:
        vars(self)["impl"] = impl
        return impl

    def def_abstract_eval(self, rule: Callable[..., Any]) -> Callable[..., Any]:
        self.def_effectful_abstract_eval(lambda *avals, **params: (rule(*avals, **params), set()))
        return rule

    def def_effectful_abstract_eval(self, rule: Callable[..., Any]) -> Callable[..., Any]:
        vars(self)["abstract_eval"] = rule
        return rule

    def get_bind_params(self, params: dict[str, Any]) -> dict[str, Any]:
        return params

    def listed(self, results: Any) -> list[Any]:
        """What a rule gives for the results, as a list."""
        return list(results) if self.multiple_results else [results]

    def packed(self, results: Sequence[Any]) -> Any:
        """Undo `listed`."""
        return list(results) if self.multiple_results else results[0]

    @public
    def bind(self, /, *args: Any, **params: Any) -> Any:
        arrays, trace = as_arrays(args, self.name), current_trace()
        if trace is None or not trace.records(arrays):
            return self.impl(*arrays, **params)
        return self.apply(arrays, params)

    def apply(self, arrays: Sequence[Array], params: dict[str, Any]) -> Any:
        """Apply the operation of a tape, which without a trace runs the lowering."""
        types, weak = tuple(x.type for x in arrays), tuple(x.weak_type for x in arrays)
        given = static_key(tuple(params.items()))
        key = types, weak, given, for_tracing(options), axes_in_scope()
        if not is_hashable(given):
            call = Call(self, params, types, weak)
        elif (known := self._calls.get(key)) is not None:
            call = known
        else:
            call = self._calls[key] = Call(self, params, types, weak)
        results = apply_all("extension", arrays, (call.region,), call.tape_params)
        pairs = zip(results, call.avals_out, strict=True)
        return self.packed([with_weakness(y, aval.weak_type) for y, aval in pairs])


class Builtin(Primitive):
    """One of JAX's own primitives. Binding it calls a function, which plax can transform."""

    is_builtin = True

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        *,
        multiple_results: bool = False,
        takes_scalars: bool = False,
    ) -> None:
        super().__init__(name)
        self.def_impl(function)
        self.multiple_results = multiple_results
        # Whether a scalar operand stands for an array of the shape of the others.
        self.takes_scalars = takes_scalars

    @public
    def bind(self, /, *args: Any, **params: Any) -> Any:
        results = self.impl(*args, **params)
        return list(results) if self.multiple_results else results

    def abstract_eval(self, *avals: ShapedArray, **params: Any) -> tuple[Any, Any]:
        with Trace(self.name, "abstract_eval", Kind.PROGRAM) as trace:
            arrays = [argument_of(trace, x) for x in avals]
            results = self.listed(self.bind(*arrays, **params))
        return self.packed([ShapedArray(x.shape, x.dtype, x.weak_type) for x in results]), set()
