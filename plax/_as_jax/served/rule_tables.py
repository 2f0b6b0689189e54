"""The tables in which libraries put the rules of a `Primitive`, and what such rules are given."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import plax
from plax._as_jax.registry import AD, BATCHING, serve, serve_in
from plax._core.abstract import ShapedArray, SymbolicZero
from plax._staging.traced import is_float0
from plax.tree_util import register_pytree_node

if TYPE_CHECKING:
    from plax._as_jax.served.primitives import Primitive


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


def is_zero(x: Any) -> bool:
    """Whether a rule means a zero by `x`. Each of these forms is in use."""
    return x is None or x is Zero or isinstance(x, Zero | SymbolicZero) or is_float0(x)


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

serve_in(AD, "primitive_jvps", primitive_jvps)
serve_in(AD, "primitive_transposes", primitive_transposes)
serve_in(BATCHING, "primitive_batchers", primitive_batchers)
serve_in(BATCHING, "axis_primitive_batchers", axis_primitive_batchers)
serve_in(BATCHING, "fancy_primitive_batchers", fancy_primitive_batchers)
