"""The keywords that say where a result is to go: `device`, `out_sharding` and `out`."""

from typing import Any

from lowering.runtime.client import Device
from lowering.runtime.partition_spec import PartitionSpec, spec_with_marks
from lowering.runtime.sharding import NamedSharding
from plax._core.array import (
    Array,
    has_buffer,
    is_traced,
    offloaded_to,
    placement_of,
    tracer_of,
    with_weakness,
)
from plax._core.buffers import with_placement
from plax._core.named_axes import cast_to
from plax._core.trace import current_trace
from plax._core.trace_state import Kind
from plax._sharding.constraints import (
    as_placement,
    put,
    put_as_asked,
    resharded,
    sharded_like,
    transferred,
)
from plax._sharding.memory import host_kind_of
from plax._staging.arguments import placeholder
from plax.errors import ArgumentError, ShardingTypeError
from txpr.mesh import block_type


def placed(x: Array, name: str, device: Any = None, out_sharding: Any = None) -> Array:
    """`x` where the keywords say. Inside a transform, its arguments decide on the device."""
    where = device if out_sharding is None else out_sharding
    if where is None or (where is placement_of(x) and not offloaded_to(x)):
        return x
    if host_kind_of(out_sharding):
        raise ShardingTypeError(
            f"{name}: out_sharding is that of a type, which has no memory_kind, got {where}.\n"
            "Offload the result with plax.device_put."
        )
    if host_kind_of(where):
        return put_as_asked(x, where, name, name, resharded)
    if isinstance(out_sharding, NamedSharding) and out_sharding.mesh.empty:
        return x  # that is the sharding in the type of an array that is on no mesh
    placement, trace = as_placement(where, name, x), current_trace()
    x = transferred(x, placement, name) if out_sharding is None else x
    if isinstance(placement, Device) and trace is not None:
        return x
    if trace is None and not has_buffer(x) and not is_traced(x):  # it is sent when first needed
        if isinstance(placement, NamedSharding):
            block_type(name, x.type, placement.dims, placement.mesh.shape_tuple)
        return with_placement(x, placement)
    return put(x, placement, name, resharded)


def spec_in(out_sharding: Any) -> PartitionSpec:
    """The spec of a sharding, or of what stands for one. That of a device names no axis."""
    spec = getattr(out_sharding, "spec", out_sharding)
    return spec if isinstance(spec, PartitionSpec) else PartitionSpec()


def placed_with_same_marks(x: Array, name: str, out_sharding: Any) -> Array:
    """`placed`, for a function that is not expected to take a sum over devices, or to undo one."""
    if out_sharding is not None:
        have = spec_with_marks((), x.type.sharding)
        if have.marks != spec_in(out_sharding).marks:
            raise ShardingTypeError(
                f"{name}: out_sharding must be unreduced and reduced as {x.type} is, got "
                f"{spec_in(out_sharding)}.\nChange that with plax.reshard."
            )
    return placed(x, name, None, out_sharding)


def placed_like(x: Array, name: str, model: Any, device: Any, out_sharding: Any) -> Array:
    """`x` where the keywords say, or else where `model` is. In a `shard_map`, it varies alike."""
    like = placeholder(model)
    is_elsewhere = device is not None or out_sharding is not None
    if type(like) is Array and placement_of(like) is None and not like.type.is_plain:
        own = like.type.sharding
        x = cast_to(x, own.manual if is_elsewhere or x.shape != like.shape else own)
    tracer = tracer_of(model) if type(model) is Array else None
    is_under_jit = tracer is not None and tracer.trace.kind is Kind.JIT
    if is_under_jit and x.shape == model.shape and not is_elsewhere:
        return with_weakness(sharded_like([x], [model])[0], x.weak_type)
    return placed(x, name, device or _placement_like(model, x), out_sharding)


def _placement_like(model: Any, x: Array) -> Any:
    """Where `model` is; or only its mesh, if `x` has another shape."""
    placement = placement_of(model) if type(model) is Array else getattr(model, "sharding", None)
    if isinstance(placement, NamedSharding) and placement.mesh.empty:
        return None
    return (
        placement.mesh
        if isinstance(placement, NamedSharding) and x.shape != model.shape
        else placement
    )


def refuse_out(name: str, out: None) -> None:
    """Raise unless `out` is None. The keyword exists as NumPy passes it to our methods."""
    if out is not None:
        raise ArgumentError(f"{name}: cannot write into an array given as out=.\nUse the result.")
