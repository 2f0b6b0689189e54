"""A user's primitive as the passes see it: each of its rules runs one that the user wrote."""

import dataclasses
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from lowering.emit.emitter import Emitter, Ssa
from lowering.emit.foreign import call_text
from plax._core.abstract import ShapedArray
from plax._core.array import Array, from_literal
from plax._core.dtypes import as_dtype, float0
from plax._core.named_axes import axes_in_scope
from plax._core.promotion import adopt
from plax._core.trace import Trace
from plax._core.trace_state import Context, Kind
from plax._staging.traced import close
from plax._staging.tree_errors import is_pair
from plax.errors import ArgumentError, MissingRuleError
from txpr.builder import current
from txpr.lists import chosen, merge, others, split_list, spread
from txpr.passes.inline import inline
from txpr.primitive import Cotangents, Operands, Primitive, Types, Values
from txpr.tangents import ZERO, Cotangent, Tangent, instantiate
from txpr.tape import Op, Params, Tape
from txpr.text.parameters import plain
from txpr.types import ArrayType, Flags, NDArray, describe
from txpr.values import Literal, Value

_NEEDED_BY = {
    "type": ("any call", "def_type"),
    "NumPy": ("the interpreter", "def_numpy"),
    "JVP": ("a derivative", "def_jvp"),
    "transpose": ("reverse mode, as a JVP rule applies it to a tangent,", "def_transpose"),
    "batching": ("vmap", "def_batching"),
    "lowering": ("compiling", "def_stablehlo, def_kernel or def_lowering"),
}


class Linear(ShapedArray):
    """What a transpose rule gets for an operand in which the primitive is linear.

    It has the operand's `shape` and `dtype`, but no value. The rule returns a cotangent for it.
    """


@dataclasses.dataclass(frozen=True)
class Unbatched:
    """What a batching rule returns for a result that is the same for the whole batch.

    Args:
        value: The result, without a batch axis. It is not copied for each element, and a loop or a
            branch that depends on it stays one for all of them.
    """

    value: Any


class Lowering(NamedTuple):
    """A user's lowering rule, which either gives StableHLO text or computes with plax."""

    rule: Callable[..., Any]
    gives_text: bool


def _leaves(result: Any) -> list[Any]:
    return list(result) if isinstance(result, tuple | list) else [result]


