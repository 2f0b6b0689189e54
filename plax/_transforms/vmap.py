"""Mapping a function over an axis of its arguments."""

import contextlib
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from lowering.partitioning.annotations import explicit_axes_of, mesh_of
from lowering.runtime.partition_spec import PartitionSpec
from lowering.runtime.pytrees import registry
from plax._base.options import options
from plax._base.tracebacks import public
from plax._core.array import Array
from plax._core.dispatch import apply
from plax._core.named_axes import axis_name_of, bind_axes, cast_to, pairs
from plax._core.promotion import broadcast
from plax._core.references import Ref
from plax._core.static_arguments import as_int
from plax._core.trace import Trace
from plax._core.trace_state import Axis, Kind
from plax._sharding.meshes import mesh_in_view
from plax._staging.arguments import enter_leaves
from plax._staging.float0 import bool_as_float0, float0_as_bool
from plax._staging.functions import check_callable, leaf_names, name_of, named_arguments
from plax._staging.references import are_references, sliced_argument
from plax._staging.traced import Traced, close
from plax._transforms.jit.jit import transform_of
from plax._transforms.mapped_axes import AxisTree, checked_axis, first_axis_size, move_axis
from plax._transforms.mapped_references import (
    MappedAxes,
    type_with_batch_first,
    with_batch_first,
    write_back,
)
from plax.errors import ArgumentError, ShapeError, ShardingTypeError
from txpr.lists import chosen, merge, others, without
from txpr.mesh import block_type
from txpr.passes.bind_axis import axes_named, batch_over
from txpr.passes.chunk import batch_in_chunks
from txpr.passes.retype import has_shardings, without_axes
from txpr.sharding import MeshAxes, Sharding, names_of
from txpr.tape import Tape
from txpr.types import ArrayType, Flags

# Wraps every `vmap` while a class has rules of its own: see `plax/interpreters/batching.py`.
with_registered_classes: Callable[..., Callable[..., Any]] | None = None


def _batches(
    mapped: Sequence[Any], axes: Sequence[int], names: Sequence[str], leaves: Sequence[Any]
) -> tuple[list[Array | Ref], MappedAxes]:
    """The `mapped` leaves, each array with its axis first, and the axis of each reference."""
    is_ref = are_references(mapped, "vmap", lambda: names)
    arrays = enter_leaves(others(mapped, is_ref), "vmap", lambda: others(names, is_ref), "", leaves)
    batches: list[Array | Ref] = []
    ref_axes = {}
    for x, axis, name in zip(
        merge(is_ref, chosen(mapped, is_ref), arrays), axes, names, strict=True
    ):
        axis = checked_axis(axis, x.ndim, "in_axes", f"{name}: {x.type}")
        if type(x) is Ref:
            ref_axes[x] = axis
        batches.append(x if type(x) is Ref else move_axis(x, axis, 0))
    return batches, ref_axes


def _with_batch_axes(
    traced: Traced,
    results: Sequence[Array],
    batched: Flags,
    size: int,
    out_axes: AxisTree,
    sum_match: bool,
    sharded_by: MeshAxes = (),
) -> Any:
    """Give each result the batch axis where `out_axes` wants it, sharded as the arguments' is."""
    tree = traced.outputs.rebuild(results)
    leaves, structure = registry.flatten(tree)
    flags = iter(batched)
    outputs = []
    for position, (x, axis) in enumerate(
        zip(leaves, out_axes.for_leaves(tree, "the result"), strict=True)
    ):
        is_batched = type(x) is Array and next(flags)
        if axis is None and is_batched and sum_match:
            x = x.sum(0, dtype=x.dtype)
        elif axis is None and is_batched:
            raise ShapeError(
                f"vmap: out_axes is None for {leaf_names([('result', tree)])[position]}, "
                "but it differs across the batch.\nGive it an axis."
            )
        if axis is not None:
            axis = checked_axis(axis, x.ndim if is_batched else x.ndim + 1, "out_axes", "a result")
            shape = (*x.shape[:axis], size, *x.shape[axis:])
            if is_batched:
                x = move_axis(x, 0, axis)
            elif type(x) is Array:
                x = broadcast(x, shape, without(range(len(shape)), [axis]))
            else:
                x = np.zeros(shape, x.dtype)  # float0
            if sharded_by and type(x) is Array and x.type.sharding.axes.isdisjoint(sharded_by):
                x = cast_to(x, x.type.sharding.joined(Sharding((*[()] * axis, sharded_by))))
        outputs.append(x)
    return structure.unflatten(outputs)


