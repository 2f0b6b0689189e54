"""Writing the program of one device, with its communication written out."""

import functools
from collections.abc import Callable, Sequence
from collections.abc import Set as AbstractSet
from typing import Any

from lowering.runtime.mesh import Mesh
from lowering.runtime.partition_spec import PartitionSpec
from lowering.runtime.pytrees import registry
from lowering.runtime.sharding import NamedSharding
from plax._base.options import options
from plax._base.tracebacks import public
from plax._core.array import Array
from plax._core.buffers import common_device_or_mesh
from plax._core.dispatch import apply, apply_all, apply_composition
from plax._core.named_axes import bind_axes, look_up, manual_axis_names, pairs
from plax._core.trace import Trace, current_trace
from plax._core.trace_state import Axis, Kind
from plax._sharding.constraints import constrained, for_each_leaf
from plax._sharding.inference import inferred_sharding
from plax._staging.arguments import enter_leaves
from plax._staging.functions import check_callable, leaf_names, name_of, named_arguments, wrapping
from plax._staging.traced import Traced, close
from plax.errors import ShardingError
from txpr.builder import Builder, bind
from txpr.compose import broadcast, select
from txpr.lists import chosen, merge, others
from txpr.mesh import (
    Dims,
    MeshAxes,
    Varying,
    block_type,
    check_names,
    describe_mesh,
    named_axes,
    whole_type,
)
from txpr.passes.vary import vary
from txpr.primitive import Tracking
from txpr.primitives.regions.shard_map import varying_by, with_casts
from txpr.tape import Tape
from txpr.types import ArrayType

_INFER: Any = object()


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
    return NamedSharding(mesh, spec)


def _inferred_spec(x: Array, name: str, mesh: Mesh, manual: MeshAxes) -> PartitionSpec:
    with options.changed(mesh=mesh):
        found, own = inferred_sharding(x), dict(manual).keys()
    if own & found.spec.reduced:  # whose gradient JAX would make unreduced
        raise ShardingError(
            f"shard_map: {name} comes from an array that is reduced along "
            f"{sorted(found.spec.reduced)}, so its spec cannot be inferred.\nGive it in in_specs."
        )
    dims = ([n for n in names if n in own] for names in found.dims)
    return PartitionSpec(*dims, unreduced=own & found.spec.unreduced)


def _as_terms(block: Array, unreduced: AbstractSet[str]) -> Array:
    """This device's term of an unreduced array, given as `block`, which is the sum of all.

    The first device along the `unreduced` axes gets the whole sum, and the others get zeros.
    """
    for name in sorted(unreduced):
        (block,) = apply_composition(
            lambda x, index: [select(broadcast(index.equals(0), x.shape, ()), x, 0)],
            block,
            apply("axis_index", axes=pairs(look_up("shard_map", name))),
        )
    return block


def _with_sums(tape: Tape, outs: Sequence[NamedSharding], manual: MeshAxes) -> Tape:
    """`tape`, which adds up the terms of its unreduced results."""
    with Builder(tape.name, tape.inputs, tape.ops) as builder:
        sums = [tuple(sorted(named_axes(out.spec.unreduced, manual))) for out in outs]
        return builder.finish(
            [
                bind("all_reduce", x, by="sum", axes=axes) if axes else x
                for x, axes in zip(tape.outputs, sums, strict=True)
            ]
        )


def _mesh_and_axes(
    mesh: Mesh | None, axis_names: AbstractSet[str], leaves: Sequence[Any]
) -> tuple[Mesh, MeshAxes]:
    found = mesh or options.mesh or common_device_or_mesh(x for x in leaves if type(x) is Array)
    if not isinstance(found, Mesh) or found.empty:
        raise ShardingError(
            f"shard_map: needs a mesh, got {mesh!r:.60}.\nPass mesh=, or use plax.set_mesh."
        )
    taken = manual_axis_names()
    check_names("shard_map: axis_names", (tuple(axis_names),), found.shape_tuple)
    manual = tuple(
        x for x in found.shape_tuple if (x[0] in axis_names if axis_names else x[0] not in taken)
    )
    if not manual or not taken.isdisjoint(dict(manual)):
        raise ShardingError(
            f"shard_map: another around it has taken the axes {sorted(taken)} of "
            f"{describe_mesh(found.shape_tuple)}.\n"
            "Give each its own with axis_names=."
        )
    return found, manual


