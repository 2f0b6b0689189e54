"""Lowering a function of JAX without losing what its author said about derivatives.

StableHLO has no `stop_gradient` and no custom rules. So JAX is asked to leave a numbered custom
call in the place of each, and the importer is told what the numbers mean.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend.core import jaxpr_as_fun, primitives
from jax.interpreters import mlir

from lowering.importer import import_module
from lowering.importer.reader import Operation
from txpr.builder import bind, bind_all, build
from txpr.errors import DerivativeError
from txpr.lists import chosen, merge, others, split_list
from txpr.primitive import Values
from txpr.tape import Rule, Tape
from txpr.values import Value

_MARK = "plax_rule"


def trace_in_jax(function: Callable[..., Sequence[Any]], specs: Sequence[Any]) -> Any:
    """Have JAX trace a flat function for inputs like `specs`, keeping the unused ones."""
    return jax.jit(lambda *xs: function(*xs), keep_unused=True).trace(*specs)


def tape_of(traced: Any, name: str, platform: str) -> Tape:
    """The tape of a function from `trace_in_jax`. A typed key is its two words there."""
    meanings: list[Callable[..., Values]] = []

    def marked(meaning: Callable[..., Values], results: Sequence[Any], *operands: Any) -> Any:
        meanings.append(meaning)
        types = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in results]
        return jax.ffi.ffi_call(_MARK, types)(*operands, number=len(meanings) - 1)

    def stopped(context: Any, x: Any) -> Any:
        mark = functools.partial(marked, lambda x: [bind("stop_gradient", x)], context.avals_out)
        return mlir.lower_fun(mark)(context, x)

    def custom(primitive: Any, context: Any, *operands: Any, **params: Any) -> Any:
        body = jaxpr_as_fun(params["call_jaxpr"])
        if getattr(context.module_context.axis_context, "manual_axes", None):
            refusal = functools.partial(marked, _refusing, context.avals_out)
            return mlir.lower_fun(lambda *xs: refusal(*body(*xs)))(context, *operands)
        if params["call_jaxpr"].effects:
            return mlir.lower_fun(body)(context, *operands)  # for the importer to refuse
        meaning = _CustomCall(
            primitive, params, context.avals_in, context.avals_out, platform
        ).record
        return mlir.lower_fun(functools.partial(marked, meaning, context.avals_out))(
            context, *operands
        )

    def read(op: Operation, *operands: Value) -> Values:
        number: int = (op.get("mhlo.backend_config") or op["backend_config"])["number"]
        return meanings[number](*operands)

    customs = primitives.custom_jvp_call_p, primitives.custom_vjp_call_p
    overrides = (
        (primitives.stop_gradient_p, stopped),
        *((primitive, functools.partial(custom, primitive)) for primitive in customs),
    )
    lowered = traced.lower(
        lowering_platforms=(platform,),
        _private_parameters=mlir.LoweringParameters(overrides, hoist_constants_as_args=False),
    )
    tape = import_module(lowered.compiler_ir(), calls={_MARK: read})
    return Tape(name, tape.inputs, tape.ops, tape.outputs)


def _refusing(*results: Value) -> Values:
    """`results` unchanged, behind a derivative rule that raises when it is needed."""

    def refuse() -> Tape:
        raise DerivativeError(
            "from_jax: a custom_jvp or custom_vjp rule inside JAX's shard_map cannot be imported.\n"
            "Apply plax.shard_map to the result of from_jax instead."
        )

    identity = build("identity", [x.type for x in results], lambda *xs: xs)
    return bind_all("custom_jvp", results, (identity, Rule("refusal", refuse)))


class _CustomCall:
    """One call of a `jax.custom_jvp` or `jax.custom_vjp` function.

    Its body is imported at once, and its rule only when a derivative needs it.
    """

    def __init__(
        self, primitive: Any, params: Any, in_avals: Any, out_avals: Any, platform: str
    ) -> None:
        self._primitive, self._params, self._platform = primitive, params, platform
        self._in_specs, self._out_specs = (
            [jax.ShapeDtypeStruct(x.shape, x.dtype, weak_type=x.weak_type) for x in side]
            for side in (in_avals, out_avals)
        )
        self._is_64 = jax.enable_x64.value
        self._name = params["call_jaxpr"].jaxpr.debug_info.func_name
        self._body = self._tape(jaxpr_as_fun(params["call_jaxpr"]), self._in_specs)
        is_jvp = primitive is primitives.custom_jvp_call_p
        self._rule = Rule(f"{self._name}_rule", self._jvp if is_jvp else self._jvp_from_vjp)
        self._is_differentiated = [
            x.is_inexact and i >= params["num_consts"] for i, x in enumerate(self._body.input_types)
        ]
        self._has_tangent = [x.is_inexact for x in self._body.output_types]

    def record(self, *operands: Value) -> Values:
        regions = self._body, self._rule
        return bind_all("custom_jvp", operands, regions, captured=self._params["num_consts"])

    def _tape(self, function: Callable[..., Sequence[Any]], specs: Sequence[Any]) -> Tape:
        with jax.enable_x64(self._is_64):
            return tape_of(trace_in_jax(function, specs), self._name, self._platform)

    def _as_function_of_differentiated(self, operands: Sequence[Any]) -> Callable[..., Any]:
        """The call, as a function of the operands that have tangents."""

        def call(*differentiated: Any) -> Any:
            arguments = merge(
                self._is_differentiated, differentiated, others(operands, self._is_differentiated)
            )
            return self._primitive.bind(*arguments, **self._primitive.get_bind_params(self._params))

        return call

    def _jvp(self) -> Tape:
        """The tape of a `custom_jvp` rule: from primals and tangents to results and theirs."""

        def rule(*values: Any) -> list[Any]:
            operands, tangents = split_list(values, len(self._in_specs))
            differentiated = tuple(chosen(operands, self._is_differentiated))
            results, given = jax.jvp(
                self._as_function_of_differentiated(operands), differentiated, tangents
            )
            return [*results, *chosen(given, self._has_tangent)]

        return self._tape(rule, [*self._in_specs, *chosen(self._in_specs, self._is_differentiated)])

    def _jvp_from_vjp(self) -> Tape:
        """As `_jvp` for a `custom_vjp` rule, whose backward function is the tangents' transpose."""

        def backward(*values: Any) -> Any:
            operands, cotangents = split_list(values, len(self._in_specs))
            call = self._as_function_of_differentiated(operands)
            _, pull_back = jax.vjp(
                lambda *xs: tuple(chosen(call(*xs), self._has_tangent)),
                *chosen(operands, self._is_differentiated),
            )
            return pull_back(cotangents)

        transposed = self._tape(
            backward, [*self._in_specs, *chosen(self._out_specs, self._has_tangent)]
        )
        types = self._body.input_types

        def rule(*values: Value) -> Values:
            tangents = bind_all("from_transpose", values, (transposed,), known=len(types))
            return [*self.record(*values[: len(types)]), *tangents]

        return build(self._rule.name, [*types, *chosen(types, self._is_differentiated)], rule)
