"""Writing the program of one device, with its communication written out."""

import functools
from collections.abc import Callable, Sequence
from collections.abc import Set as AbstractSet
from typing import Any

import numpy as np

from lowering.runtime.mesh import Mesh
from lowering.runtime.partition_spec import PartitionSpec
from lowering.runtime.pytrees import registry
from lowering.runtime.sharding import NamedSharding, sharding_on
from plax._base.options import options
from plax._base.tracebacks import public
from plax._core.array import Array
from plax._core.dispatch import apply_all
from plax._core.named_axes import axes_in_scope, bind_axes, cast_to, manual_axis_names
from plax._core.references import Ref, slot_of
from plax._core.trace import Trace, current_trace
from plax._core.trace_state import Axis, Kind
from plax._sharding.constraints import as_seen_here, explicit_axes_here, for_each_leaf
from plax._sharding.inference import inferred_sharding
from plax._sharding.meshes import mesh_in_view
from plax._staging.arguments import enter_leaves
from plax._staging.float0 import bool_as_float0, float0_as_bool
from plax._staging.functions import check_callable, leaf_names, name_of, named_arguments, wrapping
from plax._staging.references import are_references, sliced_argument
from plax._staging.traced import Traced, close, is_float0
from plax._transforms.out_specs import check_results
from plax.errors import ShardingError
from txpr.builder import Builder
from txpr.compose import reshape
from txpr.lists import chosen, merge, others
from txpr.mesh import MeshAxes, check_names, describe_mesh, names_in, whole_type
from txpr.passes.prune import keep_inputs, prune, used_inputs, without_effects
from txpr.passes.retype import retype
from txpr.primitive import PRIMITIVES
from txpr.primitives.regions.shard_map import given_back, marked_as, seen_inside
from txpr.sharding import Sharding, names_of
from txpr.tape import Op, Params
from txpr.types import BOOL, ArrayType
from txpr.values import Value

# Stands for specs that are to follow from how the arguments are sharded.
INFER: Any = object()


def _checked(spec: Any, subject: str, mesh: Mesh, manual: MeshAxes) -> NamedSharding:
    if isinstance(spec, NamedSharding) and spec.mesh.without_axis_types is mesh.without_axis_types:
        spec = spec.spec
    if not isinstance(spec, PartitionSpec) or None in spec.dims:
        raise ShardingError(
            f"{subject}: expected a PartitionSpec that constrains each dimension, got {spec!r:.80}."
        )
    named = (*spec.dims, *dict(spec.marks).values())
    check_names(subject, named, mesh.shape_tuple)
    check_names(f"{subject}, which may name only axis_names", named, manual)
    if both := {x for x, is_given in options.mapped_axes if is_given}.intersection(names_in(named)):
        raise ShardingError(
            f"{subject}: {sorted(both)} is the spmd_axis_name of a vmap around it.\nLeave it out."
        )
    return NamedSharding(mesh, spec)


def _check_rank(sharding: NamedSharding, type: ArrayType, subject: str) -> None:
    if len(sharding.spec) > type.ndim:
        raise ShardingError(
            f"{subject}: the PartitionSpec has {len(sharding.spec)} entries, but {type.plain} has "
            f"{type.ndim} dimensions.\nGive an array that is not sharded the spec P()."
        )


def _inferred_spec(x: Array | Ref, mesh: Mesh, manual: MeshAxes) -> PartitionSpec:
    """The spec that splits `x` as it is sharded already."""
    if isinstance(x, Ref):
        x = slot_of(x).contents
    own = set(names_of(manual))
    with options.changed(mesh=mesh):
        is_in_type = own.issubset(explicit_axes_here(mesh))
        found = sharding_on(mesh, x.type.sharding) if is_in_type else inferred_sharding(x)
    dims = ([name for name in names if name in own] for names in found.dims)
    return PartitionSpec(
        *dims, unreduced=own & found.spec.unreduced, reduced=own & found.spec.reduced
    )


def _mesh_and_axes(
    mesh: Mesh | None, axis_names: AbstractSet[str], leaves: Sequence[Any], specs: Any
) -> tuple[Mesh, MeshAxes]:
    found = mesh or mesh_in_view(leaves)
    if not isinstance(found, Mesh) or found.empty:
        raise ShardingError(
            f"shard_map: needs a mesh, got {mesh!r:.60}.\nPass mesh=, or use plax.set_mesh."
        )
    found = as_seen_here(found)
    taken = manual_axis_names()
    check_names("shard_map: axis_names", (tuple(axis_names),), found.shape_tuple)
    left_out = set(taken)
    if options.checks_shardings:  # the batch of a vmap stays sharded, unless a spec says otherwise
        given = [x for x in registry.flatten(specs)[0] if isinstance(x, PartitionSpec)]
        named = {name for spec in given for name in names_in(spec.dims)}
        left_out |= {name for name, is_given in options.mapped_axes if not is_given} - named
    wanted = axis_names or set(found.axis_names) - left_out or set(found.axis_names) - taken
    manual = tuple(x for x in found.shape_tuple if x[0] in wanted)
    if not manual or not taken.isdisjoint(dict(manual)):
        raise ShardingError(
            f"shard_map: another around it has taken the axes {sorted(taken)} of "
            f"{describe_mesh(found.shape_tuple)}.\n"
            "Give each its own with axis_names=."
        )
    return found, manual