def _body(
    traced: Traced, inputs: tuple[Varying, ...], outs: Sequence[Dims], manual: MeshAxes, check: bool
) -> Tape:
    """The tape with its casts, whose outputs vary just as their specs say."""
    tape, how = traced.tape, Tracking(frozenset(manual))
    wanted = tuple(varying_by(dims, manual) for dims in outs)
    spare = [own - axes for own, axes in zip(vary(tape, inputs, how)[1], wanted, strict=True)]
    if check and any(spare):  # but a gathered or a cast value only counts as varying
        names = leaf_names([("result", traced.outputs.assemble([0] * len(outs)))])
        exact = vary(tape, inputs, how._replace(is_exact=True))[1]
        for name, own, axes in zip(names, exact, wanted, strict=False):
            if own - axes:
                raise ShardingError(
                    f"shard_map: out_specs says that {name} of {tape.name} is replicated along "
                    f"{sorted(dict(own - axes))}, but it may differ there.\n"
                    "Reduce it with psum or pmean, name that axis in its spec, or pass "
                    "check_vma=False."
                )
    return with_casts(tape, inputs, wanted, manual)


@public
def shard_map(
    f: Callable[..., Any] | None = None,
    /,
    *,
    out_specs: Any,
    in_specs: Any = _INFER,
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
        on, manual = _mesh_and_axes(mesh, axis_names, leaves)
        given = tuple(in_specs) if isinstance(in_specs, list) else in_specs
        specs = for_each_leaf(given, args, "shard_map: in_specs")
        is_sharded = [spec is not None for spec in specs]
        names = chosen(leaf_names(named_arguments(f, args, {})), is_sharded)
        arrays = enter_leaves(
            chosen(leaves, is_sharded),
            "shard_map",
            lambda: names,
            "Give it None in in_specs.",
            leaves,
        )

        ins = [
            _checked(
                _inferred_spec(x, name, on, manual) if spec is _INFER else spec,
                f"shard_map: in_specs for {name}",
                on,
                manual,
            )
            for x, spec, name in zip(arrays, chosen(specs, is_sharded), names, strict=True)
        ]

        axes = [Axis(name, size, True, bool(check_vma)) for name, size in manual]
        with options.changed(mesh=on), Trace(name_of(f), "shard_map", Kind.REGION) as trace:
            bind_axes(trace, axes)
            blocks = []
            for x, given, name in zip(arrays, ins, names, strict=True):
                type = block_type(f"shard_map: in_specs for {name}", x.type, given.dims, manual)
                block = trace.argument_like(x, name, type, varying_by(given.dims, manual))
                blocks.append(_as_terms(block, given.spec.unreduced))
            traced = close(
                trace,
                f(*structure.unflatten(merge(is_sharded, blocks, others(leaves, is_sharded)))),
            )

        result = traced.outputs.assemble(list(traced.tape.output_types))
        named = zip(
            for_each_leaf(out_specs, result, "shard_map: out_specs"),
            registry.flatten(result)[0],
            leaf_names([("result", result)]),
            strict=True,
        )
        outs = []
        for spec, type, name in named:
            if isinstance(type, ArrayType):
                outs.append(_checked(spec, f"shard_map: out_specs for {name}", on, manual))
                whole_type(f"shard_map: out_specs for {name}", type, outs[-1].dims, manual)
        in_dims = (*[()] * len(traced.captured), *(x.dims for x in ins))
        out_dims = tuple(x.dims for x in outs)
        varying = tuple(varying_by(dims, manual) for dims in in_dims)
        traced = traced._replace(tape=_with_sums(traced.tape, outs, manual))
        body = _body(traced, varying, out_dims, manual, check_vma)
        if outer := current_trace():
            outer.note_mesh()
        params = {
            **on.tape_params,
            "manual": tuple(dict(manual)),
            "in_dims": in_dims,
            "out_dims": out_dims,
        }
        results = apply_all("shard_map", [*traced.captured, *arrays], (body,), params)
        return traced.outputs.rebuild(
            [
                constrained(y, given, "shard_map") if given.spec.marks else y
                for y, given in zip(results, outs, strict=True)
            ]
        )

    return wrapping(f, public(mapped))
