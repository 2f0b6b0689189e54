"""Mapping a function over devices: `shard_map` on a mesh of one axis, with blocks of size one."""

import functools
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

from lowering.runtime import buffers
from lowering.runtime.client import Device
from lowering.runtime.mesh import Mesh
from lowering.runtime.partition_spec import PartitionSpec
from lowering.runtime.pytrees import registry
from lowering.runtime.sharding import NamedSharding
from plax._base.options import options
from plax._base.tracebacks import public
from plax._core.array import Array, from_buffer, is_traced, placement_of
from plax._core.buffers import to_buffer
from plax._core.coercion import as_array
from plax._core.named_axes import axis_name_of, manual_axis_names
from plax._core.references import Ref
from plax._core.static_arguments import as_ints
from plax._core.trace import current_trace
from plax._sharding import devices as platforms
from plax._sharding.constraints import constrained, moved
from plax._staging.functions import check_callable, leaf_names, wrapping
from plax._staging.traced import is_float0
from plax._transforms.jit.jit import Jitted, jit
from plax._transforms.jit.stages import Recorded
from plax._transforms.mapped_axes import AxisTree, checked_axis
from plax._transforms.shard_map import shard_map
from plax._transforms.vmap import vmap
from plax.errors import ArgumentError, ShapeError, ShardingError
from plax.tree_util import tree_map
from txpr.lists import chosen, merge, others


def _along(mesh: Mesh, axis: int | None) -> NamedSharding:
    """The sharding of an array whose `axis`, if it has one, is mapped over `mesh`."""
    dims = () if axis is None else (*[None] * axis, *mesh.axis_names)
    return NamedSharding(mesh, PartitionSpec(*dims))


def _resized(x: Array, axis: int, sizes: Sequence[int], dropped: int) -> Array:
    """`x` reshaped, with `sizes` in place of `dropped` axes from `axis` on."""
    return x.reshape((*x.shape[:axis], *sizes, *x.shape[axis + dropped :]))


def _without_axis(block: Array | Ref, axis: int) -> Any:
    """The one slice that a device's `block` has along `axis`."""
    if isinstance(block, Ref):
        return block.at[(*[slice(None)] * axis, 0)]
    return _resized(block, axis, (), 1)


def _over_mesh(
    fun: Callable[..., Any],
    leaves: Sequence[Array],
    axes: Sequence[int | None],
    out_axes: AxisTree,
    mesh: Mesh,
) -> Any:
    """`fun` of one slice of the `leaves` on each device, with its results stacked."""
    structure: Any = None
    wanted: list[int | None] = []

    def on_device(*blocks: Array) -> tuple[list[Array], list[Array]]:
        nonlocal structure, wanted
        pairs = zip(blocks, axes, strict=True)
        result = fun(*(x if axis is None else _without_axis(x, axis) for x, axis in pairs))
        outputs, structure = registry.flatten(result)
        wanted = out_axes.for_leaves(result, "the result")
        arrays = [y if is_float0(y) else as_array(y, "pmap") for y in outputs]
        is_mapped = [axis is not None for axis in wanted]
        stacked = [_resized(y, 0, (1,), 0) for y in chosen(arrays, is_mapped)]
        return stacked, others(arrays, is_mapped)

    def placed(y: Array, axis: int | None) -> Array:
        if not axis:
            return y
        axis = checked_axis(axis, y.ndim, "out_axes", "a result", "pmap")
        order = (*range(1, axis + 1), 0, *range(axis + 1, y.ndim))
        y = y.transpose(order)
        return y if is_float0(y) else constrained(y, _along(mesh, axis), "pmap")

    stacked, shared = shard_map(
        wrapping(fun, on_device),
        mesh=mesh,
        in_specs=tuple(_along(mesh, axis).spec for axis in axes),
        out_specs=(_along(mesh, 0).spec, PartitionSpec()),
        check_vma=False,
    )(*leaves)
    results = merge([axis is not None for axis in wanted], stacked, shared)
    return structure.unflatten(map(placed, results, wanted))