def _block_of(
    trace: Trace,
    x: Array | Ref,
    given: NamedSharding,
    name: str,
    manual: MeshAxes,
    is_tracked: bool,
) -> Array | Ref:
    """The argument of `trace` for one device's block of `x`, an array or a reference to one."""
    subject = f"shard_map: in_specs for {name}"
    _check_rank(given, x.type, subject)
    whole = marked_as(x.type, given.in_type, manual)
    type = seen_inside(whole, given.dims, given.mesh.shape_tuple, manual, subject)
    block = sliced_argument(trace, x, name, type)
    if is_tracked or isinstance(block, Ref):
        return block
    # Nothing tells terms from other values that vary.
    return cast_to(block, marked_as(block.type, Sharding(), manual).sharding)


def _captured_shardings(
    traced: Traced, of_refs: dict[Ref, NamedSharding], mesh: Mesh, is_tracked: bool
) -> list[NamedSharding]:
    """How each captured input is split: not at all, unless it is a reference with a spec."""
    shardings = [NamedSharding(mesh, PartitionSpec())] * len(traced.captured)
    for use in traced.uses:
        if use.ref in of_refs:
            shardings[use.input] = of_refs[use.ref]
        elif use.is_written and not is_tracked:
            raise ShardingError(
                f"shard_map: {traced.tape.name} writes to a reference that it has no spec for, and "
                "nothing checks that all devices write the same.\nPass it as an argument."
            )
    return shardings


def _with_out_specs(
    traced: Traced, out_specs: Any, mesh: Mesh, manual: MeshAxes
) -> tuple[Traced, list[NamedSharding]]:
    """`traced` with its `float0` blocks joined, and the sharding of each other result."""
    result = traced.outputs.assemble(list(traced.result_types))
    named = zip(
        for_each_leaf(out_specs, result, "shard_map: out_specs"),
        registry.flatten(result)[0],
        leaf_names([("result", result)]),
        strict=True,
    )
    outs, untraced = [], {}
    for position, (spec, leaf, name) in enumerate(named):
        subject = f"shard_map: out_specs for {name}"
        type = ArrayType(leaf.shape, BOOL) if is_float0(leaf) else leaf
        out = _checked(spec, subject, mesh, manual)
        _check_rank(out, type, subject)
        whole = whole_type(subject, type, out.dims, manual)
        if is_float0(leaf):
            untraced[position] = np.zeros(whole.shape, leaf.dtype)
        else:
            outs.append(out)
    return traced._replace(outputs=traced.outputs._replace(untraced=untraced)), outs


def _giving(
    trace: Trace, params: Params, arrays: Sequence[Array], ins: Sequence[NamedSharding], y: Value
) -> tuple[Op, list[Array]]:
    """A `shard_map` of what leads to `y` in the open `trace`, and the arrays that it takes.

    Its result has a leading dimension for each axis along which `y` varies, in the mesh's order.
    """
    stacked = tuple((axis[0],) for axis in params["mesh"] if axis in y.type.sharding.varying)
    tape = trace.finish([y])
    with Builder(tape.name, tape.inputs, tape.ops) as builder:
        body = prune(without_effects(builder.finish([reshape(y, (1,) * len(stacked) + y.shape)])))
    used = used_inputs(body)
    operands = chosen([*trace.captured, *arrays], used)
    in_dims = chosen([*[()] * len(trace.captured), *(x.dims for x in ins)], used)
    params = {**params, "in_dims": tuple(in_dims), "out_dims": (stacked,)}
    builder = Builder(trace.name)
    values = [Value(x.type) for x in operands]
    builder.record(PRIMITIVES["shard_map"], values, params, (keep_inputs(body, used),))
    return builder.ops[-1], operands