def _with_plain_parameters(rule: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **params: rule(*args, **{key: plain(x) for key, x in params.items()})


class UserPrimitive(Primitive):
    """The primitive behind a `plax.extend.Primitive`. It runs the user's rules and checks them."""

    is_opaque = True

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.rules: dict[str, Callable[..., Any]] = {}
        # By platform, or under None for all of them.
        self.lowerings: dict[str | None, Lowering] = {}

    @property
    def has_numpy_rule(self) -> bool:  # type: ignore[override]
        return "NumPy" in self.rules

    @property
    def is_on_host(self) -> bool:  # type: ignore[override]
        return not self.lowerings

    def _missing(self, rule: str, where: str = "") -> MissingRuleError:
        purpose, setter = _NEEDED_BY[rule]
        return MissingRuleError(
            f"{self.name} has no {rule} rule{where}, which {purpose} needs.\n"
            f"Give it one with {setter}."
        )

    def _rule(self, rule: str) -> Callable[..., Any]:
        if rule not in self.rules:
            raise self._missing(rule)
        return _with_plain_parameters(self.rules[rule])

    def run_type_rule(self, types: Types, params: Params) -> Any:
        """What the user's type rule returns: one shape and dtype, or a sequence of them."""
        rule, operands = self._rule("type"), [ShapedArray(t.shape, t.dtype) for t in types]
        try:
            return rule(*operands, **params)
        except TypeError:
            try:
                inspect.signature(self.rules["type"]).bind(*operands, **params)
            except TypeError as misfit:
                raise ArgumentError(
                    f"{self.name}: the call does not fit its type rule: {misfit}."
                ) from None
            raise

    def _packed(self, op: Op, items: Sequence[Any]) -> Any:
        """One item for each result of `op`: in a tuple if the type rule gives one, else bare."""
        described = self.run_type_rule([x.type for x in op.operands], op.params)
        return tuple(items) if isinstance(described, tuple | list) else items[0]

    def infer_types(self, types: Types, regions: tuple[()], **params: Any) -> Types:
        results = _leaves(self.run_type_rule(types, params))
        if not all(hasattr(x, "shape") and hasattr(x, "dtype") for x in results):
            raise ArgumentError(
                f"{self.name}: its type rule must give ShapeDtypeStructs, got {results!r:.60}."
            )
        return [ArrayType(tuple(x.shape), as_dtype(x.dtype)) for x in results]

    def _mismatch(self, rule: str, got: Sequence[Any], wanted: Types) -> ArgumentError:
        return ArgumentError(
            f"{self.name}: its {rule} rule must give {describe(wanted)}, got {describe(got)}."
        )

    def evaluate(
        self, arrays: Sequence[NDArray], regions: tuple[()], **params: Any
    ) -> Sequence[NDArray]:
        wanted = self.infer_types([ArrayType(x.shape, x.dtype) for x in arrays], (), **params)
        # Copies both ways, so that the rule can neither change nor keep an array of ours.
        given = _leaves(self._rule("NumPy")(*map(np.array, arrays), **params))
        results = list(map(np.array, given))
        if [x.shape for x in results] != [x.shape for x in wanted] or not all(
            np.can_cast(x.dtype, type.dtype, "same_kind")
            or (type.is_inexact and x.dtype.kind != "c")
            for x, type in zip(results, wanted, strict=True)
        ):
            raise self._mismatch("NumPy", [f"{x.dtype}{list(x.shape)}" for x in results], wanted)
        return results

    def _traced(
        self, rule: str, run: Callable[..., list[Any]], types: Types, wanted: Types
    ) -> Tape:
        """The tape of a rule that is written with plax arrays."""
        alone = Context(named_axes=axes_in_scope())
        with Trace(f"{self.name}_{rule}", "extend", Kind.PROGRAM, alone) as trace:
            given = run(*(trace.argument(type, False, "") for type in types))
            pairs = zip(given, wanted, strict=False)
            arrays = [
                from_literal(t, 0) if x is None else adopt(x, t.dtype, self.name) for x, t in pairs
            ]
            if len(given) != len(wanted) or any(
                x.type.plain is not t.plain for x, t in zip(arrays, wanted, strict=True)
            ):
                raise self._mismatch(
                    rule, [x.type if type(x) is Array else x for x in given], wanted
                )
            return close(trace, arrays).tape

    def _record(
        self, rule: str, run: Callable[..., list[Any]], values: Values, wanted: Types
    ) -> list[Value]:
        """Trace a rule, and add its operations on `values` to the tape that is being built."""
        return current().replay(self._traced(rule, run, [x.type for x in values], wanted), values)

    def jvp_op(
        self, op: Op, primals: Values, tangents: Sequence[Tangent]
    ) -> tuple[Values, Sequence[Tangent]]:
        rule, types = self._rule("JVP"), [x.type for x in op.results]
        in_has_tangent = [x.type.is_inexact for x in primals]
        out_has_tangent = [type.is_inexact for type in types]

        def run(*arrays: Array) -> list[Any]:
            xs, dxs = split_list(arrays, len(primals))
            zeros = [np.zeros(x.shape, float0) for x in others(xs, in_has_tangent)]
            pair = rule(xs, tuple(merge(in_has_tangent, dxs, zeros)), **op.params)
            if not is_pair(pair):
                raise ArgumentError(
                    f"{self.name}: its JVP rule must give a pair (result, tangent)."
                )
            return [
                *_leaves(pair[0]),
                *(x for x, has in zip(_leaves(pair[1]), out_has_tangent, strict=False) if has),
            ]

        filled = [
            instantiate(dx, x.type)
            for x, dx in chosen(zip(primals, tangents, strict=True), in_has_tangent)
        ]
        both = self._record(
            "JVP", run, [*primals, *filled], [*types, *chosen(types, out_has_tangent)]
        )
        return both[: len(types)], spread(out_has_tangent, both[len(types) :], ZERO)

    def transpose_op(self, op: Op, operands: Operands, cotangents: Cotangents) -> Cotangents:
        rule, linear = self._rule("transpose"), [not isinstance(x, Value) for x in operands]
        known = [x for x in operands if isinstance(x, Value)]
        types = [x.type for x in chosen(operands, linear)]

        def run(*arrays: Array) -> list[Any]:
            values, given = split_list(arrays, len(known))
            args = merge(linear, [Linear(type.shape, type.dtype) for type in types], values)
            parts = _leaves(rule(self._packed(op, given), *args, **op.params))
            return (
                chosen(parts, linear) if len(parts) == len(linear) else [*parts, "for each operand"]
            )

        pairs = zip(cotangents, op.results, strict=True)
        given = [Literal(y.type, 0) if x is None else x.settled() for x, y in pairs]
        return spread(
            linear, map(Cotangent, self._record("transpose", run, [*known, *given], types)), None
        )

    def batch_op(self, op: Op, operands: Values, batched: Flags, size: int) -> tuple[Values, Flags]:
        rule, types = self._rule("batching"), [x.type.stacked(size) for x in op.results]

        def run(*arrays: Array) -> list[Any]:
            results = _leaves(rule(arrays, batched, **op.params))
            for position, x in enumerate(results[: len(types)]):
                if isinstance(x, Unbatched):  # so it is checked against its own type
                    results[position], types[position] = x.value, op.results[position].type
            return results

        results = self._record("batching", run, operands, types)
        return results, tuple(
            new.ndim > old.ndim for new, old in zip(results, op.results, strict=True)
        )

    def count_flops(self, op: Op) -> int:
        return 0

    def lower(self, emitter: Emitter, op: Op, /, *operands: Ssa, **params: Any) -> list[Ssa]:
        """Emit `op` by the user's lowering rule for the platform that is being compiled for."""
        platform, types = emitter.unit.platform, [x.type for x in operands]
        found = self.lowerings.get(platform) or self.lowerings.get(None)
        if found is None:
            raise self._missing("lowering", f" for {platform}")
        rule = _with_plain_parameters(found.rule)
        if found.gives_text:
            text = rule(*(ShapedArray(t.shape, t.dtype) for t in types), **params)
            return call_text(emitter, op, operands, text)
        wanted = [x.type for x in op.results]
        tape = inline(
            self._traced("lowering", lambda *xs: _leaves(rule(*xs, **params)), types, wanted)
        )
        if any(
            inner.primitive is self
            and inner.params == op.params
            and [x.type for x in inner.operands] == types
            for inner in tape.ops
        ):
            raise ArgumentError(f"{self.name}: its lowering rule calls the primitive itself.")
        return emitter.tape(tape, operands)
