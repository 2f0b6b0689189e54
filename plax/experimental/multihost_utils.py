"""Exchanging values between the processes of a group. All must make the same calls."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from lowering.runtime import processes
from lowering.runtime.mesh import Mesh
from lowering.runtime.partition_spec import PartitionSpec
from lowering.runtime.pytrees import registry
from lowering.runtime.sharding import NamedSharding, replicated
from plax._base.tracebacks import public
from plax._core.array import Array, from_host, placement_of
from plax._core.buffers import to_host
from plax._core.coercion import as_array
from plax._core.eager import execute
from plax._sharding.constraints import for_each_leaf, moved, put
from plax._sharding.devices import local_devices, process_indices
from plax._sharding.shards import (
    local_part,
    make_array_from_callback,
    make_array_from_process_local_data,
    sharding_of,
)
from plax.errors import ArgumentError, CheckError
from txpr.primitive import PRIMITIVES
from txpr.types import GENERATORS, NDArray

__all__ = [
    "assert_equal",
    "broadcast_one_to_all",
    "global_array_to_host_local_array",
    "host_local_array_to_global_array",
    "process_allgather",
    "sync_global_devices",
]


@functools.cache
def _by_process() -> NamedSharding:
    mesh = Mesh([local_devices(i)[0] for i in process_indices()], "process")
    return NamedSharding(mesh, PartitionSpec("process"))


def _stacked_over_processes(own: NDArray) -> Array:
    """A global array whose row `i` is what process `i` passes as `own`."""
    shape = (processes.process_count(), *own.shape)
    return make_array_from_callback(shape, _by_process(), lambda index: from_host(own[None]))


def _gathered_to_host(x: Array) -> NDArray:
    placement = placement_of(x)
    return to_host(
        moved(x, replicated(placement.mesh)) if isinstance(placement, NamedSharding) else x
    )


def _as_result(contents: NDArray) -> Any:
    """A NumPy copy of `contents`, or a plax array if they are random keys."""
    return from_host(contents) if contents.dtype in GENERATORS else np.array(contents)


def _flatten_alike(name: str, tree: Any) -> tuple[list[Array], Any]:
    """The arrays and structure of `tree`, which must have the same types in every process.

    A collective on arrays of different sizes would abort, or mix up their bytes.
    """
    leaves, structure = registry.flatten(tree)
    arrays = [as_array(x, name) for x in leaves]
    found = processes.share(name, str(structure.unflatten([x.type for x in arrays])))
    for i, other in enumerate(found):
        if other != found[0]:
            raise ArgumentError(
                f"{name}: process 0 gives {found[0]:.200}, but process {i} {other:.200}.\n"
                "All must give the same structure, shapes and dtypes."
            )
    return arrays, structure


def _gathered(x: Array, tiled: bool) -> NDArray:
    if not sharding_of(x).is_fully_addressable:
        return _gathered_to_host(x)
    rows = _gathered_to_host(_stacked_over_processes(to_host(x)))
    return np.concatenate(rows) if tiled and x.ndim else rows


@public
def sync_global_devices(name: str) -> None:
    """Wait until every process has reached this call. It does not wait for the devices' work.

    Args:
        name: A label for this barrier, which must be the same in all of them.
    """
    processes.barrier(str(name))


@public
def process_allgather(in_tree: Any, tiled: bool = False) -> Any:
    """Give every process the values of all the processes.

    Args:
        in_tree: A pytree of arrays, with the same structure, shapes and dtypes in every process.
        tiled: Whether to concatenate the values along their first axis, and not stack them along a
            new one. Scalars are stacked in any case.

    Returns:
        A pytree of NumPy arrays, with the processes' values in their order. A leaf that is already
        sharded over the processes comes back whole, in its own shape.
    """
    arrays, structure = _flatten_alike("process_allgather", in_tree)
    return structure.unflatten([_as_result(_gathered(x, tiled)) for x in arrays])


@public
def broadcast_one_to_all(in_tree: Any, is_source: bool | None = None) -> Any:
    """Give every process the values of one process.

    Args:
        in_tree: A pytree of arrays, with the same structure, shapes and dtypes in every process.
            Only the source's values are used.
        is_source: Whether this process is the source, which must be true in exactly one. None
            chooses process 0.

    Returns:
        The source's pytree as NumPy arrays, bit for bit.
    """
    name = "broadcast_one_to_all"
    arrays, structure = _flatten_alike(name, in_tree)
    is_source = processes.process_index() == 0 if is_source is None else bool(is_source)
    sources = [i for i, x in enumerate(processes.share(name, "yes" if is_source else "")) if x]
    if len(sources) != 1:
        raise ArgumentError(f"{name}: is_source must hold in one process, but does in {sources}.")

    def one(x: Array) -> Any:
        own = np.ascontiguousarray(to_host(x)).reshape(-1).view(np.uint8)
        # A sum of bytes, to which the others add zeros, is exact for every dtype.
        rows = _stacked_over_processes(own if is_source else np.zeros_like(own))
        (total,) = execute(PRIMITIVES["reduce_sum"], [rows], {"axes": (0,)})
        return _as_result(_gathered_to_host(total).view(x.dtype).reshape(x.shape))

    return structure.unflatten(map(one, arrays))


@public
def assert_equal(in_tree: Any, fail_message: str = "") -> None:
    """Raise `CheckError` in every process unless all of them pass equal values.

    Args:
        in_tree: A pytree of arrays, with the same structure, shapes and dtypes in every process.
            NaNs count as equal.
        fail_message: Text to add to the error.
    """
    for x in _flatten_alike("assert_equal", in_tree)[0]:
        first, *others = rows = _gathered_to_host(_stacked_over_processes(to_host(x)))
        if not all(np.array_equal(first, row, equal_nan=x.type.is_inexact) for row in others):
            raise CheckError(
                f"assert_equal: the processes differ. {fail_message}\nIn their order: {rows}"
            )


def _shardings(name: str, tree: Any, mesh: Mesh, pspecs: Any) -> Sequence[NamedSharding]:
    specs = for_each_leaf(pspecs, tree, f"{name}: pspecs")
    return [NamedSharding(mesh, PartitionSpec() if x is None else x) for x in specs]


@public
def host_local_array_to_global_array(local_inputs: Any, global_mesh: Mesh, pspecs: Any) -> Any:
    """Assemble global arrays from the part that each process has, such as its share of a batch.

    This is `plax.make_array_from_process_local_data` for each leaf.

    Args:
        local_inputs: A pytree of this process's parts.
        global_mesh: A mesh of the devices of all the processes.
        pspecs: The `PartitionSpec` of each global array, as a pytree in which one may stand for a
            whole subtree. None means replicated.

    Returns:
        A pytree of global arrays with those shardings.
    """
    leaves, structure = registry.flatten(local_inputs)
    shardings = _shardings("host_local_array_to_global_array", local_inputs, global_mesh, pspecs)
    return structure.unflatten(map(make_array_from_process_local_data, shardings, leaves))


@public
def global_array_to_host_local_array(global_inputs: Any, global_mesh: Mesh, pspecs: Any) -> Any:
    """Take this process's part of global arrays. It undoes `host_local_array_to_global_array`.

    Args:
        global_inputs: A pytree of global arrays. They are resharded first if need be.
        global_mesh: A mesh of the devices of all the processes.
        pspecs: The `PartitionSpec` of each global array, as a pytree in which one may stand for a
            whole subtree. None means replicated.

    Returns:
        A pytree of arrays, each joined from the shards that this process holds.
    """
    name = "global_array_to_host_local_array"
    leaves, structure = registry.flatten(global_inputs)
    pairs = zip(leaves, _shardings(name, global_inputs, global_mesh, pspecs), strict=True)

    def own_part(x: Any, sharding: Any) -> Array:
        if type(x) is Array and x.sharding.is_fully_addressable:  # it is this process's already
            return x
        return local_part(put(as_array(x, name), sharding, name))

    return structure.unflatten([own_part(*pair) for pair in pairs])