@public
def shard_map(
    f: Callable[..., Any] | None = None,
    /,
    *,
    out_specs: Any,
    in_specs: Any = INFER,
    mesh: Mesh | None = None,
    axis_names: AbstractSet[str] = frozenset(),
    check_vma: bool = True,
) -> Callable[..., Any]:
    """Run a function on each device of a mesh, on that device's blocks of the arguments.

    Nothing passes between devices but by the collectives that `f` calls, such as `lax.psum`, which
    name the axes of the mesh.

    Args:
        f: The function of one device's blocks. Without it, `shard_map` gives a decorator.
        out_specs: A `PartitionSpec` for each result, or a pytree prefix of them, that says how the
            blocks are joined. Along a mesh axis that a spec leaves out, all blocks must be equal.
        in_specs: Likewise, how the arguments are split into blocks. None passes an argument on as
            it is. By default they are split as they are sharded already.
        mesh: The mesh. By default it is the current one, or else that of the arguments.
        axis_names: The mesh axes to map over. By default, all that no enclosing `shard_map` has
            taken. The compiler shards over the rest.
        check_vma: Whether to track along which axes each value varies, and refuse a result that may
            differ where its spec says that it does not.

    Returns:
        A function of whole, sharded arrays.

    Examples:
        >>> import plax, plax.numpy as np
        >>> mesh = plax.make_mesh((2,), ("i",))
        >>> @plax.shard_map(mesh=mesh, in_specs=plax.P("i"), out_specs=plax.P())
        ... def total(block):
        ...     return plax.lax.psum(block.sum(), "i")
        >>> print(total(np.arange(4)))
        6
    """
    if f is None:
        return functools.partial(
            shard_map,
            out_specs=out_specs,
            in_specs=in_specs,
            mesh=mesh,
            axis_names=axis_names,
            check_vma=check_vma,
        )
    check_callable(f, "shard_map")

    def mapped(*args: Any) -> Any:
        leaves, structure = registry.flatten(args)
        on, manual = _mesh_and_axes(mesh, axis_names, leaves, (in_specs, out_specs))
        given = tuple(in_specs) if isinstance(in_specs, list) else in_specs
        specs = for_each_leaf(given, args, "shard_map: in_specs")
        is_sharded = [spec is not None for spec in specs]
        names = chosen(leaf_names(named_arguments(f, args, {})), is_sharded)
        split = float0_as_bool(chosen(leaves, is_sharded))
        is_ref = are_references(split, "shard_map", lambda: names)
        refs, remedy = chosen(split, is_ref), "Give it None in in_specs."
        arrays = enter_leaves(
            others(split, is_ref), "shard_map", lambda: others(names, is_ref), remedy, leaves
        )
        wholes = merge(is_ref, refs, arrays)

        ins = [
            _checked(
                _inferred_spec(x, on, manual) if spec is INFER else spec,
                f"shard_map: in_specs for {name}",
                on,
                manual,
            )
            for x, spec, name in zip(wholes, chosen(specs, is_sharded), names, strict=True)
        ]

        params = {
            **on.tape_params,
            "manual": names_of(manual),
            "explicit": tuple(name for name in explicit_axes_here(on) if name in dict(manual)),
        }
        axes = [Axis(name, size, True, bool(check_vma)) for name, size in manual]
        is_outermost = not axes_in_scope()
        with options.changed(mesh=on), Trace(name_of(f), "shard_map", Kind.REGION) as trace:
            if is_outermost and not refs:
                trace.as_operation = functools.partial(_giving, trace, params, arrays, ins)
            bind_axes(trace, axes)
            blocks = [
                _block_of(trace, x, given, name, manual, check_vma)
                for x, given, name in zip(wholes, ins, names, strict=True)
            ]
            blocks = bool_as_float0(blocks, chosen(leaves, is_sharded))
            returned = f(
                *structure.unflatten(merge(is_sharded, blocks, others(leaves, is_sharded)))
            )
            trace.as_operation = None  # which would keep the arguments alive
            traced = close(trace, returned, may_write=True)

        traced, outs = _with_out_specs(traced, out_specs, on, manual)
        of_refs = dict(zip(refs, chosen(ins, is_ref), strict=True))
        of_captured = _captured_shardings(traced, of_refs, on, check_vma)
        outs += [of_captured[use.input] for use in traced.writes]
        if check_vma:
            check_results(traced, outs, manual)
        pairs = zip(traced.tape.output_types, outs, strict=True)
        wanted = [given_back(type, out.dims, out.in_type, manual) for type, out in pairs]
        body = retype(traced.tape, traced.tape.input_types, wanted)
        if outer := current_trace():
            outer.note_mesh(on)
        params["in_dims"] = tuple(x.dims for x in (*of_captured, *others(ins, is_ref)))
        params["out_dims"] = tuple(x.dims for x in outs)
        operands = [*traced.captured, *arrays]
        with options.changed(mesh=on):
            outputs = apply_all("shard_map", operands, (body,), params)
            return traced.outputs.rebuild(traced.written_back(outputs))

    return wrapping(f, public(mapped))