def _sharded_by(names: str | tuple[str, ...] | None, x: Array, tape: Tape) -> Array:
    """`x`, with its first axis sharded over these axes of the mesh of `tape`, if that has one."""
    for axes, devices in mesh_of(tape)[:1] if names and not any(x.type.dims[:1]) else ():
        dims = PartitionSpec(names, *[PartitionSpec.UNCONSTRAINED] * (x.ndim - 1)).dims
        block_type("vmap: spmd_axis_name", x.type, dims, axes)
        params = {"dims": dims, "mesh": axes, "devices": devices}
        if explicit := tuple(sorted(explicit_axes_of(tape))):
            x = apply("reshard", x, **params, explicit=explicit)
        else:
            x = apply("sharding_constraint", x, **params)
    return x


def _names(spmd_axis_name: str | tuple[str, ...] | None) -> tuple[str, ...]:
    return (spmd_axis_name,) if isinstance(spmd_axis_name, str) else tuple(spmd_axis_name or ())


def _mapped_mesh_axes(
    types: Sequence[ArrayType], names: Sequence[str], spmd_axis_name: str | tuple[str, ...] | None
) -> MeshAxes:
    """The explicit mesh axes that shard the first dimension of mapped arrays of these `types`."""
    found: MeshAxes = ()
    stated, source = _names(spmd_axis_name), "spmd_axis_name"
    if options.remove_size_one_mesh_axis_from_type and options.mesh is not None:
        stated = tuple(name for name in stated if options.mesh.shape.get(name) != 1)
    for type, name in zip(types, names, strict=True):
        if type.is_plain or not (own := type.dims[0]):
            continue
        if stated and names_of(own) != stated and options.checks_shardings:
            raise ShardingTypeError(
                f"vmap: the mapped axis must have one sharding, got {list(stated)} for {source} "
                f"and {list(names_of(own))} for {name}.\nUse plax.reshard on an argument."
            )
        if not found:
            found, stated, source = own, names_of(own), name
    return found


def _mapping(
    sharded_by: MeshAxes, spmd_axis_name: str | tuple[str, ...] | None
) -> contextlib.AbstractContextManager[None]:
    """Tell the function which mesh axes its batch has taken."""
    if not (sharded_by or spmd_axis_name):
        return contextlib.nullcontext()
    taken = {(name, False) for name, _ in sharded_by} or {(x, True) for x in _names(spmd_axis_name)}
    return options.changed(mapped_axes=options.mapped_axes | taken)


def _check_unmapped(captured: Sequence[Array], sharded_by: MeshAxes) -> None:
    for x in captured:
        if both := x.type.sharding.sharded.intersection(sharded_by):
            raise ShardingTypeError(
                f"vmap: {sorted(names_of(both))} shards the mapped axis, and also a {x.type} that "
                "is not mapped, which each slice needs whole.\nUse plax.reshard on one of them."
            )


def as_chunk_size(size: int | None, transform: str) -> int | None:
    if size is not None and (size := as_int(size, f"{transform}: chunk_size")) < 1:
        raise ArgumentError(f"{transform}: chunk_size must be positive or None, got {size}.")
    return size


@public
def vmap(
    fun: Callable[..., Any],
    in_axes: Any = 0,
    out_axes: Any = 0,
    axis_name: Hashable = None,
    axis_size: int | None = None,
    spmd_axis_name: str | tuple[str, ...] | None = None,
    *,
    chunk_size: int | None = None,
    sum_match: bool = False,
) -> Callable[..., Any]:
    """Turn a function of one example into a function of a batch, without a Python loop.

    Args:
        fun: The function to apply to each slice.
        in_axes: The axis of the positional arguments to map over. None passes an argument whole to
            every slice. A tuple has an entry for each argument, and an entry may be a pytree that
            is a prefix of it. Keyword arguments are mapped over their first axis.
        out_axes: Where the mapped axis goes in the results, in the same forms. None is for a result
            that is the same for all slices.
        axis_name: Any hashable name, by which collectives such as `lax.psum` refer to the mapped
            axis.
        axis_size: The size of the mapped axis. It is needed only when no argument is mapped.
        spmd_axis_name: The mesh axes over which the mapped axis is sharded, for a `fun` that has
            sharding constraints of its own.
        sum_match: Whether a result that differs among the slices, and has None in `out_axes`, is
            summed over them. Otherwise it is an error.
        chunk_size: How many slices are worked on at once, which bounds the scratch memory. None
            means all. It does not go with collectives over `axis_name`.

    Returns:
        A function that gives the results of `fun` for all slices, stacked along `out_axes`.

    Examples:
        >>> import plax, plax.numpy as np
        >>> print(plax.vmap(np.dot, in_axes=(0, None))(np.ones((2, 3)), np.arange(3.0)))
        [3. 3.]
    """
    check_callable(fun, "vmap")
    plain = functools.partial(
        _vmap,
        spmd_axis_name=spmd_axis_name,
        sum_match=sum_match,
        chunk_size=as_chunk_size(chunk_size, "vmap"),
    )
    if with_registered_classes is not None:
        return with_registered_classes(plain, fun, in_axes, out_axes, axis_name, axis_size)
    return plain(fun, in_axes, out_axes, axis_name, axis_size)


