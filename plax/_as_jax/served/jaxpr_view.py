"""A tape, shown as a jaxpr; and evaluating a jaxpr.

The variables and equations of a view are made when first asked for. Unless a program then changes
them, the view is evaluated as the tape that it is. Any other jaxpr binds its equations one by one.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from plax._as_jax.registry import CORE, serve
from plax._as_jax.served.avals import type_of
from plax._as_jax.served.jaxpr import (
    Atom,
    ClosedJaxpr,
    DropVar,
    Jaxpr,
    JaxprEqn,
    Literal,
    SourceInfo,
    Var,
    jaxprs_in_params,
)
from plax._as_jax.served.primitive_calls import call_of
from plax._as_jax.served.primitives import Builtin, Primitive
from plax._base.tracebacks import public
from plax._core.abstract import ShapedArray
from plax._core.array import Array, from_fixed, with_weakness
from plax._core.coercion import as_array, as_arrays
from plax._core.dispatch import apply_all, apply_tape
from plax._core.dtypes import is_wide
from plax._core.promotion import adopt, broadcast
from plax._core.trace import Trace
from plax._core.trace_state import Kind
from plax._staging.traced import close
from plax.errors import ArgumentError
from txpr import values
from txpr.primitive import PRIMITIVES, Simple, Types, Values
from txpr.tape import Op, Region, Tape
from txpr.types import Flags, describe
from txpr.values import Fixed, Value


class Step(NamedTuple):
    """An equation over the values of a tape."""

    primitive: Primitive
    operands: Values
    results: Values
    params: dict[str, Any]


_Translation = Callable[[Op], Sequence[Step]]
# By the name of a primitive of plax: the equations for an operation. Others are shown as they are.
_TRANSLATIONS: dict[str, _Translation] = {}


def translation(*names: str) -> Callable[[_Translation], _Translation]:
    """Have the decorated function give the equations for the operations with these `names`."""

    def register(steps: _Translation) -> _Translation:
        _TRANSLATIONS.update(dict.fromkeys(names, steps))
        return steps

    return register


def show_as(name: str, primitive: Builtin, params: Callable[[Op], dict[str, Any]]) -> None:
    """Show each operation `name` as one equation of `primitive`, with the same operands."""
    _TRANSLATIONS[name] = lambda op: [Step(primitive, op.operands, op.results, params(op))]


def _spread(
    x: Any, *, shape: Sequence[int], broadcast_dimensions: Sequence[int], **_: Any
) -> Array:
    return broadcast(as_array(x, "broadcast_in_dim"), tuple(shape), broadcast_dimensions)


broadcast_in_dim_p = Builtin("broadcast_in_dim", _spread)


class _Own(Builtin):
    """A primitive of plax with its own parameters, of which `regions` has any that it holds."""

    def __init__(self, name: str) -> None:
        super().__init__(name, self._apply)
        del self.multiple_results  # until it is asked for, as that may load the primitive

    @functools.cached_property
    def multiple_results(self) -> bool:  # type: ignore[override]
        return not isinstance(PRIMITIVES[self.name], Simple)

    def _apply(self, *args: Any, regions: Sequence[Any] = (), **params: Any) -> Any:
        tapes = tuple(_without_captures(x, self.name) for x in regions)
        return self.packed(apply_all(self.name, as_arrays(args, self.name), tapes, params))


own_primitive = functools.cache(_Own)


def _without_captures(region: Any, name: str) -> Region:
    if not isinstance(region, ClosedJaxpr):
        rule: Region = region
        return rule
    captured, tape = as_tape(region, name)
    if captured:
        raise ArgumentError(
            f"{name}: its jaxprs cannot have traced consts.\nPass them as operands."
        )
    return tape


def _steps(op: Op) -> Sequence[Step]:
    if (call := call_of(op)) is not None:
        return [Step(call.primitive, op.operands, op.results, dict(call.params))]
    if op.name in _TRANSLATIONS:
        return _TRANSLATIONS[op.name](op)
    regions = tuple(closed_view(x) if isinstance(x, Tape) else x for x in op.regions)
    params = {**op.params, "regions": regions} if regions else dict(op.params)
    return [Step(own_primitive(op.name), op.operands, op.results, params)]


def _literal(value: Fixed, weak: bool = False) -> Literal:
    # NumPy's scalars of 64 bits would be narrowed when they are used.
    is_plain = not value.shape and not is_wide(value.dtype) and value.type.kind != "k"
    val = value.to_numpy()[()] if is_plain else from_fixed(value)
    return Literal(val, ShapedArray(value.shape, value.dtype, weak))


class _Writer:
    """Turns the operations of one tape into equations."""

    def __init__(self, tape: Tape, weak: dict[Value, bool]) -> None:
        self.eqns: list[JaxprEqn] = []
        self._weak = weak
        self._vars: dict[Value, Var] = {}
        steps = [(op, step) for op in tape.ops for step in _steps(op)]
        self._used = {*tape.inputs, *tape.outputs, *(x for _, s in steps for x in s.operands)}
        self.inputs = list(map(self._define, tape.inputs))
        for op, step in steps:
            self._write(op, step)
        self.outputs = [self._atom(x, SourceInfo()) for x in tape.outputs]

    def _define(self, value: Value) -> Var:
        aval = ShapedArray(value.shape, value.dtype, self._weak.get(value, False))
        self._vars[value] = Var(aval) if value in self._used else DropVar(aval)
        return self._vars[value]

    def _atom(self, value: Value, source: SourceInfo, as_scalar: bool = False) -> Atom:
        """A tape's literal may have any shape, where a jaxpr broadcasts a scalar."""
        if not isinstance(value, Fixed):
            return self._vars[value]
        if not isinstance(value, values.Literal) or not value.shape:
            return _literal(value, self._weak.get(value, False))
        scalar = _literal(value.of_type(value.type.with_shape(())))
        if as_scalar:
            return scalar
        whole = Var(ShapedArray(value.shape, value.dtype, self._weak.get(value, False)))
        params = {"shape": value.shape, "broadcast_dimensions": (), "sharding": None}
        self.eqns.append(
            JaxprEqn([scalar], [whole], broadcast_in_dim_p, params, frozenset(), source)
        )
        return whole

    def _write(self, op: Op, step: Step) -> None:
        primitive, source = step.primitive, SourceInfo(op.source.scope if op.source else "")
        has_shape = not all(isinstance(x, values.Literal) for x in step.operands)
        as_scalar = isinstance(primitive, Builtin) and primitive.takes_scalars and has_shape
        invars = [self._atom(x, source, as_scalar) for x in step.operands]
        outvars = list(map(self._define, step.results))
        effects = frozenset([op.name] if op.has_effects else [])
        self.eqns.append(JaxprEqn(invars, outvars, primitive, step.params, effects, source))


