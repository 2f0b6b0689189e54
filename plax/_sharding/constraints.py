"""Giving an array a device or a sharding: by a transfer, or on a tape by a constraint."""

from collections.abc import Sequence
from typing import Any

from lowering.runtime.client import Device
from lowering.runtime.formats import Format, without_layout
from lowering.runtime.mesh import Mesh
from lowering.runtime.partition_spec import PartitionSpec
from lowering.runtime.pytrees import registry
from lowering.runtime.sharding import NamedSharding, Placement, SingleDeviceSharding, replicated
from plax._base.options import options
from plax._core.array import (
    Array,
    alias,
    from_buffer,
    has_buffer,
    is_traced,
    placement_of,
    tracer_of,
)
from plax._core.buffers import are_same_devices, check_usable, to_buffer
from plax._core.coercion import as_array, wide_kinds
from plax._core.dispatch import apply
from plax._core.eager import execute
from plax._core.named_axes import manual_axis_names
from plax._core.references import Ref
from plax._core.trace import current_trace
from plax._staging.functions import leaf_names
from plax.errors import ArgumentError, ShardingError
from txpr.mesh import block_type
from txpr.primitive import PRIMITIVES


def as_placement(where: Any, name: str, beside: Array | None = None) -> Placement:
    """The device or sharding that the user means by `where`.

    A bare `PartitionSpec` is on the current mesh, or else on that of the array `beside` it.
    """
    if isinstance(where, Device | NamedSharding):
        return where
    if isinstance(where, SingleDeviceSharding):
        return where.device_list[0]
    if isinstance(where, Format):
        return as_placement(without_layout(where, name), name, beside)
    if isinstance(where, Mesh):
        return replicated(where)
    if not isinstance(where, PartitionSpec):
        raise ArgumentError(
            f"{name}: {where!r:.60} is not a device, a sharding or a PartitionSpec.\n"
            "Pick one of plax.devices(), or make a plax.NamedSharding."
        )
    mesh = options.mesh or getattr(placement_of(beside), "mesh", None)
    if mesh is None:
        raise ShardingError(
            f"{name}: there is no mesh for {where} to refer to.\n"
            "Set one with plax.set_mesh, or pass NamedSharding(mesh, spec)."
        )
    return NamedSharding(mesh, where)


def for_each_leaf(given: Any, tree: Any, name: str) -> list[Any]:
    """The entry for each leaf of `tree` in `given`, a prefix of it in which None is a leaf."""
    entries, structure = registry.flatten(given, lambda x: x is None)
    try:
        subtrees = structure.flatten_up_to(tree)
    except ValueError:
        raise ShardingError(
            f"{name}, of structure {structure}, does not match {registry.flatten(tree)[1]}.\n"
            "Give one for all, or a pytree with the same containers."
        ) from None
    pairs = zip(entries, subtrees, strict=True)
    return [entry for entry, subtree in pairs for _ in registry.flatten(subtree)[0]]


def constrained(x: Array, sharding: NamedSharding, name: str) -> Array:
    """`x` with this `sharding`: moved now if it is concrete, and otherwise constrained."""
    block_type(name, x.type, sharding.spec.dims, sharding.mesh.shape_tuple)
    trace = current_trace()
    if None not in sharding.spec.dims and not (trace and trace.records([x])):
        return moved(x, sharding)
    if trace is not None:
        trace.note_mesh()
    return apply("sharding_constraint", x, **sharding.tape_params)


def with_shardings(tree: Any, shardings: Any, name: str, root: str = "") -> Any:
    """`tree`, with each leaf put where the prefix tree `shardings` says. None leaves one alone."""
    leaves, structure = registry.flatten(tree)
    names = leaf_names([(root or "the array", tree)])
    for i, where in enumerate(for_each_leaf(shardings, tree, name)):
        if where is not None and type(leaves[i]) is not Ref:  # which keeps its own sharding
            x = as_array(leaves[i], name, wide_kinds(leaves))
            leaves[i] = put(x, as_placement(where, name, x), f"{name}: {names[i]}")
    return structure.unflatten(leaves)


def put(x: Array, placement: Placement, name: str) -> Array:
    """`x` in `placement`. Inside a transform, its arguments decide on which device it runs."""
    if isinstance(placement, NamedSharding):
        return constrained(x, placement, name)
    trace = current_trace()
    if (tracer := tracer_of(x)) is not None and trace is not None:
        trace.check_visible(tracer)
        return alias(x)
    return moved(x, placement)


def moved(x: Array, placement: Placement) -> Array:
    """The concrete array `x`, transferred to `placement`."""
    check_usable(x)
    source = placement_of(x)
    if isinstance(source, NamedSharding) and has_buffer(x) and source != placement:
        if isinstance(placement, NamedSharding) and are_same_devices(placement.mesh, source.mesh):
            resharded = _resharded(x, placement)
            return from_buffer(
                to_buffer(resharded, resharded.device), x.type, x.weak_type, placement
            )
        if not source.is_fully_addressable:  # every process needs what only others may have
            x = _resharded(x, replicated(source.mesh))
    return from_buffer(to_buffer(x, placement), x.type, x.weak_type, placement)


def _resharded(x: Array, sharding: NamedSharding) -> Array:
    return execute(PRIMITIVES["sharding_constraint"], [x], sharding.tape_params)[0]


def sharded_like(derivatives: Sequence[Array], models: Sequence[Array]) -> list[Array]:
    """Each of the `derivatives` with the sharding of its model, if a mesh is in use."""
    if manual_axis_names():
        return list(derivatives)
    trace = current_trace()
    uses_mesh = trace and (options.mesh or any(outer.findings.uses_mesh for outer in trace.stack()))

    def one(x: Array, model: Array) -> Array:
        if isinstance(sharding := placement_of(model), NamedSharding):
            return constrained(x, sharding, "grad")
        return apply("shard_like", x, model) if uses_mesh and is_traced(model) else x

    return list(map(one, derivatives, models))