def _vmap(
    fun: Callable[..., Any],
    in_axes: Any,
    out_axes: Any,
    axis_name: Hashable,
    axis_size: int | None,
    spmd_axis_name: str | tuple[str, ...] | None,
    sum_match: bool,
    chunk_size: int | None,
) -> Callable[..., Any]:
    if isinstance(in_axes, dict):
        raise ArgumentError(
            f"vmap: in_axes needs an entry for each positional argument, got {in_axes!r:.60}.\n"
            "For one argument that is a dict, write in_axes=({...},)."
        )
    given_in = AxisTree("in_axes", tuple(in_axes) if isinstance(in_axes, list) else in_axes)
    given_out = AxisTree("out_axes", out_axes)

    def mapped(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = registry.flatten((args, kwargs))
        axes = given_in.for_leaves(args, f"the {len(args)} positional arguments")
        axes += [0] * (len(leaves) - len(axes))
        is_mapped = [axis is not None for axis in axes]
        names = chosen(leaf_names(named_arguments(fun, args, kwargs)), is_mapped)
        in_order = [axis for axis in axes if axis is not None]
        given = chosen(leaves, is_mapped)
        batches, ref_axes = _batches(float0_as_bool(given), in_order, names, leaves)
        arrays = [x for x in batches if type(x) is Array]
        types = [
            type_with_batch_first(x, ref_axes[x]) if type(x) is Ref else x.type for x in batches
        ]
        size = first_axis_size("vmap", types, names, "axis_size", axis_size)

        named = [] if axis_name is None else [Axis(axis_name_of(axis_name), size, False, False)]
        sharded_by = _mapped_mesh_axes(types, names, spmd_axis_name)
        with _mapping(sharded_by, spmd_axis_name), Trace(name_of(fun), "vmap", Kind.VMAP) as trace:
            if named:
                bind_axes(trace, named)
            slices = [
                sliced_argument(trace, x, name, type.row)
                for x, name, type in zip(batches, names, types, strict=True)
            ]
            args, inner_kwargs = structure.unflatten(
                merge(is_mapped, bool_as_float0(slices, given), others(leaves, is_mapped))
            )
            result = fun(*args, **{name: inner_kwargs[name] for name in kwargs})
            traced = close(trace, result, may_write=True)
        traced, of_captured = with_batch_first(traced, ref_axes)
        flags = of_captured + (True,) * len(arrays)
        if sharded_by and options.checks_shardings:
            _check_unmapped(others(traced.captured, of_captured), sharded_by)
        if not named or named[0].name not in axes_named(traced.tape):
            tape = traced.tape
            if named and has_shardings(tape):
                tape = without_axes(tape, frozenset(pairs(named)))
            tape, batched = batch_in_chunks(tape, size, flags, chunk_size or size)
        elif chunk_size is None:
            tape, batched = batch_over(traced.tape, named[0].name, size, flags)
        else:
            raise ArgumentError(
                "vmap: a collective needs the whole axis at once, so it cannot have a chunk_size."
            )
        results = traced.apply(
            tape, [_sharded_by(spmd_axis_name, x, tape) for x in traced.operands(arrays)]
        )
        results = [
            _sharded_by(spmd_axis_name, y, tape) if is_batched else y
            for y, is_batched in zip(results, batched, strict=True)
        ]
        if traced.uses:
            results, batched = write_back(traced, results, batched, size, ref_axes)
        if not sharded_by:
            return _with_batch_axes(traced, results, batched, size, given_out, sum_match)
        with options.changed(mesh=mesh_in_view(arrays)):
            return _with_batch_axes(
                traced, results, batched, size, given_out, sum_match, sharded_by
            )

    settings = axis_name, axis_size, spmd_axis_name, bool(sum_match), chunk_size
    return transform_of(fun, mapped, ("vmap", given_in.key, given_out.key, *settings), given_in)
