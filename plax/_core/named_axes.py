"""The named axes that `shard_map` and `vmap` put in scope, and how arrays vary along them.

An array varies along an axis if it may differ from one device, or one slice, to the next. The
derivative of a collective depends on that.
"""

from collections.abc import Hashable, Iterable
from typing import Any

from plax._core.array import Array, with_weakness
from plax._core.dispatch import apply_composition
from plax._core.trace import Trace, current_context
from plax._core.trace_state import Axis
from plax.errors import UnboundAxisError
from txpr.builder import current
from txpr.mesh import MeshAxes, describe_mesh
from txpr.passes.retype import has_shardings, retype
from txpr.sharding import AxisSet, Sharding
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


def untracked_axes() -> AxisSet:
    """The axes in scope along which every value counts as varying, whatever its type says."""
    return frozenset(pairs(axis for axis in axes_in_scope() if not axis.is_tracked))


def tracked_part(sharding: Sharding) -> Sharding:
    """What `sharding` says of the manual axes along which the user's program must mind types."""
    return sharding.manual.without(untracked_axes())


def cast_to(x: Array, sharding: Sharding) -> Array:
    """`x`, with this `sharding` in its type."""
    if x.type.sharding == sharding:
        return x
    type = x.type.with_sharding(sharding)
    (result,) = apply_composition(lambda value: [current().cast(value, type)], x)
    return with_weakness(result, x.weak_type)


def for_derivatives(tape: Tape) -> Tape:
    """`tape`, whose inputs vary along all untracked axes, so that no cotangent is summed there."""
    if not (untracked := untracked_axes()) or not has_shardings(tape):
        return tape
    return retype(tape, [x.joined(Sharding(varying=untracked)) for x in tape.input_types])
