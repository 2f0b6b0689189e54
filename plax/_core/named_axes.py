"""The named axes that `shard_map` and `vmap` put in scope, and how arrays vary along them."""

import contextlib
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from plax._base.options import options
from plax._core.array import Array
from plax._core.dispatch import apply
from plax.errors import UnboundAxisError
from txpr.mesh import MeshAxes, Varying, describe_mesh
from txpr.passes.vary import SAME, Walk, vary
from txpr.primitive import Tracking
from txpr.tape import Tape


class Axis(NamedTuple):
    name: str
    size: int
    is_of_mesh: bool
    # Whether a value may count as the same all along it. If not, a sum transposes to a sum.
    is_tracked: bool


def axis_name_of(name: Hashable) -> str:
    """A `vmap` may name its axis by any hashable object."""
    return name if isinstance(name, str) else repr(name)


def in_scope(axes: Iterable[Axis]) -> contextlib.AbstractContextManager[None]:
    """A context in which `axes` can be named. They hide outer ones of their names."""
    new = {axis.name: axis for axis in axes}
    return options.changed(axes=(*(x for x in options.axes if x.name not in new), *new.values()))


def look_up(operation: str, names: Any) -> list[Axis]:
    known = {axis.name: axis for axis in options.axes}
    wanted = list(
        map(axis_name_of, names if isinstance(names, tuple | list | set | frozenset) else [names])
    )
    for name in wanted:
        if name not in known:
            around = (
                f"The axes here are {describe_mesh(pairs(options.axes))}"
                if known
                else "There is no axis here"
            )
            raise UnboundAxisError(
                f"{operation}: unbound axis name {name!r}.\n"
                f"{around}: call it inside a shard_map, or a vmap with axis_name={name!r}."
            )
    return [known[name] for name in wanted]


def pairs(axes: Iterable[Axis]) -> MeshAxes:
    return tuple((axis.name, axis.size) for axis in axes)


def _tracking() -> Tracking:
    return Tracking(frozenset(pairs(axis for axis in options.axes if axis.is_tracked)))


def varying_of(x: Array) -> Varying:
    """The tracked axes along which `x` may differ."""
    trace, how = x._trace, _tracking()
    if trace is None or not how.axes:
        return SAME
    walk, done = trace.walks.get(how) or (Walk(trace.name, how), 0)
    for value, origin in {**trace.bound, **trace.origins}.items():
        if value not in walk.varying:
            # A rule's tangent stands for a primal of the same trace.
            given = walk.of(origin._data) if origin._trace is trace else varying_of(origin)
            walk.varying[value] = (given | trace.cut_by.get(value, SAME)) & how.axes
    for op in trace.ops[done:]:
        walk.step(op)
    trace.walks[how] = walk, len(trace.ops)
    varying: Varying = walk.of(x._data)
    return varying


def made_varying(x: Array, axes: Varying) -> Array:
    missing = axes - varying_of(x)
    return apply("pcast", x, axes=tuple(sorted(missing))) if missing else x


def with_casts(tape: Tape, arrays: Sequence[Array]) -> Tape:
    """`tape`, made ready to be differentiated at `arrays` inside a `shard_map`."""
    how = _tracking()
    return vary(tape, tuple(map(varying_of, arrays)), how)[0] if how.axes else tape
