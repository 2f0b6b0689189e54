"""The memory of a concrete array: moving it between host and devices, waiting, and deleting."""

from collections.abc import Iterable

import numpy as np

from lowering import transfer
from lowering.runtime import buffers
from lowering.runtime.client import Device, default_device
from lowering.runtime.failures import explain
from lowering.runtime.mesh import Mesh, refining
from lowering.runtime.partition_spec import spec_of
from lowering.runtime.sharding import NamedSharding, Placement, as_sharding
from plax._core.array import (
    Array,
    Deletion,
    alias,
    from_buffer,
    from_host,
    is_only_on_device,
    type_at,
)
from plax._core.transfer_guard import check_transfer, is_guarded
from plax.errors import ArgumentError, DeletedArrayError, ShardingError
from txpr.source import user_source
from txpr.types import NDArray

# From this size on, an accelerator makes an array of one number by itself. Sending a smaller one
# takes less time than compiling the program for that.
_MIN_FILLED_BYTES = 2**26


def check_usable(x: Array) -> None:
    """Raise if `x` is traced or deleted, and so has no elements to compute with."""
    if x._tracer is not None:
        raise x._tracer.trace.escaped(x._tracer.value)
    if not x.is_deleted():
        return
    cause = "its memory was donated to a jitted function"
    if x._deletion is not None:
        source, function = x._deletion
        where = f" at {source}" if source else ""
        if function is None:
            message = f"this {x.type} has been deleted by its delete(){where}."
            raise DeletedArrayError(message) from None
        cause = f"it was donated to {function}{where}"
    raise DeletedArrayError(
        f"this {x.type} has been deleted: {cause}.\n"
        "Use the function's result in its place, pass a copy, or drop donate_argnums."
    ) from None


def to_host(x: Array) -> NDArray:
    """The elements of `x`, which must not be written to."""
    if x._host is not None:
        return x._host
    if x._literal is not None:
        return x._literal.to_numpy()
    contents = peek(x)
    # An array that has no placement and is on the host is computed with by NumPy. jaxlib itself
    # keeps what it has fetched from an accelerator.
    if x._placement is not None or default_device().platform == "cpu":
        x._host = contents
    return contents


def peek(x: Array) -> NDArray:
    """As `to_host`, but `x` does not keep a second copy of its elements alive."""
    if x._host is not None or x._literal is not None:
        return to_host(x)
    check_usable(x)
    if is_guarded() and x.device.platform != "cpu":
        check_transfer("device_to_host", str(x.type))
    return buffers.get(x._buffer, x.type, x.device)


def to_buffer(x: Array, placement: Placement) -> buffers.Buffer:
    """The elements of `x` at `placement`. If that is its own, they are sent only once."""
    own = x._placement or default_device()
    if placement is not own and not have_same_blocks(placement, own):
        return copy_of_buffer(x, placement)
    if x._buffer is None:
        if x._offloaded_to:
            return _sent(x, placement)
        x._buffer = _sent(x, placement)
    return x._buffer


def have_same_blocks(a: Placement, b: Placement) -> bool:
    """Whether one buffer serves for an array at either placement."""
    if isinstance(a, NamedSharding) and isinstance(b, NamedSharding):
        return a.of_buffer == b.of_buffer and a.spec.unreduced == b.spec.unreduced
    return a == b


def is_unreduced(placement: Placement) -> bool:
    """Whether a buffer at `placement` is a stack of terms, and so has more dimensions."""
    return isinstance(placement, NamedSharding) and bool(placement.spec.unreduced)


def copy_of_buffer(x: Array, placement: Placement | None = None) -> buffers.Buffer:
    """A new buffer with the elements of `x`, at `placement` or else at its own."""
    own = x.device
    placement = placement or own
    has_terms = is_unreduced(own) or is_unreduced(placement)
    if x._buffer is not None and own.platform != "cpu" and not has_terms:
        check_usable(x)
        if (copy := transfer.copied(x._buffer, x.type, own, placement)) is not None:
            return copy
    if x._buffer is not None and isinstance(own, NamedSharding) and placement == own:
        return buffers.put_blocks(buffers.get_blocks(x._buffer, x.type), x.type, own)
    return _sent(x, placement)


def _sent(x: Array, placement: Placement) -> buffers.Buffer:
    """A new buffer from what the host has of `x`."""
    if x._literal is None or placement.platform == "cpu" or x.nbytes < _MIN_FILLED_BYTES:
        return buffers.put(to_host(x), placement)
    filled = None if is_unreduced(placement) else transfer.filled(x._literal, placement)
    return buffers.put(to_host(x), placement) if filled is None else filled


def copies_of_blocks(x: Array) -> list[Array]:
    """The part of `x` on each device of this process. They outlive a donation of `x`."""
    own = x.device
    if isinstance(own, Device):
        if x._buffer is None:
            return [with_placement(x, own)]
        return [from_buffer(copy_of_buffer(x), x.type, x._weak, own)]
    buffer, devices = to_buffer(x, own), own.mesh.local_devices
    if own.platform == "cpu" or is_unreduced(own):
        parts = zip(buffers.get_blocks(buffer, x.type), devices, strict=True)
        return [from_host(np.array(part), x._weak, device) for part, device in parts]
    type = x.type.with_shape(own.shard_shape(x.shape))
    return [
        from_buffer(buffers.copy(block, type, device), type, x._weak, device)
        for block, device in zip(buffers.blocks_of(buffer, own), devices, strict=True)
    ]


