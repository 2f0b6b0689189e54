"""Reading the user's word for a place, and giving an array that place."""

from collections.abc import Sequence
from typing import Any

from lowering.runtime.client import Device
from lowering.runtime.mesh import Mesh
from lowering.runtime.partition_spec import PartitionSpec
from lowering.runtime.pytrees import registry
from lowering.runtime.sharding import NamedSharding, Placement, SingleDeviceSharding, replicated
from plax._base.options import options
from plax._core.array import Array, alias
from plax._core.buffers import check_usable, to_buffer
from plax._core.coercion import as_array, wide_kinds
from plax._core.dispatch import apply, execute
from plax._core.trace import current_trace
from plax._staging.arguments import leaf_names
from plax.errors import ArgumentError, ShardingError
from txpr.mesh import block_type
from txpr.primitive import PRIMITIVES


def as_place(where: Any, name: str, beside: Array | None = None) -> Placement:
    """A bare `PartitionSpec` is on the current mesh, or else on that of the array `beside` it."""
    if isinstance(where, Device | NamedSharding):
        return where
    if isinstance(where, SingleDeviceSharding):
        return where.device_list[0]
    if isinstance(where, Mesh):
        return replicated(where)
    if not isinstance(where, PartitionSpec):
        raise ArgumentError(
            f"{name}: {where!r:.60} is not a device, a sharding or a PartitionSpec.\n"
            "Pick one of plax.devices(), or make a plax.NamedSharding."
        )
    mesh = options.mesh or getattr(getattr(beside, "_device", None), "mesh", None)
    if mesh is None:
        raise ShardingError(
            f"{name}: there is no mesh for {where} to refer to.\n"
            "Set one with plax.set_mesh, or pass NamedSharding(mesh, spec)."
        )
    return NamedSharding(mesh, where)


def for_each_leaf(given: Any, tree: Any, name: str) -> list[Any]:
    """For each leaf of `tree`, what stands over it in `given`, in which None is a leaf."""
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
    """`x`, laid out as `sharding` says, whether it is traced or not."""
    block_type(name, x.type, sharding.spec.dims, sharding.mesh.shape_tuple)
    trace = current_trace()
    if None not in sharding.spec.dims and not (trace and trace.records([x])):
        return moved(x, sharding)
    if trace is not None:
        trace.note_mesh()
    return apply("sharding_constraint", x, **sharding.tape_params)


def laid_out(tree: Any, shardings: Any, name: str, root: str = "") -> Any:
    """`tree`, with each leaf `constrained` by what stands over it in `shardings`, if anything."""
    leaves, structure = registry.flatten(tree)
    names = leaf_names([(root or "the array", tree)])
    for i, where in enumerate(for_each_leaf(shardings, tree, name)):
        if where is not None:
            x = as_array(leaves[i], name, wide_kinds(leaves))
            leaves[i] = put(x, as_place(where, name, x), f"{name}: {names[i]}")
    return structure.unflatten(leaves)


def put(x: Array, place: Placement, name: str) -> Array:
    """`x` in `place`. Inside a transform, its arguments decide on which device it runs."""
    if isinstance(place, NamedSharding):
        return constrained(x, place, name)
    trace = current_trace()
    if x._trace is not None and trace is not None:
        trace.check_visible(x)
        return alias(x)
    return moved(x, place)


def moved(x: Array, place: Placement) -> Array:
    """A concrete array in another place."""
    check_usable(x)
    source = x._device
    if isinstance(source, NamedSharding) and x._buffer is not None and source != place:
        if (
            isinstance(place, NamedSharding)
            and place.mesh.without_axis_types is source.mesh.without_axis_types
        ):
            return Array(x.type, x.weak_type, None, _resharded(x, place)._buffer, place)
        if not source.is_fully_addressable:  # every process needs what only others may have
            x = _resharded(x, replicated(source.mesh))
    return Array(x.type, x.weak_type, None, to_buffer(x, place), place)


def _resharded(x: Array, sharding: NamedSharding) -> Array:
    return execute(PRIMITIVES["sharding_constraint"], [x], sharding.tape_params)[0]


def sharded_like(derivatives: Sequence[Array], models: Sequence[Array]) -> list[Array]:
    """Each of the `derivatives`, laid out as its model is, if a mesh is in use."""
    if any(axis.is_of_mesh for axis in options.axes):
        return list(derivatives)
    trace = current_trace()
    uses_mesh = trace and (options.mesh or any(outer.uses_mesh for outer in trace.stack()))

    def one(x: Array, model: Array) -> Array:
        if isinstance(model._device, NamedSharding):
            return constrained(x, model._device, "grad")
        return apply("shard_like", x, model) if uses_mesh and model._trace is not None else x

    return list(map(one, derivatives, models))
