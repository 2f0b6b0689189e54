"""Finding out how a traced array will lie along automatic axes, for the few programs that ask."""

import functools
from collections.abc import Callable, Sequence

from lowering.partitioning.annotations import mesh_of, stated_shardings
from lowering.runtime.mesh import Mesh
from lowering.runtime.partition_spec import spec_of, spec_with_marks
from lowering.runtime.sharding import NamedSharding, replicated, sharding_on
from plax._base.options import options
from plax._core.array import Array, abstract_array, placement_of, tracer_of
from plax._core.buffers import common_device_or_mesh
from plax._core.named_axes import axes_in_scope, manual_axis_names
from plax._core.program import program_for
from plax._core.program_mesh import mesh_for
from plax._core.trace import current_trace
from plax._sharding.meshes import get_mesh, mesh_in_view
from plax.errors import ShardingError
from txpr.lists import chosen
from txpr.passes.bind_axis import axes_named
from txpr.passes.inline import inline
from txpr.passes.prune import keep_inputs, prune, used_inputs, without_effects
from txpr.tape import Tape


def inferred_sharding(x: Array) -> NamedSharding:
    """The sharding of `x`, or the one that XLA gives it when it compiles all that leads to it."""
    tracer, mesh = tracer_of(x), get_mesh()
    if isinstance(own := placement_of(x), NamedSharding):
        return own
    mesh = mesh_in_view([x]) or mesh
    if tracer is None or not mesh.auto_axes or manual_axis_names():
        return sharding_on(mesh, x.type.sharding)
    trace = tracer.trace
    if origin := trace.origins.get(tracer.value):
        trace.findings.reads_shardings = True
        whole = inferred_sharding(origin.array)
        # A slice, as in `scan` or `vmap`, has lost the first dimension.
        dims = whole.dims[origin.array.ndim - x.ndim :]
        return NamedSharding(whole.mesh, spec_of(dims, whole.spec.marks))
    tape = trace.finish([tracer.value])
    if tracer.value in tape.inputs:
        return replicated(mesh)
    tape = prune(without_effects(prune(tape)))
    of_vmaps = {axis.name for axis in axes_in_scope()}
    if of_vmaps and axes_named(tape) & of_vmaps:  # which the tape cannot be compiled without
        return replicated(mesh)
    inputs = chosen(tape.inputs, used_inputs(tape))
    stand_ins = [abstract_array(v.type, False, inferred_sharding(trace.wrap(v))) for v in inputs]
    (sharding,) = program_for(
        keep_inputs(tape, used_inputs(tape)), stand_ins, mesh
    ).result_placements
    assert isinstance(sharding, NamedSharding)
    return sharding


def mesh_of_program(arrays: Sequence[Array]) -> Mesh | None:
    """The mesh of `arrays` or, for traced ones, that on which their program is going to run."""
    inputs, found = list(arrays), None
    trace = current_trace()
    for outer in trace.stack() if trace else ():
        outer.findings.reads_shardings = True  # also if none has a mesh yet
        inputs += [origin.array for origin in outer.origins.values()]
        found = found or outer.findings.mesh
    where = common_device_or_mesh(inputs)
    return where if isinstance(where, Mesh) else found or options.mesh


def result_shardings(
    tape: Tape, arguments: Sequence[Array]
) -> Callable[[int], NamedSharding | None]:
    """A function from the position of a result to its sharding, which does nothing until called.

    That is the one that the program states; or else, if the mesh has explicit axes, its type's.
    """
    stand_ins = [abstract_array(x.type, False, placement_of(x)) for x in arguments]
    current = options.mesh

    @functools.cache
    def shardings(tape: Tape) -> Sequence[NamedSharding | None]:
        with options.changed(mesh=current):
            where = common_device_or_mesh(stand_ins)
            mesh = mesh_for(tape, where) or (current if where is None else None)
        if mesh is None:
            return [None] * len(tape.outputs)
        flat = inline(tape)
        made = stated_shardings(flat, mesh.shape_tuple)[1]
        return [
            NamedSharding(mesh, spec_with_marks(made[x], x.type.sharding))
            if x in made
            else sharding_on(mesh, x.type.sharding)
            if mesh.explicit_axes or not x.type.is_plain
            else None
            for x in flat.outputs
        ]

    def sharding_at(position: int) -> NamedSharding | None:
        if mesh_count(tape) < 2:
            return shardings(tape)[position]
        # Such a tape cannot be compiled, but each of its results may have one mesh.
        return shardings(prune(tape, tuple(i == position for i in range(len(tape.outputs)))))[0]

    return sharding_at


def mesh_count(tape: Tape) -> int:
    """How many meshes the operations of `tape` name: 0, 1, or 2 for any more."""
    try:
        return min(len(mesh_of(tape)), 2)
    except ShardingError:
        return 2
