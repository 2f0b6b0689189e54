"""The named axes that `shard_map` and `vmap` put in scope, and how arrays vary along them.

An array varies along an axis if it may differ from one device, or one slice, to the next. The
derivative of a collective depends on that.
"""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from plax._core.array import Array, tracer_of
from plax._core.dispatch import apply
from plax._core.trace import Trace, current_context
from plax._core.trace_state import Axis
from plax.errors import UnboundAxisError
from txpr.mesh import MeshAxes, Varying, describe_mesh
from txpr.passes.vary import SAME, Walk, vary
from txpr.primitive import Tracking
from txpr.tape import Tape


def axis_name_of(name: Hashable) -> str:
    """The name on the tape. A `vmap` may name its axis by any hashable object."""
    return name if isinstance(name, str) else repr(name)


def axes_in_scope() -> tuple[Axis, ...]:
    return current_context().named_axes


def manual_axis_names() -> set[str]:
    """The mesh axes that enclosing `shard_map`s have taken."""
    return {axis.name for axis in axes_in_scope() if axis.is_of_mesh}


def bind_axes(trace: Trace, axes: Iterable[Axis]) -> None:
    """Let collectives inside `trace` name `axes`, which hide outer ones of the same names."""
    new = {axis.name: axis for axis in axes}
    context = trace.context
    context.named_axes = (*(x for x in context.named_axes if x.name not in new), *new.values())
    context.is_staging = True  # a collective cannot run by itself, even on concrete operands


def look_up(operation: str, names: Any) -> list[Axis]:
    """The axes in scope that have `names`: one name, or a collection of them."""
    known = {axis.name: axis for axis in axes_in_scope()}
    wanted = list(
        map(axis_name_of, names if isinstance(names, tuple | list | set | frozenset) else [names])
    )
    for name in wanted:
        if name not in known:
            around = (
                f"The axes here are {describe_mesh(pairs(known.values()))}"
                if known
                else "There is no axis here"
            )
            raise UnboundAxisError(
                f"{operation}: unbound axis name {name!r}.\n"
                f"{around}: call it inside a shard_map, or a vmap with axis_name={name!r}."
            )
    return [known[name] for name in wanted]


def pairs(axes: Iterable[Axis]) -> MeshAxes:
    """The name and the size of each axis, as the parameters of a primitive hold them."""
    return tuple((axis.name, axis.size) for axis in axes)


def _tracking() -> Tracking:
    return Tracking(frozenset(pairs(axis for axis in axes_in_scope() if axis.is_tracked)))


def varying_of(x: Array) -> Varying:
    """The tracked axes along which `x` may differ."""
    tracer, tracking = tracer_of(x), _tracking()
    if tracer is None or not tracking.axes:
        return SAME
    trace = tracer.trace
    walk, done = trace.memos.variance.get(tracking) or (Walk(trace.name, tracking), 0)
    for input, origin in trace.origins.items():
        if input not in walk.varying:
            outer = tracer_of(origin.array)
            if outer is not None and outer.trace is trace:  # a rule's tangent, like its primal
                inherited = walk.of(outer.value)
            else:
                inherited = varying_of(origin.array)
            walk.varying[input] = (inherited | origin.sharded_along) & tracking.axes
    for op in trace.ops[done:]:
        walk.step(op)
    trace.memos.variance[tracking] = walk, len(trace.ops)
    return walk.of(tracer.value)


def made_varying(x: Array, axes: Varying) -> Array:
    """`x`, cast so that it counts as varying along all of `axes`."""
    missing = axes - varying_of(x)
    return apply("pcast", x, axes=tuple(sorted(missing))) if missing else x


def with_casts(tape: Tape, arrays: Sequence[Array]) -> Tape:
    """`tape`, with the casts that it needs to be differentiated at `arrays` in a `shard_map`."""
    tracking = _tracking()
    return vary(tape, tuple(map(varying_of, arrays)), tracking)[0] if tracking.axes else tape
