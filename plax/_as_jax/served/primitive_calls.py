"""A traced use of a `Primitive`, which is an `extension` operation.

When a pass asks that for a rule, the library's function is traced, in JAX's calling convention, to
a tape.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any

import plax
from plax._as_jax.served.avals import argument_of, type_of
from plax._as_jax.served.rule_tables import (
    AxisData,
    LoweringContext,
    UndefinedPrimal,
    Zero,
    axis_primitive_batchers,
    fancy_primitive_batchers,
    is_zero,
    primitive_batchers,
    primitive_jvps,
    primitive_transposes,
)
from plax._base.options import options
from plax._core.abstract import ShapedArray
from plax._core.array import Array
from plax._core.named_axes import axes_in_scope
from plax._core.promotion import adopt
from plax._core.trace import Trace
from plax._core.trace_state import Context, Kind
from plax._staging.traced import close
from plax._transforms.callbacks import call_on_host
from plax.errors import ArgumentError
from plax.tree_util import tree_map
from txpr.host import HostObject
from txpr.lists import chosen, merge, others, split_list
from txpr.passes.inline import inline
from txpr.primitive import Types
from txpr.primitives.regions.extension import Rules
from txpr.tape import Op, Rule, Tape
from txpr.types import Flags, describe

if TYPE_CHECKING:
    from plax._as_jax.served.primitives import Primitive

# How many characters of a parameter a tape shows.
_SHOWN = 24


def call_of(op: Op) -> Call | None:
    """The `primitive` and the `params` that `op` was bound with, if it is of a `Primitive`."""
    found = getattr(op.params["rules"], "value", None) if op.name == "extension" else None
    return found if isinstance(found, Call) else None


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
            outputs, flags = run(*(argument_of(trace, x) for x in inputs))
            return close(trace, outputs).tape, flags

    def _checked(self, rule: str, given: Sequence[Any], avals: Sequence[ShapedArray]) -> list[Any]:
        subject, types = f"the {rule} rule of {self.primitive.name}", [type_of(x) for x in avals]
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
                type_of(aval).is_inexact and not is_zero(dy)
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


def _stacked(avals: Sequence[ShapedArray], flags: Flags, size: int) -> list[ShapedArray]:
    pairs = zip(avals, flags, strict=True)
    return [x.update(shape=(size, *x.shape)) if flag else x for x, flag in pairs]
