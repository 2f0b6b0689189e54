"""Giving an array a device or a sharding: by a transfer, or on a tape by a constraint."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from lowering.runtime.client import DEVICE_MEMORY, Device
from lowering.runtime.formats import Format, without_layout
from lowering.runtime.mesh import Mesh
from lowering.runtime.partition_spec import PartitionSpec, spec_of
from lowering.runtime.pytrees import registry
from lowering.runtime.sharding import (
    NamedSharding,
    Placement,
    SingleDeviceSharding,
    as_sharding,
    replicated,
)
from plax._base.options import options
from plax._core.array import (
    Array,
    alias,
    from_buffer,
    from_host,
    has_buffer,
    is_traced,
    placement_of,
    tracer_of,
)
from plax._core.buffers import (
    are_same_devices,
    check_usable,
    have_same_blocks,
    in_memory,
    to_buffer,
)
from plax._core.coercion import as_array, wide_kinds
from plax._core.dispatch import apply
from plax._core.eager import execute
from plax._core.named_axes import manual_axis_names
from plax._core.references import Ref
from plax._core.trace import current_trace
from plax._core.trace_state import Kind
from plax._sharding.memory import Space, host_kind_of
from plax._staging.functions import leaf_names
from plax._staging.traced import is_float0
from plax.errors import ArgumentError, NoMeshError, ShardingError
from txpr.mesh import block_type, names_in
from txpr.primitive import PRIMITIVES
from txpr.sharding import WHOLE, names_of


def as_placement(where: Any, name: str, beside: Array | None = None) -> Placement:
    """The device or sharding that the user means by `where`.

    A bare `PartitionSpec` is on the current mesh, or else on that of the array `beside` it.
    """
    if isinstance(where, Device):
        return where
    if isinstance(where, NamedSharding):
        return where.with_memory_kind(DEVICE_MEMORY)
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
        raise NoMeshError(
            f"{name}: there is no mesh for {where} to refer to.\n"
            "Set one with plax.set_mesh, or pass NamedSharding(mesh, spec)."
        )
    return NamedSharding(mesh, where)


def for_each_leaf(
    given: Any, tree: Any, name: str, is_entry: Callable[[Any], bool] = lambda x: x is None
) -> list[Any]:
    """The entry for each leaf of `tree` in `given`, a prefix of it. By default None is one too."""
    entries, structure = registry.flatten(given, is_entry)
    try:
        subtrees = structure.flatten_up_to(tree)
    except ValueError:
        raise ShardingError(
            f"{name}, of structure {structure}, does not match {registry.flatten(tree)[1]}.\n"
            "Give one for all, or a pytree with the same containers."
        ) from None
    pairs = zip(entries, subtrees, strict=True)
    return [entry for entry, subtree in pairs for _ in registry.flatten(subtree)[0]]


def as_seen_here(mesh: Mesh) -> Mesh:
    """`mesh`, with the types of the current mesh's axes if that has the same devices."""
    return options.mesh if options.mesh and are_same_devices(options.mesh, mesh) else mesh


def explicit_axes_here(mesh: Mesh) -> tuple[str, ...]:
    """The axes of `mesh` that types name."""
    mesh = as_seen_here(mesh)
    manual = manual_axis_names()
    if options.remove_size_one_mesh_axis_from_type:
        manual |= {name for name, size in mesh.shape_tuple if size == 1}
    return tuple(name for name in mesh.explicit_axes if name not in manual)


def _check_free(sharding: NamedSharding, name: str) -> None:
    """Raise if `sharding` names a mesh axis that a `shard_map` or a `vmap` around it has taken."""
    named, mapped = set(names_in(sharding.dims)), {x for x, given in options.mapped_axes if given}
    for taken, owner in ((manual_axis_names(), "manual"), (mapped, "the spmd_axis_name of a vmap")):
        if named & taken:
            raise ShardingError(
                f"{name}: {sharding.spec} names {sorted(named & taken)}, which is {owner} here.\n"
                "Leave it out: the array is a part along that axis already."
            )