def _parts(jaxpr: Jaxpr) -> Iterator[object]:
    """All the objects on which the meaning of `jaxpr` rests, apart from its inner jaxprs."""
    groups: list[Sequence[Atom]] = [jaxpr.constvars, jaxpr.invars, jaxpr.outvars]
    for eqn in jaxpr.eqns:
        yield from (eqn.primitive, *eqn.params, *eqn.params.values())
        groups += eqn.invars, eqn.outvars
    for group in groups:
        yield from (x.val if isinstance(x, Literal) else x for x in group)
        yield None


class TapeView(Jaxpr):
    """The jaxpr of `tape`, whose first `const_count` inputs are the `constvars`."""

    def __init__(
        self, tape: Tape, const_count: int, weak_inputs: Flags, weak_outputs: Flags
    ) -> None:
        self.tape, self.weak_outputs, self.debug_info = tape, weak_outputs, None
        self._const_count, self._weak_inputs = const_count, weak_inputs
        self._as_made: list[object] | None = None

    def __getattr__(self, name: str) -> Any:
        if name not in ("constvars", "invars", "outvars", "eqns", "effects"):
            raise AttributeError(f"a Jaxpr has no attribute {name!r}")
        tape, count = self.tape, self._const_count
        flags = *self.weak_outputs, *self._weak_inputs
        made = _Writer(tape, dict(zip((*tape.outputs, *tape.inputs), flags, strict=True)))
        effects = frozenset().union(*(eqn.effects for eqn in made.eqns))
        super().__init__(made.inputs[:count], made.inputs[count:], made.outputs, made.eqns, effects)
        self._as_made = list(_parts(self))
        return getattr(self, name)

    def is_unchanged(self) -> bool:
        if self._as_made is None:
            return True
        parts = list(_parts(self))
        inner = (x for eqn in self.eqns for x in jaxprs_in_params(eqn.params))
        return (
            len(parts) == len(self._as_made)
            and all(map(operator.is_, parts, self._as_made))
            and all(x.is_unchanged() for x in inner if isinstance(x, TapeView))
        )