class _Call:
    """The arguments of one call, taken apart into static values and leaves with their axes."""

    def __init__(
        self, args: Sequence[Any], kwargs: dict[str, Any], static: Sequence[int], in_axes: Any
    ) -> None:
        if max(static, default=-1) >= len(args):
            raise ArgumentError(
                f"pmap: static_broadcasted_argnums is {static}, but the call has {len(args)} "
                "positional arguments.\nPass the static ones by position."
            )
        self._args, self._is_static = args, [i in static for i in range(len(args))]
        if isinstance(in_axes, tuple | list):
            in_axes = tuple(axes for i, axes in enumerate(in_axes) if i not in static)
        self._tree = tuple(others(args, self._is_static)), kwargs
        self.leaves, self._structure = registry.flatten(self._tree)
        given = AxisTree("in_axes", in_axes, "pmap").for_leaves(self._tree[0], "the arguments")
        given += [0] * (len(self.leaves) - len(given))
        self.axes = [
            axis if axis is None else checked_axis(axis, _rank(x), "in_axes", "an argument", "pmap")
            for x, axis in zip(self.leaves, given, strict=True)
        ]

    def size(self, stated: int | None) -> int:
        """The size that the mapped axes share."""
        pairs = list(zip(self.leaves, self.axes, strict=True))
        sizes = {x.shape[axis] for x, axis in pairs if axis is not None}
        if not sizes:
            raise ArgumentError("pmap: in_axes maps no array, so there is no size to go by.")
        if len(sizes | {stated} - {None}) > 1:
            names = leaf_names([("args", self._tree[0]), *self._tree[1].items()])
            listed = [] if stated is None else [f"{stated} for axis_size"]
            for name, (x, axis) in zip(names, pairs, strict=True):
                listed += [] if axis is None else [f"{x.shape[axis]} for {name}"]
            raise ShapeError(f"pmap: the mapped axes must have one size, got {', '.join(listed)}.")
        size: int = sizes.pop()
        return size

    def apply(self, fun: Callable[..., Any], leaves: Iterable[Any]) -> Any:
        """Call `fun` with the static values, and `leaves` in place of the call's own."""
        args, kwargs = self._structure.unflatten(leaves)
        return fun(*merge(self._is_static, chosen(self._args, self._is_static), args), **kwargs)


def _rank(x: Any) -> int:
    return len(getattr(x, "shape", ()))


def _on_mesh(x: Any, axis: int | None, mesh: Mesh) -> Any:
    """`x`, moved to `mesh` if it is committed to other devices."""
    if type(x) is not Array or is_traced(x) or (placement := placement_of(x)) is None:
        return x
    return x if getattr(placement, "mesh", None) is mesh else moved(x, _along(mesh, axis))


def _mesh_for(size: int, name: str, devices: Sequence[Device], are_given: bool) -> Mesh:
    """A mesh with the first `size` of the `devices` of each process."""
    by_process: dict[int, list[Device]] = {}
    for device in devices:
        by_process.setdefault(device.process_index, []).append(device)
    fewest = min(map(len, by_process.values()))
    if not 0 < size <= fewest:
        raise ShardingError(
            f"pmap: needs a device for each of {size} slices, and has {fewest}.\n"
            "Use vmap for a larger axis. On a CPU, PLAX_CPU_DEVICES sets the number of devices."
        )
    taken = [device for own in by_process.values() for device in own[:size]]
    return Mesh(sorted(taken, key=devices.index) if are_given else taken, name)


def _regrouped(x: Array, mesh: Mesh) -> Array:
    """The array on `mesh` that has the blocks of `x` on this process's devices, not copied."""
    old = x.sharding
    assert isinstance(old, NamedSharding)
    new = NamedSharding(mesh, old.spec)
    sizes = zip(old.shard_shape(x.shape), new.shard_counts(x.ndim), strict=True)
    type = x.type.with_shape(size * count for size, count in sizes)
    blocks = buffers.blocks_of(to_buffer(x, old), old)
    return from_buffer(buffers.of_blocks(blocks, type, new), type, x.weak_type, new)


def _across_processes(jitted: Jitted, call: _Call, mesh: Mesh) -> Any:
    """Run on this process's slices together with the others', and give its own of the result."""
    if current_trace() is not None:
        raise ShardingError(
            "pmap: cannot be transformed where it maps over several processes.\n"
            "Put the transform inside it, or use plax.shard_map."
        )
    local = Mesh(mesh.local_devices, mesh.axis_names)
    leaves = [
        _regrouped(moved(as_array(x, "pmap"), _along(local, axis)), mesh)
        for x, axis in zip(call.leaves, call.axes, strict=True)
    ]
    return tree_map(lambda y: _regrouped(y, local), call.apply(jitted, leaves))