def constrained(x: Array, sharding: NamedSharding, name: str, is_open: bool = False) -> Array:
    """`x` with this `sharding`: moved now if it is concrete, and otherwise constrained.

    If it `is_open`, the compiler may shard it further along automatic axes.
    """
    block_type(name, x.type, sharding.spec.dims, sharding.mesh.shape_tuple)
    _check_free(sharding, name)
    trace = current_trace()
    if None not in sharding.spec.dims and not (trace and trace.records([x])):
        return moved(x, sharding)
    if trace is not None:
        trace.note_mesh(sharding.mesh)
    explicit, params = explicit_axes_here(sharding.mesh), sharding.tape_params
    if not (explicit or sharding.spec.marks or x.type.sharding.explicit != WHOLE):
        return apply("sharding_constraint", x, **params)
    is_open = is_open and not manual_axis_names().issuperset(as_seen_here(sharding.mesh).auto_axes)
    marks = dict(sharding.spec.marks)
    return apply("reshard", x, **params, **marks, explicit=explicit, is_open=is_open)


def resharded(x: Array, sharding: NamedSharding, name: str) -> Array:
    """As `constrained`, for `reshard` and `out_sharding=`, which speak only of the axes named."""
    is_open = set(explicit_axes_here(sharding.mesh)).issuperset(names_in(sharding.dims))
    return constrained(x, sharding, name, is_open)


def constrained_further(x: Array, sharding: NamedSharding, name: str) -> Array:
    """As `constrained`, for `with_sharding_constraint`, which along automatic axes is a hint.

    A spec that names only such axes adds them to the type's own. Where they do not divide a
    dimension of a traced array, the compiler chooses.
    """
    mesh, dims = sharding.mesh, sharding.spec.dims
    automatic = set(as_seen_here(mesh).auto_axes)
    named = names_in((*dims, *dict(sharding.spec.marks).values()))
    if automatic and automatic.issuperset(named) and len(dims) <= x.ndim:
        merged: list[tuple[str, ...] | None] = []
        typed = x.type.with_sharding(x.type.sharding.within(mesh.shape_tuple)).dims
        for size, own, names in zip(x.shape, typed, (*dims, *[()] * x.ndim), strict=False):
            both = (*names_of(own), *(names or ()))
            is_uneven = is_traced(x) and size % math.prod(mesh.shape[name] for name in both)
            merged.append(names_of(own) or None if names is None or is_uneven else both)
        if spec_of(tuple(merged)).dims != dims:
            sharding = sharding.update(spec=spec_of(tuple(merged), sharding.spec.marks))
    return constrained(x, sharding, name)


_Constraint: TypeAlias = Callable[[Array, NamedSharding, str], Array]


def with_shardings(
    tree: Any, shardings: Any, name: str, root: str = "", how: _Constraint = constrained
) -> Any:
    """`tree`, with each leaf put where the prefix tree `shardings` says. None leaves one alone."""
    leaves, structure = registry.flatten(tree)
    names = leaf_names([(root or "the array", tree)])
    for i, given in enumerate(for_each_leaf(shardings, tree, name)):
        where = without_layout(given, name)
        # A reference keeps its own sharding, and the tangent of an integer has no elements.
        if where is not None and type(leaves[i]) is not Ref and not is_float0(leaves[i]):
            x = as_array(leaves[i], name, wide_kinds(leaves))
            leaves[i] = put_as_asked(x, where, name, f"{name}: {names[i]}", how)
    return structure.unflatten(leaves)


def put_as_asked(
    x: Array, where: Any, name: str, subject: str, how: _Constraint = constrained
) -> Array:
    """`x` on the devices and in the memory that the user means by `where`.

    Errors call the function `name`, and the array `subject`.
    """
    host_kind = host_kind_of(where)
    if isinstance(where, Space):
        return alias(in_memory(x, host_kind))
    placement = as_placement(where, name, x)
    if how is constrained:
        x = transferred(x, placement, subject)
    if host_kind is None or current_trace() is not None:
        return in_memory(put(x, placement, subject, how), host_kind)
    check_usable(x)
    if isinstance(placement, NamedSharding):
        block_type(subject, x.type, placement.spec.dims, placement.mesh.shape_tuple)
    return in_memory(x, host_kind, placement)


