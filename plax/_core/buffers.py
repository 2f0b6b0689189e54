"""Moving the contents of an array between the host and devices."""

from collections.abc import Iterable

import numpy as np

from lowering.runtime import buffers
from lowering.runtime.client import Device, default_device
from lowering.runtime.mesh import Mesh
from lowering.runtime.sharding import NamedSharding, Placement
from plax._core.array import Array, Donated, alias
from plax.errors import ArgumentError, DeletedArrayError, ShardingError
from txpr.types import NDArray
from txpr.values import Literal


def check_usable(x: Array) -> None:
    """Raise unless `x` has contents."""
    if x._trace is not None:
        raise x._trace.escaped(x)
    if not x.is_deleted():
        return
    when = "its memory was donated to a jitted function"
    if type(x._data) is Donated:
        function, source = x._data
        where = f" at {source}" if source else ""
        if not function:
            message = f"this {x._type} has been deleted by its delete(){where}."
            raise DeletedArrayError(message) from None
        when = f"it was donated to {function}{where}"
    raise DeletedArrayError(
        f"this {x._type} has been deleted: {when}.\n"
        "Use the function's result in its place, pass a copy, or drop donate_argnums."
    ) from None


def to_host(x: Array) -> NDArray:
    """The contents of `x`, which must not be written to."""
    data = x._data
    if type(data) is np.ndarray:
        return data
    if type(data) is Literal and x._trace is None:
        return data.to_numpy()
    check_usable(x)
    contents = x._data = buffers.get(x._buffer, x._type, x.device)
    return contents


def to_buffer(x: Array, place: Placement) -> buffers.Buffer:
    own = x._device or default_device()
    if place is not own and place != own:
        return buffers.put(to_host(x), place)
    if x._buffer is None:
        x._buffer = buffers.put(to_host(x), place)
    return x._buffer


def copy_of_buffer(x: Array) -> buffers.Buffer:
    if isinstance(x._device, NamedSharding):
        return buffers.put_blocks(buffers.get_blocks(x._buffer, x._type), x._type, x._device)
    return buffers.put(to_host(x), x.device)


def is_same_site(a: Device | Mesh, b: Device | Mesh) -> bool:
    """Meshes that differ only in the types of their axes are one site."""
    return getattr(a, "without_axis_types", a) is getattr(b, "without_axis_types", b)


def common_site(arrays: Iterable[Array]) -> Device | Mesh | None:
    """The device or the mesh on which any of `arrays` has been put, or None if none has."""
    site: Device | Mesh | None = None
    for x in arrays:
        if (place := x._device) is not None:
            own = place if type(place) is Device else place.mesh  # type: ignore[union-attr]
            if site is None:
                site = own
            elif own is not site and not is_same_site(own, site):
                are_devices = isinstance(own, Device) and isinstance(site, Device)
                raise (ArgumentError if are_devices else ShardingError)(
                    f"the arguments are on different {'devices' if are_devices else 'meshes'}: "
                    f"{site}, {own}.\nMove them to one with plax.device_put."
                )
    return site


def separate_copy(x: Array) -> Array:
    """An equal array that outlives the donation of `x`, and any assignment to it."""
    if x._trace is None:
        check_usable(x)
    if x._buffer is None:  # it will get its own
        return alias(x)
    return Array(x._type, x._weak, None, copy_of_buffer(x), x._device)