def closed_view(tape: Tape) -> ClosedJaxpr:
    """A region, as a parameter of an equation."""
    strong = (False,) * len(tape.inputs), (False,) * len(tape.outputs)
    return ClosedJaxpr(TapeView(tape, 0, *strong), [])


def as_tape(closed: ClosedJaxpr, name: str) -> tuple[list[Array], Tape]:
    """Some arrays that `closed` needs, and a tape that takes them before its `invars`."""
    jaxpr = closed.jaxpr
    if isinstance(jaxpr, TapeView) and not closed.consts and jaxpr.is_unchanged():
        return [], jaxpr.tape
    with Trace(name, "eval_jaxpr", Kind.PROGRAM) as trace:
        arrays = [trace.argument(type_of(x), False, "") for x in jaxpr.in_avals]
        traced = close(trace, eval_jaxpr(jaxpr, closed.consts, *arrays))
    return traced.captured, traced.tape


def operands_of(types: Types, given: Sequence[Any], name: str) -> list[Array]:
    """`given` as arrays of these `types`, which weak ones take on."""
    arrays = [adopt(x, t.dtype, name) for x, t in zip(given, types, strict=False)]
    if len(given) != len(types) or [x.type for x in arrays] != list(types):
        got = describe([x.type for x in as_arrays(given, name)])
        raise ArgumentError(f"{name}: the jaxpr takes {describe(types)}, got {got}.")
    return arrays


@serve(*CORE)
@public
def eval_jaxpr(
    jaxpr: Jaxpr, consts: Sequence[Any], *args: Any, propagate_source_info: bool = True
) -> list[Array]:
    """The outputs of `jaxpr`, given values for its `constvars` and its `invars`."""
    given = [*consts, *args]
    if isinstance(jaxpr, TapeView) and jaxpr.is_unchanged():
        results = apply_tape(jaxpr.tape, operands_of(jaxpr.tape.input_types, given, "eval_jaxpr"))
        return list(map(with_weakness, results, jaxpr.weak_outputs))

    inputs = [*jaxpr.constvars, *jaxpr.invars]
    arrays = operands_of([type_of(x.aval) for x in inputs], given, "eval_jaxpr")
    known = {var: with_weakness(x, False) for var, x in zip(inputs, arrays, strict=True)}

    def read(x: Atom) -> Array:
        return adopt(x.val, x.aval.dtype, "eval_jaxpr") if isinstance(x, Literal) else known[x]

    for eqn in jaxpr.eqns:
        primitive = eqn.primitive
        results = primitive.bind(*map(read, eqn.invars), **primitive.get_bind_params(eqn.params))
        arrays = as_arrays(primitive.listed(results), primitive.name)
        known.update(zip(eqn.outvars, arrays, strict=True))
    return [with_weakness(read(x), x.aval.weak_type) for x in jaxpr.outvars]


@serve(*CORE)
def jaxpr_as_fun(closed_jaxpr: ClosedJaxpr) -> Callable[..., list[Array]]:
    """The function from the inputs of `closed_jaxpr` to the list of its outputs."""
    return functools.partial(eval_jaxpr, closed_jaxpr.jaxpr, closed_jaxpr.consts)