def put(x: Array, placement: Placement, name: str, how: _Constraint = constrained) -> Array:
    """`x` in `placement`. Inside a transform, its arguments decide on which device it runs."""
    if isinstance(placement, NamedSharding):
        return how(x, placement, name)
    if how is constrained_further and any(is_given for _, is_given in options.mapped_axes):
        raise ShardingError(
            f"{name}: a vmap with spmd_axis_name shards it over a mesh, but {placement} is one "
            "device.\nPass a NamedSharding, or a PartitionSpec under plax.set_mesh."
        )
    trace = current_trace()
    if (tracer := tracer_of(x)) is not None and trace is not None:
        trace.check_visible(tracer)
        return alias(x)
    return moved(x, placement)


def transferred(x: Array, placement: Placement, name: str) -> Array:
    """The traced `x` on the devices of `placement`, if its tape spans others and is not compiled.

    That is so under derivatives alone. In any other case, this gives `x`.
    """
    trace = current_trace()
    if trace is None or not is_traced(x):
        return x
    stack = list(trace.stack())
    if any(outer.kind is not Kind.DERIVATIVE for outer in stack):
        return x
    met = [placement_of(origin.array) for outer in stack for origin in outer.origins.values()]
    met += [replicated(mesh) for outer in stack if (mesh := outer.findings.mesh)]
    wanted = as_sharding(placement).device_list
    if all(as_sharding(place).device_list == wanted for place in met if place):
        return x
    if isinstance(placement, NamedSharding):
        block_type(name, x.type, placement.dims, placement.mesh.shape_tuple)
    target = from_host(np.broadcast_to(False, x.shape), False, placement)  # it takes no memory
    return apply("transfer", x, target)


def moved(x: Array, placement: Placement) -> Array:
    """The concrete array `x`, transferred to `placement`."""
    check_usable(x)
    source = placement_of(x)
    if isinstance(source, NamedSharding) and has_buffer(x):
        if isinstance(placement, NamedSharding) and are_same_devices(placement.mesh, source.mesh):
            x = x if have_same_blocks(source, placement) else _exchanged(x, source, placement)
        elif not source.is_fully_addressable:  # every process needs what only others may have
            x = _exchanged(x, source, replicated(source.mesh))
    return from_buffer(to_buffer(x, placement), x.type, x.weak_type, placement)


def _exchanged(x: Array, source: NamedSharding, target: NamedSharding) -> Array:
    """`x`, taken by a program from one sharding to another on the same devices."""
    mesh = target.mesh
    x = from_buffer(to_buffer(x, source), x.type, x.weak_type, source.update(mesh=mesh))
    params = {**target.tape_params, **dict(target.spec.marks), "explicit": mesh.explicit_axes}
    (result,) = execute(PRIMITIVES["reshard"], [x], params)
    return from_buffer(to_buffer(result, result.device), x.type, x.weak_type, target)


def sharded_like(derivatives: Sequence[Array], models: Sequence[Array]) -> list[Array]:
    """Each of the `derivatives`, sharded as its model is along automatic axes too."""
    if manual_axis_names():
        return list(derivatives)
    trace = current_trace()
    meshes = [options.mesh, *(outer.findings.mesh for outer in trace.stack())] if trace else []
    is_automatic = any(mesh.auto_axes for mesh in meshes if mesh)

    def one(x: Array, model: Array) -> Array:
        sharding = placement_of(model)
        if not isinstance(sharding, NamedSharding):
            return apply("shard_like", x, model) if is_automatic and is_traced(model) else x
        if is_traced(x) and not sharding.mesh.auto_axes:
            return x
        spec = sharding.spec
        spec = spec.update(unreduced=spec.reduced, reduced=spec.unreduced)
        return constrained(x, sharding.update(spec=spec) if spec.marks else sharding, "grad")

    return list(map(one, derivatives, models))
