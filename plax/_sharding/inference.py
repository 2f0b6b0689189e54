"""Finding out how a traced array will be laid out, for the few programs that ask."""

import functools
from collections.abc import Callable, Sequence

from lowering.partitioning.annotations import stated_shardings
from lowering.runtime.partition_spec import spec_of
from lowering.runtime.sharding import NamedSharding, replicated
from plax._base.options import options
from plax._core.array import Array
from plax._core.buffers import common_site
from plax._core.program import mesh_for, program_for
from plax._sharding.meshes import get_mesh
from txpr.lists import chosen
from txpr.passes.bind_axis import axes_named
from txpr.passes.inline import inline
from txpr.passes.prune import keep_inputs, prune, used_inputs, without_effects
from txpr.tape import Tape


def layout_of(x: Array) -> NamedSharding:
    """The sharding of `x`, or what XLA makes it when it compiles all that leads to it."""
    trace, mesh = x._trace, get_mesh()
    if isinstance(x._device, NamedSharding):
        return x._device
    if trace is None or mesh.empty or any(axis.is_of_mesh for axis in options.axes):
        return replicated(mesh)
    origin = trace.origins.get(x._data, trace.bound.get(x._data))
    if origin is not None:
        trace.reads_layouts = True
        whole = layout_of(origin)
        # A slice, as in `scan` or `vmap`, has lost the first dimension.
        return NamedSharding(
            whole.mesh, spec_of(whole.dims[origin.ndim - x.ndim :], whole.spec.marks)
        )
    tape = trace.finish([x._data])
    if x._data in tape.inputs:
        return replicated(mesh)
    tape = prune(without_effects(prune(tape)))
    if options.axes and axes_named(tape) & {axis.name for axis in options.axes}:  # of a `vmap`
        return replicated(mesh)
    inputs = chosen(tape.inputs, used_inputs(tape))
    stand_ins = [Array(v.type, False, None, None, layout_of(trace.wrap(v))) for v in inputs]
    place = program_for(keep_inputs(tape, used_inputs(tape)), stand_ins, mesh).places[0]
    assert isinstance(place, NamedSharding)
    return place


def result_layouts(tape: Tape, arguments: Sequence[Array]) -> Callable[[int], NamedSharding | None]:
    """A function from the position of a result to its sharding, which does nothing until called.

    That is the one that the program states; or else, if the mesh has explicit axes, XLA's choice.
    """
    stand_ins = [Array(x.type, False, None, None, x._device) for x in arguments]
    current = options.mesh

    @functools.cache
    def layouts() -> Sequence[NamedSharding | None]:
        with options.changed(mesh=current):
            site = common_site(stand_ins)
            mesh = mesh_for(tape, site) or (current if site is None else None)
        if mesh is None:
            return [None] * len(tape.outputs)
        flat = inline(tape)
        made = stated_shardings(flat)[1]
        stated = [
            NamedSharding(mesh, spec_of(made[x])) if x in made else None for x in flat.outputs
        ]
        if all(stated) or not mesh.explicit_axes:
            return stated
        return program_for(tape, stand_ins, mesh).places  # type: ignore[return-value]

    return lambda position: layouts()[position]