@public
def pmap(
    fun: Callable[..., Any],
    axis_name: Hashable | None = None,
    *,
    in_axes: Any = 0,
    out_axes: Any = 0,
    static_broadcasted_argnums: int | Iterable[int] = (),
    devices: Sequence[Device] | None = None,
    backend: str | None = None,
    axis_size: int | None = None,
    donate_argnums: int | Iterable[int] = (),
) -> Callable[..., Any]:
    """Compile a function, and run it on several devices at once, each with one slice of the input.

    It is `jit` of a `shard_map`, which can do more. Inside another `pmap` or a `shard_map`, whose
    devices are taken, it maps on each device as `vmap` does. In a group of processes, each passes
    and gets the slices of its own devices, and collectives reach those of all.

    Args:
        fun: The function of one slice, which lacks the mapped axis.
        axis_name: The name by which collectives in `fun`, such as `lax.psum`, refer to the axis.
        in_axes: The axis to map: an int for all positional arguments, or a pytree prefix of them.
            None gives each device the whole. Keyword arguments are mapped along axis 0.
        out_axes: Likewise, where the mapped axis goes in the result. None is for a result that is
            the same on all devices.
        static_broadcasted_argnums: The positions of arguments that stay Python values, as in `jit`.
        devices: The devices, of which the first are taken. There must be one for each slice.
        backend: The platform whose devices to take, if `devices` is None.
        axis_size: The number of slices that there must be in all processes, if it is given.
        donate_argnums: The positions of arguments that give their memory to the results.

    Returns:
        A function of whole arrays, whose results are sharded along their mapped axes. It has the
        methods `trace` and `lower` of a jitted function.

    Examples:
        >>> import plax, plax.numpy as np
        >>> share = plax.pmap(lambda x: x / plax.lax.psum(x, "i"), axis_name="i")
        >>> print(share(np.array([1.0, 3.0])))
        [0.25 0.75]
    """
    check_callable(fun, "pmap")
    static = as_ints(static_broadcasted_argnums, "pmap: static_broadcasted_argnums")
    outs = AxisTree("out_axes", out_axes, "pmap")
    AxisTree("in_axes", in_axes, "pmap")  # which refuses a wrong one at once
    name = "pmap" if axis_name is None else axis_name_of(axis_name)

    donated = as_ints(donate_argnums, "pmap: donate_argnums")
    if devices is not None and not len(devices):
        raise ArgumentError("pmap: devices is empty.\nPass None for all that there are.")

    @functools.cache
    def mesh_of_size(size: int) -> Mesh:
        found = platforms.devices(backend) if devices is None else list(devices)
        return _mesh_for(size, name, found, devices is not None)

    @functools.cache
    def jitted_for(mesh: Mesh | None) -> Jitted:
        """The function of whole arrays on `mesh`, or with None, for use on one device of a mesh."""

        def traced(*args: Any, **kwargs: Any) -> Any:
            call = _Call(args, kwargs, static, in_axes)
            of_leaves, size = wrapping(fun, lambda *x: call.apply(fun, x)), call.size(axis_size)
            if mesh is None:
                return vmap(of_leaves, tuple(call.axes), out_axes, axis_name, size)(*call.leaves)
            return _over_mesh(of_leaves, call.leaves, call.axes, outs, mesh)

        return jit(wrapping(fun, traced), static_argnums=static, donate_argnums=donated)

    latest: Jitted | None = None

    def pmapped(*args: Any, **kwargs: Any) -> Any:
        nonlocal latest
        if latest is not None and current_trace() is None:
            # Arguments like those of an earlier run need no checking, and are where they belong.
            _, runner, arrays = latest._fast_path.find(args, kwargs)
            if runner is not None:
                return runner.run(arrays)
        if manual_axis_names():
            return jitted_for(None)(*args, **kwargs)
        call = _Call(args, kwargs, static, in_axes)
        mesh = mesh_of_size(call.size(None))
        with options.changed(mesh=None):
            if len(mesh.local_devices) < mesh.size:
                return _across_processes(jitted_for(mesh), call, mesh)
            latest, pairs = jitted_for(mesh), zip(call.leaves, call.axes, strict=True)
            return call.apply(latest, [_on_mesh(x, axis, mesh) for x, axis in pairs])

    def trace(*args: Any, **kwargs: Any) -> Recorded:
        mesh = mesh_of_size(_Call(args, kwargs, static, in_axes).size(None))
        if len(mesh.local_devices) < mesh.size:
            raise ShardingError(
                "pmap: has no stages where it maps over several processes.\nUse plax.shard_map."
            )
        with options.changed(mesh=None):
            return jitted_for(mesh).trace(*args, **kwargs)

    result: Any = wrapping(fun, public(pmapped))
    result.trace = public(trace)
    result.lower = public(lambda *args, **kwargs: trace(*args, **kwargs).lower())
    return result  # type: ignore[no-any-return]