def separate_copy(x: Array) -> Array:
    """An equal array that outlives the donation of `x`, and any assignment to it."""
    if x._tracer is None:
        check_usable(x)
    if x._buffer is None:  # the alias will get a buffer of its own
        return alias(x)
    return from_buffer(copy_of_buffer(x), x.type, x._weak, x._placement)


def with_placement(x: Array, placement: Placement) -> Array:
    """The array `x` at `placement`. Unless it has a buffer, it is sent only when it is needed."""
    if x._buffer is not None:
        return from_buffer(to_buffer(x, placement), x.type, x._weak, placement)
    placed = alias(x)
    placed.type, placed._placement = type_at(x.type, placement), placement
    placed._recipe = placed._offloaded_to = None
    if x._literal is not None:
        placed._literal = x._literal.of_type(x.type.plain)
    return placed


def beside(x: Array, model: Array) -> Array:
    """`x` on the devices of `model`, if that has any. With its shape, it is sharded alike."""
    if (placement := model._placement) is None:
        return alias(x)
    if x._placement and as_sharding(x._placement).device_list == as_sharding(placement).device_list:
        return alias(x)
    if isinstance(placement, NamedSharding):
        dims = placement.dims if x.shape == model.shape else ()
        placement = NamedSharding(placement.mesh, spec_of(dims))
    return with_placement(x, placement)


def in_memory(x: Array, host_kind: str | None, placement: Placement | None = None) -> Array:
    """`x` in a kind of the host's memory, or for None in that of its devices.

    A concrete array that goes to the host may be given a new `placement`, and visits no device.
    """
    if x._tracer is None and host_kind is not None:
        if x._buffer is not None and not as_sharding(x.device).is_fully_addressable:
            raise ShardingError(
                f"cannot put this {x.type} in {host_kind} memory, as other processes hold parts "
                "of it.\nLeave it on its devices, or offload its addressable_shards."
            )
        x = from_host(peek(x), x._weak, placement or x._placement)
    elif x._offloaded_to != host_kind:
        x = alias(x)
    x._offloaded_to = host_kind
    return x


def prepare_donation(x: Array, buffer: buffers.Buffer) -> None:
    """Drop the host's view of `buffer`, as XLA does not overwrite memory that has one."""
    if x._buffer is buffer:
        x._host = x._literal = None


def mark_deleted(arrays: Iterable[Array], deletion: Deletion) -> None:
    for x in arrays:
        x._deletion = deletion
        x._host = x._literal = x._buffer = None


def delete(x: Array) -> None:
    """Give up the array's memory. Using the array afterwards is an error."""
    if x._tracer is None and not x.is_deleted():
        mark_deleted([x], Deletion(user_source()))


def explain_for(arrays: Iterable[Array], error: BaseException) -> None:
    """Raise a plainer error, if there is one, in place of what XLA has raised for `arrays`."""
    if isinstance(error, RuntimeError | ValueError):
        for x in arrays:
            check_usable(x)
    explain(error)


def unsafe_buffer_pointer(x: Array) -> int:
    """The address of the elements on their one device. It holds only while the array lives."""
    if x._offloaded_to:
        return to_host(x).ctypes.data
    address: int = to_buffer(x, x.device).unsafe_buffer_pointer()
    return address


def copy_to_host_async(x: Array) -> None:
    """Start copying from an accelerator, so that a later conversion to NumPy waits less."""
    check_usable(x)
    if is_only_on_device(x) and isinstance(x.device, Device) and x.device.platform != "cpu":
        buffers.start_get(x._buffer)


def devices(x: Array) -> set[Device]:
    """The devices that hold this array."""
    placement = x.device
    return {placement} if isinstance(placement, Device) else placement.device_set


def check_move(x: Array, to: set[Device]) -> None:
    """Tell the transfer guard if `x` has a buffer, on other devices than `to`."""
    if x._buffer is not None and devices(x) != to:
        check_transfer("device_to_device", str(x.type))


def check_moves(arguments: Iterable[Array], where: Device | Mesh | None) -> None:
    """`check_move` for the arguments of a program that runs at `where`."""
    if where is not None:
        for x in arguments:
            check_move(x, set(where.device_list) if isinstance(where, Mesh) else {where})


def are_same_devices(a: Device | Mesh, b: Device | Mesh) -> bool:
    """Whether `a` and `b` are one device, or meshes that differ at most in their axis types."""
    if isinstance(a, Mesh) and isinstance(b, Mesh):
        return a.without_axis_types is b.without_axis_types
    return a is b


def common_device_or_mesh(arrays: Iterable[Array]) -> Device | Mesh | None:
    """The one device on which the user has put any of `arrays`, or a mesh for all; else None."""
    common: Device | Mesh | None = None
    for x in arrays:
        if (placement := x._placement) is not None:
            own = placement if isinstance(placement, Device) else placement.mesh
            if common is None:
                common = own
            elif own is not common and not are_same_devices(own, common):
                if (finer := refining(common, own)) is not None:
                    common = finer
                    continue
                are_devices = isinstance(own, Device) and isinstance(common, Device)
                raise (ArgumentError if are_devices else ShardingError)(
                    f"the arguments are on different {'devices' if are_devices else 'meshes'}: "
                    f"{common}, {own}.\nMove them to one with plax.device_put."
                )
    return common
