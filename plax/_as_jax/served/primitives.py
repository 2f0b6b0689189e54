"""JAX's `Primitive`, and the tables in which libraries put its rules.

A traced use of one is an `extension` operation. When a pass asks that for a rule, the library's
function is traced, in JAX's calling convention, to a tape.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import plax
from plax._as_jax.placeholders import refuse
from plax._as_jax.registry import serve, serve_as
from plax._base.options import for_tracing, options
from plax._base.tracebacks import public
from plax._core.abstract import ShapedArray, SymbolicZero
from plax._core.array import Array, with_weakness
from plax._core.coercion import as_arrays
from plax._core.dispatch import apply_all
from plax._core.named_axes import axes_in_scope
from plax._core.promotion import adopt
from plax._core.trace import Trace, current_trace
from plax._core.trace_state import Context, Kind
from plax._staging.static_keys import is_hashable, static_key
from plax._staging.traced import close, is_float0
from plax._transforms.callbacks import call_on_host
from plax.errors import ArgumentError, MissingRuleError
from plax.tree_util import register_pytree_node, tree_map
from txpr.host import HostObject
from txpr.lists import chosen, merge, others, split_list
from txpr.passes.inline import inline
from txpr.primitive import Types
from txpr.primitives.regions.extension import Rules
from txpr.tape import Op, Rule, Tape
from txpr.types import ArrayType, Flags, describe

AD = "jax.interpreters.ad", "jax._src.interpreters.ad"
BATCHING = "jax.interpreters.batching", "jax._src.interpreters.batching"
_CORE = "jax.core", "jax.extend.core", "jax._src.core"
# How many characters of a parameter a tape shows.
_SHOWN = 24


@serve(*AD, "jax._src.ad_util")
class Zero:
    """A tangent or a cotangent that is known to be zero."""

    def __init__(self, aval: ShapedArray) -> None:
        self.aval = aval

    @staticmethod
    def from_primal_value(val: Any) -> Zero:
        return Zero(plax.typeof(val).to_tangent_aval())

    def __repr__(self) -> str:
        return f"Zero({self.aval})"


@serve(*AD)
class UndefinedPrimal:
    """What a transpose rule gets for an operand in which the primitive is linear."""

    def __init__(self, aval: ShapedArray) -> None:
        self.aval = aval

    def __repr__(self) -> str:
        return f"UndefinedPrimal({self.aval})"


# Pytrees without leaves, so that a rule can pass them through a transform.
register_pytree_node(Zero, lambda x: ((), x.aval), lambda aval, _: Zero(aval))
register_pytree_node(UndefinedPrimal, lambda x: ((), x.aval), lambda aval, _: UndefinedPrimal(aval))


@serve(*BATCHING)
class AxisData(NamedTuple):
    """The axis of a `vmap`. It has no name, as collectives are bound before batching starts."""

    name: Hashable
    size: int
    spmd_name: Any = None
    explicit_mesh_axis: Any = None


class LoweringContext(NamedTuple):
    """The first argument of a lowering rule, whose operands are traced arrays."""

    primitive: Primitive
    avals_in: Sequence[ShapedArray]
    avals_out: Sequence[ShapedArray]

    @property
    def module_context(self) -> LoweringContext:
        return self

    def add_keepalive(self, value: object) -> None:
        """A tape keeps its own callbacks alive, and nothing else can be emitted."""


class _RuleTable(dict["Primitive", Callable[..., Any]]):
    def __setitem__(self, primitive: Primitive, rule: Callable[..., Any]) -> None:
        primitive.check_definable()
        super().__setitem__(primitive, rule)


class _TransposeTable(_RuleTable):
    def __setitem__(self, primitive: Primitive, rule: Callable[..., Any]) -> None:
        # JAX lacks this rule, so libraries supply it. plax has it: the identity.
        if not (primitive.is_builtin and primitive.name == "stop_gradient"):
            super().__setitem__(primitive, rule)


primitive_jvps = _RuleTable()
primitive_transposes = _TransposeTable()
primitive_batchers = _RuleTable()
axis_primitive_batchers = _RuleTable()
fancy_primitive_batchers = _RuleTable()

serve_as(primitive_jvps, *(f"{module}.primitive_jvps" for module in AD))
serve_as(primitive_transposes, *(f"{module}.primitive_transposes" for module in AD))
serve_as(primitive_batchers, *(f"{module}.primitive_batchers" for module in BATCHING))
serve_as(axis_primitive_batchers, *(f"{module}.axis_primitive_batchers" for module in BATCHING))
serve_as(fancy_primitive_batchers, *(f"{module}.fancy_primitive_batchers" for module in BATCHING))


@serve(*_CORE)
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


def call_of(op: Op) -> Call | None:
    """The `primitive` and the `params` that `op` was bound with, if it is of a `Primitive`."""
    found = getattr(op.params["rules"], "value", None) if op.name == "extension" else None
    return found if isinstance(found, Call) else None


def is_zero(x: Any) -> bool:
    """Whether a rule means a zero by `x`. Each of these forms is in use."""
    return x is None or x is Zero or isinstance(x, Zero | SymbolicZero) or is_float0(x)


def _shown(value: Any) -> str:
    is_plain = value is None or isinstance(value, int | float | str)
    return repr(value)[:_SHOWN] if is_plain else f"<{type(value).__name__}>"


class Call(Rules):
    """A `Primitive` with its parameters and the types of its operands."""

    def __init__(self, primitive: Primitive, params: dict[str, Any], types: Types, weak: Flags):
        self.primitive, self.params = primitive, params
        self.avals_in = [ShapedArray(t.shape, t.dtype, w) for t, w in zip(types, weak, strict=True)]
        described, effects = primitive.abstract_eval(*self.avals_in, **params)
        self.avals_out = [
            ShapedArray(x.shape, x.dtype, getattr(x, "weak_type", False))
            for x in primitive.listed(described)
        ]
        self._settings, self._axes = options.of_this_thread(), axes_in_scope()
        self._tapes: dict[Hashable, tuple[Tape, Flags]] = {}
        shown = ", ".join(f"{name}={_shown(value)}" for name, value in params.items())
        self.tape_params = {
            "rules": HostObject(f"{primitive.name}({shown})" if shown else primitive.name, self),
            "shapes": tuple(x.shape for x in self.avals_out),
            "dtypes": tuple(x.dtype for x in self.avals_out),
        }
        lowering = Rule(primitive.name, self._lowering, is_costly=True)
        self.region = lowering.force() if effects else lowering

    def _trace(
        self, rule: str, inputs: Sequence[ShapedArray], run: Callable[..., tuple[list[Any], Flags]]
    ) -> tuple[Tape, Flags]:
        """The tape of `run`, which gives its outputs and some flags about them."""
        alone = Context(named_axes=self._axes)
        trace = Trace(f"{self.primitive.name}_{rule}", "Primitive", Kind.PROGRAM, alone)
        with options.changed(**self._settings), trace:
            outputs, flags = run(*(trace.argument(_type(x), x.weak_type, "") for x in inputs))
            return close(trace, outputs).tape, flags

    def _checked(self, rule: str, given: Sequence[Any], avals: Sequence[ShapedArray]) -> list[Any]:
        subject, types = f"the {rule} rule of {self.primitive.name}", [_type(x) for x in avals]
        arrays = [adopt(x, t.dtype, subject) for x, t in zip(given, types, strict=False)]
        if len(given) != len(types) or [x.type for x in arrays] != types:
            raise ArgumentError(
                f"{subject} must give {describe(types)}, got {len(given)} values: "
                f"{describe([x.type for x in arrays])}."
            )
        return arrays

    def _once(
        self, key: tuple[Any, ...], inputs: Sequence[ShapedArray], run: Callable[..., Any]
    ) -> tuple[Tape, Flags]:
        if key not in self._tapes:
            self._tapes[key] = self._trace(key[0], inputs, run)
        return self._tapes[key]

    def _lowering_rule(self) -> Callable[..., Any] | None:
        rules, platform = self.primitive.lowerings, plax.default_backend()
        return rules.get(platform) or rules.get(None)

    def _lowering(self) -> Tape:
        if (rule := self._lowering_rule()) is None:
            raise self.primitive.missing(f"Lowering rule on {plax.default_backend()}")
        context = LoweringContext(self.primitive, self.avals_in, self.avals_out)

        def run(*arrays: Array) -> tuple[list[Any], Flags]:
            given = list(rule(context, *arrays, **self.params))
            return self._checked("lowering", given, self.avals_out), ()

        return inline(self._trace("lowering", self.avals_in, run)[0])

    def eager(self) -> Tape | None:
        """Without a lowering, a call of `impl` on the values."""
        if self._lowering_rule() is not None:
            return None

        def impl(*arrays: Any) -> list[Any]:
            given = tree_map(plax.numpy.asarray, arrays)
            return self.primitive.listed(self.primitive.impl(*given, **self.params))

        def run(*arrays: Array) -> tuple[list[Any], Flags]:
            return call_on_host(impl, self.avals_out, *arrays), ()

        return self._once(("impl",), self.avals_in, run)[0]

    def jvp(self, perturbed: Flags) -> tuple[Tape, Flags]:
        primitive = self.primitive
        if (rule := primitive_jvps.get(primitive)) is None:
            raise primitive.missing("Differentiation rule")

        def run(*arrays: Array) -> tuple[list[Any], Flags]:
            primals, given = split_list(arrays, len(perturbed))
            zeros = [Zero(x.to_tangent_aval()) for x in others(self.avals_in, perturbed)]
            pair = rule(primals, tuple(merge(perturbed, given, zeros)), **self.params)
            results, tangents = map(primitive.listed, pair)
            has_tangent = tuple(
                _type(aval).is_inexact and not is_zero(dy)
                for aval, dy in zip(self.avals_out, tangents, strict=True)
            )
            outputs = [*results, *chosen(tangents, has_tangent)]
            avals = [*self.avals_out, *chosen(self.avals_out, has_tangent)]
            return self._checked("JVP", outputs, avals), has_tangent

        inputs = [*self.avals_in, *chosen(self.avals_in, perturbed)]
        return self._once(("jvp", perturbed), inputs, run)

    def transpose(self, linear: Flags, given: Flags) -> tuple[Tape, Flags]:
        primitive = self.primitive
        if (rule := primitive_transposes.get(primitive)) is None:
            raise primitive.missing("Transpose rule (for reverse-mode differentiation)")

        def run(*arrays: Array) -> tuple[list[Any], Flags]:
            known, cotangents = split_list(arrays, linear.count(False))
            operands = merge(linear, map(UndefinedPrimal, chosen(self.avals_in, linear)), known)
            zeros = [Zero(x.to_tangent_aval()) for x in others(self.avals_out, given)]
            cotangent = primitive.packed(merge(given, cotangents, zeros))
            results = rule(cotangent, *operands, **self.params)
            results = [None] * len(linear) if results is Zero else list(results)
            has = tuple(flag and not is_zero(x) for flag, x in zip(linear, results, strict=True))
            return self._checked("transpose", chosen(results, has), chosen(self.avals_in, has)), has

        inputs = [*others(self.avals_in, linear), *chosen(self.avals_out, given)]
        return self._once(("transpose", linear, given), inputs, run)

    def _batching_rule(self, size: int) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        """The rule, and what it takes before the operands."""
        primitive = self.primitive
        if primitive in fancy_primitive_batchers:
            return fancy_primitive_batchers[primitive], (AxisData(None, size),)
        if primitive in axis_primitive_batchers:
            return axis_primitive_batchers[primitive], (size, None, None)
        if primitive in primitive_batchers:
            return primitive_batchers[primitive], ()
        raise primitive.missing("Batching rule")

    def batch(self, size: int, batched: Flags) -> tuple[Tape, Flags]:
        rule, about_axis = self._batching_rule(size)

        def run(*arrays: Array) -> tuple[list[Any], Flags]:
            in_axes = tuple(0 if flag else None for flag in batched)
            results, axes = rule(*about_axis, arrays, in_axes, **self.params)
            results = self.primitive.listed(results)
            axes = list(axes) if isinstance(axes, tuple | list) else [axes] * len(results)
            results = [
                y if axis is None else plax.numpy.moveaxis(y, axis, 0)
                for y, axis in zip(results, axes, strict=True)
            ]
            flags = tuple(axis is not None for axis in axes)
            return self._checked("batching", results, _stacked(self.avals_out, flags, size)), flags

        return self._once(("batch", size, batched), _stacked(self.avals_in, batched, size), run)


def _type(aval: ShapedArray) -> ArrayType:
    return ArrayType(aval.shape, aval.dtype)


def _stacked(avals: Sequence[ShapedArray], flags: Flags, size: int) -> list[ShapedArray]:
    pairs = zip(avals, flags, strict=True)
    return [x.update(shape=(size, *x.shape)) if flag else x for x, flag in pairs]
