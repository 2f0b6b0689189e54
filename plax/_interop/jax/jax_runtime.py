"""Running a tape on JAX's own arrays, and what else is needed of JAX's private interface.

On the CPU the two libraries have a client each, and neither can donate the other's buffers. So a
program for JAX's arrays is compiled for JAX's client, where they need only another wrapper.
"""

import functools
from collections.abc import Hashable, Sequence
from typing import Any

import jax
import jax._src.config
import jax._src.core
import jax.extend.backend

from lowering.runtime.client import Device
from plax._core.array import Array, from_buffer, placement_of
from plax._core.buffers import copy_of_buffer, to_buffer
from plax._core.coercion import as_array
from plax._core.program import program_for
from plax._interop.jax.flat_functions import FlatFunction
from txpr.types import ArrayType, DType, Shape


def is_outside_transforms() -> bool:
    """Whether JAX is tracing nothing."""
    return bool(jax._src.core.trace_state_clean())


def tracing_options() -> Hashable:
    """The current values of the options of JAX that can change what it traces."""
    options: Hashable = jax._src.config.trace_context()
    return options


def sole_device(arrays: Sequence[Any]) -> tuple[Device, bool] | None:
    """The one device on which JAX would run for `arrays`, and whether they are committed to it.

    None if they are on a mesh, or in another memory than the device's own.
    """
    shardings = {x.sharding for x in arrays if x.committed}
    is_committed = bool(shardings)
    if not is_committed:
        shardings = {arrays[0].sharding}
    sharding = shardings.pop()
    if shardings or sharding.num_devices > 1:
        return None
    device = _device(*sharding.device_set)
    is_plain = type(sharding) is type(_sharding(device)) and sharding == _sharding(device)
    return (device, is_committed) if is_plain else None


def first_device() -> tuple[Device, bool]:
    """JAX's default device in the form of `sole_device`, for uncommitted arrays."""
    return _device(jax.local_devices()[0]), False


@functools.cache
def _device(handle: Any) -> Device:
    clients = jax.extend.backend.backends()
    return Device(next(name for name in clients if clients[name] is handle.client), handle)


@functools.cache
def _sharding(device: Device) -> Any:
    return jax.sharding.make_single_device_sharding(device.handle)


@functools.lru_cache(maxsize=4096)
def _abstract(shape: Shape, dtype: DType, weak: bool) -> Any:
    return jax.core.ShapedArray(shape, dtype, weak_type=weak)


def as_plax_array(x: Any, device: Device, wide: str) -> Array:
    """An argument as an array of plax. One of JAX's keeps its memory if it is on `device`."""
    if not isinstance(x, jax.Array):
        return as_array(x, "from_jax", wide)
    if not x.committed and x.sharding != _sharding(device):
        x = jax.device_put(x, device.handle)
    return from_buffer(x, ArrayType(x.shape, x.dtype), x.weak_type, device)


def as_jax_array(x: Array, device: Device, is_committed: bool) -> Any:
    """A result as an array of JAX, in the same memory if it is on `device`."""
    buffer = to_buffer(x, device) if placement_of(x) is device else copy_of_buffer(x, device)
    abstract = _abstract(x.shape, x.dtype, x.weak_type)
    return type(buffer)(abstract, _sharding(device), [buffer], is_committed, True)


def run(
    flat: FlatFunction, arrays: Sequence[Array], device: Device, is_committed: bool
) -> list[Any]:
    program = program_for(flat.tape, arrays, device, flat.donated)
    results = program.run(arrays, program.result_kinds(flat.weak))
    return [as_jax_array(x, device, is_committed) for x in results]


def donated_inputs(jaxpr: Any) -> tuple[int, ...]:
    """The positions of the inputs whose last use is as a donated argument of a `jax.jit`."""
    positions = {id(x): i for i, x in enumerate(jaxpr.invars)}
    is_donated: dict[int, bool] = {}
    for equation in jaxpr.eqns:
        flags = equation.params.get("donated_invars", ())
        for i, x in enumerate(equation.invars):
            if id(x) not in positions:
                continue
            if equation.primitive.name == "random_wrap":  # a key is given as its words
                positions[id(equation.outvars[0])] = positions[id(x)]
            else:
                is_donated[positions[id(x)]] = bool(flags and flags[i])
    return tuple(sorted(i for i, flag in is_donated.items() if flag))
